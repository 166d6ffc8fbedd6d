"""A sparse matrix with positive entries, whose rows are interleaved so that a product works in lanes."""

import numpy as np

from occupancy.jit import Indices, Links, Struct, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, fma, gather, load, load_where, splat, store
from occupancy.solvers import settings


class Slices(Struct):
    """Each slice of LANES rows is a list of terms, with an entry from each row or a 0.

    In grids and chains a term is a diagonal, which has one `column`: its first, plus LANES. Else it has one a lane.
    """

    start: Links  # of each slice's terms
    is_banded: bool
    column: Links
    value: Vector

    def __init__(self, shape: tuple[int, int], rows: Links, columns: Links, values: Vector) -> None:
        self.start, other_start, ends = np.zeros((3, shape[0] // LANES + 1), np.uint32)
        order, terms, lengths = np.empty(len(rows), np.uint32), np.full(shape[1] + LANES, -1), np.empty(LANES, np.int64)
        _measure(self, rows, columns, order, ends, other_start, terms, lengths)
        if other_start[-1] <= settings.GATHER_COST * int(self.start[-1]):
            self.start, self.is_banded = other_start, True
        n_terms = int(self.start[-1])
        self.column = np.empty(n_terms * (1 if self.is_banded else LANES), np.uint32)
        self.value = aligned(LANES * n_terms)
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
    matrix: Slices,
    rows: Links,
    columns: Links,
    order: Links,
    ends: Links,
    diagonal_start: Links,
    seen: Indices,
    lengths: Indices,
) -> None:
    _sort_by_slice(rows, order, ends)
    for index in range(len(ends) - 1):
        n_diagonals, longest, lengths[:] = 0, 0, 0
        for entry in order[ends[index - 1] if index else 0 : ends[index]]:
            lane = rows[entry] % np.uint32(LANES)
            diagonal = columns[entry] + np.uint32(LANES) - lane
            n_diagonals, seen[diagonal] = n_diagonals + (seen[diagonal] != index), index
            lengths[lane] += 1
            longest = max(longest, lengths[lane])
        matrix.start[index + 1] = matrix.start[index] + longest
        diagonal_start[index + 1] = diagonal_start[index] + n_diagonals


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
    for index in range(len(ends) - 1):
        entries, first = order[ends[index - 1] if index else 0 : ends[index]], np.int64(matrix.start[index])
        count, lengths[:] = 0, 0
        if len(entries) and not matrix.is_banded:  # padding reads an entry that is in use, as another might be inf
            matrix.column[first * LANES : np.int64(matrix.start[index + 1]) * LANES] = columns[entries[0]]
        for entry in entries:
            lane = np.int64(rows[entry] % np.uint32(LANES))
            if matrix.is_banded:
                diagonal = np.uint64(np.int64(columns[entry]) + LANES - lane)
                if terms[diagonal] < first:
                    terms[diagonal], matrix.column[first + count], count = first + count, diagonal, count + 1
                term = terms[diagonal]
            else:
                term, lengths[lane] = first + lengths[lane], lengths[lane] + 1
                matrix.column[np.uint64(term * LANES + lane)] = columns[entry]
            matrix.value[np.uint64(term * LANES + lane)] = values[entry]


@inline
def multiply_rows(matrix: Slices, first: int, vector: Vector, out: Vector, adds: bool) -> None:
    """Set `out` to the products of the rows from `first` on with a vector, or add them to it."""
    start, column, value, one = matrix.start[first // LANES :], matrix.column, matrix.value, np.uint64(1)
    at, is_banded = np.uint64(start[0]), matrix.is_banded
    for index in range(np.uint64(len(out) // LANES)):
        sums, end = load(out, index * np.uint64(LANES)) if adds else splat(0.0), start[index + one]
        while at < end:
            values = load(value, at * np.uint64(LANES))
            if is_banded:
                sums = fma(values, load_where(vector, np.int64(column[at]) - LANES, values), sums)
            else:
                sums = fma(values, gather(vector, column, at * np.uint64(LANES)), sums)
            at += one
        store(out, index * np.uint64(LANES), sums)
