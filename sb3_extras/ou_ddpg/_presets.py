"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, strong_actor_critic


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    return strong_actor_critic(observations, actions) | {
        "tau": 0.01,
        "saturation_penalty": 4e-4,
        "max_grad_norm": None,
    }
