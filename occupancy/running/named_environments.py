"""Environments by name, for the command line and for sweep files."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from occupancy.environments.catalogue import CATALOGUE
from occupancy.environments.changing import ChangingEnvironment
from occupancy.environments.environment import Environment
from occupancy.environments.importers.gym import from_gymnasium
from occupancy.environments.importers.model_files import SUFFIXES, read_model
from occupancy.environments.importers.sources import indices_of, start_distribution
from occupancy.environments.noise import Gaussian, Pareto, Stable, StudentT, Weibull
from occupancy.environments.regimes import Chaser, Corrupted, Phases, Stochastic
from occupancy.errors import one_of
from occupancy.mdp.stationary import StationaryMDP, stationary
from occupancy.options import Factory, call, from_text, imported, is_users

NOISES: dict[str, Factory] = {
    "none": lambda: None,
    "pareto": Pareto,
    "student-t": StudentT,
    "stable": Stable,
    "weibull": Weibull,
    "gaussian": Gaussian,
}
REGIMES: dict[str, Factory] = {"stochastic": Stochastic, "corrupted": Corrupted, "phases": Phases, "chaser": Chaser}

DEFAULT_HORIZON = 20
_TASK = ("start", "goal", "discount")


def is_model_file(name: Any) -> bool:
    """Whether a name is the path of a model's file."""
    return isinstance(name, os.PathLike) or (isinstance(name, str) and name.lower().endswith(SUFFIXES))


def environment_factory(name: Any) -> Factory:
    """What builds a catalogue entry, a model's file, "gymnasium:ID", or a user's own "module:function"."""
    if is_model_file(name):
        return functools.partial(read_model, name)
    if is_users(name):
        return imported(name)
    if str(name).startswith("gymnasium:"):
        return lambda **options: _gymnasium(name.removeprefix("gymnasium:"), options)
    if name not in CATALOGUE and os.path.isfile(str(name)):
        return functools.partial(read_model, name)  # which says what a model's file must be called
    return CATALOGUE[one_of("environment", name, tuple(CATALOGUE))]


def build_environment(
    name: Any, episodic: bool, horizon: int | str | None, noise: str | None, regime: str | None, options: dict[str, Any]
) -> Any:
    """The named environment. A stationary one is unrolled if it is to be `episodic`, unless the horizon is "goal"."""
    env = named_environment(name, None if horizon == "goal" else horizon, noise, options)
    if horizon == "goal":
        if not episodic or env.polytope.goal is None:
            raise ValueError(f'the horizon "goal" needs episodes, and a goal without a discount; {name} is {env}')
    elif not episodic:
        stationary(env.mdp)
    elif isinstance(env.mdp, StationaryMDP):
        env = _each(env, lambda own: own.unroll(own.time_limit or DEFAULT_HORIZON))
    return env if regime is None else _each(env, lambda own: own.with_regime(from_text("regime", regime, REGIMES)))


def _each(env: Any, change: Callable[[Environment], Environment]) -> Any:
    """The changed environment, or a `ChangingEnvironment` with each of its own changed."""
    if isinstance(env, Environment):
        return change(env)
    return ChangingEnvironment(list(map(functools.cache(change), env.environments)), env.changes)


def named_environment(name: Any, horizon: Any, noise: str | None, options: dict[str, Any]) -> Any:
    """The named environment, unrolled if there is a horizon. A stationary one takes a start, a goal and a discount."""
    factory, law = environment_factory(name), None if noise is None else from_text("noise", noise, NOISES)
    parameters = inspect.signature(factory).parameters
    task = {key: value for key, value in options.items() if key in _TASK and key not in parameters}
    options = {key: value for key, value in options.items() if key not in task}
    if horizon is not None and "horizon" in parameters:
        options, horizon = options | {"horizon": horizon}, None
    if isinstance(name, str) and name.startswith("gymnasium:"):
        env = from_gymnasium(factory(**options), initial=task.pop("start", None))
    else:
        env = call(name, factory, **options)
    if not isinstance(env, Environment | ChangingEnvironment):
        raise ValueError(f"{name} returned a {type(env).__name__}, not an Environment")

    def adjusted(own: Environment) -> Environment:
        if law is not None and own.noise is not None and not is_users(name):
            raise ValueError(f"{name} has its own noise and takes no other")
        own = own.with_noise(law) if law is not None or (noise is not None and is_users(name)) else own
        own = _with_task(name, own, task) if task else own
        return own if horizon is None else own.unroll(horizon)

    return _each(env, adjusted)


def _with_task(name: Any, env: Environment, task: dict[str, Any]) -> Environment:
    if not isinstance(env.mdp, StationaryMDP):
        raise ValueError(f"{name} has layers, so it takes no {next(iter(task))}")
    env._require_plain(f"a new {next(iter(task))}")
    mdp, goal, states = env.mdp, [] if env.goal is None else env.goal.tolist(), env.ids.states
    if "start" in task:
        initial = start_distribution(task["start"], states)
        mdp = StationaryMDP(mdp.transitions, "sas", initial, mdp.available, ids=mdp.layout.ids)
    goal += indices_of("goal", task.get("goal", []), states)
    losses, discount = env.outcomes or env.mean_loss, task.get("discount", env.discount)
    return Environment(mdp, losses, env.noise, discount=discount, goal=goal, time_limit=env.time_limit)


def _gymnasium(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValueError("Gymnasium is not installed; install this package with the extra [gymnasium]") from None
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError, LookupError, ImportError) as error:
        raise ValueError(f"Gymnasium cannot make {name}: {error}") from None
