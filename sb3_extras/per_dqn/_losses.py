"""DQN's targets as pure functions."""

import torch
from torch import Tensor

from sb3_extras._learning.losses import check_same_shape, td_target


def best_legal(q_values: Tensor, masks: Tensor | None) -> Tensor:
    """A column of greedy actions. A row with no legal action gives action 0."""
    if masks is not None:
        check_same_shape(q_values=q_values, masks=masks)
        q_values = q_values.masked_fill(~masks, -torch.inf)
    return q_values.argmax(dim=1, keepdim=True)


def of_actions(per_action: Tensor, actions: Tensor) -> Tensor:
    """From (batch, actions, atoms) to (batch, atoms), for a column of actions."""
    return per_action.gather(1, actions[:, :, None].expand(-1, -1, per_action.shape[2]))[:, 0]


def double_q_target(
    rewards: Tensor,
    discounts: Tensor,
    next_online: Tensor,
    next_target: Tensor,
    next_masks: Tensor | None = None,
) -> Tensor:
    """The online network picks the next action and the target values it (van Hasselt 2016).

    Given the target's values twice, it is plain DQN's target.
    """
    return td_target(rewards, discounts, next_target.gather(1, best_legal(next_online, next_masks)))


def dueling_values(values: Tensor, advantages: Tensor) -> Tensor:
    """Advantages are centred over the actions of each state (Wang 2016)."""
    return values + advantages - advantages.mean(dim=1, keepdim=True)
