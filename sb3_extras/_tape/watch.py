"""Tells in a few microseconds whether something on which a tape rests has changed."""

from collections.abc import Collection, Sequence
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from sb3_extras._tape import support
from sb3_extras._tape.optimizers import parameters_of, step_hooks

_is_trained = attrgetter("requires_grad")


def _same(now: Any, before: Any) -> bool:
    return now is before or (type(now) in (int, float, str, tuple) and repr(now) == repr(before))


class Watch:
    """Of the layers' structure and settings, the tensors' addresses, hooks and optimizer state."""

    def __init__(self, modules: list[nn.Module], optimizers: Sequence[Optimizer]) -> None:
        self._modules, self._optimizers = modules, optimizers
        self._hooked, self._next_hook_id = self._hooks(), RemovableHandle.next_id
        # Live views, so that each look sees their members anew.
        self._members: list[Collection[Any]] = []
        self._sized: list[Any] = [vars(each) for each in (*modules, *optimizers)]
        attributes: list[tuple[Any, str]] = []
        for module in modules:
            tables: list[Any] = [module._modules, module._parameters, module._buffers]
            self._members += [table.values() for table in tables if table]
            if type(module) is nn.Sequential and not module:
                self._sized.append(module._modules)
            if support.is_known(module):
                attributes += [(module, name) for name in _settings_of(module)]
        for kind in {*map(type, modules)}:
            attributes += [(kind, name) for name in support.PASS_METHODS if hasattr(kind, name)]
        self._groups = [group for each in optimizers for group in each.param_groups]
        self._tensors = [
            *{t: None for m in modules for t in (*m.parameters(False), *m.buffers(False))}
        ]
        for each in optimizers:
            attributes += [(each, "state"), (each, "param_groups"), (type(each), "step")]
            self._members += [each.param_groups, *(group["params"] for group in each.param_groups)]
            self._tensors += [p for p in parameters_of(each) if p not in {*self._tensors}]
        self._trained = [parameter for each in optimizers for parameter in parameters_of(each)]
        self._owners, self._names = [*zip(*attributes, strict=True)]
        self._objects, self._numbers = self._look_at_objects(), self._look_at_numbers()

    def include_adam_state(self, optimizer: Optimizer) -> None:
        """For an optimizer whose state the kernel works on."""
        states = optimizer.state.values()
        self._members += [states, *(state.values() for state in states)]
        self._tensors += [tensor for state in states for tensor in state.values()]
        self._objects, self._numbers = self._look_at_objects(), self._look_at_numbers()

    def _hooks(self) -> list[bool]:
        on_steps = [any(step_hooks(each)) for each in self._optimizers]
        return [support.has_hooks(self._modules), *on_steps]

    def _look_at_objects(self) -> list[Any]:
        return [*map(getattr, self._owners, self._names), *chain.from_iterable(self._members)]

    def _look_at_numbers(self) -> list[Any]:
        return [
            *map(Tensor.data_ptr, self._tensors),
            *map(len, self._sized),
            *map(_is_trained, self._trained),
            *[(g.get("amsgrad"), g.get("maximize"), id(g["params"])) for g in self._groups],
        ]

    def changed(self) -> bool:
        # Torch numbers its hooks, so the many empty tables need a look only after a new one.
        if self._next_hook_id != RemovableHandle.next_id or True in self._hooked:
            self._next_hook_id = RemovableHandle.next_id
            if self._hooks() != self._hooked:
                return True
        objects = self._look_at_objects()
        if len(objects) != len(self._objects) or self._look_at_numbers() != self._numbers:
            return True
        if all(map(is_, objects, self._objects)):
            return False
        if not all(map(_same, objects, self._objects)):
            return True
        self._objects = objects
        return False


def _settings_of(module: nn.Module) -> list[str]:
    """The attributes that a layer's forward may read, such as a slope or a dropout rate."""
    unread = ("training", "in_features", "out_features", "features_dim")
    return [
        name
        for name, value in vars(module).items()
        if isinstance(value, int | float | str | tuple) and name[0] != "_" and name not in unread
    ]
