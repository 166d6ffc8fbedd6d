"""The regret of the learners for stochastic losses:  python benchmarks/optimistic_regret.py [PART ...]

Their constants were chosen on seeds below 100, and all figures here use seeds from 1,000 up.
MODELS may name a folder that holds the real models' CSV files.
"""

import os
from pathlib import Path

from timing import main, table

# isort: split
import gymnasium
import numpy as np

import occupancy as oc
from occupancy.running.named_learners import build_learner

FIRST_SEED = 1000
VERY_HEAVY = oc.Pareto(1.3, 0.2)
EPISODIC = ("ucrl2", "p-heavy-ucrl2", "ucbvi", "psrl", "q-learning")
STARTS = {"riverswim": 9, "ruin": 5, "cliff": 37, "inventory1": 10}


def runs(name, env, rounds, seeds, **options):
    length = {"steps" if isinstance(env.mdp, oc.StationaryMDP) else "episodes": rounds}
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        yield oc.run(build_learner(name, env, rounds, options), env, seed=seed, **length, progress=False)


def shares(*arguments, **options):
    return np.array([100 * run.regret[-1] / run.uniform_regret[-1] for run in runs(*arguments, **options)])


def mean_and_worst(values):
    return f"{values.mean():.2g} / {values.max():.2g}"


def gym(name, horizon, **options):
    return oc.from_gymnasium(gymnasium.make(name, max_episode_steps=1000, **options), horizon)


def held_out():
    """Environments beyond the scoreboard."""
    environments = {
        "random (6, 5, 3), Gaussian": oc.make("random", 6, oc.Gaussian(0.5), width=5, seed=11),
        "random (5, 8, 4), stable 1.5": oc.make("random", 5, oc.Stable(1.5, 0.2), width=8, actions=4, seed=12),
        "RiverSwim-8, H = 30, Student 1.8": oc.make("riverswim", 30, oc.StudentT(1.8, 0.2), states=8),
        "DoubleChain-4, H = 15, Weibull": oc.make("doublechain", 15, oc.Weibull(1.6), length=4),
        "rare loss": oc.make("rare-loss"),
        "Taxi, H = 20": gym("Taxi-v4", 20),
    }
    if "MODELS" in os.environ:
        for name, start in STARTS.items():
            environments[f"{name}.csv"] = oc.read_model(Path(os.environ["MODELS"], f"{name}.csv"), start=start).unroll(
                20
            )
    return environments


def unseen():
    def row(title, env):
        seeds = 1 if title.startswith("Taxi") else 4
        cells = [mean_and_worst(shares(name, env, 20_000, seeds)) for name in EPISODIC]
        return title, *cells

    header = ("environment", *EPISODIC)
    title = "Regret after 20,000 episodes, in % of the uniform policy's: mean / worst of 4 seeds (one on Taxi)"
    table(title, header, (row(*case) for case in held_out().items()))


def lock_in():
    def row(name):
        return name, *(mean_and_worst(shares(name, oc.make(model, noise=VERY_HEAVY), 10**6, 20)) for model in models)

    models, learners = (
        ("doublechain", "sixarms"),
        ("heavy-ucrl2", "p-heavy-ucrl2", "mom-ucrl2", "ucrl2", "psrl", "imed-rl"),
    )
    title = "Regret after 1e6 steps under Pareto(1.3, 0.2), in % of the uniform policy's: mean / worst of 20 seeds"
    table(title, ("learner", *models), map(row, learners))


if __name__ == "__main__":
    main([unseen, lock_in])
