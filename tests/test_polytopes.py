"""Newton's method on every polytope and regulariser."""

import copy
import pickle

import numpy as np
import pytest
from backwards import backwards_problem
from drawing import COMBINATIONS
from hard_problems import distance
from hostile import outcomes
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from support import dense_tables, random_model, relative_error

import occupancy as oc
from occupancy.benchmarking.variants import Variant
from occupancy.solvers import pool, settings, single
from occupancy.solvers.route import route

each_combination = pytest.mark.parametrize(("polytope", "regulariser"), COMBINATIONS)


def assert_exact(case, solution):
    if case.is_unique:
        assert distance(solution.x, case.x) <= max(1e-9, case.error), case.label
    else:
        assert solution.objective == pytest.approx(case.solution.objective, rel=1e-9, abs=1e-9), case.label


@each_combination
def test_problems_built_backwards_are_solved_exactly(polytope, regulariser):
    for seed in range(6):
        case = backwards_problem(seed, polytope, regulariser, budgets=seed % 3)
        assert_exact(case, oc.solve(case.problem))


@pytest.mark.parametrize("seed", [4000286, 4000369, 4001982])
def test_a_vast_penalty_does_not_hide_that_budgets_bound_a_loop(seed):
    case = backwards_problem(seed)
    assert_exact(case, oc.solve(case.problem))


@pytest.mark.parametrize("first", [0, 100])
def test_a_slice_of_the_soak(first):
    for seed in range(first, first + 100):
        assert outcomes(seed) == ("certified", "certified"), seed


@pytest.mark.parametrize("polytope", ["layered", "box", "l1", "discounted", "goal", "long-run"])
@pytest.mark.parametrize("regulariser", ["rates", "complement"])
@pytest.mark.parametrize("has_factor", [False, True])
def test_the_last_engine_needs_no_quick_one_before_it(polytope, regulariser, has_factor, monkeypatch):
    monkeypatch.setattr(single, "route", lambda problem: route(problem)[-1:])
    monkeypatch.setattr(settings, "MOST_FACTOR_WORK", 1e9 if has_factor else -1)
    for seed in range(3):
        pool.idle_of_shape.cache_clear()
        case = backwards_problem(seed, polytope, regulariser, budgets=seed % 2, hostility=0)
        assert_exact(case, oc.solve(case.problem))
    pool.idle_of_shape.cache_clear()


@given(st.integers(0, 10**6), st.sampled_from(["layered", "discounted", "goal", "long-run"]), st.integers(0, 2))
def test_the_multipliers_satisfy_the_optimality_conditions(seed, kind, budgets):
    problem = backwards_problem(seed, kind, "shannon", budgets, hostility=0).problem
    polytope, solution = problem.polytope, oc.solve(problem)
    pair, successor, _, p = polytope.entries
    ahead = np.bincount(pair, p * solution.values[successor], solution.x.size).reshape(polytope.shape)
    weight = sum(term.weight for term in problem.regulariser.terms()) / problem.eta
    reduced = problem.loss + np.tensordot(solution.prices, polytope.costs, 1) + polytope.discount * ahead
    reduced -= solution.values[:, None] + (solution.gain or 0)
    used = polytope.support
    np.testing.assert_allclose(reduced[used], -weight * (np.log(solution.x[used]) + 1), atol=1e-7)


def test_policy_entropy_is_a_soft_bellman_equation():
    mdp, loss = random_model(22, masked=False)
    values, policies = np.zeros(0), []
    for layer, table in reversed(list(enumerate([*dense_tables(mdp), None]))):
        costs = loss[slice(*mdp.layout.offsets[layer : layer + 2])] + (0 if table is None else table @ values)
        values = -logsumexp(-3 * costs, axis=1) / 3
        policies.insert(0, np.exp(3 * (values[:, None] - costs)))
    x = oc.solve(oc.Problem(oc.Polytope(mdp), loss, oc.PolicyEntropy(), 3.0)).x
    assert relative_error(x, mdp.occupancy(np.vstack(policies))) < 1e-9


@pytest.mark.parametrize("offset", [1e9, 1e12])
def test_an_offset_does_not_move_an_entropy_problem(offset):
    mdp, loss = random_model(22, masked=False)
    tables, loss = dense_tables(mdp), np.round(loss * 256) / 256
    box = oc.ConfidenceSet([t - 0.1 for t in tables], [t + 0.1 for t in tables], mdp.initial)
    assert (
        relative_error(oc.solve(oc.EntropyProblem(box, loss + offset)).x, oc.solve(oc.EntropyProblem(box, loss)).x)
        < 1e-9
    )


@each_combination
def test_a_leader_follows_its_sum_and_its_copies_follow_it(polytope, regulariser):
    problem = backwards_problem(3, polytope, regulariser, budgets=int(regulariser == "sum"), hostility=0).problem
    leader, restored = (oc.Leader(problem.polytope, problem.regulariser, problem.eta) for _ in range(2))
    leader.add(problem.loss)
    restored.restore(leader.state())
    twins, rng = (
        [restored, copy.copy(leader), pickle.loads(pickle.dumps(leader)) if regulariser != "own" else leader],
        np.random.default_rng(0),
    )
    for _ in range(3):
        loss = 0.2 * rng.random(problem.loss.shape)
        for each in {leader, *twins}:
            each.add(loss)
        assert all(np.array_equal(twin.x, leader.x) for twin in twins)
        assert distance(leader.x, oc.solve(leader.problem).x) < 1e-9


