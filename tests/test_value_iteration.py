import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from support import random_tables

import occupancy as oc


def model(seed, states=None):
    """A random communicating model."""
    rng = np.random.default_rng(seed)
    S, A = states or int(rng.integers(1, 6)), int(rng.integers(1, 4))
    P = random_tables(rng, [S, S], A, rng.choice([0, 0.5, 1]) if states is None else 0.03)[0]
    P[:, 0] = (P[:, 0] + np.roll(np.eye(S), 1, axis=1)) / 2
    return P, rng.normal(size=(S, A))


def optimistic_program(P, radius, loss):
    """The least average loss over stationary flows q(s, a, s'), with e >= |q - P x|."""
    S, A, _ = P.shape
    pair_sum = sparse.kron(sparse.eye(S * A), np.ones((1, S)))
    deviation, each = sparse.eye(P.size) - sparse.diags(P.ravel()) @ pair_sum.T @ pair_sum, sparse.eye(P.size)
    limit = [-sparse.diags(radius.ravel()) @ (pair_sum.T @ pair_sum if radius.ndim == 3 else pair_sum)]
    limit.append(each if radius.ndim == 3 else pair_sum)
    below = sparse.bmat([[deviation, -each], [-deviation, -each], limit])
    balance = np.kron(np.eye(S), np.ones(A * S)) - np.tile(np.eye(S), S * A)
    equal = np.pad(np.vstack([balance, np.ones(P.size)]), ((0, 0), (0, P.size)))
    cost = np.pad(np.repeat(loss, S), (0, P.size))
    return linprog(cost, below, np.zeros(below.shape[0]), equal, np.append(np.zeros(S), 1)).fun


@given(st.integers(0, 10**6), st.sampled_from([0, 0.05, 0.5, 3]), st.booleans())
def test_the_gain_agrees_with_the_linear_program(seed, size, boxes):
    P, loss = model(seed)
    radius = size * np.random.default_rng(seed).random(P.shape if boxes else loss.shape)
    result = oc.extended_value_iteration(P, radius, loss, tol=1e-9)
    assert result.gain == pytest.approx(optimistic_program(P, radius, loss), abs=1e-6)


def test_sparse_rows_give_the_same_answer():
    P, loss = model(0, states=40)
    rows = sparse.csr_array(P.reshape(-1, 40))
    for radius, given_as in ((np.full(loss.shape, 0.1), 0.1), (0.3 * P, 0.3 * rows)):
        gain = oc.extended_value_iteration(rows, given_as, loss, 1e-9).gain
        assert gain == pytest.approx(optimistic_program(P, radius, loss), abs=1e-6)


@given(st.integers(0, 10**6))
def test_radius_zero_is_exact_planning(seed):
    P, loss = model(seed)
    result = oc.extended_value_iteration(P, 0, loss, tol=1e-10)
    action_values = loss + P @ result.bias
    np.testing.assert_allclose(action_values.min(axis=1), result.gain + result.bias, atol=1e-9)
    np.testing.assert_allclose((result.policy * action_values).sum(axis=1), action_values.min(axis=1), atol=1e-12)
    finite, best = (
        oc.extended_value_iteration(P, 0, loss, horizon=5),
        oc.plan(oc.StationaryMDP(P).unroll(5), np.tile(loss, (5, 1))),
    )
    np.testing.assert_allclose(finite.bias, best.state_values, atol=1e-12)
    assert finite.gain == pytest.approx(best.value / 5)


def test_a_finite_horizon_agrees_with_enumeration():
    P, loss = (np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.5, 0.5], [0.05, 0.95]]]), np.array([[1.0, 0.8], [0.1, 0.4]]))
    corners = [np.clip(P + [shift, -shift], 0, 1) for shift in (-0.1, 0.1)]  # noqa: RUF005
    values = np.zeros(2)
    for _ in range(4):
        values = np.min([loss + corner @ values for corner in corners], axis=(0, 2))
    for radius in (0.2, np.full(P.shape, 0.1)):
        np.testing.assert_allclose(oc.extended_value_iteration(P, radius, loss, horizon=4).bias[:2], values)


@pytest.mark.parametrize("period", [2, 7])
def test_a_cycle_ends(period):
    cycle, loss = np.roll(np.eye(period), 1, axis=1)[:, None], -np.eye(period)[:, :1]
    assert oc.extended_value_iteration(cycle, 0, loss).gain == pytest.approx(-1 / period, abs=1e-6)


def test_dense_rows_are_checked_and_renormalised():
    P, loss = np.random.default_rng(0).dirichlet(np.ones(9), (9, 2)), np.arange(18.0).reshape(9, 2)
    gains = [oc.extended_value_iteration(P * factor, 0.1, loss, 1e-12).gain for factor in (1, 1 - 3e-6)]
    assert gains[1] == pytest.approx(gains[0], abs=1e-11)
    for change in ([-1, 1], [np.nan, 0], [0.1, 0]):
        wrong = P.copy()
        wrong[4, 1, :2] += change
        with pytest.raises(ValueError, match="state 4, action 1"):
            oc.extended_value_iteration(wrong, 0.1, loss)


def test_the_cap_raises():
    with pytest.raises(oc.SolverError, match="starting state"):
        oc.extended_value_iteration(np.eye(2)[:, None], 0, [[0], [1]])
    river = oc.make("riverswim")
    with pytest.raises(oc.SolverError, match="3 sweeps"):
        oc.extended_value_iteration(river.mdp, 0, river.mean_loss, max_iter=3)


def test_an_untried_row_may_lead_anywhere():
    P = np.array([[[0, 0]], [[1, 0]]])
    assert oc.extended_value_iteration(P, 0.1, [[0], [1]]).gain == pytest.approx(0, abs=1e-6)
    with pytest.raises(ValueError, match=r"state 0, action 0.*sum to 0"):
        oc.extended_value_iteration(P, 0, [[0], [1]])
    with pytest.raises(ValueError, match=r"radius is -1\.0 at state 1"):
        oc.extended_value_iteration(P, [[1], [-1]], [[0], [1]])


@given(st.integers(0, 10**6))
def test_the_diameter_agrees_with_enumeration(seed):
    P, _ = model(seed)
    S, A, _ = P.shape
    longest = 0
    for target in range(S):
        away, best = np.arange(S) != target, np.full(S - 1, np.inf)
        for actions in itertools.product(range(A), repeat=S):
            chain = P[np.arange(S), actions][np.ix_(away, away)]
            if S > 1 and np.abs(np.linalg.eigvals(chain)).max() < 1 - 1e-12:
                best = np.minimum(best, np.linalg.solve(np.eye(S - 1) - chain, np.ones(S - 1)))
        longest = max(longest, best.max(initial=0))
    assert oc.diameter(oc.StationaryMDP(P)) == pytest.approx(longest)


def test_the_diameter_of_a_model_that_does_not_communicate():
    assert oc.diameter(oc.StationaryMDP([[[0, 1]], [[0, 1]]])) == np.inf
