"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, has_many_amounts, strong_twins
from sb3_extras._spaces import ActionFormat


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    if not ActionFormat(actions).n_amounts:
        # With the other values it missed rare rewards that the defaults find.
        return {"policy_kwargs": {"averaged": True}}
    values = strong_twins(observations, actions)
    values |= {"baseline": "mean", "n_action_samples": 4}
    if has_many_amounts(actions):
        values["policy_kwargs"]["log_std_init"] = -1.2
    return values
