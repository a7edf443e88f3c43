"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    return {
        "learning_rate": 1e-3,
        "train_freq": 2,
        "tau": 0.01,
        "target_update_interval": 2,
        "normalize_observations": "auto",
        "policy_kwargs": {"layer_norm": True, "n_atoms": 51, "fit_atoms": True, "averaged": True},
    }
