"""Any problem solved as a conic program, by Clarabel directly or through CVXPY.

Both are accurate to about 1e-3 in absolute terms. They serve as an independent check and a baseline.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occupancy.errors import SolverError
from occupancy.jit import Vector
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers.conic_form import COST_CAP, ConicProgram, formulate, solution_from

# Clarabel can stall just short of its tolerance on one of these step rules and finish on another.
_STEP_RULES: tuple[dict[str, Any], ...] = (
    {},
    {"min_switch_step_length": 1e-3, "max_step_fraction": 0.9},
    {"min_switch_step_length": 0.5, "max_step_fraction": 0.8},
    {"min_switch_step_length": 1e-3, "max_step_fraction": 0.7, "equilibrate_enable": False},
)
# Where the argument, the reference (or 1) and t <= -term(argument) stand in each kind of cone.
_CONE_ORDER = {"power": (0, 1, 2), "entropy": (1, 2, 0), "log": (2, 1, 0)}
# A pair whose cost was capped must come out smaller than this, or the cap has changed the answer.
_NEGLIGIBLE = 1e-5
# CVXPY keeps global state while it builds a model, the warning filters among it.
_CVXPY_LOCK = threading.Lock()


def clarabel_cost(program: ConicProgram, cost: Vector) -> Vector:
    """The objective of Clarabel's variables: z, and then a bound t for each cone."""
    return np.concatenate([cost, *(-curve.weights for curve in program.curves)])


def clarabel_solver(program: ConicProgram, **options: Any) -> Any:
    """Clarabel, set up for `program` and ready to solve."""
    import clarabel

    cost, column = clarabel_cost(program, program.cost), len(program.cost)
    blocks = [sparse.coo_array(sparse.vstack([program.equalities, program.inequalities]))]
    blocks[0].resize((blocks[0].shape[0], len(cost)))
    constants = [program.totals, program.limits]
    cones = [clarabel.ZeroConeT(len(program.totals)), clarabel.NonnegativeConeT(len(program.limits))]
    for kind, power, weights, argument, reference in program.curves:
        size, order = len(weights), _CONE_ORDER[kind]
        bound = sparse.eye_array(size, len(cost), k=column)
        parts = [sparse.coo_array(part) for part in (argument, (size, 1) if reference is None else reference, bound)]
        rows = np.concatenate([3 * part.row + place for part, place in zip(parts, order, strict=True)])
        columns, values = np.concatenate([part.col for part in parts]), np.concatenate([part.data for part in parts])
        blocks.append(sparse.coo_array((-values, (rows, columns)), (3 * size, len(cost))))
        constants.append(np.tile(np.eye(3)[order[1]] * (reference is None), size))
        cones += [clarabel.PowerConeT(power) if kind == "power" else clarabel.ExponentialConeT()] * size
        column += size
    settings = clarabel.DefaultSettings()
    for name, value in {"verbose": False, **options}.items():
        setattr(settings, name, value)
    matrix, no_quadratic = sparse.csc_matrix(sparse.vstack(blocks)), sparse.csc_matrix((len(cost),) * 2)
    return clarabel.DefaultSolver(no_quadratic, cost, matrix, np.concatenate(constants), cones, settings)


def cvxpy_model(program: ConicProgram, cost: Any, power_cones: bool = True) -> tuple[Any, Any]:
    """`program` as a CVXPY problem, and its variable z. `cost` may be a parameter.

    Without `power_cones`, CVXPY rounds each exponent to a nearby fraction.
    """
    import cvxpy as cp

    z = cp.Variable(len(program.cost))
    objective, constraints = cost @ z, [program.equalities @ z == program.totals]
    if len(program.limits):
        constraints.append(program.inequalities @ z <= program.limits)
    for kind, power, weights, argument, reference in program.curves:
        if reference is not None:
            objective += weights @ cp.rel_entr(argument @ z, reference @ z)
        elif kind == "power":
            objective -= weights @ cp.power(argument @ z, power, approx=not power_cones)
        else:
            objective -= weights @ (cp.entr if kind == "entropy" else cp.log)(argument @ z)
    return cp.Problem(cp.Minimize(objective), constraints), z


class _Attempt(NamedTuple):
    status: str
    z: Any
    multipliers: Any  # of the linear constraints
    iterations: int


def _with_clarabel(program: ConicProgram, options: dict[str, Any]) -> _Attempt:
    result, n_linear = clarabel_solver(program, **options).solve(), len(program.totals) + len(program.limits)
    return _Attempt(str(result.status), result.x[: len(program.cost)], result.z[:n_linear], result.iterations)


def _with_cvxpy(program: ConicProgram, options: dict[str, Any]) -> _Attempt:
    # These are the steps of model.solve, without its warning about an inaccurate solution, which becomes an error.
    with _CVXPY_LOCK:
        model, z = cvxpy_model(program, program.cost)
        data, chain, inverse = model.get_problem_data("CLARABEL", solver_opts=options)
    result = chain.solve_via_data(model, data, solver_opts=dict(options))
    if str(result.status) != "Solved":
        return _Attempt(str(result.status), None, None, 0)
    answer = chain.invert(result, inverse)
    multipliers = np.concatenate([np.ravel(answer.dual_vars[constraint.id]) for constraint in model.constraints])
    return _Attempt("Solved", answer.primal_vars[z.id], multipliers, result.iterations)


def _solve(attempt: Callable[..., _Attempt], problem: Problem, max_iter: int | None, cap: float = COST_CAP) -> Solution:
    if not problem.polytope.support.any():  # the start is a goal
        return problem.solution(np.zeros(problem.polytope.shape))
    program = formulate(problem, cap)
    for rule in _STEP_RULES if max_iter is None else [{"max_iter": max_iter}]:
        status, values, multipliers, iterations = attempt(program, rule)
        if status == "Solved":
            break
    else:
        raise SolverError(f"Clarabel did not converge: it stopped with {status}")
    z = np.array(values)
    if (z[program.cost == cap] > _NEGLIGIBLE).any():
        return _solve(attempt, problem, max_iter, np.inf)
    reduced = program.cost + sparse.vstack([program.equalities, program.inequalities]).T @ np.array(multipliers)
    return solution_from(problem, program, _made_positive(program, z, reduced), iterations)


def _made_positive(program: ConicProgram, z: Vector, reduced: Vector) -> Vector:
    """An entry below the solver's tolerance can come out negative. Its reduced cost still tells its size."""
    sizes = np.zeros(len(z))
    for kind, power, weights, argument, _ in program.curves:
        alone = np.flatnonzero(np.diff(argument.indptr) == 1)
        at = argument.indices[argument.indptr[alone]]
        slack = np.maximum(reduced[at] / weights[alone], 1.0)
        size = np.exp(-1 - slack) if kind == "entropy" else (slack / (power or 1)) ** (1 / (power - 1))
        np.maximum.at(sizes, at, np.clip(size, 1e-300, 1e-8))
    return np.where((z <= 0) & (sizes > 0), sizes, z)


def solve_clarabel(problem: Problem, warm_start: Any, max_iter: int | None) -> Solution:
    """Solve `problem` with Clarabel. An interior-point method has no use for a warm start."""
    return _solve(_with_clarabel, problem, max_iter)


def solve_cvxpy(problem: Problem, warm_start: Any, max_iter: int | None) -> Solution:
    """Solve `problem` with Clarabel through CVXPY."""
    return _solve(_with_cvxpy, problem, max_iter)
