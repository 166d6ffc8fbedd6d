"""The gallery's examples do what their formulas say, learn, and draw a figure."""

import runpy
import sys

import gallery
import gymnasium
import numpy as np
import pytest
from transcriptions import TIGHT, tsallis_step

import occupancy as oc

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
NAMES = sorted(path.stem for path in gallery.FOLDER.glob("*.py"))


@pytest.mark.parametrize("name", gallery.TRANSCRIPTIONS)
def test_the_first_20_steps_are_the_transcriptions(name):
    iterates, seen = zip(*gallery.steps(gallery.load(name), 20), strict=True)
    error = np.abs(gallery.transcribed(name, seen, TIGHT) - iterates).max()
    assert error < 1e-3 * np.ptp(iterates, axis=0).max()


def test_each_iterate_on_the_model_from_a_file_solves_its_step():
    env = gallery.load("real_model").read()
    mdp = oc.LayeredMDP(env.mdp.transitions)  # which starts anywhere, so that CVXPY meets no state without mass
    learner, spread = oc.HTFTRLOM(mdp), oc.Environment(mdp, env.mean_loss, env.noise)
    for _ in range(20):
        oc.run(learner, spread, 1)
        problem = learner.problem
        np.testing.assert_allclose(tsallis_step(mdp, problem.loss, problem.eta, TIGHT), learner.x, atol=1e-5)


def late_share(result):
    """The regret over the second half of the run, as a share of the uniform policy's."""
    middle = np.searchsorted(result.times, result.times[-1] / 2)
    return (result.regret[-1] - result.regret[middle]) / (result.uniform_regret[-1] - result.uniform_regret[middle])


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_short_and_learns_and_draws_a_figure(name, tmp_path, monkeypatch):
    path, plotted, plot = gallery.FOLDER / f"{name}.py", [], oc.plot_regret
    assert len(path.read_text().splitlines()) <= 42
    assert "occupancy." not in path.read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.setattr(
        oc, "plot_regret", lambda runs, *rest, **more: plotted.append(runs) or plot(runs, *rest, **more)
    )
    names = runpy.run_path(path, run_name="__main__")
    assert [file.name for file in tmp_path.iterdir()] == [f"{name}.png"]
    if plotted:
        runs = next(iter(plotted[0].values())) if isinstance(plotted[0], dict) else plotted[0]
        for result in runs if isinstance(runs, list) else [runs]:
            assert late_share(result) < 0.5
            assert result.violation is None or result.violation[-1] < 0.05 * result.times[-1]
        return
    gaps = names["gaps"] if "gaps" in names else np.abs(names["iterates"] - names["expert"].x).sum(axis=(1, 2))
    assert -1e-7 <= gaps[-1] < 0.2 * gaps[0]


def real_model(name, source):
    """Both have states that an episode cannot reach at once."""
    env = oc.make("riverswim") if source == "RiverSwim" else oc.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    if name == "shortest_path":
        return oc.Environment(env.mdp, env.mean_loss + 1, goal=env.goal or [5])
    return env.continuing if name == "long_run" else env.unroll(8).with_noise(oc.Gaussian(0.1))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("source", ["RiverSwim", "FrozenLake"])
@pytest.mark.parametrize("name", gallery.TRANSCRIPTIONS)
def test_an_example_takes_a_real_model(name, source):
    example = gallery.execute(name, env=real_model(name, source))
    iterates = np.array([x for x, _ in gallery.steps(example, 15)])
    assert np.isfinite(iterates).all()
    assert np.array_equal(iterates[-1] > 0, example.env.polytope.support) or name in ("rising_rates", "l1_entropy")
    assert np.ptp(iterates, axis=0).max() > 0


def test_the_embedded_learner_is_short_and_verifies():
    path = gallery.FOLDER.parent / "embed_leader.py"
    assert len(path.read_text().splitlines()) < 25
    assert runpy.run_path(path)["verdict"]
