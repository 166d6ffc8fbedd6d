"""The search for prices behind a leader."""

from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Table, Vector, inline, kernel
from occupancy.solvers.budgets.prices import find_direction
from occupancy.solvers.budgets.search import PricedLeader, enter_stage, find_effects, iterate, move_prices
from occupancy.solvers.leader_core import (
    Carried,
    Sensitivity,
    accumulate,
    adopt,
    check_increment,
    follow_model,
    take_rates,
    take_sum,
)
from occupancy.status import PAUSED, READY


class BudgetLeader(PricedLeader):
    """A new loss keeps the prices and their effects."""

    @kernel
    def solve(self) -> int:
        if self.is_solved:
            return READY
        if not (self.solves or self.tethers):
            self.may_heat = not self.has_goal  # there, heat would pay a policy to go round for ever
        for _ in range(1 + 100_000 // self.x.size):
            status = iterate(self)
            if status != PAUSED:
                if self.stage < 1:
                    enter_stage(self, 1.0)
                self.solves, self.failures, self.tethers, self.size = 0, 0, 0, 0.0
                self.is_solved = status == READY
                return status
        return PAUSED

    @kernel
    def add(self, loss: Const[Table], eta: float) -> None:
        self.inner.add(loss, eta)
        accumulate(self, loss, 1.0)
        self.eta = eta

    @kernel
    def step(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        self.recentre()
        for pair in range(loss.size):
            self.change.flat[pair] = loss.flat[pair] * (eta / self.eta)
        self.add(self.change, self.eta)

    @kernel
    def recentre(self) -> None:
        _pass_on_adopted(self)
        self.inner.recentre()
        take_sum(self, self.inner)
        self.prices.price[:] = 0.0

    @kernel
    def slopes(self, out: Table) -> None:
        _pass_on_adopted(self)
        self.inner.slopes(out)

    @kernel
    def reset(self, eta: float) -> None:
        self.inner.reset(eta)
        self.loss[:] = self.loss_error[:] = self.prices.price[:] = 0.0
        self.entry_loss[:] = 0.0
        self.eta = eta
        _note_change(self)

    @kernel
    def set_rates(self, rates: Const[Table]) -> None:
        self.inner.set_rates(rates)
        take_rates(self, rates)
        _note_change(self)

    @kernel
    def set_rows(self, probability: Const[Vector]) -> None:
        self.inner.set_rows(probability)
        _note_change(self)

    @kernel
    def set_box(self, lower: Const[Vector], upper: Const[Vector]) -> None:
        self.inner.set_box(lower, upper)
        _note_change(self)

    @kernel
    def set_balls(self, centre: Const[Vector], radius: Const[Table]) -> None:
        self.inner.set_balls(centre, radius)
        _note_change(self)

    def sensitivity_to(self, loss: Table) -> Sensitivity:
        prices = self.prices
        prices.is_moving[:], self.has_effect[:] = prices.price[:, 0] > 0, False
        find_effects(self, True)
        pull, tether = np.zeros(loss.shape), self.tether_share * self.policy_weight / self.eta
        for _ in range(30 if tether else 1):  # the tether's end follows x
            self.inner.respond(loss + pull, self.change, True)
            prices.overspent[:] = self.costs @ (self.change * self.x).ravel()
            find_direction(prices, 0)
            total = loss + pull + (prices.direction @ self.costs).reshape(loss.shape)
            pull = -tether * (self.change + (prices.direction @ self.effects).reshape(loss.shape))
        return self.inner.sensitivity_to(total)._replace(prices=prices.direction.copy())

    def present_model(self, model: Any) -> Any:
        return self.inner.present_model(model)

    def transitions(self) -> Vector | None:
        return self.inner.transitions()

    def multipliers(self) -> dict[str, Any]:
        return self.inner.multipliers() | {"prices": self.prices.price.sum(axis=1)}

    def guess(self, solution: Any) -> None:
        if getattr(solution, "prices", None) is not None and np.shape(solution.prices) == self.budgets.shape:
            self.start[:], self.prices.direction[:] = 0.0, np.nan_to_num(np.fmax(solution.prices, 0), posinf=0)
            move_prices(self, 1.0)
        self.inner.guess(solution)

    def failure(self) -> SolverError:
        self.check()
        if self.policy_weight:
            return SolverError(
                "the prices of the budgets did not converge: PolicyEntropy alone leaves the masses all but free. "
                "Add a small Shannon()"
            )
        if self.inner.is_solved:
            return SolverError("the prices of the budgets did not converge")
        return self.inner.failure()

    def limit_iterations(self, most: int) -> None:
        self.most_solves = most
        self.inner.limit_iterations(most)

    def diagnostics(self) -> dict[str, float]:
        return self.inner.diagnostics()

    def carried(self) -> Carried:
        yield from ((self.inner, name) for name in ("loss", "loss_error"))
        yield from ((self, name) for name in ("x", "policy", "effects", "has_effect", "sensitivity", "tether_share"))
        yield from ((self.prices, name) for name in ("price", "fall"))
        yield from self.inner.carried()

    def start_afresh(self) -> None:
        self.inner.restore({name: getattr(self, name) for name in ("loss", "loss_error", "entry_loss", "rates", "eta")})
        self.inner.start_afresh()
        self.prices.price[:] = self.tether_share = 0.0
        _note_change(self)

    def carry_on(self) -> None:
        self.inner.carry_on()
        self.is_solved = True


@kernel
def _note_change(leader: BudgetLeader) -> None:
    leader.is_checked &= leader.rows_version == leader.inner.rows_version
    leader.has_effect[:] = False
    follow_model(leader, leader.inner)


@inline
def _pass_on_adopted(leader: BudgetLeader) -> None:
    if leader.is_adopted:
        adopt(leader.inner, leader.x)
