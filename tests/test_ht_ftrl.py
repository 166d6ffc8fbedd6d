import copy
import itertools
import pickle

import numpy as np
import pytest
from support import NOISE, dense_tables, plain_best_row, plain_ftrl, random_model, relative_error, step_through

import occupancy as oc


def paper_constants(H, S, A, alpha):
    size = 1 + H * S * A + H * S * A ** (2 - 1 / alpha)
    C = (size / (alpha - 1)) ** (-1 / alpha)
    return C, (alpha - 1) / (4 * alpha**2) / alpha * (alpha - 1) ** (1 - 1 / alpha) * size ** (1 / alpha - 1)


def bonus(x, t, alpha, sigma, C):
    return np.power(t * x, 1 / alpha - 1, out=np.zeros_like(x), where=x > 0) * C ** (1 - alpha) * sigma


@pytest.mark.parametrize("alpha", [2.0, 1.45, 1.2])
@pytest.mark.parametrize("overrides", [{}, {"C": 1.0, "beta": 0.5}])
def test_the_paper_preset_is_algorithm_1(alpha, overrides):
    mdp, mean = random_model(22, masked=False)
    assert mdp.horizon > 2
    assert not mdp.reachable.all()
    env, sigma = oc.Environment(mdp, mean / 4, NOISE), 1.3
    learner, simulator = oc.HTFTRLOM(mdp, alpha, sigma, preset="paper", **overrides), env.simulator(1)
    C, beta = overrides.values() or paper_constants(mdp.horizon, mdp.n_states, mdp.n_actions, alpha)
    total, kept = np.zeros(mean.shape), []
    for t in range(1, 301):
        x = plain_ftrl(dense_tables(mdp), mdp.initial, total, alpha, beta / (sigma * t ** (1 / alpha)))
        assert relative_error(learner.x, x) < 1e-7
        states, actions, losses = simulator.play(learner.policy())
        learner.update(states, actions, losses)
        keep = np.abs(losses) <= C * sigma * (t * x[states, actions]) ** (1 / alpha)
        total[states, actions] += losses * keep / x[states, actions]
        total -= bonus(x, t, alpha, sigma, C)
        kept.extend(keep)
    assert 0 < np.mean(kept) < 1
    assert learner.diagnostics()["skipped_share"] == pytest.approx(1 - np.mean(kept))
    np.testing.assert_allclose(learner.problem.loss, total, rtol=1e-7, atol=1e-6)


def plain_upper_mass(state, policy, lower, upper, initial, offsets):
    layer = np.searchsorted(offsets, state, "right") - 1
    f = 1.0 * (np.arange(offsets[layer], offsets[layer + 1]) == state)
    for h in reversed(range(layer)):
        best = [
            [plain_best_row(*box, f) @ f for box in zip(*rows, strict=True)]
            for rows in zip(lower[h], upper[h], strict=True)
        ]
        f = (policy[offsets[h] : offsets[h + 1]] * best).sum(axis=1)
    return initial @ f


