"""What a buffer's `sample` gives."""

from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3.common.type_aliases import PyTorchObs


class Samples(NamedTuple):
    """SB3's fields, and then ours. `weights` is a column, like `rewards`."""

    observations: PyTorchObs
    actions: torch.Tensor
    next_observations: PyTorchObs
    dones: torch.Tensor
    rewards: torch.Tensor
    discounts: torch.Tensor | None
    weights: torch.Tensor
    indices: np.ndarray
    action_masks: torch.Tensor | None = None
    next_action_masks: torch.Tensor | None = None
