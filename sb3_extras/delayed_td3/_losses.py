"""TD3's target and the actor's penalty as pure functions (Fujimoto 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sb3_extras._learning.losses import check_same_shape, td_target

_JUST_OVER_ONE = 1 + 2**-20


def smoothed_actions(actions: Tensor, noise: Tensor, noise_clip: float) -> Tensor:
    check_same_shape(actions=actions, noise=noise)
    return (actions + noise.clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def clipped_double_target(
    rewards: Tensor, discounts: Tensor, next_values: Sequence[Tensor]
) -> Tensor:
    return td_target(rewards, discounts, torch.cat([*next_values], dim=1).amin(dim=1, keepdim=True))


def saturation(actions: Tensor, values: Tensor) -> Tensor:
    """Minus the log-slope of tanh at the actions, in units of the values' size.

    It is about the squared action near 0, and still pulls where the critic's gradient has vanished.
    """
    log_slopes = (_JUST_OVER_ONE - actions * actions).log()
    return -values.detach().abs().mean() * log_slopes.sum(dim=1).mean()
