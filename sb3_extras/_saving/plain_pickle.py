"""Reads a pickle as data, and calls nothing that the file names.

A list of harmless names is not enough: a pickle can also set attributes on a class, and hand NumPy
forged pointers. So it is first read into inert records, from which known kinds are then built.
"""

import collections
import enum
import functools
import importlib
import io
import pathlib
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, ClassVar

import torch
from gymnasium import spaces
from stable_baselines3.common import buffers, noise, policies, torch_layers, type_aliases, utils
from stable_baselines3.her import GoalSelectionStrategy

from sb3_extras._saving import plain_numpy

Admits = Callable[[type], bool]

_LIBRARIES = ("sb3_extras.", "stable_baselines3.", "gymnasium.spaces.", "torch.optim.")
_LAYERS = tuple(
    f"torch.nn.modules.{name}"
    for name in ("activation", "batchnorm", "dropout", "flatten", "linear", "normalization")
)
# Objects of these kinds are restored from their attributes.
_WITH_STATE = (
    *(spaces.Space, buffers.BaseBuffer, noise.ActionNoise),
    *(utils.FloatSchedule, utils.LinearSchedule, utils.ConstantSchedule),
)
# These are only named, for a model to call with arguments from the file.
_NAMED = (policies.BasePolicy, torch_layers.BaseFeaturesExtractor, torch.optim.Optimizer)
_ENUMS = (type_aliases.TrainFrequencyUnit, GoalSelectionStrategy)
_IMPORTED_ON_DEMAND = ("stable_baselines3.common.sb2_compat.rmsprop_tf_like",)
# SB3's older schedules are closures. Each becomes the class that does the same.
_CLOSURES: dict[str, tuple[type, tuple[str, ...]]] = {
    "constant_fn.<locals>.func": (utils.ConstantSchedule, ("val",)),
    "get_linear_fn.<locals>.func": (utils.LinearSchedule, ("end", "end_fraction", "start")),
    "get_schedule_fn.<locals>.<lambda>": (utils.FloatSchedule, ("value_schedule",)),
}
_ATOMS = frozenset((type(None), bool, int, float, str, bytes, bytearray, memoryview))


class UnknownPart(ValueError):
    """Its text is the part's name."""


def is_library_part(kind: type) -> bool:
    if kind.__module__ in _LAYERS:
        return issubclass(kind, torch.nn.Module)
    known = (*_WITH_STATE, *_NAMED, *_ENUMS, type_aliases.TrainFreq)
    return kind.__module__.startswith(_LIBRARIES) and issubclass(kind, known)


def load(file: BinaryIO, admits: Admits) -> Any:
    """Raises `UnknownPart`, or else `UnpicklingError` for whatever makes no sense.

    :param admits: whether a class may appear. Only modules that are imported already are searched.
    """
    try:
        return _Builder(admits).build(_Reader(file).load())
    except (ValueError, MemoryError, OSError):
        raise
    except Exception as error:
        raise pickle.UnpicklingError(repr(error)) from error


def loads(content: bytes, admits: Admits) -> Any:
    return load(io.BytesIO(content), admits)


class _Call:
    """What a pickle asks for. Each name that it uses becomes a subclass."""

    path: ClassVar[tuple[str, str]]
    arguments: tuple[Any, ...]
    items: list[Any]
    entries: list[tuple[Any, Any]]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "_Call":
        call = super().__new__(cls)
        call.arguments, call.items, call.entries = arguments, [], []
        return call

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: list[Any]) -> None:
        self.items += items

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def __call__(self, *arguments: Any) -> "_Call":
        return _named(self.path[0], f"{self.path[1]}(...)")()


def _named(module: str, name: str) -> type[_Call]:
    return type("Name", (_Call,), {"path": (module, name)})


class _SetState:
    __slots__ = ()

    def __call__(self, record: Any, state: Any) -> None:
        if isinstance(record, _Call):  # The methods of a class that is stored whole are dropped.
            record.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("cloudpickle."):
            return _named(module.replace("__builtin__", "builtins"), name)
        if name == "_make_skeleton_class":  # A class that is stored whole stands for its namesake.
            return lambda _, own_name, bases, body, *rest: _named(body["__module__"], own_name)
        if name in ("_class_setstate", "_function_setstate"):
            return _SetState()
        return _named("cloudpickle", name)


