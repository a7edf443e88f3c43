"""Norms between layers, and weights of unit length. Saved policies name this module."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

_MOMENTUM, _EPSILON = 0.05, 1e-5
_SHORTEST_ROW = 1e-20


class BatchNorm(nn.Module):
    """Uses its running statistics, except within `fitting_batches`.

    Torch's own follows the training mode. The actor's step would then see only how each of its
    actions differs from the others', and a target would copy statistics of other weights.
    """

    mean: Tensor
    variance: Tensor
    fitting = False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.fitting:
            scale = self.weight * (self.variance + _EPSILON).rsqrt()
            return torch.addcmul(self.bias - self.mean * scale, inputs, scale)
        return functional.batch_norm(
            inputs, self.mean, self.variance, self.weight, self.bias, True, _MOMENTUM, _EPSILON
        )


def batch_norms(network: nn.Module) -> list[BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, BatchNorm)]


@contextlib.contextmanager
def fitting_batches(layers: Iterable[BatchNorm]) -> Iterator[None]:
    for layer in layers:
        vars(layer)["fitting"] = True
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["fitting"]


def normed_weights(network: nn.Module) -> list[nn.Parameter]:
    """Of each linear layer that a norm follows, which undoes their overall size."""
    stacks = (each for each in network.modules() if isinstance(each, nn.Sequential))
    return [
        layer.weight  # type: ignore[misc]
        for stack in stacks
        for layer, following in itertools.pairwise(stack)
        if isinstance(layer, nn.Linear) and isinstance(following, nn.LayerNorm | BatchNorm)
    ]


@torch.no_grad()
def to_unit_length(weights: Iterable[nn.Parameter]) -> None:
    """Under a norm, weights that grow only slow their own learning (Lyle 2024)."""
    for each in weights:
        if each.requires_grad:
            each.div_(each.norm(dim=1, keepdim=True))


@contextlib.contextmanager
def lengths_kept(weights: Iterable[nn.Parameter]) -> Iterator[None]:
    """Each row ends as long as it began: 1, unless the user has loaded or trained it."""
    with torch.no_grad():
        lengths = {each: each.norm(dim=1, keepdim=True) for each in weights if each.requires_grad}
    yield
    with torch.no_grad():
        for each, length in lengths.items():
            each.mul_(length / each.norm(dim=1, keepdim=True).clamp(min=_SHORTEST_ROW))


def add_norms(layers: nn.Sequential, norm: type[nn.Module] | None) -> nn.Sequential:
    """After each linear layer but the last."""
    linear = [index for index, layer in enumerate(layers) if isinstance(layer, nn.Linear)]
    for index in reversed(linear[:-1]) if norm else ():
        layers.insert(index + 1, norm(layers[index].out_features))  # type: ignore[misc]
        if norm is BatchNorm:  # It would cancel the bias, whose gradient is then rounding noise.
            layers[index].register_parameter("bias", None)
    return layers
