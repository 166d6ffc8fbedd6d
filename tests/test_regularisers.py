import mpmath
import numpy as np
import pytest
from drawing import CubeRoot
from hard_problems import deep_problem, distance, errors, hard_problem
from hypothesis import given
from hypothesis import strategies as st
from support import EXACT, NOISE, dense_tables, exact_problem, plain_best_row, random_model, relative_error

import occupancy as oc
from occupancy.solvers.pieces import PAIRS, Pieces, chord_slope

REGULARISERS = [
    oc.Tsallis(1.3),
    oc.Shannon(),
    0.5 * oc.LogBarrier(),
    oc.Tsallis(2) + 0.01 * oc.LogBarrier(),
    oc.Shannon() * 2 + oc.Tsallis(1.1) + 1e-4 * oc.LogBarrier(),
]
each_regulariser = pytest.mark.parametrize("regulariser", REGULARISERS, ids=range(len(REGULARISERS)))


@pytest.mark.parametrize("case", EXACT[::4], ids=lambda case: case["name"])
def test_the_reference_solver_finds_the_exact_solutions_from_a_poor_start(case):
    x = oc.solve(exact_problem(case), "mpmath", warm_start=np.ones(np.shape(case["x"]))).x
    assert relative_error(x, np.array(case["x"])) < 1e-13


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_a_slice_of_the_soak(first):
    for seed in range(first, first + 250):
        assert max(errors(seed, seed % 25 == 0 and hard_problem(seed).polytope.layout.horizon < 30)[:3]) < 1e-9, seed


@pytest.mark.parametrize("seed", [5001136, 6060633])
def test_a_deep_search_that_stalls_is_solved_cold_and_from_a_wild_start(seed):
    assert max(errors(seed, False)[:2]) < 1e-9


@pytest.mark.parametrize(
    ("regulariser", "function", "tolerance"),
    [
        (oc.Tsallis(1.25), lambda x: -(x ** mpmath.mpf("0.8")), 1e-10),
        (oc.Shannon() + 3 * oc.LogBarrier(), lambda x: (x - 3) * mpmath.log(x), 1e-10),
        (CubeRoot(), lambda x: x**2 / 2 - 3 * mpmath.cbrt(x), 0.01),
    ],
    ids=["power", "sum", "users"],
)
@given(log_x=st.floats(-200, -1), log_gap=st.floats(-12, 2))
def test_a_chords_slope_keeps_its_digits_however_near_its_ends(regulariser, function, tolerance, log_x, log_gap):
    pieces, log_y = Pieces(regulariser.pieces(), (1, 1)), log_x - 10**log_gap
    pieces.scale = 1.0
    with mpmath.workdps(60):
        x, y = mpmath.exp(log_x), mpmath.exp(log_y)
        expected = float((function(x) - function(y)) / (x - y))
    assert chord_slope(pieces, PAIRS, 0, log_x, log_y) == pytest.approx(expected, rel=tolerance)
    assert chord_slope(pieces, PAIRS, 0, log_y, log_x) == pytest.approx(expected, rel=tolerance)


def test_a_share_that_underflows_adds_nothing_to_the_policys_entropy():
    assert oc.PolicyEntropy()(np.array([[1e6, 1e-320], [1.0, 1.0]])) == pytest.approx(-2 * np.log(2))


def test_the_general_engine_takes_over_where_the_search_stalls():
    problems = list(map(deep_problem, (29, 118, 207, 272, 288, 301, 394)))
    solutions = list(map(oc.solve, problems))
    assert all(oc.certify(problem, solution, 1e-9) for problem, solution in zip(problems, solutions, strict=True))
    assert any(len(solution.info.attempts) > 1 for solution in solutions)


@each_regulariser
def test_newton_agrees_with_the_reference(regulariser):
    problems = [hard_problem(seed, regulariser) for seed in range(40)]
    for problem in (problem for problem in problems if problem.polytope.layout.horizon <= 4):
        assert distance(oc.solve(problem).x, oc.solve(problem, "mpmath").x) < 1e-9
    assert all(oc.certify(problem, oc.solve(problem), 1e-9) for problem in problems)


@each_regulariser
@pytest.mark.parametrize("solver", ["clarabel", "cvxpy"])
def test_the_conic_path_agrees(regulariser, solver):
    mdp, loss = random_model(22)
    problem = oc.Problem(oc.Polytope(mdp), loss, regulariser, 2.0)
    exact, conic = oc.solve(problem), oc.solve(problem, solver)
    assert np.abs(conic.x - exact.x).max() < 2e-3
    assert conic.objective == pytest.approx(exact.objective, abs=1e-5)
    assert exact.objective == pytest.approx(problem.objective(exact.x), rel=1e-10)


def test_closed_forms_on_a_bandit():
    bandit, loss = oc.Polytope(oc.LayeredMDP([], n_actions=2)), np.array([[0.0, 300.0]])
    softmax = oc.solve(oc.Problem(bandit, loss, oc.Shannon(), 2.0)).x
    assert relative_error(softmax, np.exp(-2 * loss)) < 1e-9
    assert oc.solve(oc.Problem(bandit, loss, oc.LogBarrier(), 0.005)).x[0, 1] == pytest.approx(1 / 3, rel=1e-9)


def test_a_barrier_on_masses_below_float64_is_refused():
    tables = [np.array([[[1e-12, 1 - 1e-12]] * 2, [[0, 1]] * 2])] * 40
    with pytest.raises(oc.SolverError, match="too small"):
        oc.solve(oc.Problem(oc.Polytope(oc.LayeredMDP(tables)), np.zeros((82, 2)), oc.LogBarrier(), 1.0))


