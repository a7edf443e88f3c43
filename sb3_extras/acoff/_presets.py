"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base import presets
from sb3_extras._base.presets import Values, Where
from sb3_extras._networks.policy import fits_a_table
from sb3_extras._spaces import ActionFormat

_MEAN_BASELINE = Where(lambda values: values["n_action_samples"] != 1, "mean")


def _for_choices(observations: spaces.Space, actions: spaces.Space) -> Values:
    actor: Values = {"n_action_samples": "all"} if isinstance(actions, spaces.Discrete) else {}
    actor |= {
        "baseline": _MEAN_BASELINE,
        "ent_coef": Where(lambda values: values["target_entropy"] == "auto", 0.0),
        "saturation_penalty": 0.2,
    }
    options = {"layer_norm": presets.norm("layer_norm"), "n_atoms": 51, "averaged": True}
    values = actor | {"learning_starts": 1_000, "policy_delay": 2, "policy_kwargs": options}
    is_small = fits_a_table(observations, actions)
    return presets.with_table(values, actor, adam_eps=5e-4) if is_small else values


def _decay(per_update: float) -> Where:
    """Of the preset's own rate. Any other is taken as it is meant."""

    def holds(values: Values) -> bool:
        rates = (values[f"{part}learning_rate"] for part in ("", "qf_", "log_std_"))
        return [*rates] == [1e-3, None, None]

    return Where(holds, per_update)


def _for_small_bodies(size: int) -> Values:
    def has_usual_start(values: Values) -> bool:
        return (values["learning_starts"], values["random_steps"]) == (500, None)

    values: Values = {
        # A gait is found at a high rate, and refined at a lower one on the states that it visits.
        "learning_rate_decay": _decay(1e-5),
        "replay_recency": presets.recency(2.0),
        # From less than a few whole episodes, a body may settle on a slow gait for good.
        "random_episodes": Where(has_usual_start, 5),
    }
    if size <= 4:  # Fresh noise seldom tips a body out of standing still.
        values["noise_correlation"] = Where(presets.is_ours, 0.5)
    return values


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    if not (size := ActionFormat(actions).n_continuous):
        return _for_choices(observations, actions)
    values = presets.strong_twins(observations, actions)
    values |= {"n_action_samples": 4, "baseline": _MEAN_BASELINE}
    if presets.has_many_amounts(actions):
        values["policy_kwargs"]["log_std_init"] = -1.2
    elif size > 2:
        values |= _for_small_bodies(size)
    if size > 12:
        values |= {"learning_rate_decay": _decay(5e-5), "replay_recency": presets.recency(2.0)}
        values["policy_kwargs"]["net_arch"] = {"pi": [128, 128], "qf": [256, 256]}
        if isinstance(actions, spaces.Box):  # With less, so large a body is slow to walk.
            values["target_entropy"] = Where(lambda v: isinstance(v["ent_coef"], str), -size / 4)
    return values
