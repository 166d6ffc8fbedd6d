"""The FTRL step as a power-cone program, solved by Clarabel directly or through CVXPY.

    minimise cost . x - sum(t)   subject to   equalities @ x = totals,   x ** power >= |t|

Both are accurate to about 1e-3 in absolute terms. They serve as an independent check and a baseline.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.errors import SolverError
from occupancy.jit import Table, Vector
from occupancy.mdp.planning import plan
from occupancy.polytope.problem import Problem, Solution

# Clarabel takes a problem with costs near 1e11 for unbounded. A pair at the cap has x below 1e-12.
_COST_CAP = 1e6


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """The data of the program, over the pairs that can be visited."""

    cost: Vector
    equalities: Any
    totals: Vector
    power: float


def formulate(problem: Problem) -> ConicProgram:
    """The program for `problem`, with the optimal value function taken out of its loss."""
    polytope = problem.polytope
    best = plan(polytope.mdp, problem.loss)
    gaps = (best.action_values - best.state_values[:, None])[polytope.support]
    states = np.flatnonzero(polytope.mdp.reachable)
    equalities = polytope.flow_matrix[states][:, np.flatnonzero(polytope.support)]
    cost = np.minimum(problem.eta * gaps, _COST_CAP)
    return ConicProgram(cost, equalities, polytope.inflow[states], 1 / problem.regulariser.alpha)


def clarabel_solver(program: ConicProgram, **options: Any) -> Any:
    """Clarabel, set up for `program` and ready to solve. Its variables are x and then t."""
    import clarabel

    n_rows, size = program.equalities.shape
    index = np.arange(size)
    places = (np.concatenate([3 * index, 3 * index + 2]), np.arange(2 * size))
    cone_rows = sparse.coo_array((-np.ones(2 * size), places), (3 * size, 2 * size))
    equalities = sparse.hstack([program.equalities, sparse.coo_array((n_rows, size))])
    settings = clarabel.DefaultSettings()
    for name, value in {"verbose": False, **options}.items():
        setattr(settings, name, value)
    return clarabel.DefaultSolver(
        sparse.csc_matrix((2 * size, 2 * size)),
        np.concatenate([program.cost, -np.ones(size)]),
        sparse.csc_matrix(sparse.vstack([equalities, cone_rows])),
        np.concatenate([program.totals, np.tile([0.0, 1.0, 0.0], size)]),
        [clarabel.ZeroConeT(n_rows), *[clarabel.PowerConeT(program.power)] * size],
        settings,
    )


def solve_clarabel(problem: Problem, warm_start: Table | None, max_iter: int | None) -> Solution:
    """Solve `problem` with Clarabel. An interior-point method has no use for a warm start."""
    program = formulate(problem)
    result = clarabel_solver(program, **_options(max_iter)).solve()
    if str(result.status) != "Solved":
        raise SolverError(f"Clarabel stopped with status {result.status} after {result.iterations} iterations")
    n_rows, size = program.equalities.shape
    return _solution(problem, program, np.array(result.x[:size]), np.array(result.z[:n_rows]), result.iterations)


def solve_cvxpy(problem: Problem, warm_start: Table | None, max_iter: int | None) -> Solution:
    """Solve `problem` with Clarabel through CVXPY."""
    import cvxpy as cp

    program = formulate(problem)
    x = cp.Variable(len(program.cost))
    balance = program.equalities @ x == program.totals
    # Without approx=False, CVXPY rounds the exponent to a nearby fraction.
    objective = cp.Minimize(program.cost @ x - cp.sum(cp.power(x, program.power, approx=False)))
    model = cp.Problem(objective, [balance])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an inaccurate solution becomes an error below
        try:
            model.solve(solver=cp.CLARABEL, **_options(max_iter))
        except cp.SolverError as error:
            raise SolverError(f"CVXPY failed: {error}") from None
    if model.status != cp.OPTIMAL:
        raise SolverError(f"CVXPY stopped with status {model.status}")
    return _solution(problem, program, x.value, balance.dual_value, model.solver_stats.num_iters)


def _options(max_iter: int | None) -> dict[str, Any]:
    return {} if max_iter is None else {"max_iter": max_iter}


def _solution(
    problem: Problem, program: ConicProgram, values: Vector, multipliers: Vector, iterations: int
) -> Solution:
    # An entry below the solver's tolerance can come out negative. Its reduced cost still tells its size.
    reduced = (program.cost + program.equalities.T @ multipliers) / program.power
    lost = values <= 0
    values[lost] = np.maximum(reduced[lost], 1.0) ** -problem.regulariser.exponent
    x = np.zeros(problem.polytope.shape)
    x[problem.polytope.support] = values
    return problem.solution(x, iterations)
