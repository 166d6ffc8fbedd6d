"""Users' own learners, made to look like the built-in ones."""

from typing import Any

import numpy as np

from occupancy.algorithms.continuing import ContinuingCore, ContinuingLearner
from occupancy.algorithms.episodic import EpisodicCore, EpisodicLearner
from occupancy.algorithms.learner import READY
from occupancy.errors import whole
from occupancy.jit import Const, Indices, Vector, kernel
from occupancy.mdp.layered import checked_policy
from occupancy.mdp.layout import Layout


class CompiledLearner(EpisodicCore):
    """Base of a user's episodic learner in Numba. Its `observe` rewrites the (S, A) table `self.policy`."""

    @kernel
    def prepare(self) -> int:
        for state in range(len(self.policy)):
            total = 0.0
            for action in range(self.policy.shape[1]):
                share = self.policy[state, action]
                total += share if share == 0 or (share > 0 and self.available[state, action]) else np.nan
            if not abs(total - 1) < 1e-9:
                raise ValueError("a row of the learner's policy is not a distribution over the available actions")
        self.policy_version += 1
        return READY


class _PythonEpisodes(EpisodicCore):
    agent: Any
    layout: Layout
    is_prepared: bool

    def prepare(self) -> int:
        if not self.is_prepared:
            self.policy[:], self.is_prepared = checked_policy(self.layout, self.agent.policy()), True
            self.policy_version += 1
        return READY

    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        self.is_prepared = False
        self.agent.update(states.copy(), actions.copy(), losses.copy())


class _PythonSteps(ContinuingCore):
    agent: Any

    def act(self, state: int) -> int:
        return whole("the learner's action", self.agent.act(state), least=0)

    def observe(self, state: int, action: int, loss: float, successor: int) -> None:
        self.agent.update(state, action, loss, successor)


def as_learner(agent: Any, layout: Layout) -> EpisodicLearner | ContinuingLearner:
    """`agent` if it is a learner. Otherwise a wrapper, which stays with it and counts its rounds."""
    if isinstance(agent, EpisodicLearner | ContinuingLearner):
        return agent
    if hasattr(agent, "_occupancy_wrapper"):
        return agent._occupancy_wrapper
    learner: Any = EpisodicLearner()
    if isinstance(agent, EpisodicCore):
        if not (np.array_equal(agent.offsets, layout.offsets) and np.array_equal(agent.available, layout.available)):
            raise ValueError(f"{type(agent).__name__} was built for another layout than {layout}")
        learner.core = agent
    elif isinstance(agent, ContinuingCore):
        learner = ContinuingLearner()
        learner.core = agent
    elif isinstance(agent, type) or not (
        hasattr(agent, "update") and (hasattr(agent, "act") or hasattr(agent, "policy"))
    ):
        raise ValueError(f"expected a learner, with update() and either policy() or act(), not {agent!r}")
    elif hasattr(agent, "act"):
        learner = ContinuingLearner()
        learner.core = _PythonSteps(agent=agent)
    else:
        learner.core = _PythonEpisodes(layout)
        learner.core.agent, learner.core.layout = agent, layout
    learner.layout, learner.name, learner.settings = (layout, str(getattr(agent, "name", type(agent).__name__)), {})
    agent._occupancy_wrapper = learner
    return learner
