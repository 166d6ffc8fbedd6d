"""`solve`, the one entry to every solver of the FTRL step."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import one_of, whole
from occupancy.jit import Const, Struct, Table, virtual
from occupancy.mdp.inputs import numbers
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers.conic import solve_clarabel, solve_cvxpy
from occupancy.solvers.cores import borrowed_core, is_plain
from occupancy.solvers.diagnosis import check_bounded
from occupancy.solvers.leader_core import LeaderCore
from occupancy.solvers.newton.single import solve_newton
from occupancy.solvers.primal_dual.single import solve_primal_dual, suits_primal_dual
from occupancy.solvers.reference import solve_reference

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
) -> Solution:
    """Minimise <x, loss> + regulariser(x) / eta over the problem's polytope.

    `solver` is "newton", "clarabel", "cvxpy", "mpmath", or a callable that takes the problem and returns a
    `Solution` or just x. `warm_start`, an earlier solution or its x, changes only how long Newton takes.
    Raises `SolverError` if the solver does not converge within `max_iter` iterations.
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
    if isinstance(solver, str) and solver == "newton" and is_plain(problem):
        return solve_newton(problem, _x_of(warm_start), limit)
    check_solver(solver)
    guess = None if warm_start is None else checked_guess(problem, warm_start)
    if solver == "newton":
        check_bounded(problem)
        if suits_primal_dual(problem) and (solution := solve_primal_dual(problem, guess, limit)[0]) is not None:
            return solution
        with borrowed_core(problem) as core:
            if guess is not None:
                core.guess(guess)
            if limit is not None:
                core.limit_iterations(limit)
            return solution_of(problem, core)
    if solver == "mpmath" and not is_plain(problem):
        raise ValueError('solver="mpmath" takes a separable regulariser with one rate, on a known, layered model')
    return _OTHER_SOLVERS[solver](problem, guess and guess.x, limit)


def _x_of(given: Any) -> Any:
    return getattr(given, "x", given)


def checked_guess(problem: Problem, guess: Any) -> Solution:
    """A solution, or just its x, as a `Solution` of the problem's shape."""
    x = numbers("warm_start", _x_of(guess), problem.polytope.shape)
    return (
        Solution(x, x, 0.0, 0, None, guess.values, guess.prices, guess.gain)
        if isinstance(guess, Solution)
        else Solution(x, x, 0.0)
    )


def solution_of(problem: Problem, core: LeaderCore) -> Solution:
    """Let a leader that was built for `problem` solve it."""
    if not core.finish():
        error = core.failure()
        check_bounded(problem, has_failed=True)
        raise error
    q, multipliers = core.transitions(), core.multipliers()
    multipliers.setdefault("prices", np.zeros(0))
    steps = int(core.diagnostics().get("newton_steps", 0))
    return Solution(core.x.copy(), core.policy.copy(), problem.objective(core.x, q), steps, q, **multipliers)


def solve_batch(problems: Iterable[Problem], solver: Solver = "newton", threads: int | None = None) -> list[Solution]:
    """Solve each problem, on `threads` threads (by default one a core). The kernels release the GIL."""
    with ThreadPoolExecutor(thread_count(threads)) as pool:
        return list(pool.map(lambda problem: solve(problem, solver), problems))


def thread_count(threads: int | None) -> int:
    """`threads`, or else the number of cores."""
    return (os.cpu_count() or 1) if threads is None else whole("threads", threads, most=1024)
