"""Planning without a horizon."""

from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from chains import all_policies, closure, exact_optimum, exact_values, penalised, random_chain
from hypothesis import given, settings
from hypothesis import strategies as st
from planning import differences, grid, with_traps
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import spsolve

import occupancy as oc
from occupancy import evaluate, plan
from occupancy.planning.stationary import systems

seeds = st.integers(0, 10**6)
# So near to 1 that (1 - discount) * V is the gain, and V - gain / (1 - discount) the bias, to all digits.
NEARLY_ONE = 1 - Fraction(1, 2**400)


def assert_close(values, exact):
    np.testing.assert_allclose(np.array(values, float), np.array(exact, float), rtol=1e-10, atol=1e-12)


@given(seeds, st.booleans(), st.sampled_from([0, 0.5, 0.99, 1 - 1e-12]))
@settings(max_examples=100)
def test_discounted_values_agree_with_exact_arithmetic(seed, has_penalties, discount):
    chain, P, loss = random_chain(seed, 8)
    loss = penalised(loss, seed) if has_penalties else loss
    best, exact = plan(chain, loss, discount=discount), exact_optimum(chain, P, loss, Fraction(discount))
    assert_close(best.state_values, exact)
    assert_close(exact_values(P, loss, best.policy.argmax(axis=1), Fraction(discount)), exact)
    assert_close(best.action_values, np.where(chain.available, loss + discount * P @ best.state_values, np.inf))


@given(seeds, st.booleans())
@settings(max_examples=100)
def test_gains_agree_with_exact_arithmetic(seed, has_penalties):
    chain, P, loss = random_chain(seed, 7)
    loss = penalised(loss, seed) if has_penalties else loss
    best, exact = plan(chain, loss), exact_optimum(chain, P, loss, NEARLY_ONE) * (1 - NEARLY_ONE)
    assert_close(best.state_values, exact)
    own = exact_values(P, loss, best.policy.argmax(axis=1), NEARLY_ONE)
    assert_close(own * (1 - NEARLY_ONE), exact)
    assert best.value == oc.optimal_gain(chain, loss) == pytest.approx(evaluate(chain, best.policy, loss), abs=1e-12)
    if not has_penalties:
        nearer = 1 - (1 - NEARLY_ONE) / 2
        np.testing.assert_allclose(
            best.bias, np.array(2 * own - exact_values(P, loss, best.policy.argmax(axis=1), nearer), float), 1e-9, 1e-9
        )


@given(seeds, st.booleans())
@settings(max_examples=100)
def test_totals_until_a_goal_agree_with_enumeration(seed, has_penalties):
    chain, P, loss = random_chain(seed, 5, 2)
    loss = np.abs(penalised(loss, seed) if has_penalties else loss)
    states, goal = np.arange(len(P)), np.arange(len(P)) == seed % len(P)

    def totals(actions):
        reach = closure(P[states, actions] * ~goal[:, None])
        is_sure = ~reach[:, ~reach[:, goal].any(axis=1)].any(axis=1)
        return np.where(is_sure, exact_values(P, loss, actions, 1, goal | ~is_sure).astype(float), np.inf)

    exact = np.min([totals(actions) for actions in all_policies(chain)], axis=0)
    if exact[0] == np.inf:
        with pytest.raises(ValueError, match=r"goal .*from state 0"):
            plan(chain, loss, goal=goal)
        return
    best = plan(chain, loss, goal=np.flatnonzero(goal))
    assert_close(best.state_values, exact)
    assert_close(totals(best.policy.argmax(axis=1)), exact)


