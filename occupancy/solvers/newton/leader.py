"""The Newton solver behind a leader. It carries its slack and its factor from one solve to the next."""

from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Table, Vector, inline, kernel
from occupancy.mdp.dynamics import mark_reachable
from occupancy.polytope.problem import Problem
from occupancy.regularisers.separable import write_slopes
from occupancy.solvers.flows import factorise_weights, publish
from occupancy.solvers.leader_core import Carried, LeaderCore, Sensitivity, accumulate, check_increment
from occupancy.solvers.newton import failure, workspace
from occupancy.solvers.newton.anchor import guess_levels, keep_levels, shift_slack
from occupancy.solvers.newton.derivatives import respond, sensitivity, write_values
from occupancy.solvers.newton.driver import Newton
from occupancy.solvers.newton.state import reset
from occupancy.solvers.own_model import model_of, own_copy
from occupancy.status import FAILED, PAUSED, READY

_CARRIED = (
    *("slack", "flow", "weight", "log_x", "level"),
    *("rounding", "total_iterations", "factorisations"),
    *("factor_is_usable", "factor_age", "factor_steps", "factor_total", "recent_steps"),
)


class NewtonLeader(LeaderCore):
    """A new loss moves the slack and leaves V as it is, which is close to the next solution."""

    newton: Newton

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.newton = newton = workspace(problem.polytope.mdp, problem.regulariser)
        newton.dynamics = own_copy(newton.dynamics)
        newton.system.changed = np.zeros(len(newton.dynamics.row_start) - 1, bool)
        newton.rate = self.eta * newton.link.gain
        self._share_arrays()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._share_arrays()  # process pools copy each reference apart

    def _share_arrays(self) -> None:
        self.newton.reachable, self.newton.loss, self.newton.loss_error = self.reachable, self.loss, self.loss_error

    @kernel
    def solve(self) -> int:
        if not self.is_solved:
            self.newton.tolerance = self.tolerance
            phase = self.newton.advance()
            if phase != READY:
                return FAILED if phase == FAILED else PAUSED
            publish(self.newton, self.x, self.policy)
            self.is_solved = True
        return READY

    @kernel
    def add(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        _move(self, loss, 1.0, eta)

    @kernel
    def step(self, loss: Const[Table], eta: float) -> None:
        # Q(P) has no active inequality, so the sum already is minus the slopes, up to a term that is constant on it.
        check_increment(loss, eta)
        _move(self, loss, eta / self.eta, self.eta)

    @kernel
    def slopes(self, out: Table) -> None:
        link, slack, place = self.newton.link, self.newton.slack, self.newton.packing.packed_place
        unit, offset = -1 / link.gain, 0.0 if link.is_power else link.top_slope + 1 / link.gain
        for pair in range(np.uint64(out.size)):
            own = slack[place[pair]] if place[pair] < len(slack) else np.inf
            out.flat[pair] = own * unit + offset if own < np.inf else 0.0
        if self.is_adopted:
            write_slopes(link.regulariser, self.x, out)

    @kernel
    def reset(self, eta: float) -> None:
        self.loss[:] = self.loss_error[:] = 0.0
        self.eta, self.newton.rate = eta, eta * self.newton.link.gain
        _start_afresh(self)

    @kernel
    def set_rows(self, probability: Const[Vector]) -> None:
        dynamics, changed = self.newton.dynamics, self.newton.system.changed
        own, row_start = dynamics.probability, dynamics.row_start
        for row in range(len(changed)):  # an epoch changes few rows, and comparing costs far less than loading
            begin, end, differences = np.uint64(row_start[row]), np.uint64(row_start[row + 1]), 0
            for entry in range(begin, end):
                differences += own[entry] != probability[entry]
            changed[row] = differences > 0
            for entry in range(begin, end if differences else begin):
                own[entry] = probability[entry]
        self.newton.system.load(dynamics)
        mark_reachable(dynamics, self.reachable)
        self.rows_version += 1
        _start_afresh(self)

    def failure(self) -> SolverError:
        return failure(self.newton)

    def diagnostics(self) -> dict[str, float]:
        return {"newton_steps": self.newton.total_iterations, "factorisations": self.newton.factorisations}

    def present_model(self, model: Any) -> Any:
        return model_of(model.layout, self.newton.dynamics)

    def multipliers(self) -> dict[str, Any]:
        write_values(self.newton, values := np.zeros(len(self.x)))
        return {"values": values}

    def guess(self, solution: Any) -> None:
        guess_levels(self.newton, solution.x)
        self.newton.rounding = np.inf

    def limit_iterations(self, most: int) -> None:
        self.newton.max_iterations = most

    def carried(self) -> Carried:
        yield from ((self.newton, name) for name in _CARRIED)

    def start_afresh(self) -> None:
        self.newton.rate = self.eta * self.newton.link.gain
        _start_afresh(self)

    def carry_on(self) -> None:
        factorise_weights(self.newton)
        publish(self.newton, self.x, self.policy)
        self.newton.phase, self.is_solved = READY, True


class RespondingLeader(NewtonLeader):
    """One with derivatives. It is apart so that plain learners do not wait for them to compile."""

    @kernel
    def respond(self, loss: Const[Table], growth: Table, is_precise: bool) -> None:
        respond(self.newton, loss, growth, is_precise)

    @kernel
    def recentre(self) -> None:
        pass

    def sensitivity_to(self, loss: Table) -> Sensitivity:
        return sensitivity(self.newton, self.x, loss)


@kernel
def _start_afresh(leader: NewtonLeader) -> None:
    """Keep only each state's mass, as a guess."""
    keep_levels(leader.newton)
    reset(leader.newton)
    leader.is_solved = leader.is_adopted = False


@inline
def _move(leader: NewtonLeader, loss: Const[Table], weight: float, eta: float) -> None:
    accumulate(leader, loss, weight)
    leader.eta = eta
    shift_slack(leader.newton, loss, weight, eta)
