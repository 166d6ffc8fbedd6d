"""A policy's linear system, solved by elimination or by a Krylov method, whichever proves cheaper.

Rivers, queues and grids mix slowly and have small factors. Large random models are the other way round.
"""

import functools
from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Vector
from occupancy.planning.stationary.choices import LONGEST_TIME, Chain
from occupancy.planning.stationary.elimination import Elimination
from occupancy.planning.stationary.gauss_seidel import GaussSeidel

_MAX_FILL = 40_000_000
_MAX_EFFORT = 7
_MAX_REFINEMENTS = 40
# Generous bounds: on elimination's error beside the sum of |right|, and on the residual that the Krylov method leaves.
_FACTOR_ERROR, _RESIDUAL = 1e-12, 1e-13


class Effort:
    """How hard each method tries before the other has its turn. It carries over from one policy to the next."""

    def __init__(self, level: int = 1, highest: int = _MAX_EFFORT) -> None:
        """Level 0 factorises only what hardly fills in. Exact values take several solves, which repay more."""
        self.level, self.highest, self.elimination_has_failed = level, highest, False


class System:
    """x = right + Q x, where Q is a `Chain`."""

    def __init__(self, chain: Chain, effort: Effort) -> None:
        self.chain, self.effort, self.factors = chain, effort, None
        self._sweeps: dict[bool, GaussSeidel] = {}
        if not effort.elimination_has_failed:
            self._factorise()

    def _factorise(self) -> None:
        entries, level = len(self.chain.successor), self.effort.level
        fill = min((entries + 12_500) * 4**level, len(self.chain.leak) ** 2, _MAX_FILL)
        factors: Any = Elimination(self.chain, fill)
        self.effort.elimination_has_failed = not factors.finish((3 * entries + 300_000) * 10**level)
        self.factors = None if self.effort.elimination_has_failed else factors

    def solve(self, right: Vector) -> Vector:
        """The expected sum of `right` from each state on."""
        return self._refined(right, is_transposed=False)

    def visits(self, starts: Vector) -> Vector:
        """The expected visits to each state, from the mass in `starts`."""
        return self._refined(starts, is_transposed=True)

    def error(self, sizes: Vector, solution: Vector) -> Vector:
        """A bound on the error of `solution`, whose right side was at most `sizes` in magnitude."""
        if self.factors is not None:
            return _FACTOR_ERROR * self.solve(sizes)
        terms = sizes + self.chain.leaving * np.abs(solution) + self.chain.matrix @ np.abs(solution)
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

    def roughly(self, right: Vector, reduction: float, is_transposed: bool = False) -> Vector:
        """A solution whose residual is about `reduction` times `right`, or less."""
        chain = self.chain
        while self.factors is None:
            if is_transposed not in self._sweeps:
                rows = chain.start, chain.successor, chain.probability
                if is_transposed:
                    moves = chain.matrix.T.tocsr()
                    rows = moves.indptr.astype(np.int64), moves.indices.astype(np.uint32), moves.data
                self._sweeps[is_transposed] = GaussSeidel(*rows, chain.leaving)
            solution = self._sweeps[is_transposed].solve(right, reduction, 100 * 2**self.effort.level)
            if solution is not None:
                return solution
            self._try_harder()
        return self.factors.visits(right) if is_transposed else self.factors.solve(right)

    def _try_harder(self) -> None:
        if self.effort.level == self.effort.highest:
            raise SolverError("a policy's chain is too large to factorise, and mixes too slowly to iterate on")
        self.effort.level += 1
        self._factorise()

    def _refined(self, right: Vector, is_transposed: bool) -> Vector:
        """By the factors, or with a residual at each state that is rounding beside that state's own terms."""
        x, rounds = np.zeros(len(right)), 0
        while self.factors is None:
            moves, leaving = self.chain.matrix.T if is_transposed else self.chain.matrix, self.chain.leaving
            residual = right - leaving * x + moves @ x
            sizes = np.abs(right) + leaving * np.abs(x) + moves @ np.abs(x) + 1e-280
            excess, rounds = (np.abs(residual) / sizes).max() / _RESIDUAL, rounds + 1
            # Where the values dwarf the right side, even that residual leaves them undecided.
            if excess <= 1 and np.abs(x).max() <= 1e9 * np.abs(right / leaving).max():
                return x
            if excess <= 1 or rounds % _MAX_REFINEMENTS == 0:
                self._try_harder()
                continue
            residual[np.abs(residual) <= _RESIDUAL / 10 * sizes] = 0.0  # so that rounding at 1e30 hides nothing at 1
            x += self.roughly(residual, float(np.clip(1 / (30 * excess), 1e-8, 1e-2)), is_transposed)
        return self.roughly(right, 0.0, is_transposed)