def _text(value: str, encoding: str) -> bytes:
    return value.encode("latin1")  # How protocol 2 spells bytes.


def _path(*parts: str) -> pathlib.Path:
    return pathlib.Path(*parts)


_FROM_ARGUMENTS: dict[tuple[str, str], Callable[..., Any]] = {
    **{("builtins", kind.__name__): kind for kind in (bytes, set, frozenset, complex, slice)},
    ("_codecs", "encode"): _text,
    ("torch", "device"): torch.device,
    **{
        (module, name): _path
        for module in ("pathlib", "pathlib._local")
        for name in ("PosixPath", "WindowsPath")
    },
}


class _Builder:
    def __init__(self, admits: Admits) -> None:
        self._admits = admits
        self._built: dict[int, tuple[Any, Any]] = {}  # The record is kept, so that its id is too.

    def build(self, record: Any) -> Any:
        if type(record) in _ATOMS:
            return record
        if id(record) not in self._built:
            self._built[id(record)] = record, self._new(record)
        return self._built[id(record)][1]

    def _new(self, record: Any) -> Any:
        if type(record) is dict:
            return {self.build(key): self.build(value) for key, value in record.items()}
        if type(record) in (list, tuple, set, frozenset):
            return type(record)(map(self.build, record))
        if isinstance(record, type):
            return self._class(*record.path)  # type: ignore[attr-defined]
        return self._result_of(record)

    def _class(self, module: str, name: str) -> type:
        if (scalar := plain_numpy.class_named(module, name)) is not None:
            return scalar
        if module in _IMPORTED_ON_DEMAND:
            importlib.import_module(module)
        kind = vars(sys.modules[module]).get(name) if sys.modules.get(module) else None
        if not (isinstance(kind, type) and self._admits(kind)):
            raise UnknownPart(f"{module}.{name}")
        return kind

    def _result_of(self, call: _Call) -> Any:
        path = call.path
        if path == ("cloudpickle", "_make_function"):
            return self._schedule(call.state[1])
        if path == ("rl_zoo3.utils", "SimpleLinearSchedule"):
            return utils.LinearSchedule(float(self.build(call.state)["initial_value"]), 0.0, 1.0)
        if builder := plain_numpy.builder_for(*path):
            return builder(self.build, call.arguments, call.state)
        if path in _FROM_ARGUMENTS:
            return _FROM_ARGUMENTS[path](*self.build(call.arguments))
        if path == ("collections", "OrderedDict"):
            return collections.OrderedDict(self.build(call.entries))
        if path == ("collections", "deque"):
            return collections.deque(self.build(call.items), *self.build(call.arguments[1:]))
        if path == ("functools", "partial"):
            function, arguments, keywords = self.build(call.state[:3])
            return functools.partial(function, *arguments, **keywords)
        if path == ("builtins", "getattr") and (owner := self.build(call.arguments[0])) in _ENUMS:
            return owner[call.arguments[1]]  # How some Pythons spell a member.
        kind = self._class(*path)
        if issubclass(kind, enum.Enum) or kind is type_aliases.TrainFreq:
            return kind(*self.build(call.arguments))
        if not issubclass(kind, _WITH_STATE):
            raise UnknownPart(f"an instance of {'.'.join(path)}")
        return _restored(kind, self.build(call.state) or {})

    def _schedule(self, function: dict[str, Any]) -> Any:
        module, name = function["__module__"], function["__qualname__"]
        if module != utils.__name__ or name not in _CLOSURES:
            raise UnknownPart(f"the function {module}.{name}")
        kind, variables = _CLOSURES[name]
        values = [self.build(cell.arguments[0]) for cell in function["__closure__"]]
        return kind(**dict(zip(variables, values, strict=True)))


def _restored(kind: type, state: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    if hasattr(kind, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state)
    refuse_shadowing(kind, vars(instance))
    return instance


def refuse_shadowing(kind: type, names: Iterable[str]) -> None:
    """An attribute that takes a method's place would decide what is called."""
    for name in names:
        if callable(getattr(kind, name, None)):
            raise UnknownPart(f"a replacement of {kind.__name__}.{name}")
