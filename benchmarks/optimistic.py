"""The optimistic learners' speed, on one thread:  PEER_PYTHON=... python benchmarks/optimistic.py [PART ...]

PEER_PYTHON is an interpreter that has peer-requirements.txt. Only the part `peers` needs it.
The part `models` compares with BASELINE_PYTHON, an interpreter that has an earlier version, if that is set.
"""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

from timing import main, median_seconds, table

# isort: split
import numpy as np

import occupancy as oc
from occupancy.running.named_learners import build_learner


def speed(name, env, rounds, **options):
    unit = "episodes" if isinstance(env.mdp, oc.LayeredMDP) else "steps"
    return rounds / median_seconds(
        lambda: oc.run(build_learner(name, env, rounds, options), env, **{unit: rounds}, progress=False), 5
    )


def answer(python, script, question, *arguments):
    command = [python, Path(__file__).with_name(script), *arguments]
    printed = subprocess.run(command, input=json.dumps(question), text=True, stdout=subprocess.PIPE, check=True)
    return json.loads(printed.stdout.splitlines()[-1])


def peer_speed(name):
    river = oc.make("riverswim")
    model = [river.mdp.transitions.toarray().reshape(6, 2, 6).tolist(), (-river.mean_loss).tolist()]
    return answer(os.environ["PEER_PYTHON"], "peer_learners.py", model, name)


def models():
    episodic = [
        ("riverswim", 20, {}, 20_000),
        ("FrozenLake8x8-v1", 40, {}, 300),
        ("CliffWalking-v1", 20, {}, 1000),
        ("Taxi-v4", 20, {}, 5),
        *(("random", 10, {"width": width, "successors": 3}, 30) for width in (64, 640)),
    ]
    continuing = [("riverswim", None, {}, 10**6), ("riverswim", None, {"states": 50}, 10**5)]
    cases = [(name, *case) for case in episodic for name in ("ucrl2", "ucbvi", "psrl", "q-learning")]
    cases += [(name, *case) for case in continuing for name in ("ucrl2", "psrl", "imed-rl")]
    ours = answer(sys.executable, "learner_times.py", cases)
    baseline = os.environ.get("BASELINE_PYTHON")
    theirs = answer(baseline, "learner_times.py", cases) if baseline else [None] * len(cases)
    rows = (
        (
            name,
            f"{model} {options or ''}",
            horizon or "none",
            f"{rounds:,}",
            1e6 * now,
            *((1e6 * before, before / now) if before else ("", "")),
        )
        for (name, model, horizon, options, rounds), now, before in zip(cases, ours, theirs, strict=True)
    )
    header = ("learner", "model", "horizon", "rounds", "microseconds", "the baseline's", "ratio")
    table("A round of each practical learner, with building it and exact regret", header, rows)


def peers():
    river, theirs = oc.make("riverswim"), (peer_speed("ucrl2"), peer_speed("optql"))
    ours = (
        speed("ucrl2", river, 100_000, preset="paper"),
        speed("q-learning", river.unroll(20), 100_000, preset="paper"),
    )
    titles = ("UCRL2 and statisticalrl-learners, steps/s", "Q-learning and rlberry's OptQL, episodes/s")
    rows = ((title, a, b, a / b) for title, a, b in zip(titles, ours, theirs, strict=True))
    table(
        "RiverSwim-6, with building the learner and exact regret on our clock",
        ("learners", "ours", "peer", "ratio"),
        rows,
    )


def heavy():
    def row(name, horizon, rounds):
        env = oc.make("riverswim", horizon, oc.Pareto(1.7, 0.2))
        plain, robust = (speed(kind + name, env, rounds) for kind in ("", "p-heavy-"))
        return name, horizon or "none", f"{rounds:,}", plain, robust, plain / robust

    cases = (("ucrl2", None, 10**5), ("ucrl2", None, 10**7), ("ucrl2", 20, 500_000), ("q-learning", 20, 500_000))
    table(
        "The cost of the p-robust estimator",
        ("learner", "horizon", "rounds", "plain, per s", "p-Heavy, per s", "ratio"),
        (row(*case) for case in cases),
    )


def numpy_value_iteration(P, radius, loss, tol):
    rows, values = P.reshape(-1, len(P)), np.zeros(len(P))
    for sweeps in range(1, 10**6):
        order = np.argsort(values)
        ordered = rows[:, order]
        ordered[:, 0] += radius / 2
        reached = np.minimum(np.cumsum(ordered, axis=1), 1)
        backed_up = (loss + (reached @ -np.diff(values[order], append=0)).reshape(loss.shape)).min(axis=1)
        change, values = backed_up - values, backed_up - backed_up.min()
        if np.ptp(change) < tol:
            return (change.max() + change.min()) / 2, sweeps
    raise RuntimeError("no convergence")


def value_iteration():
    def row(title, P, loss, radius):
        ours, (gain, sweeps) = (
            oc.extended_value_iteration(P, radius, loss, 1e-3),
            numpy_value_iteration(P, radius, loss, 1e-3),
        )
        assert abs(ours.gain - gain) < 1e-3
        mine = median_seconds(lambda: oc.extended_value_iteration(P, radius, loss, 1e-3))
        theirs = median_seconds(lambda: numpy_value_iteration(P, radius, loss, 1e-3), 5)
        return title, f"{ours.iterations} and {sweeps}", 1e3 * mine, 1e3 * theirs, theirs / mine

    rng, river = np.random.default_rng(4001), oc.make("riverswim", states=200)
    cases = [
        ("dense, 4 actions", rng.dirichlet(np.full(200, 0.5), (200, 4)), rng.random((200, 4)), 0.1),
        ("RiverSwim", river.mdp.transitions.toarray().reshape(200, 2, 200), river.mean_loss, 0.01),
    ]
    header = ("model", "sweeps", "ours, ms", "NumPy, ms", "ratio")
    table("A whole call of extended value iteration, 200 states, tol 1e-3", header, (row(*case) for case in cases))


def memory():
    def row(steps):
        env = oc.make("riverswim", noise=oc.Pareto(1.7, 0.2))
        tracemalloc.start()
        oc.run(build_learner("p-heavy-ucrl2", env, steps, {}), env, steps=steps, progress=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{steps:,}", peak / 1024

    row(10)
    table("Peak memory of p-Heavy-UCRL2", ("steps", "KiB"), map(row, (10**4, 10**6, 10**8)))


if __name__ == "__main__":
    main([peers, models, heavy, value_iteration, memory])
