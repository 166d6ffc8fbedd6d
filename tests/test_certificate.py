"""The certificate, against solutions that are known without any solver."""

import ast
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from backwards import backwards_problem
from drawing import COMBINATIONS, POLYTOPES
from hypothesis import given
from hypothesis import strategies as st
from support import EXACT, exact_problem, random_model, random_policy, relative_error

import occupancy as oc
from occupancy.interrupts import in_thread
from occupancy.storage.save_load import claim_in, read_items
from occupancy.verifying import optimality
from occupancy.verifying.optimality import linear


@pytest.mark.parametrize(("polytope", "regulariser"), COMBINATIONS)
def test_exact_solutions_pass_and_one_percent_in_any_entry_does_not(polytope, regulariser):
    for number, budgets in enumerate((0, 3, 1)):
        seed = 1000 * number + COMBINATIONS.index((polytope, regulariser))
        known = backwards_problem(seed, polytope, regulariser, budgets, ties=("strict", "degenerate", "none")[number])
        problem, x = known.problem, known.x
        assert oc.certify(problem, known.solution, max(1e-10, known.error)), known.label
        if known.q is None or not problem.is_on_transitions:
            assert oc.certify(problem, x, 1e-9), known.label
        positive = np.flatnonzero(x)
        for at in (positive[x.flat[positive].argmin()], x.argmax(), np.random.default_rng(seed).choice(positive)):
            wrong = x.copy()
            wrong.flat[at] *= (0.99, 1.01)[at % 2]
            certificate = oc.certify(problem, problem.solution(wrong, q=known.q), 1e-3)
            assert not certificate.ok
            if known.is_unique:
                assert certificate.relative_error == pytest.approx(0.01, rel=0.03)
                assert certificate.state == at // x.shape[1]


@pytest.mark.parametrize("polytope", POLYTOPES)
def test_the_error_is_the_distance_to_the_optimum_of_a_feasible_x(polytope):
    """The optimum under another loss meets every constraint, so only optimality can tell it from the true one."""
    for seed, regulariser in enumerate(("tsallis", "complement", "policy-sum", "own")):
        known = backwards_problem(seed, polytope, regulariser, seed % 2, hostility=0.3)
        given = known.problem
        loss = given.loss + 1e-6 * np.random.default_rng(seed).normal(size=known.x.shape) / given.eta
        near = oc.solve(oc.Problem(given.polytope, loss, given.regulariser, given.eta))
        distance = relative_error(near.x, known.x)
        assert oc.certify(given, near).relative_error == pytest.approx(distance, rel=0.05, abs=1e-10)


@pytest.mark.parametrize("kind", ["box", "l1"])
def test_a_wrong_q_is_rejected(kind):
    known = backwards_problem(5, kind, "transitions", 0, (3, 4, 2))
    for at in (np.where(known.q > 0, known.q, 1).argmin(), known.q.argmax()):
        for factor in (1.01, 0.0):
            q = known.q.copy()
            q[at] *= factor
            assert not oc.certify(known.problem, known.problem.solution(known.x, q=q))
    with pytest.raises(ValueError, match="takes a Solution with its q"):
        oc.certify(known.problem, known.x)


def test_multipliers_are_not_trusted():
    known = backwards_problem(3, "discounted", "tsallis", 1)
    junk = {"values": np.full(len(known.x), np.nan), "prices": np.array([-1e300])}
    assert oc.certify(known.problem, oc.Solution(known.x, known.policy, 0.0, **junk), 1e-9)
    problem = known.problem
    other = oc.Problem(problem.polytope, problem.loss, problem.regulariser, 1.01 * problem.eta)
    assert not oc.certify(other, known.solution)


def test_errors_that_add_up_over_1000_layers_are_seen():
    mdp, tol = oc.LayeredMDP([np.ones((1, 2, 1))] * 999), 1e-6
    problem, layers = oc.Problem(oc.Polytope(mdp), np.zeros((1000, 2)), oc.Tsallis(2), 1.0), np.arange(1, 1001)[:, None]
    drifting = oc.certify(problem, np.full((1000, 2), 0.5) * (1 + 0.9 * tol) ** layers, tol)
    assert not drifting.ok
    assert (drifting.relative_error, drifting.layer) == (pytest.approx(900 * tol, rel=0.01), 999)
    assert oc.certify(problem, np.full((1000, 2), 0.5) * (1 + 0.9 * tol / 1000) ** layers, tol)


@pytest.mark.parametrize("regulariser", [oc.Tsallis(1.5), oc.Shannon(), oc.LogBarrier(), oc.PolicyEntropy()], ids=repr)
def test_the_solvers_answers_pass_on_deep_models(regulariser):
    env = oc.make("random", 1000, width=3, actions=2, successors=2)
    problem = oc.Problem(oc.Polytope(env.mdp), env.mean_loss, regulariser, 10.0)
    assert oc.certify(problem, oc.solve(problem), 1e-9)


