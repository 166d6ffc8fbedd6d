"""The FTRL engine against its peers, on one thread:  python benchmarks/speed.py [PART ...]"""

import os
import statistics
import subprocess
import sys
import tempfile

from timing import main, median_seconds, seconds, table, timed

# isort: split
import gymnasium
import networkx as nx
import numba
import numpy as np
from numpy_newton import NumpyNewton

import occupancy as oc
from occupancy.benchmarking.families import STANDARD_SIZES
from occupancy.jit.lanes import LANES, exp2, load, log2, store
from occupancy.solvers.conic import clarabel_solver, formulate

ALPHA, SEED, EPISODES = 1.45, 4001, 100_000
# Told sigma, a learner follows the fixed schedule and solves in every episode. These constants keep figures comparable.
CONSTANTS = {"C": 8.0, "beta": 2.0}


def standard(size, seed=SEED):
    return oc.make("random", size[0], oc.Pareto(ALPHA + 0.2, 0.2), width=size[1], actions=size[2], seed=seed)


def om(env):
    return oc.HTFTRLOM(env.mdp, ALPHA, env.sigma(ALPHA), **CONSTANTS)


def uob(env):
    return oc.HTFTRLUOB(env.mdp.layout, ALPHA, env.sigma(ALPHA), **CONSTANTS)


def play(learner, env, episodes):
    return oc.run(learner, env, episodes, SEED, progress=False)


def clarabel_seconds(problem, repeats=3):
    """Its solve alone: formulating the program and setting Clarabel up are off the clock."""
    program = formulate(problem)
    return statistics.median(timed(clarabel_solver(program, max_threads=1).solve)[0] for _ in range(repeats))


@numba.njit(fastmath=True)
def sum_repeatedly(numbers, times):
    total = 0.0
    for _ in range(times):
        for index in range(len(numbers)):
            total += numbers[index]
        numbers[0] = total
    return total


@oc.kernel(check_indices=False)
def raise_to_a_power(numbers: oc.jit.Vector, out: oc.jit.Vector) -> None:
    """Ours, since NumPy's is vectorised only with AVX-512."""
    for at in range(0, len(numbers), LANES):
        store(out, at, exp2(log2(load(numbers, at)) * -3.2, 0.0))


def floor_seconds(transitions, pairs):
    """One pass over P, and one vectorised power for each pair."""
    P, (x, out) = np.zeros(transitions), np.full((2, 16_000), 1.5)
    passing = median_seconds(lambda: sum_repeatedly(P, 200)) / 200
    powers = median_seconds(lambda: raise_to_a_power(x, out), inner=10)
    return passing + powers * pairs / len(x)


