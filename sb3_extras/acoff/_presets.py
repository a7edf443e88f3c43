"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, has_many_amounts, strong_table, strong_twins
from sb3_extras._spaces import ActionFormat


def _for_choices(actions: spaces.Space) -> Values:
    actor: Values = {
        "baseline": "mean",
        "ent_coef": 0.0,
        "saturation_penalty": 0.2,
    }
    if isinstance(actions, spaces.Discrete):
        actor["n_action_samples"] = "all"
    return actor | {
        "learning_starts": 1_000,
        "policy_delay": 2,
        "policy_kwargs": {"layer_norm": True, "n_atoms": 51, "averaged": True},
        "for_a_table": actor | strong_table(adam_eps=5e-4),
    }


def _for_small_bodies(size: int) -> Values:
    values: Values = {
        # A gait is found at a high rate, and refined at a lower one on the states that it visits.
        "learning_rate_decay": 1e-5,
        "replay_recency": 2.0,
        # From less than a few whole episodes, a body may settle on a slow gait for good.
        "random_episodes": 5,
    }
    if size <= 4:
        values["noise_correlation"] = 0.5  # Fresh noise seldom tips a body out of standing still.
    return values


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    if not (size := ActionFormat(actions).n_amounts):
        return _for_choices(actions)
    values = strong_twins(observations, actions)
    values |= {"baseline": "mean", "n_action_samples": 4}
    if has_many_amounts(actions):
        values["policy_kwargs"]["log_std_init"] = -1.2
    elif size > 2:
        values |= _for_small_bodies(size)
    if size > 12:
        values |= {"learning_rate_decay": 5e-5, "replay_recency": 2.0}
        values["policy_kwargs"]["net_arch"] = {"pi": [128, 128], "qf": [256, 256]}
        if isinstance(actions, spaces.Box):
            values["target_entropy"] = -size / 4  # With less, so large a body is slow to walk.
    return values
