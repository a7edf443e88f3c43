"""Records of arrays and numbers that Python builds once and kernels receive as one pointer.

Handing a kernel dozens of arrays would cost more than a small update does. A `Struct` declares
its fields by annotation, and both sides use them as attributes.
"""

import inspect
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype, from_dtype

Vector = Annotated[np.ndarray, types.float32[::1]]
Bytes = Annotated[np.ndarray, types.uint8[:, ::1]]
Doubles = Annotated[np.ndarray, types.float64[::1]]
Integers = Annotated[np.ndarray, types.int64[::1]]
Flags = Annotated[np.ndarray, types.boolean[::1]]
# Python gives an address, and a kernel indexes it with no check. It keeps nothing alive.
Pointer = Annotated[Any, types.CPointer(types.float32)]

Kind = TypeVar("Kind", bound="Struct")

_WORD = ir.IntType(64)


def pointer_to(dtype: np.dtype) -> Any:
    return Annotated[Any, types.CPointer(from_dtype(dtype))]


class _StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields, self.offsets, self.n_words = fields, {}, 0
        for field, kind in fields.items():
            self.offsets[field] = self.n_words
            # An array is its address, its lengths and its strides.
            self.n_words += 1 + 2 * kind.ndim if isinstance(kind, types.Array) else 1
        super().__init__(name)


def _field_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is list:
        return types.Array(get_args(annotation)[0]._numba_type_, 1, "C")
    if annotation in (int, bool, float):
        return types.float64 if annotation is float else types.int64
    return annotation._numba_type_


def variant_of(struct: type["Kind"], name: str, **fields: Any) -> type["Kind"]:
    """Another type with its fields, or these in their place. A kernel is compiled for each."""
    return type(name, (Struct,), {"__annotations__": inspect.get_annotations(struct) | fields})


class Struct:
    """To a kernel, unset fields are zero or empty. Python sees its writes in the arrays only."""

    _numba_type_: ClassVar[_StructType]

    def __init_subclass__(cls) -> None:
        fields = {name: _field_type(kind) for name, kind in inspect.get_annotations(cls).items()}
        cls._numba_type_ = _StructType(f"{cls.__module__}.{cls.__name__}", fields)

    def __init__(self, **values: Any) -> None:
        words = np.zeros(self._numba_type_.n_words, np.int64)
        vars(self).update(_words=words, _reals=words.view(np.float64), _address=words.ctypes.data)
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        offset, kind = self._numba_type_.offsets[name], self._numba_type_.fields[name]
        own[name] = value  # Also keeps alive whatever the words point to.
        if kind is types.float64:
            own["_reals"][offset] = value
        elif kind is types.int64 or isinstance(kind, types.CPointer):
            own["_words"][offset] = value
        elif isinstance(kind, _StructType):
            own["_words"][offset] = value._address
        else:
            if isinstance(kind.dtype, _StructType):
                value = own[f"_{name}"] = np.array([item._address for item in value], np.int64)
            elif (value.dtype, value.ndim) != (as_dtype(kind.dtype), kind.ndim) or (
                kind.layout == "C" and not value.flags.c_contiguous
            ):
                raise TypeError(f"{type(self).__name__}.{name} must be of type {kind}")
            words = (value.ctypes.data, *value.shape, *value.strides)
            own["_words"][offset : offset + len(words)] = words


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: _StructType) -> None:
        super().__init__(manager, struct_type, _WORD)


@infer_getattr
class _StructFields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct_type: _StructType, name: str) -> Any:  # type: ignore[override]
        return struct_type.fields.get(name)


@unbox(_StructType)
def _unbox(struct_type: _StructType, struct: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(struct, "_address")
    value = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return NativeValue(value)


def _word_pointer(builder: Any, struct: Any, offset: int, kind: Any = _WORD) -> Any:
    return builder.inttoptr(builder.add(struct, _WORD(8 * offset)), kind.as_pointer())


def _array(context: Any, builder: Any, kind: Any, address: Any, shape: Any, strides: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    item = context.get_data_type(kind.dtype)
    context.populate_array(
        array,
        data=builder.inttoptr(address, item.as_pointer()),
        shape=shape,
        strides=strides,
        itemsize=context.get_abi_sizeof(item),
        meminfo=None,
    )
    return array._getvalue()


@lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, struct_type: Any, struct: Any, name: str) -> Any:
    kind, offset = struct_type.fields[name], struct_type.offsets[name]

    def load(position: int, value_type: Any = _WORD) -> Any:
        word = builder.load(_word_pointer(builder, struct, offset + position, value_type))
        # Kernels never write to a struct. Saying so lets LLVM hoist the load and vectorise.
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    if not isinstance(kind, types.Array):
        return load(0, context.get_value_type(kind))
    address, *rest = (load(position) for position in range(1 + 2 * kind.ndim))
    return _array(context, builder, kind, address, rest[: kind.ndim], rest[kind.ndim :])
