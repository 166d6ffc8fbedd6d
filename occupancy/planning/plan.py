"""`plan` and `evaluate`, for either kind of model."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occupancy.errors import real
from occupancy.jit import Flags, Indices, Table, Vector
from occupancy.mdp import planning as by_layers
from occupancy.mdp.graph import Graph
from occupancy.mdp.layered import LayeredMDP, checked_policy
from occupancy.mdp.planning import Plan
from occupancy.mdp.stationary import StationaryMDP
from occupancy.planning.stationary.choices import Choices, pairs_of
from occupancy.planning.stationary.discounted import least_discounted
from occupancy.planning.stationary.long_run import attaining_policy, least_gains
from occupancy.planning.stationary.total_loss import least_until_goal
from occupancy.planning.within_budgets import BudgetedPlanner
from occupancy.polytope.polytope import Polytope


def plan(
    mdp: LayeredMDP | StationaryMDP | Polytope, loss: ArrayLike, *, discount: float | None = None, goal: Any = None
) -> Plan:
    """A policy with the least expected loss, exactly.

    In a layered model that is the total loss, and the policy is uniform at unreachable states. In a stationary model
    it is the total with a `discount`, or until one of the `goal` states (their indices), or both; with neither, it is
    the average in the long run. Without a discount only policies that surely reach the goal count, and a state that
    has none has the value inf. A known model's `Polytope` serves too; within its budgets the policy may be random.
    """
    if isinstance(mdp, Polytope):
        return _in_polytope(mdp, loss, discount, goal)
    if not isinstance(mdp, StationaryMDP):
        return by_layers.plan(_layered(mdp, discount, goal), loss)
    table, ends = mdp.layout.table("loss", loss), None if goal is None else mdp.layout.flags("goal", goal)
    if discount is not None and real("discount", discount, least=0, most=1) < 1:
        return _discounted(mdp, table, float(discount), ends)
    if ends is not None:
        return _plan(mdp, *least_until_goal(Graph(mdp), table, ends, mdp.initial > 0), table, 1.0, ends)
    if discount is not None:
        raise ValueError("with a discount of 1 the total loss needs a goal; for the average loss, give neither")
    return _long_run(mdp, table)


def evaluate(
    mdp: LayeredMDP | StationaryMDP,
    policy: ArrayLike,
    loss: ArrayLike,
    *,
    discount: float | None = None,
    goal: Any = None,
) -> float:
    """The expected loss of `policy`, counted as `plan` counts it."""
    if not isinstance(mdp, StationaryMDP):
        return by_layers.evaluate(_layered(mdp, discount, goal), policy, loss)
    chain, losses = under_policy(mdp, checked_policy(mdp.layout, policy), mdp.layout.table("loss", loss))
    if discount is None and goal is None:
        return from_start(chain, least_gains(Graph(chain), losses).gains)
    return plan(chain, losses, discount=discount, goal=goal).value


def under_policy(mdp: StationaryMDP, policy: Table, loss: Table) -> tuple[StationaryMDP, Table]:
    """The model with one action that does as the policy does, and that action's losses."""
    pairs = np.flatnonzero(policy)
    mixture = sparse.csr_array((policy.ravel()[pairs], (pairs // mdp.n_actions, pairs)), (mdp.n_states, policy.size))
    ids = mdp.layout.ids and mdp.layout.ids._replace(actions=np.zeros(1, int))
    taken = np.where(policy > 0, loss, np.nan)
    means = np.clip(mixture @ loss.ravel(), np.nanmin(taken, axis=1), np.nanmax(taken, axis=1))
    return StationaryMDP(mixture @ mdp.transitions, initial=mdp.initial, ids=ids), means[:, None]


def from_start(mdp: StationaryMDP, values: Vector) -> float:
    """The mean of `values` under the initial distribution."""
    starts = mdp.initial > 0
    taken = values[starts]
    return float(min(max(mdp.initial[starts] @ taken, taken.min()), taken.max()))  # equal values keep every bit


def _layered(mdp: Any, discount: float | None, goal: Any) -> LayeredMDP:
    if not isinstance(mdp, LayeredMDP):
        hint = "; pass env.mdp and env.mean_loss" if hasattr(mdp, "mean_loss") else ""
        raise ValueError(f"expected a LayeredMDP or a StationaryMDP, not {type(mdp).__name__}{hint}")
    if discount is not None or goal is not None:
        raise ValueError("a layered model has its discount and its goal built in; give them to env.unroll")
    return mdp


def _in_polytope(polytope: Polytope, loss: ArrayLike, discount: float | None, goal: Any) -> Plan:
    if discount is not None or goal is not None:
        raise ValueError("a polytope has its discount or its goal built in")
    mdp, layout = polytope.mdp, polytope.layout
    if not len(polytope.budgets):
        return plan(mdp, loss, discount=polytope.discount if polytope.discount < 1 else None, goal=polytope.goal)
    if not polytope.is_layered:
        raise ValueError("planning within budgets needs a layered model; unroll it, or solve a Problem")
    value, x = BudgetedPlanner(polytope).solve(table := layout.table("loss", loss))
    policy, values, offsets, tables = layout.policy_of(x), np.zeros(layout.n_states), layout.offsets, mdp.transitions
    for layer in reversed(range(layout.horizon)):  # the values are this policy's own
        here = slice(*offsets[layer : layer + 2])
        if layer < len(tables):
            table[here] += (tables[layer] @ values[here.stop : offsets[layer + 2]]).reshape(-1, layout.n_actions)
        values[here] = (policy[here] * table[here]).sum(axis=1)
    return Plan(policy, value, values, np.where(layout.available, table, np.inf))


def _discounted(mdp: StationaryMDP, loss: Table, discount: float, goal: Flags | None) -> Plan:
    allowed = mdp.available if goal is None else mdp.available & ~goal[:, None]
    return _plan(mdp, *least_discounted(Choices.of(mdp, loss, allowed, discount)), loss, discount, goal)


def _long_run(mdp: StationaryMDP, loss: Table) -> Plan:
    graph = Graph(mdp)
    least = least_gains(graph, loss)
    pairs, bias = attaining_policy(graph, loss, least)
    return _plan(mdp, pairs, least.gains, 0 * loss, 1.0, None, bias)


def _plan(
    mdp: StationaryMDP,
    pairs: Indices,
    values: Vector,
    loss: Table,
    discount: float,
    goal: Flags | None,
    bias: Vector | None = None,
) -> Plan:
    """Where the pair is -1 no action matters, and the policy takes the first that is available."""
    if goal is not None:
        pairs = np.where(pairs < 0, pairs_of(mdp.available.argmax(axis=1), mdp.n_actions), pairs)
    policy = np.zeros(mdp.layout.shape)
    policy.ravel()[pairs] = 1.0
    # They take a pass over the whole model, which planning itself can often do without.
    action_values = functools.partial(_action_values, mdp, values, loss, discount, goal)
    return Plan(policy, from_start(mdp, values), values.copy(), action_values, bias)


def _action_values(mdp: StationaryMDP, values: Vector, loss: Table, discount: float, goal: Flags | None) -> Table:
    table = loss + discount * (mdp.transitions @ values).reshape(loss.shape)
    return np.where(mdp.available, table if goal is None else np.where(goal[:, None], 0.0, table), np.inf)
