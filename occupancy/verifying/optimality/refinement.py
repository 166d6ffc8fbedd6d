"""The optimum that is next to a claim, by Newton's method from that claim."""

from typing import Any, NamedTuple

import numpy as np

from occupancy.jit import Table, Vector
from occupancy.polytope.problem import Problem
from occupancy.verifying.optimality.dark import attractions, fit_dark, fit_layers, islands
from occupancy.verifying.optimality.derivatives import NEGLIGIBLE
from occupancy.verifying.optimality.linear import Undecided
from occupancy.verifying.optimality.point import LEAST_LIT, Point, largest_visible
from occupancy.verifying.optimality.residuals import add_scaled
from occupancy.verifying.optimality.rows import adopt, respond_all
from occupancy.verifying.optimality.step import Linearisation, Step

_MOST_STEPS, _MOST_ROUNDS = 40, 120
# A step is wanted to this share of its size, and never more finely than rounding allows.
_ACCURACY, _FINEST, _FINEST_WITH_ROWS = 0.01, 1e-14, 1e-12
# After a step this short, the next one would be lost in rounding.
_SHORT = 1e-7


class Refinement(NamedTuple):
    """The best x and rows found, and how far x may still be from the optimum: relative, and in the objective.

    `errors` are those that the distance to x does not show, as that of a pair that should have mass and has none.
    """

    x: Table
    p: Vector
    doubt: float
    objective_doubt: float
    errors: Table


def refine(problem: Problem, x: Table, q: Vector | None, nudge: int = 0) -> Refinement:
    """From an x that is finite, non-negative and 0 off the support. q is used over a confidence set only.

    A `nudge` other than 0 rounds the budgets and the set's bounds in a way of its own; its negative does the opposite.
    """
    polytope, p = problem.polytope, None
    if not polytope.is_known:
        pair, p = polytope.entries.pair, polytope.entries.lower
        if q is not None:
            p = np.where((x.ravel()[pair] > LEAST_LIT) & (q > LEAST_LIT), q / np.bincount(pair, q, x.size)[pair], 0.0)
    point = Point(problem, x, p, nudge, looseness=3.0 if q is None else 1e3)
    try:
        point.is_anchored = point.is_flat.any() and (
            point.rows_move or (polytope.kind == "long-run" and islands(point).max() >= 0)
        )
        if point.is_anchored:
            point.move_to(point.table)
        _first_multipliers(point, has_rows=q is not None)
        doubts = _descend(point)
        errors = attractions(point)
        if point.is_anchored and point.rows_move and doubts[0] < _SHORT:
            # The anchor has chosen the rows. Without it, errors add up along the layers as they really do.
            point.is_anchored = point.rows_move = point.prices_move = False
            point.move_to(point.table)
            doubts = max(doubts, _descend(point))
    except (Undecided, np.linalg.LinAlgError):
        doubts, errors = (np.inf, np.inf), np.zeros(x.shape)
    if len(point.dark_states):
        is_fed = ~(point.imbalances() <= NEGLIGIBLE) & ~point.is_lit
        errors[polytope.support & is_fed[:, None]] = 1.0
    return Refinement(point.table, point.rows.p, *doubts, errors)


def _capacities(point: Point) -> Vector:
    """Each entry's successor's mass over its pair's, which its probability cannot exceed."""
    return np.maximum(point.masses, NEGLIGIBLE)[point.successor] / point.x[point.pair]


def _loosen(point: Point, looseness: float) -> None:
    """Where the objective is linear in a row, a proximal term keeps it near its origin.

    At a looseness of 1, a row gives way about as much as its successors' masses do.
    """
    if not point.rows.is_curved:
        capacities = _capacities(point)
        shares = np.minimum(looseness * np.minimum(capacities, 1), 1e6 * capacities)
        point.soften(shares / point.stiffness[point.successor])


