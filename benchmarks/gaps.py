"""Every feature through every interface, over its floor, worst first:  python benchmarks/gaps.py [MODEL_FILE ...]

The floor is one pass over the reachable transitions and one power a pair. `speed.py start` times new processes.
"""

import functools
import sys

from timing import median_seconds, seconds, table

# isort: split
import gymnasium
import numpy as np
from speed import floor_seconds
from structured_problems import FAMILIES

import occupancy as oc

NOISE, SEED, TSALLIS = oc.Pareto(1.7, 0.2), 9001, oc.Tsallis(1.5)
LEARNERS = {
    "HT-FTRL-OM": lambda mdp: oc.HTFTRLOM(mdp),
    "HT-FTRL-UOB": lambda mdp: oc.HTFTRLUOB(mdp.layout),
    "O-REPS": lambda mdp: oc.OREPS(mdp),
    "UCRL2": lambda mdp: oc.EpisodicUCRL2(mdp.layout),
    "PSRL": lambda mdp: oc.EpisodicPSRL(mdp.layout),
    "Q-learning": lambda mdp: oc.QLearning(mdp.layout),
}


def environments(files):
    yield "dense", oc.make("random", 8, NOISE, width=14, actions=3, seed=SEED)
    yield "sparse", oc.make("random", 12, NOISE, width=60, actions=4, successors=3, seed=SEED)
    yield "CliffWalking", oc.from_gymnasium(gymnasium.make("CliffWalking-v1"), 20, NOISE)
    yield "FrozenLake8x8", oc.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"), 30, NOISE)
    yield from ((file, oc.read_model(file).unroll(20).with_noise(NOISE)) for file in files)


def functions(env):
    polytope, loss = oc.Polytope(env.mdp), env.mean_loss
    problem = oc.Problem(polytope, loss, TSALLIS, 3.0)
    solution, leader = oc.solve(problem), oc.Leader(polytope, TSALLIS, 0.1)
    coupled = oc.Problem(polytope, loss, TSALLIS + oc.Complement(TSALLIS), 3.0)
    yield "`solve`", median_seconds(lambda: oc.solve(problem))
    yield "`solve` with `Complement`", median_seconds(lambda: oc.solve(coupled), 3)
    yield "`Leader`", median_seconds(lambda: (leader.add(loss), leader.x))
    yield "`gradients`", median_seconds(lambda: oc.gradients(problem, solution, loss))
    yield "`certify`", median_seconds(lambda: oc.certify(problem, solution), 3)
    yield "`plan`", median_seconds(lambda: oc.plan(env.mdp, loss))


def large_models(files):
    """Stationary ones of 20,000 states and those of the files, with a discount."""
    for name in ("maze", "tandem", "repair"):
        yield name, *FAMILIES[name](np.random.default_rng(SEED), 20_000)[:2]
    yield from ((file, env.mdp, env.mean_loss) for file in files for env in [oc.read_model(file)])


def stationary_functions(polytope, loss):
    for name, regulariser in (("Tsallis", TSALLIS), ("`PolicyEntropy`", oc.PolicyEntropy())):
        problem = oc.Problem(polytope, loss, regulariser, 3.0)
        solution, leader = oc.solve(problem), oc.Leader(polytope, regulariser, 3.0)
        leader.add(loss)
        yield f"`solve`, {name}", seconds(functools.partial(oc.solve, problem))
        yield f"`Leader`, {name}", median_seconds(lambda own=leader: (own.add(0.01 * loss), own.x), 3)
        yield f"`gradients`, {name}", seconds(functools.partial(oc.gradients, problem, solution, loss))
        yield f"`certify`, {name}", seconds(functools.partial(oc.certify, problem, solution))
    yield "`plan`", median_seconds(lambda: oc.plan(polytope, loss), 3)


def step(learner, simulator):
    learner.update(*simulator.play(learner.policy()))


def learners(env):
    for name, build in LEARNERS.items():
        oc.run(build(env.mdp), env, 50, progress=False)
        learner, simulator = build(env.mdp), env.simulator()
        for when, skipped in (("early", 0), ("late", 1600)):
            if skipped:
                oc.run(learner, env, skipped, progress=False)
            yield f"{name}, `run`, {when}", seconds(lambda own=learner: oc.run(own, env, 200, progress=False)) / 200
        yield f"{name}, stepping", median_seconds(functools.partial(step, learner, simulator), 3, 20)


def over_floor(model, polytope, times):
    floor = floor_seconds(int(polytope.support.ravel()[polytope.entries.pair].sum()), polytope.support.sum())
    yield from ((name, model, 1e6 * time, time / floor) for name, time in times)


def rows(files):
    for model, env in environments(files):
        yield from over_floor(model, oc.Polytope(env.mdp), (*functions(env), *learners(env)))
    for model, chain, loss in large_models(files):
        polytope = oc.Polytope(chain, discount=0.99)
        yield from over_floor(f"{model}, discounted", polytope, stationary_functions(polytope, loss))


if __name__ == "__main__":
    found = sorted(rows(sys.argv[1:]), key=lambda row: -row[-1])
    table("Times over their floors", ("feature", "model", "us", "over the floor"), found)
