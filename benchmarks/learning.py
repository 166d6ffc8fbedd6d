"""How the defaults learn, on seeds that they were not tuned on:  python benchmarks/learning.py [PART ...]

It also runs on earlier versions. Run one with --keep FILE, and pass that file as --baseline to get ratios.
"""

from timing import table, timed

# isort: split
import json
from pathlib import Path
from statistics import geometric_mean

import click
import numpy as np
from hostile_worlds import world
from scoreboard import HELD_OUT, PARETO, TUNED, fixed, from_file, gymnasium_means, random

import occupancy as oc
from occupancy.running.named_learners import build_learner

FIRST_SEED = 7000
FOR_ANY_REGIME = ("ht-ftrl-om", "ht-ftrl-uob", "tsallis-inf", "o-reps", "uob-reps")

GYMNASIUM = {
    name: fixed(2, lambda name=name: gymnasium_means(name))
    for name in ("FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4")
}


def play(name, env, episodes, seed, **options):
    return oc.run(build_learner(name, env, episodes, {}), env, episodes, seed, progress=False, **options)


class Runs:
    """The options, and the figures so far, so that a part can be resumed and a baseline is run once."""

    def __init__(self, learners, seeds, keep, baseline, files):
        self.learners, self.seeds, self.keep = learners, range(FIRST_SEED, FIRST_SEED + seeds), keep
        self.files = dict(map(from_file, files))
        self.known, self.baseline = (json.loads(f.read_text()) if f and f.exists() else {} for f in (keep, baseline))

    def figure(self, key, measure, *arguments):
        """This version's, and the baseline's or NaN."""
        if key not in self.known:
            self.known[key] = float(measure(*arguments))
            if self.keep:
                self.keep.write_text(json.dumps(self.known))
        return self.known[key], self.baseline.get(key, np.nan)


def compare(title, runs, cases, figures):
    """Print each learner's figure in each case, and its ratio to the baseline's where both are positive."""
    ratios = {name: [] for name in runs.learners}

    def cell(name, case):
        if (both := figures(name, case, cases[case])) is None:
            return ""
        if not (both > 0).all():
            return f"{both[0]:,.4g}"
        ratios[name].append(both[0] / both[1])
        return f"{both[0]:,.4g} ({ratios[name][-1]:.3g})"

    table(title, ("environment", *runs.learners), ((case, *(cell(n, case) for n in runs.learners)) for case in cases))
    summary = ((name, geometric_mean(each), max(each)) for name, each in ratios.items() if each)
    table("Over the baseline", ("learner", "geometric mean", "worst"), summary)


def scoreboard(runs):
    """Mean regret after 20,000 episodes. The learners for stochastic losses play only against those."""

    def regret(name, case, seed):
        return play(name, case.make(seed), 20_000, seed).regret[-1]

    def figures(name, title, case):
        if name in FOR_ANY_REGIME or isinstance(case.make(0).regime, oc.Stochastic):
            return np.mean([runs.figure(f"{title} / {name} / {s}", regret, name, case, s) for s in runs.seeds], axis=0)
        return None

    compare("Regret", runs, TUNED | HELD_OUT | runs.files, figures)


def speed(runs):
    """Microseconds of processor time an episode at H = 20, over 100,000 episodes, or 10,000 on Taxi."""

    def microseconds(name, env, episodes):
        play(name, env, 3, 0)  # loads the kernels
        return 1e6 * timed(play, name, env, episodes, FIRST_SEED)[0] / episodes

    def figures(name, title, case):
        episodes = 10_000 if title.startswith("Taxi") else 100_000
        return np.array(runs.figure(f"time / {title} / {name}", microseconds, name, case.make(0), episodes))

    compare("Microseconds an episode", runs, runs.files | GYMNASIUM, figures)


def waiting(runs):
    """Mean regret after 20,000 episodes at H = 20, over that of the same rule if it solves after every episode."""

    def eager_regret(name, env, seed):
        learner, simulator = build_learner(name, env, 0, {}), env.simulator(seed)
        for _ in range(20_000):
            learner.core.solved_at = -(10**6)
            learner.update(*simulator.play(learner.policy()))
        return simulator.regret

    def ratio(name, env):
        lazy = sum(play(name, env, 20_000, seed).regret[-1] for seed in runs.seeds)
        return lazy / sum(eager_regret(name, env, seed) for seed in runs.seeds)

    cases = runs.files | {name: GYMNASIUM[name] for name in ("FrozenLake8x8-v1", "CliffWalking-v1")}
    rows = ((title, *(ratio(name, case.make(0)) for name in runs.learners)) for title, case in cases.items())
    table("The cost of waiting", ("environment", *runs.learners), rows)