def _first_multipliers(point: Point, has_rows: bool) -> None:
    rows, states = point.rows, np.flatnonzero(point.polytope.reachable)
    if not point.rows_move:
        if point.polytope.is_layered:
            fit_layers(point, states, np.zeros(len(point.x), bool))
        elif point.n_budgets:  # or the prices would answer the rounding of values that are far off
            _solve_as_it_stands(point, Linearisation(point), prices_move=False)
        if point.n_budgets:
            _solve_as_it_stands(point, Linearisation(point), only_tight=True)
    elif has_rows:
        _loosen(point, point.looseness)
        margins: Any = 1e-12 * (rows.origin if rows.is_curved else np.minimum(_capacities(point), 1))
        adopt(rows, point.lit_pairs, margins)
        if point.n_budgets:  # no sweep finds the prices, and until they are found the rows must not move
            fit_layers(point, states, point.polytope.support.ravel() & (point.x == 0))
            _solve_as_it_stands(point, Linearisation(point), closing_ties=True, only_tight=True)
        fit_layers(point, states, point.polytope.support.flatten())
    else:
        _loosen(point, 1e6)
        fit_layers(point, states, point.polytope.support.flatten())
        rows.origin[:] = rows.p
        adopt(rows, point.lit_pairs, np.where(rows.p > _capacities(point), 1e-15, 0.0))
        rows.origin[:] = rows.p


def _solve_as_it_stands(point: Point, linear: Linearisation, **options: bool) -> tuple[Vector, float]:
    """Repeat one linear solve until the digits that large multipliers cost are back."""
    change, doubt = np.full(len(point.x), np.inf), np.inf
    for _ in range(12):
        change, last = linear.step(**options).change, change
        fit_dark(point)
        doubt = largest_visible(change - last, point.x)
        if doubt <= max(_ACCURACY * largest_visible(change, point.x), _FINEST) < np.inf:
            break
    return change, doubt


def _solve_with_rows(point: Point, most_rounds: int) -> tuple[Vector, float, Linearisation, int]:
    """Newton's method on the multipliers, while the rows find out which of their entries are free."""
    rows, looseness, rounds = point.rows, point.looseness, 0
    _loosen(point, looseness)
    respond_all(rows, point.lit_pairs)
    linear = Linearisation(point)
    while True:
        ties, step, rounds = _tie_error(point), linear.step(), rounds + 1
        doubt, wanted = (
            max(ties, step.residual),
            max(_ACCURACY * largest_visible(step.change, point.x), _FINEST_WITH_ROWS),
        )
        fit_dark(point)
        if not np.inf > doubt > wanted or rounds >= most_rounds:
            return step.change, doubt, linear, rounds
        is_solved = _follow(point, linear, step)
        if (is_solved or step.residual < 0.1 * ties) and _tie_error(point) > wanted:
            rows.origin[:], looseness, is_solved = rows.p, min(30 * looseness, 1e13), False
            _loosen(point, looseness)
            respond_all(rows, point.lit_pairs)
        linear = linear if is_solved else Linearisation(point)


def _follow(point: Point, linear: Linearisation, step: Step) -> bool:
    """Let the rows answer a step, and shorten it if they make it overshoot. Returns whether no entry changed sides."""
    rows, p, leaders = point.rows, point.rows.p.copy(), point.rows.leader.copy()
    respond_all(rows, point.lit_pairs)
    if np.array_equal(leaders, rows.leader):
        return True
    # The dual's slope along the step. What has settled is left out, or its rounding would hide the light states.
    (own, of_rows), n_pairs, capacities = linear.work(step), len(point.x), np.minimum(_capacities(point), 1)
    own, weights = (
        own.sum(where=np.abs(step.gains[:n_pairs]) > 1e-13),
        point.x[point.pair] * step.values[point.successor],
    )
    is_moving = np.bincount(point.pair, np.abs(rows.p - p) > 1e-13 * capacities, n_pairs) > 0
    is_moving |= of_rows > 1e-26 * point.x * linear.curvature
    weights, first = weights * is_moving[point.pair], own + of_rows.sum(where=is_moving)
    low, high, length = (0.0, first), (1.0, 0.0), 1.0
    for _ in range(30):
        slope = first - length * own + weights @ (rows.p - p)
        if not abs(slope) > 0.2 * first or (length == 1 and slope > 0):
            break
        low, high = ((length, slope), high) if slope > 0 else (low, (length, slope))
        share = min(max(low[1] / (low[1] - high[1]), 0.1), 0.9)
        change = low[0] + share * (high[0] - low[0]) - length
        length += change
        add_scaled(rows.values, change, step.values)
        add_scaled(point.prices, change, step.prices)
        point.reload()
        fit_dark(point)
        respond_all(rows, point.lit_pairs)
    return False


