"""Small worlds on which a learner that trusts what it has seen locks in. Each stands for one part of the rule."""

import numpy as np
import pytest

import occupancy as oc
from occupancy.jit import Table
from occupancy.jit.stream import normal, uniform
from occupancy.running.named_learners import build_learner

FTRL = ("ht-ftrl-om", "ht-ftrl-uob", "tsallis-inf", "o-reps")
STOCHASTIC = ("ucrl2", "ucbvi", "psrl", "q-learning")


class Laws(oc.Noise):
    """For each mean, a row of it, a Gaussian deviation, and the size and the chance of a jump."""

    rows: Table

    @oc.kernel
    def around(self, stream, mean):
        for row in self.rows:
            if row[0] == mean:
                return mean + row[1] * normal(stream) + row[2] * ((uniform(stream) < row[3]) - row[3])
        return mean


def bandit(*rows, regime=None):
    rows = np.array([(*row, 0, 0, 0)[:4] for row in rows], float)
    return oc.Environment(oc.LayeredMDP([], n_actions=len(rows)), [rows[:, 0]], Laws(rows=rows), regime)


def rare_transition():
    mdp = oc.LayeredMDP([np.array([[[1, 0, 0], [0, 0.92, 0.08]]])])
    return oc.Environment(mdp, np.repeat([[1], [0.97], [1], [0]], 2, axis=1))


WORLDS = {
    "a rare reward, and no other noise": bandit((0.96,), (0.9, 0, -1, 0.1)),
    "a reward that only another arm has shown": bandit((-0.05, 0, -5, 0.01), (-0.1, 0, -5, 0.02)),
    "rare losses in the best arm": bandit((0.05, 0, 10, 0.005), (0.1, 0, 10, 0.01)),
    "a noisy best arm": bandit((0.5, 0.01), (0.3, 1), (0.5, 0.01)),
    "a noisy worst arm": bandit((0.4, 0.02), (0.43, 0.02), (0.7, 2)),
    "a rare transition": rare_transition(),
}
LEVELS = np.array([[0.0, 0.05, 0.05]])
CHANGING = {
    "a switch": bandit((0.5,), (0.55,), regime=oc.Phases(30_000, 100, [[[0.5, 0.55]], [[0.5, 0.0]]])),
    "bursts": bandit((0.9,), (1,), regime=oc.MeanSequence([[[0.9, 1]]] * 400 + [[[0.9, 0]]] * 100)),
    "levels": oc.Environment(
        oc.LayeredMDP([], n_actions=3), LEVELS, oc.Gaussian(0.02), oc.Phases(7, 3, [LEVELS, LEVELS + 1])
    ),
}


@pytest.mark.parametrize(
    ("name", "world"),
    [(name, world) for name in FTRL + STOCHASTIC for world in (WORLDS | CHANGING if name in FTRL else WORLDS)],
)
def test_no_default_locks_in(name, world):
    env = (WORLDS | CHANGING)[world]
    results = [oc.run(build_learner(name, env, 0, {}), env, 200_000, seed, progress=False) for seed in range(3)]
    shares = [result.regret[-1] / result.uniform_regret[-1] for result in results]
    assert max(shares) < 0.6
    assert np.mean(shares) < 0.25


def test_an_outlier_does_not_buy_a_bad_arm_its_size_in_tries():
    env = bandit((0.0, 0.1), (1.0, 0.1))
    learner = oc.HTFTRLOM(env.mdp)
    oc.run(learner, env, 1000)
    learner.update([0], [1], [1e9])
    assert oc.run(learner, env, 100_000).regret[-1] < 2000


def test_stochastic_losses_pass_the_tests_of_change():
    noises = (oc.Pareto(1.2, 0.2), oc.StudentT(1.3), oc.Gaussian(), oc.Weibull(0.5))
    envs = [oc.make("random", 5, noise, width=8, actions=4, seed=seed) for seed, noise in enumerate(noises)]
    assert not any(oc.run(oc.HTFTRLOM(env.mdp), env, 50_000).diagnostics["changes"] for env in envs)
