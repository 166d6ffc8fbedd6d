"""Environments and learners by name, for the command line and for sweep files."""

import importlib
import inspect
import tomllib
from collections.abc import Callable
from typing import Any

from occupancy.algorithms.classics import OREPS, TsallisINF
from occupancy.algorithms.ht_ftrl_om import HTFTRLOM
from occupancy.algorithms.ht_ftrl_uob import HTFTRLUOB
from occupancy.algorithms.means import MedianOfMeans, TruncatedMean
from occupancy.algorithms.p_robust import PRobustMean
from occupancy.algorithms.psrl import PSRL, EpisodicPSRL
from occupancy.algorithms.q_learning import QLearning
from occupancy.algorithms.ucrl2 import UCRL2, EpisodicUCRL2
from occupancy.algorithms.uob_reps import UOBREPS
from occupancy.environments.catalogue import CATALOGUE, make
from occupancy.environments.environment import Environment
from occupancy.environments.gym import from_gymnasium
from occupancy.environments.noise import Gaussian, Pareto, Stable, StudentT, Weibull
from occupancy.environments.regimes import Chaser, Corrupted, Phases, Stochastic
from occupancy.errors import one_of, real
from occupancy.mdp.stationary import StationaryMDP, stationary

Factory = Callable[..., Any]
NOISES: dict[str, Factory] = {
    "none": lambda: None,
    "pareto": Pareto,
    "student-t": StudentT,
    "stable": Stable,
    "weibull": Weibull,
    "gaussian": Gaussian,
}
REGIMES: dict[str, Factory] = {"stochastic": Stochastic, "corrupted": Corrupted, "phases": Phases, "chaser": Chaser}

# Each learner's class with episodes, its class without, and its mean estimator given alpha and sigma.
_ESTIMATORS: dict[str, Factory] = {
    "heavy-": lambda alpha, sigma: TruncatedMean(alpha, sigma**alpha),
    "p-heavy-": PRobustMean,
    "mom-": lambda alpha, sigma: MedianOfMeans(alpha, sigma**alpha),
}
LEARNERS: dict[str, tuple[Factory, Factory | None, Factory | None]] = {
    "ht-ftrl-om": (HTFTRLOM, None, None),
    "ht-ftrl-uob": (HTFTRLUOB, None, None),
    **{f"{kind}ucrl2": (EpisodicUCRL2, UCRL2, _ESTIMATORS.get(kind)) for kind in ("", *_ESTIMATORS)},
    **{f"{kind}q-learning": (QLearning, None, _ESTIMATORS.get(kind)) for kind in ("", "heavy-", "p-heavy-")},
    "o-reps": (OREPS, None, None),
    "tsallis-inf": (TsallisINF, None, None),
    "uob-reps": (UOBREPS, None, None),
    "psrl": (EpisodicPSRL, PSRL, None),
}
DEFAULT_HORIZON = 20


def typed(text: str) -> Any:
    """A number or a truth value if `text` spells one, else the text."""
    try:
        return tomllib.loads(f"value = {text.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        try:
            return float(text)
        except ValueError:
            return text


def imported(name: Any) -> Factory:
    """The class or function named by "module:attribute", or `name` if it is one already."""
    if callable(name):
        return name
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, TypeError) as error:
        raise ValueError(f"cannot import {name}: {error}") from None


def is_users(name: Any) -> bool:
    """Whether a name stands for the user's own code."""
    return callable(name) or (isinstance(name, str) and ":" in name and not name.startswith("gymnasium:"))


def check_keys(options: dict[str, Any], factory: Factory, also: tuple[str, ...] = ()) -> None:
    """Refuse an option that is neither a parameter of `factory` nor among `also`."""
    parameters = inspect.signature(factory).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for option in options:
            one_of("option", option, tuple(dict.fromkeys((*parameters, *also))))


def call(name: Any, factory: Factory, /, *values: Any, **options: Any) -> Any:
    """Call `factory`, with a plain message if the options do not fit it."""
    signature = inspect.signature(factory)
    check_keys(options, factory)
    try:
        signature.bind(*values, **options)
    except TypeError as error:
        raise ValueError(f"{name}: {error}; it takes {', '.join(signature.parameters) or 'nothing'}") from None
    return factory(*values, **options)


