"""Structs: Python objects whose annotated fields kernels read and write in place.

A kernel receives a struct as one pointer, so a call costs the same however much state it carries.
A `virtual` method is called through an address in the struct. One cached loop therefore serves every
learner and environment, and a new subclass compiles nothing but itself.
"""

import copy
import ctypes
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, get_type_hints

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher

from occupancy.jit.arrays import address_of, aligned, numba_type
from occupancy.jit.callbacks import IS_PYTHON, callback
from occupancy.jit.fields import Reference, Scalar, StructType
from occupancy.jit.kernels import Function, Kernel, declared_signature
from occupancy.jit.lanes import LANES
from occupancy.jit.lowering import call_template


class _Slot(NamedTuple):
    """Where a virtual method's address is stored, and how to call it."""

    word: int
    declared: Any
    template: Any


def virtual(method: Function) -> Function:
    """Declare a method that kernels may call. Subclasses supply it as a `kernel` or in plain Python."""
    method.__dict__["is_virtual"] = True
    return method


class Struct:
    """Base of objects shared with kernels. Annotate the fields; numbers without a default start at zero."""

    _numba_type_: ClassVar[StructType]
    _fields: ClassVar[dict[str, Scalar | Reference]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _annotated: ClassVar[frozenset[str]] = frozenset()
    _virtuals: ClassVar[dict[str, _Slot]] = {}
    _size: ClassVar[int] = 1  # the first word points back to the Python object
    __slots__ = ("__dict__", "__weakref__", "_address", "_reals", "_words")
    _address: int
    _reals: Any
    _words: Any

    def __init_subclass__(cls) -> None:
        cls._numba_type_ = StructType(cls)
        _inherit_layout(cls)
        _add_fields(cls)
        _take_defaults(cls)
        _add_virtuals(cls)

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        struct = super().__new__(cls)
        block = memoryview(bytearray(_blank(cls, *(getattr(cls, name) for name in cls._virtuals))))  # type: ignore[arg-type]
        struct._address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        struct._words, struct._reals = block.cast("q"), block.cast("d")
        struct._words[0] = id(struct)
        for name, default in cls._defaults.items():
            setattr(struct, name, copy.deepcopy(default))
        return struct

    def __init__(self, **fields: Any) -> None:
        kind = type(self)
        for name, value in fields.items():
            if not (name in kind._annotated or hasattr(kind, name)):
                known = ", ".join(sorted(each for each in kind._annotated if each[0] != "_"))
                raise TypeError(f"{kind.__name__} has no field {name!r}; it has {known or 'none'}")
            setattr(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        numbers = (name for name, field in self._fields.items() if isinstance(field, Scalar))
        return self.__dict__ | {name: getattr(self, name) for name in numbers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            # Process pools hand over large arrays read-only, and kernels write without asking.
            is_locked = isinstance(value, np.ndarray) and not value.flags.writeable
            setattr(self, name, np.array(value) if is_locked else value)

    def allocate(self, shapes: Mapping[str, int | tuple[int, int]]) -> None:
        """Give each named field of floats zeros in that shape, all from one aligned block."""
        self._check_changeable()
        sizes = [shape[0] * shape[1] if isinstance(shape, tuple) else shape for shape in shapes.values()]
        block, words, own = aligned(sum(sizes)), self._words, self.__dict__
        address, start = address_of(block), 0
        for (name, shape), size in zip(shapes.items(), sizes, strict=True):
            word, own[name] = self._fields[name].word, block[start : start + size]
            words[word], words[word + 1], start = address + 8 * start, size, start + size
            if isinstance(shape, tuple):
                (words[word + 1], words[word + 2]), own[name] = shape, own[name].reshape(shape)

    def arguments(self) -> dict[str, Any]:
        """The arguments that would build it again, if it keeps each under the argument's name."""
        if type(self).__init__ is Struct.__init__:
            values = {name: getattr(self, name, 0) for name in self._fields}
            return {
                name: value
                for name, value in values.items()
                if name in self._defaults or not isinstance(value, int | float) or value
            }
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        return {each.name: getattr(self, each.name) for each in parameters if hasattr(self, each.name)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.arguments().items())})"

    def restore(self, state: dict[str, Any]) -> None:
        """Set fields from saved values. Arrays are copied into those in place, whose shapes they must have."""
        self._check_changeable()
        for name, value in state.items():
            if np.shape(value) != (needed := np.shape(getattr(self, name))):
                raise ValueError(f"{name} has shape {np.shape(value)}, but {needed} is needed")
        for name, value in state.items():
            current = getattr(self, name)
            if isinstance(current, np.ndarray):
                current[...] = value
            else:
                setattr(self, name, type(current)(value))

    def inherits(self, base: type, *names: str) -> bool:
        """Whether these methods are still `base`'s. A shortcut that assumes their formula must ask first."""
        return all(name not in self.__dict__ and getattr(type(self), name) is getattr(base, name) for name in names)

    def _call_through_python(self, name: str) -> None:
        if name not in self._virtuals:
            raise AttributeError(f"{type(self).__name__}.{name} is not virtual, so kernels would not see a new one")
        slot = self._virtuals[name]
        self._words[slot.word] = _python_entry(name, slot.declared)

    def _check_changeable(self) -> None:
        self._address = self._address  # a sealed Value refuses any assignment


def _inherit_layout(cls: Any) -> None:
    """Kernels find a base's fields at fixed places, so the bases' layouts must extend one another."""
    bases = [base for base in cls.__bases__ if issubclass(base, Struct)]
    widest = max(bases, key=lambda base: base._size)
    for base in bases:
        ours, theirs = widest._fields | widest._virtuals, base._fields | base._virtuals
        if any(ours.get(name) is not member for name, member in theirs.items()):
            raise TypeError(f"{cls.__name__} cannot be both a {widest.__name__} and a {base.__name__}")
    cls._fields, cls._virtuals, cls._size = dict(widest._fields), dict(widest._virtuals), widest._size
    cls._defaults = {name: default for base in reversed(bases) for name, default in base._defaults.items()}


def _add_fields(cls: Any) -> None:
    hints = get_type_hints(cls, include_extras=True)
    cls._annotated = frozenset(hints)
    mixins = [base for base in cls.__mro__ if base is cls or not issubclass(base, Struct)]
    for name in (name for base in mixins for name in inspect.get_annotations(base)):
        kind, inherited = numba_type(hints[name]), cls._fields.get(name)
        if inherited is None:
            if kind is None:  # an ordinary attribute, which kernels cannot see
                continue
            word = cls._size
        elif kind is None or kind == inherited.kind:
            continue
        elif isinstance(kind, StructType) and kind.can_convert_to(None, inherited.kind):
            word = inherited.word
        else:
            raise TypeError(f"{cls.__name__}.{name} is a {inherited.kind} in its base class, and cannot become {kind}")
        if isinstance(kind, types.Array | StructType):
            # A user's kernel may write to its arrays, and must not reach a model's through them.
            copies = getattr(kind, "mutable", False) and not cls.__module__.startswith("occupancy.")
            cls._fields[name] = Reference(name, word, kind, copies)
        else:
            cls._fields[name] = Scalar(name, word, kind)
        cls._size = max(cls._size, word + cls._fields[name].size)


def _take_defaults(cls: Any) -> None:
    """A class attribute with a field's name would hide the field from Python alone. It becomes its default."""
    for name, field in cls._fields.items():
        shadow = inspect.getattr_static(cls, name, field)
        if not isinstance(shadow, Scalar | Reference):
            if hasattr(shadow, "__get__"):
                raise TypeError(f"{cls.__name__}.{name} is a field that kernels read; assign it in __init__")
            cls._defaults[name] = shadow
        setattr(cls, name, field)


def _add_virtuals(cls: Any) -> None:
    for name, member in list(vars(cls).items()):
        if isinstance(member, Dispatcher):  # a method under numba.njit
            setattr(cls, name, Kernel(member.py_func))
            getattr(cls, name).__set_name__(cls, name)
        if getattr(member, "is_virtual", False) and name not in cls._virtuals:
            function = member.function if isinstance(member, Kernel) else member
            declared = declared_signature(function, cls)
            cls._virtuals[name] = _Slot(cls._size, declared, call_template(function, declared, cls._size))
            cls._size += 1


@functools.cache
def _callback(name: str, declared: Any) -> Any:
    def forward(struct: Struct, *arguments: Any) -> Any:
        return getattr(struct, name)(*arguments)

    forward.__qualname__ = name
    return callback(forward, declared)


def _python_entry(name: str, declared: Any) -> int:
    """The address of code that looks the method up at each call, and so follows any later assignment."""
    return (ctypes.cast(_callback(name, declared), ctypes.c_void_p).value or 0) | IS_PYTHON


def _compiled_entry(cls: type, method: Kernel, declared: Any) -> int:
    own = declared_signature(method.function, method.owner)
    if (own.return_type, own.args[1:]) != (declared.return_type, declared.args[1:]):
        raise TypeError(f"{method.function.__qualname__} is annotated as {own}, but must be {declared}")
    if not issubclass(cls, own.args[0].struct):
        raise TypeError(f"{method.function.__qualname__} was compiled for another class than {cls.__name__}")
    return method.address


@functools.cache
def _blank(cls: Any, *methods: Callable[..., Any]) -> bytes:
    """The memory of a new instance: zeros, but for the addresses of its virtual `methods`."""
    words = np.zeros(cls._size, np.int64)
    for (name, slot), method in zip(cls._virtuals.items(), methods, strict=True):
        if isinstance(method, Kernel):
            words[slot.word] = _compiled_entry(cls, method, slot.declared)
        else:
            words[slot.word] = _python_entry(name, slot.declared)
    return words.tobytes()


class Padded(Struct):
    """A struct whose arrays are laid out in whole lanes, which kernels of another width would overrun."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"lanes": LANES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (lanes := state.pop("lanes")) != LANES:
            raise ValueError(
                f"this was pickled by a process that works in {lanes} lanes, and here there are {LANES}. "
                "Move a learner by save and load, or give OCCUPANCY_LANES the same value on both machines"
            )
        super().__setstate__(state)
