"""A sweep's results are those of the code and the data that are there now."""

import contextlib
import importlib
import os
import runpy
import shutil
import sqlite3
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import occupancy as oc
from occupancy.sweeps.reads import Disk, Reads

# On this bandit, a learner that pulls arm k has a regret of exactly k an episode.
MINE = """
import importlib, os, sys
import numpy as np
import occupancy as oc
import helper

ARM, GAP = 0, 1

def bandit():
    return oc.Environment(oc.LayeredMDP([], n_actions=64), GAP * np.arange(64.0)[None])

class Puller:
    def __init__(self, arms=(), path=None):
        self.arms, self.path = arms, path

    def policy(self):
        from package.inner import LATE
        arm = ARM + helper.ARM + LATE + importlib.import_module("com" + "puted").ARM + int(sum(self.arms))
        with open("arm.txt") as file:
            return np.eye(64)[[arm + int(file.read())]]

    def update(self, states, actions, losses):
        with open("log.txt", "a") as file:
            file.write(".")

PULLS = []

class Counting(Puller):
    def policy(self):
        PULLS.append(0)
        return np.eye(64)[[len(PULLS)]]

class Troubled(Puller):
    def __init__(self, trouble):
        super().__init__()
        self.trouble = trouble
        self.cause("at once")

    def update(self, *trajectory):
        self.cause("later")

    def cause(self, when):
        if self.trouble == f"exit {when}":
            sys.exit(0)
        if self.trouble == f"crash {when}":
            os._exit(1)
"""
FILES = {
    "mine.py": MINE,
    "helper.py": "ARM = 0",
    "computed.py": "ARM = 0",
    "package/__init__.py": "",
    "package/inner.py": "from .deep import LATE",
    "package/deep.py": "LATE = 0",
    "arm.txt": "0",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("package").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    yield
    for name in ("mine", "helper", "computed", "package", "package.inner", "package.deep"):
        sys.modules.pop(name, None)


def edit(name, old, new):
    """Keeps the size and the time, as a quick edit can, so that Python's own bytecode cache misses it."""
    path = Path(name)
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def regrets(learner="mine:Puller", environment="mine:bandit", seeds=1, scheduler=None, **options):
    entries = {"environments": [{"name": environment}], "learners": [{"name": learner} | options]}
    outcome = oc.sweep({"episodes": 1, "seeds": seeds} | entries, "out", 1, scheduler)
    assert not outcome.failures
    (learners,) = outcome.results.values()
    return [each.regret[-1] for runs in learners.values() for each in runs]


def test_every_edit_shows_in_the_same_process_and_nothing_else_runs_again():
    loaded = importlib.import_module("mine")
    assert regrets() == regrets() == [0]
    assert Path("log.txt").read_text() == "."
    edits = [
        ("mine.py", "GAP = 0"),
        ("helper.py", "0"),
        ("package/deep.py", "0"),
        ("computed.py", "0"),
        ("arm.txt", "0"),
    ]
    for count, (name, old) in enumerate(edits, 1):
        edit(name, old, old.replace("0", "1"))
        assert regrets() == [count]
    assert sys.modules["mine"] is loaded
    assert loaded.ARM == 0
    assert len([*Path("out").glob("*/*.json")]) == 6


def test_what_is_passed_directly_runs_as_it_is_in_memory(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    mine = importlib.import_module("mine")
    mine.ARM = 1
    assert regrets(mine.Puller, mine.bandit) == [1]
    mine.helper.ARM = 2
    assert regrets(mine.Puller, mine.bandit) == regrets(mine.Puller, mine.bandit) == [3]
    assert Path("log.txt").read_text() == ".."
    edit("mine.py", "GAP = 0, 1", "GAP = 0, 5")
    importlib.reload(mine)
    assert regrets(mine.Puller, mine.bandit) == [10]


def test_an_array_that_changes_in_the_middle_is_a_new_run():
    arms = np.zeros(2000)
    assert regrets(arms=arms) == [0]
    arms[1000] = 7
    assert regrets(arms=arms) == [7]


def test_no_run_inherits_the_state_that_another_left():
    assert regrets("mine:Counting", seeds=3) == [1, 1, 1]


NOTEBOOK = """
from __future__ import annotations
import functools, numba, occupancy as oc

SCALE = 1.0

@numba.njit
def scaled(x):
    return SCALE * x

class Rate(oc.LearningRate):
    level: float = 0.5

    def __init__(self):
        super().__init__()

    @oc.kernel
    def at(self, t: int) -> float:
        return scaled(self.level)

def learner(mdp):
    return oc.FTRL(mdp, oc.Tsallis(2), Rate())
"""


def test_a_notebooks_kernels_reach_the_workers(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
    exec(NOTEBOOK, vars(notebook))
    env = oc.make("random")
    for notebook.SCALE in (1.0, 3.0):
        description = {"episodes": 30, "environments": [{"name": "random"}], "learners": [{"name": notebook.learner}]}
        (result,) = oc.sweep(description, "out", 1).results["random"]["FTRL"]
        assert result.regret[-1] == oc.run(oc.FTRL(env.mdp, oc.Tsallis(2), notebook.SCALE / 2), env, 30).regret[-1]
    assert not caplog.records


def test_what_cannot_be_seen_or_sent_runs_here_and_every_time(caplog):
    arms = (arm for arm in [0, 1, 0, 2])  # the first of each two is drawn when the description is checked
    mine = importlib.import_module("mine")

    def learner():
        return mine.Puller([next(arms)])

    assert regrets(learner, mine.bandit) + regrets(learner, mine.bandit) == [1, 2]
    assert "runs anew in every sweep, since the contents of a generator cannot be seen" in caplog.text


def test_an_exit_or_a_crash_with_one_job_fails_that_run_alone():
    troubles = ["exit at once", "crash at once", "exit later", "crash later", "none"]
    learners = [{"name": "mine:Troubled", "trouble": troubles}]
    outcome = oc.sweep({"episodes": 2, "environments": [{"name": "mine:bandit"}], "learners": learners}, "out", 1)
    assert list(outcome.results["mine:bandit"]) == ["Troubled (trouble=none)"]
    assert ["SystemExit: 0" in line for line in outcome.failures] == [True, False, True, False]
    assert ["crashed" in line for line in outcome.failures] == [False, True, False, True]


def test_each_file_gets_the_modules_beside_it():
    for arm, folder in enumerate([Path("first"), Path("second")], 1):
        folder.mkdir()
        (folder / "beside.py").write_text(MINE.replace("GAP = 0", f"GAP = {arm}"))
        text = "episodes = 1\n[[environments]]\nname = 'beside:bandit'\n[[learners]]\nname = 'beside:Puller'"
        (folder / "s.toml").write_text(text)
        assert oc.sweep(folder / "s.toml", "out", 1).results["beside:bandit"]["Puller"][0].regret[-1] == arm


def test_a_cluster_that_outlives_an_edit():
    import distributed

    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        assert regrets(scheduler=cluster.scheduler_address) == [0]
        for name in ("helper.py", "package/deep.py", "computed.py"):
            edit(name, "0", "1")
        edit("mine.py", "GAP = 0, 1", "GAP = 1, 2")
        assert regrets(scheduler=cluster.scheduler_address) == [8]


def test_a_damaged_result_is_run_again():
    first = regrets("ht-ftrl-om", "random")
    next(Path("out/runs").iterdir()).write_text("")
    assert regrets("ht-ftrl-om", "random") == first


def test_a_folder_of_the_first_release_opens_and_keeps_its_runs():
    shutil.copytree(Path(__file__).parent / "data" / "v1" / "sweep", "out")
    stored = {path: path.read_bytes() for path in Path("out/runs").iterdir()}
    runs = oc.load_sweep("out").results["random"]["HT-FTRL-OM (practical)"]
    assert [each.regret[-1] for each in runs] == pytest.approx([22.9342383, 18.8565822])
    regrets("ht-ftrl-om", "random")
    assert all(path.read_bytes() == content for path, content in stored.items())


def test_an_edited_model_file_beside_the_sweep_is_a_new_run():
    Path("study").mkdir()
    Path("study/model.csv").write_text("state,action,next_state,probability,cost\n0,0,0,1,3\n0,1,0,1,0\n")
    Path("first.py").write_text("class First:\n    policy = lambda self: [[1, 0]]\n    update = lambda *all: None")
    text = "episodes = 1\n[[environments]]\nname = 'model.csv'\nhorizon = 1\n[[learners]]\nname = 'first:First'"
    Path("study/s.toml").write_text(text)
    for regret in (3, 5):
        assert oc.sweep("study/s.toml", "out", 1).results["model.csv"]["First"][0].regret[-1] == regret
        edit("study/model.csv", "3", "5")


READERS = """
import abc, concurrent.futures, glob, os, pathlib, sqlite3, subprocess, typing
import numpy as np

def in_a_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return int(pool.submit(pathlib.Path("data/arm.txt").read_text).result())

WAYS = {
    "thread": in_a_thread,
    "glob": lambda: len(glob.glob("data/*.new")),
    "rglob": lambda: len(list(pathlib.Path("data").rglob("*.new"))),
    "here": lambda: sum(name.endswith(".new") for name in os.listdir()),
    "exists": lambda: int(os.path.exists("data/a.new")),
    "is_file": lambda: 1 - pathlib.Path("data/a.old").is_file(),
    "sqlite": lambda: sqlite3.connect("data/arms.db").execute("pragma user_version").fetchone()[0],
    "program": lambda: int(subprocess.check_output(["cat", "data/other.txt"])),
}

class Choice(typing.NamedTuple):
    arm: int = 0

class Base(abc.ABC):
    way: str

class Reader(Base):
    def __init__(self, way: str):
        self.choice = Choice(WAYS[way]())

    def policy(self):
        return np.eye(64)[[self.choice.arm]]

    def update(self, *trajectory):
        with open("log.txt", "a") as file:
            file.write(".")
"""


def write_arm(arm):
    for name in ("data/arm.txt", "data/other.txt"):
        Path(name).write_text(str(arm))
    with contextlib.closing(sqlite3.connect("data/arms.db")) as database:
        database.execute(f"pragma user_version = {arm}")
    if arm:
        Path("data/a.old").rename("data/a.new")
        Path("b.new").touch()


@pytest.fixture
def readers():
    Path("data").mkdir()
    for name, text in (("readers.py", READERS), ("log.txt", ""), ("data/a.old", "")):
        Path(name).write_text(text)
    write_arm(0)


@pytest.mark.parametrize("way", ["thread", "here"])
def test_what_another_thread_read_and_what_a_folder_held_count(readers, way):
    assert regrets("readers:Reader", way=way) == regrets("readers:Reader", way=way) == [0]
    assert Path("log.txt").read_text() == "."
    write_arm(1)
    assert regrets("readers:Reader", way=way) == [1]


@pytest.mark.parametrize("way", ["thread", "glob", "rglob", "here", "exists", "is_file", "sqlite", "program"])
def test_each_way_to_consult_the_disk_is_noted(readers, way):
    consult, reads = runpy.run_path("readers.py")["WAYS"][way], Reads()
    with reads.watching():
        assert consult() == 0
    assert Disk().still_holds(reads.digests)
    write_arm(1)
    assert consult() == 1
    assert not Disk().still_holds(reads.digests)
