"""Comp-UOB (Jin et al., "Learning Adversarial MDPs with Bandit Feedback and Unknown Transition").

The largest, or the least, probability with which a policy visits each pair over a confidence set.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import SolverError, one_of, whole
from occupancy.jit import Const, Indices, Struct, Table, Vector, inline, kernel
from occupancy.jit.lanes import padded
from occupancy.jit.sorting import rank_indices
from occupancy.mdp.layered import checked_policy
from occupancy.mdp.layout import Layout
from occupancy.planning.over_sets import sets_of
from occupancy.planning.row_sets import RowSets, fill_in_order, least_expectations
from occupancy.polytope.confidence import TransitionSet
from occupancy.polytope.polytope import Polytope

BoundSolver = str | Callable[[Any, Table], ArrayLike]
# Targets that share one pass over a layer while it is in the cache.
_BATCH = 32
_MOST_RANKED = 200
_ENTRIES_IN_A_CALL = 200_000_000  # Python sees Ctrl-C only between two calls


class Reach(Struct):
    """A layered confidence set, with room to work on a batch of target states."""

    sets: RowSets
    offsets: Indices
    initial: Vector
    chance: Table  # of reaching each target, from each state of the current layer
    scratch: Table

    def __init__(self, layout: Layout, sets: RowSets) -> None:
        self.sets, self.offsets, self.initial = sets, layout.offsets, layout.initial
        self.chance, self.scratch = (np.zeros((rows, padded(max(layout.widths)))) for rows in (_BATCH, 2))


@inline
def _least_expectations(reach: Reach, layer: int, values: Vector) -> None:
    """Each target ranks the states anew, so the last order is no help in sorting."""
    sets = reach.sets
    order = sets.order[sets.first_column[layer] : sets.first_column[layer + 1]]
    if len(order) <= _MOST_RANKED:
        rank_indices(order, values, reach.scratch)
        fill_in_order(sets, layer, values)
    else:
        least_expectations(sets, layer, values)


@kernel
def extreme_visits(reach: Reach, policy: Const[Table], targets: Const[Indices], sign: float, out: Vector) -> None:
    """The largest (sign -1) or least (sign 1) probability of visiting each target state."""
    offsets, chance, n_actions, least = reach.offsets, reach.chance, policy.shape[1], reach.sets.least
    for first in range(0, len(targets), len(chance)):
        batch = targets[first : first + len(chance)]
        for layer in range(len(offsets) - 2, -1, -1):
            start, width = offsets[layer], offsets[layer + 1] - offsets[layer]
            for index in range(len(batch)):
                values = chance[index]
                if batch[index] >= start + width:
                    _least_expectations(reach, layer, values)
                    for state in range(np.uint64(width)):
                        value, row = 0.0, policy[start + np.int64(state)]
                        for action in range(np.uint64(n_actions)):
                            value += row[action] * least[state * np.uint64(n_actions) + action]
                        values[state] = value
                elif batch[index] >= start:
                    values[:width] = 0.0
                    values[batch[index] - start] = sign
        for index in range(len(batch)):
            value = 0.0
            for state in range(len(reach.initial)):
                value += reach.initial[state] * chance[index, state]
            out[first + index] = abs(value)


_idle: "weakref.WeakKeyDictionary[TransitionSet, Reach]" = weakref.WeakKeyDictionary()


def _by_dynamic_programming(box: TransitionSet, policy: Table, targets: Indices, sign: float) -> Vector:
    reach = _idle.pop(box, None) or Reach(box.layout, sets_of(box))
    visits, at_once = np.empty(len(targets)), 1 + _ENTRIES_IN_A_CALL // (len(reach.sets.room) + policy.size)
    for first in range(0, len(targets), at_once):
        part = slice(first, first + at_once)
        extreme_visits(reach, policy, targets[part], sign, visits[part])
    _idle[box] = reach
    return visits


def _by_linear_programs(box: TransitionSet, policy: Table, targets: Indices, sign: float) -> Vector:
    import cvxpy as cp

    mass, aim = cp.Variable(box.layout.n_states), cp.Parameter(box.layout.n_states)
    program = cp.Problem(cp.Minimize(aim @ mass), Polytope(box).constraints(cp.multiply(policy, mass[:, None])))
    visits = np.empty(len(targets))
    for index, target in enumerate(targets):
        aim.value = sign * (np.arange(box.layout.n_states) == target)
        options = {"method": "highs-ds", "primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
        try:
            program.solve(solver=cp.SCIPY, scipy_options=options)
        except cp.SolverError as error:
            raise SolverError(f"the linear program for {box.layout.place(target)} failed: {error}") from None
        if program.status != cp.OPTIMAL:
            raise SolverError(f"the linear program for {box.layout.place(target)} is {program.status}")
        visits[index] = abs(program.value)
    return visits


BOUND_SOLVERS = {"dp": _by_dynamic_programming, "cvxpy": _by_linear_programs}


def check_bound_solver(solver: BoundSolver) -> BoundSolver:
    """Return `solver` if it is a callable or a known name."""
    return solver if callable(solver) else one_of("bound solver", solver, tuple(BOUND_SOLVERS))


def _bound(box: TransitionSet, policy: ArrayLike, solver: BoundSolver, states: Any, sign: float) -> Table:
    if not isinstance(box, TransitionSet):
        raise ValueError(f"expected a ConfidenceSet or an L1Set, not {type(box).__name__}")
    layout = box.layout
    table, targets = checked_policy(layout, policy), np.arange(layout.n_states)
    if states is not None:
        chosen = np.ravel(states).tolist()
        targets = np.array([whole("each state", state, least=0, most=layout.n_states - 1) for state in chosen], int)
    check_bound_solver(solver)
    if callable(solver):
        return layout.table("the bound solver's answer", solver(box, table))[targets]
    return BOUND_SOLVERS[solver](box, table, targets, sign)[:, None] * table[targets]


def upper_occupancy(
    box: TransitionSet, policy: ArrayLike, solver: BoundSolver = "dp", states: ArrayLike | None = None
) -> Table:
    """u(s, a) = the maximum of the probability that the (S, A) `policy` visits (s, a), over the models in `box`.

    `box` is a `ConfidenceSet` or an `L1Set`. Returns one row for each of `states`, by default all. `solver` is "dp"
    (Comp-UOB), "cvxpy" (one linear program a state), or a callable that takes the set and the policy and returns the
    whole (S, A) table.
    """
    return _bound(box, policy, solver, states, -1.0)


def lower_occupancy(
    box: TransitionSet, policy: ArrayLike, solver: BoundSolver = "dp", states: ArrayLike | None = None
) -> Table:
    """The minimum, where `upper_occupancy` gives the maximum."""
    return _bound(box, policy, solver, states, 1.0)
