"""Logs of trajectories."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import flag, whole
from occupancy.mdp.inputs import as_array
from occupancy.mdp.layout import Layout
from occupancy.storage.arrays import indices, shaped
from occupancy.storage.documents import Fields
from occupancy.storage.learners import encode_learner, learner_builder

_LOGS = ("start", "states", "actions", "losses", "iterates", "policies")
TRACE_FIELDS = ("model", "learner", *_LOGS, "index_base", "earlier_rule")


class Trace:
    """What a learner saw: `states`, `actions` and `losses`, with one row an episode and one column a step.

    `learner` is one of ours, built as the log's author meant theirs to be; only its settings are taken.
    `iterates` or `policies` are what their code computed before each episode, in the shape (T, S, A) or, by layer,
    (T, H, width, A), where narrower layers are padded at the end. `states` may be numbered overall or within their
    layers. The trace holds copies, numbered overall.

    `earlier_rule` says that an earlier release wrote the log, with a practical learner whose rule has since changed.
    """

    earlier_rule = False

    def __init__(
        self,
        learner: Any,
        states: ArrayLike,
        actions: ArrayLike,
        losses: ArrayLike,
        iterates: ArrayLike | None = None,
        policies: ArrayLike | None = None,
        start: int = 0,
    ) -> None:
        self.description, self.start = copy.deepcopy(encode_learner(learner)), whole("start", start, least=0)
        self._take(learner.layout, (states, actions, losses, iterates, policies), True)

    def _take(self, layout: Layout, logs: tuple[Any, ...], copies: bool | None) -> None:
        states, actions, losses, iterates, policies = logs
        self.losses = np.array(shaped("losses", losses, (-1, layout.horizon)), np.float64, copy=copies)
        self.states = indices("states", states, self.losses.shape)
        self.actions = indices("actions", actions, self.losses.shape)
        self.iterates, self.policies = (
            None if values is None else _tables(name, values, len(self.losses), layout, copies)
            for name, values in (("iterates", iterates), ("policies", policies))
        )
        # The numbering under which fewer states lie outside their layers. If both fit, it is that of the tables.
        first, widths = layout.offsets[:-1], np.array(layout.widths)
        within, overall = (((own < 0) | (own >= widths)).sum() for own in (self.states, self.states - first))
        if within < overall or (within == overall and 4 in (np.ndim(iterates), np.ndim(policies))):
            self.states += first

    def checked(self, layout: Layout) -> "Trace":
        """The same trace, if its logs still fit one another. They may have been edited."""
        same = copy.copy(self)
        same._take(layout, (self.states, self.actions, self.losses, self.iterates, self.policies), None)
        return same

    @property
    def trajectories(self) -> list[tuple[Any, Any, Any]]:
        """The arguments of `learner.update`, for each episode."""
        return list(zip(self.states, self.actions, self.losses, strict=True))

    def fields(self) -> dict[str, Any]:
        """The trace as a document."""
        logs = {name: getattr(self, name) for name in _LOGS} | {"earlier_rule": self.earlier_rule or None}
        return self.description | {name: log for name, log in logs.items() if log is not None}


def _tables(name: str, values: Any, count: int, layout: Layout, copies: bool | None) -> Any:
    """`count` tables over all states, from those or from tables by layer."""
    array, widths = as_array(name, values), np.array(layout.widths)
    if array.ndim == 4:
        is_state = np.arange(widths.max()) < widths[:, None]
        array = shaped(name, array, (count, *is_state.shape, layout.n_actions))[:, is_state]
    return np.array(shaped(name, array, (count, *layout.shape)), np.float64, order="C", copy=copies)


def decode_trace(fields: Fields, given: dict[str, Any]) -> Trace:
    """The inverse of `Trace.fields`."""
    learner = reference_builder(fields, given)()
    shape = (-1, learner.layout.horizon)
    states, actions = (indices(name, fields[name], shape, fields) for name in ("states", "actions"))
    logged = (fields.get("iterates"), fields.get("policies"), fields.get("start", 0))
    trace = Trace(learner, states, actions, fields["losses"], *logged)
    trace.earlier_rule = flag("earlier_rule", fields.get("earlier_rule", False))
    return trace


def reference_builder(fields: Fields, given: dict[str, Any]) -> Callable[..., Any]:
    """What builds the described learner, on our exact solvers whichever the log's author used."""
    stored = Fields("settings", Fields("learner", fields["learner"]).get("settings", {}))
    exact = {name: solver for name, solver in (("solver", "newton"), ("bound_solver", "dp")) if name in stored}
    return learner_builder(fields, exact | given)
