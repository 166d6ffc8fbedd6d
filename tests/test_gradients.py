import collections

import gymnasium
import numpy as np
import pytest
from backwards import backwards_problem
from drawing import COMBINATIONS, CubeRoot
from gradient_soak import draw_case, families, gymnasium_models, move_of_transitions, outcomes
from structured_problems import chain_of, inventory, maze, tree
from support import random_tables

import occupancy as oc
from occupancy.solvers import settings
from occupancy.solvers.general.engine import GeneralEngine
from occupancy.solvers.newton.engine import DualNewton
from occupancy.solvers.primal_dual.engine import PrimalDualNewton

STEP = 1e-4


def difference(build, weights):
    """Of <weights, x> along one parameter, by the five-point rule."""
    values = [np.vdot(weights, oc.solve(build(k * STEP)).x) for k in (-2, -1, 1, 2)]
    return np.dot([1, -8, 8, -1], values) / (12 * STEP)


def changed(problem, **changes):
    own = {name: getattr(problem, name) for name in ("polytope", "loss", "regulariser", "eta")}
    return oc.Problem(**own | {"transition_loss": problem.entry_loss} | changes)


@pytest.mark.parametrize(("polytope", "regulariser"), [pair for pair in COMBINATIONS if pair[1] != "policy-entropy"])
def test_loss_rate_and_budgets_match_differences(polytope, regulariser):
    rng = np.random.default_rng(5)
    problem = backwards_problem(5, polytope, regulariser, 0, hostility=0, ties="none").problem
    weights, along, cost = rng.normal(size=(3, *problem.loss.shape))
    problem = changed(problem, loss=problem.loss + 0.02 * np.abs(along))
    spent = [np.vdot(cost, oc.solve(changed(problem, loss=problem.loss + price * cost)).x) for price in (0, 0.02)]
    has_choice = spent[0] - spent[1] > 1e-3
    limited = problem.polytope.subject_to([cost, np.abs(cost)], [spent[1] if has_choice else 1e3, 1e6])
    problem = changed(problem, polytope=limited)
    found, rates = oc.gradients(problem, oc.solve(problem), weights), problem.eta * rng.random(np.shape(problem.eta))

    def with_budget(step):
        return changed(problem, polytope=limited.unconstrained.subject_to(limited.costs, limited.budgets + step))

    expected = [
        difference(lambda step: changed(problem, loss=problem.loss + step * along), weights),
        difference(lambda step: changed(problem, eta=problem.eta + step * rates), weights),
        difference(with_budget, weights),
    ]
    ours = [np.vdot(found.loss, along), np.vdot(found.eta, rates), found.budgets.sum()]
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-6)
    assert (found.budgets != 0).tolist() == [has_choice, False]


