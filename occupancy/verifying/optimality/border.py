"""The equations of a Newton step that span many states: budgets, the long run's total, and clusters' balances."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from occupancy.jit import Flags, Table, Vector
from occupancy.verifying.optimality.residuals import overrun

if TYPE_CHECKING:
    from occupancy.verifying.optimality.step import Linearisation

# A budget is taken to be met if it is missed by no more than the rounding of its terms.
_ROUNDING = 4e-16
_TIGHT = 1e-7


class Answer(NamedTuple):
    """The gains of the matrices' rows, and the changes of the values and of the border's prices that go with them."""

    gains: Vector
    values: Vector
    prices: Vector

    def plus(self, amounts: Any, others: list["Answer"]) -> "Answer":
        return Answer(*(own + amounts @ np.array(parts) for own, *parts in zip(self, *others, strict=True)))


class Border:
    """<costs[k], x> is at most limits[k] for the first `n_budgets`, and equal to it for the others.

    `linear` answers a reduced loss with balanced flows. Each equation is relative to the size of its terms.
    """

    def __init__(self, linear: "Linearisation", costs: Table, limits: list[float], n_budgets: int) -> None:
        x, self.count = linear.point.x, n_budgets
        self.totals = np.maximum(np.abs(costs) @ x, 1e-305)
        self.weights = costs * x / self.totals[:, None]
        self.missed = np.array([overrun(own, x, limit) for own, limit in zip(costs, limits, strict=True)]) / self.totals
        self.units = 1 / np.maximum((self.weights * costs / linear.curvature).sum(axis=1), 1e-305)
        answers = [Answer(*linear.respond(linear.pressure(unit @ costs), 0.0), unit) for unit in np.diag(self.units)]
        self.of_equalities, equalities, budgets = answers[n_budgets:], slice(n_budgets, None), slice(n_budgets)
        self.equality_effects = self._effects(linear, self.of_equalities, equalities)
        self.of_budgets = [self.meet_equalities(answer, 0.0) for answer in answers[budgets]]
        self.budget_effects = self._effects(linear, self.of_budgets, budgets)

    def _effects(self, linear: "Linearisation", answers: list[Answer], which: slice) -> Table:
        """How far each answer lowers each total: a sum of squares, where the plain difference would cancel."""
        if not answers:
            return np.zeros((0, 0))
        gains, forces = (
            np.array([each.gains for each in answers]),
            np.array([linear.forces(each.gains) for each in answers]),
        )
        effects = (gains * linear.flows / self.totals[which, None]) @ forces.T / self.units[which, None]
        return effects + np.diag(1e-13 * np.abs(np.diag(effects)) + 1e-22)  # budgets may repeat, or be constant

    def _excess(self, answer: Answer, present: float) -> Vector:
        return present * self.missed + self.weights @ answer.gains[: self.weights.shape[1]]

    def meet_equalities(self, answer: Answer, present: float = 1.0) -> Answer:
        """Add what makes the equalities hold. With `present` at 0, x is taken to meet them already."""
        for _ in range(2 * bool(self.of_equalities)):  # the second pass takes out the first one's rounding
            amounts = np.linalg.solve(self.equality_effects, self._excess(answer, present)[self.count :])
            answer = answer.plus(amounts, self.of_equalities)
        return answer

    def meet_budgets(self, answer: Answer, prices: Vector, only_tight: bool) -> tuple[Answer, Flags, float]:
        """Add what meets the budgets with no price below 0. Also gives the prices at 0, and the error removed."""
        excess, effects = self._excess(answer, 1.0)[: self.count], self.budget_effects
        excess -= np.clip(excess, -_ROUNDING, _ROUNDING)
        if only_tight:
            excess[self.missed[: self.count] < -_TIGHT] = -np.inf
        least, is_idle = -prices / self.units[: self.count], prices == 0
        for attempt in range(20 + 20 * self.count):
            amounts, binds = np.where(is_idle, least, 0.0), np.flatnonzero(~is_idle)
            amounts[binds] = np.linalg.solve(effects[binds][:, binds], (excess - effects @ amounts)[binds])
            wrong = np.flatnonzero(np.where(is_idle, excess > effects @ amounts, amounts < least))
            if not len(wrong):
                break
            is_idle[wrong if attempt < 3 else wrong[0]] ^= True  # one at a time cannot cycle
        return answer.plus(amounts, self.of_budgets), is_idle, float(np.abs(effects @ amounts).max())
