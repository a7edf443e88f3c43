"""The imitation terms, as docs/demonstrations.md states them. The first `shown` rows count."""

import math

import torch


def weight(settings):
    shown, own = settings.n_stored
    return settings.bc_coef * shown / (shown + own)


def _distance(rows, chosen):
    squares = ((chosen - rows.actions[:, : chosen.shape[1]])[: rows.shown] ** 2).sum(1).mean()
    return (squares + 1e-8).sqrt()


def distance(rows, chosen, value_of):
    """The slope is taken by central differences."""
    steps, at = 1e-7 * torch.eye(chosen.shape[1], dtype=torch.float64), chosen.detach()
    slopes = torch.stack([(value_of(at + step) - value_of(at - step)) / 2e-7 for step in steps])
    slope = (slopes.detach() ** 2).sum(0).mean().sqrt()
    return 3 * slope * rows.shown / len(chosen) * _distance(rows, chosen)


def amounts(rows, normal, unit):
    slope = unit / (normal.scale.detach() ** 2).mean().sqrt()
    return 1.5 * slope * _distance(rows, normal.loc[:, 0].tanh())


def likelihood(rows, log_chances, unit):
    return -3 * unit * log_chances[: rows.shown].mean()


def unsquash(amounts):
    return amounts.clamp(-0.995, 0.995).atanh()


def margin(rows, values, errors, td_loss):
    leads = values / errors.detach().abs().mean()
    if rows.masks is not None:
        leads = torch.where(rows.masks, leads, -math.inf)
    each = [leads[i].logsumexp(0) - leads[i, int(rows.actions[i])] for i in range(rows.shown)]
    return 8 * td_loss.detach() * sum(each) / len(values)