@pytest.mark.parametrize("kind", ["box", "l1", "discounted", "long-run"])
@pytest.mark.parametrize("budgets", [0, 2])
def test_a_mirror_step_starts_from_the_last_x_whatever_binds(kind, budgets):
    problem = backwards_problem(4, kind, "log-barrier", budgets, hostility=0).problem
    polytope, rng = problem.polytope, np.random.default_rng(0)
    leader = oc.Leader(polytope, oc.LogBarrier())
    for eta in (0.5, 2.0, 1 + rng.random(polytope.shape), 1 + rng.random(polytope.shape)):
        slopes = -np.divide(1, leader.x, out=np.zeros(polytope.shape), where=polytope.support)
        np.testing.assert_allclose(leader.slopes, slopes, rtol=1e-8)
        loss = 3 * rng.normal(size=polytope.shape)
        leader.step(loss, eta)
        assert distance(leader.x, oc.solve(oc.Problem(polytope, loss - slopes / eta, oc.LogBarrier(), eta)).x) < 1e-8


@pytest.mark.parametrize("name", ["box", "l1", "transitions", "policy-entropy"])
def test_a_solve_owes_nothing_to_the_one_before_it(name):
    problems = [Variant(name, 3, 4, 2).first(seed) for seed in range(4)]
    problems = [oc.Problem(each.polytope, each.loss, each.regulariser, 9.0**at) for at, each in enumerate(problems)]
    solutions = [oc.solve(problem) for problem in problems * 2]
    for problem, solution in zip(problems * 2, solutions, strict=True):
        pool.idle_of_shape.cache_clear()
        fresh = oc.solve(problem)
        assert np.array_equal(solution.x, fresh.x)
        assert np.array_equal(solution.values, fresh.values)
        assert solution.iterations == fresh.iterations


BANDIT = oc.Polytope(oc.LayeredMDP([], n_actions=3))
LOOP = oc.StationaryMDP(np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]]), initial=[1, 0])


@pytest.mark.parametrize(
    ("costs", "budgets", "cause"),
    [
        ([[[2, 3, 4]]], [1.5], "budget 0, of 1.5: the least that one can spend is 2"),
        ([[[2, 3, 4]]], [2], "leaves no interior"),
        ([[[0, 1, 1]], [[1, 0, 1]]], [0.4, 0.4], "no policy meets all the budgets"),
        ([[[0, 1, 1]], [[1, 0, 1]]], [0.5, 0.5], "no interior"),
    ],
)
@pytest.mark.parametrize("regulariser", [oc.Tsallis(2), oc.Shannon(), oc.PolicyEntropy()], ids=repr)
def test_impossible_budgets_are_explained(costs, budgets, cause, regulariser):
    with pytest.raises(ValueError, match=cause):
        oc.solve(oc.Problem(BANDIT.subject_to(costs, budgets), [[3, 2, 1]], regulariser, 1.0))


def test_repeated_and_empty_budgets_change_nothing():
    def solve(costs, budgets):
        return oc.solve(oc.Problem(BANDIT.subject_to(costs, budgets), [[3, 2, 1]], oc.Tsallis(2), 1.0)).x

    cost = [[0, 1, 2]]
    once = solve(cost, 0.5)
    assert np.vdot(once, cost) == pytest.approx(0.5, abs=1e-11)
    assert relative_error(solve([cost, cost, cost, [[1, 1, 1]], [[0, 0, 0]]], [0.7, 0.5, 0.5, 1, 0]), once) < 1e-9


@pytest.mark.parametrize(
    ("regulariser", "loss"), [(oc.Tsallis(2), 0), (oc.LogBarrier(), -1), (oc.PolicyEntropy(), -0.1)]
)
def test_going_round_for_ever_is_explained(regulariser, loss):
    with pytest.raises(ValueError, match="no lower bound: from state 0"):
        oc.solve(oc.Problem(oc.Polytope(LOOP, goal=[1]), [[loss, 1], [0, 0]], regulariser, 1.0))


def test_the_entropy_or_a_budget_bounds_a_loop_that_pays():
    polytope, loss = oc.Polytope(LOOP, goal=[1]), [[-3, 1], [0, 0]]
    assert oc.solve(oc.Problem(polytope, loss, oc.Shannon(), 1.0)).x[0] == pytest.approx([np.exp(2), 1], rel=1e-9)
    limited = polytope.subject_to([[1, 0], [0, 0]], 7)
    assert oc.solve(oc.Problem(limited, loss, oc.Tsallis(2), 1.0)).x[0] == pytest.approx([7, 1], rel=1e-9)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: oc.Problem(BANDIT, None, oc.Complement(oc.Tsallis(2)), 1), "nothing keeps every x positive"),
        (lambda: oc.Problem(oc.Polytope(LOOP), None, oc.OnTransitions(oc.Shannon()), 1), "needs a layered model"),
        (lambda: oc.Problem(BANDIT, None, oc.Shannon(), 1, []), "needs a regulariser on transitions"),
        (lambda: oc.Problem(BANDIT, None, oc.Shannon(), [[1, 0, 1]]), "eta is 0.0 at state 0, action 1"),
        (lambda: oc.Problem(BANDIT, None, np.ones((2, 3)) * oc.Shannon(), 1), "shape"),
        (lambda: oc.Complement(oc.PolicyEntropy()), "function of one number"),
        (lambda: oc.Polytope(LOOP, discount=0.9, goal=[1]), "a discount or a goal"),
        (lambda: oc.Polytope(LOOP, discount=1), "below 1"),
        (lambda: oc.Polytope(oc.StationaryMDP(LOOP.transitions), goal=[0]), "from state 1"),
        (lambda: oc.L1Set([np.ones((1, 2, 1))], -0.1), "radius is -0.1"),
        (lambda: BANDIT.subject_to([[1, 2, 3]], [1, 2]), r"\(K, S, A\)"),
    ],
)
def test_what_makes_no_sense_is_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
