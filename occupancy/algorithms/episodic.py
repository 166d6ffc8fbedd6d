"""What all episodic learners share: a compiled core, and the Python methods that step it."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.learner import Learner
from occupancy.errors import SolverError
from occupancy.jit import Const, Flags, Indices, Mask, Struct, Table, Vector, kernel, virtual
from occupancy.jit.direct import call_unchecked
from occupancy.mdp.dynamics import Dynamics, row_span
from occupancy.mdp.inputs import as_array
from occupancy.mdp.layout import Layout
from occupancy.status import FAILED, READY

_NO_SUCH_STATE, _NO_SUCH_ACTION, _NOT_FINITE = range(3)


class EpisodicCore(Struct):
    """A learner as the compiled loop sees it."""

    episodes: int
    offsets: Indices
    available: Mask
    policy: Table
    policy_version: int  # changes whenever `policy` does
    x: Table  # the occupancy of `policy` in the learner's own model, if it has one
    is_x_exact: bool  # and that model is the learner's `known_model`, so that `run` need not evaluate the policy
    all_losses: Table  # if it is set, `run` fills in every pair's loss before it calls `observe`
    seen_costs: Table  # and the (K, H) noisy costs along the trajectory

    def __init__(self, layout: Layout) -> None:
        self.offsets, self.available = layout.offsets, layout.available
        self.policy, self.x = layout.uniform_policy(), np.zeros(layout.shape)

    def __copy__(self) -> Any:
        return copy.deepcopy(self)

    @virtual
    def prepare(self) -> int:
        """Bring `policy` up to date. Returns READY, FAILED, or PAUSED if it needs another call."""
        raise NotImplementedError

    @virtual
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        """Learn from one valid trajectory, played with the prepared policy."""
        raise NotImplementedError


@kernel
def _prepare(core: EpisodicCore) -> int:
    return core.prepare()


@kernel
def _learn(
    core: EpisodicCore, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]
) -> tuple[int, int]:
    """Observe a trajectory if it is valid. Otherwise return the first faulty step and its fault."""
    for step in range(len(states)):
        layer = min(step, len(core.offsets) - 2)  # a stationary model has one
        if not core.offsets[layer] <= states[step] < core.offsets[layer + 1]:
            return step, _NO_SUCH_STATE
        if not (0 <= actions[step] < core.available.shape[1] and core.available[states[step], actions[step]]):
            return step, _NO_SUCH_ACTION
        if not np.isfinite(losses[step]):
            return step, _NOT_FINITE
    core.observe(states, actions, losses)
    core.episodes += 1
    return -1, 0


@kernel
def first_impossible_step(dynamics: Dynamics, states: Const[Indices], actions: Const[Indices]) -> int:
    """The first step whose state has probability 0 in a model, or -1. Stops at indices out of range."""
    for step in range(len(states)):
        layer = step * dynamics.is_layered
        position = states[step] - dynamics.offsets[layer]
        if not 0 <= position < dynamics.offsets[layer + 1] - dynamics.offsets[layer]:
            break
        if step == 0:
            if dynamics.initial[position] == 0:
                return step
        else:
            state, action = states[step - 1], actions[step - 1]
            if not (0 <= action < dynamics.available.shape[1] and dynamics.available[state, action]):
                break
            begin, end = row_span(dynamics, layer - dynamics.is_layered, state, action)
            entry = begin + np.searchsorted(dynamics.successor[begin:end], position)
            if entry == end or dynamics.successor[entry] != position:
                return step
    return -1


class EpisodicLearner(Learner):
    """A learner that plays one policy an episode. Step it with `policy` and `update`, or pass it to `run`."""

    core: EpisodicCore
    layout: Layout
    known_model: Any = None  # the transitions that it was told, if any
    _goal: Flags | None = None  # where its episodes end, if they have no horizon
    information = "bandit"  # what it is shown of the losses

    @property
    def has_fixed_polytope(self) -> bool:
        """Whether it has a `polytope` that it was given, and does not learn."""
        return self.known_model is not None

    @property
    def episodes(self) -> int:
        """How many episodes it has learned from."""
        return self.core.episodes

    def policy(self) -> Table:
        """The (S, A) policy for the coming episode."""
        self._prepare()
        return self.core.policy.copy()

    def update(self, states: ArrayLike, actions: ArrayLike, losses: ArrayLike, costs: Any = None) -> None:
        """Learn from one episode: H states, numbered overall, with their actions and losses.

        No built-in learner reads the noisy `costs`. Bad input raises ValueError and leaves the learner as it was.
        """
        self._check_idle()
        count = self.layout.horizon if self._goal is None else as_array("states", states).size
        visited = self._steps("states", states, np.int64, count)
        taken = self._steps("actions", actions, np.int64, count)
        suffered = self._steps("losses", losses, np.float64, count)
        if self._goal is not None:
            is_goal = self._goal.take(visited, mode="clip") & (visited == visited % len(self._goal))
            for step in np.flatnonzero(is_goal)[:1]:
                raise ValueError(f"step {step}: state {visited[step]} is a goal, and a trajectory ends before one")
        if self.known_model is not None:
            step = call_unchecked(first_impossible_step, self.known_model.dynamics, visited, taken)
            if step >= 0:
                raise ValueError(f"step {step}: the model gives state {visited[step]} probability 0 here")
        self._prepare()
        step, fault = call_unchecked(_learn, self.core, visited, taken, suffered)
        if step >= 0:
            layer = step if self._goal is None else 0
            first, end = self.layout.offsets[layer : layer + 2]
            faults = {
                _NO_SUCH_STATE: f"state {visited[step]} is not in layer {layer}, which holds {first} to {end - 1}",
                _NO_SUCH_ACTION: f"action {taken[step]} is not available in state {visited[step]}",
                _NOT_FINITE: f"the loss is {suffered[step]}",
            }
            raise ValueError(f"step {step}: {faults[fault]}")

    def prepare(self) -> None:
        """Compute the coming episode's policy now, and not when it is first asked for."""
        self._prepare()

    def _prepare(self) -> None:
        while (status := call_unchecked(_prepare, self.core)) != READY:
            if status == FAILED:
                raise self.failure()

    def failure(self) -> SolverError:
        """The error to raise when the core cannot prepare a policy."""
        return SolverError(f"{self.name} could not compute a policy for episode {self.episodes + 1}")

    def _steps(self, name: str, values: ArrayLike, dtype: type, count: int) -> Any:
        array = values if type(values) is np.ndarray and values.dtype == dtype else as_array(name, values)
        if array.shape != (count,):
            raise ValueError(f"{name} must hold {count} entries, one a step, not shape {array.shape}")
        if dtype is np.int64 and array.dtype.kind == "f" and not (np.isfinite(array) & (array == array.round())).all():
            raise ValueError(f"{name} must be whole numbers, not {array.tolist()}")
        return np.ascontiguousarray(array, dtype)