@pytest.mark.parametrize("discount", [1 - 2.0**-10, 1 - 2.0**-40])
@pytest.mark.parametrize("regulariser", [oc.Tsallis(2), oc.PolicyEntropy()], ids=repr)
def test_an_error_in_the_total_is_seen_under_any_discount(discount, regulariser):
    polytope = oc.Polytope(oc.StationaryMDP(np.full((2, 2, 2), 0.5)), discount=discount)
    problem, x = oc.Problem(polytope, np.ones((2, 2)), regulariser, 1.0), np.full((2, 2), 0.25 / (1 - discount))
    assert oc.certify(problem, x, 1e-12)
    assert oc.certify(problem, x * (1 + 1e-5)).relative_error == pytest.approx(1e-5, rel=0.02)


def test_the_flows_between_classes_that_hardly_meet_are_judged():
    """Two cycles, left at 1e-60 each. Other values for one cycle would scale the two exits in opposite ways."""
    mdp = oc.StationaryMDP(np.eye(4)[[[1, 2], [0, 0], [3, 0], [2, 2]]])
    x = np.array([[0.25, 1e-60], [0.125, 0.125]] * 2)
    problem = oc.Problem(oc.Polytope(mdp), -np.log(x), oc.Shannon(), 1.0)
    assert oc.certify(problem, x, 1e-12)
    x[0, 1], x[2, 1] = 1.01e-60, 1e-60 / 1.01
    assert oc.certify(problem, x).relative_error == pytest.approx(0.01, rel=0.03)


@pytest.mark.parametrize("polytope", ["layered", "box", "l1", "discounted", "long-run"])
def test_an_offset_of_1e12_costs_no_digit(polytope):
    given = backwards_problem(2, polytope, "tsallis", 1, hostility=0.0).problem
    loss = np.round(given.loss * 1024) / 1024
    plain, shifted = (oc.Problem(given.polytope, loss + offset, given.regulariser, given.eta) for offset in (0, 1e12))
    solution = oc.solve(plain)
    assert oc.certify(shifted, solution, 1e-9)
    assert not oc.certify(oc.Problem(given.polytope, shifted.loss, given.regulariser, 1.0001 * given.eta), solution)


@pytest.mark.parametrize("options", [{"discount": 0.999999}, {}], ids=str)
@pytest.mark.parametrize("regulariser", [oc.Shannon(), oc.PolicyEntropy()], ids=repr)
def test_a_state_may_be_left_empty_only_if_its_mass_underflows(options, regulariser):
    polytope = oc.Polytope(oc.StationaryMDP(np.eye(2)[[[0, 1], [1, 0]]], initial=[1, 0]), **options)
    x = np.array([[1 / (1 - options.get("discount", 0)), 0], [0, 0]])
    for fee, ok in ((2000, True), (200, False)):
        assert oc.certify(oc.Problem(polytope, [[0, fee], [fee, 0]], regulariser, 1.0), x).ok == ok


@pytest.mark.parametrize("regulariser", [oc.Shannon(), oc.PolicyEntropy()], ids=repr)
def test_a_closed_class_is_left_empty_only_if_it_is_dear(regulariser):
    """A state that loops, and apart from it a random class of 12 states whose losses differ by 1e6."""
    for seed in range(6):
        rng, P = np.random.default_rng(seed), np.zeros((13, 3, 13))
        P[0, :, 0], P[1:, :, 1:] = 1.0, np.eye(12)[rng.integers(12, size=(12, 3))]
        P[1:, 0, 1:] = np.roll(np.eye(12), 1, axis=1)
        x, loss = np.zeros((13, 3)), 1e6 * rng.random((13, 3))
        x[0], loss[0] = 1 / 3, 0.0
        problem = oc.Problem(oc.Polytope(oc.StationaryMDP(P)), loss, regulariser, 1.0)
        assert oc.certify(problem, x, 1e-9)
        loss[1:, 0] = 10.0 if isinstance(regulariser, oc.Shannon) else -2.0
        assert not oc.certify(oc.Problem(problem.polytope, loss, regulariser, 1.0), x)


@pytest.mark.parametrize("options", [{"goal": [2]}, {}], ids=str)
def test_a_loop_keeps_its_mass_though_the_ways_to_it_underflow(options):
    """State 1's loop has mass whatever its value is. The way there is cheap and the way back dear, or the reverse."""
    mdp = oc.StationaryMDP(np.eye(3)[[[2 if options else 0, 1], [1, 0], [2, 2]]], initial=[1, 0, 0])
    x = np.array([[1.0, 0], [1e-100, 0], [0, 0]])
    for there, back, ok in ((-1e6, 2e6, True), (2e6, -1e6, True), (-1e6, 1e6 + 1000, False)):
        loss = [[-1, there], [100 * np.log(10) - 1, back], [0, 0]]
        assert oc.certify(oc.Problem(oc.Polytope(mdp, **options), loss, oc.Shannon(), 1.0), x, 1e-9).ok == ok


