"""One problem, solved by the engines of its route."""

import functools
from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Table, Vector, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.mdp.graph import Graph
from occupancy.polytope.problem import Attempt, Info, Problem, Solution
from occupancy.solvers.diagnosis import check_bounded, failure
from occupancy.solvers.engine import Engine, Sensitivity
from occupancy.solvers.pieces import is_homogeneous
from occupancy.solvers.route import route
from occupancy.status import PAUSED, READY


@kernel
def _advance(engine: Engine, limit: int, is_verbose: bool, x: Table, policy: Table) -> int:
    engine.max_iterations, engine.is_verbose = limit, is_verbose
    status = engine.advance()
    if status == READY:
        engine.read(x, policy)
    return status


def solve_newton(
    problem: Problem, guess: Solution | None, limit: int, verbose: bool = False, change: Table | None = None
) -> tuple[Solution, Sensitivity | None]:
    """The solution, and how it answers a `change` of loss if one is given. Raises if no engine finds both."""
    attempts: tuple[Attempt, ...] = ()
    x, policy = np.empty(problem.loss.shape), np.empty(problem.loss.shape)
    if problem.polytope.goal is not None:
        check_bounded(problem)
    for kind in route(problem):
        idle = kind.idle(problem)
        try:
            engine = idle.pop()  # taken out, so that two threads never share one
        except IndexError:
            engine = kind(problem)
        engine.start(problem, guess)
        while (status := call_unchecked(_advance, engine, limit, verbose, x, policy)) == PAUSED:
            engine.report()
        attempts += engine.attempts()
        if verbose:
            print(attempts[-1])
        solution = solution_of(problem, engine, x, policy, attempts) if status == READY else None
        found = None if change is None or solution is None else engine.respond(x, change)
        idle.append(engine)
        if solution is not None and (change is None or found is not None):
            return solution, found
        guess, limit = solution or guess, limit - engine.iterations
    if solution is not None:
        raise SolverError(f"the linear equations of the gradient are too ill-conditioned to solve\n{solution.info}")
    raise failure(problem, attempts)


def solution_of(problem: Problem, engine: Engine, x: Table, policy: Table, attempts: tuple[Attempt, ...]) -> Solution:
    """The whole answer of an engine that has solved the problem, and whose x and policy these are."""
    values: Any
    (q, values, prices, gain), info = engine.multipliers(), Info(attempts)
    if values is not None and not problem.regulariser.is_separable and is_homogeneous(problem.regulariser):
        values = functools.partial(_complete_values, problem, values, prices)  # that can take another solve
    elif values is not None and problem.polytope.discount == 0:  # then only the start is visited
        values[~x.any(axis=1)] = np.nan
    steps = attempts[0].iterations if len(attempts) == 1 else info.iterations
    solution = object.__new__(Solution)  # a frozen class's own `__init__` takes a twentieth of a small solve
    fields = x, policy, engine.objective(problem, x, q), steps, q, values, prices, gain, info
    vars(solution).update(zip(Solution.__match_args__, fields, strict=False))
    return solution


def _complete_values(problem: Problem, values: Any, prices: Any) -> Vector:
    """The soft Bellman equation also defines the values of the states that no start reaches, unless they are -inf."""
    polytope, missing = problem.polytope, np.isnan(values)
    if not missing.any() or polytope.kind == "long-run" or type(problem.eta) is not float:
        return values
    pairs = polytope.layout.available if polytope.goal is None else Graph(polytope.mdp).almost_sure(polytope.goal)[1]
    if (missing & pairs.any(axis=1)).any():
        loss = problem.loss + np.tensordot(prices, polytope.costs, 1)
        try:
            everywhere = Problem(polytope.unconstrained.on_support(pairs), loss, problem.regulariser, problem.eta)
            engine = route(everywhere)[0](everywhere)
            check_bounded(everywhere)
        except ValueError:
            return values
        engine.start(everywhere, None)
        if engine.advance() == READY:
            values[missing] = np.asarray(engine.multipliers()[1])[missing]
    return values
