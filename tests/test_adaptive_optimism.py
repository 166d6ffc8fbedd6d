"""The learners of UCRL2's, Q-learning's and PSRL's kind that are told only the shape of the model."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from support import NOISE

import occupancy as oc
from occupancy.algorithms.optimistic.imed_rl import least_divergence
from occupancy.algorithms.registry import LEARNERS, names
from occupancy.jit.stream import uniform
from occupancy.running.named_learners import build_learner

KINDS = ("ucrl2", "q-learning", "psrl", "ucbvi", "imed-rl")
CASES = [(name, unit) for unit in ("episodes", "steps") for name in names(unit) if name.endswith(KINDS)]
PLAIN = [(name, unit) for name, unit in CASES if name in KINDS]
EPISODIC = [name for name, unit in PLAIN if unit == "episodes"]


def play(name, env, rounds, seed=0, **options):
    learner = build_learner(name, env, rounds, options)
    unit = "steps" if isinstance(env.mdp, oc.StationaryMDP) else "episodes"
    return oc.run(learner, env, seed=seed, **{unit: rounds})


def share(name, env, rounds, seed=0, **options):
    result = play(name, env, rounds, seed, **options)
    return result.regret[-1] / result.uniform_regret[-1]


def river(unit, scale=1.0, offset=0.0, noisy=True):
    base = oc.make("riverswim", 8 if unit == "episodes" else None, states=4)
    return oc.Environment(base.mdp, scale * (base.mean_loss + offset), oc.Pareto(1.7, 0.2 * scale) if noisy else None)


@pytest.mark.parametrize("noisy", [True, False])
@pytest.mark.parametrize(("name", "unit"), CASES)
def test_the_unit_and_the_offset_of_the_losses_do_not_matter(name, unit, noisy):
    def regrets(scale, offset):
        return np.array([play(name, river(unit, scale, offset, noisy), 1500, seed).regret[-1] for seed in range(5)])

    usual = regrets(1, 0)
    for scale in (2.0**-20, 2.0**20):  # powers of two change no rounding
        np.testing.assert_allclose(regrets(scale, 0) / scale, usual, rtol=1e-5, atol=1e-3)
    assert regrets(1, 1e6).mean() == pytest.approx(usual.mean(), rel=0.2)


@pytest.mark.parametrize("options", [{}, {"informed": True}, {"preset": "paper"}], ids=str)
@pytest.mark.parametrize("level", [0.0, -3.0])
@pytest.mark.parametrize(("name", "unit"), CASES)
def test_equal_losses_give_no_regret(name, unit, level, options):
    env = oc.Environment(river(unit).mdp, np.full(river(unit).mean_loss.shape, level))
    if "preset" in options and name.endswith(("ucbvi", "imed-rl")):
        with pytest.raises(ValueError, match="preset"):
            play(name, env, 200, **options)
    else:
        assert play(name, env, 200, **options).regret[-1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(("name", "unit"), PLAIN)
def test_a_reward_far_above_all_that_were_seen_is_found(name, unit):
    env, rounds = (oc.make("riverswim", 20), 2000) if unit == "episodes" else (oc.make("riverswim"), 20_000)
    assert max(share(name, env, rounds, seed) for seed in range(100, 110)) < 0.15


@pytest.mark.parametrize("name", ["ucrl2", "ucbvi", "psrl"])
def test_an_untried_action_that_is_hard_to_reach_is_tried(name):
    env = oc.make("riverswim", 10)
    assert max(share(name, env, 10_000, seed) for seed in range(100, 120)) < 0.1


@pytest.mark.parametrize("when", [0, 1, 6])
@pytest.mark.parametrize("name", [name for name, unit in CASES if unit == "episodes"])
def test_one_vast_loss_does_not_put_the_best_action_out_of_play(name, when):
    env, rng, best_tries = oc.make("random", 1, width=1, actions=2), np.random.default_rng(0), 0
    learner = build_learner(name, env, 0, {})
    for _ in range(3000):
        action = learner.policy()[0].argmax()
        learner.update([0], [action], [rng.normal(action, 0.1) + 200 * (action == 0 and best_tries == when)])
        best_tries += action == 0
    assert best_tries > 2000


@pytest.mark.parametrize("name", ["heavy-ucrl2", "p-heavy-ucrl2", "mom-ucrl2"])
@pytest.mark.parametrize("model", ["doublechain", "sixarms"])
def test_heavy_tails_lock_nothing_in(name, model):
    env = oc.make(model, noise=oc.Pareto(1.3, 0.2))
    assert max(share(name, env, 400_000, seed) for seed in range(100, 105)) < 0.15


class Coin(oc.Noise):
    @oc.kernel
    def around(self, stream, mean):
        return -1.0 if uniform(stream) < -mean else 0.0


@pytest.mark.parametrize("name", EPISODIC)
def test_rare_rewards_of_0_or_1_lock_nothing_in(name):
    env = oc.Environment(oc.StationaryMDP(np.ones((1, 5, 1))).unroll(1), [[-0.02, -0.04, -0.1, -0.02, -0.01]], Coin())
    assert np.mean([share(name, env, 20_000, seed) for seed in range(100, 130)]) < 0.08


@pytest.mark.parametrize("name", ["ucrl2", "psrl", "imed-rl"])
def test_a_state_that_cannot_be_reached_is_not_sought_for_ever(name):
    moves = np.zeros((3, 2, 3))
    moves[..., :2] = 0.5
    env = oc.Environment(oc.StationaryMDP(moves, initial=[1, 0, 0]), [[0, 1], [0.5, 1], [0, 0]])
    assert share(name, env, 1_000_000) < 0.25


@pytest.mark.parametrize("name", EPISODIC)
def test_shared_layers_learn_faster(name):
    env = oc.make("riverswim", 20, NOISE)
    assert share(name, env, 2000) < share(name, env, 2000, share_layers=False) / 3


@pytest.mark.parametrize("name", EPISODIC)
@pytest.mark.parametrize("difference", ["everywhere", "in one pair"])
def test_layers_whose_losses_differ_are_told_apart(name, difference):
    mdp = oc.StationaryMDP(np.ones((1, 2, 1))).unroll(6)
    loss = np.array([[0.0, 1.0]] * 6)
    loss[slice(None, None, 2) if difference == "everywhere" else 3] = 1, 0.5
    env = oc.Environment(mdp, loss, oc.Gaussian(0.1))
    learner = build_learner(name, env, 0, {})
    oc.run(learner, env, 20_000)
    assert np.array_equal(learner.policy().argmax(axis=1), loss.argmin(axis=1))


def test_layers_that_agree_stay_pooled():
    for noise in (oc.Pareto(1.3, 0.2), oc.StudentT(1.5, 0.2), oc.Gaussian()):
        env = oc.make("doublechain", 10, noise)
        learner = oc.EpisodicUCRL2(env.mdp.layout)
        oc.run(learner, env, 10_000)
        assert learner.core.beliefs.means.is_pooling


@pytest.mark.parametrize("name", ["ucrl2", "psrl", "imed-rl"])
def test_memory_follows_the_transitions_seen(name):
    learner = LEARNERS[name].continuing(20_000, 2)  # 8e8 possible transitions
    for state in range(3):
        learner.update(state, learner.act(state), 1.0, state + 1)
    arrays = [item for item in vars(learner.core.beliefs).values() if isinstance(item, np.ndarray)]
    assert max(array.size for array in (*arrays, learner.core.beliefs.counts.count)) <= 40_000


def test_summaries_follow_the_pairs_seen_across_a_checkpoint(tmp_path):
    env = oc.make("random", 4, NOISE, width=500, successors=1)
    learner = oc.UCBVI(env.mdp.layout, estimator=oc.PRobustMean())
    oc.run(learner, env, 30)
    oc.save(learner, tmp_path / "c.npz")
    loaded = oc.load(tmp_path / "c.npz")
    assert oc.run(loaded, env, 30).regret[-1] == oc.run(learner, env, 30).regret[-1]
    assert 64 < len(learner.core.beliefs.means.summaries.rows) <= 2 * 4 * 60


@given(st.integers(0, 10**6), st.integers(1, 5), st.floats(0.1, 0.95))
def test_imeds_divergence_is_the_least(seed, size, ratio):
    rng = np.random.default_rng(seed)
    outcomes, chances = rng.random(size) + 0.01, rng.dirichlet(np.full(size, 3))
    outcomes[0] *= size == 1 or seed % 2
    target = ratio * (outcomes @ chances)
    limits = [{"type": "ineq", "fun": lambda q: [1 - q.sum(), target - q @ outcomes]}]  # what q lacks lies at 0
    primal = minimize(
        lambda q: chances @ np.log(chances / q),
        ratio * chances,
        bounds=[(1e-9, 1)] * size,
        constraints=limits,
        tol=1e-12,
    )
    assert least_divergence(outcomes, chances, target) == pytest.approx(primal.fun, abs=1e-5)


def replanned(kind, episodes=300, **options):
    """A learner that has just planned on a model with two layers, and the counts of its first layer."""
    env = oc.make("random", 2, NOISE, width=4, actions=2)
    learner = kind(env.mdp.layout, growth=0, **options)
    trace, counts = oc.run(learner, env, episodes, record=True).trace, np.zeros((4, 2, 4))
    np.add.at(counts, (trace.states[:, 0], trace.actions[:, 0], trace.states[:, 1] - 4), 1)
    learner.policy()
    return learner.core.beliefs, counts.reshape(8, 4)


def test_ucbvi_subtracts_bernsteins_bonus():
    beliefs, counts = replanned(oc.UCBVI, bonus_scale=1)
    n, ahead, log_term = counts.sum(axis=1), beliefs.loss[4:].min(axis=1), 0.15 * math.log(40 * (1 + 601 / 16))
    p, leak = counts / n[:, None], 0.2 * log_term / (0.2 * log_term + n)
    bound = np.maximum(p @ ahead - np.sqrt(2 * log_term * (p @ ahead**2 - (p @ ahead) ** 2) / n), ahead.min())
    Q = beliefs.loss[:4] + ((1 - leak) * bound + leak * max(ahead.min(), 0)).reshape(4, 2)
    np.testing.assert_allclose(beliefs.backed_up[:4], Q.min(axis=1), atol=1e-8)


def test_adaptive_ucrl2_takes_the_best_row_of_its_box():
    beliefs, counts = replanned(oc.EpisodicUCRL2, radius_scale=1)
    ahead, log_term = beliefs.loss[4:].min(axis=1), beliefs.means.confidence
    for row, seen in enumerate(counts):
        p = seen / seen.sum()
        half = np.sqrt(2 * log_term * p * (1 - p) / seen.sum() / (np.count_nonzero(p) / 2))
        box = np.column_stack((np.maximum(p - half, 0), p + half))
        best, leak = linprog(ahead, A_eq=[np.ones(4)], b_eq=[1], bounds=box).fun, beliefs.leak[row]
        assert beliefs.sets.least[row] == pytest.approx((1 - leak) * best + leak * max(ahead.min(), 0), abs=1e-8)


def test_sparse_draws_have_the_dirichlets_means():
    layout, rows = oc.Layout([1, 4], 1), np.zeros((1500, 4))
    for seed, row in enumerate(rows):
        learner = oc.EpisodicPSRL(layout, seed=seed)
        for successor in (1, 1, 1, 3):
            learner.update([0, successor], [0, 0], [0, 0])
        learner.policy()
        beliefs = learner.core.beliefs
        row[[0, 2]] = beliefs.drawn[beliefs.counts.start[0] :][:2] * (1 - beliefs.leak[0])
        row[beliefs.leads_to[0]] += beliefs.leak[0]
    np.testing.assert_allclose(rows.mean(axis=0), np.array([3.25, 0.25, 1.25, 0.25]) / 5, atol=0.015)
    # The first entry is Beta(4, 1) if the prior's weight falls on it, and Beta(3, 2) otherwise.
    assert np.mean(rows[:, 0] ** 2) == pytest.approx((20 / 30 + 3 * 12 / 30) / 4, abs=0.015)


@pytest.mark.parametrize("name", EPISODIC)
def test_a_loss_that_would_overflow_changes_nothing(name):
    env = oc.make("random", 2)
    learner, twin = (build_learner(name, env, 0, {}) for _ in range(2))
    with pytest.raises(ValueError, match="1e150"):
        learner.update([0, 3], [0, 0], [5, 1e200])
    assert oc.run(learner, env, 50).regret[-1] == oc.run(twin, env, 50).regret[-1]


def test_only_those_who_need_the_truth_or_ask_for_it_are_told():
    env = oc.make("riverswim", 3, NOISE)

    def told(**options):
        settings = build_learner("heavy-q-learning", env, 70, options, alpha=1.4).settings
        return settings["loss_range"], settings["episodes"], settings["estimator"].arguments()

    truth = (-1, 0), 70, {"p": 1.4, "v": env.sigma(1.4) ** 1.4}
    assert told() == (None, None, {"p": 1.5, "v": None})
    assert told(informed=True) == told(preset="paper") == told(adaptive=False) == truth
    assert told(alpha=2) == (None, None, {"p": 2, "v": None})
    assert told(alpha=2, sigma=3) == (None, None, {"p": 2, "v": 9})
    assert build_learner(lambda loss_range, sigma: (loss_range, sigma), env, 70, {}) == ((-1, 0), env.sigma(1.5))


def test_a_named_learner_that_can_keep_budgets_is_given_them():
    env = oc.make("random", 2)
    cost = np.tile([[1.0, 0, 0]], (6, 1))
    limited = env.subject_to(cost[None], [0.1])
    assert np.vdot(cost, build_learner("ht-ftrl-om", limited, 10, {}).x) == pytest.approx(0.1)
    assert np.array_equal(build_learner("ht-ftrl-uob", limited, 10, {}).problem.polytope.budgets, [0.1])
    assert build_learner(lambda polytope: polytope, limited, 10, {}) is limited.polytope


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "paper"}, "loss_range="),
        ({"adaptive": False, "loss_range": (0, 1), "estimator": oc.TruncatedMean()}, "needs v"),
        ({"adaptive": False, "loss_range": (0, 1), "share_layers": True}, "only an adaptive"),
    ],
)
def test_a_learner_that_does_not_adapt_says_what_it_lacks(options, message):
    for kind in (oc.EpisodicUCRL2, oc.QLearning):
        with pytest.raises(ValueError, match=message):
            kind(oc.Layout([2, 2], 2), **options)


# What the program that wrote them gave for 2,000 more rounds.
CONTINUED = {
    "ucrl2-steps": 4.9316757,
    "p-heavy-ucrl2-episodes": 27.1664950,
    "mom-ucrl2-steps": 132.9366757,
    "psrl-steps": 76.9116757,
    "psrl-episodes": 26.2568800,
    "heavy-q-learning-episodes": 24.8751250,
    "restarts": 948.1966757,
}


@pytest.mark.parametrize("name", CONTINUED)
def test_a_checkpoint_of_version_1_goes_on_as_it_would_have(name):
    learner = oc.load(Path(__file__).parent / "data" / "v1" / f"{name}.npz")
    learner.accounts, unit = None, "episodes" if "episodes" in name else "steps"
    env = oc.make("riverswim", 4 if unit == "episodes" else None, oc.Pareto(1.7, 0.2))
    assert oc.run(learner, env, seed=1, **{unit: 2000}).regret[-1] == pytest.approx(CONTINUED[name], abs=1e-6)
