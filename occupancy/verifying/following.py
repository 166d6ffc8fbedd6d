"""Leading a learner along a log, so that each of its steps can be compared with the log's alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Table
from occupancy.storage.trace import Trace

# What a learner with a planted mistake may raise: its estimates need not stay finite.
BREAKDOWNS = (ValueError, SolverError, ArithmeticError)
# Entries below this count as 0.
TINY = 1e-300


class Case(NamedTuple):
    """A log, how closely it must agree, and what builds the learner that it describes, with any other settings."""

    trace: Trace
    tol: float
    atol: float
    build: Callable[..., Any]

    @property
    def logs(self) -> dict[str, Any]:
        """The logged tables, under the words that name them."""
        logs = {"x": self.trace.iterates, "the policy": self.trace.policies}
        return {name: log for name, log in logs.items() if log is not None}

    def excess(self, table: Table, expected: Table) -> Table:
        """Each entry's distance from the expected one, in units of the distance that is allowed."""
        with np.errstate(over="ignore"):
            allowed = np.maximum(self.tol * expected + self.atol, np.finfo(float).smallest_subnormal)
            return _distance(table, expected) / allowed


def _distance(table: Table, expected: Table) -> Table:
    distance = np.abs(table - expected) - TINY
    distance[np.isnan(distance)] = np.inf
    return np.maximum(distance, 0, out=distance)


def relative_errors(table: Table, expected: Table) -> Table:
    """Each entry's distance from the expected one, relative to that."""
    with np.errstate(over="ignore"):
        return _distance(table, expected) / np.maximum(expected, TINY)


class Follower:
    """A learner that is fed a log's trajectories and, if it can take them, the log's iterates in place of its own."""

    expects_its_own = True  # whether `expected` is what the learner holds

    def __init__(self, case: Case, learner: Any, losses: Table | None = None) -> None:
        self.case, self.learner = case, learner
        self.losses = case.trace.losses if losses is None else losses
        self.index = 0  # of the coming episode
        self._logs, self._own = case.logs, dict[str, Table]()

    def expected(self) -> dict[str, Table]:
        """What the log should hold for the coming episode."""
        self._own = self._own or {name: self.learner.x if name == "x" else self.learner.policy() for name in self._logs}
        return self._own

    def logged(self, name: str) -> Table:
        """What it does hold. A policy is free at the states that cannot be reached in a known model."""
        table, model = self._logs[name][self.index], self.learner.known_model
        if name == "x" or model is None or model.reachable.all():
            return table
        return np.where(model.reachable[:, None], table, self.expected()[name])

    def excess(self) -> float:
        """How far the log is from `expected`, in units of the distance that is allowed."""
        return max(self.case.excess(self.logged(name), table).max() for name, table in self.expected().items())

    def needed(self, name: str) -> float:
        """The least `name`, "tol" or "atol", at which the log agrees with `expected`, with the other as it is."""
        case, needed = self.case, 0.0
        for logged, table in ((self.logged(key), table) for key, table in self.expected().items()):
            beyond = _distance(logged, table) - (case.atol if name == "tol" else case.tol * table)
            with np.errstate(over="ignore"):
                needed = max(needed, (beyond / (np.maximum(table, TINY) if name == "tol" else 1)).max())
        return float(needed)

    def adopt(self) -> None:
        """Take on the coming episode's logged iterate, or the occupancy of its logged policy."""
        learner, name = self.learner, next(iter(self._logs), None)
        if name is None or not hasattr(learner, "replace_iterate"):
            return
        table = self.logged(name)
        if not (self.expects_its_own and np.array_equal(table, self.expected()[name])):
            if name == "x":
                learner.replace_iterate(table)
                return
            x = learner.x
            if not np.allclose(learner.policy() * x.sum(axis=1, keepdims=True), x, atol=TINY):
                return  # it mixes x with exploration, so its policy does not give x
            policy = learner.layout.policy_of(np.maximum(table, 0) * learner.layout.available)
            if learner.polytope.is_known:
                learner.replace_iterate(learner.polytope.mdp.occupancy(policy))
            else:  # over a set a policy leaves the states' masses open, so they stay ours
                learner.replace_iterate(x.sum(axis=1, keepdims=True) * policy)

    def update(self) -> None:
        """Learn from the coming episode."""
        trace, index = self.case.trace, self.index
        self.learner.update(trace.states[index], trace.actions[index], self.losses[index])
        self.index, self._own = index + 1, {}

    def advance(self) -> None:
        """Both of those."""
        self.adopt()
        self.update()


def has_parts(learner: Any) -> bool:
    """Whether it is FTRL with a rate, an estimator and a bonus that can be replaced."""
    return getattr(learner, "parts", None) is not None


def with_parts(case: Case, **parts: Any) -> Any:
    """The described learner with other parts. A function may stand for one."""
    learner = case.build()
    learner.replace_parts(**parts)
    return learner
