import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from plain_practical import PlainRule
from support import NOISE, dense_tables, plain_ftrl, random_model, relative_error

import occupancy as oc

BUILDERS = {
    "om": lambda env, **options: oc.HTFTRLOM(env.mdp, **options),
    "uob": lambda env, **options: oc.HTFTRLUOB(env.mdp.layout, **options),
}
each_learner = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


def share(learner, env, episodes=10_000, seed=0):
    result = oc.run(learner, env, episodes, seed)
    return result.regret[-1] / result.uniform_regret[-1]


def with_means(env, means, noise=NOISE):
    return oc.Environment(env.mdp, means, noise)


def opposed_layers():
    """Averaged over the layers, all pairs cost the same."""
    river = oc.make("riverswim", 4, states=3)
    means = np.random.default_rng(0).random((3, 2))
    return with_means(river, np.concatenate([means, -means, means, -means]))


ENVIRONMENTS = {
    "ragged": lambda: oc.Environment(*random_model(22, masked=False), oc.StudentT(1.2)),
    "unrolled": lambda: oc.make("riverswim", 6, NOISE, states=3),
    "opposed layers": opposed_layers,
    "chaser": lambda: oc.make("random", 3, oc.Gaussian(0.1), oc.Chaser()),
    "phases": lambda: oc.make("random", 2, oc.Gaussian(0.02), oc.Phases(100, 2), width=1, actions=2),
    "sparse, wide": lambda: oc.make("riverswim", 5, oc.Gaussian(0.1), states=12),
    "no loss at first": lambda: oc.make("lock", 5),
}


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_the_default_is_the_rule_in_the_manual(name):
    env = ENVIRONMENTS[name]()
    layout, tables, simulator = env.mdp.layout, dense_tables(env.mdp), env.simulator(3)
    learner = oc.HTFTRLOM(env.mdp, share_layers=False)
    rule = PlainRule(layout, explorer := plain_ftrl(tables, layout.initial, np.zeros(layout.shape), 2.0, 1.0))
    for t in range(1, 1301 if name == "chaser" else 301):
        x, policy = learner.x, learner.policy()
        if t % 100 == 0:
            assert np.abs(x - plain_ftrl(tables, layout.initial, rule.loss.reshape(x.shape), 2.0, 1.0)).max() < 1e-7
            assert np.abs(env.mdp.occupancy(policy) - (1 - rule.share) * x - rule.share * explorer).max() < 1e-8
        trajectory = simulator.play(policy)
        learner.update(*trajectory)
        rule.update(x, *trajectory)
        np.testing.assert_allclose(learner.problem.loss.ravel(), rule.loss, rtol=1e-6, atol=1e-6)
    found = learner.diagnostics()
    assert (found["changes"], found["follows_means"]) == (rule.changes, not rule.is_weighted)
    assert (rule.changes > 0, rule.is_weighted) == (name in ("chaser", "phases"), name == "chaser")


def test_the_bonus_for_unknown_transitions_is_the_manuals():
    env = oc.make("random", 2, width=4, actions=2)
    known, learned = oc.HTFTRLOM(env.mdp), oc.HTFTRLUOB(env.mdp.layout)
    trace, counts = oc.run(learned, env, 256, record=True).trace, np.zeros((4, 2, 4))
    for trajectory in trace.trajectories:
        known.update(*trajectory)
    np.add.at(counts, (trace.states[:, 0], trace.actions[:, 0], trace.states[:, 1] - 4), 1)
    ahead = env.mean_loss[4:].min(axis=1) / learned.diagnostics()["unit"]
    p, ahead = dense_tables(learned.polytope.mdp)[0], ahead - ahead.min()
    unseen = 0.15 * np.log(40 * (1 + 512 / 16)) / np.maximum(counts.sum(axis=2), 1)
    bonus = np.sqrt(unseen * (p @ ahead**2 - (p @ ahead) ** 2)) / 3 + np.minimum(unseen / 3, 1) * (p @ ahead + 0.1)
    np.testing.assert_allclose((known.problem.loss - learned.problem.loss)[:4], 8 * 16 * bonus, atol=1e-6)


