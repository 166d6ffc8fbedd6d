"""Symmetric matrices whose entries lie in a band of varying width, and Cholesky's factor of them."""

import math

import numpy as np

from occupancy.jit import Indices, Struct, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, fma, load, padded, splat, store, total
from occupancy.solvers.settings import LEAST_PIVOT


class Band(Struct):
    """Entry (i, j) of the upper triangle is at start[i] + j, for j below end[i], which never falls."""

    start: Indices
    end: Indices
    entries: Vector
    pivot: Vector  # the reciprocal of each one's square root
    line: Vector  # one row, and zeros around it

    def __init__(self, end: Indices) -> None:
        first = np.arange(len(end)) & -LANES
        lengths = padded(end) - first
        self.end, self.start, self.entries = end, lengths.cumsum() - lengths - first, aligned(int(lengths.sum()))
        self.allocate(dict.fromkeys(("pivot", "line"), padded(len(end)) + LANES))


@inline
def add_line(band: Band, row: int, end: int, factor: float) -> None:
    """Add a multiple of `line` to a row, from its diagonal to column `end`."""
    entries, line, at = band.entries, band.line, band.start[row]
    for column in range(row & -LANES, end, LANES):
        store(entries, at + column, fma(load(line, column), factor, load(entries, at + column)))


@kernel
def factorise_band(band: Band) -> None:
    """Turn the triangle into Cholesky's factor, whose square roots keep every product within range.

    A row of zeros stays out of the system.
    """
    entries, start, end, line = band.entries, band.start, band.end, band.line
    for row in range(len(end)):
        band.pivot[row] = entries[start[row] + row]
    for row in range(len(end)):
        pivot = entries[start[row] + row] if entries[start[row] + row] > 0 else LEAST_PIVOT * band.pivot[row]
        band.pivot[row] = inverse = 1 / math.sqrt(pivot) if pivot > 0 else 0.0
        for column in range(row & -LANES, row + 1):
            entries[start[row] + column] = 0.0
        for column in range(row & -LANES, end[row], LANES):
            store(line, column, load(entries, start[row] + column) * inverse)
            store(entries, start[row] + column, load(line, column))
        for other in range(row + 1, end[row]):
            if line[other] != 0:
                add_line(band, other, end[row], -line[other])
    line[:] = 0.0


@kernel
def solve_band(band: Band, vector: Vector) -> None:
    """Apply the inverse in place, to a vector that is padded to whole lanes."""
    for row in range(len(band.end)):
        vector[row] = own = vector[row] * band.pivot[row]
        for column in range(row & -LANES, band.end[row] if own != 0 else 0, LANES):
            store(vector, column, fma(load(band.entries, band.start[row] + column), -own, load(vector, column)))
    for row in range(len(band.end) - 1, -1, -1):
        sums = splat(0.0)
        for column in range(row & -LANES, band.end[row], LANES):
            sums = fma(load(band.entries, band.start[row] + column), load(vector, column), sums)
        vector[row] = (vector[row] - total(sums)) * band.pivot[row]
