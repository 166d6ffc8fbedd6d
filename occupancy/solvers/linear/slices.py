"""A sparse matrix with positive entries, whose rows are interleaved so that a product works in lanes."""

import numpy as np

from occupancy.jit import Flags, Indices, Links, Struct, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, Lanes, fma, gather, load, load_where, splat

_GATHER_COST = 3  # in loads of consecutive numbers


class Slices(Struct):
    """Each slice of LANES rows is a list of terms, with an entry from each row or a 0.

    In grids and chains a term is a diagonal, which has one `column`: its first, plus LANES. Others have one a lane.
    """

    start: Links  # of each slice's terms
    column_start: Links
    is_banded: Flags
    column: Links
    value: Vector

    def __init__(self, shape: tuple[int, int], rows: Links, columns: Links, values: Vector) -> None:
        n_slices = shape[0] // LANES
        self.start, self.column_start, ends = np.zeros((3, n_slices + 1), np.uint32)
        self.is_banded, order = np.empty(n_slices, bool), np.empty(len(rows), np.uint32)
        terms, lengths = np.full(shape[1] + LANES, -1), np.empty(LANES, np.int64)
        _measure(self, rows, columns, order, ends, terms, lengths)
        self.column, self.value = np.empty(self.column_start[-1], np.uint32), aligned(LANES * int(self.start[-1]))
        _fill(self, rows, columns, values, order, ends, terms, lengths)


@inline
def _sort_by_slice(rows: Links, order: Links, ends: Links) -> None:
    for row in rows:
        ends[row // np.uint32(LANES) + np.uint32(1)] += 1
    for index in range(1, len(ends)):
        ends[index] += ends[index - 1]
    for entry in range(np.uint64(len(rows))):
        own = rows[entry] // np.uint32(LANES)
        order[ends[own]] = entry
        ends[own] += 1


@kernel
def _measure(
    matrix: Slices, rows: Links, columns: Links, order: Links, ends: Links, seen: Indices, lengths: Indices
) -> None:
    _sort_by_slice(rows, order, ends)
    for index in range(len(matrix.is_banded)):
        n_diagonals, longest, lengths[:] = 0, 0, 0
        for entry in order[ends[index - 1] if index else 0 : ends[index]]:
            lane = rows[entry] % np.uint32(LANES)
            diagonal = columns[entry] + np.uint32(LANES) - lane
            n_diagonals, seen[diagonal] = n_diagonals + (seen[diagonal] != index), index
            lengths[lane] += 1
            longest = max(longest, lengths[lane])
        matrix.is_banded[index] = is_banded = n_diagonals <= _GATHER_COST * longest
        matrix.start[index + 1] = matrix.start[index] + (n_diagonals if is_banded else longest)
        matrix.column_start[index + 1] = matrix.column_start[index] + (n_diagonals if is_banded else longest * LANES)


@kernel
def _fill(
    matrix: Slices,
    rows: Links,
    columns: Links,
    values: Vector,
    order: Links,
    ends: Links,
    terms: Indices,
    lengths: Indices,
) -> None:
    terms[:] = -1
    for index in range(len(matrix.is_banded)):
        entries, first = order[ends[index - 1] if index else 0 : ends[index]], np.int64(matrix.start[index])
        own, count, lengths[:] = matrix.column[matrix.column_start[index] : matrix.column_start[index + 1]], 0, 0
        if len(entries):  # padding reads an entry that is in use, for any other might be infinite
            own[:] = columns[entries[0]]
        for entry in entries:
            lane = np.int64(rows[entry] % np.uint32(LANES))
            if matrix.is_banded[index]:
                diagonal = np.uint64(np.int64(columns[entry]) + LANES - lane)
                if terms[diagonal] < first:
                    terms[diagonal], own[count], count = first + count, diagonal, count + 1
                term = terms[diagonal]
            else:
                term, own[np.uint64(lengths[lane] * LANES + lane)] = first + lengths[lane], columns[entry]
                lengths[lane] += 1
            matrix.value[np.uint64(term * LANES + lane)] = values[entry]


@inline
def slice_products(matrix: Slices, row: int, vector: Vector) -> Lanes:
    """The products of the slice that starts at `row` with a vector."""
    index, one, sums = np.uint64(row) // np.uint64(LANES), np.uint64(1), splat(0.0)
    at, end, place = (
        np.int64(matrix.start[index]),
        np.int64(matrix.start[index + one]),
        np.uint64(matrix.column_start[index]),
    )
    if matrix.is_banded[index]:
        while at < end:
            values = load(matrix.value, at * LANES)
            sums = fma(values, load_where(vector, np.int64(matrix.column[place]) - LANES, values), sums)
            at, place = at + 1, place + one
    else:
        while at < end:
            sums = fma(load(matrix.value, at * LANES), gather(vector, matrix.column, place), sums)
            at, place = at + 1, place + np.uint64(LANES)
    return sums
