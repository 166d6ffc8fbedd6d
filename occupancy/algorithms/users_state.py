"""The state of users' own learners and parts.

An object offers its state through `state()`, a dict of arrays and numbers, and takes it back through
`restore(state)`. The fields of a struct are state as they are.
"""

from typing import Any

import numpy as np

from occupancy.jit import Struct
from occupancy.mdp.inputs import as_array

_FILLED_BY_RUN = ("all_losses", "seen_costs")


def is_users(item: object) -> bool:
    """Whether the object's class is defined outside this package."""
    return not type(item).__module__.startswith("occupancy.")


def offers_state(item: object) -> bool:
    """Whether it has `state()` and `restore(state)`."""
    return callable(getattr(item, "state", None)) and callable(getattr(item, "restore", None))


def read_own(item: Any, prefix: str = "") -> dict[str, Any]:
    """Copies of all that is known of an object's state, under flat names. Empty for a plain function."""
    item, state = getattr(item, "__self__", item), dict[str, Any]()
    if isinstance(item, Struct):
        for name in item._fields:
            value = getattr(item, name, None)
            if isinstance(value, Struct):
                state |= read_own(value, f"{prefix}{name}.")
            elif value is not None and is_users(item) and name not in _FILLED_BY_RUN:
                state[prefix + name] = np.array(value)
    if is_users(item) and offers_state(item):
        offered = item.state()
        if not isinstance(offered, dict):
            raise ValueError(f"{type(item).__name__}.state() must return a dict of arrays, not {offered!r}")
        state |= {f"{prefix}state.{name}": np.array(as_array(name, value)) for name, value in offered.items()}
    return state


def write_own(item: Any, saved: dict[str, Any]) -> None:
    """The inverse of `read_own`. Fields that are not among those `saved` stay as they are."""
    item, groups = getattr(item, "__self__", item), dict[str, dict[str, Any]]()
    for path, value in saved.items():
        head, dot, rest = path.partition(".")
        groups.setdefault(head if dot else "", {})[rest if dot else head] = np.array(as_array(path, value))
    offered, fields = groups.pop("state", None), groups.pop("", {})
    for name in (*fields, *groups):
        if not (isinstance(item, Struct) and name in item._fields):
            raise ValueError(f"the saved state has {name!r}, which is no field of {type(item).__name__}")
    if offered is not None and not offers_state(item):
        raise ValueError(f"the saved state needs {type(item).__name__} to have state() and restore(state)")
    if changed := {name: value for name, value in fields.items() if not np.array_equal(value, getattr(item, name))}:
        Struct.restore(item, changed)
    for name, inner in groups.items():
        write_own(getattr(item, name), inner)
    if offered is not None:
        item.restore({name: value if value.ndim else value.item() for name, value in offered.items()})


class UsersParts:
    """The user's own objects among a learner's settings.

    A field that is as it was at the start is a setting, which the object that is passed again may change.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self.parts = {name: part for name, part in settings.items() if is_users(part) and _has_state(part)}
        self.at_start = {name: read_own(part) for name, part in self.parts.items()}

    def read(self) -> dict[str, Any] | None:
        """Each part's state, or None if none has any."""
        states = {}
        for name, part in self.parts.items():
            first = self.at_start[name]
            if state := {
                path: value
                for path, value in read_own(part).items()
                if "state." in path or not np.array_equal(value, first.get(path, ()))
            }:
                states[name] = state
        return states or None

    def write(self, states: dict[str, Any]) -> None:
        """The inverse of `read`."""
        for name, state in dict(states).items():
            if name not in self.parts:
                raise ValueError(f"the saved {name} has a state, and the one that was passed cannot take it")
            write_own(self.parts[name], dict(state))
            self.at_start[name] = {path: value for path, value in self.at_start[name].items() if path not in state}


def _has_state(part: Any) -> bool:
    owner = getattr(part, "__self__", part)
    return isinstance(owner, Struct) or offers_state(owner)
