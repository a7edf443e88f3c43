"""Makes an algorithm's `__init__` from its signature and its options."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_args, get_type_hints

from stable_baselines3.her import HerReplayBuffer

from sb3_extras._base.options import STOCK, Option, or_else

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# The model passes these itself.
_SUPPLIED = {"self", "args", "kwargs", "observation_space", "action_space", "lr_schedule", "n_envs"}

POLICY_NAMES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")  # The first is the usual one.


def constructor(
    keywords: type, *, fixed: dict[str, Any] | None = None, **own: Option | dict[str, Any]
) -> Callable[[Constructor], Constructor]:
    """For an `__init__` without a body, which spells out SB3's arguments and takes `**options`.

    :param keywords: the `TypedDict` of those, as `SharedOptions` is.
    :param fixed: values of a base class's options, which this class does not take.
    :param own: its other arguments of SB3's, or the fields that differ in a shared option.
    """
    hints = {k: get_args(v) for k, v in get_type_hints(keywords, include_extras=True).items()}
    options = dict(STOCK)
    for name, (_, default, check, text) in hints.items():
        check = or_else(None, check) if check and default is None else check
        options[name] = (
            Option(text, check, default) if text else STOCK[name]._replace(default=default)
        )
    for name, each in own.items():
        options[name] = each if isinstance(each, Option) else options[name]._replace(**each)

    def complete(declared: Constructor) -> Constructor:
        *stock, _ = (signature := inspect.signature(declared)).parameters.values()
        further = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=options[name].default, annotation=kind
            )
            for name, (kind, *_) in hints.items()
        ]
        signature = signature.replace(parameters=[*stock, *further])
        defaults = {each.name: each.default for each in (*stock[1:], *further)} | (fixed or {})

        @functools.wraps(declared)
        def construct(self: Any, *args: Any, **kwargs: Any) -> None:
            for name in kwargs.keys() - signature.parameters.keys():
                _explain(type(self), name, kwargs[name])
            try:
                given = dict(signature.bind(self, *args, **kwargs).arguments)
            except TypeError as error:
                raise TypeError(f"{declared.__qualname__}() {error}") from None
            del given["self"]
            self._construct(defaults, given)

        helps = {name: option.help for name, option in options.items()}
        vars(construct).update(__signature__=signature, options=options, helps=helps)
        return construct  # type: ignore[return-value]

    return complete


def _keywords_of(kind: type) -> set[str]:
    constructors = (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base))
    return {
        name for each in constructors for name in inspect.signature(each).parameters
    } - _SUPPLIED


def _explain(algorithm: Any, name: str, value: Any) -> None:
    """Python's own `TypeError` would say only that the keyword is unexpected."""
    homes = {
        "policy_kwargs": algorithm.policy_aliases["MlpPolicy"],
        "replay_buffer_kwargs": HerReplayBuffer,
    }
    for home, kind in homes.items():
        if name in _keywords_of(kind):
            raise TypeError(
                f'{name} belongs in {home}: pass {home}={{"{name}": {value!r}}} to '
                f"{algorithm.__name__}"
            )


def refuse_models_keywords(algorithm: type, policy_class: type, given: dict[str, Any]) -> None:
    """Finds the model's own arguments in its `policy_kwargs`. A user's policy may take anything."""
    if given and policy_class.__module__.startswith("sb3_extras."):
        for name in (given.keys() - _keywords_of(policy_class)) & _keywords_of(algorithm):
            raise TypeError(f"Pass {name} to {algorithm.__name__}, not in policy_kwargs")
