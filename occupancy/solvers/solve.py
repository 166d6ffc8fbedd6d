"""`solve`, the one entry to every solver of the FTRL step."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import flag, one_of, whole
from occupancy.jit import Const, Struct, Table, virtual
from occupancy.mdp.inputs import numbers
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers.conic import solve_clarabel, solve_cvxpy
from occupancy.solvers.reference import solve_reference
from occupancy.solvers.route import is_plain
from occupancy.solvers.settings import MAX_ITERATIONS
from occupancy.solvers.single import solve_newton

Solver = str | Callable[[Any], Solution | ArrayLike]
_OTHER_SOLVERS: dict[str, Callable[..., Solution]] = {
    "clarabel": solve_clarabel,
    "cvxpy": solve_cvxpy,
    "mpmath": solve_reference,
}


class CompiledSolver(Struct):
    """A solver that a learner calls without leaving compiled code. It keeps what it needs of the model."""

    @virtual
    def solve(self, loss: Const[Table], eta: float, x: Table) -> None:
        """Write the minimiser into `x`, which holds the previous one, or zeros."""
        raise NotImplementedError(f"{type(self).__name__} has no solve(loss, eta, x)")

    def __call__(self, problem: Problem) -> Table:
        x = np.zeros(problem.polytope.shape)
        self.solve(problem.loss, problem.eta, x)
        return x


def check_solver(solver: Solver) -> Solver:
    """Return `solver` if it is a callable or a known name."""
    return solver if callable(solver) else one_of("solver", solver, ("newton", *_OTHER_SOLVERS))


def solve(
    problem: Problem,
    solver: Solver = "newton",
    warm_start: Solution | ArrayLike | None = None,
    *,
    max_iter: int | None = None,
    verbose: bool = False,
) -> Solution:
    """Minimise <x, loss> + regulariser(x) / eta over the problem's polytope.

    `solver` is "newton", "clarabel", "cvxpy", "mpmath", or a callable that takes the problem and returns a
    `Solution` or just x. `warm_start`, an earlier solution or its x, changes only how long Newton takes.
    Raises `SolverError` if the solver does not converge within `max_iter` iterations. With `verbose`, Newton
    prints a line for each iteration.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"expected a Problem, not {type(problem).__name__}")
    if callable(solver):
        if max_iter is not None:
            raise ValueError("max_iter applies to the built-in solvers only")
        answer: Any = solver(problem)
        checked = problem.solution(_x_of(answer), getattr(answer, "iterations", 0), getattr(answer, "q", None))
        return answer if isinstance(answer, Solution) else checked
    limit = None if max_iter is None else whole("max_iter", max_iter)
    guess = None if warm_start is None else checked_guess(problem, warm_start)
    if isinstance(solver, str) and solver == "newton":
        verbose = verbose is not False and flag("verbose", verbose)
        return solve_newton(problem, guess, limit or MAX_ITERATIONS, verbose)[0]
    check_solver(solver)
    if solver == "mpmath" and not is_plain(problem):
        raise ValueError('solver="mpmath" takes a separable regulariser with one rate, on a known, layered model')
    return _OTHER_SOLVERS[solver](problem, guess and guess.x, limit)


def _x_of(given: Any) -> Any:
    return getattr(given, "x", given)


def checked_guess(problem: Problem, guess: Any) -> Solution:
    """A solution, or just its x, as a `Solution` of the problem's shape."""
    x, like = guess.x if isinstance(guess, Solution) else None, problem.loss
    if type(x) is np.ndarray and x.shape == like.shape and x.dtype is like.dtype and x.flags.c_contiguous:
        return guess
    x = numbers("warm_start", _x_of(guess), problem.polytope.shape)
    return Solution(x, x, 0.0)


def solve_batch(problems: Iterable[Problem], solver: Solver = "newton", threads: int | None = None) -> list[Solution]:
    """Solve each problem, on `threads` threads (by default one a core). That gains from some thousands of pairs."""
    with ThreadPoolExecutor(thread_count(threads)) as pool:
        return list(pool.map(lambda problem: solve(problem, solver), problems))


def thread_count(threads: int | None) -> int:
    """`threads`, or else the number of cores."""
    return (os.cpu_count() or 1) if threads is None else whole("threads", threads, most=1024)
