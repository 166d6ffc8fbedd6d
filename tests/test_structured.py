"""Models with structure, on which a solver without a reason to converge stalls."""

import _thread
import itertools
import math
import pickle
import types
from contextlib import suppress
from pathlib import Path

import mpmath
import numpy as np
import pytest
from drawing import CubeRoot
from hard_problems import distance
from scipy.special import logsumexp
from structured_problems import NAMED_CAUSES, chain_of, outcome, structured_problem

import occupancy as oc
from occupancy.solvers.continuation import follow_path
from occupancy.solvers.engine import STALLED
from occupancy.solvers.general import descent
from occupancy.status import READY

SAVED = sorted((Path(__file__).parent / "problems").glob("*.npz"))


def river(n):
    env = oc.make("riverswim", states=n)
    return env.mdp, env.mean_loss


def queue(n):
    state = np.arange(n)
    longer, shorter = np.minimum(state + 1, n - 1), np.maximum(state - 1, 0)
    moves = [[(longer, 0.35 - 0.35 * m), (shorter, 0.65 * m), (state, 0.65 - 0.3 * m)] for m in (0.2, 0.4, 0.6)]
    return chain_of(moves, n // 2), state[:, None] / n + [0, 0.075, 0.3]


def ring(n):
    rng, state = np.random.default_rng(0), np.arange(n)
    targets = state + 1, state - 1, state + rng.integers(2, 10, n)
    return chain_of([[(target % n, 1.0)] for target in targets], 0), rng.integers(1, 10, (n, 3)) / 10


def grid(side):
    row, column = np.divmod(np.arange(side**2), side)
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    steps = [np.clip(row + i, 0, side - 1) * side + np.clip(column + j, 0, side - 1) for i, j in steps]
    moves = [[(steps[a], 0.8), (steps[a - 1], 0.1), (steps[a - 3], 0.1)] for a in range(4)]
    return chain_of(moves, 0), np.repeat(np.arange(side**2)[:, None] < side**2 - 1, 4, axis=1) * 1.0


@pytest.mark.parametrize(
    ("n", "regulariser", "objective", "steps"),
    [(15, oc.PolicyEntropy(), 37.187266792, 46.267077945), (120, oc.Tsallis(2), 128.535060501, 352.300480481)],
)
def test_a_river_is_swum_to_its_goal(n, regulariser, objective, steps):
    problem = oc.Problem(oc.Polytope(river(n)[0], goal=[n - 1]), np.ones((n, 2)), regulariser, 1.0)
    solution = oc.solve(problem)
    assert (solution.objective, solution.x.sum()) == pytest.approx((objective, steps), abs=1e-8)
    assert oc.certify(problem, solution, 1e-9)


@pytest.mark.parametrize(
    ("model", "size", "discount", "regulariser", "eta", "n_budgets"),
    [
        (river, 40, None, oc.PolicyEntropy(), 1.0, 0),
        (river, 300, 0.9, oc.Tsallis(2), 1.0, 0),
        (queue, 700, 0.99, oc.LogBarrier(), 1.0, 0),
        (grid, 10, 0.99, oc.Tsallis(2), 100.0, 20),
        (ring, 200, None, oc.Shannon(), 1e4, 5),
        (ring, 200, None, oc.Shannon(), 1e4, 0),
        (ring, 50, None, oc.Tsallis(1.05), 100.0, 0),
    ],
)
def test_long_chains_tied_cycles_and_many_budgets(model, size, discount, regulariser, eta, n_budgets):
    chain, loss = model(size)
    polytope = oc.Polytope(chain, discount=discount)
    if n_budgets:
        costs = np.random.default_rng(n_budgets).random((n_budgets, *loss.shape))
        inside = oc.solve(oc.Problem(polytope, loss, oc.Tsallis(2), 0.3 / loss.max())).x
        polytope = polytope.subject_to(costs, 1.01 * np.tensordot(costs, inside))
    problem = oc.Problem(polytope, loss, regulariser, eta)
    assert oc.certify(problem, oc.solve(problem), 1e-9)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_a_problem_that_once_failed(path):
    problem = oc.load(path, **({"regulariser": CubeRoot()} if path.stem.startswith("own") else {}))
    other = oc.Problem(problem.polytope, problem.loss * 1.1, problem.regulariser, problem.eta, problem.entry_loss)
    assert oc.certify(problem, oc.solve(problem), 1e-9)
    if path.stem.startswith(("kink", "overflow")):
        assert oc.certify(problem, oc.solve(problem, warm_start=oc.solve(other)), 1e-9)


def test_soft_policy_iteration_crosses_a_long_ring_in_a_few_steps():
    chain, loss = ring(5000)
    problem = oc.Problem(oc.Polytope(chain, goal=[2500]), loss + 1, oc.PolicyEntropy(), 10.0)
    solution = oc.solve(problem, max_iter=20)
    ahead = loss + 1 + (chain.transitions @ solution.values).reshape(loss.shape)
    backup = np.where(np.arange(5000) == 2500, 0, -logsumexp(-10 * ahead, axis=1) / 10)
    np.testing.assert_allclose(solution.values, backup, rtol=1e-12)


@pytest.mark.parametrize("regulariser", [oc.PolicyEntropy(), CubeRoot()], ids=["policy", "pairs"])
@pytest.mark.parametrize("seed", range(3))
def test_a_nearly_acyclic_model_has_the_masses_of_a_dense_solve(seed, regulariser):
    """Its cycles lie within blocks of four states, and the states are shuffled."""
    rng, state = np.random.default_rng(seed), np.arange(120)
    order = rng.permutation(120)
    targets = state // 4 * 4 + rng.integers(4, size=(2, 120)), np.minimum(state + rng.integers(9, size=(2, 120)), 119)
    moves = [[(order[own[a]][order.argsort()], 0.5) for own in targets] for a in range(2)]
    chain = chain_of(moves, order[0])
    solution = oc.solve(problem := oc.Problem(oc.Polytope(chain, discount=0.9), rng.random((120, 2)), regulariser, 3.0))
    steps = (solution.policy[:, :, None] * chain.transitions.toarray().reshape(120, 2, 120)).sum(axis=1)
    masses = np.linalg.solve(np.eye(120) - 0.9 * steps.T, chain.initial)
    np.testing.assert_allclose(solution.x.sum(axis=1), masses, rtol=1e-9, atol=1e-15)
    assert oc.certify(problem, solution, 1e-9)


@pytest.mark.parametrize(
    ("regulariser", "eta", "log_policy"),
    [(oc.Tsallis(1.7), 1, -900), (CubeRoot(), 1, -900), (oc.PolicyEntropy(), 99, -3e26), (oc.Shannon(), 99, -3e26)],
    ids=["power", "own", "policy", "entropy"],
)
def test_an_entry_far_below_the_source_is_not_taken_for_settled(regulariser, eta, log_policy):
    """Only the last digits of Newton's step tell whether it would bring the entry within the range of floats."""
    chain, loss = ring(12)
    problem = oc.Problem(oc.Polytope(chain, discount=0.9), loss, regulariser, eta)
    engine, x, policy = descent.Descent(problem), *np.zeros((2, *loss.shape))
    for pair, more in itertools.product(range(1, loss.size, 2), range(3)):
        engine.start(problem, oc.solve(problem))
        engine.advance()
        engine.network.log_policy[pair] = log_policy * (1 + pair / 70 + more / 7)
        engine.advance()
        engine.read(x, policy)
        assert oc.certify(problem, x, 1e-9)


@pytest.mark.parametrize("size", [1e15, 1e20, 1e25])
def test_a_light_entry_leaves_in_one_step_that_is_far_longer_than_itself(size):
    """Newton's step predicts a fall of 1e15 times the entry, which no step could achieve."""
    polytope, x, policy = oc.Polytope(oc.LayeredMDP([], n_actions=2)), *np.zeros((2, 1, 2))
    for gap in np.linspace(0.05, 1, 20):
        problem = oc.Problem(polytope, [[-size, -size * (1 + gap)]], oc.Shannon(), 1.0)
        (engine := descent.Descent(problem)).start(problem, None)
        assert engine.advance() == READY
        engine.read(x, policy)
        np.testing.assert_allclose(x, [[0, 1]], rtol=1e-12)


def test_values_past_twice_the_precision_raise_and_lose_no_digit_in_silence():
    with pytest.raises(oc.SolverError, match="did not converge"):
        oc.solve(oc.load(Path(__file__).parent / "data" / "values-past-twice-the-precision.npz"))


def test_the_long_strides_of_an_easy_leg_fail_only_once_on_a_hard_one():
    engine = types.SimpleNamespace(iterations=0, outcome=STALLED, carried=list)
    solved, failed = [800.0], []

    def solve_stage(distance):
        on_hard_leg = max(min(solved[-1], 5.0) - distance, 0.0)
        engine.iterations += 10 * (on_hard_leg > 0)
        (failed if on_hard_leg > 2 else solved).append(distance)
        return on_hard_leg <= 2

    assert follow_path(engine, 800.0, solve_stage, corner=5.0)
    assert (solved[-1], len(failed)) == (0, 1)


def tied_cycles(rng):
    """Two or three cycles that cost nothing. The second action pays to go on to the next one."""
    first = np.append(0, rng.integers(1, 4, rng.integers(2, 4)).cumsum())
    rows, loss = np.zeros((first[-1], 2, first[-1])), rng.uniform(0.5, 1, (first[-1], 1)) * [0, 1]
    for begin, end in itertools.pairwise(first):
        rows[range(begin, end), 0, np.roll(range(begin, end), -1)] = rows[begin:end, 1, end % first[-1]] = 1
    return rows, loss


@mpmath.workdps(120)
def soft_policy_iteration(rows, loss, weights, discount, policy):
    """The occupancy from state 0, in exact arithmetic. A discount of 1 - 1e-60 stands for the long run."""
    exact = np.vectorize(mpmath.mpf, otypes=[object])
    rows, policy, gamma = exact(rows), exact(policy), mpmath.mpf(discount or 1 - mpmath.mpf("1e-60"))
    for _ in range(5):
        policy /= policy.sum(axis=1, keepdims=True)
        steps = np.eye(len(rows)) - gamma * (policy[..., None] * rows).sum(axis=1)
        visits = np.array(mpmath.inverse(steps.tolist()).tolist())
        values = visits @ (policy * (loss + weights * np.vectorize(mpmath.log)(policy))).sum(axis=1)
        x = visits[0][:, None] * policy
        policy = np.vectorize(mpmath.exp)((values[:, None] - loss - gamma * (rows @ values)) / weights)
    return (x if discount else x / x.sum()).astype(float)


@pytest.mark.parametrize("discount", [None, 1 - 1e-9])
@pytest.mark.parametrize("seed", range(8))
def test_tied_cycles_share_their_mass_by_far_less_than_the_rounding_of_1(seed, discount):
    rng = np.random.default_rng(seed)
    (rows, loss), eta = tied_cycles(rng), rng.uniform(25, 35)
    polytope = oc.Polytope(oc.StationaryMDP(rows, initial=np.eye(len(rows))[0]), discount=discount)
    solution = oc.solve(problem := oc.Problem(polytope, loss, oc.PolicyEntropy(), eta))
    expected = soft_policy_iteration(rows, loss, 1 / eta, discount, solution.policy)
    assert distance(solution.x, expected) < 1e-9
    assert oc.certify(problem, expected, 1e-10)
    for regulariser in (
        oc.PolicyEntropy() + 1e-8 * oc.Tsallis(2),
        rng.uniform(0.5, 2, loss.shape) * oc.PolicyEntropy(),
    ):
        other = oc.Problem(polytope, loss, regulariser, eta)
        assert oc.certify(other, oc.solve(other), 1e-9)


def test_a_start_at_the_goal_spends_nothing():
    chain, loss = ring(20)
    polytope = oc.Polytope(chain, goal=[0]).subject_to(np.ones((20, 3)), 1.0)
    assert not oc.solve(oc.Problem(polytope, loss, oc.LogBarrier(), 1.0)).x.any()


def sparse_balls(side, horizon):
    chain, loss = grid(side)
    radius = np.random.default_rng(side).choice([0, 0.2, 1.5], (horizon * side**2, 4))
    return oc.Polytope(oc.L1Set([chain.transitions] * (horizon - 1), radius, chain.initial, 4)), np.tile(
        loss, (horizon, 1)
    )


@pytest.mark.parametrize("regulariser", [oc.Tsallis(2), oc.Shannon() + oc.PolicyEntropy(), oc.PolicyEntropy()])
def test_balls_around_short_rows_list_their_entries_only_when_q_is_read(regulariser):
    polytope, loss = sparse_balls(6, 5)
    solution = oc.solve(problem := oc.Problem(polytope, loss, regulariser, 3.0))
    copied = pickle.loads(pickle.dumps(solution))
    assert "entries" not in vars(polytope)
    assert "_entries" not in vars(polytope.model)
    (pair, successor, _, _), q = polytope.entries, solution.q
    np.testing.assert_array_equal(copied.q, q)
    np.testing.assert_allclose(np.bincount(pair, q), solution.x[:-36].ravel(), rtol=1e-9)
    np.testing.assert_allclose(np.bincount(successor, q)[36:], solution.x[36:].sum(axis=1), rtol=1e-9)
    assert oc.certify(problem, solution, 1e-9)


def test_a_leader_over_short_rows_takes_centres_with_new_entries_and_resumes():
    polytope, loss = sparse_balls(5, 3)
    leader, radius, pair = oc.Leader(polytope, oc.Tsallis(2), 2.0), polytope.model.radius, polytope.entries.pair
    leader.add(loss)
    resumed = oc.Leader(polytope, oc.Tsallis(2))
    resumed.restore(leader.state())
    np.testing.assert_array_equal(resumed.q, leader.q)
    leader.core.set_balls(1 / np.bincount(pair)[pair], radius)
    assert distance(leader.x, resumed.x) > 0.01
    assert oc.certify(leader.problem, leader.solution, 1e-9)


def test_a_slice_of_the_structured_soak():
    for seed in range(60):
        problem, label = structured_problem(seed, most_states=25, budgets=(0, 0, 2))
        assert len(problem.loss) > 200 or outcome(problem)[0] in ("certified", *NAMED_CAUSES), label


def test_a_queue_that_pays_for_staying_full_has_no_lower_bound():
    chain, loss = queue(100)
    with pytest.raises(ValueError, match="no lower bound"):
        oc.solve(oc.Problem(oc.Polytope(chain, goal=[0]), loss, oc.PolicyEntropy(), 0.1))


def test_budgets_bound_a_loop_only_if_it_spends():
    stay, leave = (np.array([0, 1]), 1.0), (np.array([1, 1]), 1.0)
    polytope, loss = oc.Polytope(chain_of([[stay], [stay], [leave]], 0), goal=[1]), np.full((2, 3), 0.1)

    def solve(costs, budget):
        return oc.solve(oc.Problem(polytope.subject_to([[costs, [0, 0, 0]]], [budget]), loss, oc.PolicyEntropy(), 1.0))

    with pytest.raises(ValueError, match="no lower bound: from state 0"):
        solve([0, 0, 1], 2.0)
    with pytest.raises(ValueError, match="no policy meets budget 0"):
        solve([0, 0, 1], 0.5)
    assert solve([1, 0, 0], 2.0).x[0, 0] == pytest.approx(2.0, rel=1e-9)


def test_of_nearly_equal_budgets_the_tightest_decides():
    """What they leave to the other action is so little that the wrong budget would put it off by 5e-9 or more."""
    bandit, errors = oc.Polytope(chain_of([[(np.array([0]), 1.0)]] * 2, 0), discount=0.5), []
    for count in range(2, 21):
        budgets = 2 - 2e-4 + 1e-12 * np.random.default_rng(count).permutation(count)
        polytope = bandit.subject_to(np.tile([1.0, 0], (count, 1, 1)), budgets)
        with suppress(oc.SolverError):
            x = oc.solve(oc.Problem(polytope, [[0, 10.0]], oc.Shannon() + oc.PolicyEntropy(), 1e6)).x
            errors.append(abs(x[0, 1] / (2 - budgets.min()) - 1))
    assert len(errors) > 12
    assert max(errors) < 1e-9


def test_the_policys_entropy_unbounds_a_loop_exactly_past_its_threshold():
    """Two of three actions stay, so going round has an entropy of ln 2."""
    stay, leave = (np.array([0, 1]), 1.0), (np.array([1, 1]), 1.0)
    polytope = oc.Polytope(chain_of([[stay], [stay], [leave]], 0), goal=[1])
    with pytest.raises(ValueError, match="no lower bound: from state 0"):
        oc.solve(oc.Problem(polytope, np.full((2, 3), math.log(2) - 1e-6), oc.PolicyEntropy(), 1.0))
    solution = oc.solve(oc.Problem(polytope, np.full((2, 3), math.log(2) + 1e-3), oc.PolicyEntropy(), 1.0))
    assert solution.x.sum() == pytest.approx(1 / -math.expm1(-1e-3), rel=1e-9)


def test_a_discount_of_zero_is_a_bandit_and_a_budget_of_inf_limits_nothing():
    chain, loss = ring(20)
    polytope = oc.Polytope(chain, discount=0).subject_to(np.ones((2, 20, 3)), [np.inf, 5])
    solution = oc.solve(oc.Problem(polytope, loss, oc.Shannon(), 2.0))
    np.testing.assert_allclose(solution.x[0], np.exp(-2 * loss[0] - logsumexp(-2 * loss[0])), rtol=1e-9)
    assert not solution.x[1:].any()
    assert np.isnan(solution.values[1:]).all()
    assert solution.prices.tolist() == [0, 0]


UNVISITED = chain_of([[(np.array([1, 1, 0]), 1.0)], [(np.array([0, 1, 1]), 1.0)]], 0)  # nothing leads to state 2
LOSS = np.array([[1.0, 2.0], [1.5, 1.0], [3.0, 2.0]])


@pytest.mark.parametrize("options", [{"discount": 0.9}, {"goal": [1]}])
def test_an_unvisited_state_has_its_soft_bellman_value(options):
    values = oc.solve(oc.Problem(oc.Polytope(UNVISITED, **options), LOSS, oc.PolicyEntropy(), 2.0)).values
    ahead = LOSS[2] + options.get("discount", 1) * values[:2]
    assert values[2] == pytest.approx(-logsumexp(-2 * ahead) / 2, rel=1e-9)


@pytest.mark.parametrize("regulariser", [oc.Tsallis(2), oc.Shannon() + oc.PolicyEntropy()], ids=["plain", "coupled"])
@pytest.mark.parametrize("options", [{"discount": 0.9}, {"discount": 1 - 1e-6}, {"goal": [1]}, None])
def test_elsewhere_an_unvisited_state_has_no_value(options, regulariser):
    layers = oc.LayeredMDP([np.tile([1.0, 0], (1, 2, 1))])
    polytope = oc.Polytope(layers) if options is None else oc.Polytope(UNVISITED, **options)
    values = oc.solve(oc.Problem(polytope, LOSS, regulariser, 2.0)).values
    assert np.isnan(values).tolist() == [False, False, True]
    assert (values[1] == 0) == (polytope.kind == "goal")


class Quadratic(oc.Regulariser):
    def value(self, x):
        return x**2 / 2

    def slope(self, log_x):
        return math.exp(log_x)

    bend = slope


def test_a_quadratic_regulariser_gets_the_reason_that_check_gives():
    env = oc.make("random")
    with pytest.raises(oc.SolverError) as raised:
        oc.solve(oc.Problem(oc.Polytope(env.mdp), env.mean_loss, Quadratic(), 30.0))
    assert oc.check(Quadratic())[0] in str(raised.value)


def test_a_solve_says_what_it_did(capsys):
    chain, loss = river(300)
    problem = oc.Problem(oc.Polytope(chain, discount=0.9), loss, oc.Tsallis(2), 1.0)
    solution, lines = oc.solve(problem, verbose=True), capsys.readouterr().out.splitlines()
    first, last = solution.info.attempts
    assert (first.method, last.outcome) == ("primal-dual Newton", "converged")
    assert first.outcome != "converged"
    assert solution.iterations == first.iterations + last.iterations <= len(lines)
    assert solution.info.residual <= 1e-10
    assert solution.info.factorisations >= last.iterations
    with pytest.raises(oc.SolverError, match=r"(?s)did not converge.*primal-dual Newton: ran out of iterations \(3 it"):
        oc.solve(problem, max_iter=3)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("n_budgets", [0, 1])
def test_a_leader_goes_on_after_ctrl_c(n_budgets, monkeypatch):
    chain, loss = ring(30)
    polytope, calls = oc.Polytope(chain).subject_to(np.tile([1.0, 0, 0], (n_budgets, 30, 1)), [0.1] * n_budgets), []
    leader, search = oc.Leader(polytope, oc.PolicyEntropy(), 30.0), descent.Descent._search

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            _thread.interrupt_main()
        return search(*arguments)

    monkeypatch.setattr(descent.Descent, "_search", interrupted)
    leader.add(loss)
    with pytest.raises(KeyboardInterrupt):
        leader.x  # noqa: B018
    assert distance(leader.x, oc.solve(leader.problem).x) < 1e-9
    assert oc.certify(leader.problem, leader.solution, 1e-9)


def test_the_version_is_ahead_of_the_last_release():
    assert oc.__version__ == "0.3.0"
