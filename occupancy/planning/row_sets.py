"""The best distribution in a confidence set for a value vector.

This greedy fill, which gives mass to the least values first, serves Comp-UOB, optimistic planning and extended
value iteration. A row's set is {lower + filled + free mass anywhere}, where 0 <= filled <= room
and the whole sums to 1. A box has no free mass. An L1 ball of radius d around p has
lower = 0, room = p and free mass d / 2.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from occupancy.jit import Const, Indices, Links, Padded, Table, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, Lanes, fma, load, padded, smaller, splat, store, total
from occupancy.jit.sorting import sort_indices
from occupancy.mdp.inputs import ROUNDING, SUM_TOLERANCE, Rows

# A column with more than one entry in this many rows is stored whole, and then vectorises.
_WHOLE_COLUMN_SHARE = 6
WHOLE = -1


class RowSets(Padded):
    """The sets of all rows of some tables, stored by columns, so that one sort serves a whole table."""

    first_row: Indices  # of each table, whose rows are padded to whole lanes
    first_column: Indices
    column_start: Indices
    column_length: Indices  # of its list of entries, or WHOLE if it has an entry for every row, in order
    entry_row: Links
    lower: Vector
    room: Vector
    spare: Vector  # the mass of each row that is left for the greedy fill
    free: Vector
    order: Indices
    remaining: Vector
    least: Vector  # the answer, for the rows of the last table asked about

    def __init__(self, shapes: list[tuple[int, int]], column_sizes: Indices | None = None, balls: bool = False) -> None:
        """Empty sets for tables of the given shapes. Each column has room for every row, or for `column_sizes`.

        Whole columns of `balls` need no lower bounds and no row numbers, which halves the memory that is read.
        """
        rows, columns = np.array(shapes, np.int64).reshape(-1, 2).T
        rows = padded(rows)
        self.first_row, self.first_column = _starts(rows), _starts(columns)
        self.column_start = _starts(rows.repeat(columns) if column_sizes is None else column_sizes)
        self.column_length = np.full(self.first_column[-1], WHOLE)
        n_entries = self.column_start[-1]
        self.entry_row = np.zeros(0 if balls else n_entries, np.uint32)
        self.lower, self.room = aligned(len(self.entry_row)), aligned(n_entries)
        self.spare, self.free = aligned(self.first_row[-1]), aligned(self.first_row[-1])
        self.order = np.arange(self.first_column[-1]) - self.first_column[:-1].repeat(columns)
        self.remaining, self.least = aligned(rows.max(initial=0)), aligned(rows.max(initial=0))


def _starts(sizes: Any) -> Indices:
    return np.concatenate(((0,), np.cumsum(sizes)), dtype=np.int64, casting="unsafe")


def row_sets(uppers: list[Rows], lowers: list[Vector], widths: Sequence[int], free: Vector | float = 0.0) -> RowSets:
    """The sets of some tables, whose lower bounds stand at the same places as their upper ones."""
    shapes = [(len(rows.start) - 1, width) for rows, width in zip(uppers, widths, strict=True)]
    tallies = [np.bincount(rows.successor, minlength=width) for rows, width in zip(uppers, widths, strict=True)]
    sizes = np.concatenate([np.zeros(0, np.int64), *tallies])
    heights = np.array([padded(height) for height, _ in shapes], np.int64).repeat(np.array(widths, np.int64))
    is_whole = sizes * _WHOLE_COLUMN_SHARE > heights
    sets = RowSets(shapes, np.where(is_whole, heights, sizes))
    sets.column_length[~is_whole] = 0
    for table, (rows, lower) in enumerate(zip(uppers, lowers, strict=True)):
        sets.free[sets.first_row[table] :][: shapes[table][0]] = free
        _load(sets, table, rows.start.astype(np.int64), rows.successor.astype(np.uint32), lower, rows.probability)
    return sets


def dense_balls(matrix: Table, free: Vector) -> RowSets | None:
    """L1 balls around a matrix's rows, with no detour through `Rows`. None unless all are dense distributions."""
    if np.count_nonzero(matrix[::31]) * _WHOLE_COLUMN_SHARE <= matrix[::31].size:
        return None
    sets = RowSets([(len(matrix), matrix.shape[1])], balls=True)
    sets.free[: len(free)], sets.spare[: len(free)] = free, 1 - free
    return sets if _take_columns(matrix, sets.room.reshape(matrix.shape[1], -1), sets.least) else None


@kernel
def _take_columns(matrix: Const[Table], out: Table, sums: Vector) -> bool:
    """out = the transpose of `matrix`, with its rows renormalised. Returns whether they were distributions."""
    lowest = splat(0.0)
    for first in range(0, len(matrix), 32):  # as many rows as stay in the nearest cache
        end = min(first + 32, len(matrix))
        for column in range(np.uint64(matrix.shape[1])):
            for row in range(np.uint64(first), np.uint64(end)):
                out[column, row] = matrix[row, column]
    for column in range(len(out)):
        for row in range(0, len(sums), LANES):
            store(sums, row, load(sums, row) + load(out[column], row))
            lowest = smaller(load(out[column], row), lowest)
    worst = 0.0
    for row in range(len(matrix)):
        if not abs(sums[row] - 1) <= SUM_TOLERANCE:
            return False
        worst, sums[row] = max(worst, abs(sums[row] - 1)), 1 / sums[row]
    if worst > ROUNDING:
        for column in range(len(out)):
            for row in range(0, len(sums), LANES):
                store(out[column], row, load(out[column], row) * load(sums, row))
    return total(lowest) == 0


