"""Planning and evaluation on every polytope, against HiGHS, enumeration and dense linear algebra."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import dense_tables, random_model, random_policy, random_tables

import occupancy as oc

KINDS = ("layered", "box", "l1", "discounted", "goal", "long-run")
EXACT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
seeds = st.integers(0, 10**6)


def set_around(mdp, kind, rng):
    tables, others = dense_tables(mdp), (mdp.initial, mdp.n_actions, mdp.available)
    if kind == "l1":
        return oc.L1Set(tables, rng.choice([0, 0.1, 0.7, 2], mdp.layout.shape), *others)
    widths = [0.3 * rng.random(table.shape) * (rng.random(table.shape) < 0.7) for table in tables]
    return oc.ConfidenceSet(*([p + sign * w for p, w in zip(tables, widths, strict=True)] for sign in (-1, 1)), *others)


def polytope_of(kind, seed):
    """With a loss. The stationary models are sparse, and a ring through all states keeps them connected."""
    rng = np.random.default_rng(seed)
    if kind in KINDS[:3]:
        mdp, loss = random_model(seed)
        return oc.Polytope(mdp if kind == "layered" else set_around(mdp, kind, rng)), loss
    size = int(rng.integers(2, 9))
    (moves,) = random_tables(rng, [size, size], 3, rng.choice([0.0, 0.3, 1.0]))
    moves[:, 0] = np.roll(np.eye(size), 1, axis=1)
    task = {"discounted": {"discount": rng.choice([0, 0.5, 0.99])}, "goal": {"goal": [size - 1]}, "long-run": {}}[kind]
    loss = rng.normal(size=(size, 3)) + 0.7 * (kind == "goal")
    return oc.Polytope(oc.StationaryMDP(moves, initial=np.eye(size)[0]), **task), loss.round(rng.choice([0, 9]))


def by_highs(polytope, loss):
    equalities, totals, inequalities, free = polytope.matrices()
    objective, bounds = np.pad(loss.ravel(), (0, len(free) - loss.size)), [(0, None if f else 0) for f in free]
    limits = np.zeros(inequalities.shape[0])
    return linprog(objective, inequalities, limits, equalities, totals, bounds, options=EXACT | {"presolve": False})


def inside(polytope, seed):
    weights = random_policy(polytope.layout, seed) * polytope.support
    return oc.policy_values(polytope, polytope.layout.policy_of(weights), np.ones(polytope.shape)).occupancy


@pytest.mark.parametrize("kind", KINDS)
@given(seeds, st.integers(0, 4), st.sampled_from([0, 0.2, -0.2]))
@settings(max_examples=40)
def test_a_plan_agrees_with_highs(kind, seed, count, room):
    polytope, loss = polytope_of(kind, seed)
    costs = np.random.default_rng(seed + 1).normal(0.5, size=(count, *loss.shape))
    polytope = polytope.subject_to(costs, np.tensordot(costs, inside(polytope, seed)) + room)
    program = by_highs(polytope, loss)
    if not program.success:
        with pytest.raises(ValueError, match={2: "no policy keeps", 3: "no lower bound"}[program.status]):
            oc.plan(polytope, loss)
        return
    best = oc.plan(polytope, loss)
    close = pytest.approx(program.fun, rel=1e-9, abs=1e-9)
    assert best.value == close
    assert np.vdot(best.occupancy, loss) == close
    assert (np.tensordot(costs, best.occupancy) <= polytope.budgets + 1e-9).all()
    if polytope.is_known or not count:
        own = oc.policy_values(polytope, best.policy, loss)
        assert own.value == close
        np.testing.assert_allclose(own.occupancy, best.occupancy, rtol=1e-9, atol=1e-9)


def test_a_loop_whose_losses_cancel_has_a_lower_bound():
    polytope, loss = polytope_of("goal", 5385)
    assert oc.plan(polytope, loss).value == pytest.approx(by_highs(polytope, loss).fun, rel=1e-9)


@pytest.mark.parametrize("task", [{}, {"discount": 0.999}, {"goal": [59]}], ids=str)
def test_a_policy_keeps_a_budget_where_the_model_mixes_slowly(task):
    river = oc.make("riverswim", states=60)
    swimming, loss = np.tile([0.0, 1.0], (60, 1)), river.mean_loss + 2 * ("goal" in task) * np.array([0.1, 1])
    free = oc.Polytope(river.mdp, **task)
    costs = -swimming[:, ::-1] if "goal" in task else swimming
    budget = np.vdot(oc.plan(free, loss).occupancy, costs) / 2 - 30 * ("goal" in task)
    best = oc.plan(polytope := free.subject_to(costs, budget), loss)
    assert oc.evaluate(free, best.policy, costs) == pytest.approx(budget, rel=1e-9)
    assert oc.evaluate(free, best.policy, loss) == pytest.approx(by_highs(polytope, loss).fun, rel=1e-8)


def corners(given, state, action):
    """The vertices of one row's set, among others of its points: one greedy fill for each order of the successors."""
    centre = given.centre.transitions[0].toarray()[2 * state + action] if isinstance(given, oc.L1Set) else None
    lower, upper = (side[0].toarray()[2 * state + action] for side in (given.lower, given.upper))
    for order in itertools.permutations(range(len(lower))):
        row, room = lower.copy(), upper - lower
        if centre is not None:
            row, room = np.eye(len(lower))[order[0]] * given.radius[state, action] / 2, centre
        for index in order:
            row[index] += min(room[index], 1 - row.sum())
        yield row


