"""`solve`, the one entry to every solver of the FTRL step."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from occupancy.errors import one_of, whole
from occupancy.mdp.inputs import numbers
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers.conic import solve_clarabel, solve_cvxpy
from occupancy.solvers.newton import solve_newton

Solver = str | Callable[[Problem], Solution | ArrayLike]
SOLVERS = {"newton": solve_newton, "clarabel": solve_clarabel, "cvxpy": solve_cvxpy}


def check_solver(solver: Solver) -> Solver:
    """Return `solver` if it is a callable or a known name."""
    return solver if callable(solver) else one_of("solver", solver, tuple(SOLVERS))


def solve(
    problem: Problem,
    solver: Solver = "newton",
    warm_start: Solution | ArrayLike | None = None,
    *,
    max_iter: int | None = None,
) -> Solution:
    """Minimise <x, loss> + regulariser(x) / eta over the problem's polytope.

    `solver` is "newton", "clarabel", "cvxpy", or a callable that takes the problem and returns a
    `Solution` or just x. `warm_start`, an earlier solution or its x, changes only how long Newton takes.
    Raises `SolverError` if the solver does not converge within `max_iter` iterations.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"expected a Problem, not {type(problem).__name__}")
    check_solver(solver)
    if callable(solver):
        if max_iter is not None:
            raise ValueError("max_iter applies to the built-in solvers only")
        answer = solver(problem)
        x, iterations = getattr(answer, "x", answer), getattr(answer, "iterations", 0)
        checked = problem.solution(x, iterations)
        return answer if isinstance(answer, Solution) else checked
    start = None
    if warm_start is not None:
        start = numbers("warm_start", getattr(warm_start, "x", warm_start), problem.polytope.shape)
    return SOLVERS[solver](problem, start, None if max_iter is None else whole("max_iter", max_iter))
