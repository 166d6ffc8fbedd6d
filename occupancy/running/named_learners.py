"""Learners by name, for the command line and for sweep files."""

import inspect
from typing import Any

from occupancy.algorithms.registry import LEARNERS, Entry, shape_arguments
from occupancy.environments.environment import Environment
from occupancy.errors import flag, one_of, real
from occupancy.estimators.p_robust import PRobustMean
from occupancy.mdp.stationary import StationaryMDP
from occupancy.options import Factory, call, check_keys, imported, is_users

# A learner cannot find the scale of the losses for itself once one of these is off.
_ADAPTIVITY = ("adaptive", "tight_floor", "average_losses")


def build_learner(name: Any, env: Environment, rounds: int, options: dict[str, Any], alpha: float = 1.5) -> Any:
    """The named learner. It is told the model, or its shape, through whichever parameters it has.

    An informed learner is also told the true `loss_range`, the `episodes`, and the true `sigma` for the
    environment's `alpha`. Paper presets, learners that do not adapt and users' classes are informed, and others
    if they have the option `informed`. The options `alpha`, `sigma` and `sigma_factor` tell just that much.
    A built-in learner that cannot keep the environment's budgets is refused, unless it has `ignore_budgets`.
    """
    factory, entry = _classes(name, env)
    check_keys(options, factory, ("informed", "ignore_budgets", "alpha", "sigma", "sigma_factor"))
    options = dict(options)
    tails = {key: options.pop(key) for key in ("alpha", "sigma", "sigma_factor") if key in options}
    needs_truth = is_users(name) or options.get("preset") == "paper"
    needs_truth |= any(options.get(key) is False for key in _ADAPTIVITY)
    is_informed = flag("informed", options.pop("informed", needs_truth))
    has_budgets = not flag("ignore_budgets", options.pop("ignore_budgets", False)) and env.has_budgets
    alpha, factor = tails.get("alpha", alpha), real("sigma_factor", tails.get("sigma_factor", 1.0), above=0)

    def sigma() -> float:
        # With no noise and all means 0 any bound is true, and learners need a positive one.
        return factor * (real("sigma", tails["sigma"], above=0) if "sigma" in tails else env.sigma(alpha) or 1.0)

    known: dict[str, Factory] = {
        "mdp": lambda: env.polytope if entry.keeps_budgets and has_budgets else env.mdp,
        "polytope": lambda: env.polytope if has_budgets or not env.has_budgets else env.polytope.unconstrained,
    }
    if has_budgets:
        known |= {"costs": lambda: env.polytope.costs, "budgets": lambda: env.polytope.budgets}
        if not is_users(name) and not takes_budgets(name, env):
            raise ValueError(
                f"{name} cannot keep to the environment's budgets; to run it without them, set ignore_budgets to true"
            )
    if is_informed:
        known |= {"loss_range": lambda: env.loss_range, "episodes": lambda: rounds}
    if is_informed or tails:
        known["alpha"] = lambda: alpha
    if is_informed or tails.keys() - {"alpha"}:
        known["sigma"] = sigma
    if entry.estimator is not None and "estimator" not in options:
        told = {key: known[key]() for key in ("alpha", "sigma") if key in known}
        options["estimator"] = _estimator(entry.estimator, **told)
    parameters = inspect.signature(factory).parameters.keys() - options.keys()
    shape = {key: value for key, value in shape_arguments(env.mdp.layout).items() if key in parameters}
    return call(name, factory, **shape, **{key: known[key]() for key in known.keys() & parameters}, **options)


def takes_budgets(name: Any, env: Environment) -> bool:
    """Whether the named learner has a parameter through which to be told the budgets."""
    factory, entry = _classes(name, env)
    return entry.keeps_budgets or bool({"polytope", "budgets"} & inspect.signature(factory).parameters.keys())


def _classes(name: Any, env: Environment) -> tuple[Factory, Entry]:
    """The learner's class for this kind of environment, and its entry in the registry."""
    if is_users(name):
        factory = imported(name)  # which may be one of our own classes
        return factory, Entry(keeps_budgets=any(e.keeps_budgets and e.episodic is factory for e in LEARNERS.values()))
    entry = LEARNERS[one_of("learner", name, tuple(LEARNERS))]
    unit, other = ("steps", "episodes") if isinstance(env.mdp, StationaryMDP) else ("episodes", "steps")
    if entry.counting(unit) is None and unit == "steps" and env.polytope.goal is not None:
        raise ValueError(
            f"{name} counts episodes of one length, so give a number as the horizon; "
            "to play until the goal, name a function of your own that returns FTRL(polytope, ...)"
        )
    if entry.counting(unit) is None:
        raise ValueError(f"{name} counts {other}, not {unit}")
    return entry.counting(unit), entry


def _estimator(kind: Any, alpha: float = 1.5, sigma: float | None = None) -> Any:
    order = real("alpha", alpha, above=1, most=2)
    return kind(order, sigma if sigma is None or kind is PRobustMean else sigma**order)