def from_text(kind: str, text: str, known: dict[str, Factory]) -> Any:
    """The noise or regime written as "name" or as "name:1.7,scale=0.2"."""
    if not isinstance(text, str):
        raise ValueError(f"{kind} must be text such as {next(iter(known))!r}, not {text!r}")
    name, _, rest = text.partition(":")
    parts = [[side.strip() for side in part.split("=", 1)] for part in rest.split(",") if part.strip()]
    values = [typed(part[0]) for part in parts if len(part) == 1]
    options = {part[0]: typed(part[1]) for part in parts if len(part) == 2}
    return call(name, known[one_of(kind, name.strip().lower(), tuple(known))], *values, **options)


def environment_factory(name: Any) -> Factory:
    """What builds a catalogue entry, "gymnasium:ID", or "module:function" for a user's own environment."""
    if is_users(name):
        return imported(name)
    if str(name).startswith("gymnasium:"):
        return lambda **options: _gymnasium(name.removeprefix("gymnasium:"), options)
    return CATALOGUE[one_of("environment", name, tuple(CATALOGUE))]


def build_environment(
    name: Any, episodic: bool, horizon: int | None, noise: str | None, regime: str | None, options: dict[str, Any]
) -> Environment:
    """The named environment. A stationary one is unrolled if it is to be `episodic`."""
    factory, usual_horizon = environment_factory(name), DEFAULT_HORIZON
    law = None if noise is None else from_text("noise", noise, NOISES)
    if is_users(name):
        if horizon is not None and "horizon" in inspect.signature(factory).parameters:
            options, horizon = options | {"horizon": horizon}, None
        env = call(name, factory, **options)
        if not isinstance(env, Environment):
            raise ValueError(f"{name} returned a {type(env).__name__}, not an Environment")
        if noise is not None:
            env = Environment(env.mdp, env.mean_loss, law, env.regime)
    elif name in CATALOGUE:
        check_keys(options, factory)
        env, horizon = make(name, horizon, law, **options), None
    else:
        source = factory(**options)
        env, usual_horizon = from_gymnasium(source, noise=law), source.spec.max_episode_steps or usual_horizon
    if horizon is not None or (episodic and isinstance(env.mdp, StationaryMDP)):
        env = env.unroll(usual_horizon if horizon is None else horizon)
    if not episodic:
        stationary(env.mdp)
    return env if regime is None else env.with_regime(from_text("regime", regime, REGIMES))


def _gymnasium(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValueError("Gymnasium is not installed; install this package with the extra [gymnasium]") from None
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError, LookupError, ImportError) as error:
        raise ValueError(f"Gymnasium cannot make {name}: {error}") from None


def build_learner(name: Any, env: Environment, rounds: int, options: dict[str, Any]) -> Any:
    """The named learner, told what it may know of `env` through whichever parameters it has.

    `alpha` (by default 1.5) and `sigma` (by default the true one, times `sigma_factor`) describe the tails.
    """
    if is_users(name):
        factory, estimator = imported(name), None
    else:
        episodic, continuing, estimator = LEARNERS[one_of("learner", name, tuple(LEARNERS))]
        if continuing is None and isinstance(env.mdp, StationaryMDP):
            raise ValueError(f"{name} counts episodes, not steps")
        factory = continuing if continuing and isinstance(env.mdp, StationaryMDP) else episodic
    check_keys(options, factory, ("alpha", "sigma", "sigma_factor"))
    options, layout, (lowest, highest) = dict(options), env.mdp.layout, env.loss_range
    alpha, sigma = options.pop("alpha", 1.5), options.pop("sigma", None)
    factor = real("sigma_factor", options.pop("sigma_factor", 1.0), above=0)

    def moment_bound() -> float:
        return factor * ((env.sigma(alpha) or 1.0) if sigma is None else real("sigma", sigma, above=0))

    known: dict[str, Factory] = {
        "mdp": lambda: env.mdp,
        "layout": lambda: layout,
        "n_states": lambda: layout.n_states,
        "n_actions": lambda: layout.n_actions,
        "available": lambda: layout.available,
        "loss_range": lambda: (lowest, highest if highest > lowest else lowest + 1),
        "episodes": lambda: rounds,
        "alpha": lambda: alpha,
        "sigma": moment_bound,
    }
    if estimator is not None:
        known["estimator"] = lambda: estimator(real("alpha", alpha, above=1, most=2), moment_bound())
    wanted = (known.keys() & inspect.signature(factory).parameters.keys()) - options.keys()
    return call(name, factory, **{key: known[key]() for key in wanted}, **options)
