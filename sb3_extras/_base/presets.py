"""A preset fills in the arguments that a call leaves out, once the env's spaces are known."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_extras._base.keywords import Constructor
from sb3_extras._checks import check_choice
from sb3_extras._networks.actor_critic import NORM_OPTIONS
from sb3_extras._networks.policy import ExtrasPolicy, fits_a_table
from sb3_extras._spaces import ActionFormat

Values = dict[str, Any]
Preset = Callable[[spaces.Space, spaces.Space], Values]  # From observations and actions.

# The keys of `policy_kwargs` that do not suggest a network.
_OPTIONS_OF_TABLES = {"averaged", "n_critics", "optimizer_kwargs"}


def has_many_amounts(actions: spaces.Space) -> bool:
    """With so many, random actions cost a body more than they teach it."""
    return ActionFormat(actions).n_amounts > 6


def _warm_up(observations: spaces.Space, actions: spaces.Space) -> Values:
    values: Values = {"learning_starts": 500, "random_steps": None}
    if has_many_amounts(actions):
        return values | {"random_steps": 0}
    steers = isinstance(actions, spaces.Box) and ActionFormat(actions).size <= 2
    if steers and not isinstance(observations, spaces.Discrete):
        # Fresh random pushes cancel out, and never reach a distant reward.
        return values | {"learning_starts": 1_000, "random_repeat": 24}
    return values


def strong_actor_critic(observations: spaces.Space, actions: spaces.Space) -> Values:
    """What the actor-critics' strong presets share."""
    return _warm_up(observations, actions) | {
        "learning_rate": 5e-4,
        "batch_size": 128,
        "n_steps": 2,
        "policy_kwargs": {
            "net_arch": [128, 128],
            "batch_norm": True,
            "actor_layer_norm": True,
            "unit_weights": True,
            "n_atoms": 51,
            "averaged": True,
        },
    }


def strong_twins(observations: spaces.Space, actions: spaces.Space) -> Values:
    """Twin critics with batch norms are steady enough to be their own targets (Bhatt 2024)."""
    values = strong_actor_critic(observations, actions)
    values["policy_kwargs"]["optimizer_kwargs"] = {"betas": [0.5, 0.999]}
    return values | {
        "learning_rate": 1e-3,
        "policy_delay": 3,
        "cautious_actor": True,
        "target_networks": False,
    }


def strong_table(adam_eps: float) -> Values:
    """Untried actions keep their value near 0, so those that cost something are tried in turn.

    A network would drag them down with the rest, and so would longer returns.
    """
    return {
        "learning_rate": 0.03,
        "learning_starts": 2_000,
        "batch_size": 128,
        "n_steps": 1,
        "tau": 0.1,
        # With Adam's usual eps, the steps never settle below the gaps between actions.
        "policy_kwargs": {
            "tabular": True,
            "averaged": True,
            "optimizer_kwargs": {"eps": adam_eps},
        },
    }


def _has_users_policy(model: Any) -> bool:
    return model.policy_class not in (*model.policy_aliases.values(), *model._stock_policies)


def _gets_a_table(model: Any, given: Values) -> bool:
    """Unless the call is written for a network, whose rates are far too low for a table."""
    options = model.policy_kwargs
    expects_a_network = (
        options.keys() - _OPTIONS_OF_TABLES
        or given.keys() & {"learning_rate", "qf_learning_rate"}
        or _has_users_policy(model)
    )
    fits = fits_a_table(model.observation_space, model.action_space)
    return options.get("tabular", fits and not expects_a_network)


def taking_presets(constructor: Constructor) -> Constructor:
    """For an algorithm's `__init__`, which cannot tell a default from an equal, passed value."""
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(self: Any, *args: Any, preset: str | None = None, **kwargs: Any) -> None:
        if preset is None:
            return constructor(self, *args, **kwargs)
        check_choice("preset", preset, (*self._presets, None))
        given = dict(signature.bind(self, *args, **kwargs).arguments)
        if given["env"] is None:
            raise ValueError("A preset needs an env, since it depends on the spaces")
        constructor(**given | {"_init_setup_model": False})
        kind = self.policy_class
        if not (issubclass(kind, ExtrasPolicy) or kind in self._stock_policies):
            raise ValueError("A preset needs one of sb3_extras' policies, or a subclass")
        values = self._presets[preset](self.observation_space, self.action_space)
        table = values.pop("for_a_table", None)
        if table and _gets_a_table(self, given):
            values = table
        if _has_users_policy(self):
            values.pop("noise_correlation", None)  # The policy may draw its own actions.
        options = _policy_options(values.pop("policy_kwargs"), self.policy_kwargs)
        vars(self).update(_left_open(values, given, options), policy_kwargs=options)
        if given.get("_init_setup_model", True):
            self._setup_new_model()

    return construct  # type: ignore[return-value]


def _left_open(values: Values, given: Values, options: Values) -> Values:
    """Leaves out what was passed, and what the passed arguments would have refused."""
    if given.get("replay_buffer_class"):
        values |= {"n_steps": None}
        values.pop("prioritized_replay", None)
        values.pop("replay_recency", None)
    ruled_out = {
        "target_networks": not (options.get("batch_norm") and options.get("averaged"))
        or options.get("n_critics") == 1
        or "target_update_interval" in given,
        "tau": not (given.get("target_networks", True) or options.get("averaged")),
        "smoothed_actor": 0 in (given.get("target_policy_noise"), given.get("target_noise_clip")),
        "random_repeat": "action_repeat" in given,
        "random_steps": "random_episodes" in given,
        "random_episodes": given.keys() & {"learning_starts", "random_steps"},
        "learning_rate_decay": any(name.endswith("learning_rate") for name in given),
        "replay_recency": given.get("prioritized_replay"),
        "target_entropy": not isinstance(given.get("ent_coef", ""), str),
        "ent_coef": "target_entropy" in given,
        "baseline": given.get("n_action_samples") == 1,
        "prioritized_replay": any(name.startswith("priority_") for name in given),
    }
    return {key: value for key, value in values.items() if not (key in given or ruled_out.get(key))}


def _policy_options(values: Values, given: Values) -> Values:
    own_networks = given.get("networks") or {}
    ruled_out = {name: part in own_networks for name, part in NORM_OPTIONS.items()}
    has_stock_cnn = given.get("features_extractor_class") is NatureCNN
    if given.get("net_arch", [] if has_stock_cnn else None) == []:
        ruled_out = dict.fromkeys(NORM_OPTIONS, True)
    ruled_out["batch_norm"] |= bool(given.get("layer_norm"))
    ruled_out["layer_norm"] |= bool(given.get("batch_norm"))
    ruled_out["optimizer_kwargs"] = "optimizer_class" in given
    ruled_out["fit_atoms"] = given.get("n_atoms") == 1 or bool(given.keys() & {"v_min", "v_max"})
    options = {key: value for key, value in values.items() if not ruled_out.get(key)} | given
    if "unit_weights" not in given and not any(map(options.get, NORM_OPTIONS)):
        options.pop("unit_weights", None)
    return options
