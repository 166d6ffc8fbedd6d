"""Judging a claimed solution from its entries alone.

Newton's method on the optimality conditions, started from the claim, finds the optimum next to it. So the certificate
measures the error itself, and not a residual that a long horizon or a discount near 1 could magnify.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from occupancy.errors import real
from occupancy.jit import Table, Vector
from occupancy.mdp.inputs import numbers
from occupancy.polytope.problem import Problem
from occupancy.verifying.optimality.derivatives import NEGLIGIBLE
from occupancy.verifying.optimality.feasibility import Violations, relative, violations
from occupancy.verifying.optimality.point import HEAVY_DAMPING
from occupancy.verifying.optimality.refinement import Refinement, refine
from occupancy.verifying.optimality.rows import ROUNDING
from occupancy.verifying.optimality.transport import balancing_q

# An entry may be off by `_FORGIVEN` times as much as these roundings of the budgets and bounds move it.
_PERTURBATIONS, _FORGIVEN = (1, -1, 2, -2), 100
# Newton's method has converged if it is sure to this relative error.
_CONVERGED = 1e-6
# The share of the largest entry that is put on a pair without mass.
_FILLING = 1e-6
_SQUARE_IS_ROUNDING = 1e-8
_UNSETTLED = "Newton's method from x did not settle, so x is too far off or the problem too ill-conditioned"


@dataclass(frozen=True)
class Certificate:
    """What `certify` found. `ok` says that `infeasibility` and `relative_error` are both within `tol`.

    `infeasibility` is the largest violation of a constraint, relative for a budget and for a flow above 1. `gap` bounds
    how far the objective of x can be above the optimum, and in a known layered model that of x's policy too. It is inf
    if x is too far off to lead to the optimum. `relative_error` is the largest relative error of an entry, found at
    `layer`, `state` (numbered overall) and `action`. The action is None if it is the state's flow that is off. If
    rounding a budget or a set's bounds in the last bit moves entries by enough to matter, `rounding` is the largest
    such movement, and each entry's error is given less 100 times its own.
    """

    ok: bool
    infeasibility: float
    gap: float
    relative_error: float
    tol: float
    layer: int
    state: int
    action: int | None
    finding: str
    rounding: float = 0.0

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        figures = f"relative error {self.relative_error:.2g}, infeasibility {self.infeasibility:.2g}"
        figures += f", duality gap {self.gap:.2g}"
        if self.ok:
            moved = f", but rounding the polytope's numbers moves it by {self.rounding:.2g}" if self.rounding else ""
            return f"optimal to {self.tol:g}{moved}: {figures}"
        return f"NOT optimal to {self.tol:g}: {self.finding} ({figures})"


def certify(problem: Problem, x: Any, tol: float = 1e-6) -> Certificate:
    """Check that every entry of `x`, an (S, A) array or a `Solution`, is within `tol` of the optimum's, relative.

    Any array of the right shape gets a verdict, negative or NaN entries included. Entries below 1e-300 may be 0.
    `OnTransitions` over a confidence set needs a `Solution`, for its q. A solution's multipliers are not used.
    A q that is given must balance x and lie in the set. Ctrl-C ends the call at once, though a sparse factorisation
    then finishes in the background.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"expected a Problem, not {type(problem).__name__}")
    tol, polytope, layout = real("tol", tol, above=0), problem.polytope, problem.polytope.layout
    claim, q = numbers("x", getattr(x, "x", x), layout.shape), None if polytope.is_known else getattr(x, "q", None)
    if q is not None:
        q = numbers("q", q, polytope.entries.pair.shape)
    elif problem.is_on_transitions and not polytope.is_known:
        raise ValueError("this problem is over transitions, so it takes a Solution with its q")
    with np.errstate(all="ignore"):
        usable, usable_q = _usable(claim, polytope.support), None if q is None else _usable(q, True)
        best, rounding = refine(problem, usable, usable_q), 0.0
        errors = _distances(claim, q, best)
        if best.uncertainty + max(_largest(best.errors), distance := max(map(_largest, errors))) > tol:
            errors = _distances(claim, q, best := _from_other_starts(best, usable, usable_q, tol))
            distance = max(map(_largest, errors))
        found = violations(best.point, claim, usable, q)
        # With the rows given, the flows must balance under those rows, and not under others that would do.
        flow_error = _largest(found.flows) / 2 if q is not None or polytope.is_known else 0.0
        if tol < distance < np.inf and max(found.infeasibility, found.rows.max(), flow_error, best.uncertainty) <= tol:
            errors, rounding = _beyond_rounding(problem, errors, best)
        if len(errors) > 1:
            np.maximum.at(found.rows.reshape(-1), polytope.entries.pair, errors[1])
        entry_errors, gap = np.maximum(errors[0], best.errors), _gap(problem, usable, usable_q, best, distance)
    largest = max(_largest(entry_errors), _largest(found.rows), flow_error)
    state, action, finding = _finding(claim, usable, best, found, entry_errors, flow_error, tol)
    if largest <= tol < found.infeasibility:
        finding = found.worst
    elif largest <= tol < largest + best.uncertainty:
        finding = _UNSETTLED
    error, layer = float(largest + best.uncertainty), int(layout.offsets.searchsorted(state, "right")) - 1
    ok, error = max(error, found.infeasibility) <= tol, error if error < 1 or largest == math.inf else 1.0
    return Certificate(ok, found.infeasibility, gap, error, tol, layer, state, action, finding, rounding)


