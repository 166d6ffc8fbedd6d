"""Structs: Python objects whose annotated fields kernels read and write in place.

A kernel receives a struct as one pointer, so a call costs the same however much state it carries.
A `virtual` method is called through an address in the struct. One cached loop therefore serves every
learner and environment, and a new subclass compiles nothing but itself.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.dispatcher import Dispatcher
from numba.core.imputils import lower_builtin, lower_cast, lower_getattr_generic, lower_setattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, signature
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.numpy_support import as_dtype

from occupancy.jit.arrays import address_of, aligned, numba_type
from occupancy.jit.callbacks import IS_PYTHON, callback, emit_call
from occupancy.jit.kernels import Function, Kernel, declared_signature

_WORD = ir.IntType(64)


class StructType(types.Type):
    """Numba's name for a pointer to a struct of one class."""

    def __init__(self, struct: type["Struct"]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__qualname__}")

    @property
    def key(self) -> type:
        # The class and not its name: a notebook cell that is run again defines a new type.
        return self.struct

    def can_convert_to(self, context: Any, other: Any) -> Any:
        if isinstance(other, StructType) and issubclass(self.struct, other.struct):
            return Conversion.safe
        return None


class _Scalar:
    """A number, stored in one word."""

    size = 1

    def __init__(self, name: str, word: int, kind: Any) -> None:
        self.name, self.word, self.kind = name, word, kind

    def __get__(self, struct: Any, owner: type) -> Any:
        if struct is None:
            return self
        if self.kind is types.float64:
            return struct._reals[self.word]
        return bool(struct._words[self.word]) if self.kind is types.boolean else struct._words[self.word]

    def __set__(self, struct: "Struct", value: Any) -> None:
        (struct._reals if self.kind is types.float64 else struct._words)[self.word] = value


class _Reference:
    """An array (address, then shape) or another struct (address), kept alive in the instance's dict."""

    def __init__(self, name: str, word: int, kind: Any) -> None:
        self.name, self.word, self.kind = name, word, kind
        self.dtype = as_dtype(kind.dtype) if isinstance(kind, types.Array) else None
        self.size = 1 if self.dtype is None else 1 + kind.ndim

    def __set__(self, struct: "Struct", value: Any) -> None:
        if self.dtype is None:
            if not isinstance(value, self.kind.struct):
                raise TypeError(f"{self.name} must be a {self.kind}, not {type(value).__name__}")
            struct._words[self.word] = value._address
        else:
            if value.dtype != self.dtype or value.ndim != self.kind.ndim or not value.flags.c_contiguous:
                raise TypeError(f"{self.name} must be an {self.kind}")
            for offset, number in enumerate((address_of(value), *value.shape)):
                struct._words[self.word + offset] = number
        struct.__dict__[self.name] = value


class _Slot(NamedTuple):
    """Where a virtual method's address is stored, and how to call it."""

    word: int
    declared: Any
    template: Any


_callback = functools.cache(callback)


@functools.cache
def _entry_point(method: Any, declared: Any) -> int:
    if not isinstance(method, Kernel):
        return (ctypes.cast(_callback(method, declared), ctypes.c_void_p).value or 0) | IS_PYTHON
    own = declared_signature(method.function, method.owner)
    if (own.return_type, own.args[1:]) != (declared.return_type, declared.args[1:]):
        raise TypeError(f"{method.function.__qualname__} is annotated as {own}, but must be {declared}")
    return method.address


@functools.cache
def _forwarder(name: str) -> Callable[..., Any]:
    return lambda struct, *arguments: getattr(struct, name)(*arguments)


def virtual(method: Function) -> Function:
    """Declare a method that kernels may call. Subclasses supply it as a `kernel` or in plain Python."""
    method.__dict__["is_virtual"] = True
    return method


