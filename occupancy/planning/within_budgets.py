"""The least expected loss within K budgets, in a layered model.

It is a linear program whose answer mixes at most K + 1 deterministic policies. The simplex method runs on such
mixtures, and backward induction finds the policy that is to enter (Dantzig and Wolfe's column generation).
"""

from typing import NamedTuple

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Table, Vector
from occupancy.mdp.planning import plan
from occupancy.polytope.polytope import Polytope

_PIVOTS_PER_ROW = 1000
_FEASIBLE = 1e-12  # a budget may be missed by this share of its cost's terms
_NO_POLICY = np.zeros((0, 0))


class _Column(NamedTuple):
    """A policy's costs and a 1, with its occupancy `x`; or a slack or the excess, which have none."""

    entries: Vector
    x: Table = _NO_POLICY


class BudgetedPlanner:
    """Raises ValueError if no policy keeps the budgets. Each `solve` starts from the answer before it."""

    def __init__(self, polytope: Polytope) -> None:
        self.mdp, count = polytope.mdp, len(polytope.budgets)
        least = [self._best(cost) for cost in polytope.costs]
        # Each cost is counted from its least, in units of its spread, so that no tolerance assumes a unit.
        lows = np.array([np.vdot(x, cost) for x, cost in zip(least, polytope.costs, strict=True)])
        sizes = np.array([np.vdot(x, abs(cost)) for x, cost in zip(least, polytope.costs, strict=True)])
        for index in np.flatnonzero(polytope.budgets < lows - _FEASIBLE * sizes):
            budget, low = polytope.budgets[index], lows[index]
            raise ValueError(f"no policy keeps budgets[{index}] = {budget:.10g}; the least cost is {low:.10g}")
        room = np.maximum(polytope.budgets - lows, 0.0)
        spreads = np.array([np.vdot(self._best(-cost), cost) for cost in polytope.costs]) - lows
        units = np.maximum(np.minimum(spreads, np.where(room > 0, 1e3 * room, np.inf)), 1e-3 * sizes)
        units[units == 0] = 1.0
        self.costs, self.lows = polytope.costs / units[:, None, None], lows / units
        self.totals = np.append(np.minimum(room, 2 * spreads.clip(0) + units) / units, 1.0)
        self.slacks = [_Column(entries) for entries in np.eye(count, count + 1)]
        self.basis = [*self.slacks, self._column(least[0])]
        self._become_feasible()

    def solve(self, loss: Table) -> tuple[float, Table]:
        """The least of <loss, x>, and that x."""
        weights = self._optimise(loss, None)
        x = sum(weight * column.x for weight, column in zip(weights, self.basis, strict=True) if column.x.size)
        return float(np.vdot(x, loss)), np.asarray(x)

    def _best(self, loss: Table) -> Table:
        return self.mdp.occupancy(plan(self.mdp, loss).policy)

    def _column(self, x: Table) -> _Column:
        return _Column(np.append(np.tensordot(self.costs, x, 2) - self.lows, 1.0), x)

    def _inverse(self) -> Table:
        return np.linalg.inv(np.transpose([column.entries for column in self.basis]))

    def _become_feasible(self) -> None:
        """Bring down the amount by which every budget may be exceeded, to 0."""
        shortfalls = (self.basis[-1].entries - self.totals)[:-1]
        if shortfalls.max() <= 0:
            return
        self.basis[shortfalls.argmax()] = excess = _Column(np.append(-np.ones(len(shortfalls)), 0.0))
        weights = self._optimise(np.zeros(self.costs.shape[1:]), excess)
        for at in (at for at, column in enumerate(self.basis) if column is excess):
            if weights[at] > 1e3 * _FEASIBLE:
                raise ValueError("no policy keeps all the budgets at once, though each alone can be kept")
            self.totals[:-1] += weights[at]
            self.basis[at] = self.slacks[np.abs(self._inverse()[at, :-1]).argmax()]

    def _optimise(self, loss: Table, excess: _Column | None) -> Vector:
        """Pivot until no column lowers the loss, plus the weight of `excess`. Returns the basis' weights."""
        for _ in range(_PIVOTS_PER_ROW * len(self.basis)):
            self.basis.sort(key=lambda column: column.entries.tolist())  # the same basis then gives the same bits
            inverse = self._inverse()
            weights = inverse @ self.totals
            weights[weights < 1e-15] = 0.0
            values = np.array([np.vdot(each.x, loss) if each.x.size else each is excess for each in self.basis], float)
            entering = self._entering(
                loss, values @ inverse, 1e-14 * np.abs(values).max() * np.abs(inverse).sum(axis=0).max()
            )
            if entering is None:
                return weights
            direction = inverse @ entering.entries
            blocking = np.flatnonzero(direction > 1e-11 * np.abs(direction).max())
            # Among the columns that run out together, the one with the largest pivot leaves.
            longest = ((weights[blocking] + 1e-15) / direction[blocking]).min()
            blocking = blocking[weights[blocking] / direction[blocking] <= longest]
            self.basis[blocking[direction[blocking].argmax()]] = entering
        raise SolverError("the search for the best policy within the budgets has not ended")

    def _entering(self, loss: Table, duals: Vector, error: float) -> _Column | None:
        """A column whose reduced cost is negative beyond rounding."""
        if duals[:-1].max() > error:
            return self.slacks[duals[:-1].argmax()]
        column = self._column(self._best(loss - np.tensordot(duals[:-1], self.costs, 1)))
        rounding = 1e-14 * np.vdot(column.x, abs(loss)) + error * abs(column.entries).sum()
        rounding += 1e-15 * np.vdot(duals[:-1], -abs(self.lows))
        return column if np.vdot(column.x, loss) - duals @ column.entries < -rounding else None
