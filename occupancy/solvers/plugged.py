"""Any solver but our Newton methods, as the engine of a leader."""

from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Flags, Mask, Table, kernel
from occupancy.polytope.problem import Problem, Solution
from occupancy.polytope.slopes import slopes_at
from occupancy.regularisers.separable import Regulariser, write_slopes
from occupancy.solvers.engine import Engine
from occupancy.solvers.leader_core import take_iterate
from occupancy.solvers.solve import CompiledSolver
from occupancy.status import FAILED, READY


class Plugged(Engine):
    """Keeps nothing between two solves but the last x."""

    method = "the given solver"
    solver: CompiledSolver
    regulariser: Regulariser
    reachable: Flags
    available: Const[Mask]
    summed: Table
    x: Table
    policy: Table

    def __init__(self, solver: CompiledSolver, problem: Problem) -> None:
        super().__init__(problem)
        self.polytope, self.solver, self.regulariser = problem.polytope, solver, problem.regulariser
        self.summed, self.x, self.policy = np.zeros((3, *self.loss.shape))
        self.follows_model = True

    def start(self, problem: Problem, guess: Solution | None) -> None:
        pass

    def attach(self, leader: Any) -> None:
        super().attach(leader)
        self.reachable, self.available = leader.reachable, leader.available

    @kernel
    def advance(self) -> int:
        for pair in range(self.summed.size):
            self.summed.flat[pair] = self.loss.flat[pair] + self.loss_error.flat[pair]
        self.solver.solve(self.summed, self.eta, self.x)
        return READY if take_iterate(self.x, self.reachable, self.available, self.x, self.policy) else FAILED

    def failure(self) -> SolverError:
        """The error for an x that is not positive."""
        state, action = np.argwhere(self.available & self.reachable[:, None] & ~((self.x > 0) & (self.x < np.inf)))[0]
        return SolverError(
            f"the solver's x is {self.x[state, action]} at {self.polytope.layout.place(state, action)}, "
            "but the update divides by it and needs it to be positive"
        )

    @kernel
    def read(self, x: Table, policy: Table) -> None:
        for pair in range(x.size):
            x.flat[pair], policy.flat[pair] = self.x.flat[pair], self.policy.flat[pair]

    @kernel
    def shift(self, loss: Const[Table], weight: float, eta: float) -> None:
        self.eta = eta

    @kernel
    def slopes(self, adopted: Const[Table], out: Table) -> None:
        out[:] = 0.0
        write_slopes(self.regulariser, self.x, out)
        write_slopes(self.regulariser, adopted, out)


class CoupledPlugged(Plugged):
    """For coupled regularisers, rates for each pair, and inequalities that a mirror step must forget."""

    def slopes(self, adopted: Const[Table], out: Table) -> None:
        out[:] = slopes_at(self.polytope, self.regulariser.pieces(), adopted if adopted.size else self.x)

    def recentre(self, adopted: Const[Table]) -> None:
        if len(self.entry_loss):
            raise ValueError('a mirror step on transitions needs solver="newton"')
        rates = self.eta * (self.rates if self.rates.size else 1.0)
        pieces = [piece._replace(weight=piece.weight / rates) for piece in self.regulariser.pieces()]
        self.loss[:], self.loss_error[:] = -slopes_at(self.polytope, pieces, adopted if adopted.size else self.x), 0.0
