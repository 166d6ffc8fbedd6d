import copy
import functools
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import occupancy as oc
from occupancy.fingerprints import doubt, fingerprint

PROGRAM = """
import abc, dataclasses, enum, functools, logging, os, threading, typing
import numba, numpy as np
import occupancy as oc
import helper
from numpy.random import rand

RATE, UNUSED, TABLE, NAMES = 0.25, 11, np.arange(2000.0), {"a", "b", "c", ("d", 1)}
LOG, LOCK = logging.getLogger("mine"), threading.Lock()

class Colour(enum.Enum):
    RED = 101

class Pair(typing.NamedTuple):
    left: int = 102

@dataclasses.dataclass
class Settings:
    depth: typing.Optional[int] = 103
    extras: list[int] = dataclasses.field(default_factory=list)

@functools.cache
def cached():
    return 104

@numba.njit
def compiled(x):
    return x + 105

class Shifted(oc.Noise):
    shift: float

    @oc.kernel
    def draw(self, stream):
        return self.shift + 106

def scaled(factor):
    return lambda x, power=107, *, offset=108: factor * x**power + offset

def even(n):
    return n == 0 or not even(n - 1) or 109

class Base(abc.ABC):
    limit: int = 110

    @property
    def size(self):
        return 111

    @staticmethod
    def late():
        import lazy
        return lazy.VALUE

class Learner(Base):
    scale = scaled(112)

    def policy(self):
        super().policy(LOG, LOCK, rand, Colour.RED, Pair(), Settings(), cached, compiled, Shifted, even, NAMES)
        return [RATE * entry + helper.twice(1) for entry in TABLE], os.environ.get("SWEEP_TEST_RATE")
"""
FILES = {
    "program": PROGRAM,
    "helper": "FACTOR, SPARE = 113, 12\ndef twice(x):\n    return FACTOR * x\n",
    "lazy": "VALUE = 114\n",
}


@pytest.fixture
def learner_print(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def after(old="", new=""):
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        try:
            text = fingerprint(__import__("program").Learner)
        finally:
            for name in FILES:
                sys.modules.pop(name, None)
        assert doubt(text) is None
        return text

    return after


def test_every_edit_that_a_class_can_reach_shows_and_no_other(learner_print, monkeypatch):
    edits = [(str(number), "999") for number in range(101, 115)]
    edits += [("0.25", "0.26"), ("2000.0", "2000"), ('"c"', '"e"'), ("shift: float", "shift: int"), ("* x", "+ x")]
    prints = [learner_print(), *(learner_print(*edit) for edit in edits)]
    assert len(set(prints)) == len(prints)
    for harmless in (("0.25, 11", "0.25, 13"), ("113, 12", "113, 13"), ("class Base", "# a note\n\nclass Base")):
        assert learner_print(*harmless) == prints[0]
    monkeypatch.setenv("SWEEP_TEST_RATE", "2")
    assert learner_print() not in prints


def test_another_process_agrees(learner_print, tmp_path):
    here = [learner_print(), fingerprint(oc.make("random", noise=oc.Pareto(1.7, 0.2)))]
    code = (
        "import program, occupancy as oc; from occupancy.fingerprints import fingerprint as f;"
        "print(f(program.Learner), f(oc.make('random', noise=oc.Pareto(1.7, 0.2))))"
    )
    variables = os.environ | {"PYTHONHASHSEED": "7"}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=variables, text=True).split() == here


def test_things_that_look_alike_differ():
    long = np.zeros(2000)
    things = [
        *(0, 0.0, False, "0", b"0", None, (), [], {}, set(), frozenset(), ((),), ("a", "b"), ("ab",), (1, 23), (12, 3)),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, np.int64), np.zeros(8, np.float32), np.zeros(()), np.float64(0)),
        *(np.zeros((0, 2)), np.zeros((2, 0)), long, np.where(np.arange(2000) == 1000, 1.0, long)),
        *(np.triu(np.ones((2, 2))), np.triu(np.ones((2, 2))).T, np.array([[], 1], object), np.array([[], 2], object)),
        *(np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0]), sparse.eye_array(2), sparse.eye_array(3)),
        *(
            lambda x: x + 1,
            lambda x: x + 2,
            lambda x: x + 1.0,
            lambda x: np.sin(x),
            lambda x: np.cos(x),
            np.sin,
            np.cos,
        ),
        *(functools.partial(max, 1), functools.partial(max, 2), [1].count, [2].count, re.compile("a"), re.compile("b")),
        *(np.random.default_rng(0), np.random.default_rng(1), np.random.default_rng(0).random),
        *(oc.Pareto(1.7, 0.2), oc.Pareto(1.7, 0.3), oc.StudentT(1.7, 0.2), oc.Tsallis(1.5), 2 * oc.Tsallis(1.5)),
    ]
    prints = [fingerprint(thing) for thing in things]
    assert not any(map(doubt, prints))
    assert len(set(prints)) == len(things)
    assert prints == [fingerprint(copy.deepcopy(thing)) for thing in things]


DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.floats(allow_nan=False) | st.text("ab 1", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text("ab"), inner),
    max_leaves=6,
)


@given(st.lists(DATA, min_size=8, max_size=8))
def test_plain_data_has_one_fingerprint_for_each_spelling(things):
    pairs = {(repr(thing), fingerprint(eval(repr(thing), {"inf": np.inf}))) for thing in things}
    assert len(pairs) == len({text for text, _ in pairs}) == len({digest for _, digest in pairs})


def test_use_and_travel_change_nothing():
    env = oc.make("random", noise=oc.Pareto(1.7, 0.2))
    before = fingerprint(env)
    assert env.mdp.reachable.any()
    assert env.fingerprint
    assert fingerprint(env) == fingerprint(pickle.loads(pickle.dumps(env))) == before
    assert fingerprint(np.arange(6.0).reshape(2, 3)) == fingerprint(np.asfortranarray(np.arange(6.0).reshape(2, 3)))


def test_what_cannot_be_seen_is_said_and_equals_nothing():
    numbers = (number for number in range(3))
    first, second = (fingerprint(lambda: next(numbers)) for _ in range(2))
    assert first != second
    assert doubt(first) == "the contents of a generator cannot be seen"


def test_two_lambdas_are_two_adversaries():
    env = oc.make("random", noise=oc.Pareto(1.7, 0.2))

    def plain(history, policy):
        return env.mean_loss

    def mirrored(history, policy):
        return 1 - env.mean_loss

    def regret_under_the_second(*functions):
        learner = oc.HTFTRLOM(env.mdp, 1.5, 1.0)
        return [oc.run(learner, env.with_regime(oc.Adaptive(each, (0, 1))), 200).regret[-1] for each in functions][1]

    lambdas = (lambda history, policy: env.mean_loss), (lambda history, policy: 1 - env.mean_loss)
    assert regret_under_the_second(*lambdas) == regret_under_the_second(plain, mirrored) > 0


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy since Python 3.14")
def test_an_annotation_may_name_what_only_a_type_checker_imports():
    exec("class Learner:\n    table: Unknown\n    def policy(self) -> Unknown: ...", namespace := {"__name__": "mine"})
    assert doubt(fingerprint(namespace["Learner"])) is None
