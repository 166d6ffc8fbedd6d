"""Sorting without allocation."""

from occupancy.jit.arrays import Const, Indices, Vector
from occupancy.jit.kernels import inline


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