def test_it_solves_only_when_it_matters_and_the_paper_always():
    env, problems = oc.make("riverswim", 10, NOISE), []

    def solver(problem):
        problems.append(problem)
        return oc.solve(problem)

    oc.run(oc.HTFTRLOM(env.mdp, 1.5, 1.0, preset="paper", solver=solver), env, 50)
    assert len(problems) == 50
    oc.run(oc.HTFTRLOM(env.mdp, solver=solver), env, 10_000)
    assert len(problems) < 700


@each_learner
@pytest.mark.parametrize("seed", range(8))
def test_every_iterate_is_certified(build, seed):
    env = oc.Environment(*random_model(seed), NOISE)
    learner = build(env)
    for episodes in (1, 2, 7, 90, 5000):
        oc.run(learner, env, episodes, seed)
        assert oc.certify(learner.problem, learner.x).ok
        assert relative_error(learner.x, oc.solve(learner.problem).x) < 1e-8
        assert oc.certify(learner.problem, learner.solution).ok


@each_learner
@pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e6), (1e-100, 0), (3, -50)])
@pytest.mark.parametrize("name", ["unrolled", "no loss at first", "chaser"])
def test_units_change_no_iterate(build, name, factor, offset):
    env = ENVIRONMENTS[name]()
    plain, moved = build(env), build(env)
    for states, actions, losses in oc.run(plain, env, 300, record=True).trace.trajectories:
        moved.update(states, actions, factor * losses + offset)
    assert np.abs(moved.x - plain.x).max() < 1e-6


@each_learner
def test_the_fixed_schedule_counts_from_its_origin(build):
    env = oc.make("random", noise=NOISE)
    plain, moved = build(env, sigma=1.0), build(env, sigma=1.0, origin=50)
    for states, actions, losses in oc.run(plain, env, 300, record=True).trace.trajectories:
        moved.update(states, actions, losses + 50)
    assert np.abs(moved.x - plain.x).max() < 1e-8


@each_learner
def test_a_loss_that_would_overflow_changes_nothing(build):
    env = oc.make("random", 2)
    learner = build(env)
    with pytest.raises(ValueError, match="1e150"):
        learner.update([0, 3], [0, 0], [5, 1e200])
    assert oc.run(learner, env, 50).regret[-1] == oc.run(build(env), env, 50).regret[-1]


@each_learner
def test_layers_that_differ_are_told_apart(build):
    env = opposed_layers()
    assert share(build(env), env) < 0.1
    # One pair of one layer, away from the usual path, is far better than its copies.
    river = oc.make("riverswim", 10)
    means = river.mean_loss.copy()
    means[6 * 6 + 3, 0] = -3
    for noise in (None, NOISE):
        learner = build(river)
        oc.run(learner, with_means(river, means, noise), 30_000)
        assert learner.policy()[6 * 6 + 3, 0] > 0.99


def test_sharing_layers_pays():
    env = oc.make("doublechain", 12, NOISE)
    for build in BUILDERS.values():
        assert share(build(env), env, 3000) < 0.6 * share(build(env, share_layers=False), env, 3000)


@each_learner
@pytest.mark.parametrize("size", [1e3, 1e12])
@pytest.mark.parametrize("episode", [0, 500])
def test_one_huge_loss_shuts_nothing_out(build, size, episode):
    env = oc.make("lock", 4, oc.Gaussian(0.3))
    learner, best = build(env), oc.plan(env.mdp, env.mean_loss)
    if episode:
        oc.run(learner, env, episode)
    states = np.arange(0, 8, 2)
    learner.update(states, best.policy[states].argmax(axis=1), [0, size, 0, -1])
    oc.run(learner, env, 20_000)
    assert oc.evaluate(env.mdp, learner.policy(), env.mean_loss) < -0.9


@each_learner
def test_a_prohibitive_loss_does_not_blur_the_others(build):
    env = oc.make("random", noise=NOISE)
    means, best = env.mean_loss.copy(), oc.plan(env.mdp, env.mean_loss)
    means[[1, 7], best.policy[[1, 7]].argmin(axis=1)] = 1e9
    learner = build(env)
    oc.run(learner, with_means(env, means), 20_000)
    assert oc.evaluate(env.mdp, learner.policy(), env.mean_loss) < best.value + 0.05


@each_learner
def test_regret_against_the_chaser_grows_like_a_root(build):
    env = oc.make("random", 3, oc.Gaussian(0.3), oc.Chaser())
    early, late = oc.run(build(env), env, 200_000, times=[2000]).regret
    assert np.log(late / early) / np.log(100) < 0.6


