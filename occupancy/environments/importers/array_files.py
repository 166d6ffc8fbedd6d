"""NumPy's .npz and MATLAB's .mat files that hold P and R."""

import math
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occupancy.errors import TooLargeError, one_of
from occupancy.files import FilePath
from occupancy.mdp.inputs import SUM_TOLERANCE, as_array

MAX_BYTES = 2**31
# For each order of the axes, its name in messages and the transposition that makes it (A, S, S).
_LAYOUTS = {"ssa": ("(S, S, A)", (2, 0, 1)), "ass": ("(A, S, S)", (0, 1, 2)), "sas": ("(S, A, S)", (1, 0, 2))}
_NOT_NUMBERS = ("struct", "object", "opaque", "function", "char")
_NAMES = {"p": "P", "r": "R", "discount": "discount", "gamma": "discount", "beta": "discount", "initial": "initial"}


class Arrays(NamedTuple):
    """A file's contents as `from_mdptoolbox` takes them."""

    P: Any
    R: Any
    discount: float | None
    initial: Any


def read_arrays(path: FilePath, is_matlab: bool, layout: str | None) -> Arrays:
    """P and R with the actions first. Without a `layout`, the shape and the sums must leave only one."""
    with open(path, "rb") as file:
        found = _by_name(_load_mat(file) if is_matlab else _load_npz(file))
    P, R = _unpacked("P", found["P"]), _unpacked("R", found["R"])
    if not isinstance(P, list) and P.ndim == 2:  # MATLAB drops a last axis of length 1
        R = [R] if not isinstance(R, list) and R.shape == P.shape else R
        P = [P]
    if isinstance(P, list):
        order = "ssa"  # for a dense R beside a cell
    else:
        order = _only_layout(P) if layout is None else one_of("layout", layout, tuple(_LAYOUTS))
        P = _actions_first("P", P, order)
    if not isinstance(R, list):
        R = _dense("R", R)
        R = _actions_first("R", R, order) if R.ndim == 3 else R.ravel() if 1 in R.shape else R
        R = R[None] if R.ndim == 1 and P[0].shape[0] == 1 < R.size else R
    discount, initial = (
        _dense(name, found[name]).ravel() if name in found else None for name in ("discount", "initial")
    )
    if discount is not None and discount.size != 1:
        raise ValueError(f"discount must be one number, not {discount.size}")
    return Arrays(P, R, None if discount is None else float(discount[0]), initial)


def _dense(name: str, value: Any) -> Any:
    array = as_array(name, value)
    _check_bytes(8 * math.prod(array.shape))
    return array.toarray() if sparse.issparse(array) else array


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError(f"its arrays take {size:,} bytes; the limit is {MAX_BYTES:,}")


def _load_npz(file: Any) -> dict[str, Any]:
    try:
        _check_bytes(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
        file.seek(0)
        return dict(np.load(file, allow_pickle=False))
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError(f"it is not a whole .npz file: {error}") from None
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError("it holds pickled objects, which are never read; save dense arrays, or a .mat file") from None


def _load_mat(file: Any) -> dict[str, Any]:
    from scipy import io

    try:
        variables = _variables(file)
        size = sum(8 * math.prod(shape) for _, shape, kind in variables if kind != "sparse")
        objects = [name for name, _, kind in variables if kind in _NOT_NUMBERS]
        contents = io.loadmat(file, spmatrix=False) if size <= MAX_BYTES and not objects else {}
    except NotImplementedError:
        raise ValueError("it is a MATLAB 7.3 file; write it with save(file, 'P', 'R', '-v7')") from None
    except (io.matlab.MatReadError, ValueError, TypeError, OSError, IndexError, zlib.error) as error:
        raise ValueError(f"it is not a whole MATLAB file (in Octave, save with '-v7'): {error}") from None
    if objects:
        raise ValueError(
            f"the variable {objects[0]!r} is a MATLAB object, a struct or text; save only the numeric arrays P and R, "
            "and perhaps discount and initial"
        )
    _check_bytes(size)
    return {name: value for name, value in contents.items() if not name.startswith("__")}


def _variables(file: Any) -> list[tuple[str, tuple[int, ...], str]]:
    """The name, the shape and the class of each variable in a MATLAB file."""
    from scipy import io

    try:
        return io.whosmat(file)
    except TypeError:  # a table, a string or any other classdef object has no shape
        for name, variable in io.matlab.varmats_from_mat(file):
            if isinstance(value := io.loadmat(variable, spmatrix=False).get(name), io.matlab.MatlabOpaque):
                return [(value[0][0].decode() if name == "None" else name, (), "opaque")]  # None, before SciPy 1.18
        raise


def _by_name(contents: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in contents.items():
        role = _NAMES.get(name.lower())
        if role is None or role in found:
            raise ValueError(
                f"the variable {name!r} has no meaning here, and to ignore it might change the model; "
                "save only P and R, and perhaps discount and initial"
            )
        found[role] = value
    for name in ("P", "R"):
        if name not in found:
            raise ValueError(f"it has no variable {name}")
    return found


def _unpacked(name: str, value: Any) -> Any:
    """An array, or the list of the matrices in a cell."""
    if getattr(value, "dtype", None) == np.dtype(object):
        return [as_array(f"{name}{{{action + 1}}}", part) for action, part in enumerate(value.ravel())]
    return as_array(name, value)


def _actions_first(name: str, array: Any, order: str) -> Any:
    shape, axes = _LAYOUTS[order]
    if array.ndim != 3 or array.shape[axes[1]] != array.shape[axes[2]]:
        raise ValueError(f"{name} has shape {array.shape}, which is not {shape}")
    return array.transpose(axes)


def _only_layout(P: Any) -> str:
    fitting = [
        order for order, (_, axes) in _LAYOUTS.items() if P.ndim == 3 and P.shape[axes[1]] == P.shape[axes[2]] > 0
    ]
    if not fitting:
        raise ValueError(f"P has shape {P.shape}, which is none of (S, S, A), (A, S, S) and (S, A, S)")
    if len(fitting) > 1:
        sums = {order: P.sum(axis=_LAYOUTS[order][1][2]) for order in fitting}
        is_whole = {order: (np.abs(each - 1) <= SUM_TOLERANCE) | (each == 0) for order, each in sums.items()}
        fitting = [order for order in fitting if is_whole[order].all()] or fitting
    if len(fitting) > 1 and P.size > 1:
        ways = " or ".join(f"layout={order!r} for {_LAYOUTS[order][0]}" for order in fitting)
        raise ValueError(f"P has shape {P.shape}, so the order of its axes cannot be told; pass {ways}")
    return fitting[0]
