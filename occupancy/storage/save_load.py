"""`save` and `load`, for problems, traces, learners and results."""

from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from occupancy.errors import one_of, whole
from occupancy.files import FilePath, naming
from occupancy.polytope.problem import Problem, Solution
from occupancy.storage.arrays import finite, indices, shaped
from occupancy.storage.checkpoints import CHECKPOINT_FIELDS, can_checkpoint, decode_checkpoint, encode_checkpoint
from occupancy.storage.documents import Fields, read_document, write_document
from occupancy.storage.migrations import migrated
from occupancy.storage.problems import PROBLEM_FIELDS, decode_problem, encode_problem
from occupancy.storage.records import ResultRecord, checked
from occupancy.storage.result import Result
from occupancy.storage.trace import TRACE_FIELDS, Trace, decode_trace

_FIELDS = {
    "problem": PROBLEM_FIELDS,
    "trace": TRACE_FIELDS,
    "checkpoint": CHECKPOINT_FIELDS,
    "result": ResultRecord.__struct_fields__,
    "sweep": ("runs",),
}


def save(item: Any, path: FilePath, solution: Solution | None = None) -> None:
    """Write a problem (with its `solution`, if given), a trace, a learner or a result to a .json or .npz file.

    The file appears whole or not at all. A result's trace is saved on its own.
    """
    if isinstance(item, Problem):
        answer = {} if solution is None else {"x": solution.x} | ({} if solution.q is None else {"q": solution.q})
        write_document(path, "problem", encode_problem(item) | answer)
    elif isinstance(item, Trace):
        write_document(path, "trace", item.fields())
    elif isinstance(item, Result):
        write_document(path, "result", encode_result(item))
    elif can_checkpoint(item):
        write_document(path, "checkpoint", encode_checkpoint(item))
    else:
        raise ValueError(
            f"only a problem, a trace, a result or a learner can be saved, not {type(item).__name__}; "
            "a learner of your own needs state() and restore(state)"
        )


def encode_result(result: Result) -> dict[str, Any]:
    """The fields of a result."""
    fields = {name: getattr(result, name) for name in ResultRecord.__struct_fields__}
    return fields if result.violation is not None else {name: fields[name] for name in fields if name != "violation"}


def decode_result(fields: Fields) -> Result:
    """The inverse of `encode_result`."""
    own = {name: value for name, value in fields.items() if name not in ("format", "version")}
    record = msgspec.structs.asdict(checked("the result", own, ResultRecord))
    times = indices("times", record["times"], (-1,))
    if not len(times) or (np.diff(times, prepend=record["start"]) <= 0).any():
        raise ValueError("times must increase, from after the start")
    uniform = shaped("uniform_regret", record["uniform_regret"], times.shape)
    names = ["regret"] + ["uniform_regret"] * (not np.isnan(uniform).all())  # that policy may never reach a goal
    names += ["violation"] * (record["violation"] is not None)
    curves = {"uniform_regret": uniform} | {name: finite(name, record[name], times.shape) for name in names}
    counters = {name: _number(f"diagnostics[{name!r}]", value) for name, value in record["diagnostics"].items()}
    record.update(curves, times=times, diagnostics=counters)
    return Result(**record)


def _number(name: str, value: Any) -> float:
    if value is None:
        raise ValueError(f"{name} is null")
    return shaped(name, value, ()).item()


def read_items(path: FilePath) -> list[tuple[str, Fields]]:
    """The kind and the fields of each thing in a file. Only problems come more than one to a file."""
    document = read_document(path)
    if document == []:
        raise ValueError("it is an empty list")
    items = []
    for item in document if isinstance(document, list) else [document]:
        if not isinstance(item, dict) or not ("format" in item or "loss" in item):
            raise ValueError('it is not one of our files: it has no field "format", and is not a problem')
        name = one_of("format", item.get("format", "occupancy-problem"), tuple(f"occupancy-{kind}" for kind in _FIELDS))
        kind = name.removeprefix("occupancy-")
        current = migrated(Fields(f"the {kind}", item), whole("version", item.get("version", 1)))
        items.append((kind, Fields(current.name, current, ("format", "version", *_FIELDS[kind]))))
    return items


def decode(kind: str, fields: Fields, given: dict[str, Any]) -> Any:
    """The thing that the fields describe."""
    if kind == "checkpoint":
        return decode_checkpoint(fields, given)
    if kind == "sweep":
        raise ValueError("it lists a sweep's runs; open its folder with load_sweep")
    if kind == "result":
        return decode_result(fields)
    return decode_trace(fields, given) if kind == "trace" else decode_problem(fields, given)


def claim_in(fields: Fields, problem: Problem) -> Any:
    """The solution that a problem's fields carry, as `certify` takes it."""
    q = shaped("q", fields["q"], (-1,)) if "q" in fields else None
    return SimpleNamespace(x=shaped("x", fields["x"], problem.polytope.shape), q=q)


def load(path: FilePath, **settings: Any) -> Any:
    """Read what `save` wrote, or a problem or a trace written by other code. A list of problems gives a list.

    Files hold no code, so a solver or a part of your own has to be passed again among `settings`, and a
    learner of your own as `learner=`, which is then given the saved state.
    """
    with naming(path):
        items = [decode(kind, fields, settings) for kind, fields in read_items(path)]
    return items[0] if len(items) == 1 else items
