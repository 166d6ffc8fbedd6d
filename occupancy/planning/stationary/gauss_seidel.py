"""A chain's linear system by BiCGSTAB, preconditioned with Gauss-Seidel sweeps that run against the chain's drift.

Such a sweep carries a value along a whole path at once. That leaves a few slow modes, one for each place where the
chain lingers, and a Krylov method removes those.
"""

import numpy as np

from occupancy.jit import Const, Counts, Indices, Links, Struct, Table, Vector, inline, kernel
from occupancy.planning.stationary.choices import WORK_IN_A_CALL
from occupancy.planning.stationary.pair_values import row_mean, unsigned


class GaussSeidel(Struct):
    """The system leaving * x = right + moves @ x, renumbered so that a state follows its likeliest successor."""

    order: Indices
    start: Links
    successor: Links
    probability: Vector
    vectors: Table  # the iterate, its residual, the first residual, the direction, two products and scratch
    rho: float

    def __init__(self, start: Indices, successor: Links, probability: Vector, leaving: Vector) -> None:
        """The moves are in compressed rows."""
        size, self.leaving = len(leaving), leaving
        self.order, self.start = np.empty(size, np.int64), np.zeros(size + 1, np.uint32)
        self.successor, self.probability = np.empty_like(successor), np.empty_like(probability)
        _renumber(self, start, successor, probability, leaving, np.full((5, size), -1))

    def solve(self, right: Vector, reduction: float, iterations: int) -> Vector | None:
        """An x whose preconditioned residual is `reduction` times that of 0, or None after so many `iterations`."""
        self.vectors, solution = np.zeros((7, len(right))), np.empty(len(right))
        scaled = (right / self.leaving)[self.order]
        unit = np.abs(scaled).max() or 1.0
        wanted = reduction**2 * _start(self, scaled / unit)
        at_once = 1 + WORK_IN_A_CALL // (2 * len(self.successor) + 8 * len(right))
        for done in range(0, iterations, at_once):
            if _iterate(self, wanted, min(at_once, iterations - done)):
                solution[self.order] = unit * self.vectors[0]
                return solution if np.isfinite(solution).all() else None
        return None


@inline
def _find_order(order: Indices, start: Indices, successor: Links, probability: Vector, work: Counts) -> None:
    """Breadth first through the graph of each state's likeliest move, backwards from one state on each cycle."""
    rank, ahead, child, sibling, walk = work[0], work[1], work[2], work[3], work[4]
    for state in range(len(order)):
        target, likeliest = state, 0.0
        for entry in range(start[state], start[state + 1]):
            if probability[entry] > likeliest:
                target, likeliest = successor[entry], probability[entry]
        ahead[state], sibling[state] = target, child[target]
        child[target] = state
    count = 0
    for origin in range(len(order)):
        state = origin
        while walk[state] < 0:
            walk[state], state = origin, ahead[state]
        if walk[state] == origin:
            order[count], rank[state], count = state, count, count + 1
    for parent in order:
        state = child[parent]
        while state >= 0:
            if rank[state] < 0:
                order[count], rank[state], count = state, count, count + 1
            state = sibling[state]


@kernel
def _renumber(
    system: GaussSeidel, start: Indices, successor: Links, probability: Vector, leaving: Vector, work: Counts
) -> None:
    _find_order(system.order, start, successor, probability, work)
    rank, count = work[0], unsigned(0)
    for row, state in enumerate(system.order):
        scale = 1 / leaving[state]
        for entry in range(unsigned(start[state]), unsigned(start[state + 1])):
            system.successor[count], system.probability[count] = rank[successor[entry]], scale * probability[entry]
            count += unsigned(1)
        system.start[row + 1] = count


@inline
def _row(system: GaussSeidel, row: int, x: Vector) -> float:
    return row_mean(system.successor, system.probability, system.start[row], system.start[row + unsigned(1)], x)


@kernel
def _start(system: GaussSeidel, right: Const[Vector]) -> float:
    """Begin at x = 0. Returns the squared norm of the preconditioned residual, which is one sweep from there."""
    vectors, rho = system.vectors, 0.0
    residual, first, direction, swept = vectors[1], vectors[2], vectors[3], vectors[6]
    for row in range(unsigned(len(right))):
        residual[row] = first[row] = direction[row] = swept[row] = value = right[row] + _row(system, row, residual)
        rho += value * value
    system.rho = rho
    return rho


@kernel
def _multiply(system: GaussSeidel, x: Vector, product: Vector, other: Vector) -> tuple[float, float]:
    """product = x less its sweep, for which the scratch must hold x. Returns its dot with `other` and itself."""
    swept, across, square = system.vectors[6], 0.0, 0.0
    for row in range(unsigned(len(x))):
        swept[row] = value = _row(system, row, swept)
        product[row] = value = x[row] - value
        across, square = across + value * other[row], square + value * value
    return across, square


@kernel
def _iterate(system: GaussSeidel, wanted: float, count: int) -> bool:
    """Van der Vorst's method. Returns whether it has ended: at the wanted squared norm, or in a breakdown."""
    vectors = system.vectors
    x, residual, first, direction = vectors[0], vectors[1], vectors[2], vectors[3]
    v, t, swept = vectors[4], vectors[5], vectors[6]
    for _ in range(count):
        alpha = system.rho / _multiply(system, direction, v, first)[0]
        if not 0 < abs(alpha) < np.inf:  # callers measure the true residual, and start again
            return True
        for row in range(unsigned(len(x))):
            residual[row] = swept[row] = residual[row] - alpha * v[row]
        across, square = _multiply(system, residual, t, residual)
        omega, rho, norm = across / square if square > 0 else 0.0, 0.0, 0.0
        for row in range(unsigned(len(x))):
            x[row] += alpha * direction[row] + omega * residual[row]
            residual[row] = value = residual[row] - omega * t[row]
            rho, norm = rho + value * first[row], norm + value * value
        if not norm > wanted:
            return True
        beta, system.rho = rho / system.rho * alpha / omega, rho
        for row in range(unsigned(len(x))):
            direction[row] = swept[row] = residual[row] + beta * (direction[row] - omega * v[row])
    return False