@pytest.mark.parametrize("overrides", [{}, {"C": 2.0, "beta": 0.5}])
def test_the_paper_preset_is_algorithm_2(overrides):
    tables = [
        np.array([[[0.9, 0.1, 0], [0.97, 0.03, 0]]]),
        np.array([[[0.7, 0.3], [1, 0]], [[0.5, 0.5], [0, 1]], [[1, 0]] * 2]),
    ]
    mdp, (H, S, A), alpha, sigma, T = oc.LayeredMDP(tables), (3, 6, 2), 1.5, 1.3, 4000
    env, offsets = (oc.Environment(mdp, np.random.default_rng(0).random((S, A)) - 0.5, NOISE), mdp.layout.offsets)
    learner, simulator = (oc.HTFTRLUOB(mdp.layout, alpha, sigma, T, preset="paper", **overrides), env.simulator(2))
    C, beta = overrides.values() or paper_constants(H, S, A, alpha)
    log_term, new_epoch, epochs = np.log(H * S * A * T * T**3), True, 0
    counts = [np.zeros(table.shape) for table in tables] + [np.zeros((2, A, 1))]
    for _ in range(T):
        if new_epoch:
            frozen, total, k, epochs = (
                np.concatenate([c.sum(axis=2) for c in counts]),
                np.zeros((S, A)),
                0,
                epochs + 1,
            )
            model, widths = [], []
            for count in counts:
                m = count.sum(axis=2, keepdims=True)
                model.append(np.where(m > 0, count / np.maximum(m, 1), 1 / count.shape[2]))
                width = 2 * np.sqrt(model[-1] * log_term / np.maximum(m, 1)) + 14 * log_term / (3 * np.maximum(m, 1))
                widths.append(np.where(m > 0, np.minimum(width, 1), 1))
            lower = [np.maximum(p - b, 0) for p, b in zip(model, widths, strict=True)]
            upper = [np.minimum(p + b, 1) for p, b in zip(model, widths, strict=True)]
            B = np.concatenate([np.minimum(b.sum(axis=2), 1) for b in widths])
        k += 1
        x, policy = learner.x, learner.policy()
        assert learner.epoch == epochs
        if k < 4 or k % 25 == 0:
            assert (
                relative_error(x, plain_ftrl(model[:-1], [1.0], total, alpha, beta / (sigma * k ** (1 / alpha)))) < 1e-7
            )
        states, actions, losses = simulator.play(policy)
        learner.update(states, actions, losses)
        for h, (s, a, loss) in enumerate(zip(states, actions, losses, strict=True)):
            if abs(loss) <= C * sigma * (k * x[s, a]) ** (1 / alpha):
                total[s, a] += loss / (policy[s, a] * plain_upper_mass(s, policy, lower, upper, mdp.initial, offsets))
            counts[h][s - offsets[h], a, states[h + 1] - offsets[h + 1] if h + 1 < H else 0] += 1
        total -= (bonus(x, k, alpha, sigma, C) + H * sigma * B) * (x > 0)
        new_epoch = (np.concatenate([c.sum(axis=2) for c in counts]) >= np.maximum(1, 2 * frozen)).any()
    assert epochs > 15
    assert (x[3] == 0).all()
    assert (policy[3] == 0.5).all()
    assert 0 < B.min() < 0.7 < B.max()


def test_the_unskipped_estimate_is_unbiased():
    table = np.array([[[0.25, 0.75], [0.6, 0.4]]])
    mdp, loss = oc.LayeredMDP([table]), np.array([[0.3, -0.2], [0.9, 0.1], [-0.5, 0.4]])
    for centring in (False, True):
        start = oc.HTFTRLOM(mdp, 2.0, 1.0, C=1e30, centring=centring)
        start.update([0, 1], [0, 1], [0.2, 0.3])
        policy, mean = start.policy(), np.zeros((3, 2))
        for first, state, second in itertools.product(range(2), (1, 2), range(2)):
            learner = copy.deepcopy(start)
            learner.update([0, state], [first, second], [loss[0, first], loss[state, second]])
            chance = policy[0, first] * table[0, first, state - 1] * policy[state, second]
            mean += chance * (learner.problem.loss - start.problem.loss)
        np.testing.assert_allclose(mean, loss, atol=1e-8)


BUILDERS = {
    "om": lambda env, **options: oc.HTFTRLOM(env.mdp, 1.5, env.sigma(1.5), **options),
    "uob": lambda env, **options: oc.HTFTRLUOB(env.mdp.layout, 1.5, env.sigma(1.5), 1000, **options),
}
each_learner = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@each_learner
@pytest.mark.parametrize("seed", range(12))
def test_every_iterate_solves_its_problem(build, seed):
    env = oc.Environment(*random_model(seed), NOISE)
    learner = build(env)
    for episodes in (1, 2, 7, 90, 20_000):
        oc.run(learner, env, episodes, seed)
        solution = oc.solve(learner.problem)
        assert relative_error(learner.x, solution.x) < 1e-9
        np.testing.assert_allclose(learner.policy(), solution.policy, rtol=1e-9)


