"""The primal-dual solver behind a leader, with a careful leader from the first solve that needs one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Table, Vector, inline, kernel, virtual
from occupancy.polytope.problem import Problem
from occupancy.solvers.flows import copy, factorise_weights, publish, unpack
from occupancy.solvers.leader_core import (
    Carried,
    LeaderCore,
    accumulate,
    adopt,
    check_increment,
    follow_model,
    take_rates,
    take_sum,
)
from occupancy.solvers.pieces import Pieces
from occupancy.solvers.primal_dual.driver import advance
from occupancy.solvers.primal_dual.point import forget_multipliers, shift_slack, start_at, take_x
from occupancy.solvers.primal_dual.response import evaluate
from occupancy.solvers.primal_dual.single import named_multipliers, start_from, write_multipliers
from occupancy.solvers.primal_dual.state import PrimalDual, divide_by_rates, pose
from occupancy.status import FAILED, READY

_LONGEST_REST = 256


class PrimalDualLeader(LeaderCore):
    """Each time that it gives up, it leaves twice as many solves to the careful leader."""

    newton: PrimalDual
    careful: LeaderCore  # it is told everything, once there is one
    has_careful: bool
    change: Table
    is_careful: bool  # x is the careful leader's
    rest: int  # the solves that are still left to it
    next_rest: int = 1

    def __init__(self, problem: Problem, build_careful: Callable[[Problem], LeaderCore]) -> None:
        super().__init__(problem)
        self.first_problem, self.build_careful, self.change = problem, build_careful, np.zeros(self.x.shape)
        self.newton = PrimalDual(problem, Pieces(problem.regulariser.pieces(), self.x.shape))
        self._share_arrays()
        pose(self.newton, problem)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._share_arrays()  # process pools copy each reference apart

    def _share_arrays(self) -> None:
        self.newton.loss, self.newton.loss_error = self.loss, self.loss_error
        self.newton.system.mass = self.newton.inflow

    @virtual
    def hire_careful(self) -> None:
        """Most runs never need one, and so never wait for its kernels to compile."""
        self.careful = self.build_careful(self.first_problem)
        self._brief_careful()
        self.has_careful = True

    def _brief_careful(self) -> None:
        self.careful.restore({name: getattr(self, name) for name in ("loss", "loss_error", "rates", "eta")})
        self.careful.start_afresh()

    @kernel
    def solve(self) -> int:
        if self.is_solved:
            return READY
        if not (self.rest or self.rows_version):
            status = advance(self.newton)
            if status == READY:
                publish(self.newton, self.x, self.policy)
                self.is_solved, self.is_careful, self.next_rest = True, False, max(self.next_rest - 1, 1)
            if status != FAILED:
                return status
            self.rest, self.next_rest = self.next_rest, min(2 * self.next_rest, _LONGEST_REST)
        return _solve_carefully(self)

    @kernel
    def add(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        if self.has_careful:
            self.careful.add(loss, eta)
        accumulate(self, loss, 1.0)
        shift_slack(self.newton, loss, eta)
        self.eta = eta

    @kernel
    def step(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        if self.newton.border.n_budgets:  # otherwise the sum is minus the slopes already, up to a constant
            self.recentre()
        for pair in range(np.uint64(loss.size)):
            self.change.flat[pair] = loss.flat[pair] * (eta / self.eta)
        self.add(self.change, self.eta)

    @kernel
    def recentre(self) -> None:
        _follow_adopted(self)
        if self.is_careful:
            self.careful.recentre()
            take_sum(self, self.careful)
        else:
            unpack(self.newton, self.newton.slope, -1 / self.eta, self.loss)
            self.loss_error[:] = 0.0
            if self.has_careful:
                self.careful.reset(self.eta)
                self.careful.add(self.loss, self.eta)
        forget_multipliers(self.newton)

    @kernel
    def slopes(self, out: Table) -> None:
        newton = self.newton
        _follow_adopted(self)
        if self.is_careful:
            self.careful.slopes(out)
        elif self.rates.size:
            evaluate(newton, newton.given)
            unpack(newton, newton.slope, 1.0, out)
            evaluate(newton, newton.pulls)
        else:
            unpack(newton, newton.slope, 1.0, out)

    @kernel
    def reset(self, eta: float) -> None:
        if self.has_careful:
            self.careful.reset(eta)
        self.loss[:] = self.loss_error[:] = 0.0
        self.eta = eta
        _start_cold(self)

    @kernel
    def set_rates(self, rates: Const[Table]) -> None:
        take_rates(self, rates)
        if self.has_careful:
            self.careful.set_rates(rates)
        divide_by_rates(self.newton, self.rates)
        evaluate(self.newton, self.newton.pulls)
        self.newton.drift += 1.0
        self.newton.is_begun = False

    @kernel
    def set_rows(self, probability: Const[Vector]) -> None:
        if not self.has_careful:
            self.hire_careful()
        self.careful.set_rows(probability)
        follow_model(self, self.careful)

    def failure(self) -> SolverError:
        return self.careful.failure()

    def present_model(self, model: Any) -> Any:
        return self.careful.present_model(model)

    def multipliers(self) -> dict[str, Any]:
        if self.is_careful:
            return self.careful.multipliers()
        write_multipliers(self.newton, both := np.empty(len(self.x) + len(self.newton.border.limits)))
        return named_multipliers(self.newton, both)

    def guess(self, solution: Any) -> None:
        start_from(self.newton, solution)

    def diagnostics(self) -> dict[str, float]:
        own = {"newton_steps": self.newton.total_iterations, "factorisations": self.newton.factorisations}
        more = self.careful.diagnostics() if self.has_careful else {}
        return {name: count + more.get(name, 0) for name, count in own.items()}

    def carried(self) -> Carried:
        newton, border = self.newton, self.newton.border
        yield from ((self, name) for name in ("x", "policy", "is_careful", "rest", "next_rest"))
        counts = ("drift", "total_iterations", "factorisations", "is_cold", "has_start")
        yield from ((newton, name) for name in ("bits", "slack", "wear", "rises", "factored", *counts))
        yield from ((border, name) for name in ("has_effect", "changes", "rises", "steepest", "leftover"))
        yield from ((border.prices, name) for name in ("price", "fall"))
        yield from self.careful.carried() if self.has_careful else ()

    def start_afresh(self) -> None:
        self.has_careful, self.is_careful = self.rows_version > 0, False  # it alone knows the new rows
        if self.has_careful:
            self._brief_careful()
        divide_by_rates(self.newton, self.rates)
        _start_cold(self)

    def make_room(self, size: int) -> None:
        if not self.has_careful and size > sum(np.size(getattr(*part)) for part in self.carried()):
            self.hire_careful()

    def carry_on(self) -> None:
        if self.has_careful:
            self.careful.carry_on()
        _carry_on(self)


@inline
def _solve_carefully(leader: PrimalDualLeader) -> int:
    if not leader.has_careful:
        leader.hire_careful()
    careful, newton = leader.careful, leader.newton
    status, newton.is_cold, newton.is_begun = careful.solve(), True, False
    if status == READY:
        for pair in range(np.uint64(leader.x.size)):
            leader.x.flat[pair], leader.policy.flat[pair] = careful.x.flat[pair], careful.policy.flat[pair]
        leader.is_solved, leader.is_careful, leader.rest = True, True, max(leader.rest - 1, 0)
        if not (leader.rest or leader.rows_version):
            start_at(newton, leader.x)
            forget_multipliers(newton)
    return status


@kernel
def _follow_adopted(leader: PrimalDualLeader) -> None:
    if leader.is_adopted and leader.is_careful:
        adopt(leader.careful, leader.x)
    elif leader.is_adopted:
        take_x(leader.newton, leader.x)
        evaluate(leader.newton, leader.newton.pulls)
        leader.newton.drift += 1.0


@kernel
def _start_cold(leader: PrimalDualLeader) -> None:
    leader.newton.eta, leader.newton.is_cold, leader.rest = leader.eta, True, 0
    leader.is_solved = leader.is_adopted = leader.newton.is_begun = False


@kernel
def _carry_on(leader: PrimalDualLeader) -> None:
    newton = leader.newton
    copy(newton.factored, newton.weight)
    factorise_weights(newton)
    evaluate(newton, newton.pulls)
    leader.is_solved = True