@each_learner
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 1.3},
        {"exploration": 0},
        {"beta": 0.5},
        {"margin": 4},
        {"centring": False},
        {"D": 0.5},
        {"keep_loss": False},
    ],
    ids=str,
)
def test_named_parameters_work_without_sigma(build, options):
    if build is BUILDERS["om"] and options.keys() & {"D", "keep_loss"}:
        return
    env = oc.make("random", noise=NOISE)
    assert share(build(env), env) != share(build(env, **options), env) < 0.3


@pytest.mark.parametrize("options", [{}, {"sigma": 1.0}, {"centring": False}], ids=str)
@each_learner
def test_a_copy_or_a_checkpoint_goes_on_bit_for_bit(build, options, tmp_path):
    river = oc.make("riverswim", 8, states=12)
    env = with_means(river, river.mean_loss + 20)
    whole = build(env, **options)
    oc.run(whole, env, 400)
    for first in (1, 57):
        learner = build(env, **options)
        oc.run(learner, env, first)
        oc.save(learner, tmp_path / "learner.json")
        for twin in (oc.load(tmp_path / "learner.json"), copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))):
            oc.run(twin, env, 400 - first)
            assert np.array_equal(twin.x, whole.x)


@pytest.mark.parametrize("seed", range(6))
def test_u_is_exact_for_the_confidence_set(seed):
    env = oc.Environment(*random_model(seed), NOISE) if seed else oc.make("riverswim", 11, NOISE, states=10)
    own, other = (BUILDERS["uob"](env, centring=False, bound_solver=each) for each in ("dp", oc.upper_occupancy))
    for trajectory in oc.run(own, env, 150, record=True).trace.trajectories:
        other.update(*trajectory)
    np.testing.assert_allclose(own.core.weighted, other.core.weighted, rtol=1e-7, atol=1e-7)
    assert own.confidence_set.contains(own.polytope.mdp)


