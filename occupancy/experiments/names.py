"""Environments and learners by name, for the command line and for sweep files."""

import importlib
import inspect
import tomllib
from collections.abc import Callable
from typing import Any

from occupancy.algorithms.continuing import ContinuingLearner
from occupancy.algorithms.ht_ftrl_om import HTFTRLOM
from occupancy.algorithms.ht_ftrl_uob import HTFTRLUOB
from occupancy.algorithms.means import MedianOfMeans, TruncatedMean
from occupancy.algorithms.p_robust import PRobustMean
from occupancy.algorithms.psrl import PSRL, EpisodicPSRL
from occupancy.algorithms.q_learning import QLearning
from occupancy.algorithms.ucrl2 import UCRL2, EpisodicUCRL2
from occupancy.environments.catalogue import CATALOGUE, make
from occupancy.environments.environment import Environment
from occupancy.environments.gym import from_gymnasium
from occupancy.environments.noise import Gaussian, Pareto, Stable, StudentT, Weibull
from occupancy.environments.regimes import Chaser, Corrupted, Phases, Stochastic
from occupancy.errors import one_of, real
from occupancy.mdp.stationary import StationaryMDP

Factory = Callable[..., Any]
NOISES: dict[str, Factory] = {
    "none": lambda: None,
    "pareto": Pareto,
    "student-t": StudentT,
    "stable": Stable,
    "weibull": Weibull,
    "gaussian": Gaussian,
}
REGIMES: dict[str, Factory] = {
    "stochastic": Stochastic,
    "corrupted": Corrupted,
    "phases": Phases,
    "chaser": Chaser,
}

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


def imported(name: str) -> Factory:
    """The class or function named by "module:attribute"."""
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import {name}: {error}") from None


def call(name: str, factory: Factory, *values: Any, **options: Any) -> Any:
    """Call `factory`, with a plain message if the options do not fit it."""
    signature = inspect.signature(factory)
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for option in options:
            one_of(f"option of {name}", option, tuple(signature.parameters))
    try:
        signature.bind(*values, **options)
    except TypeError as error:
        raise ValueError(
            f"{name}: {error}; it takes {', '.join(signature.parameters) or 'nothing'}"
        ) from None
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


def build_environment(
    name: str,
    episodic: bool,
    horizon: int | None,
    noise: str | None,
    regime: str | None,
    options: dict[str, Any],
) -> Environment:
    """A catalogue entry, "gymnasium:ID", or "module:function" for a function that returns an Environment."""
    law = None if noise is None else from_text("noise", noise, NOISES)
    if name.startswith("gymnasium:"):
        source = _gymnasium(name.removeprefix("gymnasium:"), options)
        env, usual_horizon = from_gymnasium(source, noise=law), source.spec.max_episode_steps
    elif ":" in name:
        env, usual_horizon = call(name, imported(name), **options), None
        if not isinstance(env, Environment):
            raise ValueError(f"{name} returned a {type(env).__name__}, not an Environment")
        if noise is not None:
            env = Environment(env.mdp, env.mean_loss, law, env.regime)
    else:
        env, usual_horizon, horizon = (
            make(one_of("environment", name, tuple(CATALOGUE)), horizon, law, **options),
            None,
            None,
        )
    if horizon is not None or (episodic and isinstance(env.mdp, StationaryMDP)):
        env = env.unroll((usual_horizon or DEFAULT_HORIZON) if horizon is None else horizon)
    return env if regime is None else env.with_regime(from_text("regime", regime, REGIMES))


def _gymnasium(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValueError(
            "Gymnasium is not installed; install this package with the extra [gymnasium]"
        ) from None
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError, LookupError, ImportError) as error:
        raise ValueError(f"Gymnasium cannot make {name}: {error}") from None


def learner_classes(name: str) -> tuple[Factory | None, Factory | None, Factory | None]:
    """A learner's class with episodes, its class without, and its estimator. Any of them may be None."""
    if ":" not in name:
        return LEARNERS[one_of("learner", name, tuple(LEARNERS))]
    factory = imported(name)
    is_continuing = isinstance(factory, type) and issubclass(factory, ContinuingLearner)
    return (None, factory, None) if is_continuing else (factory, None, None)


def build_learner(name: str, env: Environment, rounds: int, options: dict[str, Any]) -> Any:
    """The named learner, told what it may know of `env` through whichever parameters it has.

    `alpha` (by default 1.5) and `sigma` (by default the true one, times `sigma_factor`) describe the tails.
    """
    episodic, continuing, estimator = learner_classes(name)
    factory = continuing if isinstance(env.mdp, StationaryMDP) else episodic
    if factory is None:
        raise ValueError(
            f"{name} counts {'episodes' if episodic else 'steps'}, not {'steps' if episodic else 'episodes'}"
        )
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