@each_learner
@pytest.mark.parametrize("solver", ["clarabel", "cvxpy", oc.solve])
def test_any_solver_drives_a_learner(build, solver):
    env = oc.make("random", 3, NOISE)
    own, other = build(env), build(env, solver=solver)
    for trajectory in oc.run(own, env, 12, record=True).trace.trajectories:
        other.update(*trajectory)
    assert np.abs(own.x - other.x).max() < (1e-8 if callable(solver) else 2e-2)
    assert oc.run(pickle.loads(pickle.dumps(other)), env, 3).times[-1] == 15


@pytest.mark.parametrize("bound_solver", ["cvxpy", oc.upper_occupancy])
def test_any_bound_solver_drives_the_learner(bound_solver):
    env = oc.make("random", 3, NOISE)
    own, other = (BUILDERS["uob"](env, bound_solver=solver) for solver in ("dp", bound_solver))
    for learner in (own, other):
        oc.run(learner, env, 25)
    assert relative_error(other.x, own.x) < 1e-7


def test_a_solver_that_fails_leaves_the_learner_able_to_go_on():
    env, answers = oc.make("random"), [np.zeros((12, 3))]
    learner = oc.HTFTRLOM(env.mdp, solver=lambda problem: answers.pop() if answers else oc.solve(problem))
    with pytest.raises(oc.SolverError, match=r"episode 1.*divides by it"):
        oc.run(learner, env, 5)
    assert oc.run(learner, env, 5).regret[-1] == pytest.approx(oc.run(oc.HTFTRLOM(env.mdp), env, 5).regret[-1])


def test_a_transition_that_the_model_rules_out_is_an_error():
    env = oc.make("riverswim", 3)
    with pytest.raises(ValueError, match=r"step 1.*state 7 probability 0"):
        oc.HTFTRLOM(env.mdp).update([0, 7, 12], [0, 0, 0], [0, 0, 0])
    other = oc.Environment(oc.LayeredMDP([np.full((6, 2, 6), 1 / 6)] * 2), env.mean_loss)
    with pytest.raises(ValueError, match="probability 0"):
        oc.run(oc.HTFTRLOM(env.mdp), other, 100)


def test_regret_is_measured_in_the_true_model():
    env, told = oc.make("random", seed=1), oc.make("random", seed=2).mdp
    stepped, simulator = oc.HTFTRLOM(told), env.simulator()
    step_through(stepped, simulator, 50)
    assert oc.run(oc.HTFTRLOM(told), env, 50).regret[-1] == pytest.approx(simulator.regret, rel=1e-12)


@each_learner
def test_alpha_near_one_runs(build):
    env = oc.make("lock", 8, NOISE)
    learner = type(build(env))(env.mdp if build is BUILDERS["om"] else env.mdp.layout, 1.002, 1.0, beta=50)
    assert np.isfinite(oc.run(learner, env, 3000).regret).all()
    np.testing.assert_allclose(learner.policy().sum(axis=1), 1)


@each_learner
@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("random", {}, 0.075),
        ("random", {"rewards": True}, 0.075),
        ("lock", {}, 0.08),
        ("riverswim", {"horizon": 20}, 0.05),
    ],
)
def test_the_defaults_learn(build, name, options, most):
    env = oc.make(name, noise=NOISE, **options)
    learner = oc.HTFTRLOM(env.mdp) if build is BUILDERS["om"] else oc.HTFTRLUOB(env.mdp.layout)
    result = oc.run(learner, env, 100_000, progress=False)
    assert 0 < result.regret[-1] < most * result.uniform_regret[-1]


def test_the_label_names_the_preset_and_what_departs_from_it():
    mdp = oc.make("random").mdp
    assert oc.HTFTRLOM(mdp).label == "HT-FTRL-OM (practical)"
    assert oc.HTFTRLOM(mdp, 1.5, 1, preset="paper", C=4).label == "HT-FTRL-OM (paper, C=4)"
    with pytest.raises(ValueError, match=r"mdp\.layout"):
        oc.HTFTRLUOB(mdp)
