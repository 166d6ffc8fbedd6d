"""The Markov chain of a policy that may be random, and how often it visits each pair."""

import numpy as np

from occupancy.jit import Const, Flags, Indices, Links, Table, Vector, kernel
from occupancy.mdp.dynamics import Dynamics
from occupancy.mdp.inputs import Rows, to_sparse
from occupancy.mdp.stationary import StationaryMDP
from occupancy.planning.stationary.choices import Chain, Choices, closed_classes
from occupancy.planning.stationary.classes import evaluate_classes
from occupancy.planning.stationary.systems import Effort, System


def under_policy(mdp: StationaryMDP, policy: Table, loss: Table) -> tuple[StationaryMDP, Table]:
    """The model with one action that does as the policy does, and that action's losses."""
    ids = mdp.layout.ids and mdp.layout.ids._replace(actions=np.zeros(1, int))
    taken = np.where(policy > 0, loss, np.nan)
    means = np.clip((policy * loss).sum(axis=1), np.nanmin(taken, axis=1), np.nanmax(taken, axis=1))
    return StationaryMDP(to_sparse(_mixed(mdp, policy), mdp.n_states), initial=mdp.initial, ids=ids), means[:, None]


def total_visits(
    mdp: StationaryMDP, discount: float, goal: Flags, policy: Table, effort: Effort | None = None
) -> Table:
    """The expected discounted visits before the goal. Where the policy may never stop, they are about 1e200."""
    chain = Chain(_as_choices(_mixed(mdp, policy), discount), np.arange(mdp.n_states), goal)
    return np.maximum(System(chain, effort or Effort()).visits(mdp.initial * ~goal), 0.0)[:, None] * policy


def long_run_visits(mdp: StationaryMDP, policy: Table, initial: Vector | None = None) -> Table:
    """The share of the time that the policy spends at each pair, from the `initial` distribution or the model's."""
    rows, states, initial = _mixed(mdp, policy), np.arange(mdp.n_states), mdp.initial if initial is None else initial
    choices, entering = _as_choices(rows, 1.0), to_sparse(rows, mdp.n_states).T
    classes = closed_classes(choices, states)
    is_recurrent = classes >= 0
    on_the_way = System(Chain(choices, states, is_recurrent), Effort()).visits(initial * ~is_recurrent)
    shares = np.bincount(classes[is_recurrent], (initial + entering @ on_the_way)[is_recurrent])
    cycles = evaluate_classes(choices, np.where(is_recurrent, states, -1), classes, Effort())
    roots = 1.0 * (is_recurrent & cycles.stops)
    in_a_cycle = roots + cycles.system.visits(entering @ roots * ~cycles.stops)
    return np.maximum(shares[classes] * in_a_cycle / cycles.return_times, 0.0)[:, None] * policy


def _as_choices(rows: Rows, discount: float) -> Choices:
    return Choices(np.arange(len(rows.start)), rows, np.zeros(len(rows.start) - 1), discount)


def _mixed(mdp: StationaryMDP, policy: Table) -> Rows:
    size = len(mdp.rows.successor)
    start, successor, probability = np.zeros(mdp.n_states + 1, np.int64), np.empty(size, np.uint32), np.empty(size)
    _mix(mdp.dynamics, policy, start, successor, probability, np.full(mdp.n_states, -1))
    return Rows(start, successor[: start[-1]], probability[: start[-1]])


@kernel
def _mix(
    dynamics: Dynamics, policy: Const[Table], start: Indices, successor: Links, probability: Vector, place: Indices
) -> None:
    count = 0
    for state in range(len(policy)):
        for pair in range(state * policy.shape[1], (state + 1) * policy.shape[1]):
            for entry in range(dynamics.row_start[pair], dynamics.row_start[pair + 1] * (policy.flat[pair] > 0)):
                target = dynamics.successor[entry]
                if place[target] < start[state]:
                    place[target], successor[count], probability[count] = count, target, 0.0
                    count += 1
                probability[place[target]] += policy.flat[pair] * dynamics.probability[entry]
        start[state + 1] = count
