"""Matrices whose entries lie in a band of varying width, and Gaussian elimination on them."""

import math

import numpy as np

from occupancy.jit import Indices, Struct, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, fma, load, padded, splat, store, total

_LEAST_PIVOT = 1e-15


class Band(Struct):
    """Entry (i, j) is at start[i] + j, for j below end[i], which never falls. `ground` has the rows' sums or leaks."""

    start: Indices
    end: Indices
    entries: Vector
    ground: Vector
    pivot: Vector  # the reciprocal of each, or of its square root
    line: Vector  # one row, and zeros around it
    has_weak_links: bool  # a pivot has cancelled, so some nodes hang together far more firmly than to the rest

    def __init__(self, end: Indices, both_sides: bool) -> None:
        rows = np.arange(len(end))
        first = (np.searchsorted(end, rows, "right") if both_sides else rows) & -LANES
        lengths = padded(end) - first
        self.end, self.start, self.entries = end, lengths.cumsum() - lengths - first, aligned(int(lengths.sum()))
        self.allocate(dict.fromkeys(("ground", "pivot", "line"), padded(len(end)) + LANES))


@inline
def add_line(band: Band, row: int, first: int, end: int, factor: float) -> None:
    """Add a multiple of `line` to a row, from column `first` on."""
    entries, line, at = band.entries, band.line, band.start[row]
    for column in range(first & -LANES, end, LANES):
        store(entries, at + column, fma(load(line, column), factor, load(entries, at + column)))


@inline
def _take_line(band: Band, row: int) -> None:
    """`line` = a row, right of the diagonal. What stands left of it is cleared for good."""
    for column in range(row & -LANES, band.end[row], LANES):
        store(band.line, column, load(band.entries, band.start[row] + column))
    for column in range(row & -LANES, row + 1):
        band.line[column] = 0.0


@kernel
def factorise_symmetric(band: Band, has_ground: bool) -> None:
    """Turn the upper triangle into Cholesky's factor, whose square roots keep every product within range.

    If a pivot cancels, and `ground` holds the rows' sums, it is found from those, as for a Laplacian. A row of zeros
    stays out of the system.
    """
    entries, start, end, line, ground = band.entries, band.start, band.end, band.line, band.ground
    band.has_weak_links = False
    for row in range(len(end)):
        band.pivot[row] = entries[start[row] + row]
    for row in range(len(end)):
        _take_line(band, row)
        diagonal, pivot = band.pivot[row], entries[start[row] + row]
        if has_ground and pivot < 1e-6 * diagonal:
            summed, size, band.has_weak_links = ground[row], abs(ground[row]), True
            for column in range(row + 1, end[row]):
                summed, size = summed - line[column], size + abs(line[column])
            pivot = summed if size < 1e-3 * diagonal and summed > 1e-12 * size else max(pivot, _LEAST_PIVOT * diagonal)
        pivot = pivot if pivot > 0 else _LEAST_PIVOT * diagonal
        band.pivot[row] = inverse = 1 / math.sqrt(pivot) if pivot > 0 else 0.0
        ground[row] *= inverse
        for column in range(row & -LANES, end[row], LANES):
            store(line, column, load(line, column) * inverse)
            store(entries, start[row] + column, load(line, column))
        for other in range(row + 1, end[row]):
            if line[other] != 0:
                add_line(band, other, other, end[row], -line[other])
                ground[other] -= line[other] * ground[row]
    line[:] = 0.0


@kernel
def solve_symmetric(band: Band, vector: Vector) -> None:
    """Apply the inverse in place, to a vector that is padded to whole lanes."""
    for row in range(len(band.end)):
        vector[row] = own = vector[row] * band.pivot[row]
        for column in range(row & -LANES, band.end[row] if own != 0 else 0, LANES):
            store(vector, column, fma(load(band.entries, band.start[row] + column), -own, load(vector, column)))
    _substitute_back(band, vector)


@kernel
def solve_for_transfers(band: Band, transfers: Band, vector: Vector) -> None:
    """The same for a right-hand side given as transfers: entry (i, j) adds to node i what it takes from node j > i.

    Eliminating a node passes its transfers on to its neighbours. Those within a firmly linked group thus vanish,
    where a sum over the group would keep their rounding errors, which can outweigh all that crosses its weak links.
    """
    end, own, given = band.end, transfers.line, transfers.entries
    for row in range(len(end)):
        links = band.start[row]
        vector[row] = to_ground = transfers.ground[row] * band.pivot[row]
        for other in range(row + 1, end[row]):
            own[other] = given[transfers.start[row] + other] * band.pivot[row]
            vector[row] += own[other]
        for other in range(row + 1, end[row]):
            link, at = band.entries[links + other], transfers.start[other]
            transfers.ground[other] -= link * to_ground + band.ground[row] * own[other]
            for column in range(other + 1, end[row] if link or own[other] else 0):
                given[at + column] += band.entries[links + column] * own[other] - link * own[column]
    own[:] = 0.0
    _substitute_back(band, vector)


@inline
def _substitute_back(band: Band, vector: Vector) -> None:
    for row in range(len(band.end) - 1, -1, -1):
        sums = splat(0.0)
        for column in range(row & -LANES, band.end[row], LANES):
            sums = fma(load(band.entries, band.start[row] + column), load(vector, column), sums)
        vector[row] = (vector[row] - total(sums)) * band.pivot[row]


@kernel
def solve_chain(band: Band, masses: Vector, unit: float) -> None:
    """Turn what starts at each state into its expected visits, given the chances of each move and of leaving.

    The chances are times `unit`. Nothing is subtracted (Grassmann, Taksar and Heyman), so every mass keeps its
    relative precision.
    """
    entries, start, end, line, leak, root = band.entries, band.start, band.end, band.line, band.ground, math.sqrt(unit)
    for row in range(len(end)):
        _take_line(band, row)
        sums = splat(0.0)
        for column in range(row & -LANES, end[row], LANES):
            sums += load(line, column)
        band.pivot[row] = inverse = root / max(total(sums) + leak[row], root * 1e-305)
        for column in range(row & -LANES, end[row], LANES):
            store(line, column, load(line, column) * inverse)
            store(masses, column, fma(load(line, column), masses[row] / root, load(masses, column)))
        for other in range(row + 1, end[row]):
            chance = entries[start[other] + row] / root
            if chance != 0:
                add_line(band, other, row + 1, end[row], chance)
                leak[other] += chance * (leak[row] * inverse)
    for row in range(len(end) - 1, -1, -1):
        mass = masses[row]
        for other in range(row + 1, end[row]):
            mass += masses[other] / unit * entries[start[other] + row]
        masses[row] = min(mass * band.pivot[row] * root, 1e305)
    line[:] = 0.0
