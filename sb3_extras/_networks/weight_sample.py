"""Some evenly spaced entries of each parameter, which tell whether a network was changed."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_SAMPLED = 256
# Beside the networks, so that no copy or file holds one.
_VIEWS: "weakref.WeakKeyDictionary[nn.Module, tuple[Any, list[np.ndarray]]]" = (
    weakref.WeakKeyDictionary()
)


def _spaced(tensor: Tensor) -> Tensor:
    step = tensor.numel() // _SAMPLED | 1  # Odd, so that it meets all of 2**n columns.
    return tensor.contiguous().as_strided([-(-tensor.numel() // step)], [step])


def sample_of(tensors: Iterable[Tensor]) -> Tensor:
    with torch.no_grad():
        return torch.cat([*map(_spaced, tensors)])


def still_has(network: nn.Module, sample: Tensor) -> bool:
    """The views are kept, since making them takes longer than the rest of a `predict`."""
    parameters = parameters_in(network)
    places = [*map(Tensor.data_ptr, parameters), *map(Tensor.numel, parameters)]
    places += map(Tensor.is_contiguous, parameters)
    known, views = _VIEWS.get(network, (None, []))
    if places != known:
        if not all(map(_has_view, [sample, *parameters])):
            return torch.equal(sample, sample_of(parameters))
        views = [_spaced(each.detach()).numpy() for each in parameters]
        _VIEWS[network] = places, views
    return np.array_equal(sample.numpy(), np.concatenate(views))


def _has_view(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype is torch.float32 and tensor.is_contiguous()


def parameters_in(network: nn.Module) -> list[Any]:
    """Several times quicker than `parameters`, and a shared one comes more than once."""
    found: list[Any] = []
    modules: list[Any] = [network]
    while modules:
        if (module := modules.pop()) is not None:
            found += module._parameters.values()
            modules += reversed(module._modules.values())
    return [each for each in found if each is not None]
