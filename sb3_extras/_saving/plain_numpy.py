"""NumPy's objects from what their pickles hold, by way of NumPy's checked, public functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Is given a function that builds a nested record, the call's arguments, and its state.
Builder = Callable[[Callable[[Any], Any], tuple[Any, ...], Any], Any]


def class_named(module: str, name: str) -> type | None:
    """A type of number, such as `np.float32`."""
    kind = vars(np).get(name) if module == "numpy" else None
    return kind if isinstance(kind, type) and issubclass(kind, np.number | np.bool_) else None


def builder_for(module: str, name: str) -> Builder | None:
    """By the name alone, since the modules differ between NumPy's versions."""
    return _BUILDERS.get(name) if module.partition(".")[0] == "numpy" else None


def _dtype(build: Any, arguments: tuple[Any, ...], state: Any) -> np.dtype:
    dtype = np.dtype(str(arguments[0]))
    if dtype.kind not in "biufcSUO":
        raise TypeError(f"Arrays of {dtype} are not read")
    return dtype.newbyteorder(state[1]) if state[1] in "<>" else dtype


def _array(build: Any, arguments: tuple[Any, ...], state: Any) -> np.ndarray:
    shape, dtype, is_fortran, content = build(state[-4:])
    if not dtype.hasobject:
        flat = np.frombuffer(content, dtype).copy()
        return flat.reshape(shape, order="F" if is_fortran else "C")
    return np.fromiter(content, object, len(content)).reshape(shape)


def _view(build: Any, arguments: tuple[Any, ...], state: Any) -> np.ndarray:
    content, dtype, shape, order, *axes = build(arguments)
    flat = np.frombuffer(content, dtype)
    if order == "K" and axes:
        return flat.reshape(shape).transpose(*axes)
    return flat.reshape(shape, order=order)


def _scalar(build: Any, arguments: tuple[Any, ...], state: Any) -> Any:
    dtype, content = build(arguments)
    return np.frombuffer(bytes(content), dtype)[0] if dtype.itemsize else dtype.type()


def _seeds(build: Any, arguments: tuple[Any, ...], state: Any) -> np.random.SeedSequence:
    entropy, n_spawned, _, pool_size, key = build(state or arguments[2])[:5]
    return np.random.SeedSequence(
        entropy, spawn_key=key, pool_size=pool_size, n_children_spawned=n_spawned
    )


def _bit_generator(build: Any, arguments: tuple[Any, ...], state: Any) -> np.random.PCG64:
    """NumPy refuses the state of any other kind."""
    values, seeds = build(state) if isinstance(state, tuple) else (build(state), None)
    generator = np.random.PCG64(seeds)
    generator.state = values
    return generator


def _generator(build: Any, arguments: tuple[Any, ...], state: Any) -> np.random.Generator:
    is_of_numpy_1 = state is not None
    bits = _bit_generator(build, (), state) if is_of_numpy_1 else build(arguments[0])
    return np.random.default_rng(bits)


_BUILDERS: dict[str, Builder] = {
    "dtype": _dtype,
    "_reconstruct": _array,
    "_frombuffer": _view,
    "scalar": _scalar,
    "__pyx_unpickle_SeedSequence": _seeds,
    "__bit_generator_ctor": _bit_generator,
    "__generator_ctor": _generator,
}
