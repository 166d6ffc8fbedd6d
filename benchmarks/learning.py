"""How the defaults learn, on seeds that they were not tuned on:  python benchmarks/learning.py [PART ...]"""

from timing import table, timed

# isort: split
import json
import resource
import time
from pathlib import Path
from statistics import geometric_mean, median

import click
import numpy as np
from scoreboard import HELD_OUT, PARETO, TUNED, Case, fixed, from_file, gymnasium_means, random

import occupancy as oc
from occupancy.running.named_learners import build_learner

EPISODES, FIRST_SEED = 20_000, 5000
FTRL, CLASSICS = ("ht-ftrl-om", "ht-ftrl-uob"), ("tsallis-inf", "o-reps", "uob-reps")


def default(name, env, alpha):
    return build_learner(name, env, EPISODES, {})


def told(name, env, alpha):
    """The fixed schedule with the true alpha and sigma, and nothing learned or shared: version 0.1's default."""
    tails = {"alpha": alpha, "sigma": env.sigma(alpha), "origin": 0.0, "share_layers": False}
    if name == "ht-ftrl-om":
        return oc.HTFTRLOM(env.mdp, **tails)
    return oc.HTFTRLUOB(env.mdp.layout, **tails, episodes=EPISODES, sparse_counts=False)


class Runs:
    """Final regrets, kept in a file if one is named, so that a part can be resumed and a baseline is run once."""

    def __init__(self, seeds, seconds, keep, files, others):
        self.seeds, self.seconds, self.keep, self.others = seeds, seconds, keep, others
        self.files = dict(map(from_file, files))
        self.known = json.loads(keep.read_text()) if keep and keep.exists() else {}

    def regrets(self, title, case, name, build=default, seeds=None):
        """One for each seed, or for as many as fit into the time allowed, but at least two."""
        seeds = seeds or self.seeds
        found, began = self.known.setdefault(f"{title} / {name} / {build.__name__}", []), time.process_time()
        is_settled = build is told and len(found) >= 2
        while len(found) < seeds and not is_settled and (len(found) < 2 or time.process_time() - began < self.seconds):
            env = case.make(seed := FIRST_SEED + len(found))
            found.append(float(oc.run(build(name, env, case.alpha), env, EPISODES, seed, progress=False).regret[-1]))
        if self.keep:
            self.keep.write_text(json.dumps(self.known))
        return np.array(found[:seeds])


def mean_cell(regrets, seeds):
    return f"{regrets.mean():,.0f}" + (f" [{len(regrets)}]" if len(regrets) < seeds else "")


def scoreboard(runs):
    """Mean regret, and its ratio to the told learner's. [n] marks fewer seeds. Ratios need positive regrets."""
    for half, cases in {"Tuned on": TUNED, "Held out": HELD_OUT, "Files": runs.files}.items():
        rows, ratios = [], {}
        for title, case in cases.items():
            row, is_stochastic = [title], isinstance(case.make(0).regime, oc.Stochastic)
            others = {name: runs.regrets(title, case, name) for name in runs.others if is_stochastic}
            for name in FTRL:
                ours, theirs = runs.regrets(title, case, name), runs.regrets(title, case, name, told)
                for rival, regrets in ({"told": theirs} | others).items():
                    if min(ours.mean(), regrets.mean()) > 0:
                        ratios.setdefault((name, rival), []).append(ours.mean() / regrets.mean())
                ratio = f"{ours.mean() / theirs.mean():.2f}" if min(ours.mean(), theirs.mean()) > 0 else ""
                row += [mean_cell(ours, runs.seeds), mean_cell(theirs, runs.seeds), ratio]
            rows.append(row + [mean_cell(others[name], runs.seeds) if others else "" for name in runs.others])
        if rows:
            table(half, ("environment", "OM", "told", "ratio", "UOB", "told", "ratio", *runs.others), rows)
            summary = ((*key, geometric_mean(each), max(each)) for key, each in ratios.items())
            table(f"{half}: ratios", ("learner", "to", "geometric mean", "worst"), summary)


def units(runs):
    """Mean regret in other units, over that in the original ones."""
    changes = {"x 1e-6": (1e-6, 0.0), "x 1e6": (1e6, 0.0), "+ 1e6": (1.0, 1e6)}

    def in_units(factor, offset):
        def make(seed):
            env = oc.make("random", seed=seed)
            return oc.Environment(env.mdp, factor * env.mean_loss + offset, oc.Pareto(1.7, 0.2 * factor))

        return Case(make, 1.5)

    def row(name):
        plain = runs.regrets("units", in_units(1.0, 0.0), name)
        moved = (runs.regrets(key, in_units(*change), name) / change[0] for key, change in changes.items())
        ratios = (each[: len(plain)].mean() / plain[: len(each)].mean() for each in moved)
        return name, mean_cell(plain, runs.seeds), *(f"{ratio:.3f}" for ratio in ratios)

    table("Other units", ("learner", "mean regret", *changes), map(row, FTRL + CLASSICS))


def lock_in(runs):
    """A seed has locked in if its regret is above both 5 medians and the told learner's mean."""

    def row(title, case, name):
        ours, theirs = runs.regrets(title, case, name, seeds=100), runs.regrets(title, case, name, told).mean()
        middle = float(np.median(ours))
        return title, name, len(ours), middle, ours.max(), theirs, int((ours > max(5 * middle, theirs)).sum())

    rows = (row(title, case, name) for title, case in (TUNED | HELD_OUT).items() for name in FTRL)
    table("Lock-in", ("environment", "learner", "seeds", "median", "worst", "told, mean", "locked in"), rows)


