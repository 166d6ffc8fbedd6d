"""The optimum that is next to a claim, by Newton's method from that claim."""

from typing import Any, NamedTuple

import numpy as np

from occupancy.jit import Table, Vector, kernel
from occupancy.polytope.problem import Problem
from occupancy.verifying.optimality.derivatives import NEGLIGIBLE
from occupancy.verifying.optimality.linear import Undecided
from occupancy.verifying.optimality.point import LEAST_POSITIVE, LIGHT, LIGHT_DAMPING, Point, largest_visible
from occupancy.verifying.optimality.proximal import ACCURACY, first_rows, move_rows, solve_with_rows
from occupancy.verifying.optimality.step import Linearisation
from occupancy.verifying.optimality.zero_mass import detached_classes, dual_violations, fit_empty_states, fit_in_turn

_MOST_STEPS, _MOST_ROUNDS, _MOST_REFINEMENTS = 40, 120, 13
# No step is wanted more finely than `_FINEST`. After one as short as `_SHORT`, the next would be lost in rounding.
_FINEST, _SHORT = 1e-14, 1e-7
# A damping of this share of the curvature shortens Newton's steps, so that one short step proves little.
_DAMPED = 1e-6
# The objective has settled once no entry grows by `_SMALL`, and this share of the mass moves.
_SMALL, _SETTLED = 1e-3, 1e-9
# A claim with an entry that is off by this much is wrong, however much further the entry has to go.
_ALL_WRONG = 0.99
# The scale of the rows' first proximal steps. From a claimed q they can be long.
_FROM_X, _FROM_Q = 3.0, 1e3


class Refinement(NamedTuple):
    """The best point found, and how far its x may still be from the optimum: relative, and in the objective.

    `errors` are those that the distance to x does not show, as that of a pair that should have mass and has none.
    """

    point: Point
    uncertainty: float
    objective_uncertainty: float
    errors: Table

    @property
    def x(self) -> Table:
        return self.point.table

    @property
    def q(self) -> Vector | None:
        return None if self.point.polytope.is_known else self.x.ravel()[self.point.pair] * self.point.rows.p


def refine(problem: Problem, x: Table, q: Any, perturbation: int = 0, damping: float = LIGHT_DAMPING) -> Refinement:
    """From an x that is finite, non-negative and 0 off the support. q is used over a confidence set only.

    A `perturbation` other than 0 rounds the budgets and the set's bounds in a way of its own, and its negative in the
    opposite way.
    """
    polytope, p, scale = problem.polytope, None, _FROM_X if q is None else _FROM_Q
    if not polytope.is_known:
        pair, p = polytope.entries.pair, polytope.entries.lower
        if q is not None:
            p = np.where(np.minimum(x.ravel()[pair], q) > LEAST_POSITIVE, q / np.bincount(pair, q, x.size)[pair], 0.0)
    point = Point(problem, x, p, perturbation, damping)
    try:
        if point.local.coupling is not None and not point.mass_bend[polytope.reachable].all():
            point.holds_masses = point.rows_move or (polytope.kind == "long-run" and detached_classes(point).max() >= 0)
        if point.holds_masses:
            point.move_to(point.table)
        uncertainties = _descend(point, _first_multipliers(point, q is not None, scale), scale)
        errors = dual_violations(point)
        if point.holds_masses and point.rows_move and uncertainties[0] < _SHORT:
            # The proximal term has chosen the rows. Without it, errors add up along the layers as they really do.
            point.holds_masses = point.rows_move = point.prices_move = False
            point.move_to(point.table)
            uncertainties = max(uncertainties, _descend(point, None, scale))
    except (Undecided, np.linalg.LinAlgError):
        uncertainties, errors = (np.inf, np.inf), np.zeros(x.shape)
    if len(point.empty_states):
        # Proximal steps leave a trace on an empty state that ties with others, if its mass has no curvature.
        least = np.where((point.mass_bend > 0) | polytope.is_known, NEGLIGIBLE, LIGHT)
        is_fed = ~(point.imbalances() <= least) & ~point.has_mass
        errors[polytope.support & is_fed[:, None]] = 1.0
    return Refinement(point, *uncertainties, errors)


