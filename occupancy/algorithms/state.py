"""What a learner has learned, as named arrays and numbers. These names are the checkpoint format.

Tables are (S, A) and counts are by pair and successor, whatever order the kernels keep them in. Nothing
that can be derived is stored, and whatever a solver keeps is optional and opaque.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from occupancy.mdp.inputs import as_array


class Field(NamedTuple):
    """One stored array or number: an attribute of `owner`."""

    name: str
    owner: Any
    attribute: str
    below: int | None = None  # for indices, which kernels use unchecked
    is_optional: bool = False

    def read(self) -> Any:
        return getattr(self.owner, self.attribute)

    def write(self, saved: Any) -> None:
        value, current = as_array(self.name, saved), self.read()
        if value.size != np.size(current) or (value.size and value.shape != np.shape(current)):
            raise ValueError(f"{self.name} has shape {value.shape}, but {np.shape(current)} is needed")
        if np.isnan(value).any() or (self.below is not None and not ((value >= 0) & (value < self.below)).all()):
            raise ValueError(f"{self.name} holds a value that is out of range")
        if isinstance(current, np.ndarray):
            current[...] = value.reshape(current.shape)
        else:
            setattr(self.owner, self.attribute, type(current)(value))


class Computed(NamedTuple):
    """An array of any shape, or a dict of such, that `read` makes and `write` checks and takes.

    An optional one is left out if `read` returns None.
    """

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]
    is_optional: bool = False


# A callable among the fields rebuilds what follows from those before it.
State = Iterator[Field | Computed | Callable[[], None]]


def plain(owner: Any, *names: str) -> State:
    """Attributes that are stored as they are, under their own names."""
    return (Field(name, owner, name) for name in names)


def stored_means(means: Any) -> State:
    """What a checkpoint holds of a `LossMeans`."""
    summaries = means.summaries
    yield Computed("summaries", lambda: summaries.rows[: summaries.used], summaries.replace)
    yield Field("summary_rows", summaries, "slots", below=summaries.used)
    yield Field("is_pooling", means, "is_pooling", below=2 if means.n_pooled else 1)
    yield from plain(means, "records", "dips", "dip_logs", "squares", "log_term", "confidence")
    yield from plain(means, "lowest", "unit", "has_unit", "noise", "depth", "deviation", "limit")


def _all_stored(learner: Any) -> State:
    yield from learner._stored()
    yield Computed("parts", learner._users_parts.read, learner._users_parts.write, is_optional=True)


def read_state(learner: Any) -> dict[str, Any]:
    """A copy of a learner's state. A solve that is under way is finished first, which changes no result."""
    learner.finish_planning()
    values = {field.name: field.read() for field in _all_stored(learner) if not callable(field)}
    return {name: copy.deepcopy(value) for name, value in values.items() if value is not None}


def write_state(learner: Any, state: dict[str, Any]) -> None:
    """Give a new learner the state of one that was built in the same way.

    The state of an earlier rule `is_partial`: what it lacks stays as in a new learner.
    """
    for step in _all_stored(learner):
        if callable(step):
            step()
        elif step.name in state:
            try:
                step.write(state[step.name])
            except (KeyError, TypeError) as error:
                raise ValueError(f"the state's {step.name} lacks or garbles {error}") from None
        elif not (step.is_optional or state.get("is_partial")):
            raise ValueError(f"the state has no field {step.name!r}")
