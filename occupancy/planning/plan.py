"""`plan`, `evaluate` and `policy_values`, for every kind of model, set and polytope."""

import dataclasses
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import flag, real
from occupancy.jit import Flags
from occupancy.mdp import planning as by_layers
from occupancy.mdp.dynamics import Walk, walk_policy
from occupancy.mdp.layered import LayeredMDP, checked_policy
from occupancy.mdp.planning import Plan
from occupancy.mdp.stationary import StationaryMDP
from occupancy.planning.over_sets import by_induction
from occupancy.planning.stationary.choices import WORK_IN_A_CALL
from occupancy.planning.stationary.plans import best_plan, plan_of
from occupancy.planning.within_budgets import BudgetedPlanner, policy_with
from occupancy.polytope.confidence import TransitionSet
from occupancy.polytope.polytope import Polytope

Model = LayeredMDP | StationaryMDP | TransitionSet | Polytope


def plan(
    mdp: Model, loss: ArrayLike, *, discount: float | None = None, goal: Any = None, worst_case: bool = False
) -> Plan:
    """A policy with the least expected (S, A) `loss`, exactly, in a model, a set of models or a `Polytope`.

    In a layered model that is the total loss, and the policy is uniform at unreachable states. In a stationary model
    it is the total with a `discount`, or until one of the `goal` states (their indices), or both; with neither, it is
    the average in the long run. Without a discount only policies that surely reach the goal count, and a state that
    has none has the value inf. Over a set the model is the policy's best, or with `worst_case` its worst.
    Within a polytope's budgets the policy may be random.
    """
    task = _task(mdp, discount, goal, worst_case)
    model, table = task.model, task.model.layout.table("loss", loss)
    if isinstance(mdp, Polytope) and len(mdp.budgets):
        if worst_case and not mdp.is_known:
            raise ValueError(
                "the worst case within budgets is not a linear program, as each cost has a worst model of its own; "
                "plan over polytope.unconstrained"
            )
        value, x = BudgetedPlanner(mdp).solve(table)
        return dataclasses.replace(policy_values(mdp, policy_with(mdp, x), table), value=value, _occupancy=x)
    if isinstance(model, StationaryMDP):
        return best_plan(model, table, task.discount, task.goal)
    if _fits_one_call(model):
        return by_layers.plan(model, table)
    return by_induction(model, table, None, worst_case)


def policy_values(
    mdp: Model,
    policy: ArrayLike,
    loss: ArrayLike,
    *,
    discount: float | None = None,
    goal: Any = None,
    worst_case: bool = False,
) -> Plan:
    """The `value`, `state_values`, `action_values` and `occupancy` of an (S, A) `policy` under an (S, A) `loss`.

    The model and the options are those of `plan`, but budgets play no part.
    """
    task = _task(mdp, discount, goal, worst_case)
    model, layout = task.model, task.model.layout
    checked, table = checked_policy(layout, policy), layout.table("loss", loss)
    if isinstance(model, StationaryMDP):
        return plan_of(model, table, task.discount, task.goal, checked)
    return by_induction(model, table, checked, worst_case)


def evaluate(
    mdp: Model,
    policy: ArrayLike,
    loss: ArrayLike,
    *,
    discount: float | None = None,
    goal: Any = None,
    worst_case: bool = False,
) -> float:
    """The expected loss of `policy`: the `value` of `policy_values`, which takes the same arguments."""
    model = _task(mdp, discount, goal, worst_case).model
    if not _fits_one_call(model):
        return policy_values(mdp, policy, loss, discount=discount, goal=goal, worst_case=worst_case).value
    table = model.layout.table("loss", loss)
    return walk_policy(model.dynamics, checked_policy(model.layout, policy), table, Walk(model.n_states))


def _fits_one_call(model: Any) -> TypeGuard[LayeredMDP]:
    """Whether one kernel can pass over all its layers, and Ctrl-C not wait long for that."""
    if not isinstance(model, LayeredMDP):
        return False
    rows = model.dynamics  # layers may share them
    return len(rows.successor) / len(rows.row_start) * model.available.size < 10 * WORK_IN_A_CALL


class _Task(NamedTuple):
    model: LayeredMDP | StationaryMDP | TransitionSet
    discount: float | None  # None in the long run, and 1 for a plain total until the goal
    goal: Flags


def _task(model: Any, discount: float | None, goal: Any, worst_case: bool) -> _Task:
    flag("worst_case", worst_case)
    if not isinstance(model, Model):
        hint = "; pass env.mdp and env.mean_loss" if hasattr(model, "mean_loss") else ""
        raise ValueError(f"expected a model, a set of models or a Polytope, not {type(model).__name__}{hint}")
    if not isinstance(model, StationaryMDP) and (discount is not None or goal is not None):
        if isinstance(model, Polytope):
            raise ValueError("a polytope has its discount or its goal built in")
        raise ValueError("a layered model has its discount and its goal built in; give them to env.unroll")
    if isinstance(model, Polytope):
        model, discount, goal = model.model, model.discount if model.discount < 1 else None, model.goal
    if goal is None and discount is not None and real("discount", discount, least=0, most=1) == 1:
        raise ValueError("with a discount of 1 the total loss needs a goal; for the average loss, give neither")
    if discount is not None or goal is not None:
        discount = real("discount", 1.0 if discount is None else discount, least=0, most=1)
    layout = model.layout
    return _Task(model, discount, np.zeros(layout.n_states, bool) if goal is None else layout.flags("goal", goal))
