"""Each example of the gallery beside its transcription."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import transcriptions as plain

FOLDER = Path(__file__).parent.parent / "examples" / "gallery"


def entropy_step(mdp, loss, old, options):
    """The minimiser of <x, loss> + KL(x, old), or of the entropy if there is no old x."""
    x, (inflow, start) = cp.Variable(mdp.layout.shape), plain.inflow_matrix(mdp)
    moved = -cp.entr(x) if old is None else cp.multiply(loss, x) + cp.kl_div(x, old)
    plain.minimise(cp.sum(moved), [cp.sum(x, axis=1) == start + inflow @ cp.vec(x, "C")], options)
    return x.value


def visits_of(mdp, policy):
    (inflow, start), x = plain.inflow_matrix(mdp), np.zeros(policy.shape)
    for _ in range(mdp.horizon):
        x = (start + inflow @ x.ravel())[:, None] * policy
    return x


def dilated_bonuses(e, options):
    mdp, H, policy = e.env.mdp, e.H, e.env.mdp.layout.uniform_policy()
    while True:
        s, a, losses = yield (x := visits_of(mdp, policy))
        bonus, dilated, estimate = (policy * e.GAMMA * H / (x + e.GAMMA)).sum(axis=1), 0 * x, 0 * x
        for _ in range(H):
            ahead = (policy * dilated).sum(axis=1) @ plain.inflow_matrix(mdp)[0]
            dilated = bonus[:, None] + (1 + 1 / H) * ahead.reshape(x.shape)
        estimate[s, a] = [losses[h:].sum() for h in range(H)] / (x[s, a] + e.GAMMA)
        policy = policy * np.exp(-e.RATE * (estimate - dilated))
        policy /= policy.sum(axis=1, keepdims=True)


def ensemble(e, options):
    mdp, weights = e.env.mdp, np.ones(len(e.RATES))
    xs, uniform = [entropy_step(mdp, None, None, options)] * len(weights), visits_of(mdp, mdp.layout.uniform_policy())
    while True:
        _, _, table = yield np.average(xs, axis=0, weights=weights)
        weights = weights * np.exp(-e.EPSILON * np.tensordot(xs, table))
        mixed = [(1 - e.ALPHA) * x + e.ALPHA * uniform for x in xs]
        xs = [entropy_step(mdp, rate * table, old, options) for rate, old in zip(e.RATES, mixed, strict=True)]


def noisy_costs(e, options):
    x, prices = entropy_step(e.env.mdp, None, None, options), np.zeros(2)
    means, visits = np.zeros((3, *x.shape)), np.ones(x.shape)
    while True:
        s, a, losses, costs = yield x
        visits[s, a] += 1
        means[:, s, a] += (np.vstack([losses, costs]) - means[:, s, a]) / visits[s, a]
        priced = means[0] + prices[0] * means[1] + prices[1] * means[2]
        prices = (prices + e.GAMMA * ((means[1:] * x).sum(axis=(1, 2)) - e.env.budgets)).clip(0)
        x = entropy_step(e.env.mdp, e.RATE * priced, x, options)


def shortest_path(e, options):
    descent, table = plain.stationary_descent(e.env.mdp, e.RATE, options, goal=e.SIDE**2 - 1), None
    while True:
        _, _, table = yield descent.send(table)


def convex_objective(e, options):
    x = entropy_step(e.env.mdp, None, None, options)
    while True:
        yield x
        x = entropy_step(e.env.mdp, e.env.mean_loss + 1 + np.log(x.sum(axis=1, keepdims=True)), x, options)


TRANSCRIPTIONS = {
    "hybrid": lambda e, options: plain.ftrl(e.env.mdp, 1.0, options, complement=0.5),
    "rising_rates": lambda e, options: plain.rising_rates(
        e.env.mdp.layout, e.EPISODES, e.FIRST_RATE, e.RISE, e.LOG_SCALE, options
    ),
    "l1_entropy": lambda e, options: plain.l1_entropy(e.env.mdp.layout, e.EPISODES, e.RATE, e.LOG_SCALE, options),
    "hint": lambda e, options: plain.ftrl(e.env.mdp, 4.0, options, has_hint=True),
    "budgets": lambda e, options: plain.ftrl(e.env.mdp, 1.0, options, costs=e.costs, budgets=e.env.budgets),
    "primal_dual": lambda e, options: plain.primal_dual(e.env.mdp, e.cost, e.budget, options),
    "shortest_path": shortest_path,
    "long_run": lambda e, options: plain.stationary_descent(e.env.mdp, e.RATE, options),
    "delay": lambda e, options: plain.ftrl(e.env.mdp, 1.0, options, delays=e.delays(5)),
    "demonstrations": lambda e, options: plain.demonstrations(e.env.mdp, e.visits, e.STEP, options),
    "dilated_bonuses": dilated_bonuses,
    "ensemble": ensemble,
    "noisy_costs": noisy_costs,
    "convex_objective": convex_objective,
}


def execute(name, module="example", env=None):
    """The example's names, with `env` in the place of its own environment if one is given."""
    path = FOLDER / f"{name}.py"
    text = path.read_text() if env is None else re.sub(r"(?m)^env = .*$", "env = given", path.read_text(), count=1)
    exec(compile(text, path, "exec"), names := {"__name__": module, "__file__": path, "given": env})
    return SimpleNamespace(**names)


load = functools.cache(execute)


def new_learner(example):
    return example.make_learner() if hasattr(example, "make_learner") else example.Learner()


def steps(example, rounds):
    """The example's iterates, each with what was seen after it."""
    if hasattr(example, "learn"):
        yield from example.learn(rounds)
        return
    learner = new_learner(example)
    simulator = example.env.simulator(7, information=getattr(learner, "information", "bandit"))
    for _ in range(rounds):
        policy = learner.policy()
        yield (
            learner.x if hasattr(learner, "x") else example.env.mdp.occupancy(policy),
            (seen := simulator.play(policy)),
        )
        learner.update(*seen)


def transcribed(name, seen, options):
    """The transcription's iterates, when it is shown the same."""
    twin = TRANSCRIPTIONS[name](load(name), options)
    return np.array([twin.send(each) for each in (None, *seen[:-1])])
