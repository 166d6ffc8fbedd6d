"""Follow-The-Regularized-Leader over occupancy measures: what the learners built on it have in common."""

import numpy as np

from occupancy.algorithms.ftrl_core import FTRLCore
from occupancy.algorithms.episodic import EpisodicLearner
from occupancy.algorithms.learner import READY
from occupancy.errors import SolverError
from occupancy.jit import Table
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem
from occupancy.polytope.regularisers import Tsallis
from occupancy.solvers.newton import failure
from occupancy.solvers.newton.packing import pack, unpack
from occupancy.solvers.newton.state import UNIT
from occupancy.solvers.solve import Solver, check_solver, solve


class FTRLLearner(EpisodicLearner):
    """A learner whose iterate `x` solves `problem`, by the given solver."""

    core: FTRLCore
    regulariser: Tsallis
    solver: Solver

    def _use(self, core: FTRLCore, regulariser: Tsallis, solver: Solver) -> None:
        self.core, self.regulariser, self.solver = core, regulariser, check_solver(solver)
        if solver != "newton":
            core.redirect("prepare", self._prepare_with_solver)

    @property
    def polytope(self) -> Polytope:
        """The set over which it minimises in the coming episode."""
        raise NotImplementedError

    @property
    def x(self) -> Table:
        """The (S, A) occupancy for the coming episode."""
        self.prepare()
        return self.core.x.copy()

    @property
    def problem(self) -> Problem:
        """The coming episode's problem. Its loss is summed apart from the solver's state."""
        newton, loss = self.core.newton, np.zeros(self.layout.shape)
        unpack(newton.packing, newton.loss + newton.loss_error, loss)
        return Problem(self.polytope, loss, self.regulariser, self.core.eta)

    def diagnostics(self) -> dict[str, float]:
        """The share of losses that were skipped, and the solver's work."""
        newton = self.core.newton
        return {
            "skipped_share": self.core.skipped / max(1, self.episodes * self.layout.horizon),
            "newton_steps": newton.total_iterations,
            "factorisations": newton.factorisations,
        }

    def failure(self) -> SolverError:
        return SolverError(f"episode {self.episodes + 1}: {failure(self.core.newton)}")

    def _prepare_with_solver(self) -> int:
        core, newton = self.core, self.core.newton
        if core.is_prepared:
            return READY
        problem = self.problem
        support, x = problem.polytope.support, solve(problem, self.solver).x
        if not (x[support] > 0).all():
            state, action = np.argwhere(support & ~(x > 0))[0]
            raise SolverError(
                f"episode {self.episodes + 1}: the solver's x is {x[state, action]} at "
                f"{self.layout.place(state, action)}, but the update divides by it"
            )
        core.x[:] = np.where(support, x, 0.0)
        core.policy[:] = self.layout.policy_of(core.x)
        slack = np.power(core.x, -1 / newton.exponent, out=np.full(x.shape, np.inf), where=support)
        pack(newton.packing, core.x * UNIT, newton.flow)
        pack(newton.packing, slack, newton.slack)
        core.is_prepared = True
        core.policy_version += 1
        return READY