def _first_multipliers(point: Point, has_rows: bool, scale: float) -> Linearisation | None:
    """Fit values and prices to the claim. Returns the linearisation that this took, if the next step can use it."""
    states = point.polytope.reachable.nonzero()[0]
    if point.rows_move:
        first_rows(point, has_rows, scale)
        if has_rows and point.n_budgets:  # no sweep finds the prices, and until they are found the rows must not move
            fit_in_turn(point, states, point.x == 0)
            _solve(point, Linearisation(point), closing_gaps=True, only_tight=True)
        if has_rows:
            fit_in_turn(point, states, True)
        return None
    linear = Linearisation(point)
    if point.polytope.is_layered:
        fit_in_turn(point, states)
    elif point.n_budgets:  # or the prices would answer the rounding of values that are far off
        _solve(point, linear, prices_move=False)
    if point.n_budgets:
        _solve(point, linear, only_tight=True)
    return linear


def _solve(point: Point, linear: Linearisation, **options: bool) -> tuple[Vector, float]:
    """Iterative refinement of one linear solve, until the digits that large multipliers cost are back."""
    last = None
    for _ in range(_MOST_REFINEMENTS):
        change, _, _, _, induced = linear.step(**options)
        fit_empty_states(point)
        length = largest_visible(change, point.x)
        if last is None:
            uncertainty = linear.relative_rounding * (length + largest_visible(induced, point.x))
        else:
            uncertainty = largest_visible(change - last, point.x)
        if uncertainty <= max(ACCURACY * length, _FINEST) < np.inf:
            break
        last = change
    return change, uncertainty


@kernel
def _advance(x: Vector, change: Vector, curvature: Vector, out: Vector) -> tuple[float, bool]:
    """Set `out` to x after a step that keeps it positive. Returns Newton's decrement, and whether x has settled."""
    decrement, moving, total, grows = 0.0, 0.0, 0.0, False
    for at in range(len(x)):
        if x[at] > 0:
            own = change[at]
            out[at] = max(x[at] * (1 + own if own > -0.5 else 1 / (1 - 2 * own)), LEAST_POSITIVE)
            decrement += x[at] * own**2 * curvature[at]
            moving, total = moving + x[at] * abs(own), total + x[at]
            grows |= x[at] * (own - _SMALL) > NEGLIGIBLE / 100
    return decrement, moving <= _SETTLED * total and not grows


def _is_damped(point: Point) -> bool:
    is_held = (point.mass_bend == 0) & point.holds_masses
    return bool((point.damping > _DAMPED * point.mass_curvature)[point.has_mass & ~is_held].any())


def _descend(point: Point, linear: Linearisation | None, scale: float) -> tuple[float, float]:
    """Take Newton's steps until they are short. Returns the uncertainties of x and of the objective."""
    claim, rounds_left = point.x, _MOST_ROUNDS
    for _ in range(_MOST_STEPS):
        if point.rows_move:
            change, uncertainty, linear, rounds = solve_with_rows(point, scale, rounds_left)
            rounds_left -= rounds
        else:
            change, uncertainty = _solve(point, linear := linear or Linearisation(point))
        length, table = largest_visible(change, point.x), np.zeros(point.table.shape)
        if not length + uncertainty < np.inf:
            raise Undecided
        decrement, is_settled = _advance(point.x, change, linear.curvature, table.ravel())
        is_settled &= uncertainty < _SMALL
        if point.rows_move:
            length = max(length, move_rows(point, linear, change))
        is_damped = point.local.coupling is not None and _is_damped(point)
        is_done = length <= _SHORT and not is_damped
        moved = 0.0 if is_done else largest_visible(table.ravel() / claim - 1, claim)
        is_done |= length <= max(ACCURACY * min(moved, _SHORT), 10 * _FINEST)
        if is_done or rounds_left <= 0 or (is_settled and moved > _ALL_WRONG and not point.is_perturbed):
            point.table = table
            left = length**2 if is_done and not is_damped else length
            return uncertainty + left, decrement if is_done or is_settled else np.inf
        point.move_to(table)
        linear = None
        if point.rows_move:
            point.rows.p[:] = point.rows.origin
    return uncertainty + length, decrement if is_settled else np.inf
