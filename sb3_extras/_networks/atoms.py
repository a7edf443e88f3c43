"""The values over which a categorical critic spreads a return. Saved policies name this module."""

from typing import Any

import torch
from torch import Tensor, nn

from sb3_extras import _migrations


class Atoms(nn.Module):
    """Evenly spaced `values`, in the rewards' units. A target shares its critic's."""

    values: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.linspace(-1, 1, count))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        _migrations.drop_extremes(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def forward(self, logits: Tensor) -> Tensor:
        """The mean of each distribution along the last axis."""
        return logits.softmax(dim=-1) @ self.values
