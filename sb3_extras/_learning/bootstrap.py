"""The critics' outputs on both sides of a TD error, with target networks or without."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sb3_extras._learning.batch import Batch
from sb3_extras._spaces import by_key, without_key

Critics = Callable[[Any, Tensor], Sequence[Tensor]]  # From observations and actions.


def taken_and_next(
    critics: Critics, targets: Critics | None, batch: Batch, next_actions: Tensor
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """At the batch's actions, and without gradients at `next_actions`, one or several per state.

    Without targets, one pass gives both, so that a batch norm treats them alike (Bhatt 2024).
    """
    if targets is not None:
        with torch.no_grad():
            following = targets(batch.next_observations, next_actions)
        return critics(batch.observations, batch.actions), following
    size, has_draws = len(next_actions), next_actions.ndim > 2
    then = by_key(batch.next_observations)
    both = {key: torch.cat([now, then[key]]) for key, now in by_key(batch.observations).items()}
    actions = batch.actions[:, None].expand_as(next_actions) if has_draws else batch.actions
    outputs = critics(without_key(both), torch.cat([actions, next_actions]))
    taken = [each[:size, :1] if has_draws else each[:size] for each in outputs]
    return taken, [each[size:].detach() for each in outputs]
