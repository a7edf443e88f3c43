"""The actor's loss as pure functions. Tensors have shape (batch, actions per state).

`shares` weighs each state's actions: 1 / n for samples, or their probabilities for all of them.
"""

from torch import Tensor

from sb3_extras._learning.losses import check_same_shape

STD_FLOOR = 1e-8
# While its target is out of reach, a tuned entropy weight would otherwise drift without bound.
LOG_ENT_COEF_MIN, LOG_ENT_COEF_MAX = -10.0, 8.0


def expectation(values: Tensor, shares: Tensor) -> Tensor:
    """A column with each state's weighted mean."""
    check_same_shape(values=values, shares=shares)
    return (shares * values).sum(dim=1, keepdim=True)


def spread(advantages: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation over the whole batch."""
    mean = expectation(advantages, shares).mean()
    return mean, expectation((advantages - mean).square(), shares).mean().sqrt()


def standardize(advantages: Tensor, shares: Tensor) -> Tensor:
    mean, std = spread(advantages, shares)
    return (advantages - mean) / (std + STD_FLOOR)


def explained_variance(predicted: Tensor, actual: Tensor) -> Tensor:
    return 1 - (actual - predicted).var(correction=0) / (actual.var(correction=0) + STD_FLOOR**2)


def score_function_loss(log_probs: Tensor, advantages: Tensor, shares: Tensor) -> Tensor:
    """Its gradient is minus the policy gradient (Williams 1992). None passes through Q."""
    check_same_shape(log_probs=log_probs, advantages=advantages)
    return -expectation(log_probs * advantages.detach(), shares.detach()).mean()
