"""Times against another installation, and what a Leader costs from Python.

    python benchmarks/compare.py /path/to/the/other/python [MODEL_FILE ...]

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
from pathlib import Path

from timing import table, timed

# isort: split
import gymnasium
import numpy as np

import occupancy as oc

SIZES = {(4, 3, 3): 20_000, (5, 8, 4): 8000, (10, 20, 4): 1500, (20, 50, 5): 150}
NOISE, HORIZON_OF_FILES = oc.Pareto(1.7, 0.2), 20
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
    "default HT-FTRL-UOB": lambda mdp, sigma: oc.HTFTRLUOB(mdp.layout, 1.5, sigma),
    "default PSRL": lambda mdp, _: oc.EpisodicPSRL(mdp.layout, (-1, 0)),
}
SLOWER = {"HT-FTRL-OM": 1, "Tsallis-INF": 1, "HT-FTRL-UOB": 4, "O-REPS": 4, "a sum": 20, "UOB-REPS": 75}


def environment(model, horizon):
    if isinstance(model, list):
        return oc.make("random", horizon, NOISE, width=model[0], actions=model[1], seed=5)
    if model.endswith(".npz"):
        with np.load(model) as saved:
            mdp = oc.LayeredMDP([saved["P"]] * (horizon - 1), saved["initial"], available=saved["available"])
            return oc.Environment(mdp, saved["loss"], NOISE)
    options = {"is_rainy": True} if model.startswith("rainy") else {}
    env = oc.from_gymnasium(gymnasium.make(model.split()[-1], **options).unwrapped, horizon)
    return oc.Environment(env.mdp, env.mean_loss, NOISE)


def job_for(name, model, horizon, count):
    env = environment(model, horizon)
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


def standard_sizes(other_python):
    with servers(other_python) as both:
        for name, slower in SLOWER.items():
            for size, count in SIZES.items():
                yield name, size, *race(both, (name, size[1:], size[0], count // slower), 9)[:3]


def real_models(other_python, files, folder):
    """Each in new processes, so that the peak is its own. The other installation may not read model files."""
    jobs = [
        ("HT-FTRL-OM", "FrozenLake8x8-v1", 40, 200),
        ("HT-FTRL-OM", "Taxi-v4", 15, 50),
        ("HT-FTRL-OM", "CliffWalking-v1", 20, 200),
    ]
    for file in map(Path, files):
        env, path = oc.read_model(file).unroll(HORIZON_OF_FILES), f"{folder}/{file.stem}.npz"
        mdp = env.mdp
        rows = mdp.transitions[0].toarray().reshape(-1, mdp.n_actions, mdp.layout.widths[1])
        np.savez(path, P=rows, initial=mdp.initial, available=mdp.available, loss=env.mean_loss)
        jobs.append(("HT-FTRL-OM", path, HORIZON_OF_FILES, 200))
    jobs += [("default HT-FTRL-UOB", "Taxi-v4", 20, 2), ("default PSRL", "FrozenLake8x8-v1", 40, 10)]
    jobs += [("a cold solve", "rainy Taxi-v4", horizon, 1) for horizon in (100, 1000)]
    for job in jobs:
        with servers(other_python) as both:
            yield job[0], Path(job[1]).stem, job[2], *race(both, job, 9 if job[3] > 2 else 3)


def leader_overhead():
    from occupancy.solvers.leader_core import LeaderCore  # the other installation may have none

    @oc.kernel
    def feed(leader: LeaderCore, loss: oc.jit.Table, times: int) -> None:
        for _ in range(times):
            leader.add(loss, leader.eta)
            while leader.solve() != 0:
                pass

    def step(leader, loss, times):
        for _ in range(times):
            leader.add(loss)
            leader.x  # noqa: B018

    for size, count in SIZES.items():
        env, count = environment(list(size[1:]), size[0]), count // 8
        loss, leaders = 1e-3 * env.mean_loss, [oc.Leader(oc.Polytope(env.mdp), oc.Tsallis(1.5)) for _ in "ab"]
        jobs = (step, leaders[0], loss, count), (feed, leaders[1].core, loss, count)
        times = np.array([[timed(*job)[0] for job in jobs] for _ in range(60)]) * 1e6 / count
        yield size, *np.median(times, axis=0), np.median(times[:, 0] - times[:, 1])


if __name__ == "__main__" and sys.argv[1] == "serve":
    serve()
elif __name__ == "__main__":
    header = ["ours, µs", "the other, µs", "times faster"]
    table("An episode", ["learner", "H, width, A", *header], standard_sizes(sys.argv[1]))
    with tempfile.TemporaryDirectory() as temporary:
        rows = real_models(sys.argv[1], sys.argv[2:], temporary)
        table("Real models", ["work", "model", "H", *header, "our peak, MiB", "the other's"], rows)
    table("Leader.add and x, in µs", ["H, width, A", "from Python", "in a kernel", "difference"], leader_overhead())
