"""Exactness at length:  python benchmarks/soak.py [PART ...]"""

import collections
import dataclasses
from contextlib import nullcontext
from unittest.mock import patch

from timing import main, table

# isort: split
import os
import signal

import joblib
import numpy as np
from backwards import backwards_problem
from hard_problems import distance, errors
from hostile import outcomes
from structured_problems import outcome, structured_problem

import occupancy as oc
from occupancy.solvers import settings

FIRST_SEED, PROBLEMS = int(os.environ.get("FIRST_SEED", 5_000_000)), int(os.environ.get("PROBLEMS", 100_000))
REFERENCE_EVERY, MOST_SECONDS = 200, 25


def attempt(seed, as_sparse):
    """These models are narrow, so they reach the sparse solver only if it is forced on them."""
    forced = patch.multiple(settings, DENSE_ADVANTAGE=0, SMALL_PAIRS=0) if as_sparse else nullcontext()
    try:
        with forced:
            return errors(seed, seed % REFERENCE_EVERY == 0)
    except oc.SolverError as error:
        print(f"seed {seed}: {error}", flush=True)
        return (np.inf,) * 4


def problems(as_sparse=False):
    jobs = (joblib.delayed(attempt)(FIRST_SEED + index, as_sparse) for index in range(PROBLEMS))
    found = np.array(joblib.Parallel(-1)(jobs))
    names = ("certificate's error", "cold against warm", f"against mpmath (every {REFERENCE_EVERY}th)", "iterations")
    rows = [
        (name, f"{column.max():.2g}", FIRST_SEED + column.argmax()) for name, column in zip(names, found.T, strict=True)
    ]
    title = f"{PROBLEMS:,} hard problems{' as sparse models' * as_sparse}: {np.isinf(found[:, 0]).sum()} failures"
    table(title, ("measure", "worst", "at seed"), rows)


def sparse():
    problems(as_sparse=True)


def tally(title, judge, count, aspects):
    seeds, jobs = collections.defaultdict(list), (joblib.delayed(judge)(FIRST_SEED + index) for index in range(count))
    for index, found in enumerate(joblib.Parallel(-1)(jobs)):
        for aspect, result in zip(aspects, found, strict=True):
            seeds[aspect, result].append(FIRST_SEED + index)
    rows = ((*key, len(own), " ".join(map(str, own[:12]))) for key, own in sorted(seeds.items()))
    table(f"{count:,} {title}", ("of", "outcome", "count", "first seeds"), rows)


def combinations():
    tally("hostile problems of every combination", outcomes, PROBLEMS, ("cold", "warm"))


def structured_outcome(seed):
    problem, _ = structured_problem(seed)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(MOST_SECONDS)
    try:
        result, seconds = outcome(problem)
    except KeyboardInterrupt:
        result, seconds = f"unfinished after {MOST_SECONDS} s", np.inf
    signal.alarm(0)
    speed = "over 500 states" if len(problem.loss) > 500 else "within 2 s" if seconds <= 2 else "over 2 s"
    model = "known model" if problem.polytope.is_known else "set"
    return f"{model}: {result}", f"{model}: {speed}"


def structured():
    tally("structured problems", structured_outcome, PROBLEMS // 5, ("the solve", "its time"))


def against_truth(seed):
    case = backwards_problem(seed)
    problem, truth, tolerance = case.problem, case.solution, max(1e-9, case.error)
    try:
        solution = oc.solve(problem)
        gap = abs(solution.objective - truth.objective) / max(abs(truth.objective), 1)
        miss = distance(solution.x, truth.x) if case.is_unique else gap
        solved = "exact" if miss <= tolerance else "wrong"
    except (oc.SolverError, ValueError):
        return "error", "not asked", "not asked"
    spoilt, places = solution.x.copy(), np.flatnonzero(solution.x > 1e-280)
    spoilt.flat[np.random.default_rng(seed).choice(places)] *= 1.01
    claims = solution, dataclasses.replace(solution, x=spoilt)
    return solved, *("accepted" if oc.certify(problem, claim, tolerance) else "rejected" for claim in claims)


def backwards():
    tally("problems built backwards", against_truth, PROBLEMS // 10, ("the solve", "its answer", "an entry 1% off"))


def drift():
    def row(alpha, regime):
        env = oc.make("random", noise=oc.Pareto(alpha + 0.2, 0.2), regime=regime, seed=FIRST_SEED, rewards=True)
        learner = oc.HTFTRLOM(env.mdp, alpha, env.sigma(alpha))
        oc.run(learner, env, 10**7, progress=False)
        return alpha, type(env.regime).__name__, f"{distance(learner.x, oc.solve(learner.problem).x):.2g}"

    rows = (row(*case) for case in ((1.45, None), (1.45, oc.Phases()), (1.05, None)))
    table("The carried iterate after 1e7 episodes, against a cold solve", ("alpha", "regime", "relative error"), rows)


if __name__ == "__main__":
    main([problems, sparse, combinations, structured, backwards, drift])
