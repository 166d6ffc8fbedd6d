"""What earlier versions stored opens whole. Their own code wrote the files, and the figures beside them."""

import json
from pathlib import Path

import numpy as np
import pytest
from record_files import next_round
from test_files import environment

import occupancy as oc
from occupancy.storage.documents import VERSION, read_document
from occupancy.storage.migrations import UPGRADES
from occupancy.storage.version_1_fingerprint import PREFIX, version_1_fingerprint

V1 = Path(__file__).parent / "data" / "v1"
RECORDED = json.loads((V1 / "continued.json").read_text())
V2, V3 = V1.with_name("v2"), V1.with_name("v3")
EXPECTED = {folder: json.loads((folder / "expected.json").read_text()) for folder in (V2, V3)}


def environments():
    noises = [oc.Pareto(1.7, 0.2), oc.StudentT(1.8), oc.Stable(1.5), oc.Weibull(1.6), oc.Gaussian(), None]
    regimes = [oc.Corrupted(5.0), oc.Phases(7), oc.Chaser()]
    river, chain = oc.make("riverswim"), oc.make("riverswim", noise=oc.Gaussian())
    return (
        {type(noise).__name__: oc.make("random", noise=noise) for noise in noises}
        | {type(regime).__name__: oc.make("lock", regime=regime) for regime in regimes}
        | {"stationary": river, "changing": oc.ChangingEnvironment([river, chain], [10])}
    )


def test_every_earlier_version_has_an_upgrade():
    assert list(UPGRADES) == list(range(1, VERSION))


@pytest.mark.parametrize("name", RECORDED["continued"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_checkpoint_of_version_1_carries_on_its_learning_and_its_regret(name, saved_again, tmp_path):
    learner, expected = oc.load(V1 / f"{name}.npz"), RECORDED["continued"][name]
    if saved_again:
        oc.save(learner, tmp_path / "again.json")
        learner = oc.load(tmp_path / "again.json")
    result = oc.run(learner, environment(expected["unit"]), seed=9, **{expected["unit"]: 20})
    assert result.times[-1] == expected["time"]
    assert result.uniform_regret[-1] == pytest.approx(expected["uniform_regret"], rel=1e-8)
    if "psrl" not in name:  # whose draws are not part of the format
        assert result.regret[-1] == pytest.approx(expected["regret"], rel=1e-7)


def test_its_regret_starts_again_in_another_environment():
    learner, env = oc.load(V1 / "ht-ftrl-om-episodes.npz"), environment("episodes")
    assert oc.run(learner, oc.Environment(env.mdp, 0 * env.mean_loss), 1).regret[-1] == 0


def test_version_1_names_environments_as_it_did():
    found = {name: version_1_fingerprint(env).removeprefix(PREFIX) for name, env in environments().items()}
    assert found == RECORDED["fingerprints"]


@pytest.mark.parametrize("name", ["oreps", "tsallisinf"])
def test_a_trace_of_version_1_keeps_the_centring_that_it_was_made_with(name):
    assert oc.verify(oc.load(V1 / f"trace-{name}.npz"), tol=1e-8)


@pytest.mark.parametrize("damage", [lambda leader: leader.pop("solver"), lambda leader: leader["solver"].pop(0)])
def test_a_checkpoint_does_without_its_solvers_state(damage, tmp_path):
    env, path = environment("episodes"), tmp_path / "learner.json"
    learner = oc.HTFTRLOM(env.mdp, 1.5, 1.0, preset="paper", C=4, beta=1)
    oc.run(learner, env, 300)
    oc.save(learner, path)
    document = json.loads(path.read_text())
    damage(document["state"]["leader"])
    path.write_text(json.dumps(document))
    np.testing.assert_allclose(oc.load(path).x, learner.x, rtol=1e-8)


@pytest.mark.parametrize(
    "path", [f"{folder.name}/{name}" for folder in EXPECTED for name in EXPECTED[folder]["learners"]]
)
def test_a_later_checkpoint_opens_whole(path):
    path = V1.parent / f"{path}.npz"
    expected = EXPECTED[path.parent]["learners"][path.stem]
    found = next_round(path.stem, expected["unit"], oc.load(path))
    np.testing.assert_allclose(found["policy"], expected["policy"], rtol=1e-7)
    assert found["after"] == pytest.approx(expected["after"], rel=1e-7)


@pytest.mark.parametrize("folder", EXPECTED, ids=lambda folder: folder.name)
def test_the_other_later_files_open_whole(folder):
    result, expected = oc.load(folder / "result.json"), EXPECTED[folder]
    assert (result.regret[-1], result.violation.shape) == (expected["regret"], result.times.shape)
    assert oc.solve(oc.load(folder / "problem.json")).objective == pytest.approx(expected["objective"])
    assert oc.verify(oc.load(folder / "trace.json"), tol=1e-8)


@pytest.mark.parametrize(
    "name", ["ht-ftrl-om", "ht-ftrl-uob", "o-reps", "uob-reps", "ucbvi", "psrl", "p-heavy-q-learning"]
)
def test_an_adaptive_learner_of_version_2_goes_on_from_its_means(name, tmp_path):
    learner, env = oc.load(V2 / f"{name}-episodes.npz"), environment("episodes")
    means = getattr(learner.core, "beliefs", learner.core).means
    counts, averages = means.records[: means.n_pairs, :2].T
    old = read_document(V2 / f"{name}-episodes.npz")["state"]
    if "records" in old:
        assert np.array_equal(means.records[:, :3], old["records"][:, :3])
    else:  # these counts had faded
        assert np.array_equal(counts, np.ceil(old["own_count"]))
        assert np.array_equal(averages, old["own_mean"] + old["origin"])
    oc.save(learner, tmp_path / "again.json")
    result = oc.run(learner, env, 2000)
    assert result.regret[-1] == oc.run(oc.load(tmp_path / "again.json"), env, 2000).regret[-1]
    assert result.times[-1] == 2060


@pytest.mark.parametrize(("name", "regret"), [("told-origin", 296.2165634201059), ("told-gain", 222.72815850100875)])
def test_a_told_learner_of_version_2_keeps_its_constants_and_the_origin_that_it_found(name, regret, tmp_path):
    env = oc.make("random")
    oc.save(oc.load(V2 / f"{name}.npz"), tmp_path / "again.json")
    learner = oc.load(tmp_path / "again.json")
    assert (learner.settings["C"], learner.settings["beta"], round(learner.settings["origin"])) == (8, 2, 50)
    far = oc.Environment(env.mdp, env.mean_loss + 50, oc.Pareto(1.7, 0.2))
    assert oc.run(learner, far, 200).regret[-1] == pytest.approx(regret, rel=1e-7)


@pytest.mark.parametrize(("name", "has_changed"), [("adaptive", True), ("told-origin", True), ("told", False)])
def test_a_trace_of_version_2_says_whether_its_rule_has_changed(name, has_changed, tmp_path):
    oc.save(oc.load(V2 / f"trace-{name}.npz"), tmp_path / "again.json")
    trace = oc.load(tmp_path / "again.json")
    report = oc.verify(trace, tol=1e-8)
    assert (len(trace.iterates), bool(report), "changed" in str(report)) == (30, not has_changed, has_changed)
