import subprocess
import sys

import cvxpy as cp
import gymnasium
import numpy as np
import pytest
from hard_problems import distance, hard_problem
from hypothesis import given
from hypothesis import strategies as st
from support import EXACT, dense_tables, exact_problem, plain_ftrl, random_model, relative_error

import occupancy as oc
from occupancy.solvers import settings, single
from occupancy.solvers.route import route

each_exact_case = pytest.mark.parametrize("case", EXACT, ids=[case["name"] for case in EXACT])
ALL_SOLVERS = ["newton", "clarabel", "cvxpy"]


PATHS = ["dense", "sparse", "last resort"]


def take_path(path, monkeypatch):
    monkeypatch.setattr(settings, "DENSE_ADVANTAGE", 10**9 if path == "dense" else 0)
    monkeypatch.setattr(settings, "SMALL_PAIRS", 0)
    if path == "last resort":
        monkeypatch.setattr(single, "route", lambda problem: route(problem)[-1:])


def problem_of(env, alpha=1.45, eta=3.0):
    return oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(alpha), eta)


@each_exact_case
@pytest.mark.parametrize("path", PATHS)
def test_newton_meets_the_exact_solutions(case, path, monkeypatch):
    take_path(path, monkeypatch)
    assert relative_error(oc.solve(exact_problem(case)).x, np.array(case["x"])) <= case["rtol"]


@each_exact_case
@pytest.mark.parametrize("solver", ["clarabel", "cvxpy"])
def test_conic_solvers_come_close_to_the_exact_solutions(case, solver):
    assert np.abs(oc.solve(exact_problem(case), solver).x - case["x"]).max() <= 2e-3


@given(st.integers(0, 10**6), st.floats(1.2, 2))
def test_newton_agrees_with_a_primal_method(seed, alpha):
    mdp, loss = random_model(seed, masked=False)
    x = oc.solve(oc.Problem(oc.Polytope(mdp), loss, oc.Tsallis(alpha), 0.7)).x
    assert relative_error(x, plain_ftrl(dense_tables(mdp), mdp.initial, loss, alpha, 0.7)) < 1e-9


@pytest.mark.parametrize("solver", ALL_SOLVERS)
@pytest.mark.parametrize("seed", range(8))
def test_pairs_that_cannot_be_visited_have_no_mass(solver, seed):
    mdp, loss = random_model(seed)
    problem = oc.Problem(oc.Polytope(mdp), loss, oc.Tsallis(1.5), 1.0)
    solution = oc.solve(problem, solver)
    assert np.array_equal(solution.x > 0, mdp.available & mdp.reachable[:, None])
    assert np.array_equal(solution.policy[~mdp.reachable], mdp.layout.uniform_policy()[~mdp.reachable])
    assert solution.objective == pytest.approx(np.sum(solution.x * loss - solution.x ** (2 / 3)))


@pytest.mark.parametrize(("width", "successors"), [(13, None), (30, None), (90, 2)])
def test_wide_layers_agree_with_a_primal_method(width, successors):
    env = oc.make("random", 4, width=width, successors=successors)
    truth = plain_ftrl(dense_tables(env.mdp), env.mdp.initial, env.mean_loss, 1.45, 3.0)
    assert relative_error(oc.solve(problem_of(env)).x, truth) < 1e-9


def test_the_general_engine_takes_over_where_conjugate_gradients_lose_a_tiny_mass(monkeypatch):
    take_path("sparse", monkeypatch)
    solved = ((problem, oc.solve(problem)) for problem in map(hard_problem, range(600)))
    handed_over = [pair for pair in solved if len(pair[1].info.attempts) > 1]
    assert handed_over
    assert all(oc.certify(*pair, 1e-9) for pair in handed_over)


def test_a_sparse_factor_takes_over_from_conjugate_gradients_on_layers(monkeypatch):
    take_path("last resort", monkeypatch)
    monkeypatch.setattr(settings, "FACTOR_ADVANTAGE", 0)
    monkeypatch.setattr(settings, "PATIENCE_BEFORE_FACTOR", 1)
    problem = problem_of(oc.make("random", 5, width=900, successors=2))
    assert oc.certify(problem, oc.solve(problem), 1e-9)


