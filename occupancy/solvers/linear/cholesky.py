"""A sparse Cholesky factor that keeps weak links.

Two groups of states may exchange 1e-100 of their mass. A pivot that joins them then cancels, and so does the sum of a
group's right-hand sides. As for a Laplacian, we take that pivot from its row's sum, and that sum from what the group
exchanges with the rest. A library's factor does neither.
"""

import math

import numpy as np

from occupancy.jit import Struct, Vector, inline, kernel
from occupancy.solvers.linear.pattern import Pattern, add_updates
from occupancy.solvers.settings import CANCELLED_PIVOT, LEAST_PIVOT, ROW_SUM_DIGITS, ROW_SUM_SIZE


class Cholesky(Struct):
    """Fill `entries`, and `row_sum` without cancellation. Everything is in the pattern's order."""

    pattern: Pattern
    entries: Vector
    row_sum: Vector
    pivot: Vector  # the reciprocal of each one's square root
    # Elimination merges a group of rows into its last, and their rounding too. So we sum their diagonals, and the sizes
    # of their row sums. On a long, gentle slope of masses no single row would show that its pivot has cancelled.
    inner: Vector
    outer: Vector
    weakest: float  # the least share of its group's diagonals that a pivot has kept
    line: Vector
    other_line: Vector
    # A right-hand side as transfers: entry (i, j) adds to row i what it takes from row j > i.
    transfers: Vector
    unmatched: Vector  # what a row gets from no other

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.entries, self.transfers = pattern, pattern.zeros(), pattern.zeros()
        on_rows = ("row_sum", "pivot", "inner", "outer", "line", "other_line", "unmatched")
        self.allocate(dict.fromkeys(on_rows, len(pattern.place)))


@kernel
def factorise_sparse(factor: Cholesky, leak: float) -> None:
    """Turn `entries` into the factor. A row of zeros stays out of the system.

    `leak` is the share of each flow that a discount takes away, and so the least size of a row sum's terms.
    """
    pattern, entries, line, row_sum = factor.pattern, factor.entries, factor.line, factor.row_sum
    inner, outer, factor.weakest = factor.inner, factor.outer, 1.0
    for row in range(len(line)):
        inner[row] = entries[pattern.start[row]]
        outer[row] = max(abs(row_sum[row]), leak * inner[row])
    for row in range(len(line)):
        add_updates(pattern, row, entries, entries, line)
        beyond = range(np.uint64(pattern.start[row] + 1), np.uint64(pattern.start[row + 1]))
        diagonal, summed, size = entries[pattern.start[row]], row_sum[row], max(abs(row_sum[row]), abs(outer[row]))
        for at in beyond:
            entries[at], line[pattern.column[at]] = entries[at] - line[pattern.column[at]], 0.0
            summed, size = summed - entries[at], size + abs(entries[at])
        pivot, line[row], whole = diagonal - line[row], 0.0, max(abs(inner[row]), diagonal)
        is_better = size < whole * ROW_SUM_SIZE and min(summed, abs(summed - pivot)) > size * ROW_SUM_DIGITS
        whole = whole if is_better else diagonal
        if pivot < CANCELLED_PIVOT * whole:
            pivot = summed if is_better else max(pivot, LEAST_PIVOT * diagonal)
            factor.weakest = min(factor.weakest, pivot / whole)
        factor.pivot[row] = inverse = 1 / math.sqrt(pivot) if pivot > 0 else 0.0
        row_sum[row], own_inner, own_outer = row_sum[row] * inverse, inner[row] * inverse, outer[row] * inverse
        for at in beyond:
            entries[at], other = entries[at] * inverse, pattern.column[at]
            row_sum[other] -= entries[at] * row_sum[row]
            inner[other] -= entries[at] * own_inner
            outer[other] -= entries[at] * own_outer


@kernel
def solve_sparse(factor: Cholesky, vector: Vector) -> None:
    """Apply the inverse in place."""
    start, column, entries = factor.pattern.start, factor.pattern.column, factor.entries
    for row in range(len(vector)):
        vector[row] = own = vector[row] * factor.pivot[row]
        for at in range(np.uint64(start[row] + 1), np.uint64(start[row + 1])):
            vector[column[at]] -= entries[at] * own
    _substitute_back(factor, vector)


@kernel
def solve_for_transfers(factor: Cholesky, vector: Vector) -> None:
    """Write into `vector` the solution for `transfers` and `unmatched`, at the cost of two factorisations.

    Eliminating a row passes its transfers on to its neighbours, so those within a firmly linked group vanish exactly.
    """
    pattern, links, transfers, unmatched = factor.pattern, factor.entries, factor.transfers, factor.unmatched
    gained, lost = factor.line, factor.other_line
    for row in range(len(vector)):
        add_updates(pattern, row, transfers, links, gained)
        add_updates(pattern, row, links, transfers, lost)
        gained[row] = lost[row] = 0.0
        vector[row] = own = unmatched[row] * factor.pivot[row]
        for at in range(np.uint64(pattern.start[row] + 1), np.uint64(pattern.start[row + 1])):
            other = pattern.column[at]
            transfers[at] = (transfers[at] + (gained[other] - lost[other])) * factor.pivot[row]
            gained[other] = lost[other] = 0.0
            vector[row] += transfers[at]
            unmatched[other] -= links[at] * own + factor.row_sum[row] * transfers[at]
    _substitute_back(factor, vector)


@inline
def _substitute_back(factor: Cholesky, vector: Vector) -> None:
    start, column, entries = factor.pattern.start, factor.pattern.column, factor.entries
    for row in range(len(vector) - 1, -1, -1):
        own = vector[row]
        for at in range(np.uint64(start[row] + 1), np.uint64(start[row + 1])):
            own -= entries[at] * vector[column[at]]
        vector[row] = own * factor.pivot[row]
