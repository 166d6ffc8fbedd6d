"""`gradients`: the derivatives of a linear function of the solution, by one linear solve."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import TooLargeError
from occupancy.jit import Table, Vector
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.problem import Problem, Solution, dense_tables
from occupancy.polytope.slopes import changes_of_terms, entry_derivatives
from occupancy.solvers import settings
from occupancy.solvers.engine import Sensitivity
from occupancy.solvers.single import solve_newton
from occupancy.solvers.solve import checked_guess


@dataclass(frozen=True, eq=False)
class Gradients:
    """The derivatives of <weights, x>, each shaped like the input that it is named after.

    The optimality conditions are symmetric, so all follow from how the solution answers a loss of `weights`.
    """

    loss: Table
    budgets: Vector
    _problem: Problem = field(repr=False)
    _solution: Solution = field(repr=False)
    _change: Sensitivity = field(repr=False)

    @functools.cached_property
    def eta(self) -> Any:
        """A number, or a table if the problem has a rate for each pair."""
        problem, change = self._problem, self._change
        on_entries = (self._q, change.q) if problem.is_on_transitions else (None, None)
        point, moved = (self._solution.x, on_entries[0]), (change.x, on_entries[1])
        table = -changes_of_terms(problem.polytope, problem.pieces(), point, moved) / problem.eta
        if np.ndim(problem.eta):
            return table
        # One rate only scales the loss, which gives a second sum. The one with the smaller terms cancels less.
        terms = (change.x * problem.loss).ravel() / problem.eta
        if problem.entry_loss is not None:
            terms = np.append(terms, change.q * problem.entry_loss / problem.eta)
        return float(min(table, terms, key=lambda each: np.abs(each).sum()).sum())

    @property
    def transition_loss(self) -> list[Any] | None:
        """Dense tables, if the problem is on transitions."""
        return dense_tables(self._problem.polytope, self._change.q) if self._problem.is_on_transitions else None

    @functools.cached_property
    def transitions(self) -> Any:
        """Dense tables, one for each layer but the last; one (S, A, S) table for a stationary model.

        Over an `L1Set` they are for its centre, and over a `ConfidenceSet` they are a pair: for lower and upper.
        """
        polytope, layout = self._problem.polytope, self._problem.polytope.layout
        widths = np.array(layout.widths * (2 - polytope.is_layered))
        if layout.n_actions * int(widths[:-1] @ widths[1:]) > settings.MOST_DENSE:
            raise TooLargeError(f"dense tables would have over {settings.MOST_DENSE:,} entries; use gradients.entries")
        if isinstance(self.entries, tuple):
            return tuple(dense_tables(polytope, side) for side in self.entries)
        if not polytope.is_known or self._problem.is_on_transitions:
            return dense_tables(polytope, self.entries)
        # A transition that cannot happen yet has a derivative too, unless it would open a new state.
        x, (dx, rises, *_), values = self._solution.x, self._change, self._values
        means, tables = self._row_means(self._through_values(), polytope.entries.upper).reshape(x.shape), []
        is_open = polytope.reachable if polytope.goal is None else polytope.reachable | polytope.goal
        for layer in range(len(widths) - 1):
            here, ahead = (slice(*layout.offsets[h : h + 2]) for h in (layer, layer + polytope.is_layered))
            raw = polytope.discount * (dx[here, :, None] * values[ahead] + x[here, :, None] * rises[ahead])
            tables.append((raw - means[here, :, None]) * is_open[ahead])
        return tables if polytope.is_layered else tables[0]

    @functools.cached_property
    def entries(self) -> Any:
        """`transitions` as vectors over the polytope's `entries`, for models too large for dense tables."""
        polytope = self._problem.polytope
        if polytope.is_known:
            raw, p = self._through_values(), polytope.entries.upper
            if self._problem.is_on_transitions:
                slope, bend = entry_derivatives(polytope, self._problem.pieces(), self._q)
                raw = raw + self._change.x.ravel()[polytope.entries.pair] * (self._problem.entry_loss + slope + bend)
            return raw - self._row_means(raw, p)[polytope.entries.pair]
        return self._of_set()

    @functools.cached_property
    def _values(self) -> Vector:
        return np.nan_to_num(np.asarray(self._solution.values))

    @property
    def _q(self) -> Vector:
        entries, q = self._problem.polytope.entries, self._solution.q
        return self._solution.x.ravel()[entries.pair] * entries.upper if q is None else q

    def _through_values(self) -> Vector:
        polytope, solution, change = self._problem.polytope, self._solution, self._change
        (pair, successor, _, _), values = polytope.entries, self._values
        moved = change.x.ravel()[pair] * values[successor] + solution.x.ravel()[pair] * change.values[successor]
        return polytope.discount * moved

    def _row_means(self, numbers: Vector, weights: Any) -> Vector:
        pair, size = self._problem.polytope.entries.pair, self.loss.size
        return np.bincount(pair, numbers * weights, size) / np.maximum(np.bincount(pair, weights, size), 1e-300)

    def _of_set(self) -> Any:
        """A bound's multiplier is how much more its entry costs than those that are free to take its mass."""
        problem, polytope, q = self._problem, self._problem.polytope, self._q
        pair, successor, lower, upper = polytope.entries
        x, dx = self._solution.x.ravel()[pair], self._change.x.ravel()[pair]
        slope, bend = entry_derivatives(polytope, problem.pieces(), q)
        extra = slope + (0 if problem.entry_loss is None else problem.entry_loss)
        cost, p = self._values[successor] + extra, q / np.maximum(x, 1e-300)
        raw = self._through_values() + dx * extra
        if problem.is_on_transitions:
            raw += bend * self._change.q / np.maximum(p, 1e-300)

        def at_extreme(chosen: Any, sign: float, is_inside: Any) -> Vector:
            """For each entry, `raw` at its row's chosen entry of the highest sign * cost, or its own if none is.

            One that is inside its bounds comes first: its cost is the highest, but others may tie with it.
            """
            order = np.lexsort((sign * cost, is_inside, chosen, pair))
            best = order[np.searchsorted(pair, pair, "right") - 1]
            return np.where(chosen[best], raw[best], raw)

        if not isinstance(polytope.model, L1Set):
            is_low, is_high = p <= lower * (1 + settings.ON_BOUND), p >= upper * (1 - settings.ON_BOUND)
            is_fixed = np.bincount(pair, ~is_low)[pair] == 0
            marginal = np.where(is_fixed, 0.0, raw - at_extreme(~is_low, 1.0, ~is_high))
            return marginal * (is_low & (lower > 0) & ~is_high), marginal * (is_high & (upper < 1))
        centre = polytope.model.centre_values
        is_filled, is_drained = p > centre * (1 + settings.ON_BOUND), p < centre * (1 - settings.ON_BOUND)
        donor = at_extreme(is_drained, -1.0, p > centre * settings.ON_BOUND)
        taker = at_extreme(is_filled, 1.0, is_filled)
        clipped = np.where(is_drained, donor, np.where(is_filled, taker, raw))
        moved = np.bincount(pair, np.abs(p - centre), self.loss.size)
        is_tight = moved >= polytope.model.radius.ravel() * (1 - settings.ON_BOUND)
        return (clipped - self._row_means(clipped, centre)[pair]) * is_tight[pair]


def gradients(problem: Problem, solution: Solution | ArrayLike, weights: ArrayLike) -> Gradients:
    """The derivatives of <weights, x> at the problem's exact solution, with respect to its inputs.

    `solution` only saves finding that again. At a kink, where a budget or a bound just binds or two values just
    tie, the derivatives are those of one side.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"expected a Problem, not {type(problem).__name__}")
    table, guess = problem.polytope.layout.table("weights", weights), checked_guess(problem, solution)
    exact, change = solve_newton(problem, guess, settings.MAX_ITERATIONS, False, table)
    assert change is not None
    return Gradients(change.x.copy(), 0.0 - change.prices, problem, exact, change)