@pytest.mark.parametrize("kind", ["box", "l1"])
@pytest.mark.parametrize("seed", range(4))
def test_the_worst_and_the_best_case_agree_with_enumeration(kind, seed):
    rng = np.random.default_rng(seed)
    mdp, loss = oc.LayeredMDP(random_tables(rng, [1, 3], 2)), rng.normal(size=(4, 2))
    given = set_around(mdp, kind, rng)
    models = np.array(list(itertools.product(corners(given, 0, 0), corners(given, 0, 1))))

    def visits(policy):
        return np.hstack([np.ones((len(models), 1)), policy[0] @ models])[:, :, None] * policy

    values = np.array([np.tensordot(visits(np.eye(2)[list(a)]), loss) for a in itertools.product((0, 1), repeat=4)])
    assert oc.plan(given, loss).value == pytest.approx(values.min())
    assert oc.plan(oc.Polytope(given), loss, worst_case=True).value == pytest.approx(values.max(axis=1).min())
    x = visits(policy := random_policy(mdp.layout, seed))
    assert oc.evaluate(given, policy, loss, worst_case=True) == pytest.approx(np.tensordot(x, loss).max())
    np.testing.assert_allclose(oc.upper_occupancy(given, policy), x.max(axis=0), atol=1e-14)
    np.testing.assert_allclose(oc.lower_occupancy(given, policy), x.min(axis=0), atol=1e-14)


@pytest.mark.parametrize("kind", ["box", "l1"])
@given(seeds)
@settings(max_examples=15)
def test_a_policys_worst_case_in_a_deep_set_agrees_with_a_linear_program(kind, seed):
    polytope, loss = polytope_of(kind, seed)
    policy, mass = random_policy(polytope.layout, seed), cp.Variable((len(loss), 1))
    x = cp.multiply(policy, mass)
    worst = cp.Problem(cp.Maximize(cp.sum(cp.multiply(x, loss))), polytope.constraints(x)).solve(cp.SCIPY)
    own = oc.policy_values(polytope, policy, loss, worst_case=True)
    assert (own.value, np.vdot(own.occupancy, loss)) == pytest.approx((worst, worst), abs=1e-7)
    robust = oc.plan(polytope, loss, worst_case=True)
    assert oc.evaluate(polytope, robust.policy, loss, worst_case=True) == pytest.approx(robust.value)
    assert robust.value <= own.value + 1e-12


