"""The simulator that fits some environments: one of episodes, or one of steps."""

import functools
from collections.abc import Callable
from typing import Any

from occupancy.environments.simulator import Simulator
from occupancy.environments.step_simulator import StepSimulator
from occupancy.errors import one_of
from occupancy.mdp.stationary import StationaryMDP, stationary


def comparator_for(env: Any, comparator: str | None) -> str:
    """The comparator's name, by default "static" unless the environment is a `ChangingEnvironment`."""
    is_changing = hasattr(env, "changes")
    if comparator is None:
        return "dynamic" if is_changing else "static"
    if one_of("comparator", comparator, ("static", "dynamic")) == "static" and is_changing:
        raise ValueError(
            "where the transitions change, the best fixed policy is hard to find, so there is no static regret; "
            'the comparator is "dynamic"'
        )
    return comparator


def simulator_of(env: Any, seed: int, information: str, comparator: str | None, unit: str | None = None) -> Any:
    """A simulator whose `unit` is "episode" or "step". None leaves that to the environment."""
    environments, changes = getattr(env, "environments", (env,)), getattr(env, "changes", ())
    comparator = comparator_for(env, comparator)
    if unit is None and isinstance(env.mdp, StationaryMDP):
        if environments[0].goal is None:
            unit = "step"
        elif information == "bandit" and all(each._is_plain for each in environments):
            return _EitherUnit(functools.partial(simulator_of, env, seed, information, comparator))
    if unit != "step":
        for each in environments:
            each._require_episodes()
        return Simulator(environments, changes, seed, information, comparator)
    stationary(env.mdp)
    if information != "bandit":
        raise ValueError(f"without episodes a learner sees each step's own loss, and not {information!r} information")
    return StepSimulator(environments, changes, seed)


class _EitherUnit:
    """With a goal, `play` gives whole episodes and `step` single steps. The first that is used decides."""

    def __init__(self, build: Callable[[str], Any]) -> None:
        self._build, self._unit, self._simulators = build, "", dict[str, Any]()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._unit = self._unit or {"play": "episode", "step": "step"}.get(name, "")
        unit = self._unit or ("episode" if hasattr(Simulator, name) > hasattr(StepSimulator, name) else "step")
        if unit not in self._simulators:
            self._simulators[unit] = self._build(unit)
        return getattr(self._simulators[unit], name)
