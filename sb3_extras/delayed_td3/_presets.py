"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, strong_actor_critic


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    return strong_actor_critic(actions) | {
        "tau": 0.02,
        "action_noise": "auto_0.2",
        "target_policy_noise": 0.15,
        "saturation_penalty": 4e-4,
        "cautious_actor": True,
    }
