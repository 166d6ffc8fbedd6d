"""Models, problems and comparisons that several test modules use."""

import itertools
import json
from pathlib import Path

import numpy as np

import occupancy as oc

EXACT = json.loads((Path(__file__).parent / "data" / "tsallis_exact.json").read_text())
NOISE = oc.Pareto(1.7, 0.2)


def exact_problem(case):
    loss = np.array(case["loss"])
    mdp = oc.LayeredMDP(case["transitions"], case["initial"], loss.shape[1])
    return oc.Problem(oc.Polytope(mdp), loss, oc.Tsallis(case["alpha"]), case["eta"])


def relative_error(x, truth):
    return np.max(np.abs(x - truth) / np.maximum(truth, 1e-300))


def random_tables(rng, widths, n_actions, density=1.0):
    tables = []
    for width, following in itertools.pairwise(widths):
        table = rng.dirichlet(np.full(following, 0.5), (width, n_actions))
        table *= (rng.random(table.shape) < density) | (table == table.max(axis=2, keepdims=True))
        tables.append(table / table.sum(axis=2, keepdims=True))
    return tables


def random_model(seed, masked=True):
    """A small ragged model, often with unreachable states and unavailable actions, and a loss for it."""
    rng = np.random.default_rng(seed)
    widths, n_actions = rng.integers(1, 6, rng.integers(1, 5)), int(rng.integers(1, 4))
    available = rng.random((widths.sum(), n_actions)) < (0.8 if masked else 1)
    available[np.arange(len(available)), rng.integers(n_actions, size=len(available))] = True
    initial = rng.random(widths[0]) * (rng.random(widths[0]) < 0.7)
    initial[0] += 0.1
    tables = random_tables(rng, widths, n_actions, rng.choice([0.0, 0.4, 1.0]))
    return oc.LayeredMDP(tables, initial / initial.sum(), n_actions, available), rng.normal(size=available.shape)


def random_policy(layout, seed):
    weights = np.random.default_rng(seed).random(layout.shape) * layout.available
    return weights / weights.sum(axis=1, keepdims=True)


def dense_tables(mdp):
    return [table.toarray().reshape(-1, mdp.n_actions, table.shape[1]) for table in mdp.transitions]


def plain_ftrl(tables, initial, loss, alpha, eta):
    """Eq. (2) by a damped Newton method on the primal variables. It shares nothing with the package."""
    n_states, n_actions = loss.shape
    flow = np.kron(np.eye(n_states), np.ones(n_actions))
    masses, first = [np.asarray(initial, float)], 0
    for table in tables:
        width, _, following = table.shape
        rows, columns = (
            slice(first + width, first + width + following),
            slice(first * n_actions, (first + width) * n_actions),
        )
        flow[rows, columns] -= table.reshape(-1, following).T
        masses.append(masses[-1] @ table.mean(axis=1))
        first += width
    mass = np.concatenate(masses)
    live = np.repeat(mass > 0, n_actions)
    flow, cost, x = (flow[mass > 0][:, live], eta * loss.ravel()[live], np.repeat(mass, n_actions)[live] / n_actions)
    totals = flow @ x
    for _ in range(1000):
        gradient = cost - x ** (1 / alpha - 1) / alpha
        softness = alpha**2 / (alpha - 1) * x ** (2 - 1 / alpha)
        right = flow @ (softness * gradient) + totals - flow @ x
        step = softness * (flow.T @ np.linalg.solve(flow * softness @ flow.T, right) - gradient)
        size = np.abs(step / x).max()
        x = x + step * min(1, 0.5 / max(size, 1e-300))
        if size < 1e-9:
            whole = np.zeros(loss.size)
            whole[live] = x
            return whole.reshape(loss.shape)
    raise AssertionError("the plain solver did not converge")


def plain_best_row(lower, upper, values):
    """The distribution in a box that maximises p . values."""
    p = lower.copy()
    for index in np.argsort(-values):
        p[index] += min(upper[index] - lower[index], max(1 - p.sum(), 0))
    return p


def step_through(learner, simulator, episodes):
    for _ in range(episodes):
        learner.update(*simulator.play(learner.policy()))
