"""From a model's arguments, or its file, to its policy."""

from typing import Any

from sb3_extras._networks.normalizer import normalizable_keys
from sb3_extras._networks.policy import ExtrasPolicy


def own_policy_classes(model: Any) -> list[type]:
    return [c for c in model.policy_aliases.values() if c.__module__.startswith("sb3_extras.")]


def build_policy(model: Any) -> Any:
    arguments = (model.observation_space, model.action_space, model.lr_schedule)
    from_stock_file = vars(model).pop("_from_stock", False)
    if name := model._stock_policies.get(model.policy_class):
        if from_stock_file:  # Its default sizes need not be ours.
            stock = model.policy_class(*arguments, **model.policy_kwargs)
            model._architecture = {"net_arch": stock.net_arch}
        model.policy_class = model.policy_aliases[name]
    if "normalize_observations" in model.policy_kwargs:
        raise ValueError("Pass normalize_observations to the model, not in policy_kwargs")
    as_built = dict(vars(model).get("_architecture", {}))
    normalize = _should_normalize(model, as_built.pop("normalize_observations", None))
    # A user's subclass passes values of its own, which must not be given twice.
    options = as_built if model.policy_class in own_policy_classes(model) else {}
    options |= model.policy_kwargs | ({"normalize_observations": True} if normalize else {})
    policy = model.policy_class(*arguments, **options)
    if isinstance(policy, ExtrasPolicy):
        model._architecture = policy._architecture()
    return policy


def _should_normalize(model: Any, as_built: bool | None) -> bool:
    wanted, ours = model.normalize_observations, issubclass(model.policy_class, ExtrasPolicy)
    if as_built is not None:
        if wanted not in ("auto", as_built):
            raise ValueError("normalize_observations cannot change: the networks depend on it")
        return as_built
    if wanted == "auto":
        wrapper = model._vec_normalize_env
        done_outside = wrapper is not None and wrapper.norm_obs
        return ours and not done_outside and bool(normalizable_keys(model.observation_space))
    if wanted and not ours:
        raise ValueError("normalize_observations needs one of sb3_extras' policies")
    return wanted
