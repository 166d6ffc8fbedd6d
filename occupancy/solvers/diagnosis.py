"""Why a problem has no solution, in words."""

import contextlib
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.errors import SolverError
from occupancy.interrupts import in_thread
from occupancy.jit import Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.mdp.stationary import StationaryMDP
from occupancy.planning.plan import plan
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Attempt, Info, Problem
from occupancy.regularisers.faults import faults_of
from occupancy.regularisers.policy_entropy import PolicyEntropy
from occupancy.solvers.engine import ENDLESS, MASS_TOO_SMALL, OUTCOMES, TOO_MANY_STEPS
from occupancy.solvers.general.descent import Descent
from occupancy.solvers.settings import LONGEST_WALK, THINNEST_INTERIOR
from occupancy.status import READY

_MAGNIFIED = 1e4  # HiGHS takes coefficients below 1e-9 for 0, and rare transitions can decide the long run


def _least_excess(polytope: Polytope, costs: Any, budgets: Any) -> tuple[float, Any]:
    """The least that a policy can make the largest of costs @ x - budgets, and that x."""
    from scipy.optimize import linprog  # slow to import

    equalities, totals, inequalities, free = polytope.unconstrained.matrices()
    equalities, totals = equalities * _MAGNIFIED, totals * _MAGNIFIED
    rows = sparse.csr_array(np.pad(costs, ((0, 0), (0, len(free) - costs.shape[1]))))
    upper = sparse.block_array([[rows, sparse.csr_array(-np.ones((len(costs), 1)))], [inequalities, None]])
    found = in_thread(
        linprog,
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
    if not len(polytope.budgets):
        return
    costs = polytope.costs.reshape(len(polytope.budgets), -1) * polytope.support.ravel()
    units = np.maximum(np.abs(costs).max(axis=1), 1e-300 + 1e-6 * np.abs(polytope.budgets))
    costs, budgets = costs / units[:, None], polytope.budgets / units
    everything, (excess, x) = list(range(len(budgets))), _least_excess(polytope, costs, budgets)
    if x is None or excess < -THINNEST_INTERIOR * np.max(np.abs(costs) @ x + np.abs(budgets)):
        return
    for chosen in [*([index] for index in everything), everything][: len(budgets) + (len(budgets) > 1)]:
        excess, x = _least_excess(polytope, costs[chosen], budgets[chosen]) if chosen else (0.0, None)
        if x is None or excess < -THINNEST_INTERIOR * np.min(np.abs(costs[chosen]) @ x + np.abs(budgets[chosen])):
            continue
        if len(chosen) == 1 and polytope.kind == "long-run":  # there rare transitions can mislead a linear program
            least = plan(polytope.mdp, costs[chosen].reshape(polytope.shape)).state_values[polytope.reachable].min()
            if least < budgets[chosen[0]] - THINNEST_INTERIOR:
                everything.remove(chosen[0])
                continue
        is_infeasible = excess > THINNEST_INTERIOR * (1 + np.abs(budgets[chosen]).max())
        spent = costs[chosen] @ x * units[chosen]
        if len(chosen) > 1:
            nearest = f"the nearest policy spends {np.array2string(spent, precision=9)} of {polytope.budgets}"
            raise ValueError(
                f"{'no policy meets all the budgets' if is_infeasible else 'the budgets leave no interior'}: {nearest}"
            )
        name = f"budget {chosen[0]}, of {polytope.budgets[chosen[0]]:.9g}"
        if is_infeasible:
            raise ValueError(f"no policy meets {name}: the least that one can spend is {spent[0]:.9g}")
        if (
            _least_excess(polytope, -costs[chosen], -budgets[chosen])[0] < -THINNEST_INTERIOR
        ):  # else all policies spend it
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


def bounding_prices(polytope: Polytope, loss: Table, entropy: Any, temperature: float) -> Vector:
    """Prices under which every way round a goal polytope costs more than its `entropy`, or else more than 0."""
    from scipy.optimize import linprog

    if np.any(entropy):
        with contextlib.suppress(ValueError):
            return bounding_prices(polytope, loss - entropy, 0.0, temperature)
    used, count = np.flatnonzero(polytope.support), len(polytope.budgets)
    flows, costs = polytope.unconstrained.matrices().equalities[: len(loss)][:, used], polytope.costs.reshape(count, -1)
    losses, units = loss.ravel()[used], np.maximum(np.abs(costs).max(axis=1), 1e-300)
    unit = temperature - losses.min(initial=0)  # a vast penalty decides nothing, and would hide the losses that do
    capped = np.minimum(losses, 1e6 * unit)
    rows = sparse.hstack([flows.T, -(costs[:, used] / units[:, None]).T, np.ones((len(used), 1))])
    bounds = [(None, None)] * len(loss) + [(0, None)] * count + [(None, 1)]
    for thrift in (1e-3, 1e-7, 0.0):  # low prices are a better start, but only the best margin can prove anything
        aim = np.concatenate([np.zeros(len(loss)), np.full(count, thrift), [-1.0]])
        found = in_thread(linprog, aim, rows, capped / unit, bounds=bounds)
        if not found.success or found.x[-1] > 0:
            return found.x[len(loss) : -1] * unit / units if found.success else unit / units
    if found.ineqlin.marginals[capped < losses].any():  # the way round that it found is dearer than it knows
        return unit / units
    raise _unbounded("within the budgets,")


def most_entropy(problem: Problem) -> Any:
    """The most that `PolicyEntropy` can take off the loss of a step from each state."""
    weight = sum(
        np.max(piece.weight / problem.eta) for piece in problem.regulariser.pieces() if piece.target == "policy"
    )
    return weight and weight * np.log(np.maximum(problem.polytope.support.sum(axis=1, keepdims=True), 1))


def endless_state(problem: Problem) -> int | None:
    """A state from which a policy lowers the objective without bound by never reaching the goal, and spends nothing.

    In the end a power or a logarithm of x is negligible beside the loss and the policy's entropy, which grow with x.
    So there is one exactly if the least long-run mean of those two is not positive among the states that can recur.
    """
    polytope, pieces = problem.polytope, problem.regulariser.pieces()
    if polytope.goal is None:
        return None
    is_free = polytope.support & (polytope.costs <= 0).all(axis=0)
    if (problem.loss > most_entropy(problem))[is_free].all():
        return None
    terms = [function.built_in_terms() for target, function, _ in pieces if target != "policy"]
    component, inside = Graph(polytope.mdp).end_components(is_free)
    if not (inside.any() and all(own and own[0].kind != "entropy" for own in terms)):
        return None  # x ln x outgrows any loss, and a user's function may
    available = np.where(component[:, None] < 0, polytope.mdp.available, inside)
    loops, loss = StationaryMDP(polytope.mdp.transitions, available=available), np.where(inside, problem.loss, 0.0)
    try:
        gains = np.where(component < 0, np.inf, plan(loops, loss).state_values)
    except SolverError:  # the loops mix too slowly to plan on, which proves nothing
        return None
    if gains.min() <= 0 or len(terms) == len(pieces):
        return int(gains.argmin()) if gains.min() <= 0 else None
    weight = np.where(inside, sum(piece.weight for piece in problem.pieces() if piece.target == "policy"), 0.0)
    rates = 1 / np.maximum(weight, 1e-12 * weight.max())
    engine = Descent(soft := Problem(Polytope(loops).on_support(inside), loss, PolicyEntropy(), rates))
    engine.start(soft, None)
    is_endless = engine.advance() == READY and engine.network.gain[:, 0].min() <= 0
    return int(engine.network.anchor[engine.network.gain[:, 0].argmin()]) if is_endless else None


def check_bounded(problem: Problem) -> None:
    """Raise ValueError if the objective has no lower bound, as far as the pairs that spend nothing show."""
    if (state := endless_state(problem)) is not None:
        check_budgets(problem.polytope)
        raise _unbounded(f"from {problem.polytope.layout.place(state)}")


def failure(problem: Problem, attempts: tuple[Attempt, ...]) -> SolverError:
    """The error for a problem that no engine solved. Raises ValueError instead if the problem has no solution."""
    check_bounded(problem)
    check_budgets(problem.polytope)
    outcome = OUTCOMES.index(attempts[-1].outcome)
    if outcome == ENDLESS:
        raise ValueError(
            "the objective has no lower bound that float64 can resolve: a policy gains by putting off the goal for "
            f"over {LONGEST_WALK:.0e} steps. Raise the losses or eta, or add Shannon()"
        )
    cause = {
        MASS_TOO_SMALL: "some state's mass is too small for float64 under this regulariser",
        TOO_MANY_STEPS: f"the visits overflow the precision of float64: the goal is over {LONGEST_WALK:.0e} steps away",
    }.get(outcome, "Newton's method did not converge")
    for target, function, _ in problem.regulariser.pieces():
        if target != "policy" and not function.built_in_terms():
            cause = next((f"{function!r} cannot be used: {fault}" for fault in faults_of(function)), cause)
    return SolverError(f"{cause}\n{Info(attempts)}")