def _tie_error(point: Point) -> float:
    """The proximal term's largest pull, in units of the successor's stiffness."""
    rows = point.rows
    if rows.is_curved:
        return 0.0
    return largest_visible(
        (rows.p - rows.origin) / rows.softness / point.stiffness[point.successor], point.x[point.pair]
    )


def _descend(point: Point) -> tuple[float, float]:
    """Take Newton's steps until they are short. Returns the doubts about x and about the objective."""
    rows, claim, rounds_left = point.rows, point.x, _MOST_ROUNDS
    for _ in range(_MOST_STEPS):
        if point.rows_move:
            change, doubt, linear, rounds = _solve_with_rows(point, rounds_left)
            rounds_left -= rounds
        else:
            linear = Linearisation(point)
            change, doubt = _solve_as_it_stands(point, linear)
        x, length, growth = point.x, largest_visible(change, point.x), largest_visible(np.maximum(change, 0), point.x)
        if not np.isfinite([length, doubt]).all():
            raise Undecided
        decrement = float((x * change**2 * linear.curvature).sum(where=x > 0))
        factors = np.where(change > -0.5, 1 + change, 1 / (1 - 2 * change))
        table = np.where(x > 0, np.maximum(x * factors, LEAST_LIT), 0.0).reshape(point.table.shape)
        if point.rows_move:
            length = max(length, _move_rows(point, linear, change))
        moved = largest_visible(table.ravel() / claim - 1, claim)
        # Curvature that was added to Newton's matrix shortens its steps, so that one short step proves little.
        is_damped = (point.added_radial > 1e-6 * point.stiffness)[
            point.is_lit & ~(point.is_flat & point.is_anchored)
        ].any()
        is_done = length <= (max(_ACCURACY * min(moved, _SHORT), 10 * _FINEST) if is_damped else _SHORT)
        is_settled = growth < 1e-3 and x @ np.abs(change) <= 1e-9 * x.sum() and doubt < 1e-3
        if is_done or rounds_left <= 0 or (is_settled and moved > 0.99):
            point.table = table
            return doubt + length * (
                length if is_done and not is_damped else 1
            ), decrement if is_done or is_settled else np.inf
        point.move_to(table)
        if point.rows_move:
            rows.p[:] = rows.origin
    return doubt + length, decrement if is_settled else np.inf


def _move_rows(point: Point, linear: Linearisation, change: Vector) -> float:
    """Make the rows after the step the new origin. Returns their largest relative change, if the problem has one q."""
    rows = point.rows
    if not rows.is_curved:
        rows.origin[:] = rows.p
        return 0.0
    respond_all(rows, point.lit_pairs)
    mass = point.x[point.pair]
    p = np.maximum(rows.p + (linear.effective - rows.p) * np.clip(change, -0.5, 0.5)[point.pair], rows.origin / 10)
    p = np.where(mass * p > LEAST_LIT, p, 0.0)
    length = largest_visible(1 - rows.origin / p, mass * p)
    rows.origin[:] = rows.p[:] = p
    return length
