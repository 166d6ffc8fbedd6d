"""The best distribution in a confidence set for a value vector.

This one routine serves Comp-UOB, optimistic planning and extended value iteration. A row's set is
{lower + poured + free mass anywhere}, where 0 <= poured <= room and the whole sums to 1. A box has no
free mass. An L1 ball of radius d around p has lower = 0, room = p and free mass d / 2.
"""

from typing import Any

import numpy as np

from occupancy.jit import Const, Indices, Links, Struct, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, Lanes, fma, load, padded, smaller, splat, store

# A column with more than one entry in this many rows is stored whole, and then vectorises.
WHOLE_COLUMN_SHARE = 6


class RowSets(Struct):
    """The sets of all rows of some tables, stored by columns, so that one sort serves a whole table."""

    first_row: Indices  # of each table, whose rows are padded to whole lanes
    first_column: Indices
    column_start: Indices
    entry_row: Links  # unused in a column that is stored whole
    lower: Vector
    room: Vector
    spare: Vector  # the mass of each row that is left to pour
    free: Vector
    order: Indices
    remaining: Vector
    least: Vector  # the answer, for the rows of the last table asked about

    def __init__(self, shapes: list[tuple[int, int]], column_sizes: Indices | None = None) -> None:
        """Empty sets for tables of the given shapes. Columns are whole unless their sizes are given."""
        rows, columns = np.array(shapes, np.int64).reshape(-1, 2).T
        rows = padded(rows)
        self.first_row, self.first_column = _starts(rows), _starts(columns)
        self.column_start = _starts(rows.repeat(columns) if column_sizes is None else column_sizes)
        n_entries = self.column_start[-1]
        self.entry_row, self.lower, self.room = np.zeros(n_entries, np.uint32), aligned(n_entries), aligned(n_entries)
        self.spare, self.free = aligned(self.first_row[-1]), aligned(self.first_row[-1])
        self.order = np.arange(self.first_column[-1]) - self.first_column[:-1].repeat(columns)
        self.remaining, self.least = aligned(rows.max(initial=0)), aligned(rows.max(initial=0))


def _starts(sizes: Any) -> Indices:
    return np.concatenate(((0,), np.cumsum(sizes)), dtype=np.int64, casting="unsafe")


def row_sets(lowers: list[Any], uppers: list[Any], free: Vector | float = 0.0) -> RowSets:
    """The sets between pairs of sparse tables with equal patterns. `free` applies to the rows of each."""
    columns = [(lower.tocsc(), upper.tocsc()) for lower, upper in zip(lowers, uppers, strict=True)]
    sizes = [np.diff(upper.indptr) for _, upper in columns]
    heights = [padded(upper.shape[0]) for upper in uppers]
    wholes = [size * WHOLE_COLUMN_SHARE > height for size, height in zip(sizes, heights, strict=True)]
    stored = [np.where(*parts) for parts in zip(wholes, heights, sizes, strict=True)]
    sets = RowSets([upper.shape for upper in uppers], np.concatenate([np.zeros(0, np.int64), *stored]))
    for table, (lower, upper) in enumerate(columns):
        column = np.arange(upper.shape[1]).repeat(sizes[table])
        rank = np.where(wholes[table][column], upper.indices, np.arange(upper.nnz) - upper.indptr[column])
        at = sets.column_start[sets.first_column[table] + column] + rank
        sets.entry_row[at], sets.lower[at], sets.room[at] = upper.indices, lower.data, upper.data - lower.data
        rows = slice(sets.first_row[table], sets.first_row[table] + upper.shape[0])
        sets.free[rows] = free
        sets.spare[rows] = np.maximum(1 - lower.sum(axis=1) - free, 0)
    return sets


@inline
def _sort(order: Indices, values: Const[Vector]) -> None:
    """Shell sort, in place and quick on the last call's order. Ties go by index, so that order is moot."""
    gap = 1
    while gap * 9 < len(order):
        gap = 3 * gap + 1
    while gap > 0:
        for start in range(gap, len(order)):
            column, at = order[start], start
            value = values[column]
            while at >= gap:
                other = order[at - gap]
                if values[other] < value or (values[other] == value and other < column):
                    break
                order[at] = other
                at -= gap
            order[at] = column
        gap //= 3


@inline
def _pour(sets: RowSets, at: int, value: float, remaining: Lanes, least: Lanes) -> tuple[Lanes, Lanes]:
    poured = smaller(load(sets.room, at), remaining)
    return remaining - poured, fma(load(sets.lower, at) + poured, value, least)


@kernel
def least_expectations(sets: RowSets, table: int, values: Const[Vector]) -> None:
    """Set sets.least[row] to the minimum of p . values over the row's set, for every row of a table."""
    first_row, first_column = sets.first_row[table], sets.first_column[table]
    height, order = sets.first_row[table + 1] - first_row, sets.order[first_column : sets.first_column[table + 1]]
    remaining, least, starts = sets.remaining, sets.least, sets.column_start[first_column:]
    _sort(order, values)
    for row in range(0, height, LANES):
        store(remaining, row, load(sets.spare, first_row + row))
        store(least, row, load(sets.free, first_row + row) * splat(values[order[0]]))
    rank = 0
    while rank < len(order):
        column, following = order[rank], order[min(rank + 1, len(order) - 1)]
        start, end, value = starts[column], starts[column + 1], values[column]
        rank += 1
        if end - start < height:
            for at in range(np.uint64(start), np.uint64(end)):
                place = sets.entry_row[at]
                poured = min(sets.room[at], remaining[place])
                remaining[place] -= poured
                least[place] += (sets.lower[at] + poured) * value
            continue
        # Two whole columns at a time halve the loads and stores of the running sums.
        next_start, next_value = starts[following], values[following]
        paired = following != column and starts[following + 1] - next_start == height
        rank += paired
        for row in range(0, height, LANES):
            left, sums = _pour(sets, start + row, value, load(remaining, row), load(least, row))
            if paired:
                left, sums = _pour(sets, next_start + row, next_value, left, sums)
            store(remaining, row, left)
            store(least, row, sums)
