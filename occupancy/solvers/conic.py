"""The FTRL step as a power-cone program, solved by Clarabel directly or through CVXPY.

Both are accurate to about 1e-3 in absolute terms. They serve as an independent check and a baseline.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.errors import SolverError
from occupancy.jit import Table, Vector
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.planning import plan
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers.occupancy_bounds import optimistic_values

# Clarabel takes a problem with costs near 1e11 for unbounded. A pair at the cap has x below 1e-12.
_COST_CAP = 1e6
# Clarabel can stall just short of its tolerance on one of these step rules and finish on another.
_STEP_RULES: tuple[dict[str, Any], ...] = (
    {},
    {"min_switch_step_length": 1e-3, "max_step_fraction": 0.9},
    {"min_switch_step_length": 0.5, "max_step_fraction": 0.8},
    {"min_switch_step_length": 1e-3, "max_step_fraction": 0.7, "equilibrate_enable": False},
)


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """Minimise cost . z - sum(z[:size] ** power) with equalities @ z = totals and inequalities @ z <= 0.

    z holds the components of the polytope's variables that are `free` to be positive.
    """

    cost: Vector
    equalities: Any
    totals: Vector
    inequalities: Any
    free: Any
    size: int
    power: float


def formulate(problem: Problem) -> ConicProgram:
    """The program for `problem`, with the optimal value function taken out of its loss."""
    polytope, model = problem.polytope, problem.polytope.model
    matrices, size = polytope.matrices(), int(polytope.support.sum())
    if isinstance(model, LayeredMDP):
        action_values = plan(model, problem.loss).action_values
    else:
        action_values = optimistic_values(model, problem.loss)
    values = action_values.min(axis=1)
    cost = np.minimum(problem.eta * (action_values - values[:, None]), _COST_CAP).ravel()
    if not polytope.is_known:
        entries = polytope.entries
        ahead = (action_values - problem.loss).ravel()[entries.pair]
        cost = np.concatenate([cost, problem.eta * (values[entries.successor] - ahead)])
    columns = np.flatnonzero(matrices.free)
    equalities, inequalities = matrices.equalities[:, columns], matrices.inequalities[:, columns]
    rows = np.flatnonzero(np.diff(equalities.indptr))
    # The cones keep x positive; q needs rows of its own.
    signs = -sparse.eye_array(len(columns) - size, len(columns), k=size)
    inequalities = sparse.vstack([inequalities[np.flatnonzero(np.diff(inequalities.indptr))], signs])
    power = 1 / problem.regulariser.alpha
    return ConicProgram(
        cost[columns], equalities[rows], matrices.totals[rows], inequalities, columns, size, power
    )


def clarabel_solver(program: ConicProgram, **options: Any) -> Any:
    """Clarabel, set up for `program` and ready to solve. Its variables are z and then t <= x ** power."""
    import clarabel

    size, width, index = program.size, len(program.cost) + program.size, np.arange(program.size)
    places = (np.concatenate([3 * index, 3 * index + 2]), np.concatenate([index, len(program.cost) + index]))
    cone_rows = sparse.coo_array((-np.ones(2 * size), places), (3 * size, width))
    linear = sparse.coo_array(sparse.vstack([program.equalities, program.inequalities]))
    linear.resize((linear.shape[0], width))
    n_inequalities = program.inequalities.shape[0]
    settings = clarabel.DefaultSettings()
    for name, value in {"verbose": False, **options}.items():
        setattr(settings, name, value)
    return clarabel.DefaultSolver(
        sparse.csc_matrix((width, width)),
        np.concatenate([program.cost, -np.ones(size)]),
        sparse.csc_matrix(sparse.vstack([linear, cone_rows])),
        np.concatenate([program.totals, np.zeros(n_inequalities), np.tile([0.0, 1.0, 0.0], size)]),
        [
            clarabel.ZeroConeT(len(program.totals)),
            clarabel.NonnegativeConeT(n_inequalities),
            *[clarabel.PowerConeT(program.power)] * size,
        ],
        settings,
    )


def cvxpy_model(program: ConicProgram, cost: Any) -> tuple[Any, Any]:
    """`program` as a CVXPY problem, and its variable z. `cost` may be a parameter."""
    import cvxpy as cp

    z = cp.Variable(len(program.cost))
    constraints = [program.equalities @ z == program.totals]
    if program.inequalities.shape[0]:
        constraints.append(program.inequalities @ z <= 0)
    # Without approx=False, CVXPY rounds the exponent to a nearby fraction.
    spread = cp.sum(cp.power(z[: program.size], program.power, approx=False))
    return cp.Problem(cp.Minimize(cost @ z - spread), constraints), z


Attempt = tuple[str, Any, Any, int]  # the status, z, the linear constraints' multipliers, the iterations


def _with_clarabel(program: ConicProgram, options: dict[str, Any]) -> Attempt:
    result = clarabel_solver(program, **options).solve()
    n_linear = len(program.totals) + program.inequalities.shape[0]
    return str(result.status), result.x[: len(program.cost)], result.z[:n_linear], result.iterations


def _with_cvxpy(program: ConicProgram, options: dict[str, Any]) -> Attempt:
    import cvxpy as cp

    model, z = cvxpy_model(program, program.cost)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an inaccurate solution becomes an error
        try:
            model.solve(solver=cp.CLARABEL, **options)
        except cp.SolverError:
            return "a numerical failure", None, None, 0
    if model.status != cp.OPTIMAL:
        return model.status, None, None, 0
    multipliers = np.concatenate([constraint.dual_value for constraint in model.constraints])
    return "Solved", z.value, multipliers, model.solver_stats.num_iters


def _solve(attempt: Any, problem: Problem, max_iter: int | None) -> Solution:
    program = formulate(problem)
    for rule in _STEP_RULES if max_iter is None else [{"max_iter": max_iter}]:
        status, values, multipliers, iterations = attempt(program, rule)
        if status == "Solved":
            break
    else:
        raise SolverError(f"Clarabel did not converge: it stopped with {status}")
    z, size = np.array(values), program.size
    # An entry below the solver's tolerance can come out negative. Its reduced cost still tells its size.
    reduced = program.cost + sparse.vstack([program.equalities, program.inequalities]).T @ np.array(
        multipliers
    )
    lost = np.flatnonzero(z[:size] <= 0)
    z[lost] = np.maximum(reduced[lost] / program.power, 1.0) ** -problem.regulariser.exponent
    polytope = problem.polytope
    n_pairs = polytope.support.size
    whole = np.zeros(n_pairs if polytope.is_known else n_pairs + len(polytope.entries.pair))
    whole[program.free] = z
    x = whole[:n_pairs].reshape(polytope.shape)
    return problem.solution(x, iterations, None if polytope.is_known else whole[n_pairs:])


def solve_clarabel(problem: Problem, warm_start: Table | None, max_iter: int | None) -> Solution:
    """Solve `problem` with Clarabel. An interior-point method has no use for a warm start."""
    return _solve(_with_clarabel, problem, max_iter)


def solve_cvxpy(problem: Problem, warm_start: Table | None, max_iter: int | None) -> Solution:
    """Solve `problem` with Clarabel through CVXPY."""
    return _solve(_with_cvxpy, problem, max_iter)
