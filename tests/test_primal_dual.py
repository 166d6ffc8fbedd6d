"""The primal-dual solver on its own, where no general engine can cover for it, and its hand-overs."""

import copy
import pickle

import numpy as np
import pytest
from backwards import backwards_problem
from hard_problems import distance
from scipy.linalg import solve as solve_linear

import occupancy as oc
from occupancy.benchmarking.variants import Variant, random_chain
from occupancy.solvers.linear.cyclic import DenseCycles, SparseCycles
from occupancy.solvers.linear.dense import DenseSystem
from occupancy.solvers.linear.sparse import SparseSystem

FAMILIES = ["discounted", "goal", "long-run", "budgets", "complement", "rates"]


def primal_dual_answer(problem):
    solution = oc.solve(problem)
    return solution if [each.method for each in solution.info.attempts] == ["primal-dual Newton"] else None


@pytest.mark.parametrize("polytope", ["layered", "discounted", "goal", "long-run"])
@pytest.mark.parametrize("regulariser", ["sum", "complement", "policy-sum", "rates"])
def test_it_answers_mild_problems_and_is_exact_whenever_it_answers(polytope, regulariser):
    answered = 0
    for seed in range(24):
        case = backwards_problem(seed, polytope, regulariser, budgets=seed % 3, hostility=seed // 12)
        if (solution := primal_dual_answer(case.problem)) is not None:
            assert distance(solution.x, case.x) <= max(1e-9, case.error), case.label
            answered += seed < 12
    assert answered >= 4


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("size", "systems"), [((3, 5, 3), (DenseSystem, DenseCycles)), ((9, 11, 3), None)])
def test_it_carries_a_whole_run(name, size, systems):
    for _, _, leader in Variant(name, *size).run(1, 40):
        assert oc.certify(leader.problem, oc.solve(leader.problem), 1e-9)
        assert distance(leader.x, oc.solve(leader.problem).x) < 1e-9
        assert not leader.core.rank
    assert type(leader.core.engine.system) in (systems or (DenseSystem, SparseCycles))


def test_a_coupled_regulariser_on_a_sparse_model():
    env = oc.make("random", 6, width=150, actions=3, successors=2)
    leader = oc.Leader(oc.Polytope(env.mdp), oc.Tsallis(2) + oc.Complement(oc.Shannon()) + oc.PolicyEntropy(), 5.0)
    leader.add(env.mean_loss)
    assert oc.certify(leader.problem, leader.x, 1e-9)
    assert type(leader.core.engine.system) is SparseSystem
    assert not leader.core.rank


@pytest.mark.parametrize("n_states", [1, 3, 8, 13, 70])
def test_one_action_has_the_visits_of_its_chain(n_states):
    chain = random_chain(np.random.default_rng(n_states), n_states, 1, 3)
    moves = np.eye(n_states) - 0.9 * chain.transitions.toarray().T
    problem = oc.Problem(oc.Polytope(chain, discount=0.9), np.arange(n_states)[:, None], oc.Tsallis(2), 1.0)
    assert distance(primal_dual_answer(problem).x[:, 0], solve_linear(moves, chain.initial)) < 1e-9


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "budgets"])
def test_a_vast_loss_goes_to_the_general_engine_and_copies_go_the_same_way(name):
    first, rng = Variant(name, 3, 4, 3).first(2), np.random.default_rng(0)
    leader, hands = oc.Leader(first.polytope, first.regulariser + oc.Shannon(), first.eta), []
    vast = 1e11 * rng.random(first.loss.shape)
    for loss in (first.loss, vast, first.loss, -vast, *[0.1 * first.loss] * 6):
        restored = oc.Leader(first.polytope, leader.regulariser, first.eta)
        restored.restore(leader.state())
        twins = restored, copy.copy(leader), pickle.loads(pickle.dumps(leader))
        for each in (leader, *twins):
            each.add(loss)
        assert distance(leader.x, oc.solve(leader.problem).x) < (1e-9 if leader.problem.loss.max() < 1e6 else 1e-3)
        assert all(np.array_equal(twin.x, leader.x) for twin in twins)
        hands.append(leader.core.rank)
    assert any(hands)
    assert not hands[-1]
