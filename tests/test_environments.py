import gymnasium
import mpmath
import numpy as np
import pytest
from scipy import stats
from support import NOISE, random_model, random_policy

import occupancy as oc
from occupancy.jit import Vector, kernel
from occupancy.jit.stream import index_at

LAWS = [
    (oc.Pareto(1.7, 0.2), stats.pareto(1.7, -0.2 * 1.7 / 0.7, 0.2)),
    (oc.StudentT(1.8, 0.5), stats.t(1.8, 0, 0.5)),
    (oc.Weibull(1.6, 2.0), stats.weibull_min(1.6, -2 * stats.weibull_min(1.6).mean(), 2)),
    (oc.Gaussian(0.3), stats.norm(0, 0.3)),
]


@pytest.mark.parametrize(
    ("noise", "law"),
    [*LAWS, (oc.Stable(1.6, 0.5), stats.levy_stable(1.6, 0, 0, 0.5))],
    ids=lambda each: str(each).partition(" at 0x")[0],
)
def test_draws_follow_their_law(noise, law):
    points = np.array([-1.5, -0.25, -0.1, 0, 0.2, 1, 5])
    samples = noise.sample(400_000, seed=1)
    np.testing.assert_allclose((samples[:, None] <= points).mean(axis=0), law.cdf(points), atol=3e-3)
    assert law.mean() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("noise", "law"), LAWS, ids=lambda each: str(each).partition(" at 0x")[0])
@pytest.mark.parametrize("mean", [0, -0.7, 30])
def test_moments_match_the_density(noise, law, mean):
    start = max(law.support()[0], -1e30)
    cuts = sorted(
        {start, *(cut for cut in (-mean, 0, *(s * 10.0**k for s in (1, -1) for k in range(31))) if cut > start)}
    )
    with np.errstate(over="ignore"):
        truth = mpmath.quad(
            lambda y: abs(mean + y) ** 1.3 * law.pdf(float(y)), cuts, maxdegree=3, method="gauss-legendre"
        )
    assert noise.moment(1.3, mean) == pytest.approx(float(truth), rel=1e-4)


@pytest.mark.parametrize("noise", [oc.Stable(1.9, 0.5), oc.RareLoss(0.01)], ids=str)
@pytest.mark.parametrize("mean", [0.3, -2, 200])
def test_other_moments_match_the_draws(noise, mean):
    assert noise.moment(1.1, mean) == pytest.approx(np.mean(np.abs(noise.sample(2_000_000, 0, mean)) ** 1.1), rel=0.02)


def test_sigma_covers_the_worst_pair_or_says_that_it_is_infinite():
    mdp = oc.LayeredMDP([], n_actions=2)
    assert oc.Environment(mdp, [[1, -3]]).sigma(1.5) == pytest.approx(3)
    assert oc.Environment(mdp, [[1, -3]], oc.Gaussian(4)).sigma(2) == pytest.approx(5)
    variance = 2.2 * 0.2**2 / (1.2**2 * 0.2)
    assert oc.Environment(mdp, [[0, 1]], oc.Pareto(2.2, 0.2)).sigma(2) == pytest.approx(np.sqrt(1 + variance))
    for noise in (oc.Pareto(1.5), oc.StudentT(1.5), oc.Stable(1.4)):
        with pytest.raises(ValueError, match="no finite moment"):
            oc.Environment(mdp, [[0, 0]], noise).sigma(1.5)


def test_a_draw_just_below_one_lands_on_a_possible_state():
    @kernel
    def choose(probabilities: Vector, draw: float) -> int:
        return index_at(probabilities, draw)

    assert choose(np.array([0.5, 0.4999999, 0]), np.nextafter(1, 0)) == 1
    assert choose(np.array([0, 0.5, 0.5]), 0.0) == 1


def test_visits_follow_the_occupancy():
    mdp, mean = random_model(22)
    policy, simulator = random_policy(mdp.layout, 0), oc.Environment(mdp, mean).simulator()
    for _ in range(20_000):
        states, actions, losses = simulator.play(policy)
    assert np.array_equal(losses, mean[states, actions])
    np.testing.assert_allclose(simulator.history.visits / 20_000, mdp.occupancy(policy), atol=0.012)
    assert (simulator.history.visits[mdp.occupancy(policy) == 0] == 0).all()


def test_losses_by_transition_have_their_mean():
    chain = oc.StationaryMDP([[[0.4, 0.6]], [[0, 1]]])
    assert oc.Environment(chain, [[[-5, 3]], [[np.nan, 1]]]).mean_loss.ravel() == pytest.approx([-0.2, 1])


def test_frozen_lake():
    env = oc.from_gymnasium(gymnasium.make("FrozenLake-v1"), horizon=100)
    assert env.mdp.transitions[0].toarray()[0, [0, 4]] == pytest.approx([2 / 3, 1 / 3])
    assert oc.plan(env.mdp, env.mean_loss).value == pytest.approx(-0.744190, abs=1e-6)


def test_taxi_ends_on_the_transition():
    env = oc.from_gymnasium(gymnasium.make("Taxi-v4"), horizon=200)
    assert oc.plan(env.mdp, env.mean_loss).value == pytest.approx(-7.93)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: gymnasium.make("CartPole-v1"), "no transition table"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Taxi-v4"), -1, 1), "wrapper ClipReward"),
    ],
)
def test_an_environment_that_its_table_does_not_describe_is_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        oc.from_gymnasium(build(), horizon=5)


