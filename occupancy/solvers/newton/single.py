"""Solving one problem, on a workspace that an earlier one may have left."""

import weakref

import numpy as np
from numpy.typing import ArrayLike

from occupancy.jit import Const, Table, Vector, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.jit.lanes import LANES, if_less, load, splat, total
from occupancy.mdp.inputs import numbers
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.flows import MAX_ITERATIONS, UNIT, publish
from occupancy.solvers.leader_core import Sensitivity
from occupancy.solvers.linear.choice import idle_workspaces
from occupancy.solvers.newton import failure, workspace
from occupancy.solvers.newton.anchor import guess_levels, shift_slack
from occupancy.solvers.newton.derivatives import sensitivity, write_values
from occupancy.solvers.newton.driver import Newton
from occupancy.solvers.newton.links import SumLink, link_of, sum_penalty
from occupancy.solvers.newton.state import SEARCH, reset
from occupancy.status import READY

_NO_GUESS, _NO_PRICES = np.zeros((0, 0)), np.zeros(0)


class _Workspace:
    """A solver, and what it solved last."""

    def __init__(self, problem: Problem) -> None:
        self.newton, self.dynamics = workspace(problem.polytope.mdp, problem.regulariser), problem.polytope.mdp.dynamics
        self.is_tsallis = False
        self.regulariser: Regulariser | None = None
        self.last_x: weakref.ref[Table] | None = None

    def fit(self, problem: Problem) -> None:
        """Take the problem's model and regulariser. If either is new, the last answer no longer serves."""
        mdp, regulariser, last = problem.polytope.mdp, problem.regulariser, self.regulariser
        if self.dynamics is not mdp.dynamics:
            self.dynamics = self.newton.dynamics = mdp.dynamics
            self.newton.layout, self.last_x = mdp.layout, None
            self.newton.system.load(mdp.dynamics)
        if last is not regulariser:
            self.regulariser, terms = regulariser, regulariser.built_in_terms()
            self.is_tsallis = bool(terms) and regulariser.power_law > 1
            if last is not None and (not terms or terms != last.built_in_terms()):
                self.newton.use_link(link_of(regulariser))
                self.last_x = None


@kernel
def _start(newton: Newton, loss: Const[Table], eta: float, guess: Const[Table], max_iterations: int) -> None:
    for pair in range(np.uint64(loss.size)):
        newton.loss.flat[pair] = loss.flat[pair]
    newton.rate, newton.max_iterations = eta * newton.link.gain, max_iterations
    guess_levels(newton, guess)
    reset(newton)


@kernel
def _resume(newton: Newton, loss: Const[Table], eta: float, change: Table, max_iterations: int) -> None:
    for pair in range(np.uint64(loss.size)):
        change.flat[pair], newton.loss.flat[pair] = loss.flat[pair] - newton.loss.flat[pair], loss.flat[pair]
    newton.max_iterations = max_iterations
    shift_slack(newton, change, 1.0, eta)


@kernel
def _continue(newton: Newton, x: Table, policy: Table, values: Vector) -> int:
    if newton.advance() == READY:
        publish(newton, x, policy)
        write_values(newton, values)
    return newton.phase


@kernel
def _power_objective(newton: Newton, x: Table) -> float:
    """A power of x is a multiple of x times its slope, which the slack holds."""
    linear, sums = 0.0, splat(0.0)
    for pair in range(np.uint64(x.size)):
        linear += x.flat[pair] * newton.loss.flat[pair]
    for pair in range(0, len(newton.flow), LANES):
        slack = load(newton.slack, pair)
        sums += if_less(slack, np.inf, load(newton.flow, pair) * (1 / UNIT) * slack, 0.0)
    return linear - total(sums) / newton.rate / (1 - 1 / newton.link.exponent)


def solve_newton(problem: Problem, warm_start: ArrayLike | None, max_iter: int | None) -> Solution:
    """Solve `problem`, from the masses of `warm_start`, or if that is the last answer, from all that its solve left."""
    solution, used, idle = _solve(problem, warm_start, max_iter or MAX_ITERATIONS)
    idle.append(used)
    return solution


def sensitivity_newton(problem: Problem, warm_start: Table, loss: Table) -> tuple[Solution, Sensitivity]:
    """The solution, and how it answers a change of loss."""
    solution, used, idle = _solve(problem, warm_start, MAX_ITERATIONS)
    change = sensitivity(used.newton, solution.x, loss)
    idle.append(used)
    return solution, change


def _solve(problem: Problem, start: ArrayLike | None, limit: int) -> tuple[Solution, _Workspace, list[_Workspace]]:
    idle, loss = idle_workspaces(problem.polytope.model, problem.polytope.reachable, _Workspace), problem.loss
    try:
        used = idle.pop()  # taken out, so that two threads never share one
    except IndexError:
        used = _Workspace(problem)
    used.fit(problem)
    newton, x, policy, values = used.newton, np.empty(loss.shape), np.empty(loss.shape), np.zeros(len(loss))
    if start is not None and used.last_x is not None and start is used.last_x():
        call_unchecked(_resume, newton, loss, problem.eta, x, limit)
    else:
        guess = _NO_GUESS if start is None else numbers("warm_start", start, loss.shape)
        call_unchecked(_start, newton, loss, problem.eta, guess, limit)
    used.last_x = weakref.ref(x)
    while (phase := call_unchecked(_continue, newton, x, policy, values)) >= SEARCH:
        pass
    if phase != READY:
        raise failure(newton)
    if used.is_tsallis:
        objective = call_unchecked(_power_objective, newton, x)
    elif type(link := newton.link) is SumLink:
        objective = (
            float(np.vdot(x, loss)) + call_unchecked(sum_penalty, link, newton.slack, newton.log_x) / problem.eta
        )
    else:
        objective = problem.objective(x)
    return Solution(x, policy, objective, newton.iterations, None, values, _NO_PRICES), used, idle
