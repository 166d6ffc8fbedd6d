"""Our learners on a Gymnasium environment whose model nobody knows: `reset` and `step` are all we use."""

import math
from typing import Any

import numpy as np

from occupancy.algorithms.adapters import as_learner
from occupancy.algorithms.continuing import ContinuingLearner
from occupancy.errors import whole
from occupancy.jit import Vector
from occupancy.mdp.layout import Layout, check_size
from occupancy.progress import progress_bar


class _Numbering:
    """The elements of a finite Gymnasium space, numbered from 0."""

    def __init__(self, name: str, space: Any) -> None:
        from gymnasium import spaces

        parts = space.spaces if isinstance(space, spaces.Tuple) else [space]
        if isinstance(space, spaces.MultiDiscrete):
            self.sizes, self.starts = space.nvec.ravel().tolist(), space.start.ravel()
        elif all(isinstance(part, spaces.Discrete) for part in parts):
            self.sizes, self.starts = ([int(part.n) for part in parts], np.array([part.start for part in parts]))
        else:
            raise ValueError(f"the {name} space must be Discrete, MultiDiscrete or a Tuple of Discrete, not {space}")
        self.space, self.size, self.is_tuple = space, math.prod(self.sizes), isinstance(space, spaces.Tuple)

    def number(self, element: Any) -> int:
        return int(np.ravel_multi_index(tuple(np.ravel(element) - self.starts), self.sizes))

    def element(self, number: int) -> Any:
        parts = np.unravel_index(number, self.sizes) + self.starts
        if self.is_tuple:
            return tuple(parts.tolist())
        return parts.reshape(self.space.shape).astype(self.space.dtype) if self.space.shape else int(parts[0])


def gymnasium_layout(env: Any, horizon: int | None = None) -> Layout:
    """The layout for a learner that is to play `horizon` steps of `env`, or to go on without episodes.

    Layer 0 is one state with one action, whose transition is the reset. Each later layer has a state for
    each observation, and one more for an episode that has ended.
    """
    n_states = _Numbering("observation", env.observation_space).size
    n_actions = _Numbering("action", env.action_space).size
    if horizon is None:
        return Layout([n_states], n_actions)
    horizon = whole("horizon", horizon)
    check_size(horizon * (n_states + 1), n_actions)
    available = np.ones((1 + horizon * (n_states + 1), n_actions), bool)
    available[:: n_states + 1, 1:] = False
    return Layout([1] + [n_states + 1] * horizon, n_actions, available=available)


def run_gymnasium(
    learner: Any,
    env: Any,
    episodes: int | None = None,
    seed: int = 0,
    *,
    steps: int | None = None,
    horizon: int | None = None,
    progress: bool = True,
) -> Vector:
    """Advance a learner built on `gymnasium_layout(env, horizon)`. Returns each episode's, or step's, reward.

    Give the number of `episodes`, or of `steps`. Without episodes, the end of one of the environment's own counts as a
    move to the state after a reset. `horizon` is needed only for a user's own learner, which has no layout to tell it.
    """
    learner = as_learner(learner, gymnasium_layout(env, horizon))
    is_continuing, layout = isinstance(learner, ContinuingLearner), learner.layout
    if (information := getattr(learner, "information", "bandit")) != "bandit":
        raise ValueError(f"run_gymnasium shows each step's own loss, and not {information!r} information")
    if not layout.same_pairs(gymnasium_layout(env, None if is_continuing else max(layout.horizon - 1, 1))):
        raise ValueError(f"the learner was built for {layout}, and not on gymnasium_layout(env, horizon)")
    unit, count, start = ("step", steps, learner.steps) if is_continuing else ("episode", episodes, learner.episodes)
    rewards = np.zeros(whole(f"{unit}s", count, most=10**9))
    states, actions = _Numbering("observation", env.observation_space), _Numbering("action", env.action_space)
    rng = np.random.default_rng([whole("seed", seed, least=0), start])
    learner.adopt_seed(seed)
    state = states.number(env.reset(seed=int(rng.integers(2**31)))[0])
    for index in progress_bar(progress, iterable=range(len(rewards)), unit=unit, delay=1):
        if is_continuing:
            action = learner.act(state)
            observation, rewards[index], ended, cut_short, _ = env.step(actions.element(action))
            successor = states.number(env.reset()[0] if ended else observation)
            learner.update(state, action, -rewards[index], successor)
            state = states.number(env.reset()[0]) if cut_short and not ended else successor
            continue
        policy, losses = learner.policy(), np.zeros(layout.horizon)
        visited, taken = np.zeros((2, layout.horizon), int)
        for step in range(1, layout.horizon):
            visited[step] = layout.offsets[step] + state
            if state < states.size:
                taken[step] = rng.choice(actions.size, p=policy[visited[step]])
                observation, reward, ended, cut_short, _ = env.step(actions.element(taken[step]))
                losses[step], state = (-reward, states.size if ended or cut_short else states.number(observation))
        learner.update(visited, taken, losses)
        rewards[index], state = 0.0 - losses.sum(), states.number(env.reset()[0])
    return rewards
