"""Structs and kernels: what a user's class declares is what compiled code sees, and nothing crashes."""

import copy
import logging
import os
import pickle
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest

import occupancy as oc
from occupancy.jit import Struct, Vector, cache, kernel, kernels, virtual
from occupancy.values import Value, frozen


class Part(Struct):
    level: float = 5.0

    @virtual
    @kernel
    def at(self, index: int) -> float:
        return self.level


class Lookup(Part):
    table: Vector

    @kernel
    def at(self, index):
        return self.table[index]


class Wrapper(Part):
    inner: Part

    @kernel
    def at(self, index):
        return self.inner.at(index)


class Fixed(Value, Lookup):
    pass


class Extended(Fixed):
    def __init__(self, table):
        super().__init__(table=table)
        self.level = 2.0


@kernel
def ask(part: Part, index: int) -> float:
    return part.at(index)


def test_defaults_reach_kernels_however_they_are_written():
    class Plain(Part):
        level = 3.0

    class Annotated(Part):
        level: float = 4.0

    class Mixin:
        level = 6.0

    class Mixed(Mixin, Part):
        pass

    parts = [Part(), Part(level=1), Plain(), Annotated(), Annotated(level=7.0), Mixed()]
    assert [ask(part, 0) for part in parts] == [part.level for part in parts] == [5, 1, 3, 4, 7, 6]


def test_each_instance_gets_its_own_default_array():
    class Filled(Lookup):
        table = np.ones(2)

    Filled().table[0] = 9
    assert ask(Filled(), 0) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Part(levl=1.0), "no field 'levl'; it has level"),
        (lambda: Part(level="high"), "Part.level holds one float64"),
        (lambda: Lookup(table=[1.0]), "Lookup.table must be .* not list"),
        (lambda: Wrapper(inner=None), "Wrapper.inner must be a Part"),
        (lambda: type("Both", (Lookup, Wrapper), {}), "cannot be both"),
        (lambda: type("Hidden", (Part,), {"level": property(lambda self: 1.0)}), "Hidden.level is a field"),
        (lambda: type("Retyped", (Part,), {"__annotations__": {"level": int}}), "cannot become int64"),
        (lambda: ask(Part, 0), "integer"),
    ],
)
def test_what_kernels_could_not_honour_is_refused(build, message):
    with pytest.raises(TypeError, match=message):
        build()


@pytest.mark.parametrize(("kind", "field"), [(Wrapper, "inner"), (Lookup, "table")])
def test_an_unset_field_is_named(kind, field):
    for read in (lambda part: ask(part, 0), lambda part: getattr(part, field)):
        with pytest.raises(AttributeError, match=f"{kind.__name__}.{field} is not set"):
            read(kind())


def test_a_users_kernel_checks_its_indices_unless_told_not_to():
    with pytest.raises(IndexError):
        ask(Lookup(table=np.zeros(2)), 10**12)

    @kernel(check_indices=False)
    def past_the_end(values: Vector) -> float:
        return values[2]

    assert past_the_end(np.arange(3.0)[:2]) == 2


def test_a_users_field_does_not_alias_a_read_only_array():
    model = frozen(np.zeros(2))
    assert not np.shares_memory(Lookup(table=model).table, model)


def test_a_method_that_is_replaced_is_replaced_for_kernels_too(monkeypatch):
    part = Part()
    part.at = lambda index: 8.0
    assert ask(part, 0) == part.at(0) == ask(copy.deepcopy(part), 0) == 8
    assert Part().inherits(Part, "at")
    assert not part.inherits(Part, "at")
    assert not Lookup().inherits(Part, "at")
    monkeypatch.setattr(Part, "at", lambda self, index: 9.0)
    assert ask(Part(), 0) == 9


@pytest.mark.parametrize("clone", [lambda x: x, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_struct_that_is_a_value_never_changes(clone):
    table = np.ones(2)
    value = clone(Extended(table))
    table[0] = 7
    changes = [
        lambda: setattr(value, "level", 1.0),
        lambda: setattr(value, "table", table),
        lambda: setattr(value, "at", lambda index: 0.0),
        lambda: value.restore({"table": table}),
        lambda: value.allocate({"table": 2}),
        lambda: value.table.fill(0),
    ]
    for change in changes:
        with pytest.raises((AttributeError, ValueError), match=r"never changes|read-only"):
            change()
    assert (ask(value, 0), value.level) == (1, 2)


def test_an_import_loads_no_kernel():
    program = (
        "import gc, occupancy.cli.main; from occupancy.jit.kernels import Kernel; "
        "print([k.name for k in gc.get_objects() if type(k) is Kernel and 'dispatcher' in vars(k)])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_a_system_error_stays_one():
    @kernel
    def broken() -> None:
        raise SystemError("unrelated")

    def fail(index):
        raise SystemError("unrelated")

    for call in (broken, lambda: ask(Part(at=fail), 0)):
        with pytest.raises(SystemError, match="unrelated"):
            call()


def test_a_numba_without_a_private_attribute_is_refused():
    with pytest.raises(RuntimeError, match="has no _cache"):
        cache.replace_private(object(), "_cache", None)


@pytest.mark.parametrize(("is_terminal", "level"), [(True, logging.WARNING), (False, logging.INFO)])
def test_only_a_terminal_hears_of_compiling(is_terminal, level, monkeypatch, caplog):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with caplog.at_level(logging.INFO, "occupancy"):
        kernels._announce_compiling.__wrapped__()
    assert [record.levelno for record in caplog.records] == [level]


def test_the_cache_is_used_and_survives_damage_and_edits(tmp_path):
    shutil.copytree(cache.PACKAGE, tmp_path / "occupancy", ignore=shutil.ignore_patterns("__pycache__"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    program = (
        "import occupancy as oc; print(oc.Gaussian().sample(1)[0], len(oc.Gaussian.draw.dispatcher.stats.cache_hits))"
    )

    def draw():
        done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
        assert not done.stderr
        return tuple(map(float, done.stdout.split()))

    value = oc.Gaussian().sample(1)[0]
    assert [draw(), draw()] == [(value, 0), (value, 1)]
    for number, path in enumerate(sorted(tmp_path.rglob("*.nbc"))):
        content = path.read_bytes()
        path.write_bytes(content[:500] + bytes(500) + content[1000:] if number % 2 else b"")
    assert draw() == (value, 0)
    stream = tmp_path / "occupancy" / "jit" / "stream.py"
    stream.write_text(stream.read_text().replace("return math.sqrt(-2 *", "return 2 * math.sqrt(-2 *"))
    assert draw() == (2 * value, 0)


def test_a_method_under_njit_is_checked_too():
    class Jitted(Lookup):
        @numba.njit
        def at(self, index):
            return self.table[index]

    with pytest.raises(IndexError):
        ask(Jitted(table=np.zeros(1)), 5)


def test_a_disabled_jit_is_named_as_the_cause():
    program, variables = "import occupancy as oc; oc.Gaussian().sample(1)", os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert "NUMBA_DISABLE_JIT is set" in done.stderr
