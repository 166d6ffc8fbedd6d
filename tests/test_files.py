import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import EXACT, NOISE, dense_tables, random_model, relative_error

import occupancy as oc
from occupancy.algorithms.registry import names
from occupancy.running.named_learners import build_learner

DATA = Path(__file__).parent / "data"
each_format = pytest.mark.parametrize("suffix", [".json", ".npz"])
CASES = [(name, unit) for unit in ("episodes", "steps") for name in names(unit)]


def environment(unit):
    return oc.make("riverswim", 4, NOISE, oc.Phases(7)) if unit == "episodes" else oc.make("riverswim", noise=NOISE)


def learners():
    for name, unit in CASES:
        yield f"{name}-{unit}", unit, build_learner(name, environment(unit), 100, {})
    env = environment("episodes")
    yield "paper-uob", "episodes", oc.HTFTRLUOB(env.mdp.layout, 1.5, 1.0, episodes=100, preset="paper")
    yield "bernstein", "episodes", oc.QLearning(env.mdp.layout, (-1, 0), bonus="bernstein")
    yield "restarts", "steps", oc.UCRL2(6, 2, (-1, 0), changes=2)
    yield ("parts", "episodes", oc.FTRL(env.mdp, oc.Shannon() + 0.1 * oc.LogBarrier(), 0.1, centring=oc.Centring(2, 1)))


def outcome(learner, unit, rounds):
    result = oc.run(learner, environment(unit), seed=9, **{unit: rounds})
    return [result.regret[-1], result.uniform_regret[-1], learner.policy().tolist(), result.diagnostics, result.label]


def continue_all(folder):
    paths = sorted(Path(folder).glob("*.*"))
    return {path.name: outcome(oc.load(path), path.stem.split("+")[1], 250) for path in paths}


def test_every_learner_continues_bit_for_bit_in_a_new_process(tmp_path):
    expected = {}
    for (name, unit, half), (_, _, whole) in zip(learners(), learners(), strict=True):
        outcome(half, unit, 250)
        final = outcome(whole, unit, 500)
        for suffix in (".json", ".npz"):
            oc.save(half, tmp_path / f"{name}+{unit}{suffix}")
            expected[f"{name}+{unit}{suffix}"] = final
    code = "import json, sys, test_files; print(json.dumps(test_files.continue_all(sys.argv[1])))"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=DATA.parent)) == expected


@pytest.mark.parametrize(
    "options",
    [{"width": 24}, {"width": 150, "successors": 1}],
    ids=["dense", "sparse"],
)
@pytest.mark.parametrize("name", ["ht-ftrl-om", "ht-ftrl-uob"])
def test_an_old_factor_is_rebuilt_exactly(tmp_path, name, options):
    env = oc.make("random", 3, NOISE, **options)
    learner = build_learner(name, env, 100, {})
    oc.run(learner, env, 3000 if options["width"] < 100 else 20)
    oc.save(learner, tmp_path / "learner.npz")
    loaded = oc.load(tmp_path / "learner.npz")
    assert oc.run(loaded, env, 30).regret[-1] == oc.run(learner, env, 30).regret[-1]
    assert np.array_equal(loaded.x, learner.x)


def test_a_users_code_must_be_passed_again(tmp_path):
    env = oc.make("random")
    oc.save(oc.HTFTRLOM(env.mdp, solver=oc.solve), tmp_path / "learner.json")
    with pytest.raises(ValueError, match="pass it again as solver="):
        oc.load(tmp_path / "learner.json")
    assert oc.run(oc.load(tmp_path / "learner.json", solver=oc.solve), env, 3).times[-1] == 3


@each_format
@pytest.mark.parametrize("seed", range(8))
def test_problems_come_back_whole(tmp_path, suffix, seed):
    mdp, loss = random_model(seed)
    regulariser, path = ([oc.Tsallis(1.3), oc.Shannon() + 2 * oc.LogBarrier()][seed % 2], tmp_path / f"problem{suffix}")
    tables = dense_tables(mdp)
    box = oc.ConfidenceSet([t / 2 for t in tables], [t * 2 for t in tables], mdp.initial, mdp.n_actions, mdp.available)
    for problem in (oc.Problem(oc.Polytope(mdp), loss, regulariser, 0.7), oc.EntropyProblem(box, loss, tables)):
        oc.save(problem, path)
        assert np.array_equal(oc.solve(oc.load(path)).x, oc.solve(problem).x)


def test_an_unrolled_table_is_stored_once(tmp_path):
    env = oc.make("riverswim", 50, states=30)
    oc.save(oc.Problem(oc.Polytope(env.mdp), env.mean_loss, oc.Tsallis(2), 1), tmp_path / "p.json")
    assert (tmp_path / "p.json").read_text().count("values") == 1
    assert oc.load(tmp_path / "p.json").polytope.mdp.same_as(env.mdp)


@each_format
def test_traces_and_results_come_back_whole(tmp_path, suffix):
    env = oc.make("random", noise=NOISE)
    result = oc.run(oc.HTFTRLUOB(env.mdp.layout), env, 30, record="iterates")
    oc.save(result, tmp_path / f"result{suffix}")
    oc.save(result.trace, tmp_path / f"trace{suffix}")
    loaded = oc.load(tmp_path / f"result{suffix}")
    assert (repr(loaded), loaded.regret.tolist(), loaded.settings) == (
        repr(result),
        result.regret.tolist(),
        result.settings,
    )
    assert oc.verify(oc.load(tmp_path / f"trace{suffix}"), tol=0)


