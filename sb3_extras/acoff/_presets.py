"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, strong_actor_critic
from sb3_extras._spaces import ActionFormat


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    values = strong_actor_critic() | {"policy_delay": 2, "baseline": "mean"}
    if not ActionFormat(actions).n_amounts:
        return values | {"n_action_samples": "all" if isinstance(actions, spaces.Discrete) else 8}
    values["policy_kwargs"]["log_std_init"] = -1.2
    return values | {"cautious_actor": True, "n_action_samples": 4}
