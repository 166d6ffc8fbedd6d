"""Transition probabilities as kernels see them, and the passes over them."""

import numpy as np

from occupancy.jit import Const, Flags, Indices, Links, Mask, Struct, Table, Vector, inline, kernel
from occupancy.jit.lanes import LANES, fma, load, splat, store, total
from occupancy.mdp.inputs import Rows
from occupancy.mdp.layout import Layout
from occupancy.values import Value, frozen


class Dynamics(Struct):
    """Compressed rows for all layers. Layers with the same table point to the same rows.

    If the last layer has a table too, it is the only one, and leads to itself.
    """

    is_layered: bool
    offsets: Indices
    initial: Vector
    available: Mask
    first_row: Indices
    row_start: Indices
    successor: Links  # counted from the start of the next layer
    probability: Vector

    def __init__(self, layout: Layout, tables: list[Rows]) -> None:
        self.offsets, self.initial, self.available = layout.offsets, layout.initial, layout.available
        self.is_layered = len(tables) < layout.horizon
        first_rows: dict[int, int] = {}
        starts, successors, probabilities = [np.zeros(1, np.int64)], [np.zeros(0, np.uint32)], [np.zeros(0)]
        n_rows = 0
        for rows in tables:
            if id(rows) not in first_rows:
                first_rows[id(rows)] = n_rows
                n_rows += len(rows.start) - 1
                starts.append(rows.start[1:] + starts[-1][-1])
                successors.append(rows.successor)
                probabilities.append(rows.probability)
        self.first_row = np.array([first_rows[id(rows)] for rows in tables], np.int64)
        self.row_start = np.concatenate(starts)
        self.successor = np.concatenate(successors)
        self.probability = np.concatenate(probabilities)


class FixedDynamics(Value, Dynamics):
    """A model's own rows, which nothing may change. A learner keeps its estimates in plain `Dynamics`."""

    how_to_change = "make a new model"

    def __init__(self, layout: Layout, tables: list[Rows]) -> None:
        super().__init__(layout, tables)
        for array in (self.first_row, self.row_start, self.successor, self.probability):
            frozen(array)  # they are ours already, so this spares a copy


@inline
def row_span(dynamics: Dynamics, layer: int, state: int, action: int) -> tuple[int, int]:
    """Where a pair's successors begin and end. Pairs of the last layer have none."""
    if layer == len(dynamics.first_row):
        return 0, 0
    row = dynamics.first_row[layer] + (state - dynamics.offsets[layer]) * dynamics.available.shape[1] + action
    return dynamics.row_start[row], dynamics.row_start[row + 1]


@inline
def first_successor(dynamics: Dynamics, layer: int) -> int:
    """The state from which a layer's successors are counted."""
    return dynamics.offsets[layer + dynamics.is_layered]


@inline
def expectation(dynamics: Dynamics, layer: int, state: int, action: int, values: Vector) -> float:
    """The mean of `values`, given for all states, at the state that follows a pair."""
    begin, end = row_span(dynamics, layer, state, action)
    probability, successor, base = dynamics.probability, dynamics.successor, dynamics.offsets[layer + 1]
    mean = 0.0
    if end - begin >= LANES and successor[end - 1] == end - begin - 1:  # no gaps, so no indirection
        partial, shift = splat(0.0), base - begin
        while begin + LANES <= end:
            partial = fma(load(probability, begin), load(values, shift + begin), partial)
            begin += LANES
        mean = total(partial)
    for entry in range(begin, end):
        mean += probability[entry] * values[base + successor[entry]]
    return mean


@kernel
def mark_reachable(dynamics: Dynamics, reachable: Flags) -> None:
    """Flag the states that some policy visits."""
    offsets = dynamics.offsets
    for state in range(len(reachable)):
        reachable[state] = state < offsets[1] and dynamics.initial[state] > 0
    for layer in range(len(offsets) - 2):
        missing = offsets[layer + 2] - offsets[layer + 1]
        for state in range(offsets[layer], offsets[layer + 1]):
            for action in range(dynamics.available.shape[1]):
                if missing and reachable[state] and dynamics.available[state, action]:
                    begin, end = row_span(dynamics, layer, state, action)
                    for entry in range(begin, end):
                        successor = offsets[layer + 1] + dynamics.successor[entry]
                        if dynamics.probability[entry] > 0 and not reachable[successor]:
                            reachable[successor] = True
                            missing -= 1


