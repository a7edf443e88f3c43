"""The defaults that follow the spaces, and the preset. docs/defaults.md has the evidence."""

import math

from gymnasium import spaces

from sb3_extras._acting.warm_up import amplitude
from sb3_extras._base import presets
from sb3_extras._base.defaults import warm_up
from sb3_extras._base.presets import Values, Where
from sb3_extras._networks.policy import fits_a_table
from sb3_extras._spaces import ActionFormat

LEARNING_STARTS = 500
_WIDTH, _WIDEST = 128, 256
_INPUTS_FOR_WIDTH = 24
_DRAWS, _MOST_DRAWS = 4, 12
RATE, TAU = 2e-3, 0.01


def _rounded_width(wanted: float) -> int:
    return min(16 * round(wanted / 16), _WIDEST)


def _critic_width(observations: spaces.Space, actions: spaces.Space) -> int:
    """It grows with the fourth root of the number of inputs."""
    n_inputs = spaces.flatdim(observations) + ActionFormat(actions).size
    growth = max(n_inputs / _INPUTS_FOR_WIDTH, 1) ** 0.25
    return _rounded_width(_WIDTH * growth)


def _net_arch(actor: int, critic: int) -> list[int] | dict[str, list[int]]:
    return [actor] * 2 if actor == critic else {"pi": [actor] * 2, "qf": [critic] * 2}


def _sets_targets(values: Values) -> bool:
    return values["tau"] != TAU or values["target_update_interval"] != 1


def _needs_every_value(values: Values) -> bool:
    return bool(values.get("tabular")) or values.get("n_action_samples") == "all"


def _has_average(values: Values) -> bool:
    return presets.is_ours(values) and values.get("averaged", values["tau"] != 0)


def _has_usual_rates(values: Values) -> bool:
    """Any other is taken as it is meant."""
    further = values["qf_learning_rate"], values["log_std_learning_rate"]
    return values["learning_rate"] == RATE and further == (None, None)


def defaults(observations: spaces.Space, actions: spaces.Space) -> Values:
    kinds = ActionFormat(actions)
    options: Values = {
        "net_arch": _net_arch(_WIDTH, _critic_width(observations, actions)),
        "batch_norm": Where(lambda values: values["batch_size"] != 1, presets.norm("batch_norm")),
        "actor_layer_norm": presets.norm("actor_layer_norm"),
        "unit_weights": presets.UNIT_WEIGHTS,
        "n_atoms": 51,
        "averaged": Where(lambda values: values.get("tau") != 0, True),
        "optimizer_kwargs": presets.for_adam(betas=(0.5, 0.999)),
    }
    if kinds.n_continuous:  # As wide as the warm-up's actions.
        options["log_std_init"] = round(math.log(amplitude(kinds)) - 0.5, 2)
    if isinstance(actions, spaces.Discrete):
        options["output_per_action"] = Where(_needs_every_value, True, False)
    shared = {
        "learning_starts": LEARNING_STARTS,
        **warm_up(LEARNING_STARTS),
        "noise_correlation": min(1.5 / kinds.size, 0.5) if kinds.continuous else 0.0,
        "saturation_penalty": 0.2 if kinds.n_choices else 0.0,
    }
    values = {
        # A skill is found at a high rate, and refined at a lower one on the states that it visits.
        "learning_rate": RATE,
        "learning_rate_decay": Where(_has_usual_rates, 1e-4, 0.0),
        "replay_recency": presets.recency(2.0),
        "tau": TAU,
        "target_networks": Where(_sets_targets, True, False),
        "n_action_samples": _DRAWS,
        "policy_kwargs": options,
    }
    if fits_a_table(observations, actions):
        for_table = {"n_action_samples": "all", "target_networks": True}
        for_table |= {"learning_rate_decay": 0.0, "replay_recency": 0.0}
        values = presets.with_table(values, for_table, adam_eps=5e-4)
    return shared | values


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    if fits_a_table(observations, actions):
        return {"batch_size": 256, "policy_kwargs": {}}
    # A small body's computation goes into width, and a large one's into draws: with a few of many
    # amounts, the actor's gradient is mostly noise.
    width = _rounded_width(1.5 * _critic_width(observations, actions))
    n_draws = min(max(round(0.7 * ActionFormat(actions).n_continuous), _DRAWS), _MOST_DRAWS)
    return {
        "n_action_samples": n_draws,
        "policy_delay": 2,
        "average_span": Where(_has_average, 0.04),
        "policy_kwargs": {"net_arch": _net_arch(width, width)},
    }