def test_entries_that_underflow_are_accepted():
    env = oc.make("lock", 30)
    problem = oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(1.002), 1e3)
    solution = oc.solve(problem)
    assert (solution.x[problem.polytope.support] == 0).any()
    assert oc.certify(problem, solution, 1e-9)


def test_any_optimum_passes_where_there_are_many():
    box = oc.ConfidenceSet([np.full((1, 1, 2), 0.2)], [np.full((1, 1, 2), 0.8)])
    tied, apart = (oc.Problem(box, [[0], [1], [other]], oc.PolicyEntropy(), 1.0) for other in (1, 1.001))
    for share, ok in ((0.2, True), (0.37, True), (0.8, True), (0.81, False)):
        assert oc.certify(tied, [[1], [share], [1 - share]], 1e-9).ok == ok
        assert oc.certify(apart, [[1], [share], [1 - share]], 1e-9).ok == (share == 0.8)


def test_what_the_rounding_of_a_bound_or_a_budget_decides_is_forgiven():
    box = oc.ConfidenceSet([[[[1 - 1e-10, 0]]]], [[[[1, 0.5]]]])
    problem = oc.Problem(box, [[0], [0], [100]], oc.Shannon(), 1.0)
    assert not oc.certify(problem, [[1], [1 - 1e-10], [1e-10]], 1e-9)  # it is cheaper to leave the bound
    problem = oc.Problem(box, [[0], [100], [0]], oc.Shannon(), 1.0)
    for rest, ok in ((1 - (1 - 1e-10), True), (1e-10, True), (0.99e-10, False)):
        assert oc.certify(problem, [[1], [1 - rest], [rest]], 1e-9).ok == ok
    forced = oc.Polytope(oc.LayeredMDP([], n_actions=2)).subject_to([[1, 0]], 1 - 1e-10)
    problem = oc.Problem(forced, [[0, 100]], oc.Shannon(), 1.0)
    forgiven = oc.certify(problem, [[1 - 1.0001e-10, 1.0001e-10]], 1e-9)
    assert forgiven.ok
    assert 1e-6 < forgiven.rounding < 2e-5
    assert not oc.certify(problem, [[1 - 1.01e-10, 1.01e-10]], 1e-9)


@pytest.mark.parametrize("polytope", POLYTOPES)
@pytest.mark.parametrize("iterates", [True, False])
def test_the_ways_for_large_models_agree(polytope, iterates, monkeypatch):
    """An iteration alone, and the sparse factor after one that fails."""
    monkeypatch.setattr(linear, "_MOST_BAND_ENTRIES", -1)
    monkeypatch.setattr(linear, "_FAR_REACH", (-1, -1))
    monkeypatch.setattr(linear, *(("in_thread", None) if iterates else ("_MOST_ITERATIONS", 1)))
    known = backwards_problem(8, polytope, "complement", 1, (6, 6, 3) if polytope in POLYTOPES[:3] else (40, 3))
    assert oc.certify(known.problem, known.solution, 1e-9)
    scaled = known.problem.solution(known.x * (1 + 1e-6), q=known.q if known.q is None else known.q * (1 + 1e-6))
    assert oc.certify(known.problem, scaled).relative_error == pytest.approx(1e-6, rel=0.03)


@pytest.mark.parametrize("polytope", POLYTOPES)
def test_any_array_gets_a_verdict(polytope):
    known = backwards_problem(1, polytope, "policy-sum", 1)
    for value in (0.0, -1.0, 1.0, 1e-310, 1e300, np.inf, np.nan):
        assert not oc.certify(known.problem, np.full(known.x.shape, value))
        x = known.x.copy()
        x.flat[x.argmax()] = value if value != 1 else 7.0
        assert "NOT optimal" in str(oc.certify(known.problem, x))


def test_it_imports_nothing_that_a_solver_computes_with():
    folder = Path(optimality.__file__).parent
    for path in (*folder.glob("*.py"), folder.parent / "certificate.py"):
        modules = {node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)}
        assert not [name for name in modules if {"solvers", "precise", "link", "planning"} & set(name.split("."))]