def test_the_exact_cases_are_problem_files():
    for problem, case in zip(oc.load(DATA / "tsallis_exact.json"), EXACT, strict=True):
        assert relative_error(oc.solve(problem).x, np.array(case["x"])) < case["rtol"]


def test_files_of_version_1_still_open():
    assert oc.solve(oc.load(DATA / "v1" / "problem.json")).objective == pytest.approx(
        json.loads((DATA / "v1" / "expected.json").read_text())["objective"]
    )
    assert oc.verify(oc.load(DATA / "v1" / "trace.json"), tol=1e-8)
    assert oc.load(DATA / "v1" / "result.json").times[-1] == 20
    expected = json.loads((DATA / "v1" / "expected.json").read_text())["policies"]
    for name, policy in expected.items():
        np.testing.assert_allclose(oc.load(DATA / "v1" / f"{name}.npz").policy(), policy, rtol=1e-8)
    assert len(expected) == len(list((DATA / "v1").glob("*.npz"))) - 2  # two are traces


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "P.JSON").write_text(json.dumps(EXACT[2], indent=1), encoding, newline="\r\n")
    assert relative_error(oc.solve(oc.load(tmp_path / "P.JSON")).x, np.array(EXACT[2]["x"])) < 1e-9


def test_files_as_matlab_writes_them(tmp_path):
    model = {"n_actions": 2, "initial": 1, "transitions": [[[0.5, 0.5], [0.25, 0.75]]]}
    learner = {"type": "ht-ftrl-om", "settings": {"alpha": 2, "sigma": 1, "preset": "paper"}}
    log = {"index_base": 1, "states": [1, 3], "actions": [2, 1], "losses": [0.01, 0]}
    (tmp_path / "t.json").write_text(
        json.dumps({"format": "occupancy-trace", "version": 1, "model": model, "learner": learner} | log)
    )
    trace = oc.load(tmp_path / "t.json")
    assert (trace.states.tolist(), trace.actions.tolist()) == ([[0, 2]], [[1, 0]])
    assert oc.verify(trace).episode is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 4}, "version 4.*upgrade"),
        ({"format": "other"}, "unknown format"),
        ({"intial": [1]}, "did you mean 'initial'"),
        ({"eta": "fast"}, "eta must be"),
        ({"eta": None}, "eta must be"),
        ({"loss": [[1, 2], [3]]}, "rectangular"),
        ({"transitions": 5}, "must be a list"),
        ({"transitions": [{"same_as": 0}]}, "same_as"),
        ({"transitions": [{"shape": [3, 2], "rows": [0, 0], "columns": [1, 1], "values": [0.5, 0.5]}]}, "twice"),
        ({"transitions": [{"shape": [3, 2], "rows": [3], "columns": [1], "values": [1]}]}, "index_base"),
        ({"transitions": [{"shape": [10**12, 2], "rows": [], "columns": [], "values": []}]}, "limit"),
        ({"alpha": None, "regulariser": {"type": "os.system"}}, "not both"),
    ],
)
def test_a_wrong_field_is_named_with_its_file(tmp_path, change, cause):
    (tmp_path / "p.json").write_text(json.dumps(EXACT[1] | change))
    with pytest.raises(ValueError, match=f"p.json: .*{cause}"):
        oc.load(tmp_path / "p.json")


@each_format
def test_a_truncated_or_foreign_file_is_explained(tmp_path, suffix):
    path = tmp_path / f"learner{suffix}"
    oc.save(oc.UCRL2(3, 2, (0, 1)), path)
    whole = path.read_bytes()
    for length in (0, 10, len(whole) // 2, len(whole) - 5):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            oc.load(path)
    np.savez(path, a=[1]) if suffix == ".npz" else path.write_text('{"a": 1}')
    with pytest.raises(ValueError, match=r"not (written by|one of our)"):
        oc.load(path)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "x.npz", document=np.array([{"a": 1}], object))
    with pytest.raises(ValueError, match="pickle"):
        oc.load(tmp_path / "x.npz")


@pytest.mark.parametrize(("field", "value"), [("actions", [0, 0, 9]), ("visits", [[0]]), ("values", [0, "NaN", 0])])
def test_a_damaged_checkpoint_is_refused(tmp_path, field, value):
    oc.save(oc.UCRL2(3, 2, (0, 1)), tmp_path / "c.json")
    document = json.loads((tmp_path / "c.json").read_text())
    document["state"][field] = value
    (tmp_path / "c.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=field):
        oc.load(tmp_path / "c.json")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    oc.save(oc.UCRL2(3, 2, (0, 1)), tmp_path / "c.json")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write .*c\.json: No space"):
        oc.save(oc.UCRL2(5, 2, (0, 1)), tmp_path / "c.json")
    assert [path.name for path in tmp_path.iterdir()] == ["c.json"]
    assert oc.load(tmp_path / "c.json").layout.n_states == 3
