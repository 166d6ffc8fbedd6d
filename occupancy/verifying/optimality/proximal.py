"""The rows of a confidence set, by the proximal point method: a term that keeps a row near its origin, ever weaker."""

from typing import Any

import numpy as np

from occupancy.jit import Vector
from occupancy.verifying.optimality.derivatives import NEGLIGIBLE
from occupancy.verifying.optimality.point import LEAST_POSITIVE, Point, largest_visible
from occupancy.verifying.optimality.residuals import add_scaled
from occupancy.verifying.optimality.rows import ROUNDING, adopt, respond_all
from occupancy.verifying.optimality.step import Linearisation, Step
from occupancy.verifying.optimality.zero_mass import fit_empty_states, fit_in_turn

# A step is wanted to this share of its size, and never more finely than the rounding of its rounds allows.
ACCURACY, _FINEST = 0.01, 1e-12
# The scale of the steps grows by this factor, up to a limit, once the residual is this share of the term's slope.
_GROWTH, _LARGEST_SCALE, _NEARLY_SOLVED = 30.0, 1e13, 0.1
# At this scale an entry moves as far as it can matter to a light successor.
_GREEDY = 1e6
# Relative changes below this are rounding.
_NOISE = 1e-13
# The line search ends once the dual's slope is this share of its first. It keeps a share of its interval at each end.
_MOST_TRIALS, _FLAT, _SAFEGUARD = 30, 0.2, 0.1


def _capacities(point: Point) -> Vector:
    """Each entry's successor's mass over its pair's, which its probability cannot exceed."""
    return np.maximum(point.masses, NEGLIGIBLE)[point.successor] / point.x[point.pair]


def _set_scale(point: Point, scale: float) -> None:
    """At a scale of 1, a row answers a cost about as much as its successors' masses do."""
    if not point.rows.is_curved:
        capacities = _capacities(point)
        shares = np.minimum(scale * np.minimum(capacities, 1), _GREEDY * capacities)
        point.set_step_sizes(shares / point.mass_curvature[point.successor])


def first_rows(point: Point, are_claimed: bool, scale: float) -> None:
    """Adopt the claimed rows, or else find the best ones and their values by a sweep."""
    rows = point.rows
    _set_scale(point, scale if are_claimed else _GREEDY)
    if are_claimed:
        margins: Any = _FINEST * (rows.origin if rows.is_curved else np.minimum(_capacities(point), 1))
        return adopt(rows, point.positive_pairs, margins)
    fit_in_turn(point, point.polytope.reachable.nonzero()[0], True)
    rows.origin[:] = rows.p
    adopt(rows, point.positive_pairs, np.where(rows.p > _capacities(point), ROUNDING, 0.0))
    rows.origin[:] = rows.p


def solve_with_rows(point: Point, scale: float, most_rounds: int) -> tuple[Vector, float, Linearisation, int]:
    """Newton's method on the multipliers, while the rows find out which of their entries are free.

    Returns x's relative change, its uncertainty, the last linearisation and the number of rounds.
    """
    rows, rounds = point.rows, 0
    _set_scale(point, scale)
    respond_all(rows, point.positive_pairs)
    linear = Linearisation(point)
    while True:
        slope, step, rounds = _proximal_slope(point), linear.step(), rounds + 1
        wanted = max(ACCURACY * largest_visible(step.change, point.x), _FINEST * rounds)
        fit_empty_states(point)
        if not np.inf > max(slope, step.residual) > wanted or rounds >= most_rounds:
            return step.change, max(slope, step.residual), linear, rounds
        is_solved = _line_search(point, linear, step)
        if (is_solved or step.residual < _NEARLY_SOLVED * slope) and _proximal_slope(point) > wanted:
            rows.origin[:], scale, is_solved = rows.p, min(_GROWTH * scale, _LARGEST_SCALE), False
            _set_scale(point, scale)
            respond_all(rows, point.positive_pairs)
        linear = linear if is_solved else Linearisation(point)


def _line_search(point: Point, linear: Linearisation, step: Step) -> bool:
    """Let the rows answer a step, and shorten it if they make it overshoot. Returns whether no entry changed sides."""
    rows, p, basic = point.rows, point.rows.p.copy(), point.rows.basic.copy()
    respond_all(rows, point.positive_pairs)
    if np.array_equal(basic, rows.basic):
        return True
    # The dual's slope along the step. What has settled is left out, or its rounding would hide the light states.
    (own, of_rows), n_pairs, capacities = linear.dual_curvature(step), len(point.x), np.minimum(_capacities(point), 1)
    own = own.sum(where=np.abs(step.induced[:n_pairs]) > _NOISE)
    is_moving = np.bincount(point.pair, np.abs(rows.p - p) > _NOISE * capacities, n_pairs) > 0
    is_moving |= of_rows > _NOISE**2 * point.x * linear.curvature
    weights = (point.x * is_moving)[point.pair] * step.values[point.successor]
    first = own + of_rows.sum(where=is_moving)
    low, high, length = (0.0, first), (1.0, 0.0), 1.0
    for _ in range(_MOST_TRIALS):
        slope = first - length * own + weights @ (rows.p - p)
        if not abs(slope) > _FLAT * first or (length == 1 and slope > 0):
            break
        low, high = ((length, slope), high) if slope > 0 else (low, (length, slope))
        share = min(max(low[1] / (low[1] - high[1]), _SAFEGUARD), 1 - _SAFEGUARD)
        change = low[0] + share * (high[0] - low[0]) - length
        length += change
        add_scaled(rows.values, change, step.values)
        add_scaled(point.prices, change, step.prices)
        point.sum_gradient()
        fit_empty_states(point)
        respond_all(rows, point.positive_pairs)
    return False


def _proximal_slope(point: Point) -> float:
    """The proximal term's largest slope, in units of the curvature along the successor's mass."""
    rows = point.rows
    if rows.is_curved:
        return 0.0
    slopes = (rows.p - rows.origin) / rows.step_size
    return largest_visible(slopes / point.mass_curvature[point.successor], point.x[point.pair])


def move_rows(point: Point, linear: Linearisation, change: Vector) -> float:
    """Make the rows after the step the new origin. Returns their largest relative change, if the problem has one q."""
    rows = point.rows
    if not rows.is_curved:
        rows.origin[:] = rows.p
        return 0.0
    respond_all(rows, point.positive_pairs)
    mass, of_added_mass = point.x[point.pair], linear.matrix.p[: len(rows.p)]
    p = np.maximum(rows.p + (of_added_mass - rows.p) * change.clip(-0.5, 0.5)[point.pair], rows.origin / 10)
    p = np.where(mass * p > LEAST_POSITIVE, p, 0.0)
    length = largest_visible(1 - rows.origin / p, mass * p)
    rows.origin[:] = rows.p[:] = p
    return length
