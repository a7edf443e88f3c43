"""The actor's distributions. Draws have shape (batch, samples, action size).

All turn given noise into draws, so that a loss draws nothing itself.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

LOG_STD_MIN, LOG_STD_MAX = -8.0, 2.0
HALF_LOG_TAU = 0.9189385332046727  # log(2 pi) / 2
_LOG_4 = math.log(4)


def _log_cosh(draws: Tensor) -> Tensor:
    """log(2 cosh x), which stays finite. The squashing's log-slope is log 4 less twice this."""
    return torch.add(draws, functional.softplus(draws, beta=-2), alpha=-2)


class SquashedGaussian:
    """A draw is the value before tanh, which stays exact where the action saturates."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean[:, None]
        self.log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX).expand_as(mean)[:, None]
        self.std = self.log_std.exp()

    def draw(self, normal: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.std, normal)

    def actions(self, draws: Tensor) -> Tensor:
        return draws.tanh()

    def mode(self) -> Tensor:
        return self.mean[:, 0].tanh()

    def log_prob(self, draws: Tensor) -> Tensor:
        """Of the draws, taken as constants. The squashing adds no term that has a gradient."""
        standardized = (draws.detach() - self.mean) / self.std
        return torch.addcmul(
            -HALF_LOG_TAU - self.log_std, standardized, standardized, value=-0.5
        ).sum(dim=2)

    def entropy(self, draws: Tensor) -> Tensor:
        """The Gaussian's own, plus the squashing's log-slope estimated at the draws."""
        own = self.log_std + (0.5 + HALF_LOG_TAU + _LOG_4)
        return torch.add(own, _log_cosh(draws), alpha=-2).sum(dim=(1, 2)) / draws.shape[1]

    def log_density(self, normal: Tensor) -> Tensor:
        """Of the squashed actions that `normal` gives, with gradients that pass through them."""
        log_slope = _LOG_4 - 2 * _log_cosh(self.draw(normal))
        return -(0.5 * normal.square() + self.log_std + HALF_LOG_TAU + log_slope).sum(dim=2)


class Categoricals:
    """Independent choices, one per action dimension, padded to the widest."""

    def __init__(self, logits: Tensor, choices: list[int], masks: Tensor | None) -> None:
        if masks is not None:
            logits = logits.masked_fill(~masks, -torch.inf)
        parts = logits.split(choices, dim=1)
        padded = [
            functional.pad(p, (0, max(choices) - p.shape[1]), value=-torch.inf) for p in parts
        ]
        self.logits = torch.stack(padded, dim=1)
        self.legal = self.logits != -torch.inf
        self.probabilities = self.logits.softmax(dim=2)
        self.log_probabilities = self.logits.log_softmax(dim=2).masked_fill(~self.legal, 0)

    def draw(self, uniform: Tensor) -> Tensor:
        cumulative = self.probabilities.detach().cumsum(dim=2)[:, None]
        passed = (cumulative <= uniform[..., None]).float().sum(dim=3)
        # Rounding can leave the total below the draw, which must not reach an illegal choice.
        numbers = torch.arange(self.legal.shape[2], device=uniform.device).float()
        return torch.minimum(passed, (numbers * self.legal).amax(dim=2)[:, None]).long()

    def actions(self, draws: Tensor) -> Tensor:
        return draws

    def mode(self) -> Tensor:
        return self.logits.argmax(dim=2)

    def log_prob(self, draws: Tensor) -> Tensor:
        return self.log_probabilities.gather(2, draws.long().transpose(1, 2)).sum(dim=1)

    def entropy(self, draws: Tensor) -> Tensor:
        return -(self.probabilities * self.log_probabilities).sum(dim=(1, 2))

    def log_density(self, uniform: Tensor) -> Tensor:
        return self.log_prob(self.draw(uniform))

    def max_entropy(self) -> Tensor:
        return self.legal.float().sum(dim=2).log().sum(dim=1)

    def saturation(self) -> Tensor:
        """Each state's mean of -log p over its legal choices: a log barrier (Agarwal 2021).

        Its gradient, unlike the entropy's, does not vanish as a choice becomes unlikely.
        """
        return -self.log_probabilities.sum(dim=(1, 2)) / self.legal.float().sum(dim=(1, 2))


class Mixed:
    """Amounts and then choices, independent of each other. Its draws hold choices as floats."""

    def __init__(self, amounts: SquashedGaussian, choices: Categoricals) -> None:
        self.amounts, self.choices = amounts, choices
        self.std, self.max_entropy = amounts.std, choices.max_entropy
        self.saturation = choices.saturation

    def _split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        n_continuous = self.amounts.mean.shape[2]
        return values[:, :, :n_continuous], values[:, :, n_continuous:]

    def draw(self, noise: Tensor) -> Tensor:
        normal, uniform = self._split(noise)
        return torch.cat([self.amounts.draw(normal), self.choices.draw(uniform).float()], dim=2)

    def actions(self, draws: Tensor) -> Tensor:
        amounts, choices = self._split(draws)
        return torch.cat([self.amounts.actions(amounts), choices], dim=2)

    def mode(self) -> Tensor:
        return torch.cat([self.amounts.mode(), self.choices.mode().float()], dim=1)

    def log_prob(self, draws: Tensor) -> Tensor:
        amounts, choices = self._split(draws)
        return self.amounts.log_prob(amounts) + self.choices.log_prob(choices)

    def entropy(self, draws: Tensor) -> Tensor:
        amounts, choices = self._split(draws)
        return self.amounts.entropy(amounts) + self.choices.entropy(choices)

    def log_density(self, noise: Tensor) -> Tensor:
        normal, uniform = self._split(noise)
        return self.amounts.log_density(normal) + self.choices.log_density(uniform)


Distribution = SquashedGaussian | Categoricals | Mixed
