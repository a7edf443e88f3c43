"""The values over which a categorical critic spreads a return. Saved policies name this module."""

import torch
from torch import Tensor, nn

# The best return so far must not be the best that a critic can imagine.
_HEADROOM, _MARGIN = 2.0, 0.1


class Atoms(nn.Module):
    """Evenly spaced `values` that cover every return seen so far. A target shares its critic's."""

    values: Tensor
    seen: Tensor  # The lowest and highest return, in the env's units.

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.linspace(-1, 1, count))
        self.register_buffer("seen", torch.zeros(2))

    def cover(self, low: float, high: float, scale: float) -> None:
        """:param scale: from the env's rewards to those that the critics learn."""
        low, high = min(low, self.seen[0].item()), max(high, self.seen[1].item())
        self.seen.copy_(torch.tensor([low, high]))
        if low < high:
            high *= _HEADROOM
            margin = _MARGIN * (high - low)
            ends = scale * (low - margin), scale * (high + margin)
            self.values.copy_(torch.linspace(*ends, len(self.values)))

    def forward(self, logits: Tensor) -> Tensor:
        """The mean of each distribution along the last axis."""
        return logits.softmax(dim=-1) @ self.values
