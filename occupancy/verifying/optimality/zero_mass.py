"""Pairs and states to which a claim gives no mass: their values, and whether the optimum agrees."""

import operator
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.interrupts import in_thread
from occupancy.jit import Indices, Table, Vector
from occupancy.jit.direct import call_unchecked
from occupancy.verifying.optimality.linear import Undecided, fills_in, iterate
from occupancy.verifying.optimality.point import LIGHT, Point
from occupancy.verifying.optimality.residuals import add_scaled
from occupancy.verifying.optimality.rows import respond_all
from occupancy.verifying.optimality.sweeps import best_policies, fit_to_heaviest, sweep

# A closed class that is costly has no finite value, so values above all others are discounted by this much.
_LEAK = 1e-12
# Policy iteration ends when each Bellman error is below these shares of the temperature and of the margin.
_MOST_POLICIES, _OF_TEMPERATURE, _OF_MARGIN = 300, 1e-13, 1e-6
# Up to this size a factor takes milliseconds, however it fills in.
_FEW_STATES = 500


def fit_in_turn(point: Point, states: Indices, responsive: Any = False, margins: Vector | None = None) -> None:
    """Fit these states' values from the last to the first, after moving the rows of the `responsive` pairs."""
    rows, gradient, support, local = point.rows, point.gradient, point.polytope.support, point.local
    if responsive is False and not len(point.empty_states):  # which spares compiling the rest
        return call_unchecked(fit_to_heaviest, rows, gradient, point.table, 0, len(point.table) - 1)
    margins, scratch = point.mass_bend if margins is None else margins, np.zeros((2, rows.n_actions))
    pairs = support, support.ravel() & responsive
    sweep(rows, gradient, point.table, states[::-1].copy(), *pairs, local.temperatures, margins, scratch)


def fit_empty_states(point: Point) -> None:
    """Give the states without mass the values that they would have with a negligible one."""
    if len(point.empty_states) and point.polytope.is_layered:
        fit_in_turn(point, point.empty_states, point.rows_move)
    elif len(point.empty_states):
        _iterate_policies(point, np.full(len(point.masses), -1))


def detached_classes(point: Point) -> Indices:
    """Groups of states with mass whose values are fixed only up to a constant: each one's first state, or else -1.

    They reach no goal, or in the long run are apart from the heaviest group.
    """
    polytope, size = point.polytope, len(point.masses)
    if polytope.kind not in ("goal", "long-run"):
        return np.full(size, -1)
    from scipy.sparse.csgraph import connected_components  # slow to import

    is_main = np.arange(size) == point.masses.argmax() if polytope.goal is None else polytope.goal
    used = (point.x[point.pair] > 0) & (point.has_mass | is_main)[point.successor]
    ends = point.pair[used] // point.rows.n_actions, point.successor[used]
    labels = connected_components(sparse.coo_array((np.ones(used.sum()), ends), (size, size)))[1]
    firsts = np.unique(labels, return_index=True)[1]
    return np.where(point.has_mass & ~np.isin(labels, labels[is_main]), firsts[labels], -1)


