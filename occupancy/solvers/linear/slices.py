"""A sparse matrix whose rows are interleaved, so that a product works in lanes."""

import numpy as np

from occupancy.jit import Indices, Links, Struct, Vector, inline, kernel
from occupancy.jit.lanes import LANES, Lanes, fma, gather, load, splat

_CONSECUTIVE = 2**32 - 1  # stands for the columns that follow the first, as is common in grids and chains


class Slices(Struct):
    """Each slice of LANES rows is as long as the longest of them. The others are padded with zeros."""

    start: Indices
    column: Links
    value: Vector

    def __init__(self, n_rows: int, rows: Links, columns: Links, values: Vector) -> None:
        lengths = np.zeros(n_rows, np.int64)
        self.start = np.zeros(n_rows // LANES + 1, np.int64)
        _measure(self, rows, lengths)
        self.column, self.value = np.empty(self.start[-1], np.uint32), np.zeros(self.start[-1])
        _fill(self, rows, columns, values, lengths)


@kernel
def _measure(matrix: Slices, rows: Links, lengths: Indices) -> None:
    for row in rows:
        lengths[row] += 1
    for index in range(len(matrix.start) - 1):
        longest = 0
        for row in range(index * LANES, (index + 1) * LANES):
            longest, lengths[row] = max(longest, lengths[row]), 0
        matrix.start[index + 1] = matrix.start[index] + longest * LANES


@kernel
def _fill(matrix: Slices, rows: Links, columns: Links, values: Vector, filled: Indices) -> None:
    for entry in range(len(rows)):
        index, lane = rows[entry] // LANES, rows[entry] % LANES
        at = matrix.start[index] + filled[rows[entry]] * LANES
        filled[rows[entry]] += 1
        matrix.value[at + lane] = values[entry]
        # Padding reads an entry that is in use, for any other might be infinite.
        for place in range(at, at + LANES):
            if place == at + lane or matrix.value[place] == 0:
                matrix.column[place] = columns[entry]
    column = matrix.column
    for at in range(0, len(column), LANES):
        is_consecutive = True
        for lane in range(LANES):
            is_consecutive &= column[at + lane] == column[at] + lane
        column[at + 1] = _CONSECUTIVE if is_consecutive else column[at + 1]


@inline
def slice_products(matrix: Slices, row: int, vector: Vector) -> Lanes:
    """The products of the slice that starts at `row` with a vector."""
    index, sums = np.uint64(row) // np.uint64(LANES), splat(0.0)
    at, end = matrix.start[index], matrix.start[index + np.uint64(1)]
    while at < end:
        if matrix.column[np.uint64(at + 1)] == _CONSECUTIVE:
            sums = fma(load(matrix.value, at), load(vector, matrix.column[np.uint64(at)]), sums)
        else:
            sums = fma(load(matrix.value, at), gather(vector, matrix.column, at), sums)
        at += LANES
    return sums
