"""A policy's linear system, solved by elimination or by a Krylov method, whichever proves cheaper.

Rivers, queues and grids mix slowly and have small factors. Large random models are the other way round.
"""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.errors import SolverError
from occupancy.jit import Vector
from occupancy.planning.stationary.choices import LONGEST_TIME, Chain
from occupancy.planning.stationary.elimination import Elimination

_MAX_FILL = 40_000_000
_MAX_EFFORT = 6
# Generous bounds: on elimination's error beside the sum of |right|, and on the residual that the Krylov method leaves.
_FACTOR_ERROR, _RESIDUAL = 1e-12, 1e-13


class Effort:
    """How hard each method tries before the other has its turn. It carries over from one policy to the next."""

    def __init__(self) -> None:
        self.level, self.elimination_has_failed = 0, False


class System:
    """x = right + Q x, where Q is a `Chain`."""

    def __init__(self, chain: Chain, effort: Effort) -> None:
        self.chain, self.effort, self.factors = chain, effort, None
        if not effort.elimination_has_failed:
            self._factorise()

    def _factorise(self) -> None:
        entries, level = len(self.chain.successor), self.effort.level
        fill = min((8 * entries + 200_000) * 4**level, len(self.chain.leak) ** 2, _MAX_FILL)
        factors: Any = Elimination(self.chain, fill)
        self.effort.elimination_has_failed = not factors.finish((20 * entries + 30_000_000) * 10**level)
        self.factors = None if self.effort.elimination_has_failed else factors

    def solve(self, right: Vector) -> Vector:
        """The expected sum of `right` from each state on."""
        solution = self._by_iteration(right, is_transposed=False)
        return self.factors.solve(right) if solution is None else solution  # type: ignore[attr-defined]

    def visits(self, starts: Vector) -> Vector:
        """The expected visits to each state, from the mass in `starts`."""
        solution = self._by_iteration(starts, is_transposed=True)
        return self.factors.visits(starts) if solution is None else solution  # type: ignore[attr-defined]

    def error(self, sizes: Vector, solution: Vector) -> Vector:
        """A bound on the error of `solution`, whose right side was at most `sizes` in magnitude."""
        if self.factors is not None:
            return _FACTOR_ERROR * self.solve(sizes)
        terms = sizes + self._leaving * np.abs(solution) + self.chain.matrix @ np.abs(solution)
        if terms.max() <= 1e5 * terms.min(where=terms > 0, initial=np.inf):  # one scale, so no need to solve
            return 2 * _RESIDUAL * terms.max() * self.times * (terms > 0)
        return 2 * _RESIDUAL * np.abs(self.solve(terms))

    @functools.cached_property
    def times(self) -> Vector:
        """The expected number of steps from each state, which is 1 where the chain has stopped."""
        return self.solve(np.ones(len(self.chain.leak)))

    def beyond_floats(self) -> Any:
        """The states from which the chain takes so long to stop that their values mean nothing."""
        return self.times > LONGEST_TIME

    @functools.cached_property
    def _leaving(self) -> Vector:
        return self.chain.matrix.sum(axis=1) + self.chain.leak

    def _by_iteration(self, right: Vector, is_transposed: bool) -> Vector | None:
        """The solution, or None once there are factors to find it with."""
        while self.factors is None:
            moves = self.chain.matrix.T if is_transposed else self.chain.matrix
            with np.errstate(all="ignore"):
                solution = _iterate(moves, self._leaving, right, 15 * 2**self.effort.level)
            if solution is not None:
                return solution
            if self.effort.level == _MAX_EFFORT:
                raise SolverError("a policy's chain is too large to factorise, and mixes too slowly to iterate on")
            self.effort.level += 1
            self._factorise()
        return None


def _iterate(moves: Any, leaving: Vector, right: Vector, cycles: int) -> Vector | None:
    """A solution whose residual at each state is rounding beside that state's own terms; None if it is slow to come."""
    from scipy.sparse.linalg import LinearOperator, lgmres

    scaled = sparse.diags_array(1 / leaving) @ moves
    operator = LinearOperator(moves.shape, lambda x: x - scaled @ x, dtype=np.float64)
    right, x, directions = right / leaving, np.zeros(len(right)), list[Any]()
    for _ in range(40):
        residual, sizes = right - operator @ x, np.abs(right) + np.abs(x) + scaled @ np.abs(x) + 1e-280
        if (np.abs(residual) <= _RESIDUAL * sizes).all():
            # Where the values dwarf the right side, even that residual leaves them undecided.
            return x if np.abs(x).max() <= 1e9 * np.abs(right).max() else None
        residual[np.abs(residual) <= _RESIDUAL / 10 * sizes] = 0.0  # so that rounding at 1e30 hides nothing at 1
        unit, wanted = np.abs(residual).max(), _RESIDUAL / 30 / (np.abs(residual) / sizes).max()
        step, status = lgmres(
            operator,
            residual / unit,
            rtol=float(np.clip(wanted, 1e-8, 1e-2)),
            maxiter=cycles,
            inner_m=20,
            outer_v=directions,
        )
        if status or not np.isfinite(step).all():
            return None
        x += unit * step
    return None
