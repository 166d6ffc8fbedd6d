"""The Tsallis Newton solver: exact to 1e-9, relative, in every entry."""

import weakref

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Table
from occupancy.mdp.dynamics import count_entries
from occupancy.mdp.layered import LayeredMDP
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers.newton.dense import DenseSystem, load_transitions
from occupancy.solvers.newton.driver import advance, publish
from occupancy.solvers.newton.packing import Packing, pack
from occupancy.solvers.newton.sparse import SparseSystem
from occupancy.solvers.newton.state import MAX_ITERATIONS, SEARCH, SOLVED, Newton, reset

# A dense block does this many entries in the time that compressed rows do one.
_DENSE_ADVANTAGE = 16
# Multiply-adds between two chances to answer Ctrl-C: about a tenth of a second.
_WORK_BETWEEN_SIGNALS = 1e8

# Setting up a sparse factor costs more than a warm solve, so each model keeps its last workspace.
_idle: "weakref.WeakKeyDictionary[LayeredMDP, Newton]" = weakref.WeakKeyDictionary()


def workspace(mdp: LayeredMDP, exponent: float) -> Newton:
    """A solver for `mdp` with zero loss, on dense blocks or sparse rows as the model's structure suggests."""
    packing = Packing(mdp.layout, mdp.reachable)
    widths = np.diff(packing.layer_start)
    dense_entries = int(widths @ widths) + mdp.n_actions * int(widths[:-1] @ widths[1:])
    if dense_entries > _DENSE_ADVANTAGE * (count_entries(mdp.dynamics, mdp.reachable) + packing.n_pairs):
        return Newton(mdp.dynamics, mdp.reachable, SparseSystem(packing, mdp.dynamics), exponent)
    system = DenseSystem(packing)
    load_transitions(system, mdp.dynamics)
    return Newton(mdp.dynamics, mdp.reachable, system, exponent)


def signal_budget(newton: Newton) -> int:
    """How many iterations may pass before Python must get a turn."""
    return 1 + int(_WORK_BETWEEN_SIGNALS / newton.system.work)


def failure(newton: Newton) -> SolverError:
    """The error for a solve that has failed."""
    if newton.iterations >= newton.max_iterations:
        return SolverError(f"Newton's method did not converge in {newton.iterations} iterations")
    return SolverError("Newton's method stalled; check that eta * loss is far from overflow")


def solve_newton(problem: Problem, warm_start: Table | None, max_iter: int | None) -> Solution:
    """Solve `problem`, starting from the masses of `warm_start` if it is given."""
    if not problem.polytope.is_known:
        raise ValueError(
            'the Newton solver needs a known model; over a confidence set, use solver="clarabel"'
        )
    mdp, exponent = problem.polytope.mdp, problem.regulariser.exponent
    newton = _idle.pop(mdp, None)  # taken out, so that two threads never share one
    if newton is None:
        newton = workspace(mdp, exponent)
    else:
        newton.exponent = exponent
        newton.level[:] = np.nan
        reset(newton)
    newton.rate = problem.regulariser.alpha * problem.eta
    newton.max_iterations = max_iter or MAX_ITERATIONS
    pack(newton.packing, problem.loss, newton.loss)
    if warm_start is not None:
        heaviest = warm_start.max(axis=1)
        known = mdp.reachable & (heaviest > 0)
        newton.level[newton.packing.slot_of[known]] = heaviest[known] ** (-1 / exponent)
    while newton.phase >= SEARCH:
        newton.budget = signal_budget(newton)
        advance(newton)
    if newton.phase != SOLVED:
        raise failure(newton)
    x, policy = np.zeros(mdp.layout.shape), mdp.layout.uniform_policy()
    publish(newton, x, policy)
    solution = Solution(x, policy, problem.objective(x), newton.iterations)
    _idle[mdp] = newton
    return solution
