"""A leader whose steps are solved by any solver but our Newton method."""

from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Table, Vector, kernel
from occupancy.mdp.dynamics import Dynamics, mark_reachable
from occupancy.polytope.problem import Problem, checked_rate
from occupancy.polytope.slopes import slopes_at
from occupancy.regularisers.separable import Regulariser, write_slopes
from occupancy.solvers.leader_core import LeaderCore, accumulate, adopt, check_increment
from occupancy.solvers.own_model import model_of, own_copy
from occupancy.solvers.solve import CompiledSolver
from occupancy.status import FAILED, READY


class PluggedLeader(LeaderCore):
    """Keeps nothing between two solves but the sum and the last x."""

    solver: CompiledSolver
    regulariser: Regulariser
    dynamics: Dynamics
    summed: Table

    def __init__(self, problem: Problem, solver: CompiledSolver) -> None:
        super().__init__(problem)
        self.polytope, self.solver, self.regulariser = problem.polytope, solver, problem.regulariser
        self.summed = np.zeros(self.x.shape)
        if self.polytope.is_known and self.polytope.is_layered:
            self.dynamics = own_copy(self.polytope.mdp.dynamics)

    @kernel
    def solve(self) -> int:
        if not self.is_solved:
            for pair in range(self.summed.size):
                self.summed.flat[pair] = self.loss.flat[pair] + self.loss_error.flat[pair]
            self.solver.solve(self.summed, self.eta, self.x)
            self.is_solved = adopt(self, self.x)
        return READY if self.is_solved else FAILED

    @kernel
    def add(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        accumulate(self, loss, 1.0)
        self.eta = eta

    @kernel
    def step(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        accumulate(self, loss, eta / self.eta)

    @kernel
    def slopes(self, out: Table) -> None:
        out[:] = 0.0
        write_slopes(self.regulariser, self.x, out)

    @kernel
    def reset(self, eta: float) -> None:
        self.loss[:] = self.loss_error[:] = 0.0
        self.eta, self.is_solved = eta, False

    @kernel
    def set_rows(self, probability: Const[Vector]) -> None:
        for entry in range(len(self.dynamics.probability)):
            self.dynamics.probability[entry] = probability[entry]
        mark_reachable(self.dynamics, self.reachable)
        self.is_solved, self.rows_version = False, self.rows_version + 1

    def present_model(self, model: Any) -> Any:
        return model_of(model.layout, self.dynamics)

    def failure(self) -> SolverError:
        unusable = self.available & self.reachable[:, None] & ~((self.x > 0) & (self.x < np.inf))
        state, action = np.argwhere(unusable)[0]
        return SolverError(
            f"the solver's x is {self.x[state, action]} at {self.polytope.layout.place(state, action)}, "
            "but the update divides by it and needs it to be positive"
        )


class GeneralPluggedLeader(PluggedLeader):
    """For coupled regularisers, rates for each pair, and inequalities that a mirror step must forget."""

    def slopes(self, out: Table) -> None:
        out[:] = slopes_at(self.polytope, self.regulariser.pieces(), self.x)

    def step(self, loss: Const[Table], eta: float) -> None:
        table = self.polytope.layout.table("loss", loss)
        self.recentre()
        self.add(table * (eta / self.eta), self.eta)

    def recentre(self) -> None:
        if len(self.entry_loss):
            raise ValueError('a mirror step on transitions needs solver="newton"')
        rates = self.eta * (self.rates if self.rates.size else 1.0)
        pieces = [piece._replace(weight=piece.weight / rates) for piece in self.regulariser.pieces()]
        self.loss[:], self.loss_error[:] = -slopes_at(self.polytope, pieces, self.x), 0.0

    def set_rates(self, rates: Const[Table]) -> None:
        self.rates[:], self.is_solved = checked_rate(self.polytope, rates), False