@kernel
def search_reachable(dynamics: Dynamics, reachable: Flags, queue: Indices) -> None:
    """`mark_reachable` for a model with cycles."""
    done, count, n_actions = 0, 0, dynamics.available.shape[1]
    for state in range(len(reachable)):
        reachable[state], queue[count] = dynamics.initial[state] > 0, state
        count += reachable[state]
    while done < count < len(reachable):
        row = queue[done] * n_actions
        for successor in dynamics.successor[dynamics.row_start[row] : dynamics.row_start[row + n_actions]]:
            if not reachable[successor]:
                reachable[successor], queue[count], count = True, successor, count + 1
        done += 1


@kernel
def count_entries(dynamics: Dynamics, states: Const[Flags]) -> int:
    """The number of non-zero probabilities in the rows of the flagged states."""
    count, last_action = 0, dynamics.available.shape[1] - 1
    for layer in range(len(dynamics.first_row)):
        for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
            if states[state]:
                count += row_span(dynamics, layer, state, last_action)[1] - row_span(dynamics, layer, state, 0)[0]
    return count


@kernel
def best_value(dynamics: Dynamics, loss: Const[Table], action_values: Table, values: Vector) -> float:
    """Backward induction. Fills in the optimal values and returns the least expected loss."""
    for layer in range(len(dynamics.offsets) - 2, -1, -1):
        for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
            best = np.inf
            for action in range(loss.shape[1]):
                value = np.inf
                if dynamics.available[state, action]:
                    value = loss[state, action] + expectation(dynamics, layer, state, action, values)
                action_values[state, action] = value
                best = min(best, value)
            values[state] = best
    mean = 0.0
    for state in range(len(dynamics.initial)):
        mean += dynamics.initial[state] * values[state]
    return mean


class Walk(Struct):
    """The states that the last policy walked can visit, in order, and each state's probability."""

    mass: Vector
    visited: Indices
    n_visited: int

    def __init__(self, n_states: int) -> None:
        self.mass, self.visited = np.zeros(n_states), np.zeros(n_states, np.int64)


@kernel
def walk_policy(dynamics: Dynamics, policy: Const[Table], loss: Const[Table], walk: Walk) -> float:
    """A policy's expected loss. The time is that of the states it visits, which may be few."""
    mass, visited, offsets = walk.mass, walk.visited, dynamics.offsets
    probability, successor = dynamics.probability, dynamics.successor
    for state in visited[: walk.n_visited]:
        mass[state] = 0.0
    done, count, value = 0, 0, 0.0
    for state in range(len(dynamics.initial)):
        if dynamics.initial[state] > 0:
            mass[state], visited[count] = dynamics.initial[state], state
            count += 1
    for layer in range(len(offsets) - 1):
        frontier, ahead, done = visited[done:count], mass[offsets[layer + 1] :], count
        next_width = offsets[min(layer + 2, len(offsets) - 1)] - offsets[layer + 1]
        for state in frontier:
            for action in range(policy.shape[1]):
                flow = mass[state] * policy[state, action]
                if flow == 0:
                    continue
                value += flow * loss[state, action]
                begin, end = row_span(dynamics, layer, state, action)
                if count - done == end - begin == next_width:  # a whole row, and no state is new
                    for at in range(0, next_width - LANES + 1, LANES):
                        store(ahead, at, fma(load(probability, begin), flow, load(ahead, at)))
                        begin += LANES
                    for entry in range(begin, end):
                        ahead[next_width - end + entry] += flow * probability[entry]
                    continue
                for entry in range(np.uint64(begin), np.uint64(end)):
                    before = ahead[successor[entry]]
                    ahead[successor[entry]] = after = before + flow * probability[entry]
                    if before == 0 and after > 0:
                        visited[count] = offsets[layer + 1] + successor[entry]
                        count += 1
    walk.n_visited = count
    return value
