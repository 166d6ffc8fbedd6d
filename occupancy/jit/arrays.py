"""Array annotations that tell both mypy and Numba the type. All are C-contiguous."""

import ctypes
from typing import Annotated, Any, TypeVar, get_args, get_origin

import numpy as np
from numba import types
from numpy.typing import NDArray

Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Table = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Indices = Annotated[NDArray[np.int64], types.int64[::1]]
Counts = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Mask = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]
# Unsigned, so that indexing with them compiles without a test for negative values.
Links = Annotated[NDArray[np.uint32], types.uint32[::1]]

# Const[Vector] is a kernel's argument that it only reads, and that may therefore be read-only.
_Array = TypeVar("_Array")
Const = Annotated[_Array, "read-only"]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, type(None): types.none}


def numba_type(annotation: Any) -> Any:
    """The Numba type that a Python annotation stands for, or None."""
    if get_origin(annotation) is Annotated:
        _, array, *read_only = get_args(annotation)
        return array.copy(readonly=bool(read_only))
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([numba_type(part) for part in get_args(annotation)])
    return _SCALARS[annotation] if annotation in _SCALARS else getattr(annotation, "_numba_type_", None)


def address_of(array: Any) -> int:
    """Where an array's data starts."""
    if array.size and array.flags.writeable:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # a third of the time of the next line
    return int(array.ctypes.data)


def aligned(size: int) -> Vector:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    block = np.zeros(size + 7)
    skip = -address_of(block) % 64 // 8
    return block[skip : skip + size]
