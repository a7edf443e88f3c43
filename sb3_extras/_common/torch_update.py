"""What the torch updates share: the batch, a gradient step and target networks."""

from typing import Any, NamedTuple

import torch
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn


class Batch(NamedTuple):
    """Replayed transitions. `rewards`, `discounts` and `weights` have shape (batch, 1)."""

    observations: PyTorchObs
    actions: Tensor  # In [-1, 1] for a Box, and otherwise choices counted from 0.
    rewards: Tensor
    discounts: Tensor  # gamma ** steps taken, and 0 where the episode terminated.
    next_observations: PyTorchObs
    weights: Tensor
    action_masks: Tensor | None
    next_action_masks: Tensor | None


def descend(
    loss: Tensor,
    optimizer: torch.optim.Optimizer,
    max_norm: float | None = None,
    max_value: float | None = None,
) -> None:
    """One step. No gradient is computed for the parameters of any other optimizer."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    if not parameters:
        return
    optimizer.zero_grad()
    loss.backward(inputs=parameters)
    if max_value is not None:
        nn.utils.clip_grad_value_(parameters, max_value, foreach=True)
    if max_norm is not None:
        nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
    optimizer.step()


@torch.no_grad()
def follow(online: nn.Module, target: nn.Module, tau: float) -> None:
    """Polyak averaging. Batch norm's running statistics are copied, as SB3 does."""
    torch._foreach_lerp_([*target.parameters()], [*online.parameters()], tau)
    for (name, source), copy in zip(online.named_buffers(), target.buffers(), strict=True):
        if "running_" in name:
            copy.copy_(source)


def prefer_fused_adam(optimizer: torch.optim.Optimizer, given_options: dict[str, Any]) -> None:
    """Choose torch's single-pass Adam, unless the user has chosen an implementation."""
    chosen = given_options.keys() & {"fused", "foreach", "capturable", "differentiable"}
    if type(optimizer) is torch.optim.Adam and not chosen:
        for group in optimizer.param_groups:
            group["fused"] = all(
                p.is_floating_point() and (p.is_cpu or p.is_cuda) for p in group["params"]
            )
