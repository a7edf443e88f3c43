"""Tells whether something on which a tape rests has changed."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from sb3_extras._tape import support
from sb3_extras._tape.attributes import as_frozen
from sb3_extras._tape.optimizers import parameters_of, step_hooks

_is_trained = attrgetter("requires_grad")
_address, _strides, _size = Tensor.data_ptr, Tensor.stride, Tensor.numel
_END = (object(),)  # Closes a sequence, so that one of another length cannot match it.


def _tables_of(module: nn.Module) -> tuple[dict[str, Any], ...]:
    return module._modules, module._parameters, module._buffers


def _tensors_in(*values: Any) -> list[Tensor]:
    return [*{id(each): each for each in chain(*values) if isinstance(each, Tensor)}.values()]


class TapeGuard:
    """Of the layers' structure and settings, the tensors' layouts, hooks and optimizers.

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
        methods = [(type(each), "step") for each in optimizers] + [
            (kind, name)
            for kind in dict.fromkeys(map(type, modules))
            for name in support.PASS_METHODS
            if hasattr(kind, name)
        ]
        self._classes, self._names = zip(*methods, strict=True)
        self._methods = [*map(getattr, self._classes, self._names)]

        states = [state for each in stepped_by_kernel for state in each.state.values()]
        tables: list[Any] = [t for m in modules for t in _tables_of(m) if t or t is m._modules]
        self._shaped = _tensors_in(self._trained, *(table.values() for table in tables))
        tables += [*(each.state for each in stepped_by_kernel), *states]
        self._contents = [*(table.values() for table in tables), _END]  # These follow the dicts.
        self._held = [*chain.from_iterable(self._contents)]
        self._tensors = _tensors_in(self._shaped, self._held)
        self._addresses = [*map(_address, self._tensors)]
        self._layouts = [*map(_strides, self._shaped), *map(_size, self._shaped)]
        self._groups = self._look_at_groups()
        self._attributes = [vars(each) for each in (*modules, *optimizers)]
        self._copies, self._settings = [*map(dict.copy, self._attributes)], self._look_at_settings()

    def _hooks(self) -> list[bool]:
        on_steps = [any(step_hooks(each)) for each in self._optimizers]
        return [support.has_hooks(self._modules), *on_steps]

    def _look_at_groups(self) -> list[Any]:
        """These stay the very same objects."""
        parts: list[Any] = [*map(_is_trained, self._trained)]
        for each in self._optimizers:
            parts.append(each.state)
            for group in each.param_groups:
                parts += group["params"]
                parts += group, group.get("amsgrad"), group.get("maximize")
        return [*parts, *_END]

    def _look_at_settings(self) -> list[Any]:
        """What the user's own layers read is noted when they are recorded."""
        parts: list[Any] = [vars(each).get("step") for each in self._optimizers]
        for module in self._modules:
            is_known = support.is_known(module)
            parts += [id(each) for table in _tables_of(module) for each in table.values()]
            for name, value in vars(module).items():
                if hasattr(type(module), name) and callable(value):
                    parts += name, value
                elif is_known and name[0] != "_" and name != "training":
                    parts += name, as_frozen(value)
        return parts

    def has_moved(self) -> bool:
        """The quick part of `changed`: whether a tape's addresses may point nowhere."""
        return [*map(_address, self._tensors)] != self._addresses

    def changed(self) -> bool:
        # Torch numbers its hooks, so the many empty tables need a look only after a new one.
        if self._next_hook_id != RemovableHandle.next_id or True in self._hooked:
            if self._hooks() != self._hooked:
                return True
            self._next_hook_id = RemovableHandle.next_id
        if (
            self.has_moved()
            or not all(map(is_, chain.from_iterable(self._contents), self._held))
            or [*map(_strides, self._shaped), *map(_size, self._shaped)] != self._layouts
            or [*map(getattr, self._classes, self._names)] != self._methods
            or (self._optimizers and not all(map(is_, self._look_at_groups(), self._groups)))
        ):
            return True
        try:
            if self._attributes == self._copies:
                return False
        except (RuntimeError, TypeError, ValueError):  # A new tensor or array has no one answer.
            pass
        if self._look_at_settings() != self._settings:
            return True
        self._copies = [*map(dict.copy, self._attributes)]
        return False
