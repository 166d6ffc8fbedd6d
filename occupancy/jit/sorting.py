"""Sorting without allocation."""

import numpy as np

from occupancy.jit.arrays import Const, Indices, Table, Vector
from occupancy.jit.kernels import inline
from occupancy.jit.lanes import LANES, if_less, load, repeat, splat, store


@inline
def sort_indices(order: Indices, values: Const[Vector]) -> None:
    """Shell sort, quick when `order` is nearly right. Ties go by index, so the first order leaves no trace."""
    gap = 1
    while gap * 9 < len(order):
        gap = 3 * gap + 1
    while gap > 0:
        for start in range(gap, len(order)):
            index, at = order[start], start
            value = values[index]
            while at >= gap:
                other = order[at - gap]
                if values[other] < value or (values[other] == value and other < index):
                    break
                order[at] = other
                at -= gap
            order[at] = index
        gap //= 3


@inline
def rank_indices(order: Indices, values: Const[Vector], scratch: Table) -> None:
    """The same order by comparing all pairs, without a branch. It is faster for few values in no order.

    `scratch` has two rows, and they and `values` are padded to whole lanes.
    """
    ranks, ties, count = scratch[0], scratch[1], len(order)
    for first in range(0, count, LANES):
        own, below, more_below = load(values, first), splat(0.0), splat(0.0)
        for other in range(0, count - 1, 2):
            below += if_less(repeat(values, other), own, 1.0, 0.0)
            more_below += if_less(repeat(values, other + 1), own, 1.0, 0.0)
        if count % 2:
            below += if_less(repeat(values, count - 1), own, 1.0, 0.0)
        store(ranks, first, below + more_below)
        store(ties, first, splat(0.0))
    for index in range(np.uint64(count)):
        rank = np.uint64(np.int64(ranks[index]))
        order[np.uint64(np.int64(ranks[index] + ties[rank]))] = index
        ties[rank] += 1
