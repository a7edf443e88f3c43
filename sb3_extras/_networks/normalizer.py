"""Running statistics of what the updates are given, kept inside the policy."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_extras._kernels.jit import kernel
from sb3_extras._spaces import by_key

CLIP = 5.0
# The variance's floor is relative to the mean, so that observations of any scale are treated
# alike while float32 rounding noise in a constant entry is not blown up.
RELATIVE_FLOOR, ABSOLUTE_FLOOR = 1e-12, 1e-36
# Batch n has the weight _RECENCY / (n - 1 + _RECENCY). A plain mean would be ruled by the first
# transitions, which are replayed most often. So the statistics follow the buffer, and settle.
_RECENCY = 8.0

Undo = list[tuple[np.ndarray, np.ndarray]]  # Each changed array, and its values before.


def normalizable_keys(space: spaces.Space) -> list[Any]:
    """Images and discrete entries already have a fixed scale."""
    return [
        key
        for key, part in by_key(space).items()
        if isinstance(part, spaces.Box) and not is_image_space(part)
    ]


@kernel
def _accumulate(
    rows: np.ndarray, mean: np.ndarray, variance: np.ndarray, count: np.ndarray, sums: np.ndarray
) -> None:
    """Mix in the moments of `rows`. They are summed around the first, so that nothing cancels."""
    for j in range(len(mean)):
        sums[0, j] = sums[1, j] = 0
    for i in range(len(rows)):
        for j in range(len(mean)):
            offset = np.float64(rows[i, j]) - np.float64(rows[0, j])
            sums[0, j] += offset
            sums[1, j] += offset * offset
    share = _RECENCY / (count[0] + _RECENCY)
    count[0] += 1
    for j in range(len(mean)):
        offset = sums[0, j] / len(rows)
        spread, shift = (
            max(sums[1, j] / len(rows) - offset * offset, 0),
            rows[0, j] + offset - mean[j],
        )
        mean[j] = rows[0, j] + offset - (1 - share) * shift
        variance[j] = (1 - share) * (variance[j] + share * shift * shift) + share * spread


class RunningMoments(nn.Module):
    __module__ = "sb3_extras._common.normalizer"  # As saved files name it.

    mean: torch.Tensor
    variance: torch.Tensor
    count: torch.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """The statistics stay on the CPU, in float64, which not every device has."""
        probe = fn(torch.zeros(1))
        return super()._apply(fn, recurse) if probe.is_cpu and probe.is_shared() else self

    def update(self, values: np.ndarray) -> Undo:
        """Fit them to one more batch."""
        tensors: list[Any] = [*self._buffers.values()]
        mean, variance, count = arrays = [tensor.numpy() for tensor in tensors]
        undo = [(array, array.copy()) for array in arrays]
        rows = np.ascontiguousarray(values, np.float32).reshape(len(values), -1)
        _accumulate(rows, mean, variance, count, np.empty((2, rows.shape[1])))
        return undo

    def _terms(self, device: torch.device) -> list[torch.Tensor]:
        floor = RELATIVE_FLOOR * self.mean * self.mean + ABSOLUTE_FLOOR
        # In two parts, the mean is as exact as the values, however far from 0 they lie.
        center = self.mean.float()
        parts = center, (self.mean - center).float(), (self.variance + floor).rsqrt().float()
        return [part.to(device) for part in parts]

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
    center, rest, scale = terms
    return ((values - center - rest) * scale).clamp(-CLIP, CLIP)


class ObservationNormalizer(nn.Module):
    __module__ = "sb3_extras._common.normalizer"  # As saved files name it.

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        self.keys = normalizable_keys(space)
        sizes = [spaces.flatdim(by_key(space)[key]) for key in self.keys]
        self.moments = nn.ModuleList(map(RunningMoments, sizes))
        self.by_key: dict[Any, Any] = dict(zip(self.keys, self.moments, strict=True))

    def update(self, observations: Any) -> Undo:
        return [
            pair
            for key, moments in self.by_key.items()
            for pair in moments.update(
                (observations if key is None else observations[key]).cpu().numpy()
            )
        ]

    def forward(self, observations: Any) -> Any:
        if not isinstance(observations, dict):
            return self.by_key[None](observations)
        return observations | {key: each(observations[key]) for key, each in self.by_key.items()}


class NormalizedExtractor(BaseFeaturesExtractor):
    """Puts the policy's one normaliser in front of a network's own extractor."""

    __module__ = "sb3_extras._common.normalizer"  # As saved files name it.

    def __init__(self, normalizer: ObservationNormalizer, extractor: BaseFeaturesExtractor) -> None:
        super().__init__(extractor._observation_space, extractor.features_dim)
        self.normalizer, self.extractor = normalizer, extractor

    def __getattr__(self, name: str) -> Any:
        """Scripts reach into their own extractor as `model.actor.features_extractor.NAME`."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "extractor":
                raise
            return getattr(self.extractor, name)

    def forward(self, observations: Any) -> torch.Tensor:
        return self.extractor(self.normalizer(observations))
