"""TD3's target as pure functions (Fujimoto 2018)."""

import torch
from torch import Tensor

from sb3_extras._learning.losses import check_same_shape, td_target


def smoothed_actions(actions: Tensor, noise: Tensor, noise_clip: float) -> Tensor:
    check_same_shape(actions=actions, noise=noise)
    return (actions + noise.clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def clipped_double_target(
    rewards: Tensor, discounts: Tensor, next_values: tuple[Tensor, ...]
) -> Tensor:
    return td_target(rewards, discounts, torch.cat(next_values, dim=1).amin(dim=1, keepdim=True))
