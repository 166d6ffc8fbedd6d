"""Users' own learners, made to look like the built-in ones."""

from typing import Any

import numpy as np

from occupancy.algorithms.continuing import ContinuingCore, ContinuingLearner
from occupancy.algorithms.episodic import EpisodicCore, EpisodicLearner
from occupancy.algorithms.learner import Learner
from occupancy.errors import one_of, whole
from occupancy.jit import Const, Indices, Vector, kernel
from occupancy.jit.cache import is_ours
from occupancy.mdp.layered import checked_policy
from occupancy.mdp.layout import Layout
from occupancy.status import READY


class CompiledLearner(EpisodicCore):
    """Base of a user's episodic learner in Numba. Its `observe` rewrites the (S, A) table `self.policy`.

    With `information = "full"` it finds every pair's loss in `self.all_losses`, and with "aggregate" its `losses` hold
    one entry, the total. If it sets `self.seen_costs` to a (K, H) table, it finds the noisy costs there.
    """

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


class PythonEpisodes(EpisodicCore):
    """Calls an `agent` in plain Python."""

    agent: Any
    layout: Layout
    is_prepared: bool

    def feedback(self, states: Indices, actions: Indices, losses: Vector) -> tuple[Any, ...]:
        """The arguments of the agent's `update`. `run` puts its simulator's in the place of this."""
        return states.copy(), actions.copy(), losses.copy()

    def prepare(self) -> int:
        if not self.is_prepared:
            self.policy[:], self.is_prepared = checked_policy(self.layout, self.agent.policy()), True
            self.policy_version += 1
        return READY

    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        self.is_prepared = False
        self.agent.update(*self.feedback(states, actions, losses))
        self.agent._occupancy_rounds = self.episodes + 1


class _PythonSteps(ContinuingCore):
    agent: Any

    def act(self, state: int) -> int:
        return whole("the learner's action", self.agent.act(state), least=0)

    def observe(self, state: int, action: int, loss: float, successor: int) -> None:
        self.agent.update(state, action, loss, successor)
        self.agent._occupancy_rounds = self.steps + 1


class Adapter(Learner):
    """Stands for a user's `agent`. Its count and its accounts are kept on the agent, so that copies take them along."""

    def __init__(self, agent: Any, core: Any, layout: Layout) -> None:
        self.agent, self.core, self.layout, self.settings = agent, core, layout, {}
        self.name = str(getattr(agent, "name", type(agent).__name__))
        self.information = _information(agent)
        if isinstance(agent, Learner):
            self.settings, self.preset, self.overrides = dict(agent.settings), agent.preset, agent.overrides

    @property
    def accounts(self) -> Any:
        """The environment's side of the runs so far."""
        return getattr(self.agent, "_occupancy_accounts", None)

    @accounts.setter
    def accounts(self, accounts: Any) -> None:
        self.agent._occupancy_accounts = accounts

    def adopt_seed(self, seed: int) -> dict[str, int]:
        return self.agent.adopt_seed(seed) if isinstance(self.agent, Learner) else {}

    def diagnostics(self) -> dict[str, float]:
        return self.agent.diagnostics() if isinstance(self.agent, Learner) else {}


class _EpisodicAdapter(Adapter, EpisodicLearner):
    pass


class _ContinuingAdapter(Adapter, ContinuingLearner):
    pass


def _information(agent: Any) -> str:
    return one_of("information", getattr(agent, "information", "bandit"), ("bandit", "full", "aggregate"))


def runs_on_its_core(agent: Any) -> bool:
    """Whether it is one of our learners, with no method replaced that the compiled loop would pass by."""
    methods = (getattr(agent, name, None) for name in ("policy", "prepare", "act", "update"))
    return isinstance(agent, EpisodicLearner | ContinuingLearner) and all(
        method is None or (getattr(method, "__self__", None) is agent and is_ours(method)) for method in methods
    )


def as_learner(agent: Any, layout: Layout) -> EpisodicLearner | ContinuingLearner:
    """`agent` if the compiled loop can run it as it is, and otherwise an adapter."""
    if runs_on_its_core(agent):
        wanted = _information(agent)
        if not isinstance(agent, Adapter) and wanted != agent.settings.get("information", "bandit"):
            raise ValueError(f"{agent.name} cannot learn from {wanted!r} information")
        return agent
    if isinstance(agent, EpisodicCore):
        if not (np.array_equal(agent.offsets, layout.offsets) and np.array_equal(agent.available, layout.available)):
            raise ValueError(f"{type(agent).__name__} was built for another layout than {layout}")
        if _information(agent) == "full":
            agent.all_losses = np.zeros(layout.shape)
        return _EpisodicAdapter(agent, agent, layout)
    if isinstance(agent, ContinuingCore):
        return _ContinuingAdapter(agent, agent, layout)
    if isinstance(agent, type) or not (
        hasattr(agent, "update") and (hasattr(agent, "act") or hasattr(agent, "policy"))
    ):
        raise ValueError(f"expected a learner, with update() and either policy() or act(), not {agent!r}")
    rounds = getattr(agent, "_occupancy_rounds", 0)
    if isinstance(agent, EpisodicLearner | ContinuingLearner):  # it may have been stepped by hand since
        layout = agent.layout
        rounds = max(rounds, agent.steps if isinstance(agent, ContinuingLearner) else agent.episodes)
    if hasattr(agent, "act"):
        return _ContinuingAdapter(agent, _PythonSteps(agent=agent, steps=rounds), layout)
    core = PythonEpisodes(layout)
    core.agent, core.layout, core.episodes = agent, layout, rounds
    return _EpisodicAdapter(agent, core, layout)
