"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    return {"policy_kwargs": {}}