def scattered(seed, S, A=3, successors=3):
    """A random model that mixes fast, with every state in reach of every other."""
    rng, rows = np.random.default_rng(seed), np.arange(S * A).repeat(successors)
    columns = rng.integers(S, size=len(rows))
    columns[::successors] = (rows[::successors] // A + 1) % S
    P = sparse.csr_array((rng.dirichlet(np.ones(successors), S * A).ravel(), (rows, columns)), (S * A, S))
    return oc.StationaryMDP(P), P, rng.random((S, A))


@pytest.mark.parametrize(("S", "successors"), [(300, 3), (41, 30), (50, 2000)])
def test_discounted_values_agree_with_quantecon(S, successors):
    chain, P, loss = scattered(0, S, successors=successors)
    peer = DiscreteDP(-loss.ravel(), sparse.csr_matrix(P), 0.97, *np.divmod(np.arange(loss.size), 3)).solve("pi")
    np.testing.assert_allclose(plan(chain, loss, discount=0.97).state_values, -peer.v, rtol=1e-12)


@pytest.mark.parametrize("may_eliminate", [True, False])
def test_both_linear_solvers_agree_with_the_linear_programs(may_eliminate, monkeypatch):
    if not may_eliminate:
        monkeypatch.setattr(systems.Elimination, "finish", lambda *_: False)
    chain, P, loss = scattered(1, 150)
    flows, forbidden = (
        (sparse.kron(sparse.eye(150), np.ones((3, 1))) - P).T.tocsr(),
        loss > np.maximum(0.7, loss[:, :1]),
    )
    bounds, heavy = [(0, 0 if each else None) for each in forbidden.ravel()], np.where(forbidden, 1e30, loss)
    program = linprog(loss.ravel(), None, None, sparse.vstack([flows, np.ones(450)]), np.eye(151)[-1], bounds)
    assert plan(chain, heavy).value == pytest.approx(program.fun, rel=1e-10)
    program = linprog(loss.ravel()[3:], None, None, flows[1:, 3:], chain.initial[1:], bounds[3:])
    assert plan(chain, heavy, goal=[0]).value == pytest.approx(program.fun, rel=1e-10)


@pytest.mark.parametrize("share", [0, 0.4])
def test_a_multichain_model_agrees_with_the_linear_programs(share):
    env = with_traps(100, 0)
    assert len(set(plan(env.mdp, env.mean_loss).state_values)) > 2
    assert max(differences(env, np.random.default_rng(0).random((100, 3)) < [0, share, share])) < 1e-9


@pytest.mark.parametrize("discount", [0.9, 0.999, 1])
@pytest.mark.parametrize("losses", ["cells", "ties", "penalties", "reward at the goal"])
def test_values_on_a_large_grid_solve_the_bellman_equation(discount, losses):
    env, rng = grid(70, 0), np.random.default_rng(0)
    goal, moves = np.arange(4900) == 1234, env.mdp.transitions
    loss = {
        "cells": env.mean_loss,
        "ties": np.ones((4900, 4)),
        "penalties": np.where(rng.random((4900, 4)) < [0.1, 0, 0.1, 0], 1e30, env.mean_loss),
        "reward at the goal": -(moves @ goal).reshape(-1, 4),
    }[losses]
    best = plan(env.mdp, loss, discount=discount, goal=goal)
    pairs, goes_on = np.flatnonzero(best.policy), sparse.diags_array(1.0 * ~goal)
    exact = spsolve(sparse.eye_array(4900) - discount * goes_on @ moves[pairs], loss.ravel()[pairs] * ~goal)
    assert_close(best.state_values, exact)
    assert_close((loss + discount * (moves @ exact).reshape(-1, 4)).min(axis=1) * ~goal, exact)


def test_a_loss_near_the_largest_float_is_paid_once():
    chain = oc.StationaryMDP(np.eye(3)[[[1, 1], [1, 2], [2, 2]]])
    best = plan(chain, [[1e307, 1e307], [1, 2], [0, 0]], discount=0.99)
    assert best.state_values.tolist() == [1e307, 2, 0]


def test_a_better_action_is_found_at_the_bottom_of_a_deep_well():
    """State 0 can stay at a gain of -0.5. The others drift to the far end, from which the way back takes 8 ** 60."""
    river = oc.make("riverswim", states=60).mdp.transitions.toarray().reshape(60, 2, 60)
    river[1:, 0] = river[1:, 1]
    loss = np.zeros((60, 2))
    loss[0, 0], loss[2, 0], loss[-1, 1] = -0.5, -0.9, -0.8
    assert plan(oc.StationaryMDP(river), loss).value == pytest.approx(-0.8 * 7 / 8, rel=1e-12)


@pytest.mark.parametrize("seed", [1, 8])
def test_the_best_stretch_of_a_river_is_found_beyond_many_penalties(seed):
    """A recurrent class swims up to some state and turns back there, so each gain has a closed form."""
    chain, rng = oc.make("riverswim", states=400).mdp, np.random.default_rng(seed)
    loss, swimming = 1 + rng.random((400, 2)) + 1e30 * (rng.random((400, 2)) < 0.05), chain.transitions[1::2]
    up, down, gains = swimming.diagonal(1), np.append(0, swimming.diagonal(-1)), [loss[0, 0]]
    steps = total = 0
    for state in range(399):
        steps, total = (1 + down[state] * steps) / up[state], (loss[state, 1] + down[state] * total) / up[state]
        gains.append((total + loss[state + 1, 0]) / (steps + 1))
    assert plan(chain, loss).value == pytest.approx(min(gains), rel=1e-12)


def test_a_penalty_on_a_forbidden_action_changes_nothing():
    chain = oc.StationaryMDP([[[0.9, 0.1]] * 2, [[0.3, 0.7]] * 2])
    env = oc.Environment(chain, [[0, 1e12], [2, 1e12]])
    assert oc.optimal_gain(chain, env.mean_loss) == env.simulator().gain == pytest.approx(0.5, rel=1e-14)


def test_a_better_cycle_is_found_behind_a_penalty():
    """State 0 holds the cheapest pair and a gain of 1. States 2 and 3 reach it only by paying."""
    successors = [[1, 2], [0, 0], [0, 3], [0, 2]]
    best = plan(oc.StationaryMDP(np.eye(4)[successors]), [[0, 5], [2, 2], [1e30, 0.5], [1.7e30, 0.25]])
    assert best.state_values.tolist() == [0.375] * 4
    assert best.policy.argmax(axis=1).tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("swap", [1e-5, 1e-13, 1e-60])
def test_slow_mixing(swap):
    chain = oc.StationaryMDP([[[1 - swap, swap]], [[swap, 1 - swap]]], initial=[1, 0])
    assert plan(chain, [[0], [1]]).state_values == pytest.approx([0.5, 0.5], rel=1e-14)
    assert plan(chain, [[1], [1]], goal=[1]).value == pytest.approx(1 / swap, rel=1e-14)


def test_a_small_saving_counts_in_a_cluster_that_is_rarely_left():
    P = np.zeros((3, 2, 3))
    P[0, :], P[1, :], P[2, 0], P[2, 1] = [1 - 1e-12, 1e-12, 0], [2e-12, 0, 1 - 2e-12], [0, 0.5, 0.5], [0, 1, 0]
    chain, loss = oc.StationaryMDP(P), np.array([[0, 0], [1, 1], [1, 1.25 - 1e-6]])
    assert_close(plan(chain, loss).state_values, exact_optimum(chain, P, loss, NEARLY_ONE) * (1 - NEARLY_ONE))


def test_each_state_has_its_own_gain_and_regret_is_against_the_starts():
    env = oc.Environment(oc.StationaryMDP(np.eye(2)[:, None], initial=[0.5, 0.5]), [[1], [3]])
    assert (plan(env.mdp, env.mean_loss).state_values.tolist(), env.gains) == ([1, 3], (2, 2))
    for simulator in map(env.simulator, range(4)):
        simulator.step(0)
        assert simulator.regret == 0


def test_a_gambler_wins_as_the_closed_form_says():
    size, states = 2000, np.arange(1, 1999)
    P = sparse.lil_array((2 * size, size))
    P[np.arange(2 * size), np.arange(size).repeat(2)] = 1
    P[2 * states, states], P[2 * states, states + 1], P[2 * states, states - 1] = 0, 0.5, 0.5
    loss = -np.eye(1, size, size - 1).T.repeat(2, axis=1)
    assert_close(plan(oc.StationaryMDP(P), loss).state_values, -np.arange(size) / (size - 1))


def test_a_long_river():
    env = oc.make("riverswim", states=6000)
    assert env.gains[0] == pytest.approx(-0.875, rel=1e-12)
    loss = env.mean_loss.copy()
    loss[1, 1] = -1.1  # the cheapest pair now misleads the first policy
    assert plan(env.mdp, loss).value == pytest.approx(-0.875, rel=1e-12)
    loss[1, 1], loss[-1, 1] = 0, -0.001
    assert plan(env.mdp, loss).value == -0.005


def test_a_free_loop_is_no_way_to_the_goal():
    env = oc.from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False))
    best = plan(env.mdp, env.mean_loss, goal=env.goal)
    assert best.value == evaluate(env.mdp, best.policy, env.mean_loss, goal=env.goal) == -1
    slippery = oc.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    assert plan(slippery.mdp, slippery.mean_loss, goal=slippery.goal).value == pytest.approx(-14 / 17, rel=1e-14)


