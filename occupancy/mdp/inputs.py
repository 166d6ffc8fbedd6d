"""Users' arrays, dense or sparse, turned into checked float64 copies."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from occupancy.jit import Flags, Indices, Links, Vector

# Wide enough for float32 and for six printed digits, narrow enough to catch a missing entry.
SUM_TOLERANCE = 1e-5
# Sums this close to 1, plus a rounding for each term, are left alone: checking a model again changes no bit.
ROUNDING = 1e-14


class Rows(NamedTuple):
    """One transition table in compressed rows. Row s * A + a holds P(. | s, a), without zeros."""

    start: Indices
    successor: Links
    probability: Vector

    def same_as(self, other: tuple[Any, ...]) -> bool:
        """Whether both tables have the same entries."""
        return all(np.array_equal(self[part], other[part]) for part in range(len(self)))


def as_array(name: str, values: Any) -> Any:
    """`values` as a real NumPy or SciPy sparse array, copied only if it is neither."""
    try:
        array = values if sparse.issparse(values) else np.asarray(values)
        if array.dtype.kind in "OU":  # such as JSON's "Infinity"
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def numbers(name: str, values: Any, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """A dense float64 copy of `values`, which must have the given shape."""
    if type(values) is np.ndarray and values.dtype.char == "d" and values.shape == shape:
        return values.astype(np.float64, order="C")
    array = as_array(name, values)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but the model needs {shape}")
    return np.array(array.toarray() if sparse.issparse(array) else array, np.float64, order="C")


def distribution(initial: Any, width: int) -> Vector:
    """The initial distribution over `width` states; uniform if None."""
    if initial is None:
        return np.full(width, 1 / width)
    values = numbers("initial", initial, (width,))
    rows = stochastic_rows(values[None], np.ones(1, bool), lambda _: "the initial distribution")
    values[rows.successor] = rows.probability
    return values


def stochastic_rows(matrix: Any, used: Flags, place: Callable[[int], str]) -> Rows:
    """Check that each used row of a 2-D matrix is a distribution, and renormalise it in float64."""
    if sparse.issparse(matrix):
        entries = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        row = np.repeat(np.arange(len(used)), np.diff(entries.indptr))
        column, value = entries.indices, entries.data
    else:
        row, column = np.nonzero(matrix)
        value = matrix[row, column].astype(np.float64)
    if not used.all():
        keep = used[row]
        row, column, value = row[keep], column[keep], value[keep]
    valid = (value > 0) & (value < np.inf)
    if not valid.all():
        first = valid.argmin()
        raise ValueError(f"{place(row[first])}: the probability of state {column[first]} is {value[first]}")
    sums = np.bincount(row, value, len(used))
    error = np.abs(sums - used)
    if error.max() > SUM_TOLERANCE:
        first = (error > SUM_TOLERANCE).argmax()
        raise ValueError(f"{place(int(first))}: the probabilities sum to {sums[first]:.10g}, not 1")
    start = np.searchsorted(row, np.arange(len(used) + 1))
    value /= np.where(error > ROUNDING + np.diff(start) * 2.0**-52, sums, 1.0)[row]
    return Rows(start, column.astype(np.uint32), value)


def to_sparse(rows: Rows, n_successors: int) -> Any:
    """`rows` as a SciPy sparse array that shares no memory with them."""
    shape = (len(rows.start) - 1, n_successors)
    return sparse.csr_array((rows.probability, rows.successor, rows.start), shape, copy=True)