def hostile(runs):
    """Regret after a million episodes as a share of the uniform policy's, in 200 generated worlds."""

    def share(name, env, seed):
        result = play(name, env, 10**6, seed)
        return result.regret[-1] / result.uniform_regret[-1]

    def row(name):
        worlds = ((seed, *world(seed)) for seed in range(9000, 9200))
        worlds = [(seed, env) for seed, env, regime in worlds if name in FOR_ANY_REGIME or regime == "stochastic"]
        ours, theirs = np.transpose([runs.figure(f"world {s} / {name}", share, name, env, s) for s, env in worlds])
        before = "" if np.isnan(theirs).any() else int((theirs > 0.5).sum())
        return name, len(ours), f"{np.median(ours):.1%}", f"{ours.max():.0%}", int((ours > 0.5).sum()), before

    header = ("learner", "worlds", "median", "worst", "above a half", "the baseline's")
    table("Hostile worlds", header, map(row, runs.learners))


def units(runs):
    """Mean regret in other units, over that in the original ones."""
    changes = {"x 1e-6": (1e-6, 0.0), "x 1e6": (1e6, 0.0), "+ 1e6": (1.0, 1e6)}

    def regret(name, factor, offset):
        envs = {seed: oc.make("random", seed=seed) for seed in runs.seeds}
        noise = oc.Pareto(1.7, 0.2 * factor)
        moved = {seed: oc.Environment(env.mdp, factor * env.mean_loss + offset, noise) for seed, env in envs.items()}
        return np.mean([play(name, env, 20_000, seed).regret[-1] for seed, env in moved.items()]) / factor

    def row(name):
        plain = regret(name, 1.0, 0.0)
        return name, plain, *(f"{regret(name, *change) / plain:.3f}" for change in changes.values())

    table("Other units", ("learner", "mean regret", *changes), map(row, runs.learners))


def chaser(runs):
    """The growth of the mean regret over the last decade of a million episodes."""

    def row(name, noise, alpha):
        case = random((4, 3, 3), noise, alpha, oc.Chaser())
        early, late = np.mean([play(name, case.make(s), 10**6, s, times=[10**5]).regret for s in runs.seeds], axis=0)
        return name, noise, early, late, float(np.log10(late / early)), 1 / alpha

    noises = ((oc.Pareto(1.4, 0.2), 1.2), (PARETO, 1.5), (oc.Gaussian(0.3), 2))
    header = ("learner", "noise", "at 1e5", "at 1e6", "exponent", "1 / alpha")
    table("Against the chaser", header, (row(name, *noise) for name in runs.learners for noise in noises))


def with_binding_budgets(seed):
    """Two costs that the best policy overspends: each budget lies halfway between its cost and the uniform policy's."""
    env, rng = oc.make("random", 5, PARETO, width=8, actions=4, seed=seed), np.random.default_rng(seed)
    best = env.mdp.occupancy(oc.plan(env.mdp, env.mean_loss).policy)
    uniform = env.mdp.occupancy(env.mdp.layout.uniform_policy())
    while True:
        costs = rng.random((2, *best.shape)) - env.mean_loss / 2
        limited = env.subject_to(costs, (costs * (best + uniform) / 2).sum(axis=(1, 2)))
        x = env.mdp.occupancy(oc.plan(limited.polytope, env.mean_loss).policy)
        if np.allclose((costs * x).sum(axis=(1, 2)), limited.polytope.budgets):
            return limited


def budgets(runs):
    """Regret as a share of the uniform policy's, and the summed violation, after 100,000 episodes."""

    def row(name):
        results = [play(name, with_binding_budgets(seed), 100_000, seed) for seed in runs.seeds]
        shares = [result.regret[-1] / result.uniform_regret[-1] for result in results]
        return name, f"{np.mean(shares):.1%}", f"{max(shares):.1%}", max(float(r.violation[-1]) for r in results)

    table("Two binding budgets", ("learner", "mean", "worst", "worst violation"), map(row, runs.learners))


PARTS = {part.__name__: part for part in (scoreboard, hostile, units, chaser, budgets, speed, waiting)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--learner", "learners", multiple=True, default=FOR_ANY_REGIME[:2], show_default=True)
@click.option("--seeds", default=5, show_default=True)
@click.option("--keep", type=Path, help="A JSON file that keeps the figures between calls.")
@click.option("--baseline", type=Path, help="Such a file from another version.")
@click.option("--model", "files", multiple=True, metavar="CSV[:START]", help="A real model to add.")
def main(parts, **options):
    runs = Runs(**options)
    for name in parts or PARTS:
        PARTS[name](runs)


if __name__ == "__main__":
    main()