def episodes():
    """Ten times in a run, the peers solve the problems that the learner faces just then."""

    def row(size):
        env, times = standard(size), []
        learner = om(env)
        play(om(env), env, 10)
        for _ in range(10):
            ours = timed(play, learner, env, EPISODES // 10 - 6)[0] / (EPISODES // 10 - 6)
            peer, problems = NumpyNewton(learner.problem), []
            for _ in range(6):
                problems.append(learner.problem)
                play(learner, env, 1)
            numpy_seconds = np.mean([timed(peer, problem)[0] for problem in problems][1:])
            times.append((ours, clarabel_seconds(problems[0], 1 if size[0] > 10 else 5), numpy_seconds))
        assert oc.certify(learner.problem, learner.x, 1e-9).ok
        ours, clarabel, numpy = np.mean(times, axis=0)
        steps = learner.diagnostics()["newton_steps"] / EPISODES
        floor = floor_seconds((size[0] - 1) * size[1] ** 2 * size[2], np.prod(size))
        return (
            size,
            1e6 * ours,
            steps,
            1e3 * clarabel,
            clarabel / ours,
            clarabel / times[0][0],
            numpy / ours,
            1e6 * floor,
            ours / floor,
        )

    header = (
        "H, width, A",
        "episode, us",
        "Newton steps",
        "Clarabel, ms",
        "ratio",
        "ratio in the first tenth",
        "NumPy Newton, ratio",
        "floor, us",
        "over the floor",
    )
    table(f"A whole HT-FTRL-OM episode, over {EPISODES:,} episodes", header, map(row, STANDARD_SIZES))


def early():
    def row(size):
        env, ours, clarabel = standard(size), 0.0, []
        play(om(env), env, 300)
        learner = om(env)
        for _ in range(3):
            ours += timed(play, learner, env, 100)[0] / 300
            clarabel.append(clarabel_seconds(learner.problem, 1))
        return size, 1e6 * ours, 1e3 * np.mean(clarabel), np.mean(clarabel) / ours

    header = ("H, width, A", "episode, us", "Clarabel, ms", "ratio")
    table("The first 300 episodes", header, map(row, STANDARD_SIZES[2:]))


def cold():
    def problem_in(env):
        return oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(ALPHA), 3.0)

    def row(name, make, count):
        problems = [problem_in(make(SEED + index)) for index in range(count + 1)]
        oc.solve(problem_in(oc.make("random", 3, width=100, actions=1, successors=1)))
        oc.solve(problem_in(oc.make("random", 2, width=2)))
        first, *others = (timed(oc.solve, problem)[0] for problem in problems)
        assert oc.certify(problems[0], oc.solve(problems[0]), 1e-9).ok
        ours, clarabel = statistics.median(others), clarabel_seconds(problems[0], min(count, 9) // 3)
        return name, 1e3 * ours, 1e3 * first, 1e3 * clarabel, clarabel / ours

    cases = [
        (size, lambda seed, size=size: standard(size, seed), 200 if size[1] < 10 else 9) for size in STANDARD_SIZES
    ]
    for name, horizon in (("FrozenLake8x8-v1", 100), ("Taxi-v4", 30)):
        cases.append(
            (f"{name}, H = {horizon}", lambda _, n=name, h=horizon: oc.from_gymnasium(gymnasium.make(n), h), 3)
        )
    header = ("model", "solve, ms", "first of its shape, ms", "Clarabel, ms", "ratio")
    table("A cold `oc.solve` on a model it has not seen", header, (row(*case) for case in cases))


def unknown_transitions():
    def row(size):
        env, count = standard(size), 10_000 if size[0] > 10 else EPISODES
        known, unknown = (1e6 / play(build(env), env, count).speed for build in (om, uob))
        return size, f"{count:,}", known, unknown, unknown / known

    table(
        "HT-FTRL-UOB against HT-FTRL-OM",
        ("H, width, A", "episodes", "OM, us", "UOB, us", "ratio"),
        map(row, STANDARD_SIZES),
    )
    env = standard((5, 8, 4))
    learner, reps = uob(env), oc.UOBREPS(env.mdp.layout, (0, 1))
    play(learner, env, 20_000)
    box, policy = learner.confidence_set, learner.policy()
    dp, lp = (
        median_seconds(lambda s=solver: oc.upper_occupancy(box, policy, s), 5, n)
        for solver, n in (("dp", 50), ("cvxpy", 1))
    )
    bounded = oc.Environment(env.mdp, env.mean_loss, oc.Gaussian(0.2))
    step, clarabel = 1 / play(reps, bounded, 20_000).speed, clarabel_seconds(reps.problem)
    rows = [("the whole Comp-UOB table, against its LPs", 1e3 * dp, 1e3 * lp, lp / dp)]
    rows.append(("a UOB-REPS episode, against Clarabel", 1e3 * step, 1e3 * clarabel, clarabel / step))
    table("Confidence sets at size (5, 8, 4)", ("work", "ours, ms", "peer, ms", "ratio"), rows)


def step_through(learner, env):
    learner.update(*env.simulator().play(learner.policy()))


def stepping():
    def row(size, build):
        env = standard(size)
        step_through(build(env), env)
        compiled, stepped = build(env), build(env)
        result = oc.run(compiled, env, 20_000, record=True, progress=False)
        trajectories = result.trace.trajectories

        def loop():
            for trajectory in trajectories:
                stepped.policy()
                stepped.update(*trajectory)

        by_hand = 1e6 * seconds(loop) / 20_000
        return compiled.name, size, 1e6 / result.speed, by_hand, by_hand - 1e6 / result.speed

    rows = (row(size, build) for build in (om, uob) for size in STANDARD_SIZES[:3])
    table(
        "Stepping from Python: `policy` and `update`",
        ("learner", "H, width, A", "run, us", "stepped, us", "added, us"),
        rows,
    )


def threads():
    env = standard((5, 8, 4))
    problems = [
        oc.Problem(
            oc.Polytope(standard((20, 50, 5), seed).mdp), standard((20, 50, 5), seed).mean_loss, oc.Tsallis(ALPHA), 3.0
        )
        for seed in range(40)
    ]
    jobs = {
        "`run_batch`: 8 seeds at (5, 8, 4)": lambda n: oc.run_batch(
            [(om(env), env, seed) for seed in range(8)], 30_000, threads=n
        ),
        "`solve_batch`: 40 problems at (20, 50, 5)": lambda n: oc.solve_batch(problems, threads=n),
    }
    pairs = {name: [median_seconds(lambda job=job, n=n: job(n), 3) for n in (1, 2)] for name, job in jobs.items()}
    table(
        "Threads",
        ("batch", "one, s", "two, s", "ratio"),
        ((name, one, two, one / two) for name, (one, two) in pairs.items()),
    )


def interfaces():
    def row(size):
        env = standard(size)
        tables = [matrix.toarray().reshape(size[1], size[2], -1) for matrix in env.mdp.transitions]
        problem = oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(ALPHA), 3.0)
        x, learner = oc.solve(problem).x, om(env)
        with tempfile.TemporaryDirectory() as folder:
            jobs = (
                lambda: oc.LayeredMDP(tables),
                lambda: oc.plan(env.mdp, env.mean_loss),
                lambda: oc.certify(problem, x),
                lambda: om(env),
                lambda: play(learner, env, 1),
                lambda: oc.save(learner, f"{folder}/learner.npz"),
                lambda: oc.load(f"{folder}/learner.npz"),
            )
            return size, *(1e3 * median_seconds(job) for job in jobs)

    header = ("H, width, A", "build a model", "plan", "certify", "build a learner", "run one episode", "save", "load")
    table("Other calls, in ms", header, map(row, STANDARD_SIZES))
    taxi, grid = gymnasium.make("Taxi-v4"), nx.grid_2d_graph(20, 20)
    jobs = {
        "`from_gymnasium`: Taxi, H = 200": lambda: oc.from_gymnasium(taxi, 200),
        "`from_graph`: a 20 by 20 grid": lambda: oc.from_graph(grid, (0, 0), (19, 19), weight=None),
    }
    table("Converters", ("call", "ms"), ((name, 1e3 * median_seconds(job, 3)) for name, job in jobs.items()))


def start():
    def command(*arguments, **options):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)

    run = ("-m", "occupancy", "run", "riverswim", "--episodes", "10")
    with tempfile.TemporaryDirectory() as empty:
        first = seconds(command(*run, env=os.environ | {"NUMBA_CACHE_DIR": empty}))
    rows = [("`import occupancy`", median_seconds(command("-c", "import occupancy"), 5))]
    rows += [("`occupancy run`, cached", median_seconds(command(*run), 5)), ("`occupancy run`, compiling", first)]
    table("A new process", ("command", "s"), rows)


if __name__ == "__main__":
    main([episodes, early, cold, unknown_transitions, stepping, threads, interfaces, start])