MODELS = {
    "layered": lambda P: oc.Polytope(oc.LayeredMDP(P)),
    "discounted": lambda P: oc.Polytope(oc.StationaryMDP(P[0]), discount=0.9),
    "goal": lambda P: oc.Polytope(oc.StationaryMDP(P[0]), goal=[3]),
    "long-run": lambda P: oc.Polytope(oc.StationaryMDP(P[0])),
    "l1": lambda P: oc.Polytope(oc.L1Set(P, 0.15)),
    "box": lambda P: oc.Polytope(oc.ConfidenceSet([t - 0.03 for t in P], [t + 0.04 for t in P])),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("on_transitions", [False, True])
def test_transitions_match_differences(kind, on_transitions):
    rng = np.random.default_rng(2)
    tables = [0.7 * table + 0.075 for table in random_tables(rng, [4, 4, 4], 2)]
    moves = [move - move.mean(axis=2, keepdims=True) for move in rng.normal(size=(2, 4, 2, 4))]
    polytope = MODELS[kind](tables)
    regulariser = oc.Tsallis(1.5) + oc.Complement(oc.Tsallis(2))
    if on_transitions:
        regulariser = oc.OnTransitions(oc.Tsallis(2)) if polytope.is_layered else oc.PolicyEntropy()
    weights, loss = rng.normal(size=polytope.shape), 1 + rng.random(polytope.shape)

    def build(step):
        return oc.Problem(
            MODELS[kind]([t + step * m for t, m in zip(tables, moves, strict=True)]), loss, regulariser, 2
        )

    found = oc.gradients(build(0), oc.solve(build(0)), weights).transitions
    ours = np.sum(np.multiply(found, moves if polytope.is_layered else moves[0]))
    assert ours == pytest.approx(difference(build, weights), rel=1e-6, abs=1e-6)


def test_a_softmax_has_its_closed_form_even_from_a_wrong_solution():
    loss, weights = np.array([[0.0, 1.0, 30.0]]), np.array([[1.0, -2.0, 5.0]])
    problem = oc.Problem(oc.Polytope(oc.LayeredMDP([], n_actions=3)), loss, oc.Shannon(), 2.0)
    x, found = np.exp(-2 * loss) / np.exp(-2 * loss).sum(), oc.gradients(problem, np.ones((1, 3)), weights)
    np.testing.assert_allclose(found.loss, -2 * x * (weights - np.vdot(x, weights)), rtol=1e-8)
    assert found.eta == pytest.approx(np.vdot(found.loss, loss) / 2)


def along_a_loss(problem):
    """The derivative of a random <w, x> along a random loss, by `gradients` and by differences."""
    weights, along = np.random.default_rng(0).standard_normal((2, *problem.loss.shape))
    expected = difference(lambda step: changed(problem, loss=problem.loss + step * along / 100), weights) * 100
    return np.vdot(oc.gradients(problem, oc.solve(problem), weights).loss, along), expected


def test_the_long_run_on_a_grid_too_large_for_a_dense_inverse():
    row, column = np.divmod(np.arange(81), 9)
    to = [np.clip(row + i, 0, 8) * 9 + np.clip(column + j, 0, 8) for i, j in ((0, 1), (1, 0), (0, -1), (-1, 0))]
    grid = chain_of([[(to[a], 0.8), (to[a - 1], 0.1), (to[a - 3], 0.1)] for a in range(4)], 0)
    loss = np.outer(np.arange(81) < 80, np.ones(4))
    ours, expected = along_a_loss(oc.Problem(oc.Polytope(grid), loss, oc.Shannon(), 10))
    assert ours == pytest.approx(expected, rel=1e-6)
    assert ours == pytest.approx(-3.3554, abs=1e-4)


def test_values_that_symmetry_ties_over_a_box():
    env = oc.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"))
    rows = env.mdp.transitions.toarray().reshape(65, 4, 65)
    width = (0.1 * np.sqrt(rows) + 0.01) * (rows > 0)
    box = oc.ConfidenceSet([rows - width] * 3, [rows + width] * 3, env.mdp.initial)
    ours, expected = along_a_loss(oc.Problem(box, np.tile(env.mean_loss, (4, 1)), oc.Tsallis(2), 1))
    assert ours == pytest.approx(expected, rel=1e-6)
    assert ours == pytest.approx(-0.14018, abs=1e-5)


@pytest.mark.parametrize("discount", [0.999, 1 - 1e-5, 1 - 1e-6])
def test_the_rate_under_a_discount_near_1(discount):
    rng = np.random.default_rng(1)
    chain, loss, _ = inventory(rng, 21)
    problem = oc.Problem(oc.Polytope(chain, discount=discount), loss, oc.PolicyEntropy(), 1)
    weights = rng.normal(size=loss.shape)
    expected = difference(lambda step: changed(problem, eta=1 + step), weights)
    assert oc.gradients(problem, oc.solve(problem), weights).eta == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_the_rate_under_budgets_whose_prices_are_large(seed):
    rng = np.random.default_rng(seed)
    chain, loss, _ = tree(rng, 40)
    problem = oc.Problem(oc.Polytope(chain, discount=1 - 1e-6), loss, CubeRoot(), 2)
    weights, cost = rng.normal(size=loss.shape), rng.random(loss.shape)
    limited = problem.polytope.subject_to(cost, 0.98 * np.vdot(cost, oc.solve(problem).x))
    problem = changed(problem, polytope=limited)
    expected = difference(lambda step: changed(problem, eta=2 + 100 * step), weights) / 100
    assert oc.gradients(problem, oc.solve(problem), weights).eta == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", [0, 2, 3])  # under seed 1 the derivative is 0
def test_the_rate_where_nearly_all_the_mass_has_no_loss(seed):
    env = oc.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    problem = oc.Problem(oc.Polytope(env.mdp, discount=1 - 1e-6), env.mean_loss, oc.PolicyEntropy(), 1)
    weights, cost = np.random.default_rng(seed).random((2, *problem.loss.shape))
    limited = problem.polytope.subject_to(cost, 0.9 * np.vdot(cost, oc.solve(problem).x))
    problem = changed(problem, polytope=limited)
    expected = difference(lambda step: changed(problem, eta=1 + 1000 * step), weights) / 1000
    assert oc.gradients(problem, oc.solve(problem), weights).eta == pytest.approx(expected, rel=1e-5)


def balls_around(chain, horizon, radius):
    rows = chain.transitions.toarray().reshape(*chain.layout.shape, -1)
    return oc.Polytope(oc.L1Set([rows] * (horizon - 1), radius, chain.initial))


def test_parting_ties_leaves_no_bias_in_a_small_derivative():
    env = oc.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    loss = np.tile(env.mean_loss, (4, 1))
    problem = oc.Problem(balls_around(env.mdp, 4, 0.1), loss, oc.LogBarrier(), 0.1)
    weights = np.random.default_rng(0).normal(size=loss.shape)
    expected = difference(lambda step: changed(problem, eta=0.1 + 100 * step), weights) / 100
    assert oc.gradients(problem, oc.solve(problem), weights).eta == pytest.approx(expected, rel=1e-6)


def test_parting_ties_moves_no_mass_where_a_complement_is_nearly_empty():
    env = oc.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    loss = np.tile(env.mean_loss, (4, 1)) - [0.3, 0, 0, 0]
    problem = oc.Problem(balls_around(env.mdp, 4, 0.1), loss, oc.Shannon() + oc.Complement(oc.Shannon()), 300.0)
    weights, along = np.random.default_rng(0).normal(size=(2, *loss.shape))
    expected = difference(lambda step: changed(problem, loss=loss + step * along / 300), weights)
    found = oc.gradients(problem, oc.solve(problem), weights).loss
    assert np.vdot(found, along / 300) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_of_many_minimisers_the_one_that_solve_returns_is_differentiated(seed):
    """Under `PolicyEntropy` alone, a ball may send its mass to any of the states whose values tie."""
    rng = np.random.default_rng(seed)
    polytope = balls_around(maze(rng, 9)[0], 4, 0.3)
    problem = oc.Problem(polytope, np.tile(rng.random(4), (36, 1)), oc.PolicyEntropy(), 1.5)
    weights, (along, moved) = rng.normal(size=polytope.shape), move_of_transitions(rng, polytope)
    found = oc.gradients(problem, oc.solve(problem), weights)
    expected = [
        difference(lambda step: changed(problem, eta=1.5 + step), weights),
        difference(lambda step: changed(problem, polytope=moved(step)), weights),
    ]
    np.testing.assert_allclose([found.eta, found.entries @ along], expected, rtol=1e-6)


def give_up_in_responses(monkeypatch, kind, patience):
    """The engine finds its solution as usual. Then it has no factor, and only so many iterations in a linear solve."""
    respond = kind.respond

    def impatient(engine, x, loss):
        if kind is not GeneralEngine:
            engine.system.patience = patience
            return respond(engine, x, loss)
        with monkeypatch.context() as patch:
            patch.setattr(settings, "MOST_FACTOR_WORK", -1)
            patch.setattr(settings, "PATIENCE_BEFORE_FACTOR", patience)
            patch.setattr(settings, "PATIENCE_WITHOUT_FACTOR", patience)
            engine._choose_linear_algebra()
            engine.chain.factorise(False)
            return respond(engine, x, loss)

    monkeypatch.setattr(kind, "respond", impatient)
    monkeypatch.setattr(kind, "idle", staticmethod(lambda problem: []))  # so that no other test gets such an engine


def large_problem(kind):
    if kind == "layered":
        polytope = oc.Polytope(oc.make("random", 6, width=120, successors=2, seed=0).mdp)
    else:
        polytope = oc.Polytope(maze(np.random.default_rng(0), 400)[0], discount=None if kind == "long-run" else 0.95)
    loss, cost = np.random.default_rng(1).random((2, *polytope.shape))
    problem = oc.Problem(polytope, loss, oc.PolicyEntropy() if kind == "policy" else oc.Tsallis(2), 1)
    if kind == "budget":
        return changed(problem, polytope=polytope.subject_to(cost, 0.99 * np.vdot(cost, oc.solve(problem).x)))
    return problem


@pytest.mark.parametrize("patience", [0, 2])
@pytest.mark.parametrize("kind", ["layered", "long-run", "discounted", "policy", "budget"])
def test_a_linear_solve_that_gives_up_is_handed_on_or_raises(kind, patience, monkeypatch):
    problem = large_problem(kind)
    solution, weights = oc.solve(problem), np.random.default_rng(2).normal(size=problem.loss.shape)
    expected = oc.gradients(problem, solution, weights).loss
    give_up_in_responses(monkeypatch, DualNewton, patience)
    give_up_in_responses(monkeypatch, PrimalDualNewton, patience)
    found = oc.gradients(problem, solution, weights).loss
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7 * np.abs(expected).max())
    give_up_in_responses(monkeypatch, GeneralEngine, patience)
    with pytest.raises(oc.SolverError, match="equations of the gradient"):
        oc.gradients(problem, solution, weights)


def test_a_slice_of_the_soak():
    sources = families(most_states=80) | gymnasium_models(["FrozenLake-v1", "CliffWalking-v1"])
    found = (outcomes(draw_case(seed, sources)).values() for seed in range(50))
    counts = collections.Counter(outcome for own in found for outcome, _ in own)
    assert set(counts) <= {"right", "not judged", "not solved"}  # some objectives have no lower bound
    assert counts["right"] >= 100
