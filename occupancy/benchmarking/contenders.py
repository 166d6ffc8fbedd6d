"""Solvers as the benchmark drives them, each with what it can prepare once taken out of its solves.

A contender is a function of a problem that returns another, which solves problems on the same polytope. A peer
sets that one's `own_seconds` to the time of the solver alone, so that it is not charged for our code around it.
"""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

from occupancy.benchmarking.nonlinear import Dual, ipopt
from occupancy.errors import SolverError
from occupancy.solvers.conic import clarabel_cost, clarabel_solver, cvxpy_model
from occupancy.solvers.conic_form import formulate, linear_cost, solution_from
from occupancy.solvers.solve import solve

Step = Callable[[Any], Any]


def _newton(first: Any) -> Step:
    last = [None]

    def step(problem: Any) -> Any:
        solution = solve(problem, warm_start=last.pop())
        last.append(solution)  # type: ignore[arg-type]
        return solution

    return step


def _clarabel(first: Any, accepted: tuple[str, ...] = ("Solved",), **options: Any) -> Step:
    program = formulate(first)
    solver = clarabel_solver(program, max_threads=1, presolve_enable=False, **options)

    def step(problem: Any) -> Any:
        cost, began = clarabel_cost(program, linear_cost(problem, program.free)), time.perf_counter()
        if problem is not first:
            solver.update(q=cost)
        result = solver.solve()
        vars(step)["own_seconds"] = time.perf_counter() - began
        if str(result.status) not in accepted:
            raise SolverError(f"Clarabel stopped with {result.status}")
        return solution_from(problem, program, result.x[: len(program.cost)])

    return step


def _through_cvxpy(first: Any, solver: str, **options: Any) -> Step:
    import cvxpy as cp

    program = formulate(first)
    cost = cp.Parameter(len(program.cost), value=program.cost)
    model, z = cvxpy_model(program, cost, power_cones=solver != "ECOS")

    def step(problem: Any) -> Any:
        cost.value, began = linear_cost(problem, program.free), time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model.solve(solver=solver, warm_start=True, **options)
        # With Clarabel, which is a peer by itself too, it is CVXPY that is timed.
        whole = time.perf_counter() - began
        vars(step)["own_seconds"] = whole if solver == "CLARABEL" else model.solver_stats.solve_time
        if model.status != cp.OPTIMAL:
            raise SolverError(f"{solver} stopped with {model.status}")
        return solution_from(problem, program, z.value)

    with warnings.catch_warnings(action="ignore"):
        model.get_problem_data(solver)  # compiles the parametrised program once
    return step


_TIGHT = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-13)
CONTENDERS: dict[str, Callable[[Any], Step]] = {
    "newton": _newton,
    "clarabel": _clarabel,
    "clarabel-tight": functools.partial(_clarabel, accepted=("Solved", "AlmostSolved"), **_TIGHT),
    "cvxpy": functools.partial(_through_cvxpy, solver="CLARABEL", max_threads=1),
    "scs": functools.partial(_through_cvxpy, solver="SCS", eps_abs=1e-7, eps_rel=1e-7, max_iters=20_000),
    "ecos": functools.partial(_through_cvxpy, solver="ECOS"),
    "fatrop": Dual,
    "fatrop-interpreted": functools.partial(Dual, compiled=False),
    "ipopt": ipopt,
}


def contender(solver: Any) -> Callable[[Any], Step]:
    """A built-in's name, an object whose `prepare` is a contender, or a plain solver."""
    if isinstance(solver, str):
        return CONTENDERS[solver]
    return getattr(solver, "prepare", lambda first: solver)