def test_memory_follows_the_transitions_seen():
    env = oc.make("riverswim", 6, NOISE, states=5000)  # with 250 million possible transitions
    oc.run(oc.HTFTRLUOB(env.mdp.layout), env, 2)
    tracemalloc.start()
    oc.run(oc.HTFTRLUOB(env.mdp.layout), env, 30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_settings_that_contradict_each_other_are_refused():
    mdp = oc.make("random").mdp
    cases = {
        "alpha= and sigma=": {"preset": "paper", "alpha": 1.5},
        "takes no sigma": {"adaptive": True, "sigma": 1.0},
        "forced exploration": {"sigma": 1.0, "exploration": 0.1},
        "needs sigma": {"adaptive": False},
        "needs an unrolled model": {"share_layers": True},
    }
    for message, options in cases.items():
        with pytest.raises(ValueError, match=message):
            oc.HTFTRLOM(mdp, **options)
    assert oc.HTFTRLOM(mdp, 1.5, 1.0).label == "HT-FTRL-OM (practical, fixed schedule)"


CLASSICS = {
    "o-reps": lambda env, *arguments, **options: oc.OREPS(env.mdp, *arguments, **options),
    "tsallis-inf": lambda env, *arguments, **options: oc.TsallisINF(env.mdp, *arguments, **options),
    "uob-reps": lambda env, *arguments, **options: oc.UOBREPS(env.mdp.layout, *arguments, **options),
}
each_classic = pytest.mark.parametrize("build", CLASSICS.values(), ids=CLASSICS)


@each_classic
def test_the_classics_need_no_range(build, tmp_path):
    env = oc.make("random", 3, NOISE)
    plain, moved, tiny = build(env), build(env), build(env)
    result = oc.run(plain, env, 3000, record=True)
    assert result.regret[-1] < 0.15 * result.uniform_regret[-1]
    for states, actions, losses in result.trace.trajectories:
        moved.update(states, actions, 1e-6 * losses + 1)
        tiny.update(states, actions, 1e-100 * losses)
    assert np.abs([moved.x - plain.x, tiny.x - plain.x]).max() < 1e-5
    oc.save(plain, tmp_path / "learner.json")
    twin = oc.load(tmp_path / "learner.json")
    assert oc.run(twin, env, 50).regret[-1] == oc.run(plain, env, 50).regret[-1]
    assert share(build(env, scale=0.02), env, 1000) > 2 * share(build(env), env, 1000)
    with pytest.raises(ValueError, match="pass loss_range="):
        build(env, preset="paper", **({} if build is CLASSICS["tsallis-inf"] else {"episodes": 10}))


@each_classic
@pytest.mark.parametrize("loss_range", [None, (0, 1)])
def test_the_classics_are_sublinear_against_the_chaser(build, loss_range):
    env = oc.make("random", 2, oc.Gaussian(0.3), oc.Chaser(), width=2)
    early, late = oc.run(build(env, loss_range), env, 50_000, times=[500]).regret
    assert np.log(late / early) / np.log(100) < 0.65


@each_classic
@pytest.mark.parametrize("env", [oc.make("riverswim", 10), oc.make("lock", 8, NOISE)], ids=["river", "lock"])
def test_the_classics_find_a_distant_reward(build, env):
    assert max(share(build(env), env, 10_000, seed) for seed in range(2)) < 0.3


def limited_environment():
    """The best policy spends more than either budget."""
    env, rng = oc.make("random", 3, NOISE), np.random.default_rng(1)
    best = env.mdp.occupancy(oc.plan(env.mdp, env.mean_loss).policy)
    uniform = env.mdp.occupancy(env.mdp.layout.uniform_policy())
    costs = rng.random((2, *best.shape)) - env.mean_loss
    return env.subject_to(costs, (costs * (best + uniform) / 2).sum(axis=(1, 2)))


@pytest.mark.parametrize("options", [{}, {"sigma": 1.3}], ids=str)
@pytest.mark.parametrize("kind", BUILDERS)
def test_known_budgets_are_kept(kind, options, tmp_path):
    env = limited_environment()
    limits = {"costs": env.polytope.costs, "budgets": env.polytope.budgets}
    learner = oc.HTFTRLOM(env.polytope, **options) if kind == "om" else BUILDERS[kind](env, **limits, **options)
    result = oc.run(learner, env, 10_000)
    assert result.regret[-1] < 0.3 * result.uniform_regret[-1]
    unlimited = oc.run(BUILDERS[kind](env, **options), env, 10_000).violation[-1]
    assert np.max(result.violation[-1]) < (1e-9 if kind == "om" else 0.25) * np.max(unlimited)
    assert relative_error(learner.x, oc.solve(learner.problem).x) < 1e-7
    oc.save(learner, tmp_path / "learner.json")
    twin = oc.load(tmp_path / "learner.json")
    assert oc.run(twin, env, 700).regret[-1] == pytest.approx(oc.run(learner, env, 700).regret[-1], rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"loss_range": (0, 1), "preset": "paper"}], ids=str)
@pytest.mark.parametrize("kind", [oc.OREPS, oc.TsallisINF, oc.UOBREPS])
def test_the_classics_keep_budgets(kind, options, tmp_path):
    env = limited_environment()
    limits = {"costs": env.polytope.costs, "budgets": env.polytope.budgets}
    options = options | ({"episodes": 300} if options and kind is not oc.TsallisINF else {})
    learner = kind(env.mdp.layout, **limits, **options) if kind is oc.UOBREPS else kind(env.polytope, **options)
    result = oc.run(learner, env, 300)
    assert ((limits["costs"] * learner.x).sum(axis=(1, 2)) <= limits["budgets"] + 1e-8).all()
    assert kind is oc.UOBREPS or result.violation[-1] < 1e-7
    assert oc.certify(learner.problem, learner.solution).ok
    oc.save(learner, tmp_path / "learner.json")
    twin = oc.load(tmp_path / "learner.json")
    assert oc.run(twin, env, 30).regret[-1] == pytest.approx(oc.run(learner, env, 30).regret[-1], rel=1e-6)


def test_budgets_that_the_empirical_model_cannot_keep_are_loosened():
    env = oc.make("riverswim", 6, NOISE, states=3)
    costs = np.ones(env.mean_loss.shape)
    costs[2::3] = 0  # only the far end is free
    learner = oc.HTFTRLUOB(env.mdp.layout, costs=costs, budgets=oc.plan(env.mdp, costs).value)
    oc.run(learner, env, 3000)
    assert oc.evaluate(env.mdp, learner.policy(), costs) < 1.1 * oc.plan(env.mdp, costs).value
