"""The equations of a Newton step that span many states: budgets, the long run's total, and clusters' balances."""

from typing import TYPE_CHECKING

import numpy as np

from occupancy.jit import Flags, Table, Vector
from occupancy.verifying.optimality.residuals import overruns

if TYPE_CHECKING:
    from occupancy.verifying.optimality.step import Linearisation

# A budget is taken to be met if it is missed by no more than the rounding of its terms, and to bind within `_TIGHT`.
_ROUNDING, _TIGHT = 4e-16, 1e-7
# Budgets may repeat, or be constant. So their Schur complement gets this share of its diagonal, and this much more.
_RELATIVE_RIDGE, _RIDGE = 1e-13, 1e-22
_TINY = 1e-305
# Block pivoting is quick, and after so many rounds pivoting on one budget at a time cannot cycle.
_BLOCK_ROUNDS = 3


class Border:
    """<costs[k], x> is at most limits[k] for the first `n_budgets`, and equal to it for the others.

    Each equation is relative to the size of its terms. A direction is one vector: the relative changes of the rows'
    flows, then the changes of the values, then those of the border's prices.
    """

    def __init__(self, linear: "Linearisation", costs: Table, limits: Vector, n_budgets: int) -> None:
        x, self.count = linear.point.x, n_budgets
        self.totals = np.maximum(np.abs(costs) @ x, _TINY)
        self.weights = costs * x / self.totals[:, None]
        overruns(costs, x, limits, missed := np.empty(len(costs)))
        self.missed = missed / self.totals
        self.units = 1 / np.maximum(self.weights * costs @ linear.inverse_curvature, _TINY)
        directions = np.hstack([*linear.respond(linear.descent(costs * self.units[:, None]), 0.0), np.diag(self.units)])
        self.of_equalities = directions[n_budgets:]
        self.equality_effects = self._schur_complement(linear, self.of_equalities, slice(n_budgets, None))
        self.of_budgets = self.meet_equalities(directions[:n_budgets], 0.0)
        self.budget_effects = self._schur_complement(linear, self.of_budgets, slice(n_budgets))

    def _schur_complement(self, linear: "Linearisation", directions: Table, which: slice) -> Table:
        """How far each direction lowers each total: a sum of squares, where the plain difference would cancel."""
        if not len(directions):
            return directions[:, :0]
        changes = directions[:, : len(linear.matrix.flow)]
        effects = (changes * linear.matrix.flow / self.totals[which, None]) @ linear.cost_changes(changes).T
        effects /= self.units[which, None]
        effects.flat[:: len(effects) + 1] += _RELATIVE_RIDGE * np.abs(effects.diagonal()) + _RIDGE
        return effects

    def _excess(self, directions: Table, present: float) -> Table:
        return present * self.missed + directions[..., : self.weights.shape[1]] @ self.weights.T

    def meet_equalities(self, directions: Table, present: float = 1.0) -> Table:
        """Add to each what makes the equalities hold. With `present` at 0, x is taken to meet them already."""
        for _ in range(2 if len(self.of_equalities) and len(directions) else 0):  # the second takes out rounding
            amounts = np.linalg.solve(self.equality_effects, self._excess(directions, present).T[self.count :])
            directions = directions + amounts.T @ self.of_equalities
        return directions

    def meet_budgets(self, direction: Vector, prices: Vector, only_tight: bool) -> tuple[Vector, Flags, float]:
        """Add what meets the budgets with no price below 0. Also gives the prices at 0, and the error removed."""
        excess, effects = self._excess(direction, 1.0)[: self.count], self.budget_effects
        excess -= excess.clip(-_ROUNDING, _ROUNDING)
        if only_tight:
            excess[self.missed[: self.count] < -_TIGHT] = -np.inf
        least, is_idle = -prices / self.units[: self.count], prices == 0
        for attempt in range(20 + 20 * self.count):
            amounts, binds = np.where(is_idle, least, 0.0), (~is_idle).nonzero()[0]
            if len(binds):
                amounts[binds] = np.linalg.solve(effects[binds][:, binds], (excess - effects @ amounts)[binds])
            wrong = np.where(is_idle, excess > effects @ amounts, amounts < least).nonzero()[0]
            if not len(wrong):
                break
            is_idle[wrong if attempt < _BLOCK_ROUNDS else wrong[0]] ^= True
        return direction + amounts @ self.of_budgets, is_idle, float(np.abs(effects @ amounts).max())