@each_regulariser
@pytest.mark.parametrize("mirror", [False, True])
def test_a_learner_from_parts_follows_its_rule(regulariser, mirror):
    env = oc.Environment(*random_model(22), NOISE)
    support, total = oc.Polytope(env.mdp).support, np.zeros(env.mean_loss.shape)
    learner = oc.FTRL(
        env.mdp, regulariser, lambda t: 0.3 / t**0.4, oc.ImportanceWeighted(0.05), lambda t, x: x / t, mirror=mirror
    )
    simulator = env.simulator()
    for t in range(1, 100):
        x = learner.x
        assert oc.certify(oc.Problem(oc.Polytope(env.mdp), total, regulariser, 1 if mirror else 0.3 / t**0.4), x, 1e-8)
        states, actions, losses = simulator.play(learner.policy())
        learner.update(states, actions, losses)
        estimate = -x / t * support
        estimate[states, actions] += losses / (x[states, actions] + 0.05)
        total += estimate * (0.3 / t**0.4 if mirror else 1)


def test_o_reps_on_a_bandit_is_exp3_and_starts_uniform():
    env, weights = oc.Environment(oc.LayeredMDP([], n_actions=3), [[2.2, 3.0, 3.9]]), np.ones(3)
    learner = oc.OREPS(env.mdp, (2, 4), 500, preset="paper")
    log = oc.run(learner, env, 500, record="iterates").trace
    for x, ((_,), (action,), (loss,)) in zip(log.iterates, log.trajectories, strict=True):
        assert relative_error(x[0], weights / weights.sum()) < 1e-7
        weights[action] *= np.exp(-np.sqrt(np.log(3) / 1500) * (loss - 2) / 2 / x[0, action])
    deep = random_model(22)[0]
    np.testing.assert_allclose(oc.OREPS(deep, (0, 1)).policy(), deep.layout.uniform_policy(), rtol=1e-9)


def test_tsallis_inf_has_its_closed_form():
    env, total = oc.Environment(oc.LayeredMDP([], n_actions=4), [[0.1, 0.4, 0.5, 0.9]]), np.zeros(4)
    log = oc.run(oc.TsallisINF(env.mdp, (0, 1), preset="paper"), env, 300, record="iterates").trace
    for t, (x, (_, (action,), (loss,))) in enumerate(zip(log.iterates[:, 0], log.trajectories, strict=True), 1):
        assert np.ptp(total - np.sqrt(t / x)) < 1e-7  # x = t / (total - z) ** 2 for one z
        total[action] += loss / x[action]


def entropy_problem(seed, width, scale=1.0):
    (mdp, loss), rng = random_model(seed), np.random.default_rng(seed)
    tables = dense_tables(mdp)
    box = oc.ConfidenceSet(
        [t - width for t in tables], [t + width * (t > 0) for t in tables], mdp.initial, mdp.n_actions, mdp.available
    )
    return oc.EntropyProblem(box, scale * loss, [scale * rng.normal(size=t.shape) for t in tables])


@pytest.mark.parametrize("width", [0, 0.05, 0.3, 1])
@pytest.mark.parametrize("seed", range(12))
def test_the_entropy_step_agrees_with_clarabel(seed, width):
    problem = entropy_problem(seed, width)
    ours, conic = oc.solve(problem), oc.solve(problem, "clarabel")
    assert np.abs(np.append(ours.x - conic.x, ours.q - conic.q)).max() < 2e-3
    assert ours.objective == pytest.approx(conic.objective, abs=1e-5)
    certificate = oc.certify(problem, ours, 1e-9)
    assert certificate
    assert certificate.gap < 1e-9
    assert not oc.certify(problem, problem.solution(ours.x * 1.001, q=ours.q))


@pytest.mark.parametrize("scale", [10, 100])
def test_the_entropy_step_survives_large_losses(scale):
    for seed in range(150):
        problem = entropy_problem(seed, [0.02, 0.3][seed % 2], scale)
        assert oc.certify(problem, oc.solve(problem), 1e-8), seed


def test_uob_reps_projects_its_multiplicative_update():
    env = oc.make("random", 2, width=2, actions=2)
    learner, simulator = (
        oc.UOBREPS(env.mdp.layout, (0, 1), episodes=400, preset="paper", log_scale=0.02),
        env.simulator(),
    )
    rate = np.sqrt(2 * np.log(2 * 4 * 2 / 0.05) / (400 * 8))
    q, last, pinned = np.full((2, 2, 2), 1 / 8), np.full((2, 2), 1 / 4), False
    for _ in range(400):
        box, policy = learner.problem.box, learner.policy()
        solution = oc.solve(oc.EntropyProblem(box, np.vstack([np.zeros((2, 2)), -np.log(last)]), [-np.log(q)]))
        assert relative_error(learner.x, solution.x) < 1e-7
        q, last, (states, actions, losses) = (solution.q.reshape(2, 2, 2), solution.x[2:], simulator.play(policy))
        bounds = list(zip(box.lower[0].toarray(), box.upper[0].toarray(), strict=True))
        pinned |= np.isclose(q.reshape(4, 2) / solution.x[:2].reshape(4, 1), box.lower[0].toarray()).any()
        reach = (
            policy[:2].ravel() / 2 @ [plain_best_row(*row, np.eye(2)[states[1] - 2])[states[1] - 2] for row in bounds]
        )
        factors = np.exp(-rate * losses / (policy[states, actions] * [0.5, reach] + rate))
        q[states[0], actions[0]] *= factors[0]
        last[states[1] - 2, actions[1]] *= factors[1]
        learner.update(states, actions, losses)
    assert pinned