@pytest.mark.parametrize("reachable_at_once", [False, True])
def test_layers_that_share_a_table_solve_as_if_they_did_not(reachable_at_once, monkeypatch):
    take_path("sparse", monkeypatch)
    ring, states = np.zeros((14, 2, 14)), np.arange(14)
    ring[states, 0, (states + 1) % 14], ring[states, 1, states], ring[states, 1, (states + 5) % 14] = 1, 0.3, 0.7
    tables = [ring] * 8 + [ring[:, ::-1].copy()] * 3 + [ring] * 2
    mdp = oc.LayeredMDP(tables, None if reachable_at_once else np.eye(14)[3])
    problem = oc.Problem(oc.Polytope(mdp), np.random.default_rng(0).random(mdp.layout.shape), oc.Tsallis(1.45), 3.0)
    assert relative_error(oc.solve(problem).x, oc.solve(problem, "mpmath").x) < 1e-9


@pytest.mark.parametrize(("horizon", "discount"), [(25, None), (None, 0.9)])
def test_a_state_that_many_pairs_lead_to_is_kept_apart_and_solved_exactly(horizon, discount, monkeypatch):
    take_path("sparse", monkeypatch)
    env = oc.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"), horizon)
    polytope = oc.Polytope(env.mdp) if horizon else oc.Polytope(env.mdp, discount=discount)
    leader = oc.Leader(polytope, oc.Tsallis(1.45), 3.0)
    leader.add(np.random.default_rng(0).random(polytope.shape))
    assert oc.certify(leader.problem, leader.x, 1e-9)
    assert not leader.core.rank
    assert leader.core.engine.system.hub.max() > 0


@pytest.mark.parametrize("path", PATHS[:2])
@pytest.mark.parametrize(("name", "horizon", "alpha"), [("riverswim", 120, 1.45), ("lock", 40, 1.1), ("random", 30, 2)])
def test_every_iterate_of_a_run_is_exact(name, horizon, alpha, path, monkeypatch):
    take_path(path, monkeypatch)
    env = oc.make(name, horizon, oc.Pareto(alpha + 0.2, 0.2))
    learner = oc.HTFTRLOM(env.mdp, alpha, env.sigma(alpha))
    for stride in [1] * 60 + [37] * 30:
        oc.run(learner, env, stride, progress=False)
        assert oc.certify(learner.problem, learner.x, 1e-9)


def test_layers_too_wide_to_factorise():
    problem = problem_of(oc.make("random", 4, width=7000, successors=3), eta=30.0)
    assert oc.certify(problem, oc.solve(problem), 1e-9)


@pytest.mark.parametrize("name", ["lock", "riverswim", "random"])
def test_alpha_near_one_gives_a_policy_where_x_underflows(name):
    env = oc.make(name, 30)
    solution = oc.solve(problem_of(env, 1.002, 1e3))
    assert (solution.x[env.mdp.reachable] == 0).any()
    np.testing.assert_allclose(solution.policy.sum(axis=1), 1, rtol=1e-14)
    np.testing.assert_allclose(env.mdp.occupancy(solution.policy), solution.x, rtol=1e-9, atol=1e-300)


def test_a_constant_per_layer_changes_nothing():
    env = oc.make("random")
    loss = np.round(env.mean_loss * 256) / 256
    solve = lambda table: oc.solve(oc.Problem(oc.Polytope(env.mdp), table, oc.Tsallis(1.3), 2.0)).x  # noqa: E731
    offsets = np.repeat([1e12, -3e11, 0, 7e10], 3)[:, None]
    assert relative_error(solve(loss + offsets), solve(loss)) < 1e-9


