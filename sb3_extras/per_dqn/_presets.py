"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import UNIT_WEIGHTS, Values, norm, with_table
from sb3_extras._spaces import by_key


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    options = {"layer_norm": norm("layer_norm"), "averaged": True}
    values: Values = {
        "learning_rate": 1e-3,
        "tau": 0.01,
        "target_update_interval": 2,
        "policy_kwargs": options | {"n_atoms": 51},
    }
    if isinstance(observations, spaces.Discrete):  # Atoms blur the small gaps between actions.
        for_table = {"train_freq": 1, "target_update_interval": 1}
        return with_table(values | {"policy_kwargs": options}, for_table, adam_eps=1e-4)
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
        "policy_kwargs": options | {"n_atoms": 51, "unit_weights": UNIT_WEIGHTS},
    }
