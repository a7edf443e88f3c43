"""The terms that imitate demonstrations, as pure functions. `rows` is `Batch.is_demonstration`.

Each is measured in units of the loss that it is added to. So `bc_coef` means the same whatever the
rewards' scale, and however a critic holds its values.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from sb3_extras._learning.losses import check_same_shape

# The weights at bc_coef=1. With much less, a critic's guesses lead away from narrow, good data.
DISTANCE_WEIGHT, LIKELIHOOD_WEIGHT, AMOUNTS_WEIGHT, MARGIN_WEIGHT = 3.0, 3.0, 1.5, 8.0
_NEARLY_ONE = 0.995  # An action at its bound would be infinite before tanh.
_SMALLEST_DISTANCE, _SMALLEST_ERROR = 1e-4, 1e-20


def action_slope(value_of: Callable[[Tensor], Tensor], actions: Tensor) -> Tensor:
    """The root mean square length of the values' gradients by the actions, as a constant."""
    at = actions.detach().requires_grad_()
    (gradients,) = torch.autograd.grad(value_of(at).sum(), at)
    return gradients.square().sum(dim=1).mean().sqrt()


def distance_loss(chosen: Tensor, shown: Tensor, rows: Tensor, slope: Tensor) -> Tensor:
    """For a deterministic actor: the root mean square distance, weighed by the critic's slope.

    TD3+BC (Fujimoto 2021) takes the square, and weighs it by |Q|. With the root, the actor strays
    about as far as the demonstrator's own actions vary, which is where the critic has evidence.
    """
    return DISTANCE_WEIGHT * slope * rows.float().mean() * _distance(chosen, shown, rows)


def _distance(chosen: Tensor, shown: Tensor, rows: Tensor) -> Tensor:
    check_same_shape(chosen=chosen, shown=shown)
    return (_mean_over(rows, (chosen - shown).square()) + _SMALLEST_DISTANCE**2).sqrt()


def _mean_over(rows: Tensor, values: Tensor) -> Tensor:
    return (rows.float() * values).sum() / rows.float().sum().clamp(min=1)


def unsquashed(actions: Tensor, n_continuous: int) -> Tensor:
    """The draws that give these flat actions. The first `n_continuous` came through tanh."""
    if not n_continuous:
        return actions
    amounts = actions[:, :n_continuous].clamp(-_NEARLY_ONE, _NEARLY_ONE)
    draws, choices = 0.5 * ((1 + amounts) / (1 - amounts)).log(), actions[:, n_continuous:]
    return torch.cat([draws, choices], dim=1) if choices.shape[1] else draws


def likelihood_loss(log_probs: Tensor, rows: Tensor, advantage_std: Tensor | float) -> Tensor:
    """For a stochastic actor: as if each shown action had been drawn, with a fixed advantage.

    It does not shrink with the demonstrations' share. Standardised advantages pull as hard on the
    first few of the model's own rows, about which the critic knows least.
    """
    check_same_shape(log_probs=log_probs, rows=rows)
    return -LIKELIHOOD_WEIGHT * advantage_std * _mean_over(rows, log_probs)


def amounts_loss(
    modes: Tensor, shown: Tensor, rows: Tensor, stds: Tensor, advantage_std: Tensor | float
) -> Tensor:
    """For a Gaussian actor, whose likelihood alone gives up on a state by widening there.

    Advantages spread by about the critic's slope times the actor's std, which gives the slope.
    """
    slope = advantage_std / stds.detach().square().mean().sqrt()
    return AMOUNTS_WEIGHT * slope * _distance(modes, shown, rows)


def margin_loss(
    values: Tensor,
    shown: Tensor,
    masks: Tensor | None,
    rows: Tensor,
    value_errors: Tensor,
    td_loss: Tensor,
) -> Tensor:
    """For Q-values: the shown action is to lead the others by a few of the critic's own errors.

    DQfD's margin (Hester 2018) is a hinge of a fixed width. This is the cross-entropy of a softmax,
    as in CQL (Kumar 2020), so that a demonstrator's occasional other choice does no harm.
    """
    check_same_shape(shown=shown, rows=rows, value_errors=value_errors)
    unit = value_errors.detach().abs().mean() + _SMALLEST_ERROR
    leads = (values - values.detach().gather(1, shown)) / unit
    if masks is not None:
        leads = leads.masked_fill(~masks, -torch.inf)
    log_probs = leads.log_softmax(dim=1).gather(1, shown).masked_fill(~rows, 0)
    return -MARGIN_WEIGHT * td_loss.detach().abs() * log_probs.mean()
