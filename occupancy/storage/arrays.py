"""Arrays as files hold them."""

import math
from typing import Any

import numpy as np

from occupancy.errors import whole
from occupancy.mdp.inputs import as_array
from occupancy.storage.documents import Fields


def shaped(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    """An array with `shape`, in which -1 is any length. MATLAB drops axes of length 1, so those may be missing."""
    array = as_array(name, values)
    known = math.prod(length for length in shape if length != -1)
    full = tuple(array.size // max(known, 1) if length == -1 else length for length in shape)
    given, needed = ([length for length in each if length != 1] for each in (array.shape, full))
    if given != needed and array.size + math.prod(full):
        wanted = ", ".join("any" if length == -1 else str(length) for length in shape)
        raise ValueError(f"{name} has shape {array.shape}, but ({wanted}) is needed")
    return array.reshape(full)


def finite(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    """A float64 array with `shape`. NumPy would read a null in it as NaN."""
    array = shaped(name, values, shape).astype(np.float64)
    for place in np.argwhere(~np.isfinite(array))[:1]:
        raise ValueError(f"{name}{place.tolist()} is not a finite number")
    return array


def indices(name: str, values: Any, shape: tuple[int, ...], fields: Fields | None = None) -> Any:
    """Whole numbers, counted from 0 whatever the `index_base` among the `fields` of their file."""
    array = shaped(name, values, shape)
    if not (np.abs(array) < 2**62).all() or (array % 1).any():
        raise ValueError(f"{name} must hold whole numbers")
    base = 0 if fields is None else whole("index_base", fields.get("index_base", 0), least=0, most=1)
    return array.astype(np.int64) - base