class Struct:
    """Base of objects shared with kernels. Annotate the fields; numbers start at zero."""

    _numba_type_: ClassVar[StructType]
    _fields: ClassVar[dict[str, _Scalar | _Reference]] = {}
    _virtuals: ClassVar[dict[str, _Slot]] = {}
    _size: ClassVar[int] = 1  # the first word points back to the Python object
    __slots__ = ("__dict__", "__weakref__", "_address", "_reals", "_words")
    _address: int
    _reals: Any
    _words: Any

    def __init_subclass__(cls) -> None:
        cls._numba_type_ = StructType(cls)
        cls._fields, cls._virtuals = dict(cls._fields), dict(cls._virtuals)
        hints = get_type_hints(cls, include_extras=True)
        for name in inspect.get_annotations(cls):
            kind = numba_type(hints[name])
            if kind is None:  # an ordinary attribute, which kernels cannot see
                continue
            storage = _Reference if isinstance(kind, types.Array | StructType) else _Scalar
            cls._fields[name] = field = storage(name, cls._size, kind)
            setattr(cls, name, field)
            cls._size += field.size
        for name, member in list(vars(cls).items()):
            if isinstance(member, Dispatcher):  # a method under numba.njit
                setattr(cls, name, Kernel(member.py_func))
                getattr(cls, name).owner = cls
            if getattr(member, "is_virtual", False):
                function = member.function if isinstance(member, Kernel) else member
                declared = declared_signature(function, cls)
                cls._virtuals[name] = _Slot(cls._size, declared, _call_template(function, declared, cls._size))
                cls._size += 1

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        struct = super().__new__(cls)
        block = memoryview(bytearray(_blank(cls)))  # type: ignore[arg-type]
        struct._address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        struct._words, struct._reals = block.cast("q"), block.cast("d")
        struct._words[0] = id(struct)
        return struct

    def __init__(self, **fields: Any) -> None:
        self.__setstate__(fields)

    def __getstate__(self) -> dict[str, Any]:
        numbers = (name for name, field in self._fields.items() if isinstance(field, _Scalar))
        return self.__dict__ | {name: getattr(self, name) for name in numbers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            # Process pools hand over large arrays read-only, and kernels write without asking.
            is_locked = isinstance(value, np.ndarray) and not value.flags.writeable
            setattr(self, name, np.array(value) if is_locked else value)
        for name in self._virtuals.keys() & state.keys():
            self.redirect(name, state[name])

    def allocate(self, sizes: dict[str, int]) -> None:
        """Give each named vector field that many zeros, all from one aligned block."""
        block = aligned(sum(sizes.values()))
        address, start = address_of(block), 0
        for name, size in sizes.items():
            word = self._fields[name].word
            self._words[word], self._words[word + 1] = address + 8 * start, size
            self.__dict__[name] = block[start : start + size]
            start += size

    def arguments(self) -> dict[str, Any]:
        """The arguments that would build it again, if it keeps each under the argument's name."""
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        return {each.name: getattr(self, each.name) for each in parameters if hasattr(self, each.name)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.arguments().items())})"

    def restore(self, state: dict[str, Any]) -> None:
        """Set fields from saved values. Arrays are copied into those in place, whose shapes they must have."""
        for name, value in state.items():
            current = getattr(self, name)
            if np.shape(value) != np.shape(current):
                raise ValueError(f"{name} has shape {np.shape(value)}, but {np.shape(current)} is needed")
            if isinstance(current, np.ndarray):
                current[...] = value
            else:
                setattr(self, name, type(current)(value))

    def redirect(self, name: str, function: Callable[..., Any]) -> None:
        """Replace a virtual method of this one instance with a Python function, which gets no `self`."""
        slot = self._virtuals[name]
        self._words[slot.word] = _entry_point(_forwarder(name), slot.declared)
        setattr(self, name, function)


@functools.cache
def _blank(cls: Any) -> bytes:
    """The memory of a new instance: zeros, but for the addresses of its virtual methods."""
    words = np.zeros(cls._size, np.int64)
    for name, slot in cls._virtuals.items():
        words[slot.word] = _entry_point(getattr(cls, name), slot.declared)
    return words.tobytes()


def _word(builder: Any, struct: Any, word: int, kind: Any = _WORD) -> Any:
    return builder.bitcast(builder.gep(struct, [_WORD(word)]), kind.as_pointer())


def _call_template(method: Callable[..., Any], declared: Any, word: int) -> Any:
    class Call(AbstractTemplate):
        key = method

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature(declared.return_type, *declared.args[1:], recvr=self.this)

    @lower_builtin(method, types.VarArg(types.Any))
    def call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(declared.return_type, declared.args)
        address = builder.load(_word(builder, arguments[0], word))
        function = builder.inttoptr(builder.and_(address, _WORD(~IS_PYTHON)), function_type.as_pointer())
        result = cgutils.alloca_once(builder, context.get_value_type(declared.return_type))
        with builder.if_else(builder.trunc(address, cgutils.bool_t), likely=False) as (in_python, compiled):
            with in_python:
                builder.store(emit_call(context, builder, function, declared, arguments), result)
            with compiled:
                status, value = convention.call_function(
                    builder, function, declared.return_type, declared.args, arguments
                )
                with cgutils.if_unlikely(builder, status.is_error):
                    convention.return_status_propagate(builder, status)
                builder.store(value, result)
        return builder.load(result)

    return Call


@register_model(StructType)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        if name in kind.struct._virtuals:
            return types.BoundFunction(kind.struct._virtuals[name].template, kind)
        return kind.struct._fields[name].kind if name in kind.struct._fields else None


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, kind: StructType, struct: Any, name: str) -> Any:
    field = kind.struct._fields[name]
    if not isinstance(field.kind, types.Array):
        place = _word(builder, struct, field.word, context.get_data_type(field.kind))
        return context.unpack_value(builder, field.kind, place)
    item = context.get_data_type(field.kind.dtype)
    shape = [builder.load(_word(builder, struct, field.word + axis)) for axis in range(1, field.size)]
    strides = [_WORD(context.get_abi_sizeof(item))]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    data = builder.load(_word(builder, struct, field.word, item.as_pointer()))
    array = context.make_array(field.kind)(context, builder)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, declared: Any, arguments: Any, name: str) -> None:
    field = declared.args[0].struct._fields[name]
    if not isinstance(field, _Scalar):
        raise TypeError(f"a kernel can change the entries of {name} but cannot replace it")
    value = context.cast(builder, arguments[1], declared.args[1], field.kind)
    place = _word(builder, arguments[0], field.word, context.get_data_type(field.kind))
    context.pack_value(builder, field.kind, value, place)


@lower_cast(StructType, StructType)
def _to_base_class(context: Any, builder: Any, source: Any, target: Any, struct: Any) -> Any:
    return struct


@unbox(StructType)
def _unbox(kind: StructType, instance: Any, boxing: Any) -> Any:
    address = boxing.pyapi.object_getattr_string(instance, "_address")
    pointer = boxing.builder.bitcast(boxing.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    boxing.pyapi.decref(address)
    return NativeValue(pointer)
