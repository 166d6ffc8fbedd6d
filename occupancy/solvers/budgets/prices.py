"""Newton's step for the prices of a few budgets."""

import math

import numpy as np

from occupancy.jit import Flags, Struct, Table, Vector, inline, kernel
from occupancy.solvers import settings


class Prices(Struct):
    """The prices, how far each budget is overspent, and how that falls as the prices rise."""

    price: Table  # wide
    overspent: Vector
    fall: Table
    is_moving: Flags
    direction: Vector
    factor: Table
    scale: Vector

    def __init__(self, count: int) -> None:
        self.price, self.is_moving = np.zeros((count, 2)), np.zeros(count, bool)
        self.fall, self.factor = np.zeros((count, count)), np.zeros((count, count))
        self.allocate(dict.fromkeys(("overspent", "direction", "scale"), count))


@inline
def _solve_for_moving(prices: Prices) -> None:
    factor, direction, scale, count = prices.factor, prices.direction, prices.scale, len(prices.scale)
    for row in range(count):
        scale[row] = 1 / math.sqrt(max(prices.fall[row, row], 1e-250)) if prices.is_moving[row] else 0.0
        direction[row] = prices.overspent[row] * scale[row]
        for column in range(row):
            mean = (prices.fall[row, column] + prices.fall[column, row]) / 2
            factor[column, row] = min(max(mean * scale[row] * scale[column], -1.0), 1.0)
        factor[row, row] = 1.0
    for pivot in range(count):
        factor[pivot, pivot] = max(factor[pivot, pivot], settings.LEAST_PRICE_PIVOT)
        for row in range(pivot + 1, count):  # as Gill and Murray do, lest inexact effects make the factor overflow
            factor[pivot, pivot] = max(factor[pivot, pivot], factor[pivot, row] ** 2)
        for row in range(pivot + 1, count):
            multiple, own, other = factor[pivot, row] / factor[pivot, pivot], factor[row], factor[pivot]
            direction[row] -= multiple * direction[pivot]
            for column in range(np.uint64(row), np.uint64(count if multiple else row)):
                own[column] -= multiple * other[column]
    for pivot in range(count - 1, -1, -1):
        for row in range(pivot + 1, count):
            direction[pivot] -= factor[pivot, row] * direction[row]
        direction[pivot] /= factor[pivot, pivot]
    for row in range(count):
        direction[row] *= scale[row]


@kernel
def find_direction(prices: Prices, n_signed: int) -> float:
    """Set `direction` for the moving prices. Returns how far it goes before one of the first `n_signed` is 0."""
    while True:
        _solve_for_moving(prices)
        worst, steepest, longest = -1, 0.0, np.inf
        for index in range(n_signed):
            if prices.direction[index] < 0 < prices.price[index, 0]:
                longest = min(longest, prices.price[index, 0] / -prices.direction[index])
            elif prices.direction[index] < steepest * prices.scale[index]:
                worst, steepest = index, prices.direction[index] / prices.scale[index]
        if worst < 0:
            return longest
        prices.is_moving[worst] = False


@kernel
def settle_prices(prices: Prices, n_signed: int, moves: Vector) -> bool:
    """Go along the direction as far as the signs allow, by the linear model. Returns whether that met all budgets.

    It adds to `moves`, and flags the prices that must move next.
    """
    length = min(find_direction(prices, n_signed), 1.0)
    is_settled = length == 1
    for index in range(len(moves)):
        price, move = prices.price[index, 0], length * prices.direction[index]
        move = -price if index < n_signed and price + move < 1e-15 * price else move
        prices.price[index, 0], moves[index] = price + move, moves[index] + move
        for other in range(len(moves) if move != 0 else 0):
            prices.overspent[other] -= prices.fall[other, index] * move
    for index in range(n_signed):
        is_new = prices.overspent[index] > 0 and not prices.is_moving[index]
        prices.is_moving[index] = prices.price[index, 0] > 0 or prices.overspent[index] > 0
        is_settled = is_settled and not is_new
    return is_settled
