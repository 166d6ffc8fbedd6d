"""Learners that count what they see, turn the counts into a model, and follow its plan for an epoch."""

import numpy as np

from occupancy.algorithms.continuing import ContinuingCore, ContinuingLearner
from occupancy.algorithms.episodic import EpisodicCore, EpisodicLearner
from occupancy.algorithms.model_based.beliefs import Beliefs, begin_epoch, count_step, ends_epoch, forget
from occupancy.algorithms.state import State, plain
from occupancy.errors import SolverError
from occupancy.estimators.loss_means import check_loss
from occupancy.jit import Const, Indices, Table, Vector, kernel
from occupancy.mdp.layout import Layout
from occupancy.planning.value_iteration import iterate, plan_layers
from occupancy.status import FAILED, PAUSED, READY


class ContinuingPlannerCore(ContinuingCore):
    """Replans by value iteration when the pair that it is about to play has ended the epoch."""

    beliefs: Beliefs
    origin: int  # the steps before the last restart
    restart: int
    committed_until: int
    is_planning: bool

    def __init__(self, beliefs: Beliefs) -> None:
        self.beliefs, self.restart = beliefs, 1

    def state(self) -> State:
        """What a checkpoint holds."""
        yield from plain(self, "steps", "origin", "restart", "committed_until")
        yield from self.beliefs.state()

    @kernel
    def act(self, state: int) -> int:
        beliefs = self.beliefs
        if self.steps + 1 == self.restart:
            self.restart, self.origin = beliefs.next_restart(self.restart), self.steps
            if self.steps:
                forget(beliefs)
            self.is_planning = False
        elif not self.is_planning and beliefs.is_planned[state]:
            action = beliefs.choose(state)
            is_committed = (
                self.steps < self.committed_until and beliefs.tie_breaker[state, action] >= beliefs.commits_from
            )
            if is_committed or not ends_epoch(beliefs, 0, state, action):
                return action
        if not self.is_planning:
            t, beliefs.here = self.steps + 1 - self.origin, state
            begin_epoch(beliefs, t)
            self.committed_until = self.steps + int(beliefs.commitment * np.sqrt(t))
            beliefs.sweeps, self.is_planning = 0, True
        status = iterate(beliefs)
        if status == PAUSED:
            return PAUSED
        if not beliefs.settle(status == READY):
            return FAILED
        self.is_planning = False
        return beliefs.choose(state)

    @kernel
    def observe(self, state: int, action: int, loss: float, successor: int) -> None:
        check_loss(loss * self.beliefs.is_adaptive)
        count_step(self.beliefs, 0, state, action, loss, successor)


class EpisodicPlannerCore(EpisodicCore):
    """Replans by backward induction after an episode in which some pair ended the epoch."""

    beliefs: Beliefs
    is_prepared: bool

    def __init__(self, layout: Layout, beliefs: Beliefs) -> None:
        super().__init__(layout)
        self.beliefs = beliefs

    def state(self) -> State:
        """What a checkpoint holds."""
        yield from plain(self, "episodes", "policy", "is_prepared")
        yield from self.beliefs.state()

    @kernel
    def prepare(self) -> int:
        if not self.is_prepared:
            beliefs, policy = self.beliefs, self.policy
            begin_epoch(beliefs, self.episodes * (len(self.offsets) - 1) + 1)
            plan_layers(beliefs)
            for state in range(len(policy)):
                if policy[state, beliefs.actions[state]] != 1:
                    policy[state] = 0.0
                    policy[state, beliefs.actions[state]] = 1.0
                    self.policy_version += 1
            self.is_prepared = True
        return READY

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        beliefs = self.beliefs
        for loss in losses:
            check_loss(loss * beliefs.is_adaptive)
        for step in range(len(states)):
            successor = states[step + 1] - self.offsets[step + 1] if step + 1 < len(states) else -1
            count_step(beliefs, step, states[step], actions[step], losses[step], successor)
            if ends_epoch(beliefs, step, states[step], actions[step]):
                self.is_prepared = False


class ContinuingPlanner(ContinuingLearner):
    """Base of the model-based learners without episodes."""

    core: ContinuingPlannerCore

    def policy(self) -> Table:
        """This epoch's (S, A) policy. `act` may end the epoch and depart from it."""
        beliefs = self.core.beliefs
        if beliefs.epochs == 0 or self.core.is_planning:
            self._plan()
        return np.eye(self.layout.n_actions)[[beliefs.choose(state) for state in range(self.layout.n_states)]]

    def diagnostics(self) -> dict[str, float]:
        """The number of epochs."""
        return {"epochs": self.core.beliefs.epochs}

    def finish_planning(self) -> None:
        if self.core.is_planning:
            self._plan()

    def _plan(self) -> None:
        """Make the first plan, or finish one. Neither depends on the state, so it changes no run."""
        self._choose(0)

    def failure(self) -> SolverError:
        return SolverError(f"step {self.steps + 1}: {self.core.beliefs.failure()}")


class EpisodicPlanner(EpisodicLearner):
    """Base of the model-based learners with episodes."""

    core: EpisodicPlannerCore

    def diagnostics(self) -> dict[str, float]:
        """The number of epochs."""
        return {"epochs": self.core.beliefs.epochs}
