"""Checks that tell a plug-in's author what it lacks, before it spoils a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from occupancy.algorithms.adapters import as_learner
from occupancy.algorithms.continuing import ContinuingLearner
from occupancy.algorithms.ftrl.composed import FTRL
from occupancy.algorithms.ftrl.foresight import Hint, PairRates
from occupancy.algorithms.ftrl.ht_ftrl_om import HTFTRLOM
from occupancy.algorithms.ftrl.parts import LearningRate
from occupancy.environments.catalogue import make
from occupancy.environments.environment import Environment
from occupancy.environments.noise import Gaussian, Noise
from occupancy.environments.regimes import Adversary
from occupancy.estimators.centring import Centring
from occupancy.estimators.losses import Bonus, LossEstimator
from occupancy.estimators.means import MeanEstimator
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem
from occupancy.regularisers.faults import faults_of
from occupancy.regularisers.separable import Regulariser, Tsallis
from occupancy.running.run import run
from occupancy.solvers.solve import solve
from occupancy.verifying.certificate import certify

_FTRL_PARTS = {
    PairRates: "rate",
    Hint: "hint",
    LearningRate: "rate",
    LossEstimator: "estimator",
    Bonus: "bonus",
    Centring: "centring",
}


def check(plugin: Any, env: Environment | None = None) -> list[str]:
    """What a plug-in lacks, in words; an empty list if it passes.

    It may be a solver, a regulariser, a part of `FTRL`, a mean estimator, a noise law, an adversary or a
    learner. A learner plays some rounds of `env`, by default `make("random")`, so pass one made for the check.
    """
    findings: list[str] = []
    try:
        findings.extend(_findings(plugin, env or make("random")))
    except Exception as error:  # whatever it raises here, it would raise in a run
        findings.append(f"it raised {type(error).__name__}: {error}")
    return findings


def _findings(plugin: Any, env: Environment) -> Iterator[str]:
    part = next((name for base, name in _FTRL_PARTS.items() if isinstance(plugin, base)), None)
    if isinstance(plugin, type):
        yield f"{plugin.__name__} is a class; pass an instance"
    elif isinstance(plugin, Regulariser):
        yield from _regulariser(plugin, env)
    elif isinstance(plugin, MeanEstimator):
        yield from _mean_estimator(plugin)
    elif isinstance(plugin, Noise):
        yield from _noise(plugin)
    elif isinstance(plugin, Adversary):
        simulator = env.with_regime(plugin).simulator()
        for episode in range(50):
            simulator.play(env.mdp.layout.uniform_policy())
            means = simulator.mean[env.mdp.available]
            if not plugin.lowest <= means.min() <= means.max() <= plugin.highest:
                yield f"in episode {episode + 1} its means leave [lowest, highest], which sigma relies on"
                return
    elif part is not None:
        run(FTRL(env.mdp, Tsallis(2), **{"rate": 0.1, part: plugin}), env, 200, progress=False)
    elif callable(plugin):
        yield from _solver(plugin, env)
    else:
        learner = as_learner(plugin, env.mdp.layout)
        unit = "steps" if isinstance(learner, ContinuingLearner) else "episodes"
        rounds: dict[str, Any] = {unit: 200}
        run(learner, env, **rounds, progress=False)


def _regulariser(regulariser: Regulariser, env: Environment) -> Iterator[str]:
    functions = [piece.function for piece in regulariser.pieces() if piece.target != "policy"]
    findings = [finding for function in functions for finding in faults_of(function)]
    yield from findings
    if not findings:
        problem = Problem(Polytope(env.mdp), env.mean_loss, regulariser, 5.0)
        if not (certificate := certify(problem, solve(problem))):
            yield f"Newton's answer under it is {certificate}"


def _mean_estimator(estimator: MeanEstimator) -> Iterator[str]:
    if not 1 < estimator.p <= 2:
        yield "it must set p, the order of the moment that it needs, in (1, 2]"
    samples = Gaussian(0.1).sample(20_000, mean=0.5)
    (_, early_width), (estimate, width) = estimator.interval(samples[:200]), estimator.interval(samples)
    if not 0 <= width < early_width:
        yield f"its width must shrink with n, but goes from {early_width:.3g} to {width:.3g}"
    if not abs(estimate - 0.5) <= width:
        yield f"on Gaussian samples of mean 0.5 it gives {estimate:.4g} with a width of {width:.3g}"


def _noise(noise: Noise) -> Iterator[str]:
    samples = noise.sample(100_000, mean=1.0)
    if not np.array_equal(samples[:100], noise.sample(100, mean=1.0)):
        yield "its draws are not repeatable; take every random number from `stream`"
    if not abs(samples.mean() - 1) <= 0.2 * np.abs(samples - 1).mean():
        yield f"it is not centred: losses that should have mean 1 average {samples.mean():.4g}"
    claimed, seen = noise.moment(1.05, 1.0), np.mean(np.abs(samples) ** 1.05)
    if not claimed >= 0.8 * seen:
        yield f"moment(1.05, 1.0) is {claimed:.4g}, but its draws give {seen:.4g}"


def _solver(solver: Any, env: Environment) -> Iterator[str]:
    learner = HTFTRLOM(env.mdp, alpha=1.5, sigma=1.0)
    for episodes in (10, 1000):
        run(learner, env, episodes, progress=False)
        problem = learner.problem
        x = solve(problem, solver).x
        if not (certificate := certify(problem, x, 1e-2)):
            yield f"after {learner.episodes} episodes of HT-FTRL-OM, its answer is {certificate}"
            return
