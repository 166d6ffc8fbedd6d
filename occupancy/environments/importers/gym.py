"""Environments read from Gymnasium's transition tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from occupancy.environments.environment import Environment
from occupancy.environments.importers.sources import finished, indices_of, start_distribution
from occupancy.environments.noise import Noise
from occupancy.environments.outcomes import Listing, assemble, with_ends
from occupancy.mdp.inputs import numbers
from occupancy.mdp.layout import Ids

# Wrappers that change neither states, actions nor rewards.
_HARMLESS = {
    "HumanRendering", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo",
    "RenderCollection", "TimeLimit",
}  # fmt: skip


def from_gymnasium(
    env: Any,
    horizon: int | None = None,
    noise: Noise | None = None,
    *,
    initial: Any = None,
    discount: float | None = None,
    terminal_rewards: Any = None,
    goal: Any = None,
) -> Environment:
    """The environment whose model is `env.unwrapped.P`, or the table `env`, with each transition's reward negated.

    A transition that ends the episode leads to one extra, last state. That state, those that have no action and
    those in `goal` make the result's `.goal`. Without a horizon the result is stationary; a horizon may not exceed
    the time limit. `initial`, a state or a distribution, is needed where there is no `initial_state_distrib`.
    `terminal_rewards` are paid at the state after the last step. `noise` and `discount` are as in `Environment`.
    """
    core, time_limit = (None, None) if isinstance(env, Mapping) else _described_by_table(env)
    table = env if core is None else core.P
    try:
        states = _elements(getattr(core, "observation_space", None), [table])
        actions = _elements(getattr(core, "action_space", None), [row for _, row in _items(table)])
        entries = np.array([*_entries(table, states, actions)], np.float64).reshape(-1, 4)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"P[state][action] must list (probability, state, reward, terminated) for every pair: {error!r}"
        ) from None
    listing = Listing(entries[:, 0].astype(np.int64), entries[:, 1].astype(np.int64), entries[:, 2], entries[:, 3])
    extra = int((listing.successor == len(states)).any())
    shape, names = (len(states) + extra, len(actions)), np.arange(states.start, states.stop + extra)
    listing, ends = with_ends(listing, shape)
    initial = np.pad(_initial(core, initial, names[: len(states)]), (0, extra))
    ids = Ids(names, np.array(actions)) if states.start or actions.start else None
    goal = [*ends, *([] if goal is None else indices_of("goal", goal, names))]
    mdp, outcomes = assemble(listing, shape, initial, ids)
    if terminal_rewards is not None:
        terminal_rewards = np.pad(numbers("terminal_rewards", terminal_rewards, (len(states),)), (0, extra))
    stationary = Environment(mdp, outcomes, noise, discount=discount, goal=goal, time_limit=time_limit)
    return finished(stationary, horizon, terminal_rewards)


def _items(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _elements(space: Any, tables: list[Any]) -> range:
    """The elements of a Discrete space, or else the span of the tables' keys."""
    if hasattr(space, "n"):
        return range(start := int(getattr(space, "start", 0)), start + int(space.n))
    keys = [key for table in tables for key, _ in _items(table)]
    return range(min(keys), max(keys) + 1)


def _entries(table: Any, states: range, actions: range) -> Iterator[tuple[int, int, float, float]]:
    for state, row in _items(table):
        for action, outcomes in _items(row):
            pair = states.index(int(state)) * len(actions) + actions.index(int(action))
            for probability, successor, reward, ends in outcomes:
                yield pair, len(states) if ends else states.index(int(successor)), probability, 0.0 - reward


def _initial(core: Any, initial: Any, states: Any) -> Any:
    initial = getattr(core, "initial_state_distrib", None) if initial is None else initial
    if initial is None:
        raise ValueError("the table has no `initial_state_distrib`; pass initial=, a state or a distribution")
    return start_distribution(initial, states) if np.ndim(initial) == 0 else numbers("initial", initial, states.shape)


def _described_by_table(env: Any) -> tuple[Any, int | None]:
    """The innermost environment and the time limit, provided that they are the whole truth about `env`."""
    core, limits = getattr(env, "unwrapped", env), []
    name = type(core).__name__
    if not hasattr(core, "P"):
        raise ValueError(f"{name} has no transition table `P`, so its model is unknown")
    if getattr(core, "fickle_passenger", False):
        raise ValueError(f"with fickle_passenger=True, the table `P` of {name} is not its dynamics")
    while env is not core:
        if type(env).__name__ not in _HARMLESS:
            raise ValueError(
                f"the wrapper {type(env).__name__} may change what `P` describes; pass env.unwrapped to ignore it"
            )
        if type(env).__name__ == "TimeLimit":
            limits.append(env._max_episode_steps)
        env = env.env
    return core, min(limits, default=None)


def to_gymnasium(env: Environment) -> Any:
    """`env` as a `gymnasium.Env` whose rewards are the negated losses and whose observations are the states.

    A layered episode ends in the extra observation S, and a stationary one at a goal or at the time limit.
    `info["action_mask"]` marks the available actions. Any other stands for the first available one, and
    `info["action"]` says which was taken. Gymnasium leaves discounting to the agent; `.discount` holds ours.
    """
    from occupancy.environments.importers.gym_env import TabularEnv

    return TabularEnv(env)