def _usable(claim: Any, allowed: Any) -> Any:
    return np.where((claim > 0) & (claim < np.inf) & allowed, claim, 0.0)


def _largest(errors: Any) -> float:
    return errors.item(errors.argmax()) if errors.size else 0.0  # several times as fast as max on a small array


def _distances(x: Table, q: Vector | None, best: Refinement) -> list[Any]:
    """Those of x, and of q if the problem has one q."""
    point, errors = best.point, relative(x, best.x)
    if len(point.empty_states):
        # Under Tsallis(2), states whose masses underflow move a heavier one by the root of the masses' ratio.
        unseen = np.where(point.masses > NEGLIGIBLE, np.sqrt(NEGLIGIBLE / point.masses), 0.0)
        errors = np.maximum(errors - unseen[:, None], 0)
    return [errors, relative(q, best.q)] if q is not None and point.problem.is_on_transitions else [errors]


def _beyond_rounding(problem: Problem, errors: list[Any], best: Refinement) -> tuple[list[Any], float]:
    """The errors less a multiple of what the rounding of budgets and bounds can move, and the most that it moves."""
    if problem.polytope.is_known and not len(problem.polytope.budgets):
        return errors, 0.0
    moved = [np.zeros(each.shape) for each in errors]
    for perturbation in _PERTURBATIONS:
        other = refine(problem, best.x, best.q, perturbation)
        if other.uncertainty < _CONVERGED:
            moved = list(map(np.maximum, moved, _distances(best.x, best.q, other)))
    rest = [np.maximum(own - _FORGIVEN * each, 0) for own, each in zip(errors, moved, strict=True)]
    return rest, max(map(_largest, moved))


