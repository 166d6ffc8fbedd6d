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
    pivot: Vector
    scale: Vector
    line: Vector  # one row, and zeros around it
    has_weak_links: bool  # a pivot has cancelled, so some nodes hang together far more firmly than to the rest

    def __init__(self, end: Indices, both_sides: bool) -> None:
        rows = np.arange(len(end))
        first = (np.searchsorted(end, rows, "right") if both_sides else rows) & -LANES
        lengths = padded(end) - first
        self.end, self.start, self.entries = end, lengths.cumsum() - lengths - first, aligned(int(lengths.sum()))
        self.allocate(dict.fromkeys(("ground", "pivot", "scale", "line"), padded(len(end)) + LANES))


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
    """Eliminate the upper triangle, scaled to a unit diagonal. A row of zeros stays out of the system.

    If a pivot cancels, and `ground` holds the rows' sums, it is found from those, as for a Laplacian.
    """
    entries, start, end, scale, line, ground = band.entries, band.start, band.end, band.scale, band.line, band.ground
    band.has_weak_links = False
    for row in range(len(end)):
        diagonal = entries[start[row] + row]
        scale[row] = 1 / math.sqrt(diagonal) if diagonal > 0 else 0.0
    for row in range(len(end)):
        ground[row] *= scale[row]
        for column in range(row & -LANES, end[row], LANES):
            at = start[row] + column
            store(entries, at, load(entries, at) * scale[row] * load(scale, column))
    for row in range(len(end)):
        band.pivot[row] = 0.0
        if scale[row] == 0:
            continue
        _take_line(band, row)
        pivot = entries[start[row] + row]
        if has_ground and pivot < 1e-6:
            summed, band.has_weak_links = ground[row] * scale[row], True
            size = abs(summed)
            for column in range(row + 1, end[row]):
                term = line[column] * scale[row] / scale[column] if line[column] != 0 else 0.0
                summed, size = summed - term, size + abs(term)
            pivot = summed if size < 1e-3 and summed > 1e-12 * size else max(pivot, _LEAST_PIVOT)
        band.pivot[row] = inverse = 1 / (pivot if pivot > 1e-300 else _LEAST_PIVOT)
        for other in range(row + 1, end[row]):
            factor = -line[other] * inverse
            if factor != 0:
                add_line(band, other, other, end[row], factor)
                ground[other] += factor * ground[row]
        for column in range(row & -LANES, row + 1):
            entries[start[row] + column] = 0.0
    line[:] = 0.0


@kernel
def solve_symmetric(band: Band, vector: Vector) -> None:
    """Apply the inverse in place, to a vector that is padded to whole lanes."""
    entries, start, end, scale, pivot = band.entries, band.start, band.end, band.scale, band.pivot
    for row in range(len(end)):
        vector[row] *= scale[row]
    for row in range(len(end)):
        factor = -vector[row] * pivot[row]
        for column in range(row & -LANES, end[row] if factor != 0 else 0, LANES):
            store(vector, column, fma(load(entries, start[row] + column), factor, load(vector, column)))
    _substitute_back(band, vector)


@kernel
def solve_for_transfers(band: Band, transfers: Band, vector: Vector) -> None:
    """The same for a right-hand side given as transfers: entry (i, j) adds to node i what it takes from node j > i.

    Eliminating a node passes its transfers on to its neighbours. Those within a firmly linked group thus vanish,
    where a sum over the group would keep their rounding errors, which can outweigh all that crosses its weak links.
    """
    start, end, scale, shares, given = transfers.start, band.end, band.scale, transfers.line, transfers.entries
    for row in range(len(end)):
        surplus, unit = transfers.ground[row], scale[row] * band.pivot[row]
        for other in range(row + 1, end[row]):
            link = band.entries[band.start[row] + other]
            surplus, shares[other] = surplus + given[start[row] + other], -link / scale[other] * unit if link else 0.0
        vector[row], lost = surplus * scale[row], band.ground[row] * unit
        for other in range(row + 1, end[row]):
            share, own = shares[other], given[start[row] + other]
            transfers.ground[other] += share * transfers.ground[row] - lost * own
            for column in range(other + 1, end[row] if share or own else 0):
                given[start[other] + column] += share * given[start[row] + column] - shares[column] * own
    shares[:] = 0.0
    _substitute_back(band, vector)


@inline
def _substitute_back(band: Band, vector: Vector) -> None:
    entries, start, end, scale, pivot = band.entries, band.start, band.end, band.scale, band.pivot
    for row in range(len(end) - 1, -1, -1):
        sums = splat(0.0)
        for column in range(row & -LANES, end[row] if pivot[row] != 0 else 0, LANES):
            sums = fma(load(entries, start[row] + column), load(vector, column), sums)
        vector[row] = (vector[row] - total(sums)) * pivot[row]
    for row in range(len(end)):
        vector[row] *= scale[row]


@kernel
def solve_chain(band: Band, masses: Vector, unit: float) -> None:
    """Turn what starts at each state into its expected visits, given the chances of each move and of leaving.

    The chances are times `unit`. Nothing is subtracted (Grassmann, Taksar and Heyman), so every mass keeps its
    relative precision.
    """
    entries, start, end, line, leak = band.entries, band.start, band.end, band.line, band.ground
    for row in range(len(end)):
        _take_line(band, row)
        sums = splat(0.0)
        for column in range(row & -LANES, end[row], LANES):
            sums += load(line, column)
        band.pivot[row] = inverse = 1 / max(total(sums) + leak[row], 1e-308)
        near = unit if inverse < 1 else 1.0  # so that no product leaves the range of floats
        lost = leak[row] * (inverse * near) * (unit / near)
        for column in range(row & -LANES, end[row], LANES):
            store(line, column, load(line, column) * (inverse * near) * (unit / near))
            store(masses, column, fma(load(line, column), masses[row] / unit, load(masses, column)))
        for other in range(row + 1, end[row]):
            chance = entries[start[other] + row] / unit
            if chance != 0:
                add_line(band, other, row + 1, end[row], chance)
                leak[other] += chance * lost
    for row in range(len(end) - 1, -1, -1):
        mass = masses[row]
        for other in range(row + 1, end[row]):
            chance = entries[start[other] + row]
            mass += masses[other] / unit * chance if chance != 0 else 0.0
        masses[row] = min(mass * band.pivot[row] * unit, 1e305)
    line[:] = 0.0
