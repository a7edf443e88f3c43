"""Running statistics of the observations, kept inside the policy."""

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


def normalizable_keys(space: spaces.Space) -> list[Any]:
    """Images and discrete entries already have a fixed scale."""
    return [
        key
        for key, part in by_key(space).items()
        if isinstance(part, spaces.Box) and not is_image_space(part)
    ]


@kernel
def _accumulate(
    rows: np.ndarray, mean: np.ndarray, variance: np.ndarray, count: np.ndarray
) -> None:
    """Welford's update."""
    for i in range(len(rows)):
        count[0] += 1
        for j in range(len(mean)):
            before = rows[i, j] - mean[j]
            mean[j] += before / count[0]
            spread = before * (rows[i, j] - mean[j]) if count[0] > 1 else 0.0
            variance[j] += (spread - variance[j]) / count[0]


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

    def update(self, values: np.ndarray) -> None:
        tensors: list[Any] = [*self._buffers.values()]
        arrays = [tensor.cpu().numpy() for tensor in tensors]
        _accumulate(np.ascontiguousarray(values, np.float32).reshape(len(values), -1), *arrays)
        if not tensors[0].is_cpu:
            for tensor, array in zip(tensors, arrays, strict=True):
                tensor.copy_(torch.from_numpy(array))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        floor = RELATIVE_FLOOR * self.mean * self.mean + ABSOLUTE_FLOOR
        scaled = (values.flatten(1).double() - self.mean) / torch.sqrt(self.variance + floor)
        return scaled.float().clamp(-CLIP, CLIP).reshape(values.shape)


class ObservationNormalizer(nn.Module):
    __module__ = "sb3_extras._common.normalizer"  # As saved files name it.

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        self.keys = normalizable_keys(space)
        sizes = [spaces.flatdim(by_key(space)[key]) for key in self.keys]
        self.moments = nn.ModuleList(map(RunningMoments, sizes))
        self.by_key: dict[Any, Any] = dict(zip(self.keys, self.moments, strict=True))

    def update(self, observations: Any) -> None:
        for key, moments in self.by_key.items():
            moments.update(observations if key is None else observations[key])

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