@pytest.mark.parametrize("task", [{}, {"discount": 0.8}, {"discount": 0}, {"goal": [4, 5]}], ids=str)
@given(seeds)
@settings(max_examples=10)
def test_a_policys_values_agree_with_powers_of_its_chain(task, seed):
    rng = np.random.default_rng(seed)
    moves, loss = rng.dirichlet(np.ones(6), (6, 2)), rng.normal(size=(6, 2))
    moves[4:] = np.eye(6)[4:, None]  # two recurrent classes
    chain = oc.StationaryMDP(moves, initial=rng.dirichlet(np.ones(6)))
    policy = random_policy(chain.layout, seed)
    own, goes_on = oc.policy_values(chain, policy, loss, **task), ~np.isin(np.arange(6), task.get("goal", []))
    step = np.einsum("sa,sat->st", policy, moves) * task.get("discount", 1) * goes_on
    visits = np.linalg.inv(np.eye(6) - step) * goes_on[:, None] if task else np.linalg.matrix_power(step, 4096)
    values = visits @ (policy * loss).sum(axis=1)
    np.testing.assert_allclose(own.state_values, values, atol=1e-10)
    np.testing.assert_allclose(own.occupancy, (chain.initial @ visits)[:, None] * policy, atol=1e-10)
    ahead = (loss * bool(task) + task.get("discount", 1) * moves @ values) * goes_on[:, None]
    np.testing.assert_allclose(own.action_values, ahead, atol=1e-10)


CALLS = {
    "plan": (lambda p, loss, policy: oc.plan(p, loss), None),
    "worst case": (lambda p, loss, policy: oc.plan(p, loss, worst_case=True), "each cost has a worst model"),
    "evaluate": (lambda p, loss, policy: oc.evaluate(p, policy, loss, worst_case=True), None),
    "policy_values": (lambda p, loss, policy: oc.policy_values(p, policy, loss).occupancy, None),
    "upper_occupancy": (lambda p, loss, policy: oc.upper_occupancy(p.model, policy), "a ConfidenceSet or an L1Set"),
    "lower_occupancy": (lambda p, loss, policy: oc.lower_occupancy(p.model, policy), "a ConfidenceSet or an L1Set"),
    "constraints": (lambda p, loss, policy: p.constraints(cp.Variable(p.shape)), None),
    "solve, certify, gradients, save": (lambda p, loss, policy: solved(oc.Problem(p, loss, oc.Tsallis(2), 1.0)), None),
    "Leader": (lambda p, loss, policy: oc.Leader(p, oc.Shannon()).x, None),
    "FTRL": (lambda p, loss, policy: oc.FTRL(p, oc.Shannon(), 0.1).x, "a layered polytope or a goal"),
    **{
        kind.__name__: (lambda p, loss, policy, kind=kind: kind(p).x, "expected a LayeredMDP")
        for kind in (oc.HTFTRLOM, oc.OREPS, oc.TsallisINF)
    },
}


def solved(problem):
    solution = oc.solve(problem)
    assert oc.certify(problem, solution)
    oc.save(problem, "problem.json")
    np.testing.assert_allclose(oc.solve_batch([oc.load("problem.json")])[0].x, solution.x, atol=1e-8)
    return oc.gradients(problem, solution, problem.loss)


def is_refused(name, kind, has_budgets):
    if name == "worst case":
        return has_budgets and kind in ("box", "l1")
    if name.endswith("_occupancy"):
        return kind not in ("box", "l1")
    return kind in ("discounted", "long-run") if name == "FTRL" else bool(CALLS[name][1]) and kind != "layered"


@pytest.mark.parametrize("has_budgets", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CALLS)
def test_each_function_takes_each_polytope_or_says_why_not(name, kind, has_budgets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (polytope, loss), (call, reason) = polytope_of(kind, 4), CALLS[name]
    if has_budgets:
        costs = np.random.default_rng(0).random(loss.shape)
        polytope = polytope.subject_to(costs, np.vdot(costs, inside(polytope, 0)))
    arguments = polytope, 1 + abs(loss), polytope.layout.uniform_policy()
    if is_refused(name, kind, has_budgets):
        with pytest.raises(ValueError, match=reason):
            call(*arguments)
    else:
        assert call(*arguments) is not None
