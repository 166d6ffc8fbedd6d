"""The Python side of every FTRL learner."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.episodic import EpisodicLearner
from occupancy.algorithms.ftrl.core import FollowingCore, FTRLCore
from occupancy.algorithms.ftrl.parts import Parts, as_part
from occupancy.algorithms.state import Computed, State
from occupancy.errors import SolverError, real
from occupancy.jit import Table
from occupancy.mdp.layered import LayeredMDP, layered
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.leader import Leader
from occupancy.solvers.solve import CompiledSolver, Solver


class FTRLLearner(EpisodicLearner):
    """A learner whose iterate `x` solves `problem`, by the given solver."""

    core: FollowingCore
    parts: Parts | None = None  # a rule that learns its own units has none
    regulariser: Regulariser
    solver: Solver

    def _know(self, mdp: LayeredMDP | Polytope) -> Polytope:
        """Be told the transitions, and any budgets."""
        polytope = mdp if isinstance(mdp, Polytope) else Polytope(layered(mdp))
        self.known_model, self.layout = layered(polytope.model), polytope.layout
        return polytope

    def _limited(self, polytope: Polytope, costs: ArrayLike | None, budgets: ArrayLike | None) -> Polytope:
        """The polytope within the budgets. They are among the settings only if there are any."""
        if costs is None and budgets is None:
            del self.settings["costs"], self.settings["budgets"]
            return polytope
        if costs is None or budgets is None:
            raise ValueError("costs and budgets go together")
        limited = polytope.subject_to(costs, budgets)
        self.settings |= {"costs": limited.costs, "budgets": limited.budgets}
        return limited

    def _new_leader(self, polytope: Polytope, regulariser: Regulariser, solver: Solver, eta: Any = 1.0) -> Leader:
        """Build the leader. Set `known_model` first, if there is one."""
        if isinstance(solver, CompiledSolver) and self.known_model is None:
            raise ValueError("a CompiledSolver cannot follow a model that changes; pass a plain callable")
        self._leader, self.regulariser, self.solver = Leader(polytope, regulariser, eta, solver), regulariser, solver
        return self._leader

    def _follow(self, core: FollowingCore) -> None:
        """Take a core that was built on the leader."""
        self.core, core.plays_x = core, self.known_model is not None and self.solver == "newton"

    @property
    def x(self) -> Table:
        """The (S, A) occupancy for the coming episode."""
        self.prepare()
        return self.core.x.copy()

    @property
    def solution(self) -> Solution:
        """The whole solution of `problem`, with q and the multipliers."""
        return self._leader.solution

    @property
    def polytope(self) -> Polytope:
        """The set over which it minimises in the coming episode."""
        return self._leader.polytope

    @property
    def problem(self) -> Problem:
        """The coming episode's problem. Its loss is summed apart from the solver's state."""
        return self._leader.problem

    def replace_iterate(self, x: ArrayLike) -> None:
        """Play, and update with, someone else's iterate for the coming episode wherever it is positive."""
        self._check_idle()
        table = self.layout.table("x", x)
        self.prepare()
        self._leader.adopt(table)
        self.core.follow(self.core.leader)

    def replace_parts(self, **parts: Any) -> None:
        """Before the first episode, put in another `rate`, `estimator` or `bonus`."""
        core = self.core
        if self.parts is None or not isinstance(core, FTRLCore):
            raise ValueError(f"{self.label} is not made of parts")
        if self.episodes:
            raise ValueError("parts can be replaced only before the first episode")
        replaced = self.parts._replace(**{name: as_part(name, part) for name, part in parts.items()})
        if not getattr(core, "is_mirror", False):
            self._leader.add(np.zeros(self.layout.shape), real("the first rate", replaced.rate.at(1), above=0))
        self.__dict__["parts"] = replaced
        core.take_parts(replaced, self.regulariser)

    def finish_planning(self) -> None:
        self.prepare()

    def diagnostics(self) -> dict[str, float]:
        """The share of losses that were skipped, and the solver's work."""
        share = self.core.skipped / max(1, self.episodes * self.layout.horizon)
        counters = {"skipped_share": share, "newton_steps": 0, "factorisations": 0}
        return counters | self._leader.diagnostics() | self.core.diagnostics()

    def failure(self) -> SolverError:
        return SolverError(f"episode {self.episodes + 1}: {self.core.leader.failure()}")

    def _stored(self) -> State:
        yield from self.core.state()
        yield Computed("leader", self._leader.state, self._leader.restore)
        yield Computed("replaced_iterate", self._replaced_iterate, self.replace_iterate, is_optional=True)

    def _replaced_iterate(self) -> Any:
        return self.core.x if self.core.leader.is_adopted and self.solver == "newton" else None
