import importlib.util
import os
import time

import numpy as np
import pandas as pd
import pytest
from backwards import backwards_problem
from numpy_newton import solver as numpy_newton
from support import NOISE

import occupancy as oc
from occupancy.benchmarking.contenders import CONTENDERS
from occupancy.benchmarking.families import family_named
from occupancy.benchmarking.measure import measure_solver
from occupancy.benchmarking.nonlinear import Primal
from occupancy.benchmarking.variants import VARIANTS


def test_every_outcome_is_a_row(tmp_path):
    def liar(problem):
        return problem.polytope.mdp.occupancy(problem.polytope.layout.uniform_policy())

    def hangs_on_wide_models(problem):
        time.sleep(100 * (problem.polytope.shape == (12, 3)))
        return liar(problem)

    def crashes_on_wide_models(problem):
        return os._exit(1) if problem.polytope.shape == (12, 3) else 1 / 0

    solvers = {"newton": "newton", "clarabel": "clarabel", "cvxpy": "cvxpy", "numpy": numpy_newton, "liar": liar}
    solvers |= {"hangs": hangs_on_wide_models, "crashes": crashes_on_wide_models}
    result = oc.benchmark(solvers, ["3x4x3", "2x3x2"], ["dp"], problems=2, timeout=3, progress=False)
    result.to_csv(tmp_path / "b.csv")
    rows = pd.read_csv(tmp_path / "b.csv").set_index(["solver", "family", "mode"]).sort_index()
    for exact in ("newton", "numpy", "dp"):
        assert (rows.loc[exact, "within_1e-9"] == 1).all()
    for conic in ("clarabel", "cvxpy"):
        assert (rows.loc[conic, "within_1e-9"] == 0).all()
        assert (rows.loc[conic, "worst_error"] < 0.05).all()
    assert (rows.loc["liar", "false_solved"] == 1).all()
    assert "timed out" in rows.loc[("hangs", "3x4x3", "cold"), "failure"]
    assert rows.loc[("hangs", "2x3x2", "cold"), "failed"] == 0
    assert "died" in rows.loc[("crashes", "3x4x3", "warm"), "failure"]
    assert "ZeroDivisionError" in str(result)
    assert len(result.plot(tmp_path / "b.png").axes) == 5


def test_unknown_names_are_refused_first():
    with pytest.raises(ValueError, match="did you mean 'dense'"):
        oc.benchmark(families=["dens"])
    with pytest.raises(ValueError, match="did you mean 'newton'"):
        oc.benchmark(["newtn"])


def test_batches_equal_single_calls():
    envs = [oc.make("random", noise=NOISE, seed=seed % 3, width=3 + 20 * (seed % 2)) for seed in range(12)]
    problems = [oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(1.5), eta) for env in envs for eta in (1, 9)]
    assert all(
        np.array_equal(each.x, oc.solve(p).x)
        for each, p in zip(oc.solve_batch(problems, threads=4), problems, strict=True)
    )
    results = oc.run_batch([(oc.HTFTRLOM(envs[0].mdp), envs[0], seed) for seed in range(4)], 2000, threads=2)
    assert [each.regret[-1] for each in results] == [
        oc.run(oc.HTFTRLOM(envs[0].mdp), envs[0], 2000, s).regret[-1] for s in range(4)
    ]


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_is_solved_warm_by_us_and_by_the_peers(name):
    problems = family_named(f"{name}-3x3x2")(0, 3)
    assert not np.array_equal(problems[1].loss, problems[2].loss)
    assert name != "budgets" or oc.solve(problems[0]).prices.any()
    peers = {"newton": 1e-9, "clarabel": 0.05} | ({"ipopt": 1e-4} if importlib.util.find_spec("casadi") else {})
    for solver, tol in peers.items():
        samples = measure_solver(solver, problems, True, 60)
        assert [(sample.failure, sample.error <= tol) for sample in samples] == [("", True)] * 2, (solver, samples)


@pytest.mark.parametrize("solver", ["fatrop", "fatrop-interpreted", "ipopt"])
@pytest.mark.parametrize("regulariser", ["tsallis", "shannon", "log-barrier"])
def test_the_nonlinear_peers_reach_a_known_solution(solver, regulariser):
    pytest.importorskip("casadi")
    for seed in range(2):
        known = backwards_problem(seed, "layered", regulariser, 0, (3, 3, 2), hostility=0.01 * seed)
        assert CONTENDERS[solver](known.problem)(known.problem) == pytest.approx(known.x, rel=1e-7, abs=1e-10)
    with pytest.raises(oc.SolverError, match="needs a known layered model"):
        CONTENDERS["fatrop"](backwards_problem(0, "box").problem)


def test_a_solver_is_charged_for_its_own_time_alone():
    def wrapped(problem):
        wrapped.own_seconds = 123.0
        return oc.solve(problem)

    assert [sample.seconds for sample in measure_solver(wrapped, family_named("2x2x2")(0, 2), False, 60)] == [123.0] * 2


def test_ipopt_starts_from_its_last_multipliers():
    pytest.importorskip("casadi")
    problem = family_named("3x3x2")(0, 1)[0]
    peer = Primal(problem)
    assert peer(problem).x == pytest.approx(peer(problem).x)
    assert peer.iterations <= 1
