"""The least expected loss within K budgets, over any polytope.

It is a linear program whose answer mixes at most K + 1 deterministic policies. The simplex method runs on such
mixtures, and planning without budgets finds the policy that is to enter (Dantzig and Wolfe's column generation).
A mixture keeps every entry's relative precision, which the policy needs where a model mixes slowly.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Indices, Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.mdp.planning import plan
from occupancy.planning.over_sets import by_induction
from occupancy.planning.stationary.plans import best_plan
from occupancy.planning.stationary.total_loss import NoLowerBoundError, least_until_goal
from occupancy.planning.stationary.visits import long_run_visits, total_visits
from occupancy.polytope.polytope import Polytope

_PIVOTS_PER_ROW = 1000
_FEASIBLE = 1e-12  # a budget may be missed by this share of its cost's terms
_ATTAINED = 1e-10  # of the mass of x: how far a policy's visits may be from it
_NO_POLICY = np.zeros((0, 0))


class _Column(NamedTuple):
    """A policy's costs and a 1, with its occupancy `x`; a loop's costs and a 0; or a slack or the excess."""

    entries: Vector
    x: Table = _NO_POLICY


class BudgetedPlanner:
    """Raises ValueError if no policy keeps the budgets. Each `solve` starts from the answer before it."""

    def __init__(self, polytope: Polytope) -> None:
        self.polytope, costs, budgets, count = polytope, polytope.costs, polytope.budgets, len(polytope.budgets)
        # Each cost is counted from its least, in units of its spread, so that no tolerance assumes a unit.
        lows, room, units = np.zeros((3, count))
        for index, (cost, budget) in enumerate(zip(costs, budgets, strict=True)):
            cheapest, has_least = _vertex(polytope, cost)
            cheapest = cheapest if has_least else _vertex(polytope, abs(cost))[0]
            low, size = float(np.vdot(cheapest, cost)), float(np.vdot(cheapest, abs(cost)))
            if has_least and budget < low - _FEASIBLE * size:
                raise ValueError(f"no policy keeps budgets[{index}] = {budget:.10g}; the least cost is {low:.10g}")
            free = max(budget - low, 0.0) if has_least else budget - low
            spread = abs(free)
            if polytope.goal is None:  # before a goal, the dearest policy may take for ever
                spread = max(float(np.vdot(_vertex(polytope, -cost)[0], cost)) - low, 0.0)
            units[index] = max(min(spread, 1e3 * abs(free) or np.inf), 1e-3 * size) or 1.0
            lows[index], room[index] = low, min(free, 2 * spread + units[index])
        self.costs, self.lows, self.totals = costs / units[:, None, None], lows / units, np.append(room / units, 1.0)
        self.slacks = [_Column(entries) for entries in np.eye(count, count + 1)]
        self.basis = [*self.slacks, self._column(abs(costs[0]) if polytope.kind == "goal" else costs[0])]
        self._become_feasible()

    def solve(self, loss: Table) -> tuple[float, Table]:
        """The least of <loss, x>, and that x."""
        weights = self._optimise(loss, None)
        x = sum(weight * column.x for weight, column in zip(weights, self.basis, strict=True) if column.x.size)
        return float(np.vdot(x, loss)), np.asarray(x)

    def _column(self, loss: Table) -> _Column:
        x, is_policy = _vertex(self.polytope, loss)
        return _Column(np.append(np.tensordot(self.costs, x, 2) - is_policy * self.lows, float(is_policy)), x)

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
            if not len(blocking):
                raise ValueError("the total loss has no lower bound: the budgets allow a loop with a negative loss")
            # Among the columns that run out together, the one with the largest pivot leaves.
            longest = ((weights[blocking] + 1e-15) / direction[blocking]).min()
            blocking = blocking[weights[blocking] / direction[blocking] <= longest]
            self.basis[blocking[direction[blocking].argmax()]] = entering
        raise SolverError("the search for the best policy within the budgets has not ended")

    def _entering(self, loss: Table, duals: Vector, error: float) -> _Column | None:
        """A column whose reduced cost is negative beyond rounding."""
        if duals[:-1].max() > error:
            return self.slacks[duals[:-1].argmax()]
        priced = loss - np.tensordot(duals[:-1], self.costs, 1)
        if self.polytope.kind == "goal":  # a loop in the basis is priced at 0, and must not look negative
            priced += 2 * (1e-14 * abs(loss) + error * abs(self.costs).sum(axis=0))
        column = self._column(priced)
        rounding = 1e-14 * np.vdot(column.x, abs(loss)) + error * abs(column.entries).sum()
        rounding += 1e-15 * np.vdot(duals[:-1], -abs(self.lows)) * column.entries[-1]
        return column if np.vdot(column.x, loss) - duals @ column.entries < -rounding else None


def _vertex(polytope: Polytope, loss: Table) -> tuple[Table, bool]:
    """The best occupancy without budgets, and True. Before a goal it may be a loop with a negative loss, and False."""
    model, no_goal = polytope.model, np.zeros(len(loss), bool)
    if polytope.is_layered:
        return (plan if polytope.is_known else by_induction)(model, loss).occupancy, True
    if polytope.goal is None:
        return best_plan(model, loss, polytope.discount if polytope.discount < 1 else None, no_goal).occupancy, True
    try:
        pairs, _ = least_until_goal(Graph(model), loss, polytope.goal, model.initial > 0, polytope.support)
    except NoLowerBoundError as loop:
        start = 1.0 * (np.arange(len(loss)) == loop.state)
        return long_run_visits(model, _deterministic(polytope, loop.pairs), start), False
    return total_visits(model, 1.0, polytope.goal, _deterministic(polytope, pairs)), True


def _deterministic(polytope: Polytope, pairs: Indices) -> Table:
    """The policy that takes these pairs, and is uniform where they are -1."""
    return polytope.layout.policy_of(1.0 * (np.arange(polytope.support.size).reshape(polytope.shape) == pairs[:, None]))


def policy_with(polytope: Polytope, x: Table) -> Table:
    """A policy whose occupancy is x.

    Without a discount, x may hold loops between which its policy never moves. A little of a policy that goes
    everywhere joins them, in the right proportions.
    """
    layout, mdp, goal = polytope.layout, polytope.model, polytope.goal
    if polytope.is_layered or polytope.discount < 1:
        return layout.policy_of(x)
    graph = Graph(mdp)
    if goal is None:
        visits, targets = functools.partial(long_run_visits, mdp), x.sum(axis=1) > 0
    else:
        visits, targets = functools.partial(total_visits, mdp, 1.0, goal), goal
    elsewhere = np.arange(mdp.n_actions) == graph.approach(targets, graph.almost_sure(targets)[1])[:, None]

    def candidates() -> Iterator[Table]:
        yield x
        everywhere = visits(layout.policy_of(1.0 * np.where(polytope.reachable[:, None], polytope.support, elsewhere)))
        yield x + _ATTAINED / 100 * min(1.0, x.sum() / everywhere.sum()) * everywhere

    for mixture in candidates():
        policy = layout.policy_of(np.where(mixture.any(axis=1, keepdims=True), mixture, elsewhere))
        if np.abs(visits(policy) - x).sum() <= _ATTAINED * x.sum():
            return policy
    raise SolverError(
        "the best occupancy within the budgets mixes recurrent classes that no stationary policy was found to "
        "visit in those proportions; give a discount"
    )
