"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, strong_table
from sb3_extras._spaces import by_key


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    options = {"layer_norm": True, "n_atoms": 51, "fit_atoms": True, "averaged": True}
    values: Values = {
        "learning_rate": 1e-3,
        "tau": 0.01,
        "target_update_interval": 2,
        "policy_kwargs": options,
    }
    if isinstance(observations, spaces.Discrete):  # Atoms blur the small gaps between actions.
        table = strong_table(adam_eps=1e-4) | {"train_freq": 1, "target_update_interval": 1}
        return values | {
            "policy_kwargs": {"layer_norm": True, "averaged": True},
            "for_a_table": table,
        }
    if not any(len(part.shape or ()) == 3 for part in by_key(observations).values()):
        return values
    return values | {
        "buffer_size": 100_000,
        "learning_starts": 2_000,
        "batch_size": 32,
        "train_freq": 4,
        "tau": 0.1,
        "target_update_interval": 16,
        "exploration_final_eps": 0.01,
        "policy_kwargs": options | {"unit_weights": True},
    }