def _iterate_policies(point: Point, heads: Indices, afresh: bool = False) -> None:
    """Raise the empty states' values, and each detached class's together, as far as their pairs without mass allow.

    `afresh` starts from above, since a loop that is tied with the optimum would stay at any lower value. It also
    evaluates the lightest states anew, whose values Newton's method fits only as far as they show in x.
    """
    (size, n_actions), rows, local = point.table.shape, point.rows, point.local
    light = np.flatnonzero(point.has_mass & (point.masses < LIGHT) & (heads < 0) & afresh)
    owners = np.where(point.polytope.reachable & ~point.has_mass, np.arange(size), heads)
    exits = point.zero_pairs[heads[point.zero_pairs // n_actions] >= 0]
    owners[light], free = light, np.union1d(np.append(point.empty_states, light), heads[exits // n_actions])
    unknown = np.where(np.isin(owners, free), np.searchsorted(free, owners), len(free))  # the last stands for none
    of_exits, costliest = (local.bend + local.temperatures).ravel()[exits], point.gradient[0, point.zero_pairs].max()
    top = rows.values[0].max(where=point.has_mass, initial=0) + size * max(costliest, 0)
    if afresh:
        rows.values[0, point.empty_states] = top
        add_scaled(rows.values, 1.0, np.where(heads >= 0, top - rows.values[0, heads], 0.0))
    sources, targets = unknown[rows.state[point.pair]], unknown[point.successor]
    for _ in range(_MOST_POLICIES):
        (policy, best), margins = _best(point), point.mass_bend.copy()
        if len(light):
            policy[light], margins[light] = point.policy[light], 0.0
            best[light] = (point.reduced(point.positive_pairs).reshape(policy.shape) * policy).sum(axis=1)[light]
        reduced = point.reduced(exits)[exits]
        order = np.argsort(reduced - of_exits)
        taken, at = np.unique(heads[exits[order] // n_actions], return_index=True)
        best[taken], margins[taken], policy.flat[exits[order[at]]] = reduced[order[at]], of_exits[order[at]], 1.0
        margins += _LEAK * np.maximum(rows.values[0] - top, 0)
        errors = (best - margins)[free]
        allowed = _OF_TEMPERATURE * point.temperature + _OF_MARGIN * np.maximum(margins, point.mass_bend)
        if not (np.abs(errors) > allowed[free]).any():
            return
        flows = rows.discount * rows.p * policy.ravel()[point.pair] * (sources != targets)
        moves = sparse.csr_array((flows, (sources, targets)), (len(free) + 1,) * 2)[:-1]
        moves.eliminate_zeros()
        matrix = sparse.diags_array(moves.sum(axis=1) + (1 - rows.discount) + _LEAK) - moves[:, :-1]
        add_scaled(rows.values, 1.0, np.append(_solve(matrix, errors), 0.0)[unknown])
        for states in (point.empty_states, point.empty_states[::-1]):  # or news would travel a state an iteration
            fit_in_turn(point, states, margins=point.mass_bend + _LEAK * np.maximum(rows.values[0] - top, 0))


def _solve(matrix: sparse.csr_array, source: Vector) -> Vector:
    from scipy.sparse.linalg import splu  # slow to import

    is_large = len(source) > _FEW_STATES
    if is_large and fills_in(matrix) and (found := iterate(matrix.dot, source)) is not None:
        return found
    try:
        return (in_thread if is_large else operator.call)(splu, matrix.T.tocsc(), diag_pivot_thresh=0).solve(
            source, "T"
        )
    except RuntimeError:
        raise Undecided from None


def _best(point: Point) -> tuple[Table, Vector]:
    """Each empty state's best policy, and its reduced loss."""
    policy, best = np.zeros(point.table.shape), np.zeros(len(point.table))
    reduced = point.reduced(point.zero_pairs).reshape(policy.shape)
    best_policies(reduced, point.polytope.support, point.local.temperatures, point.empty_states, policy, best)
    return policy, best


def dual_violations(point: Point) -> Table:
    """How much each pair without mass would gain by some, in units of its curvature. At the optimum none would."""
    if not len(point.zero_pairs):
        return np.zeros(point.table.shape)
    if point.rows_move:
        respond_all(point.rows, point.zero_pairs)
    if ((heads := detached_classes(point)) >= 0).any():
        _iterate_policies(point, heads)
    violations = _violations(point)
    if not point.polytope.is_layered and len(point.empty_states) and violations.max() > _OF_TEMPERATURE:
        _iterate_policies(point, heads, afresh=True)
        return min(violations, _violations(point), key=np.max)
    return violations


def _violations(point: Point) -> Table:
    local, shape, (policy, best) = point.local, point.table.shape, _best(point)
    reduced = np.where(point.has_mass[:, None], point.reduced(point.zero_pairs).reshape(shape), best[:, None] * policy)
    scale = local.bend + local.temperatures
    if point.rows.is_curved:
        scale = scale + np.bincount(point.pair, point.rows.p * local.entry_bend, scale.size).reshape(shape)
    return np.where(point.polytope.support & ~(reduced >= 0), np.fmin(-reduced / scale, 1.0), 0.0)