def test_the_catalogue():
    for name, gain in (("riverswim", -0.8750033), ("sixarms", -2)):
        env = oc.make(name)
        assert oc.optimal_gain(env.mdp, env.mean_loss) == pytest.approx(gain, abs=1e-7)
    lock = oc.make("lock", 10, seed=3)
    assert oc.plan(lock.mdp, lock.mean_loss).value == -1
    assert oc.evaluate(lock.mdp, lock.mdp.layout.uniform_policy(), lock.mean_loss) == -(2.0**-10)
    assert oc.make("rare-loss", gap=0.05, alpha=1.3).sigma(1.3) == pytest.approx(1)
    assert oc.make("doublechain").mean_loss[:, 0].tolist() == [0, -0.1, -0.1, -0.5, 0.5, 0.5, -0.5]
    assert (
        oc.make("random", seed=1).fingerprint == oc.make("random", seed=1).fingerprint != oc.make("random").fingerprint
    )


SEQUENCE = np.random.default_rng(0).normal(size=(7, 12, 3))
REGIMES = [
    oc.Corrupted(20.5),
    oc.Phases(3, 1.5),
    oc.MeanSequence(SEQUENCE),
    oc.Chaser(),
    oc.Adaptive(lambda history, policy: policy * (history.visits % 2), (0, 1)),
]


@pytest.mark.parametrize("regime", REGIMES, ids=lambda regime: type(regime).__name__)
def test_regret_is_against_the_best_fixed_policy_at_each_time(regime):
    env = oc.make("random", noise=NOISE, regime=regime)
    learner, simulator = oc.HTFTRLOM(env.mdp), env.simulator()
    total, paid, expected, uniform = np.zeros((12, 3)), 0, [], []
    for _ in range(60):
        policy = learner.policy()
        learner.update(*simulator.play(policy))
        assert env.loss_range[0] <= simulator.mean.min() <= simulator.mean.max() <= env.loss_range[1]
        total, paid = total + simulator.mean, paid + oc.evaluate(env.mdp, policy, simulator.mean)
        expected.append(paid - oc.plan(env.mdp, total).value)
        uniform.append(oc.evaluate(env.mdp, np.full((12, 3), 1 / 3), total) - oc.plan(env.mdp, total).value)
    result = oc.run(oc.HTFTRLOM(env.mdp), env, 60, times=range(1, 61))
    np.testing.assert_allclose(result.regret, expected, atol=1e-7)
    np.testing.assert_allclose(result.uniform_regret, uniform, atol=1e-9)


def means_shown(regime, episodes):
    simulator = oc.Environment(oc.LayeredMDP([], n_actions=2), [[0, 1]], regime=regime).simulator()
    return [simulator.play([[1, 0]])[2][0] for _ in range(episodes)]


def test_the_regimes_keep_their_timetables():
    assert means_shown(oc.Corrupted(2.25), 5) == [1, 1, 0.25, 0, 0]
    assert means_shown(oc.Corrupted(0), 2) == [0, 0]
    assert means_shown(oc.Phases(1, 2), 8) == [0, 1, 1, 0, 0, 0, 0, 1]
    assert means_shown(oc.MeanSequence([[[3, 0]], [[4, 0]]]), 3) == [3, 4, 3]
    with pytest.raises(ValueError, match=r"episode 2 is 1\.0 at state 0, action 0.*bounds"):
        means_shown(oc.Adaptive(lambda history, _: [[history.episodes, 0]], (0, 0.5)), 2)


def test_the_chaser_defeats_optimism_and_not_ftrl():
    env = oc.make("random", noise=NOISE, regime=oc.Chaser())
    layout, T = env.mdp.layout, 30_000
    for learner in (oc.EpisodicUCRL2(layout, (0, 1)), oc.QLearning(layout, (0, 1))):
        assert oc.run(learner, env, T).regret[-1] > T
    for learner in (oc.HTFTRLOM(env.mdp), oc.HTFTRLUOB(layout)):
        assert oc.run(learner, env, T).regret[-1] < 0.3 * T


def test_gaps_omega_and_bounds():
    env = oc.Environment(oc.LayeredMDP([], n_actions=3), [[0.5, 0, 0.25]])
    assert oc.gaps(env).tolist() == [[0.5, 0, 0.25]]
    assert oc.omega(env, 1.5) == pytest.approx(4 + 16)
    assert oc.omega(oc.make("lock"), 1.5) == np.inf
    # At alpha = 2 with H = S = 1 and A = 3: G = 1, N = sqrt(3), C = size ** -0.5 and beta = C / 32.
    C = (4 + 3**1.5) ** -0.5
    M, kappa = 4 * C + 64 / C + 4 / C, 0.5 / C * 3**0.5 * 0.5 * 3
    bounds = oc.regret_bounds(env, 2, 10**4)
    assert bounds.adversarial == pytest.approx(kappa + 2 * M * 3**0.5 * 0.5 * 100)
    assert bounds.self_bounding == pytest.approx(2 * kappa + (M / 2) ** 2 * 6 * (1 + np.log(1e4)))
    assert oc.run(oc.HTFTRLOM(env.mdp, 2, 0.5, preset="paper"), env, 10**4).regret[-1] < bounds.adversarial
    assert oc.regret_bounds(env.with_regime(oc.Phases()), 2, 100).self_bounding == np.inf