def chaser(runs):
    """The growth of the mean regret over the last decade of a million episodes."""

    def row(name, noise, alpha):
        curves, began = [], time.process_time()
        while len(curves) < runs.seeds and (len(curves) < 2 or time.process_time() - began < runs.seconds):
            env = random((4, 3, 3), noise, alpha, oc.Chaser()).make(seed := FIRST_SEED + len(curves))
            curves.append(oc.run(default(name, env, alpha), env, 10**6, seed, times=[10**5], progress=False).regret)
        early, late = np.mean(curves, axis=0)
        return name, noise, len(curves), early, late, float(np.log10(late / early)), 1 / alpha

    noises = ((oc.Pareto(1.4, 0.2), 1.2), (PARETO, 1.5), (oc.Gaussian(0.3), 2))
    cases = [(name, *noise) for name in FTRL for noise in noises] + [(name, PARETO, 1.5) for name in CLASSICS]
    header = ("learner", "noise", "seeds", "at 1e5", "at 1e6", "exponent", "1 / alpha")
    table("Against the chaser", header, (row(*case) for case in cases))


def final_return(runs):
    """How far HT-FTRL-OM's policy is from the optimal return, in the worst seed."""

    def row(title, case):
        env, gaps, began = case.make(0), [], time.process_time()
        best = oc.plan(env.mdp, env.mean_loss).value
        while len(gaps) < runs.seeds and (not gaps or time.process_time() - began < runs.seconds):
            learner, seed, gap = oc.HTFTRLOM(env.mdp), FIRST_SEED + len(gaps), []
            for episodes in (20_000, 80_000):
                oc.run(learner, env, episodes, seed, progress=False)
                gap.append((oc.evaluate(env.mdp, learner.policy(), env.mean_loss) - best) / abs(best))
            gaps.append(gap)
        return title, len(gaps), *(f"{gap:.2%}" for gap in np.max(gaps, axis=0))

    cases = {"CliffWalking": HELD_OUT["CliffWalking"]} | runs.files
    table("The final policy", ("model", "seeds", "after 20,000", "after 100,000"), (row(*c) for c in cases.items()))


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
        results, began = [], time.process_time()
        while len(results) < runs.seeds and (len(results) < 2 or time.process_time() - began < runs.seconds):
            env = with_binding_budgets(seed := FIRST_SEED + len(results))
            limits = {"costs": env.polytope.costs, "budgets": env.polytope.budgets}
            learner = oc.HTFTRLOM(env.polytope) if name == FTRL[0] else oc.HTFTRLUOB(env.mdp.layout, **limits)
            results.append(oc.run(learner, env, 100_000, seed, progress=False))
        shares = [result.regret[-1] / result.uniform_regret[-1] for result in results]
        violation = max(float(np.max(result.violation[-1])) for result in results)
        return name, len(results), f"{np.mean(shares):.1%}", f"{max(shares):.1%}", violation

    table("Two binding budgets", ("learner", "seeds", "mean", "worst", "worst violation"), map(row, FTRL))


def processor_seconds(learner, env, episodes):
    return timed(oc.run, learner, env, episodes, FIRST_SEED, progress=False)[0]


def cost(runs):
    """The time of an adaptive episode over that of the fixed schedule, interleaved."""
    cases = {f"{size}": random(size, PARETO, 1.5) for size in ((4, 3, 3), (5, 8, 4), (10, 20, 4))}
    cases |= {"RiverSwim": fixed(1.5, lambda: oc.make("riverswim", 20, PARETO)), "FrozenLake": TUNED["FrozenLake"]}

    def ratio(name, case):
        env = case.make(FIRST_SEED)
        rounds = ([processor_seconds(f(name, env, case.alpha), env, EPISODES) for f in (default, told)] for _ in "123")
        return median(adaptive / schedule for adaptive, schedule in rounds)

    rows = ((title, *(ratio(name, case) for name in FTRL)) for title, case in cases.items())
    table("Adaptive time over fixed", ("model", *FTRL), rows)


def taxi(runs):
    """HT-FTRL-UOB on Taxi at H = 20. Run it alone, since the memory is the whole process's."""
    env = gymnasium_means("Taxi-v4")

    def row(title, *tails):
        oc.run(oc.HTFTRLUOB(env.mdp.layout, *tails), env, 5, progress=False)  # loads the kernels
        learner = oc.HTFTRLUOB(env.mdp.layout, *tails)
        times = [1e3 * processor_seconds(learner, env, episodes) / episodes for episodes in (20, 980)]
        return title, *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    header = ("rule", "first 20, ms", "next 980, ms", "peak MB")
    table("An episode on Taxi", header, (row("adaptive"), row("fixed schedule", 2, env.sigma(2))))


PARTS = {part.__name__: part for part in (scoreboard, units, lock_in, chaser, final_return, budgets, cost, taxi)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--seeds", default=20, show_default=True)
@click.option("--seconds", default=np.inf, help="Stop a cell's seeds after this much processor time.")
@click.option("--keep", type=Path, help="A JSON file that keeps regrets between calls.")
@click.option("--model", "files", multiple=True, metavar="CSV[:START]", help="A real model to add.")
@click.option("--learner", "others", multiple=True, default=["psrl"], show_default=True, help="Another column.")
def main(parts, **options):
    runs = Runs(**options)
    for name in parts or PARTS:
        PARTS[name](runs)


if __name__ == "__main__":
    main()
