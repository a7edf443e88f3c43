"""Losses and targets as pure functions. Per-transition values are columns, of shape (batch, 1)."""

from collections.abc import Sequence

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


def huber(errors: Tensor, unit: Tensor | float = 1.0) -> Tensor:
    """Half the square, which goes on as a straight line beyond `unit`."""
    if isinstance(unit, Tensor) or unit != 1:
        return huber(errors / unit) * (unit * unit)
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    check_same_shape(losses=losses, weights=weights)
    return (weights * losses).mean()


def critic_losses(
    values: Sequence[Tensor], targets: Tensor, huber_from: Tensor | float | None
) -> tuple[Tensor, Tensor]:
    """Each transition's loss, summed over the critics, and its largest absolute error."""
    check_same_shape(values=values[0], targets=targets)
    errors = torch.cat([*values], dim=1) - targets
    losses = errors * errors if huber_from is None else huber(errors, huber_from)
    return losses.sum(dim=1, keepdim=True), errors.detach().abs().amax(dim=1, keepdim=True)


def categorical_target(
    rewards: Tensor, discounts: Tensor, next_probabilities: Tensor, atoms: Tensor
) -> Tensor:
    """Each shifted atom's mass is shared between its two neighbours (Bellemare 2017)."""
    check_same_shape(rewards=rewards, discounts=discounts)
    shifted = (rewards + discounts * atoms).clamp(atoms[0], atoms[-1])
    lowest = atoms[0] + (rewards - rewards)  # The clamp must not hide an infinite reward.
    position = (shifted - lowest) / (atoms[1] - atoms[0])
    below = torch.where(position > 0, position.floor().clamp(max=len(atoms) - 2), 0)
    upper_share = (position - below).clamp(0, 1) * next_probabilities
    target = torch.zeros_like(next_probabilities)
    target.scatter_add_(1, below.long(), next_probabilities - upper_share)
    return target.scatter_add_(1, (below + 1).long(), upper_share)


def relative_rewards(rewards: Tensor, next_values: Tensor, share: Tensor | float) -> Tensor:
    """Less a share of the mean next value, as in RVI Q-learning (Abounadi 2001).

    Where no episode terminates, that shifts all values alike, and so changes no choice.
    """
    return rewards - share * next_values.mean()


def lowest_of(distributions: Sequence[Tensor], atoms: Tensor) -> Tensor:
    """In each row, the distribution with the lowest mean: clipped double Q (Fujimoto 2018)."""
    lowest, *others = distributions
    for each in others:
        lowest = torch.where((each @ atoms < lowest @ atoms)[:, None], each, lowest)
    return lowest


def categorical_losses(
    logits: Sequence[Tensor], target: Tensor, atoms: Tensor
) -> tuple[Tensor, Tensor]:
    """As `critic_losses`, with cross-entropies. The errors are those of the means."""
    check_same_shape(logits=logits[0], target=target)
    logs = [each.log_softmax(dim=1) for each in logits]
    entropies = [-(target * each).sum(dim=1) for each in logs]
    means = torch.stack([each.detach().exp() @ atoms for each in logs], dim=1)
    errors = (means - (target @ atoms)[:, None]).abs().amax(dim=1, keepdim=True)
    return torch.stack(entropies, dim=1).sum(dim=1, keepdim=True), errors
