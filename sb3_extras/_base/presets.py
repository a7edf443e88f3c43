"""A preset is a function from the spaces to values, over which the call's arguments are laid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.torch_layers import FlattenExtractor, NatureCNN

from sb3_extras._checks import schedule_of
from sb3_extras._networks.actor_critic import NORM_OPTIONS
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.uniform import UniformReplayBuffer

Values = dict[str, Any]
Preset = Callable[[spaces.Space, spaces.Space], Values]  # From observations and actions.

_TABLE_RATE = 0.03
_OF_NETWORKS = ("net_arch", "networks", "dueling", "noisy", "unit_weights", *NORM_OPTIONS)


class Where(NamedTuple):
    """A value that needs others to suit it. Elsewhere there is `otherwise`, or the default.

    `holds` gets the values of the call, of the defaults, and of the preset's earlier entries.
    """

    holds: Callable[[Values], Any]
    value: Any
    otherwise: Any = ...


class Computed(NamedTuple):
    """A value that is a function of those that a `Where` gets."""

    function: Callable[[Values], Any]


def arguments_under(preset: Values, defaults: Values, given: Values) -> Values:
    """The policy's options come first. They are among the values that a `Where` gets."""
    given_options = given.get("policy_kwargs") or {}
    known = {name: value for name, value in defaults.items() if name not in preset}
    known |= given | given_options | {"policy_kwargs": None}
    for name, entry in [*preset["policy_kwargs"].items(), *preset.items()]:
        if name in known:
            continue
        while isinstance(entry, Where):
            entry = entry.value if entry.holds(known) else entry.otherwise
        if isinstance(entry, Computed):
            entry = entry.function(known)
        if entry is not ... or name in defaults:
            known[name] = defaults[name] if entry is ... else entry
    options = {name: known[name] for name in preset["policy_kwargs"] if name in known}
    arguments = defaults | given | {name: known[name] for name in preset}
    return arguments | {"policy_kwargs": options | given_options}


def is_ours(values: Values) -> bool:
    """Whether the policy is."""
    return values["policy"].__module__.startswith(("sb3_extras.", "stable_baselines3."))


def _layers_of(net_arch: Any, part: str) -> Any:
    layers = net_arch.get(part) if isinstance(net_arch, dict) else net_arch
    return [*layers] if isinstance(layers, tuple) else layers


def norm(name: str) -> Where:
    """For hidden layers of ours that have no other."""
    part = NORM_OPTIONS[name]
    rivals = [other for other, its in NORM_OPTIONS.items() if its == part and other != name]

    def holds(values: Values) -> bool:
        has_stock_cnn = values.get("features_extractor_class") is NatureCNN
        net_arch = values.get("net_arch")
        has_layers = not has_stock_cnn if net_arch is None else _layers_of(net_arch, part) != []
        is_users = part in (values.get("networks") or {})
        return has_layers and not is_users and not any(map(values.get, rivals))

    return Where(holds, True)


UNIT_WEIGHTS = Where(lambda values: any(map(values.get, NORM_OPTIONS)), True)


def for_adam(**options: Any) -> Where:
    adam = torch.optim.Adam
    return Where(lambda values: values.get("optimizer_class", adam) is adam, options)


def _buffer_is(values: Values, *kinds: type) -> bool:
    return issubclass(values["replay_buffer_class"] or UniformReplayBuffer, kinds)


def n_steps(count: int) -> Where:
    def holds(values: Values) -> bool:
        is_set = "n_steps" in (values["replay_buffer_kwargs"] or {})
        return _buffer_is(values, UniformReplayBuffer, NStepReplayBuffer) and not is_set

    return Where(holds, count, None)


def recency(power: float) -> Where:
    def holds(values: Values) -> bool:
        has_priorities = values["prioritized_replay"] or _buffer_is(values, PrioritizedReplayBuffer)
        return _buffer_is(values, UniformReplayBuffer) and not has_priorities

    return Where(holds, power, 0.0)


def strong_actor_critic(observations: spaces.Space, actions: spaces.Space) -> Values:
    """What the actor-critics' strong presets share."""
    return {
        "learning_starts": 500,
        "random_steps": Where(lambda v: v["learning_starts"] and not v["random_episodes"], "auto"),
        "learning_rate": 5e-4,
        "batch_size": 128,
        "n_steps": n_steps(2),
        "policy_kwargs": {
            "net_arch": [128, 128],
            "batch_norm": norm("batch_norm"),
            "actor_layer_norm": norm("actor_layer_norm"),
            "unit_weights": UNIT_WEIGHTS,
            "n_atoms": 51,
            "averaged": True,
        },
    }


def is_steady(options: Values) -> bool:
    """Twin critics with batch norms are steady enough to be their own targets (Bhatt 2024)."""
    return bool(options.get("n_critics") != 1 and options.get("batch_norm"))


def _needs_no_targets(values: Values) -> bool:
    return is_steady(values) and values["averaged"]


def strong_twins(observations: spaces.Space, actions: spaces.Space) -> Values:
    values = strong_actor_critic(observations, actions)
    values["policy_kwargs"]["optimizer_kwargs"] = for_adam(betas=[0.5, 0.999])
    return values | {
        "learning_rate": 1e-3,
        "policy_delay": 3,
        "cautious_actor": True,
        "target_networks": Where(_needs_no_targets, False),
    }


def _suits_a_table(values: Values) -> bool:
    """A network's rates are far too low for one."""
    rates = [(name, values.get(name)) for name in ("learning_rate", "qf_learning_rate")]
    is_slow = any(r is not None and schedule_of(name, r)(1) < _TABLE_RATE / 3 for name, r in rates)
    has_layers = (
        any(map(values.get, _OF_NETWORKS))
        or values.get("n_atoms", 1) != 1
        or values.get("activation_fn", torch.nn.ReLU) is not torch.nn.ReLU
        or values.get("features_extractor_class", FlattenExtractor) is not FlattenExtractor
    )
    return is_ours(values) and not (is_slow or has_layers or values["memory"])


def with_table(for_network: Values, for_table: Values, adam_eps: float) -> Values:
    """Untried actions keep their value near 0, so those that cost something are tried in turn.

    A network would drag them down with the rest, and so would longer returns.
    """
    for_table = {"learning_rate": _TABLE_RATE, "n_steps": 1, "tau": 0.1} | for_table
    # With Adam's usual eps, the steps never settle below the gaps between actions.
    options = {"averaged": True, "optimizer_kwargs": for_adam(eps=adam_eps)}

    def either(table: Values, network: Values, absent: Any) -> Values:
        return {
            name: Where(
                lambda v: v.get("tabular"), table.get(name, absent), network.get(name, absent)
            )
            for name in network | table
        }

    tabular = {"tabular": Where(_suits_a_table, True)}
    options = tabular | either(options, for_network["policy_kwargs"], ...)
    return either(for_table, for_network, None) | {"policy_kwargs": options}
