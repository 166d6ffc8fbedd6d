"""The primal-dual method as an engine."""

import functools
from typing import Any

import numpy as np

from occupancy.jit import Const, Table, Vector, inline, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.jit.lanes import LANES, gather, load, store
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers import settings
from occupancy.solvers.engine import NO_TABLE, NO_VECTOR, Carried, Multipliers, Sensitivity
from occupancy.solvers.flows import UNIT, copy, factorise_weights, unpack, worst_share
from occupancy.solvers.pieces import Pieces
from occupancy.solvers.pool import idle_of_model
from occupancy.solvers.primal_dual.driver import iterate, renew_weights
from occupancy.solvers.primal_dual.point import forget_multipliers, shift_slack, start_at, take_multipliers, take_x
from occupancy.solvers.primal_dual.response import evaluate, react
from occupancy.solvers.primal_dual.state import PrimalDual, divide_by_rates, pose
from occupancy.solvers.primal_dual.step import find_imbalances, find_step, spent


@functools.lru_cache(maxsize=1)
def _targets(regulariser: Regulariser) -> tuple[str, ...]:
    """Those of its pieces; none if one is a user's own or on transitions, or if no piece is on the pairs."""
    pieces = regulariser.pieces()
    targets = tuple(piece.target for piece in pieces)
    are_known = all(piece.target == "policy" or piece.function.built_in_terms() for piece in pieces)
    return targets if are_known and "pairs" in targets and "transitions" not in targets else ()


def suits_primal_dual(problem: Problem) -> bool:
    """Whether the primal-dual method can try it."""
    polytope = problem.polytope
    is_near = polytope.discount == 1 or polytope.discount < 1 - 1 / settings.MOST_MAGNIFIED
    has_states = polytope.goal is None or bool(polytope.reachable.any())
    return polytope.is_known and is_near and bool(_targets(problem.regulariser)) and has_states


class PrimalDualNewton(PrimalDual):
    """A new loss keeps x and the multipliers."""

    method = "primal-dual Newton"

    @staticmethod
    def idle(problem: Problem) -> list[Any]:
        polytope = problem.polytope
        kind = (polytope.kind, len(polytope.budgets), _targets(problem.regulariser))
        return idle_of_model(polytope.model, polytope.reachable, kind)

    def start(self, problem: Problem, guess: Solution | None) -> None:
        polytope, has_rates, self.goal = problem.polytope, type(problem.eta) is not float, problem.polytope.goal
        if self.regulariser is not problem.regulariser:
            self.regulariser, self.pieces = problem.regulariser, Pieces(problem.regulariser.pieces(), polytope.shape)
        if self.dynamics is not polytope.model.dynamics or self.system.discount != polytope.discount:
            self.dynamics, self.system.discount = polytope.model.dynamics, polytope.discount
            self.system.load(self.dynamics)
        rates, eta = (problem.eta, 1.0) if has_rates else (NO_TABLE, problem.eta)
        costs = polytope.costs.reshape(len(polytope.budgets), problem.loss.size)
        call_unchecked(pose, self, polytope.support, costs, polytope.budgets, problem.loss, rates, eta)
        if guess is not None:
            parts = (guess.values, guess.prices, None if guess.gain is None else -guess.gain)
            both = np.concatenate([NO_VECTOR, *(part for part in parts if part is not None)], None, dtype=float)
            call_unchecked(_start_from, self, guess.x, both)

    @kernel
    def advance(self) -> int:
        return iterate(self)

    @kernel
    def shift(self, loss: Const[Table], weight: float, eta: float) -> None:
        shift_slack(self, loss, weight, eta)

    @kernel
    def restart(self, eta: float) -> None:
        self.eta, self.is_cold, self.is_begun = eta, True, False

    @kernel
    def refresh(self) -> None:
        divide_by_rates(self, self.rates)
        evaluate(self, self.coefficients)
        self.drift, self.is_begun = self.drift + 1.0, False

    @kernel
    def slopes(self, adopted: Const[Table], out: Table) -> None:
        _adopt(self, adopted)
        if self.rates.size:
            evaluate(self, self.given)
        unpack(self, self.slope, 1.0, out)
        if self.rates.size:
            evaluate(self, self.coefficients)

    @kernel
    def recentre(self, adopted: Const[Table]) -> None:
        _adopt(self, adopted)
        unpack(self, self.slope, -1 / self.eta, self.loss)
        self.loss_error[:] = 0.0
        forget_multipliers(self)

    def multipliers(self) -> Multipliers:
        n_states, n_budgets = len(self.reachable), self.border.n_budgets
        call_unchecked(_write_multipliers, self, both := np.empty(n_states + len(self.border.limits)), np.nan)
        if self.goal is not None:
            both[:n_states][self.goal] = 0.0
        gain = -float(both[-1]) if n_states + n_budgets < len(both) else None
        return None, both[:n_states], both[n_states : n_states + n_budgets], gain

    def objective(self, problem: Problem, x: Table, q: Vector | None) -> float:
        return float(np.vdot(x, problem.loss)) + self.penalty / self.eta

    def respond(self, x: Table, loss: Table) -> Sensitivity | None:
        change, both = np.empty(x.shape), np.empty(len(x) + len(self.border.limits))
        if not call_unchecked(_respond, self, loss, change, both):
            return None
        return Sensitivity(change, both[: len(x)], NO_VECTOR, both[len(x) : len(x) + self.border.n_budgets])

    def carried(self) -> Carried:
        border = self.border
        names = ("bits", "slack", "rounding_bound", "rises", "factored", "drift", "is_cold", "has_start")
        yield from ((self, name) for name in names)
        yield from ((border, name) for name in ("has_effect", "changes", "rises", "steepest", "leftover"))
        yield from ((border.prices, name) for name in ("price", "fall"))

    def carry_on(self) -> None:
        _renew_factor(self)


