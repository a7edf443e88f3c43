"""Tells in a few microseconds whether something on which a tape rests has changed."""

import gc
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from sb3_extras._kernels.glance import Glance
from sb3_extras._tape import support
from sb3_extras._tape.optimizers import parameters_of, step_hooks

_PLAIN = (bool, int, float, str, tuple)
_is_trained = attrgetter("requires_grad")


def _same(now: Any, before: Any) -> bool:
    return now is before or (type(now) in _PLAIN and repr(now) == repr(before))


class Watch:
    """Of the layers' structure and settings, the tensors' addresses, hooks and optimizers.

    :param stepped_by_kernel: the optimizers whose state a tape works on.
    """

    def __init__(
        self,
        modules: list[nn.Module],
        optimizers: Sequence[Optimizer],
        stepped_by_kernel: Sequence[Optimizer],
    ) -> None:
        self._modules, self._optimizers = modules, optimizers
        self._hooked, self._next_hook_id = self._hooks(), RemovableHandle.next_id
        self._trained = [parameter for each in optimizers for parameter in parameters_of(each)]
        self._lists = [each.param_groups for each in optimizers]
        methods = [(type(each), "step") for each in optimizers] + [
            (kind, name)
            for kind in dict.fromkeys(map(type, modules))
            for name in support.PASS_METHODS
            if hasattr(kind, name)
        ]
        self._classes, self._names = zip(*methods, strict=True)
        bases = {base: None for kind in self._classes for base in kind.__mro__[:-1]}

        states = [state for each in stepped_by_kernel for state in each.state.values()]
        tables: list[Any] = [t for m in modules for t in (m._modules, m._parameters, m._buffers)]
        self._tables = [*filter(None, tables), *(each.state for each in stepped_by_kernel), *states]
        self._attributes = [vars(each) for each in (*modules, *optimizers)]
        self._attributes += gc.get_referents(*map(vars, bases))  # The dicts behind the proxies.
        values = chain(self._trained, *(table.values() for table in self._tables))
        self._tensors = [*{id(each): each for each in values if isinstance(each, Tensor)}.values()]
        self._loose, self._seen = self._look_at_loose_parts(), self._look_closely()
        self._glance = Glance([*self._tables, *self._attributes], self._tensors)

    def _hooks(self) -> list[bool]:
        on_steps = [any(step_hooks(each)) for each in self._optimizers]
        return [support.has_hooks(self._modules), *on_steps]

    def _look_at_loose_parts(self) -> list[Any]:
        """What a glance does not cover. These stay the very same objects."""
        parts: list[Any] = [*map(_is_trained, self._trained)]
        for groups in self._lists:
            for group in groups:
                parts += group["params"]
                parts += group, group.get("amsgrad"), group.get("maximize")
        return parts

    def _look_closely(self) -> list[Any]:
        """The user's own attributes are left to the check of their code."""
        parts: list[Any] = [*map(Tensor.data_ptr, self._tensors)]
        parts += map(getattr, self._classes, self._names)
        for table in self._tables:
            parts += len(table), *table.values()
        for module in self._modules:
            is_known = support.is_known(module)
            parts += len(module._modules), len(module._parameters), len(module._buffers)
            for name, value in vars(module).items():
                is_setting = is_known and type(value) in _PLAIN and name != "training"
                if is_setting or (hasattr(type(module), name) and callable(value)):
                    parts += name, value
        for each in self._optimizers:
            parts += each.state, each.param_groups, vars(each).get("step")
        return parts

    def changed(self) -> bool:
        # Torch numbers its hooks, so the many empty tables need a look only after a new one.
        if self._next_hook_id != RemovableHandle.next_id or True in self._hooked:
            self._next_hook_id = RemovableHandle.next_id
            if self._hooks() != self._hooked:
                return True
        if self._lists:
            loose = self._look_at_loose_parts()
            if len(loose) != len(self._loose) or not all(map(is_, loose, self._loose)):
                return True
        if self._glance.sees_no_change():
            return False
        parts = self._look_closely()
        if len(parts) != len(self._seen) or not all(map(_same, parts, self._seen)):
            return True
        self._glance = Glance([*self._tables, *self._attributes], self._tensors)
        return False
