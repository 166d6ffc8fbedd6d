"""Solving one problem, on a workspace that an earlier one may have left."""

import functools
from typing import Any

import numpy as np

from occupancy.jit import Const, Table, Vector, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.jit.lanes import LANES, gather, load, store
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.flows import MAX_ITERATIONS, UNIT, publish, unpack
from occupancy.solvers.leader_core import Sensitivity
from occupancy.solvers.linear.choice import idle_workspaces
from occupancy.solvers.pieces import Pieces
from occupancy.solvers.primal_dual.driver import MOST_MAGNIFIED, advance, renew_weights
from occupancy.solvers.primal_dual.point import forget_multipliers, start_at, take_multipliers
from occupancy.solvers.primal_dual.state import PrimalDual, pose
from occupancy.solvers.primal_dual.step import find_step
from occupancy.status import PAUSED, READY

_NONE = np.zeros(0)


@functools.lru_cache(maxsize=1)
def _targets(regulariser: Regulariser) -> tuple[str, ...]:
    """Those of its pieces; none if one is a user's own or on transitions, or if no piece is on the pairs."""
    pieces = regulariser.pieces()
    targets = tuple(piece.target for piece in pieces)
    are_known = all(piece.target == "policy" or piece.function.built_in_terms() for piece in pieces)
    return targets if are_known and "pairs" in targets and "transitions" not in targets else ()


def suits_primal_dual(problem: Problem) -> bool:
    """Whether the primal-dual solver can try it."""
    polytope = problem.polytope
    is_near = polytope.discount == 1 or polytope.discount < 1 - 1 / MOST_MAGNIFIED
    return (
        polytope.is_known
        and is_near
        and bool(_targets(problem.regulariser))
        and (polytope.goal is None or bool(polytope.reachable.any()))
    )


def start_from(newton: PrimalDual, guess: Solution) -> None:
    """Take a solution's x, and its multipliers if they fit."""
    parts = (guess.values, guess.prices, None if guess.gain is None else -guess.gain)
    both = np.concatenate([_NONE, *(part for part in parts if part is not None)], None, dtype=float)
    call_unchecked(_start_from, newton, guess.x, both)


@kernel
def _start_from(newton: PrimalDual, x: Const[Table], both: Const[Vector]) -> None:
    start_at(newton, x)
    forget_multipliers(newton)
    if len(both) == len(x) + len(newton.border.limits):
        take_multipliers(newton, both)


@kernel
def write_multipliers(newton: PrimalDual, both: Vector) -> None:
    """The values, and then the prices."""
    for state, slot in enumerate(newton.packing.slot_of):
        both[state] = newton.rises[0, slot] + newton.rises[1, slot] if slot >= 0 else 0.0
    for index in range(len(newton.border.limits)):
        both[len(newton.reachable) + index] = newton.border.prices.price[index, 0] / newton.eta


def named_multipliers(newton: PrimalDual, both: Vector) -> dict[str, Any]:
    """As a `Solution` has them."""
    n_states, end = len(newton.reachable), len(newton.reachable) + newton.border.n_budgets
    return {
        "values": both[:n_states],
        "prices": both[n_states:end],
        "gain": -float(both[end]) if end < len(both) else None,
    }


@kernel
def _take_loss(newton: PrimalDual, loss: Const[Table], max_iterations: int) -> None:
    for pair in range(np.uint64(loss.size)):
        newton.loss.flat[pair] = loss.flat[pair]
    newton.max_iterations = max_iterations


@kernel
def _continue(newton: PrimalDual, x: Table, policy: Table, both: Vector) -> tuple[int, float]:
    """Returns the status and the objective."""
    status, objective = advance(newton), newton.penalty / newton.eta
    if status == READY:
        publish(newton, x, policy)
        write_multipliers(newton, both)
        for pair in range(np.uint64(x.size)):
            objective += x.flat[pair] * newton.loss.flat[pair]
    return status, objective


@kernel
def _respond(newton: PrimalDual, loss: Const[Table], change: Table, both: Vector) -> bool:
    """How x and the multipliers answer a change of loss. Returns whether the linear solves converged."""
    border = newton.border
    renew_weights(newton, 1e-8)
    for pair in range(0, len(newton.cause), LANES):
        store(newton.cause, pair, gather(loss, newton.packing.table_place, pair) * load(newton.used, pair) * newton.eta)
    if newton.system.refactor_cost == 0:  # its effects were rough
        border.has_effect[:] = False
    size = find_step(newton, 0.0)
    for pair in range(len(newton.cause)):
        newton.growth[pair] *= newton.flow[pair]
    unpack(newton, newton.growth, 1 / UNIT, change)
    for slot in range(len(newton.step)):
        newton.rises[0, slot], newton.rises[1, slot] = newton.step[slot] / newton.eta, 0.0
    for index in range(len(border.limits)):
        border.prices.price[index, 0] = border.moves[index]
    write_multipliers(newton, both)
    return newton.system.leftover * newton.depth <= 1e-8 * max(size, newton.imbalance)


def solve_primal_dual(
    problem: Problem, guess: Solution | None, max_iter: int | None, change: Table | None = None
) -> tuple[Solution | None, Sensitivity | None]:
    """The solution, and how it answers a `change` of loss if one is given. Either is None if the solver gave up."""
    polytope, loss, regulariser = problem.polytope, problem.loss, problem.regulariser
    kind = (polytope.kind, len(polytope.budgets), _targets(regulariser))
    idle = idle_workspaces(polytope.model, polytope.reachable, kind)
    try:
        newton, last = idle.pop()  # taken out, so that two threads never share one
    except IndexError:
        newton, last = PrimalDual(problem, Pieces(regulariser.pieces(), loss.shape)), regulariser
    if last is not regulariser:
        newton.pieces = Pieces(regulariser.pieces(), loss.shape)
    pose(newton, problem)
    call_unchecked(_take_loss, newton, loss, max_iter or MAX_ITERATIONS)
    if guess is not None:
        start_from(newton, guess)
    x, policy, both = np.empty(loss.shape), np.empty(loss.shape), np.empty(len(loss) + len(newton.border.limits))
    while (ending := call_unchecked(_continue, newton, x, policy, both))[0] == PAUSED:
        pass
    solution = sensitivity = None
    if ending[0] == READY:
        solution = Solution(x, policy, ending[1], newton.iterations, **named_multipliers(newton, both))
        if change is not None and call_unchecked(
            _respond, newton, change, moved := np.empty(loss.shape), both := both.copy()
        ):
            sensitivity = Sensitivity(moved, both[: len(loss)], _NONE, both[len(loss) : len(loss) + kind[1]])
    idle.append((newton, regulariser))
    return solution, sensitivity