@inline
def new_entry(sets: RowSets, column: int, row: int) -> int:
    """The place for a row's entry in a column, counted over all tables, that does not list it yet."""
    if sets.column_length[column] == WHOLE:
        return sets.column_start[column] + row
    at = sets.column_start[column] + sets.column_length[column]
    sets.entry_row[at] = row
    sets.column_length[column] += 1
    return at


@kernel
def _load(
    sets: RowSets, table: int, start: Indices, successor: Links, lower: Const[Vector], upper: Const[Vector]
) -> None:
    for row in range(len(start) - 1):
        spare = 1 - sets.free[sets.first_row[table] + row]
        for entry in range(start[row], start[row + 1]):
            at = new_entry(sets, sets.first_column[table] + successor[entry], row)
            sets.lower[at], sets.room[at] = lower[entry], upper[entry] - lower[entry]
            spare -= lower[entry]
        sets.spare[sets.first_row[table] + row] = max(spare, 0.0)


@kernel
def least_expectations(sets: RowSets, table: int, values: Const[Vector]) -> None:
    """Set sets.least[row] to the minimum of p . values over the row's set, for every row of a table."""
    sort_indices(sets.order[sets.first_column[table] : sets.first_column[table + 1]], values)
    fill_in_order(sets, table, values)


@inline
def _fill_lanes(
    sets: RowSets, has_lower: bool, at: int, value: float, sums: tuple[Lanes, Lanes]
) -> tuple[Lanes, Lanes]:
    remaining, least = sums
    filled = smaller(load(sets.room, at), remaining)
    return remaining - filled, fma(load(sets.lower, at) + filled if has_lower else filled, value, least)


@inline
def _fill_four(
    sets: RowSets, has_lower: bool, height: int, starts: Indices, four: Indices, values: Const[Vector]
) -> None:
    """Four whole columns at a time save most loads and stores of the running sums."""
    remaining, least = sets.remaining, sets.least
    a, b, c, d = starts[four[0]], starts[four[1]], starts[four[2]], starts[four[3]]
    prices = values[four[0]], values[four[1]], values[four[2]], values[four[3]]
    for row in range(0, height, LANES):
        sums = _fill_lanes(sets, has_lower, a + row, prices[0], (load(remaining, row), load(least, row)))
        sums = _fill_lanes(sets, has_lower, b + row, prices[1], sums)
        sums = _fill_lanes(sets, has_lower, c + row, prices[2], sums)
        sums = _fill_lanes(sets, has_lower, d + row, prices[3], sums)
        store(remaining, row, sums[0])
        store(least, row, sums[1])


@inline
def _are_whole(lengths: Indices, four: Indices) -> bool:
    return len(four) == 4 and lengths[four[0]] == lengths[four[1]] == lengths[four[2]] == lengths[four[3]] == WHOLE


@kernel
def fill_in_order(sets: RowSets, table: int, values: Const[Vector]) -> None:
    """`least_expectations`, once the table's order is that of `values`."""
    first_row, first_column = sets.first_row[table], sets.first_column[table]
    order = sets.order[first_column : sets.first_column[table + 1]]
    height = sets.first_row[table + 1] - first_row
    starts, lengths = sets.column_start[first_column:], sets.column_length[first_column:]
    remaining, least, entry_row, lower, room = sets.remaining, sets.least, sets.entry_row, sets.lower, sets.room
    for row in range(0, height, LANES):
        store(remaining, row, load(sets.spare, first_row + row))
        store(least, row, load(sets.free, first_row + row) * splat(values[order[0]]))
    rank, end = 0, len(order)
    while end > 0 and values[order[end - 1]] == 0:  # what is filled last, and costs nothing, changes nothing
        end -= 1
    while rank < end:
        column, four = order[rank], order[rank : rank + 4]
        start, value = starts[column], values[column]
        rank += 1
        if lengths[column] != WHOLE:
            for at in range(np.uint64(start), np.uint64(start + lengths[column])):
                place = entry_row[at]
                filled = min(room[at], remaining[place])
                remaining[place] -= filled
                least[place] += (lower[at] + filled) * value
        elif _are_whole(lengths, four):
            rank += 3
            if len(lower):  # a constant, so that the loop has no test in it
                _fill_four(sets, True, height, starts, four, values)
            else:
                _fill_four(sets, False, height, starts, four, values)
        else:
            for row in range(0, height, LANES):
                left, sums = _fill_lanes(
                    sets, len(lower) > 0, start + row, value, (load(remaining, row), load(least, row))
                )
                store(remaining, row, left)
                store(least, row, sums)
