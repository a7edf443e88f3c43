"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, has_many_amounts, strong_table, strong_twins
from sb3_extras._spaces import ActionFormat


def _for_choices(actions: spaces.Space) -> Values:
    actor: Values = {
        "baseline": "mean",
        "ent_coef": 0.0,
        "saturation_penalty": 0.2,
        # As a rare reward becomes common its scale would fall, below the values learned so far.
        "normalize_rewards": False,
    }
    if isinstance(actions, spaces.Discrete):
        actor["n_action_samples"] = "all"
    return actor | {
        "learning_starts": 1_000,
        "policy_delay": 2,
        "policy_kwargs": {"layer_norm": True, "n_atoms": 51, "averaged": True},
        "for_a_table": actor | strong_table(adam_eps=5e-4),
    }


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    if not ActionFormat(actions).n_amounts:
        return _for_choices(actions)
    values = strong_twins(observations, actions)
    values |= {"baseline": "mean", "n_action_samples": 4}
    if has_many_amounts(actions):
        values["policy_kwargs"]["log_std_init"] = -1.2
    return values
