"""Where the entries of a sparse factor lie, in a minimum-degree order, and the update that all eliminations share."""

from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Const, Indices, Links, Struct, Vector, inline, kernel
from occupancy.jit.lanes import LANES, fma, load, splat, store
from occupancy.solvers.settings import MAX_FACTOR_ENTRIES


class Pattern(Struct):
    """The upper triangle by rows, each led by its diagonal. `place` is the row of each of the graph's nodes.

    `work` counts the multiplications of an elimination. It is inf if the factor would pass the size limit.
    """

    place: Indices
    start: Indices
    column: Links
    # The earlier rows that reach each row, in runs. The rows of a run have the same `tail` of columns from there on.
    run_start: Indices
    run_first: Links
    run_last: Links
    run_tail: Links
    sums: Vector

    def __init__(self, graph: Any, block: Any = 0) -> None:
        """If the graph falls into blocks, their numbers give their order."""
        self._order = np.argsort(block * graph.shape[0] + _minimum_degree(graph))
        self.place = np.argsort(self._order)
        ordered = sparse.csr_array(graph)[self._order][:, self._order]
        self._neighbours = ordered.indptr.astype(np.int64), ordered.indices.astype(np.int64)
        self._parent, self._counts = np.full(len(self.place), -1), np.ones(len(self.place), np.int64)
        fits = _count_columns(*self._neighbours, self._parent, self._counts, np.full(len(self.place), -1))
        self.work = float(self._counts @ self._counts) if fits else np.inf

    def allocate_factor(self) -> "Pattern":
        """List the columns and the runs, which takes as much memory as a factor."""
        parent, counts, size = self._parent, self._counts, len(self.place)
        self.start, self.column = np.append(0, counts.cumsum()), np.empty(counts.sum(), np.uint32)
        _list_columns(*self._neighbours, parent, self.start[:-1].copy(), np.full(size, -1), self.column)
        continues = np.append(False, (parent[:-1] == np.arange(1, size)) & (counts[:-1] == counts[1:] + 1))
        firsts = np.flatnonzero(~continues)
        lasts, lengths = np.append(firsts[1:], size) - 1, counts[firsts] - 1
        owner = np.arange(len(firsts)).repeat(lengths)
        offset = np.arange(len(owner)) - (lengths.cumsum() - lengths)[owner] + 1
        row = self.column[self.start[firsts][owner] + offset].astype(np.int64)
        by_row = np.argsort(row, kind="stable")
        runs = firsts[owner], np.minimum(lasts[owner], row - 1), counts[firsts][owner] - offset
        self.run_first, self.run_last, self.run_tail = (part[by_row].astype(np.uint32) for part in runs)
        self.run_start, self.sums = np.searchsorted(row[by_row], np.arange(size + 1)), np.zeros(size + LANES)
        del self._neighbours, self._order, self._parent, self._counts
        return self

    def zeros(self) -> Vector:
        """A number for each entry, and room to read whole lanes."""
        return np.zeros(len(self.column) + LANES)


def _minimum_degree(graph: Any) -> Indices:
    from scipy.sparse.linalg import spilu  # slow to import

    # SciPy shows its orderings only through a factorisation. This one drops all but the diagonal.
    dominant = sparse.csc_array(graph + sparse.eye_array(graph.shape[0]) * 1e12, dtype=np.float64)
    options = {"SymmetricMode": True, "Equil": False}
    return spilu(dominant, 1.0, 1, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).perm_c.astype(int)


@kernel
def _count_columns(start: Indices, neighbour: Indices, parent: Indices, counts: Indices, seen: Indices) -> bool:
    """Column j of the factor holds the elimination tree's paths from j's earlier neighbours up to j."""
    n_entries = 0
    for column in range(len(parent)):
        for row in neighbour[start[column] : start[column + 1]]:
            while row < column and seen[row] != column:
                counts[row], n_entries = counts[row] + 1, n_entries + 1
                parent[row] = column if parent[row] < 0 else parent[row]
                seen[row], row = column, parent[row]
        if n_entries > MAX_FACTOR_ENTRIES:
            return False
    return True


@kernel
def _list_columns(start: Indices, neighbour: Indices, parent: Indices, end: Indices, seen: Indices, out: Links) -> None:
    for column in range(len(parent)):
        out[end[column]], end[column] = column, end[column] + 1
        for row in neighbour[start[column] : start[column + 1]]:
            while row < column and seen[row] != column:
                out[end[row]], end[row] = column, end[row] + 1
                seen[row], row = column, parent[row]


@inline
def find_entry(pattern: Pattern, row: int, column: int, low: int) -> int:
    """The position of an entry, which is not before `low` and often is there."""
    high = pattern.start[row + 1] if pattern.column[low] != column else low
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if pattern.column[middle] <= column else (low, middle)
    return low


@kernel
def add_updates(pattern: Pattern, row: int, left: Const[Vector], right: Const[Vector], out: Vector) -> None:
    """out[j] += the sum over the earlier rows k of left[k, row] * right[k, j], for j from `row` on."""
    start, column, sums = pattern.start, pattern.column, pattern.sums
    for run in range(np.uint64(pattern.run_start[row]), np.uint64(pattern.run_start[row + 1])):
        first, last = np.int64(pattern.run_first[run]), np.int64(pattern.run_last[run])
        tail = np.int64(pattern.run_tail[run])
        base = start[last + 1] - tail
        if first == last:
            factor = left[base]
            for at in range(np.uint64(base), np.uint64(base + tail if factor != 0 else base)):
                out[column[at]] += factor * right[at]
            continue
        for offset in range(0, tail, LANES):
            store(sums, offset, splat(0.0))
        for k in range(first, last - 2, 4):  # four rows at once, as the sums' loads and stores set the pace
            a, b, c, d = start[k + 1] - tail, start[k + 2] - tail, start[k + 3] - tail, start[k + 4] - tail
            of_a, of_b, of_c, of_d = splat(left[a]), splat(left[b]), splat(left[c]), splat(left[d])
            for offset in range(0, tail, LANES):
                two = fma(load(right, a + offset), of_a, fma(load(right, b + offset), of_b, load(sums, offset)))
                store(sums, offset, fma(load(right, c + offset), of_c, fma(load(right, d + offset), of_d, two)))
        for k in range(last + 1 - (last + 1 - first) % 4, last + 1):
            a = start[k + 1] - tail
            for offset in range(0, tail, LANES):
                store(sums, offset, fma(load(right, a + offset), left[a], load(sums, offset)))
        for each in range(np.uint64(tail)):
            out[column[np.uint64(base) + each]] += sums[each]
