"""The best policy of a stationary model, and the values of a given one. A discount of None means the long run."""

import functools
from collections.abc import Callable

import numpy as np

from occupancy.jit import Flags, Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.mdp.planning import Plan
from occupancy.mdp.stationary import StationaryMDP
from occupancy.planning.stationary.choices import Choices, pairs_of
from occupancy.planning.stationary.long_run import attaining_policy, least_gains
from occupancy.planning.stationary.total_loss import least_discounted, least_until_goal
from occupancy.planning.stationary.visits import long_run_visits, total_visits, under_policy


def best_plan(mdp: StationaryMDP, loss: Table, discount: float | None, goal: Flags) -> Plan:
    """Where no action matters, the policy takes the first that is available."""
    bias = None
    if discount is None:
        least = least_gains(graph := Graph(mdp), loss)
        values, (pairs, bias) = least.gains, attaining_policy(graph, loss, least)
    elif discount < 1:
        allowed = mdp.available & ~goal[:, None] if goal.any() else mdp.available
        pairs, values = least_discounted(Choices.of(mdp, loss, allowed, discount))
    else:
        pairs, values = least_until_goal(Graph(mdp), loss, goal, mdp.initial > 0)
    if pairs.min() < 0:
        pairs = np.where(pairs < 0, pairs_of(mdp.available.argmax(axis=1), mdp.n_actions), pairs)
    policy = np.zeros(mdp.layout.shape)
    policy.ravel()[pairs] = 1.0
    return _plan(mdp, loss, discount, goal, policy, values, bias)


def plan_of(mdp: StationaryMDP, loss: Table, discount: float | None, goal: Flags, policy: Table) -> Plan:
    """The values of `policy`."""
    chain, losses = under_policy(mdp, policy, loss)
    if discount == 1:
        require_arrival(chain, goal)
    own = best_plan(chain, losses, discount, goal)
    return _plan(mdp, loss, discount, goal, policy, own.state_values, own.bias)


def require_arrival(chain: StationaryMDP, goal: Flags) -> None:
    """Raise unless a policy's chain is sure to reach the goal from the start."""
    graph = Graph(chain)
    for trap in np.flatnonzero(graph.reachable(chain.available & ~goal[:, None]) & (graph.hops(goal) < 0))[:1]:
        raise ValueError(
            f"the policy may never reach the goal: it can come to {chain.layout.place(trap)}, "
            "and from there the goal cannot be reached under it"
        )


def from_start(mdp: StationaryMDP, values: Vector) -> float:
    """The mean of `values` under the initial distribution."""
    starts = mdp.initial > 0
    taken = values[starts]
    return float(min(max(mdp.initial[starts] @ taken, taken.min()), taken.max()))  # equal values keep every bit


def _plan(
    mdp: StationaryMDP,
    loss: Table,
    discount: float | None,
    goal: Flags,
    policy: Table,
    values: Vector,
    bias: Vector | None,
) -> Plan:
    """Action values and visits take a pass over the whole model, so they wait until they are read."""
    visits: Callable[[], Table]
    if discount is None:
        visits, loss, discount = functools.partial(long_run_visits, mdp, policy), np.zeros(loss.shape), 1.0
    else:
        visits = functools.partial(total_visits, mdp, discount, goal, policy)
    action_values = functools.partial(_action_values, mdp, values, loss, discount, goal)
    return Plan(policy.copy(), from_start(mdp, values), values.copy(), action_values, visits, bias)


def _action_values(mdp: StationaryMDP, values: Vector, loss: Table, discount: float, goal: Flags) -> Table:
    table = loss + discount * (mdp.transitions @ values).reshape(loss.shape)
    return np.where(mdp.available, np.where(goal[:, None], 0.0, table), np.inf)
