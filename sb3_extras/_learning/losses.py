"""Losses and targets as pure functions. Per-transition values are columns, of shape (batch, 1)."""

import torch
from torch import Tensor
from torch.nn import functional


def check_same_shape(**tensors: Tensor) -> None:
    """Broadcasting (B,) against (B, 1) gives a loss that runs and learns nothing."""
    first, *others = (tensor.shape for tensor in tensors.values())
    if any(shape != first for shape in others):
        shapes = ", ".join(f"{name} {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"Shapes must be equal, but got {shapes}")


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """`discounts` is gamma ** steps taken, and 0 where the episode terminated."""
    check_same_shape(rewards=rewards, discounts=discounts, next_values=next_values)
    return rewards + discounts * next_values


def huber(errors: Tensor) -> Tensor:
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    check_same_shape(losses=losses, weights=weights)
    return (weights * losses).mean()


def critic_losses(
    values: tuple[Tensor, ...], targets: Tensor, use_huber: bool
) -> tuple[Tensor, Tensor]:
    """Each transition's loss, summed over the critics, and its largest absolute error."""
    check_same_shape(values=values[0], targets=targets)
    errors = torch.cat(values, dim=1) - targets
    losses = huber(errors) if use_huber else errors * errors
    return losses.sum(dim=1, keepdim=True), errors.detach().abs().amax(dim=1, keepdim=True)
