"""Backward induction in a layered model, or in the best or the worst model of a set.

Each row of a set is chosen apart from all others, so one model is the best, or the worst, from every state at once.
"""

import functools
import itertools
from typing import Any

import numpy as np

from occupancy.jit import Const, Table, Vector, kernel
from occupancy.mdp.dynamics import Dynamics, expectation
from occupancy.mdp.inputs import Rows
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.mdp.planning import Plan, greedy_policy
from occupancy.planning.row_sets import WHOLE, RowSets, least_expectations, row_sets
from occupancy.polytope.confidence import TransitionSet
from occupancy.polytope.l1_set import L1Set


def sets_of(given: TransitionSet) -> RowSets:
    """The rows of a box or of L1 balls. A ball stores only its centre."""
    layout = given.layout
    if not isinstance(given, L1Set):
        return row_sets(given.upper_rows, given.lower_values, layout.widths[1:])
    centres = [Rows(table.indptr, table.indices, table.data) for table in given.centre.transitions]
    sets = row_sets(centres, [np.zeros(len(rows.probability)) for rows in centres], layout.widths[1:])
    for first, (start, end) in zip(sets.first_row[:-1], itertools.pairwise(layout.offsets[:-1]), strict=True):
        moved = given.radius[start:end].ravel() / 2
        sets.free[first : first + len(moved)], sets.spare[first : first + len(moved)] = moved, 1 - moved
    return sets


def by_induction(
    model: LayeredMDP | TransitionSet, loss: Table, policy: Table | None = None, worst_case: bool = False
) -> Plan:
    """The values of `policy`, or else the best policy."""
    layout, offsets, sign = model.layout, model.layout.offsets.tolist(), -1.0 if worst_case else 1.0
    rows: Any = model.dynamics if isinstance(model, LayeredMDP) else sets_of(model)
    action_values, values = loss.copy(), np.zeros(layout.n_states)
    for layer in reversed(range(layout.horizon)):
        here = slice(*offsets[layer : layer + 2])
        own = action_values[here]
        if isinstance(rows, Dynamics):
            _add_expectations(rows, layer, values, action_values)
        elif layer < layout.horizon - 1:
            least_expectations(rows, layer, sign * values[here.stop : offsets[layer + 2]])
            own += sign * rows.least[: own.size].reshape(own.shape)
        if policy is None:
            values[here] = own.min(axis=1, where=layout.available[here], initial=np.inf)
        else:
            values[here] = (policy[here] * own).sum(axis=1)
    action_values[~layout.available] = np.inf
    policy = greedy_policy(layout, action_values, model.reachable) if policy is None else policy
    visits = model.occupancy if isinstance(model, LayeredMDP) else functools.partial(_occupancy, layout, rows)
    value = float(layout.initial @ values[: offsets[1]])
    return Plan(policy.copy(), value, values, action_values, functools.partial(visits, policy))


@kernel
def _add_expectations(dynamics: Dynamics, layer: int, values: Vector, action_values: Table) -> None:
    for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
        for action in range(action_values.shape[1]):
            action_values[state, action] += expectation(dynamics, layer, state, action, values)


def _occupancy(layout: Layout, sets: RowSets, policy: Table) -> Table:
    """In the model that the last pass over `sets` chose."""
    offsets, mass = layout.offsets, np.pad(layout.initial, (0, layout.n_states - layout.widths[0]))
    for layer in range(layout.horizon - 1):
        here = slice(*offsets[layer : layer + 2])
        _move_mass(sets, layer, (mass[here, None] * policy[here]).ravel(), mass[here.stop :])
    return mass[:, None] * policy


@kernel
def _move_mass(sets: RowSets, table: int, x: Const[Vector], arriving: Vector) -> None:
    """Send each row's mass on by the distribution that `least_expectations` found for it."""
    first_row, first_column, remaining = sets.first_row[table], sets.first_column[table], sets.remaining
    order = sets.order[first_column : sets.first_column[table + 1]]
    for row in range(len(x)):
        remaining[row] = sets.spare[first_row + row]
        arriving[order[0]] += x[row] * sets.free[first_row + row]
    for column in order:
        start, length = sets.column_start[first_column + column], sets.column_length[first_column + column]
        for at in range(start, start + (len(x) if length == WHOLE else length)):
            row = at - start if length == WHOLE else sets.entry_row[at]
            filled = min(sets.room[at], remaining[row])
            remaining[row] -= filled
            arriving[column] += x[row] * (sets.lower[at] + filled)