@kernel
def _renew_factor(newton: PrimalDual) -> None:
    """Factorise at the weights of the last factorisation."""
    copy(newton.factored, newton.weight)
    factorise_weights(newton)
    evaluate(newton, newton.coefficients)


@inline
def _adopt(newton: PrimalDual, x: Const[Table]) -> None:
    if x.size:
        take_x(newton, x)
        evaluate(newton, newton.coefficients)
        newton.drift += 1.0


@kernel
def _start_from(newton: PrimalDual, x: Const[Table], both: Vector) -> None:
    start_at(newton, x)
    forget_multipliers(newton)
    if len(both) == len(x) + len(newton.border.limits):
        for at in range(len(both)):
            both[at] = both[at] if abs(both[at]) < np.inf else 0.0
        take_multipliers(newton, both)


@kernel
def _write_multipliers(newton: PrimalDual, both: Vector, elsewhere: float) -> None:
    """The values, and then the prices."""
    for state, slot in enumerate(newton.packing.slot_of):
        both[state] = newton.rises[0, slot] + newton.rises[1, slot] if slot >= 0 else elsewhere
    for index in range(len(newton.border.limits)):
        both[len(newton.reachable) + index] = newton.border.prices.price[index, 0] / newton.eta


@kernel
def _respond(newton: PrimalDual, loss: Const[Table], change: Table, both: Vector) -> bool:
    """Returns whether the changes of x keep the flows in balance and the budgets met. The multipliers are lost."""
    border = newton.border
    renew_weights(newton, settings.GRADIENT_TOLERANCE)
    for pair in range(0, len(newton.cause), LANES):
        store(newton.cause, pair, gather(loss, newton.packing.table_place, pair) * load(newton.used, pair) * newton.eta)
    if newton.system.refactor_cost == 0:  # its effects were rough
        border.has_effect[:] = False
    first_size, error = react(newton, newton.cause), 0.0
    size = find_step(newton, 0.0)
    for index in range(len(border.limits)):
        if border.prices.is_moving[index]:
            error = max(error, abs(spent(newton, index, 0.0)) / border.spent_size[index] * settings.MOST_MAGNIFIED)
        border.prices.price[index, 0] = border.moves[index]
    for slot in range(len(newton.step)):
        newton.rises[0, slot], newton.rises[1, slot] = newton.step[slot] / newton.eta, 0.0
    _write_multipliers(newton, both, 0.0)
    find_imbalances(newton, 0.0, newton.step)
    unpack(newton, newton.growth, 1 / UNIT, change)
    allowed = settings.GRADIENT_TOLERANCE * (size + settings.CANCELLED_GRADIENT * first_size)
    return error + worst_share(newton, newton.step) * newton.depth <= allowed < np.inf