@pytest.mark.parametrize("case", EXACT, ids=lambda case: case["name"])
def test_certify_accepts_the_exact_solutions_and_sees_one_percent_in_the_smallest_entry(case):
    problem, x = exact_problem(case), np.array(case["x"])
    assert oc.certify(problem, x, 1e-5).ok
    smallest = np.unravel_index(np.where(x > 0, x, np.inf).argmin(), x.shape)
    for factor in (0.99, 1.01):
        wrong = x.copy()
        wrong[smallest] *= factor
        assert not oc.certify(problem, wrong, 1e-5).ok


@given(
    st.integers(0, 10**6),
    st.floats(-6, 0),
    st.sampled_from([oc.Tsallis(1.1), oc.Tsallis(2), oc.Shannon(), oc.LogBarrier()]),
    st.booleans(),
)
def test_the_gap_bounds_the_true_suboptimality(seed, log_share, regulariser, feasible):
    mdp, loss = random_model(seed)
    problem = oc.Problem(oc.Polytope(mdp), loss, regulariser, 3.0)
    best, other = oc.solve(problem), mdp.occupancy(random_policy(mdp.layout, seed))
    x = best.x + 10**log_share * (other * (1 if feasible else 1.5) - best.x)
    gap = oc.certify(problem, x).gap
    for point in (x, mdp.occupancy(mdp.policy(x))):
        assert problem.objective(point) - best.objective <= gap + 1e-9
    assert oc.certify(problem, best).gap < 1e-8


def test_the_certificate_says_what_is_wrong():
    env = oc.make("riverswim", 4)
    problem = oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(1.5), 1.0)
    exact = oc.solve(problem)

    def with_entry(state, action, value):
        x = exact.x.copy()
        x[state, action] = value
        return oc.certify(problem, x)

    off = with_entry(13, 0, exact.x[13, 0] * 0.9)
    assert (off.layer, off.state, off.action) == (2, 13, 0)
    assert "NOT optimal" in str(off)
    assert "layer 2, state 1" in str(off)
    assert "optimum is positive" in str(with_entry(13, 0, -1e-12))
    assert "no policy visits" in str(with_entry(5, 0, 1e-9))
    assert with_entry(0, 0, np.nan).infeasibility == np.inf
    assert oc.certify(problem, 2 * exact.x).infeasibility == pytest.approx(1)
    assert not oc.certify(problem, np.zeros((24, 2)))
    vertex = env.mdp.occupancy(oc.plan(env.mdp, env.mean_loss).policy)
    assert problem.objective(vertex) - exact.objective <= oc.certify(problem, vertex).gap < 100
    with pytest.raises(ValueError, match="shape"):
        oc.certify(problem, exact.x.T)


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "claims").glob("*.npz")), ids=lambda path: path.stem)
def test_saved_claims_that_are_hard_to_judge(path):
    ((_, fields),) = read_items(path)
    problem = oc.load(path)
    claim = claim_in(fields, problem)
    assert oc.certify(problem, claim, 1e-9)
    claim.x.flat[claim.x.argmax()] *= 1 + 1e-7
    assert not oc.certify(problem, claim, 1e-9)


@pytest.mark.parametrize("excess", [1, 2])
def test_a_donor_that_is_emptied_but_for_a_rounding_may_be_tied(excess):
    """Half the radius is all that the second successor has, to a bit. Its marginal cost ties with the first's."""
    dear, centre = 40 * np.log(10), np.array([0.3, 0.1, 0.6])
    ball = oc.L1Set([[[centre + excess * np.spacing(centre)]]], 0.2)
    problem = oc.Problem(ball, [[0], [5], [5 + dear], [0]], oc.Shannon(), 1.0)
    for shift, ok in ((0, True), (1e-7, False)):
        q = np.array([0.3 + shift, 0.3e-40, 0.7 - shift])
        claim = problem.solution(np.append(1, q)[:, None], q=q)
        assert oc.certify(problem, claim, 1e-9).ok == oc.certify(problem, claim.x, 1e-9).ok == ok


def test_a_tied_state_may_be_left_empty():
    box = oc.ConfidenceSet([np.zeros((1, 1, 6))], [np.full((1, 1, 6), 0.9)], n_actions=1)
    for cheaper, ok in ((0, True), (1e-3, False)):
        problem = oc.Problem(box, np.c_[[0, 0, 1, 1, 1, 1, 1 - cheaper]], oc.PolicyEntropy(), 10.0)
        for x in ([1, 0.9, 0.1, 0, 0, 0, 0], [1, 0.9, 0.099, 0.001, 0, 0, 0]):
            assert oc.certify(problem, np.c_[x], 1e-9).ok == ok


def test_a_signal_ends_the_wait_for_a_factor():
    release, main = threading.Event(), threading.main_thread().ident

    def never_returns():
        signal.pthread_kill(main, signal.SIGINT)
        release.wait()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        in_thread(never_returns)
    release.set()
    signal.signal(signal.SIGINT, before)
