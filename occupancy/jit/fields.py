"""The fields of a struct, as Python reads and writes them."""

from typing import Any

import numpy as np
from numba import types
from numba.core.typeconv import Conversion
from numba.np.numpy_support import as_dtype

from occupancy.jit.arrays import address_of


class StructType(types.Type):
    """Numba's name for a pointer to a struct of one class."""

    def __init__(self, struct: Any) -> None:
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


class Scalar:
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

    def __set__(self, struct: Any, value: Any) -> None:
        try:
            if self.kind is types.float64:
                struct._reals[self.word] = value
            else:
                struct._words[self.word] = {0: 0, 1: 1}[value] if self.kind is types.boolean else value
        except (KeyError, TypeError, ValueError):
            raise TypeError(f"{type(struct).__name__}.{self.name} holds one {self.kind}, not {value!r}") from None


class Reference:
    """An array (address, then shape) or another struct (address), kept alive in the instance's dict."""

    def __init__(self, name: str, word: int, kind: Any, copies_read_only: bool) -> None:
        self.name, self.word, self.kind, self.copies_read_only = name, word, kind, copies_read_only
        self.dtype = as_dtype(kind.dtype) if isinstance(kind, types.Array) else None
        self.size = 1 if self.dtype is None else 1 + kind.ndim

    def __get__(self, struct: Any, owner: type) -> Any:
        if struct is None:
            return self
        try:
            return struct.__dict__[self.name]
        except KeyError:
            raise AttributeError(not_set(owner, self.name)) from None

    def __set__(self, struct: Any, value: Any) -> None:
        words, word = struct._words, self.word
        if self.dtype is None:
            if not isinstance(value, self.kind.struct):
                raise self._mistyped(struct, f"a {self.kind.struct.__name__}", type(value).__name__)
            words[word] = value._address
        else:
            is_array = isinstance(value, np.ndarray)
            if not is_array or value.dtype != self.dtype or value.ndim != self.size - 1 or not value.flags.c_contiguous:
                found = f"one of {value.dtype} with shape {value.shape}" if is_array else type(value).__name__
                raise self._mistyped(struct, f"a C-contiguous {self.kind.ndim}-D array of {self.dtype}", found)
            if self.copies_read_only and not value.flags.writeable and not hasattr(struct, "seal"):
                value = value.copy()
            words[word] = address_of(value)
            for extent in value.shape:
                words[word := word + 1] = extent
        struct.__dict__[self.name] = value

    def _mistyped(self, struct: Any, wanted: str, found: str) -> TypeError:
        return TypeError(f"{type(struct).__name__}.{self.name} must be {wanted}, not {found}")


def not_set(owner: type, name: str) -> str:
    """What to say of an array or a part that is read before it has a value."""
    return f"{owner.__name__}.{name} is not set: pass {name}=, or assign it in __init__"
