"""Changes a network's first or last layers, so that it gives what it gave before a scale moved."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from sb3_extras._checks import is_library_code
from sb3_extras._networks.images import CombinedAllFrames, CombinedFrames
from sb3_extras._networks.layers import is_called_plainly, modes_kept
from sb3_extras._networks.network import Network, ValueNetwork
from sb3_extras._networks.norms import BatchNorm
from sb3_extras._spaces import by_key

_EMPTY_ATOM = -14.0  # The log of its share: too little to move a mean, and soon unlearned.
_RIDGE = 1e-4


class InputLayer(NamedTuple):
    """A linear layer that takes the normalised entries as they are."""

    linear: nn.Linear
    norm: BatchNorm | None  # It stands in for the bias.
    columns: dict[Any, slice]  # By the observation's keys.

    @torch.no_grad()
    def compensate(self, key: Any, ratio: Tensor, shift: Tensor) -> None:
        """For entries whose old normalised value is `ratio` times the new one, plus `shift`."""
        weight, columns = self.linear.weight, self.columns[key]
        offset = (weight[:, columns].cpu().double() @ shift).to(weight)
        if self.norm is None:
            self.linear.bias.add_(offset)
        else:
            self.norm.mean -= offset
        for each in self.linear.parameters():
            if each.ndim == 2:  # The noise of a noisy layer too.
                each[:, columns] *= ratio.to(each)


def input_layers(network: BaseModel, keys: list[Any]) -> list[InputLayer] | None:
    """None if the entries under one of `keys` go through any other code first."""
    is_ours = isinstance(network, Network) and is_library_code(network.extract_features)
    columns = _flattened_columns(network) if is_ours and is_called_plainly(network) else {}
    if not (isinstance(network, Network) and columns.keys() >= {*keys}):
        return None
    layers = []
    for stream in network.streams():
        if type(stream) is not nn.Sequential or not isinstance(first := stream[0], nn.Linear):
            return None
        norm = stream[1] if len(stream) > 1 and isinstance(stream[1], BatchNorm) else None
        if not is_called_plainly(first) or (first.bias is None and norm is None):
            return None
        layers.append(InputLayer(first, norm, columns))
    return layers


def _flattened_columns(network: BaseModel) -> dict[Any, slice]:
    extractor: Any = network.features_extractor
    parts: dict[Any, Any]
    if type(extractor) is FlattenExtractor:
        parts = {None: extractor.flatten}
    elif type(extractor) in (CombinedExtractor, CombinedFrames, CombinedAllFrames):
        parts = dict(extractor.extractors.items())
    else:
        return {}
    columns: dict[Any, slice] = {}
    start = 0
    for key, part in parts.items():
        if type(part) is nn.Flatten:
            width = spaces.flatdim(by_key(network.observation_space)[key])
            columns[key] = slice(start, start := start + width)
        elif hasattr(part, "features_dim"):
            start += part.features_dim
        else:
            break
    return columns


class Head(NamedTuple):
    """The linear layer whose output is a stream's, and what it is given for some batch."""

    linear: nn.Linear
    inputs: Tensor

    @torch.no_grad()
    def multiply(self, factor: float) -> None:
        for parameter in self.linear.parameters():
            parameter.mul_(factor)

    @torch.no_grad()
    def move_atoms(self, log_shares: Tensor, is_alone: bool, is_offset: bool) -> None:
        """Makes its logits those of the same distributions on other atoms.

        :param log_shares: of each old atom's mass (columns) that goes to each new one (rows).
        :param is_alone: False if its output is added to another head's before the softmax.
        :param is_offset: whether it is the one of such a sum that takes the constant terms.
        """
        layer, count = self.linear, len(log_shares)
        inputs = self.inputs.cpu().double()
        logits = layer(self.inputs).cpu().double().unflatten(1, (-1, count))
        # Exact where a new atom draws on one old one, and otherwise right to the first order.
        mixture = log_shares.softmax(dim=1)
        for each in layer.parameters():
            rows = each.cpu().double().reshape(len(each) // count, count, -1)
            each.copy_((mixture @ rows).reshape(each.shape))
        if is_offset:
            offsets = log_shares.logsumexp(dim=1).repeat(layer.out_features // count)
            if layer.bias is None:  # A table: each one-hot input carries the bias.
                layer.weight.add_(offsets[:, None].to(layer.weight))
            else:
                layer.bias.add_(offsets.to(layer.bias))
        if not is_alone or layer.bias is None:
            return
        # Least squares on the batch takes up most of the rest.
        wanted = (logits[:, :, None] + log_shares).logsumexp(dim=3).flatten(1)
        misses = wanted - layer(self.inputs).cpu().double()
        centre = inputs.mean(dim=0)
        gram = (inputs - centre).T @ (inputs - centre)
        gram.diagonal().add_(_RIDGE * gram.trace() + 1e-12)
        change = torch.linalg.solve(gram, (inputs - centre).T @ misses)
        layer.weight.add_(change.T.to(layer.weight))
        layer.bias.add_((misses.mean(dim=0) - centre @ change).to(layer.bias))


def atom_shares(old: Tensor, new: Tensor) -> Tensor:
    """For `Head.move_atoms`. Each old atom is shared between its two new neighbours."""
    old, new = old.cpu().double(), new.cpu().double()
    distances = (old.clamp(new[0], new[-1]) - new[:, None]).abs()
    log_shares = (1 - distances / (new[1] - new[0])).clamp(min=0).log()
    nearest = (old - new[:, None]).abs().argmin(dim=1)
    rows = torch.arange(len(new))
    log_shares[rows, nearest] = log_shares[rows, nearest].clamp(min=_EMPTY_ATOM)
    return log_shares


class _LinearCalls(TorchFunctionMode):
    """Unlike a hook, it is not seen by a thread that predicts meanwhile."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[tuple[Any, ...], Tensor]] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is functional.linear:
            self.calls.append((args, result))
        return result


@torch.no_grad()
def heads(network: ValueNetwork, observations: Any, actions: Tensor) -> list[Head] | None:
    """One for each stream, or None if one of those does not end in a linear layer."""
    found = []
    with modes_kept(network.modules()):
        inputs = network.eval().stream_inputs(observations, actions)
        for stream in network.streams():
            with _LinearCalls() as trace:
                output = stream(inputs)
            found += [
                Head(layer, args[0])
                for args, result in trace.calls
                for layer in stream.modules()
                if result is output and isinstance(layer, nn.Linear) and layer.weight is args[1]
            ]
    return found if len(found) == len(network.streams()) else None
