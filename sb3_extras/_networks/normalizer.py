"""Running statistics of what the updates are given, kept inside the policy.

Saved policies name this module.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_extras import _migrations
from sb3_extras._networks.fitting import (
    ABSOLUTE_FLOOR,
    NO_LIMIT,
    RELATIVE_FLOOR,
    Fitter,
    Statistics,
)
from sb3_extras._networks.reward_scale import OnCpu
from sb3_extras._spaces import by_key, is_byte_frame

Undo = list[Callable[[], None]]


def normalizable_keys(space: spaces.Space, with_frames: bool = True) -> list[Any]:
    """Images and discrete entries already have a fixed scale.

    :param with_frames: whether to include bytes of two or four axes, unlike SB3's images.
    """
    return [
        key
        for key, part in by_key(space).items()
        if isinstance(part, spaces.Box)
        and not (is_image_space(part) or (is_byte_frame(part) and not with_frames))
    ]


class RunningMoments(OnCpu):
    """In float64, which not every device has. Until they are fitted, they change nothing."""

    mean: torch.Tensor
    variance: torch.Tensor
    count: torch.Tensor
    low: torch.Tensor
    high: torch.Tensor
    _fitting: tuple[Any, Any] = (None, None)  # A `Fitter`, after what it was made for.
    _was_replaced = False  # By loaded statistics, since the scales last looked.

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("low", torch.full((size,), -NO_LIMIT))
        self.register_buffer("high", torch.full((size,), NO_LIMIT))

    def statistics(self) -> Statistics:
        """Arrays that share the buffers' memory."""
        tensors = self.mean, self.variance, self.count, self.low, self.high
        return Statistics(*(each.numpy() for each in tensors))

    def fitter(self, batch_size: int) -> Fitter:
        """It serves for as long as the buffers stay where they are."""
        tensors: Any = self._buffers.values()
        basis = batch_size, *map(torch.Tensor.data_ptr, tensors)
        if basis != self._fitting[0]:
            vars(self)["_fitting"] = basis, Fitter(batch_size, self.statistics())
        return self._fitting[1]

    def update(self, values: np.ndarray, horizon: float = math.inf) -> Undo:
        """Fit them to one more batch."""
        (fitter := self.fitter(len(values))).fit(values, horizon)
        return [fitter.undo]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_fitting"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _migrations.add_limits(self._buffers, "")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        _migrations.add_limits(state_dict, prefix)
        if not torch.equal(state_dict.get(f"{prefix}mean", self.mean).cpu(), self.mean):
            self._was_replaced = True
        if not self.count.item():
            _migrations.fill_if_absent(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _terms(self, device: torch.device) -> list[torch.Tensor]:
        floor = RELATIVE_FLOOR * self.mean * self.mean + ABSOLUTE_FLOOR
        # In two parts, the mean is as exact as the values, however far from 0 they lie.
        center = self.mean.float()
        parts = center, (self.mean - center).float(), (self.variance + floor).rsqrt().float()
        return [part.to(device) for part in (*parts, self.low, self.high)]

    @contextlib.contextmanager
    def unchanging(self, device: torch.device) -> Iterator[None]:
        """Within it, as within one update, `forward` does nothing twice."""
        terms = self._terms(device)
        results: dict[torch.Tensor, tuple[torch.Tensor, int, int]] = {}

        def remembering(values: torch.Tensor) -> torch.Tensor:
            if values.requires_grad:
                return _scaled(values, *terms)
            known = results.get(values)
            if known is None or known[1:] != (values._version, known[0]._version):
                scaled = _scaled(values, *terms)
                known = results[values] = scaled, values._version, scaled._version
            return known[0]

        vars(self)["_remembering"] = remembering
        try:
            yield
        finally:
            del vars(self)["_remembering"]

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if remembering := vars(self).get("_remembering"):
            return remembering(values)
        return _scaled(values, *self._terms(values.device))


def _scaled(values: torch.Tensor, *terms: torch.Tensor) -> torch.Tensor:
    if values.ndim != 2:
        return _scaled(values.flatten(1), *terms).reshape(values.shape)
    center, rest, scale, low, high = terms
    return ((values - center - rest) * scale).clamp(low, high)


class ObservationNormalizer(nn.Module):
    def __init__(self, space: spaces.Space, keys: list[Any]) -> None:
        super().__init__()
        self.keys = keys
        sizes = [spaces.flatdim(by_key(space)[key]) for key in self.keys]
        self.moments = nn.ModuleList(map(RunningMoments, sizes))
        self.by_key: dict[Any, Any] = dict(zip(self.keys, self.moments, strict=True))

    def update(self, observations: Any, horizon: float = math.inf) -> Undo:
        return [
            undo
            for key, moments in self.by_key.items()
            for undo in moments.update(
                (observations if key is None else observations[key]).cpu().numpy(), horizon
            )
        ]

    def forward(self, observations: Any) -> Any:
        if not isinstance(observations, dict):
            return self.by_key[None](observations)
        return observations | {key: each(observations[key]) for key, each in self.by_key.items()}
