"""What the fused backend understands. Anything that is not listed here runs on torch."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module
from torch.optim import optimizer as torch_optimizer
from torch.utils.hooks import RemovableHandle

_MODULE_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_parameter_state = attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class Unsupported(Exception):
    """Its message says why a set-up cannot be fused."""


@dataclass
class Block:
    linear: nn.Linear
    norm: nn.LayerNorm | None = None
    activation: type | None = None


def blocks_of(network: nn.Module) -> list[Block]:
    if type(network) is not nn.Sequential:
        raise Unsupported(f"{type(network).__name__} is not a plain sequence of layers")
    blocks: list[Block] = []
    for layer in network:
        last = blocks[-1] if blocks and blocks[-1].activation is None else None
        if type(layer) is nn.Linear and layer.bias is not None:
            blocks.append(Block(layer))
        elif type(layer) is nn.LayerNorm and layer.bias is not None and last and not last.norm:
            last.norm = layer
        elif type(layer) in (nn.ReLU, nn.Tanh) and last:
            last.activation = type(layer)
        else:
            raise Unsupported(f"the layer {layer} has no fused form")
    if not blocks or blocks[-1].activation is nn.ReLU:
        raise Unsupported("a network does not end in a linear or tanh layer")
    return blocks


def _hook_tables(policy: nn.Module, optimizers: Iterable[torch.optim.Optimizer]) -> list[dict]:
    tables = [getattr(m, f"_{kind}") for m in policy.modules() for kind in _MODULE_HOOKS]
    tables += [getattr(torch_module, f"_global_{kind}") for kind in _MODULE_HOOKS]
    for moment in ("pre", "post"):
        tables += [getattr(each, f"_optimizer_step_{moment}_hooks") for each in optimizers]
        tables.append(getattr(torch_optimizer, f"_global_optimizer_{moment}_hooks"))
    return tables


def _changes_adam(group: dict) -> bool:
    return bool(group.get("weight_decay") or group.get("amsgrad") or group.get("maximize"))


def check_policy(
    policy: nn.Module,
    known: Collection[type],
    trained: dict[torch.optim.Optimizer, list[nn.Parameter]],
) -> None:
    """`trained` gives each optimizer the parameters that the fused update expects it to hold."""
    layers = (nn.Sequential, nn.ModuleDict, nn.ModuleList, nn.Flatten, nn.Linear, nn.LayerNorm)
    for module in policy.modules():
        if type(module) not in (*known, *layers, nn.ReLU, nn.Tanh):
            raise Unsupported(f"{type(module).__name__} has no fused form")
        if "forward" in vars(module):
            raise Unsupported(f"the forward method of a {type(module).__name__} was replaced")
    if any(_hook_tables(policy, trained)):
        raise Unsupported("a module or an optimizer has a hook")
    every = [parameter for _, parameter in policy.named_parameters(remove_duplicate=False)]
    if len(set(every)) < len(every):
        raise Unsupported("a parameter is shared between layers")
    if any(each.dtype != torch.float32 or not each.is_contiguous() for each in every):
        raise Unsupported("a parameter is not contiguous float32")
    for optimizer, expected in trained.items():
        if type(optimizer) is not torch.optim.Adam:
            raise Unsupported(f"the optimizer is {type(optimizer).__name__}, not Adam")
        if any(map(_changes_adam, optimizer.param_groups)):
            raise Unsupported("Adam has weight decay, amsgrad or maximize on")
        if {p for group in optimizer.param_groups for p in group["params"]} != set(expected):
            raise Unsupported("an optimizer does not hold exactly its network's parameters")
        for requires_grad, *hooks in map(_parameter_state, expected):
            if not requires_grad or any(hooks):
                raise Unsupported("a parameter is frozen or has a hook")


class Watch:
    """Tells in a few microseconds if something that was checked, or is viewed, has changed."""

    def __init__(self, policy: nn.Module, optimizers: list[torch.optim.Optimizer]) -> None:
        self._hooks = _hook_tables(policy, optimizers)
        self._hooked = any(self._hooks)
        self._next_hook_id = RemovableHandle.next_id
        self._tensors = [*policy.parameters(), *policy.buffers()]
        self._groups = [group for each in optimizers for group in each.param_groups]
        self._trained = [parameter for group in self._groups for parameter in group["params"]]
        tables: list[Any] = [
            table
            for module in policy.modules()
            for table in (module._modules, module._parameters, module._buffers)
            if table
        ]
        for each in optimizers:
            tables += [vars(each), each.state, each.param_groups]
        self._tables, self._copies = tables, [table.copy() for table in tables]
        self._seen = self._look()

    def _look(self) -> tuple[object, ...]:
        return (
            [*map(_changes_adam, self._groups)],
            [*map(torch.Tensor.data_ptr, self._tensors)],
            [*map(_parameter_state, self._trained)],
        )

    def changed(self) -> bool:
        # Torch numbers its hooks, so the many empty tables need a look only after a new one.
        if self._hooked or self._next_hook_id != RemovableHandle.next_id:
            self._next_hook_id = RemovableHandle.next_id
            if any(self._hooks) != self._hooked:
                return True
        try:
            # Containers compare their members by identity first, which makes this quick.
            return self._tables != self._copies or self._look() != self._seen
        except RuntimeError:  # A replaced tensor was compared by value.
            return True
