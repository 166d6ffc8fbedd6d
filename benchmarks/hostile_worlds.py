"""Random environments on which a learner that trusts what it has seen goes wrong. `world(seed, episodes)` makes one.

The constants of the default learners were chosen on seeds below 1,000.
"""

import itertools

import numpy as np

import occupancy as oc
from occupancy.jit import Table, Vector
from occupancy.jit.stream import normal, uniform

GAUSSIAN, PARETO, RARE = range(3)
REGIMES = ("stochastic", "switch", "bursts", "levels")


class LawOfEachMean(oc.Noise):
    """A noise is told only the mean, so the sorted `means` stand for the pairs. A law is (kind, size, shape)."""

    means: Vector
    laws: Table

    @oc.kernel
    def around(self, stream, mean):
        row = min(np.searchsorted(self.means, mean), len(self.means) - 1)
        kind, size, shape = self.laws[row, 0], self.laws[row, 1], self.laws[row, 2]
        if kind == GAUSSIAN:
            return mean + size * normal(stream)
        if kind == PARETO:
            return mean + size * (uniform(stream) ** (-1 / shape) - shape / (shape - 1))
        return mean + size * ((uniform(stream) < shape) / shape - 1)


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def random_law(rng, is_best):
    """No noise, Gaussian noise, a Pareto tail, or a rare event that carries more of the mean than most gaps.

    The best policy's pairs are the likelier to have a tail, and it is one of rewards, so that they mostly look bad.
    """
    sign = -1 if is_best else rng.choice([-1, 1])
    return [
        (GAUSSIAN, 0, 0),
        (GAUSSIAN, log_uniform(rng, 0.01, 1), 0),
        (PARETO, sign * log_uniform(rng, 0.02, 0.15), rng.uniform(1.3, 2)),
        (RARE, sign * rng.uniform(0.05, 0.3), log_uniform(rng, 0.01, 0.2)),
    ][rng.choice(4, p=[0.1, 0.1, 0.2, 0.6] if is_best else [0.55, 0.15, 0.15, 0.15])]


def random_model(rng):
    """One to three layers. The last state of a layer may be rare, and is then far better or worse than the others."""
    actions, widths = rng.integers(2, 5), [1, *rng.integers(2, 4, rng.choice(3, p=[0.5, 0.3, 0.2]))]
    tables, means = [], [rng.uniform(0, 0.15, (width, actions)) for width in widths]
    for layer, (width, following) in enumerate(itertools.pairwise(widths)):
        table = rng.dirichlet(np.full(following, 0.3), (width, actions))
        if rng.random() < 0.5:
            chance = log_uniform(rng, 0.01, 0.1)
            table[..., -1] = chance * (rng.random((width, actions)) < 0.4)
            table[..., :-1] = rng.dirichlet(np.full(following - 1, 0.3), (width, actions)) * (1 - table[..., -1:])
            means[layer + 1][-1] += rng.choice([-1, 1]) * rng.uniform(0.1, 0.3) / chance
        tables.append(table)
    return oc.LayeredMDP(tables, n_actions=int(actions)), np.concatenate(means)


def world(seed, episodes=10**6):
    """The environment, and the name of its regime. Only the time of a switch depends on `episodes`."""
    rng = np.random.default_rng([seed, 22])
    while True:  # in a near tie, no learner can do much better than the uniform policy
        mdp, usual = random_model(rng)
        best = oc.plan(mdp, usual)
        if oc.evaluate(mdp, mdp.layout.uniform_policy(), usual) > best.value + 0.01:
            break
    laws = np.array([random_law(rng, is_best) for is_best in best.policy.flat], float)
    name, other, regime = REGIMES[rng.choice(4, p=[0.5, 0.2, 0.15, 0.15])], usual.copy(), None
    abandoned = best.action_values[0].argmax()
    if name == "switch":
        other[0, abandoned] -= rng.uniform(0.5, 1)
        regime = oc.Phases(int(rng.uniform(0.1, 0.5) * episodes), 1000, [usual, other, other])
    elif name == "bursts":
        period, share = int(log_uniform(rng, 100, 3000)), rng.uniform(0.03, 0.15)
        other[0, abandoned] -= rng.uniform(0.2, 0.4) / share
        regime = oc.MeanSequence([other if t >= (1 - share) * period else usual for t in range(period)])
    elif name == "levels":
        other += log_uniform(rng, 0.1, 1)
        regime = oc.Phases(int(rng.integers(1, 100)), rng.uniform(1.5, 4), [usual, other])
    means = np.concatenate([usual.ravel(), other.ravel()])
    order = means.argsort()
    noise = LawOfEachMean(means=means[order], laws=np.tile(laws, (2, 1))[order])
    return oc.Environment(mdp, usual, noise, regime), name
