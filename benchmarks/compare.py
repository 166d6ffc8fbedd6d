"""Times against another installation:  python benchmarks/compare.py /path/to/the/other/python [PART ...]

Both do the same work in turns. The tables have the median ratio of their processor times.
"""

import contextlib
import functools
import json
import os
import resource
import subprocess
import sys
import tempfile

from timing import table, timed

# isort: split
import gymnasium
import numpy as np
from structured_problems import maze

import occupancy as oc
from occupancy.benchmarking.variants import VARIANTS, Variant

SIZES = {(4, 3, 3): 20_000, (5, 8, 4): 8000, (10, 20, 4): 1500, (20, 50, 5): 150}
NOISE = oc.Pareto(1.7, 0.2)
# Given in full, so that a change of defaults does not change the work.
CONSTANTS = {"alpha": 1.5, "C": 8.0, "beta": 2.0, "centring": True, "preset": "paper"}
LEARNERS = {
    "HT-FTRL-OM": lambda mdp, sigma: oc.HTFTRLOM(mdp, sigma=sigma, **CONSTANTS),
    "HT-FTRL-UOB": lambda mdp, sigma: oc.HTFTRLUOB(
        mdp.layout, sigma=sigma, episodes=100_000, D=0.25, log_scale=0.002, keep_loss=True, **CONSTANTS
    ),
    "O-REPS": lambda mdp, _: oc.OREPS(mdp, (0, 1), 100_000, preset="paper", gamma=0.01),
    "UOB-REPS": lambda mdp, _: oc.UOBREPS(mdp.layout, (0, 1), 100_000, preset="paper"),
    "Tsallis-INF": lambda mdp, _: oc.TsallisINF(mdp, (0, 1), preset="paper"),
    "a sum": lambda mdp, _: oc.FTRL(
        mdp, oc.Tsallis(2) + 0.1 * oc.LogBarrier(), oc.PowerRate(1.0, 0.5), oc.ImportanceWeighted(0.01)
    ),
}
SLOWER = {"HT-FTRL-OM": 1, "Tsallis-INF": 1, "HT-FTRL-UOB": 4, "O-REPS": 4, "a sum": 20, "UOB-REPS": 75}


def environment(model, horizon):
    if isinstance(model, list):
        return oc.make("random", horizon, NOISE, width=model[0], actions=model[1], seed=5)
    options = {"is_rainy": True} if model.startswith("rainy") else {}
    env = oc.from_gymnasium(gymnasium.make(model.split()[-1], **options).unwrapped, horizon)
    return oc.Environment(env.mdp, env.mean_loss, NOISE)


def replay(problem, steps):
    leader = oc.Leader(problem.polytope, problem.regulariser, problem.eta)
    for estimate, eta in steps:
        leader.add(estimate, eta)
        leader.x  # noqa: B018


def variant_job(name, family, count):
    if name == "a warm step":
        return functools.partial(replay, family.first(1), [step[:2] for step in family.run(1, count)])
    problems = [
        oc.Problem(own.polytope, own.loss, own.regulariser, 3 * own.eta) for own in map(family.first, range(count))
    ]
    claims = [(problem, oc.solve(problem)) for problem in problems]
    return lambda: [oc.certify(*claim) if name == "certify" else oc.solve(claim[0]) for claim in claims]


def job_for(name, model, horizon, count):
    if model[0] in tuple(VARIANTS):
        return variant_job(name, Variant(model[0], horizon, *model[1:]), count)
    if name == "a plan to the goal":
        chain, loss, goal = maze(np.random.default_rng(2), 200**2)
        return functools.partial(oc.plan, chain, loss, goal=goal)
    env = environment(model, horizon)
    if name == "a solve over L1 balls":
        balls = env.mdp.transitions, 0.2, env.mdp.initial, env.mdp.n_actions
        return lambda: oc.solve(oc.Problem(oc.L1Set(*balls), env.mean_loss, oc.Tsallis(2), 1.0))
    if name == "a cold solve":
        return functools.partial(oc.solve, oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(1.45), 3.0))
    learner = LEARNERS[name](env.mdp, max(float(np.abs(env.mean_loss).max()), 1.0))
    return functools.partial(oc.run, learner, env, count, progress=False)


def serve():
    """For each line of input, go on with that job, and print the time of a round of it and the peak memory."""
    job, last = None, None
    for line in sys.stdin:
        job, last = job if line == last else job_for(*json.loads(line)), line
        seconds = timed(job)[0] / json.loads(line)[-1]
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)


@contextlib.contextmanager
def servers(other_python):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tempfile.gettempdir()}
    apart = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    script = [os.path.abspath(__file__), "serve"]
    with (
        subprocess.Popen([sys.executable, *script], **pipes) as ours,
        subprocess.Popen([other_python, *script], env=apart, **pipes) as theirs,
    ):
        yield ours, theirs


def race(both, job, rounds):
    """Each side's microseconds, how many times faster we are, and each side's peak MiB. One round warms up."""

    def ask(server):
        print(json.dumps(job), file=server.stdin, flush=True)
        return np.array(server.stdout.readline().split(), float)

    found = np.array([list(map(ask, both)) for _ in range(rounds + 1)])[1:]
    times, peaks = found[..., 0], found[-1, :, 1]
    return *(1e6 * np.median(times, axis=0)), np.median(times[:, 1] / times[:, 0]), *peaks


def learners(other_python):
    with servers(other_python) as both:
        rows = (
            (name, *(race(both, (name, size[1:], size[0], count // slower), 9)[2] for size, count in SIZES.items()))
            for name, slower in SLOWER.items()
        )
        table("How many times faster an episode is", ("learner", *map(str, SIZES)), rows)


def polytopes(other_python):
    sizes, work = list(SIZES)[1:3], {"a cold solve": 6, "a warm step": 100, "certify": 3}
    with servers(other_python) as both:

        def row(name):
            jobs = ((job, (name, *size[1:]), size[0], count) for job, count in work.items() for size in sizes)
            return name, *(race(both, job, 5)[2] for job in jobs)

        header = ("family", *(f"{job}, {size}" for job in work for size in sizes))
        table("How many times faster", header, map(row, VARIANTS))


def real_models(other_python):
    """Each in new processes, so that the peak is its own."""

    def row(*job):
        with servers(other_python) as both:
            return *job[:3], *race(both, job, 9 if job[3] > 1 else 3)

    rows = (
        row(*job)
        for job in (
            ("HT-FTRL-OM", "FrozenLake8x8-v1", 40, 200),
            ("HT-FTRL-OM", "Taxi-v4", 15, 50),
            ("HT-FTRL-OM", "CliffWalking-v1", 20, 200),
            ("a cold solve", "rainy Taxi-v4", 700, 1),
            ("a solve over L1 balls", "Taxi-v4", 3, 1),
            ("a solve over L1 balls", "CliffWalking-v1", 20, 1),
            ("a plan to the goal", "a 200 by 200 maze", 0, 1),
        )
    )
    header = ("work", "model", "H", "ours, µs", "the other, µs", "times faster", "our peak, MiB", "the other's")
    table("Real models", header, rows)


if __name__ == "__main__" and sys.argv[1] == "serve":
    serve()
elif __name__ == "__main__":
    for part in (learners, polytopes, real_models):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(sys.argv[1])