def _from_other_starts(best: Refinement, x: Table, q: Vector | None, tol: float) -> Refinement:
    """A refinement has rejected the claim. Where the reason may lie in its start, try others."""
    problem, polytope = best.point.problem, best.point.polytope

    def distance(each: Refinement) -> float:
        return each.uncertainty + max(_largest(each.errors), _largest(_distances(x, None, each)[0]))

    if distance(best) > tol and best.uncertainty > tol / 10 and best.point.temperature.any():
        best = min(best, refine(problem, x, q, damping=HEAVY_DAMPING), key=distance)
    # Negligible entries help to judge those just above them, but they need not be right.
    if distance(best) > tol and ((x > 0) & (x < NEGLIGIBLE)).any():
        best = min(best, refine(problem, x * (x >= NEGLIGIBLE), q), key=distance)
    # Where q is not unique, the rows that Newton's method started from may be to blame.
    is_unsure = max(best.uncertainty, best.errors.max()) > tol or (q is None and tol < distance(best) < 10 * _CONVERGED)
    has_many = not (polytope.is_known or problem.is_on_transitions)
    if is_unsure and has_many and (other := balancing_q(polytope, x)) is not None:
        best = min(best, refine(problem, x, other), key=distance)
    # Where the claim wrongly leaves pairs without mass, put some there, to learn what it should be.
    is_zero = polytope.support & (x < NEGLIGIBLE)
    if not is_zero.any() or (best.errors.max() <= max(tol, _CONVERGED) and best.uncertainty < np.inf):
        return best
    filled = np.where(is_zero, _FILLING * (x.max() or 1), x)
    if q is not None:
        q = np.where(q > 0, q, _FILLING * filled.ravel()[polytope.entries.pair] * problem.is_on_transitions)
    if (second := refine(problem, filled, q)).objective_uncertainty == np.inf:
        return best._replace(objective_uncertainty=np.inf)
    uncertainty = max(second.uncertainty, best.errors.max(), tol * 2)
    return second._replace(errors=best.errors * is_zero, uncertainty=uncertainty)


def _gap(problem: Problem, x: Table, q: Vector | None, best: Refinement, distance: float) -> float:
    polytope, point = problem.polytope, best.point
    if max(distance, best.objective_uncertainty) == math.inf:
        return math.inf
    if distance * polytope.layout.horizon < _SQUARE_IS_ROUNDING and not (point.n_budgets or problem.is_on_transitions):
        # The objective is convex, so its gradient bounds the gap. That of x's policy is of the second order.
        excess = float(np.vdot(problem.loss + point.local.gradient, x - best.x))
        rounding = np.vdot(np.abs(problem.loss) + np.abs(point.local.gradient), best.x)
    else:
        claimed, least = problem.objective(x, q), problem.objective(best.x, best.q)
        if polytope.is_known and polytope.is_layered:
            policy = polytope.layout.policy_of(np.minimum(x, 1 / NEGLIGIBLE))
            claimed = max(claimed, problem.objective(polytope.mdp.occupancy(policy)))
        excess, rounding = claimed - least, abs(least) + np.vdot(np.abs(problem.loss), best.x)
    gap = max(excess, 0.0) * (1 + _CONVERGED) + best.objective_uncertainty + ROUNDING * rounding
    return float(gap) if gap == gap else math.inf


def _finding(
    claim: Table, usable: Table, best: Refinement, found: Violations, errors: Table, flow_error: float, tol: float
) -> tuple[int, int | None, str]:
    """The state and the action that are most clearly wrong, and words for it."""
    layout, support = best.point.polytope.layout, best.point.polytope.support
    # An entry that could not be right whatever the others are is the clearest thing to report.
    is_plain = _largest(errors) > tol and _largest(plain := np.where(usable > 0, 0.0, errors)) > tol
    ranked = plain if is_plain else np.maximum(errors, found.rows / 2)
    place = state, action = divmod(int(ranked.argmax()), layout.n_actions)
    expected = f"the optimum has {'about ' * bool(best.uncertainty > tol)}{best.x.item(place):.10g}"
    if is_plain and not support[place]:
        expected = "no policy visits that pair"
    elif is_plain:
        expected = "the optimum has 0" if best.x[place] == best.errors[place] == 0 else "the optimum is positive there"
    elif flow_error > ranked[place]:
        state = int(found.flows.argmax())
        leaving = claim[state].sum()
        return state, None, f"{leaving:.10g} leaves {layout.place(state)}, but {found.inflow[state]:.10g} enters it"
    elif best.uncertainty > max(ranked[place], tol):
        expected = _UNSETTLED
    elif found.rows[place] / 2 > errors[place]:
        expected = "its q is not the best row of the confidence set"
    return state, action, f"x is {claim.item(place):.10g} at {layout.place(state, action)}, but {expected}"
