import csv
import dataclasses
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from test_settings import SETTINGS, Hedge

import occupancy as oc
from occupancy.algorithms import registry
from occupancy.cli.main import commands
from occupancy.running.named_learners import build_learner, takes_budgets
from occupancy.storage.checkpoints import encode_checkpoint
from occupancy.sweeps import runs
from occupancy.sweeps.planning import plan
from occupancy.sweeps.pools import Processes

SWEEP = """
seeds = 4
episodes = 300

[[environments]]
name = "random"
noise = "pareto:1.7,0.2"
regime = ["stochastic", "chaser"]

[[learners]]
name = ["ht-ftrl-om", "psrl", "own_learner:Uniform"]
"""
LONG = """
seeds = 4
[[environments]]
name = "riverswim"
noise = "pareto:1.7,0.2"
steps = 12_000_000

[[learners]]
name = "p-heavy-ucrl2"
"""
PLUGIN = """
import os

class Uniform:
    def __init__(self, layout, trouble=""):
        self.table, self.trouble = layout.uniform_policy(), trouble

    def policy(self):
        return self.table

    def update(self, states, actions, losses):
        if self.trouble == "crash":
            os._exit(1)
        if self.trouble:
            raise RuntimeError(self.trouble)
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for name, text in (("short.toml", SWEEP), ("long.toml", LONG), ("own_learner.py", PLUGIN)):
        (folder / name).write_text(text)
    for name in ("short", "long"):
        assert not oc.sweep(folder / f"{name}.toml", folder / name, jobs=1).failures
    return folder


def summary(folder):
    return (folder / "summary.csv").read_bytes()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], start_new_session=True, stderr=subprocess.DEVNULL, **options
    )


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_results_equal_single_runs_and_load_into_pandas(files):
    outcome, env = oc.load_sweep(files / "short"), oc.make("random", noise=oc.Pareto(1.7, 0.2))
    seeds = outcome.results["random (regime=stochastic)"]["HT-FTRL-OM (practical)"]
    alone = oc.run(oc.HTFTRLOM(env.mdp), env, 300, seed=2)
    assert seeds[2].regret.tolist() == alone.regret.tolist()
    assert len({each.regret[-1] for each in seeds}) == 4
    assert seeds[2].settings["versions"]["occupancy"] == oc.__version__
    table, frame = pd.read_csv(files / "short" / "summary.csv"), outcome.to_pandas()
    assert table.regret.tolist() == pytest.approx(frame[frame.time == 300].regret.tolist())
    assert len(table) == 24
    assert not any("second" in column for column in table)


def test_two_jobs_give_the_same_bytes(files, tmp_path):
    oc.sweep(files / "short.toml", tmp_path, jobs=2)
    assert summary(tmp_path) == summary(files / "short")


def test_a_killed_sweep_resumes_from_its_checkpoints(files, tmp_path):
    process = start(
        "occupancy", "sweep", files / "long.toml", "--out", tmp_path, "--jobs", 2, "--checkpoint-seconds", 0
    )
    try:
        wait_for(lambda: len(list(tmp_path.glob("checkpoints/*.npz"))) > 1)
    finally:
        kill(process)
    assert len(oc.load_sweep(tmp_path).failures) == 4
    assert 0 < oc.load(next(tmp_path.glob("checkpoints/*.npz"))).steps < 12_000_000
    oc.sweep(files / "long.toml", tmp_path, jobs=2)
    assert summary(tmp_path) == summary(files / "long")
    assert not list(tmp_path.glob("checkpoints/*.npz"))


def test_dask_gives_the_same_bytes_and_survives_losing_a_worker(files, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    # They start in a folder of their own, where the user's module is not.
    processes = [start("dask", "scheduler", "--port", port, *quiet, cwd=tmp_path)]
    processes += [
        start("dask", "worker", address, "--nthreads", 1, "--no-nanny", *quiet, cwd=tmp_path) for _ in range(2)
    ]
    try:
        oc.sweep(files / "short.toml", tmp_path / "short", scheduler=address)
        processes.append(
            start(
                "occupancy",
                "sweep",
                files / "long.toml",
                "--out",
                tmp_path / "long",
                "--scheduler",
                address,
                "--checkpoint-seconds",
                0,
            )
        )
        wait_for(lambda: list(tmp_path.glob("long/checkpoints/*.npz")))
        kill(processes[1])
        assert processes[-1].wait(120) == 0
    finally:
        for process in processes:
            kill(process)
    for name in ("short", "long"):
        assert summary(tmp_path / name) == summary(files / name)


def description(**learner):
    return {
        "seeds": 2,
        "episodes": 20,
        "environments": [{"name": "random"}],
        "learners": [{"name": "ht-ftrl-om"} | learner],
    }


def test_a_second_run_reuses_results_and_a_changed_setting_does_not(tmp_path):
    def stored():
        return {path.name: path.read_bytes() for path in tmp_path.glob("runs/*")}

    oc.sweep(description(), tmp_path, 1)
    first = stored()
    oc.sweep(description(label="renamed") | {"seeds": [1, 0]}, tmp_path, 1)
    assert stored() == first
    assert list(oc.sweep(description(C=4), tmp_path, 1).results["random"]) == ["HT-FTRL-OM (practical, C=4)"]
    assert len(stored()) == 4
    assert first.items() <= stored().items()


@pytest.mark.parametrize(("trouble", "reason"), [("oops", "RuntimeError: oops"), ("crash", "crashed")])
def test_one_failed_run_does_not_stop_the_rest(files, tmp_path, trouble, reason):
    outcome = oc.sweep(description(name="own_learner:Uniform", trouble=[trouble, ""]) | {"seeds": 1}, tmp_path, 2)
    assert len(outcome.failures) == 1
    assert reason in outcome.failures[0]
    assert pd.read_csv(tmp_path / "summary.csv").status.tolist() == ["failed", "done"]


def test_a_full_disk_is_an_error_that_leaves_finished_runs_readable(tmp_path, monkeypatch):
    writes, fsync = [], os.fsync

    def filling(descriptor):
        writes.append(fsync(descriptor))
        if len(writes) > 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", filling)
    with pytest.raises(OSError, match=r"cannot write .*No space left"):
        oc.sweep(description(), tmp_path, 1)
    assert len(oc.load_sweep(tmp_path).results["random"]["HT-FTRL-OM (practical)"]) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "did you mean 'seeds'"),
        ("noise", "nois", "entry 1 of environments.*did you mean 'noise'"),
        ('"psrl"', '"psrl2"', "entry 1 of learners.*did you mean 'psrl'"),
        ('"chaser"', '"chase"', "did you mean 'chaser'"),
        ("[[learners]]", "[[learners]]\nbetta = 1", "did you mean 'beta'"),
        ("[[learners]]", "[[learners]]\nonly = ['randm']", "did you mean 'random'"),
        ("[[learners]]", "[learners]", r"write \[\[learners\]\]"),
        ("episodes = 300", "", "episodes or steps"),
        ("300", "300,000", "not valid TOML.*line 3"),
        ("300", '"300"', "episodes must be a whole number"),
        ('"psrl"', '"ht-ftrl-om"', "both called"),
        ("seeds = 4", 'comparator = "dinamic"', "entry 1 of environments.*did you mean 'dynamic'"),
        ("seeds = 4", "seeds = 900_000", "at most"),
    ],
)
def test_the_whole_file_is_checked_first(files, tmp_path, old, new, message):
    (tmp_path / "s.toml").write_text(SWEEP.replace(old, new))
    with pytest.raises(ValueError, match=f"s.toml: .*{message}"):
        oc.sweep(tmp_path / "s.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_toml_as_windows_saves_it(files, tmp_path):
    (tmp_path / "s.toml").write_text(SWEEP.replace("300", "3e2"), "utf-8-sig", newline="\r\n")
    oc.sweep(tmp_path / "s.toml", tmp_path, 1)
    assert summary(tmp_path) == summary(files / "short")
    (tmp_path / "s.toml").write_text(SWEEP, "utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        oc.sweep(tmp_path / "s.toml", tmp_path)


def test_labels_stay_plain_text(tmp_path):
    spec = description(label="=1+$\\frac$") | {
        "environments": [{"name": "random", "label": label} for label in ("../a/$x^$", "a x")]
    }
    outcome = oc.sweep(spec, tmp_path / "out", 1)
    paths = outcome.plot(tmp_path / "plots", "svg")
    assert {path.parent for path in paths} == {tmp_path / "plots"}
    assert len(set(paths)) == 2
    assert "=1+$\\frac$ (practical)" in paths[0].read_text()
    row = next(csv.DictReader(summary(tmp_path / "out").decode().splitlines()))
    assert (row["environment"], row["learner"]) == ("../a/$x^$", "'=1+$\\frac$ (practical)")


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent.parent / "examples").rglob("*.toml")), ids=lambda path: path.name
)
def test_the_example_sweeps_are_valid(path):
    with Processes(1) as processes:
        _, jobs = plan(path, processes)
    assert len({job.identity for job in jobs}) == len(jobs) > 1


def test_the_violation_of_budgets_reaches_the_tables_across_the_pieces_of_a_run(tmp_path, caplog):
    def limited():
        env = oc.Environment(oc.LayeredMDP([], n_actions=2000), [[0.0] + [1.0] * 1999])
        return env.subject_to([1 - env.mean_loss], [0.25])

    def greedy(layout):
        parts = {"policy": lambda: np.eye(1, 2000), "update": lambda *trajectory: None}
        return types.SimpleNamespace(**parts, state=dict, restore=lambda state: None)

    spec = {"episodes": 16_000, "environments": [{"name": limited}], "learners": [{"name": greedy}]}
    frame = oc.sweep(spec, tmp_path, 1).to_pandas()
    assert frame.violation.tolist() == pytest.approx((0.75 * frame.time).tolist())
    assert pd.read_csv(tmp_path / "summary.csv").violation.tolist() == pytest.approx([12_000])
    assert "is not told the budgets" in caplog.text


def with_a_budget():
    env = oc.Environment(oc.LayeredMDP([], n_actions=2), [[0.0, 1.0]], oc.Gaussian(0.1))
    return env.subject_to([[[1, 0]]], [0.25])


@pytest.mark.parametrize("name", [*registry.names("episodes"), "occupancy:HTFTRLOM"])
def test_every_learner_keeps_the_budgets_or_is_refused(name):
    env = with_a_budget()
    if takes_budgets(name, env) or ":" in name:
        assert oc.run(build_learner(name, env, 50, {}), env, 50).violation[-1] < 1e-6
    else:
        with pytest.raises(ValueError, match=f"{name} cannot keep to the environment's budgets"):
            build_learner(name, env, 50, {})


def test_a_learner_that_ignores_the_budgets_says_so(tmp_path):
    spec = description(ignore_budgets=True) | {"environments": [{"name": with_a_budget}]}
    spec["learners"].append({"name": "ht-ftrl-om"})
    blind, told = (learners := oc.sweep(spec, tmp_path, 1).results["with_a_budget"]).values()
    assert list(learners) == ["HT-FTRL-OM (practical, ignore_budgets=True)", "HT-FTRL-OM (practical)"]
    assert blind[0].violation[-1] > 1 > 1e-6 > told[0].violation[-1]


def test_a_slow_learner_is_checkpointed_by_the_clock(tmp_path, monkeypatch):
    """The clock is the test's own, and moves by 0.01 s an episode."""
    saved, clock, play = [], [0.0], runs.run

    def slowly(learner, env, episodes, **options):
        clock[0] += 0.01 * episodes
        return dataclasses.replace(play(learner, env, episodes, **options), seconds=0.01 * episodes)

    monkeypatch.setattr(runs, "run", slowly)
    monkeypatch.setattr(runs, "encode_checkpoint", lambda learner: saved.append(clock[0]) or encode_checkpoint(learner))
    outcome = oc.sweep(description() | {"seeds": 1, "episodes": 3000}, tmp_path, 1, checkpoint_seconds=1)
    assert np.diff([0, *saved]) == pytest.approx(1.1, abs=0.11)
    assert len(saved) > 24
    (result,), env = outcome.results["random"]["HT-FTRL-OM (practical)"], oc.make("random")
    whole = oc.run(oc.HTFTRLOM(env.mdp), env, 3000)
    assert (result.times.tolist(), result.regret.tolist()) == (whole.times.tolist(), whole.regret.tolist())