def test_a_goal_out_of_reach_and_a_loss_without_a_bound_name_a_state():
    chain = oc.StationaryMDP([[[0, 0.5, 0.5], [1, 0, 0]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2], initial=[1, 0, 0])
    with pytest.raises(ValueError, match=r"no policy is sure .* from state 0.* at all from state 2"):
        plan(chain, np.ones((3, 2)), goal=[1])
    with pytest.raises(ValueError, match=r"no lower bound: .* state 0"):
        plan(chain, [[1, -1e-9], [0, 0], [0, 0]], goal=[1, 2])
    assert plan(chain, [[1, 0], [7, 7], [7, 7]], goal=[1, 2]).state_values.tolist() == [1, 0, 0]
    assert plan(chain, [[1, 9], [7, 7], [4, 4]], goal=[1], discount=0.5).state_values.tolist() == [3, 0, 8]
    for options, message in (({"goal": [3]}, "goal holds 3"), ({"discount": 1}, "needs a goal")):
        with pytest.raises(ValueError, match=message):
            plan(chain, np.ones((3, 2)), **options)
    with pytest.raises(ValueError, match="unroll"):
        plan(chain.unroll(1), np.ones((3, 2)), discount=0.5)


def test_taxi_restarts_and_has_the_regret_of_its_restarts():
    env = oc.from_gymnasium(gymnasium.make("Taxi-v4"))
    steps = plan(env.mdp, np.ones(env.mean_loss.shape), goal=env.goal).value
    assert env.gains[0] == pytest.approx(-7.93 / steps)
    assert env.gains[1] > 3.5


@pytest.mark.parametrize("loss", [0.0, 0.3])
def test_equal_losses_leave_no_regret(loss):
    env = oc.Environment(scattered(2, 20)[0], np.full((20, 3), loss))
    assert env.gains == (loss, loss)
    assert (env.loss_range, env.sigma(2)) == ((loss, loss), pytest.approx(loss))


@pytest.mark.parametrize("loss", [0.0, -2.0])
def test_learners_take_the_range_and_sigma_of_equal_losses(loss):
    env = oc.Environment(oc.make("random").mdp, np.full((12, 3), loss))
    for learner in (oc.QLearning(env.mdp.layout, env.loss_range), oc.HTFTRLOM(env.mdp, 2, env.sigma(2))):
        assert oc.run(learner, env, 20).regret[-1] == pytest.approx(0, abs=1e-12)
