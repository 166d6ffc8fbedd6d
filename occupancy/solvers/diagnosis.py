"""Why a problem has no solution, in words."""

from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.mdp.stationary import StationaryMDP
from occupancy.planning.plan import plan
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem

# Of a budget's own size. A linear program cannot tell a thinner interior from none.
_THINNEST = 1e-11
_MAGNIFIED = 1e4  # HiGHS takes coefficients below 1e-9 for 0, and rare transitions can decide the long run


def _least_excess(polytope: Polytope, costs: Any, budgets: Any) -> tuple[float, Any]:
    """The least that a policy can make the largest of costs @ x - budgets, and that x."""
    from scipy.optimize import linprog  # slow to import

    equalities, totals, inequalities, free = polytope.unconstrained.matrices()
    equalities, totals = equalities * _MAGNIFIED, totals * _MAGNIFIED
    rows = sparse.csr_array(np.pad(costs, ((0, 0), (0, len(free) - costs.shape[1]))))
    upper = sparse.block_array([[rows, sparse.csr_array(-np.ones((len(costs), 1)))], [inequalities, None]])
    found = linprog(
        np.append(np.zeros(len(free)), 1.0),
        upper,
        np.pad(budgets, (0, inequalities.shape[0])),
        sparse.hstack([equalities, sparse.csr_array((len(totals), 1))]),
        totals,
        np.column_stack([np.append(np.zeros(len(free)), -1.0), np.where(np.append(free, True), np.inf, 0)]),
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return (found.fun, found.x[: costs.shape[1]]) if found.success else (-np.inf, None)


def check_budgets(polytope: Polytope) -> None:
    """Raise ValueError unless some policy keeps strictly within all the budgets."""
    costs = polytope.costs.reshape(len(polytope.budgets), -1) * polytope.support.ravel()
    units = np.maximum(np.abs(costs).max(axis=1), 1e-300 + 1e-6 * np.abs(polytope.budgets))
    costs, budgets = costs / units[:, None], polytope.budgets / units
    everything = list(range(len(budgets)))
    for chosen in [*([index] for index in everything), everything][: len(budgets) + (len(budgets) > 1)]:
        excess, x = _least_excess(polytope, costs[chosen], budgets[chosen]) if chosen else (0.0, None)
        if x is None or excess < -_THINNEST * np.min(np.abs(costs[chosen]) @ x + np.abs(budgets[chosen])):
            continue
        if len(chosen) == 1 and polytope.kind == "long-run":  # there rare transitions can mislead a linear program
            least = plan(polytope.mdp, costs[chosen].reshape(polytope.shape)).state_values[polytope.reachable].min()
            if least < budgets[chosen[0]] - _THINNEST:
                everything.remove(chosen[0])
                continue
        is_infeasible, spent = (
            excess > _THINNEST * (1 + np.abs(budgets[chosen]).max()),
            costs[chosen] @ x * units[chosen],
        )
        if len(chosen) > 1:
            nearest = f"the nearest policy spends {np.array2string(spent, precision=9)} of {polytope.budgets}"
            raise ValueError(
                f"{'no policy meets all the budgets' if is_infeasible else 'the budgets leave no interior'}: {nearest}"
            )
        name = f"budget {chosen[0]}, of {polytope.budgets[chosen[0]]:.9g}"
        if is_infeasible:
            raise ValueError(f"no policy meets {name}: the least that one can spend is {spent[0]:.9g}")
        if _least_excess(polytope, -costs[chosen], -budgets[chosen])[0] < -_THINNEST:  # else all policies spend it
            raise ValueError(
                f"{name}, leaves no interior: it is the least that a policy can spend. "
                "Raise it, or forbid the costly actions with available="
            )
        everything.remove(chosen[0])


def _unbounded(where: str) -> ValueError:
    return ValueError(
        f"the objective has no lower bound: {where} a policy can go round for ever at a loss that the regulariser "
        "outweighs. Raise the losses there, or use Shannon()"
    )


def bounding_prices(polytope: Polytope, loss: Table, heat: float) -> Vector:
    """Prices under which every way round a goal polytope has a positive mean loss."""
    from scipy.optimize import linprog

    used, count = np.flatnonzero(polytope.support), len(polytope.budgets)
    flows, costs = polytope.unconstrained.matrices().equalities[: len(loss)][:, used], polytope.costs.reshape(count, -1)
    losses, units = loss.ravel()[used], np.maximum(np.abs(costs).max(axis=1), 1e-300)
    unit = heat - losses.min(initial=0)  # a vast penalty decides nothing, and would hide the losses that do
    capped = np.minimum(losses, 1e6 * unit)
    rows = sparse.hstack([flows.T, -(costs[:, used] / units[:, None]).T, np.ones((len(used), 1))])
    bounds = [(None, None)] * len(loss) + [(0, None)] * count + [(None, 1)]
    for thrift in (1e-3, 1e-7, 0.0):  # low prices are a better start, but only the best margin can prove anything
        aim = np.concatenate([np.zeros(len(loss)), np.full(count, thrift), [-1.0]])
        found = linprog(aim, rows, capped / unit, bounds=bounds)
        if not found.success or found.x[-1] > 0:
            return found.x[len(loss) : -1] * unit / units if found.success else unit / units
    if found.ineqlin.marginals[capped < losses].any():  # the way round that it found is dearer than it knows
        return unit / units
    raise _unbounded("within the budgets,")


def check_bounded(problem: Problem, has_failed: bool = False) -> None:
    """Raise ValueError if a policy can lower the objective for ever by never reaching the goal."""
    polytope = problem.polytope
    if polytope.kind != "goal" or (problem.loss[polytope.support].min(initial=1) > 0 and not has_failed):
        return
    terms = [function.built_in_terms() for target, function, _ in problem.regulariser.pieces() if target != "policy"]
    if len(polytope.budgets) or not all(own and own[0].kind != "entropy" for own in terms):
        return  # x ln x outgrows any loss, and a budget or a user's function may
    component, inside = Graph(polytope.mdp).end_components(polytope.support)
    if not inside.any():
        return
    loops = StationaryMDP(
        polytope.mdp.transitions, available=np.where(component[:, None] < 0, polytope.mdp.available, inside)
    )
    loss = np.where(inside, problem.loss, 0.0)
    if has_failed:  # the most that the policy's entropy can take off a step
        spread = np.log(np.maximum(inside.sum(axis=1, keepdims=True), 1))
        loss = loss - sum(piece.weight * spread for piece in problem.pieces() if piece.target == "policy")
    gains = np.where(component < 0, np.inf, plan(loops, loss).state_values)
    if gains.min() <= 0:
        raise _unbounded(f"from {polytope.layout.place(gains.argmin())}")