def test_a_sweep_ends_in_silence_and_its_workers_flush_what_they_print(tmp_path):
    (tmp_path / "own_learner.py").write_text(
        PLUGIN + "import multiprocessing\nLOCK = multiprocessing.Lock()\nprint('hi')"
    )
    (tmp_path / "s.toml").write_text(SWEEP.replace('"psrl", ', ""))
    command = [sys.executable, "-m", "occupancy", "sweep", "s.toml", "--out", "out", "--jobs", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, "hi\n" in done.stdout) == (0, "", True)


def follower(history, policy):
    """An adversary that remembers the last episode."""
    return np.eye(3)[np.full(12, (history.actions[0] + history.states[-1]) % 3)]


FOLLOWED = {"followed": (oc.make("random").with_regime(oc.Adaptive(follower, (0, 1))), "bandit", None)}


@pytest.mark.parametrize("name", SETTINGS | FOLLOWED)
def test_each_setting_resumes_in_a_sweep_and_equals_one_run(name, tmp_path, monkeypatch):
    env, information, comparator = (SETTINGS | FOLLOWED)[name]
    # Here, and with a checkpoint after each piece of one episode.
    monkeypatch.setattr(Processes, "carry_out", lambda self, works: enumerate(work() for work in works))
    monkeypatch.setattr(runs, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(runs, "encode_checkpoint", saving := mock.Mock(wraps=encode_checkpoint))
    entry = {"name": lambda: env, "label": "mine"} | ({} if env.mdp.layout.horizon > 1 else {"horizon": "goal"})
    learner = {"name": Hedge, "information": information, "ignore_budgets": True}
    spec = {"episodes": 13, "seeds": [3], "environments": [entry], "learners": [learner]}
    outcome = oc.sweep(spec | ({"comparator": comparator} if comparator else {}), tmp_path, 1, checkpoint_seconds=0)
    assert (outcome.failures, saving.call_count) == ([], 12)
    ((result,),) = oc.load_sweep(tmp_path).results["mine"].values()
    expected = oc.run(Hedge(env.mdp.layout, information), env, 13, 3, comparator=comparator)
    for field in ("comparator", "times", "regret", "uniform_regret", "violation"):
        np.testing.assert_equal(getattr(result, field), getattr(expected, field))
    assert f"mine: {expected.comparator} regret" in outcome.table()


def test_from_a_sweep_file_to_a_papers_figure_and_table(tmp_path, monkeypatch):
    examples = Path(__file__).parent.parent / "examples"
    text = (examples / "paper.toml").read_text()
    shutil.copytree(examples / "plugins", tmp_path / "examples" / "plugins")
    (tmp_path / "examples" / "paper.toml").write_text(text.replace("20_000", "20"))
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"^# +occupancy ([^>\n]*)", text, re.M):
        done = CliRunner().invoke(commands, command + " --jobs 1" * command.startswith("sweep"), catch_exceptions=False)
        assert done.exit_code == 0
    assert "learner & static regret & dynamic regret" in done.output
    assert (done.output.count("["), "\nMyopic & $" in done.output) == (20, True)
    assert len(list(tmp_path.glob("results/paper/plots/*.pdf"))) == 2