@given(st.integers(0, 10**6))
def test_a_chain_of_warm_starts_gives_the_cold_solutions(seed):
    rng, (mdp, loss), solution = np.random.default_rng(seed), random_model(seed), None
    polytope, twin = oc.Polytope(mdp), oc.Polytope(random_model(seed)[0])
    problems, answers = [], []
    for _ in range(8):
        loss = loss + rng.normal(size=loss.shape) * 10 ** rng.uniform(-3, 2) + rng.choice([0, 0, 1e6])
        regulariser = rng.choice([oc.Tsallis(1.5), oc.Tsallis(1.5), 2 * oc.Tsallis(1.5), oc.Shannon()])
        problems.append(oc.Problem(twin if rng.random() < 0.2 else polytope, loss, regulariser, rng.uniform(0.1, 0.2)))
        answers.append(solution := oc.solve(problems[-1], warm_start=solution))
    for problem, answer in zip(problems, answers, strict=True):
        assert distance(answer.x, oc.solve(problem).x) < 1e-9
        assert answer.objective == pytest.approx(problem.objective(answer.x), rel=1e-10, abs=1e-9)


def test_a_warm_start_changes_only_the_work():
    problem = problem_of(oc.make("random", 6, width=5))
    cold = oc.solve(problem)
    assert oc.solve(problem, warm_start=cold).iterations < cold.iterations / 2
    leader = oc.Leader(problem.polytope, problem.regulariser)
    assert relative_error(oc.solve(problem, warm_start=leader).x, cold.x) < 1e-9
    for start in (np.zeros((30, 3)), np.full((30, 3), np.nan), -cold.x, cold.x * 1e-200, cold.x * 1e200):
        assert relative_error(oc.solve(problem, warm_start=start).x, cold.x) < 1e-9
    assert np.array_equal(oc.solve(problem).x, cold.x)


@pytest.mark.parametrize(("name", "horizon"), [("CliffWalking-v1", 300), ("Taxi-v4", 200)])
def test_a_long_horizon_with_a_sharp_policy_takes_few_iterations(name, horizon):
    env = oc.from_gymnasium(gymnasium.make(name).unwrapped, horizon)
    problem = oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(1.45), 30.0)
    solution = oc.solve(problem)
    assert solution.iterations <= 30
    assert oc.certify(problem, solution, 1e-9).ok


@pytest.mark.parametrize("solver", ALL_SOLVERS)
def test_an_iteration_limit_raises_and_does_not_linger(solver):
    problem = exact_problem(EXACT[17])
    with pytest.raises(oc.SolverError, match="did not converge"):
        oc.solve(problem, solver, max_iter=2)
    assert np.abs(oc.solve(problem, solver).x - EXACT[17]["x"]).max() < 2e-3


def test_cvxpy_keeps_the_regulariser_at_an_alpha_that_it_would_round():
    problem = oc.Problem(oc.Polytope(oc.LayeredMDP([], n_actions=2)), [[0, 4e-4]], oc.Tsallis(1.0004), 1.0)
    assert np.abs(oc.solve(problem, "cvxpy").x - oc.solve(problem).x).max() < 1e-2


def test_a_callable_is_a_solver():
    problem = problem_of(oc.make("random"))
    exact = oc.solve(problem)
    assert oc.solve(problem, lambda _: exact) is exact
    np.testing.assert_allclose(oc.solve(problem, lambda _: exact.x).policy, exact.policy)
    with pytest.raises(oc.SolverError, match="nan at layer 0"):
        oc.solve(problem, lambda _: exact.x * np.nan)
    with pytest.raises(ValueError, match="did you mean 'newton'"):
        oc.solve(problem, "Newtn")


@pytest.mark.parametrize("alpha", [1, 2.5, np.nan, "1.5"])
def test_alpha_is_checked(alpha):
    with pytest.raises(ValueError, match="alpha"):
        oc.Tsallis(alpha)


def test_the_polytope_serves_in_a_users_own_program():
    mdp, loss = random_model(3)
    x = cp.Variable(loss.shape)
    program = cp.Problem(cp.Minimize(cp.sum(cp.multiply(loss, x))), oc.Polytope(mdp).constraints(x))
    assert program.solve() == pytest.approx(oc.plan(mdp, loss).value, abs=1e-6)


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, occupancy; print([m for m in ('cvxpy', 'matplotlib', 'gymnasium') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
