"""Transition counts, and the empirical model and confidence set that each epoch freezes."""

import numpy as np

from occupancy.algorithms.state import State, plain
from occupancy.errors import SolverError, TooLargeError
from occupancy.jit import Const, Counts, Indices, Struct, Table, Vector, inline, kernel, virtual
from occupancy.mdp.dynamics import Dynamics, row_span
from occupancy.mdp.inputs import Rows
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.planning.occupancy_bounds import (
    BoundSolver,
    Reach,
    check_bound_solver,
    extreme_visits,
    upper_occupancy,
)
from occupancy.planning.row_sets import RowSets
from occupancy.polytope.confidence import ConfidenceSet, bernstein_row
from occupancy.polytope.polytope import Polytope

MAX_TRANSITIONS = 50_000_000


def check_transitions(layout: Layout) -> int:
    """The number of possible transitions, if a number can be kept for each."""
    n_entries = sum(rows * columns for rows, columns in layout.table_shapes())
    if n_entries > MAX_TRANSITIONS:
        raise TooLargeError(f"learning {n_entries:,} transition probabilities is past the limit, {MAX_TRANSITIONS:,}")
    return n_entries


class ModelEstimate(Struct):
    """What a learner of unknown transitions asks of its counts. The model and the set change only between epochs."""

    empirical: Dynamics
    log_term: float
    epoch: int
    width: Table  # B(s, a)
    upper: Vector  # u at each step of the last trajectory

    def __init__(self, layout: Layout, log_term: float) -> None:
        self.layout, self.log_term, self.epoch = layout, log_term, 1
        self.width, self.upper = np.zeros(layout.shape), np.zeros(layout.horizon)
        self._set_of_epoch: dict[int, ConfidenceSet] = {}

    @virtual
    def bound_visits(self, policy: Table, states: Const[Indices], actions: Const[Indices]) -> None:
        """Set `upper` to u at each pair of a trajectory."""
        raise NotImplementedError

    @virtual
    def count(self, states: Const[Indices], actions: Const[Indices]) -> bool:
        """Count one episode. Returns whether some pair's visits have doubled in this epoch."""
        raise NotImplementedError

    @virtual
    def start_epoch(self) -> bool:
        """Renew the model and the set. Returns whether `empirical` now has other entries."""
        raise NotImplementedError

    def state(self) -> State:
        """What a checkpoint holds."""
        raise NotImplementedError

    def polytope_of_all_entries(self) -> Polytope:
        """Q of a model that uses every entry. A leader built on it can take `empirical.probability` as new rows."""
        raise NotImplementedError

    def build_set(self) -> ConfidenceSet:
        """This epoch's confidence set, made anew."""
        raise NotImplementedError

    def confidence_set(self) -> ConfidenceSet:
        """This epoch's confidence set."""
        if self.epoch not in self._set_of_epoch:
            self._set_of_epoch = {self.epoch: self.build_set()}
        return self._set_of_epoch[self.epoch]

    def use_solver(self, solver: BoundSolver) -> None:
        """Get u from `solver`, which is as in `upper_occupancy`."""
        if check_bound_solver(solver) != "dp":
            self._solver = solver
            self.bound_visits = self._bound_by_solver  # type: ignore[method-assign]

    def _bound_by_solver(self, policy: Table, states: Const[Indices], actions: Const[Indices]) -> None:
        rows = upper_occupancy(self.confidence_set(), policy, self._solver, states)
        upper = rows[np.arange(len(states)), actions]
        for step in np.flatnonzero((upper <= 0) & (policy[states, actions] > 0)):
            place = self.layout.place(states[step], actions[step])
            raise SolverError(f"the bound solver's u is {upper[step]} at {place}, but the update divides by it")
        self.upper[:] = upper


class LearnedModel(ModelEstimate):
    """The paper's model: each layer has its own counts, and every row is whole. Entries are in `empirical`'s order."""

    reach: Reach
    visits: Counts
    frozen_visits: Counts
    counts: Vector
    frozen_counts: Vector
    entry_width: Vector
    terminal: Table  # the count, centre and width of the one transition out of the last layer

    def __init__(self, layout: Layout, log_term: float) -> None:
        n_entries = check_transitions(layout)
        super().__init__(layout, log_term)
        self.empirical = Dynamics(layout, _uniform_rows(layout))
        self.reach = Reach(layout, RowSets(layout.table_shapes()))
        self.visits, self.frozen_visits = np.zeros((2, *layout.shape), np.int64)
        self.counts, self.frozen_counts, self.entry_width = np.zeros((3, n_entries))
        self.terminal = np.zeros((3, 1))
        estimate_rows(self, True)

    def state(self) -> State:
        yield from plain(self, "epoch", "visits", "frozen_visits", "counts", "frozen_counts")
        yield lambda: estimate_rows(self, True)

    def tables(self, entries: Vector) -> list[Table]:
        """One number for each entry, shaped like transitions."""
        layout, dynamics = self.layout, self.empirical
        parts = np.split(entries, dynamics.row_start[dynamics.first_row])[1:]
        return [part.reshape(width, layout.n_actions, -1) for part, width in zip(parts, layout.widths, strict=False)]

    def polytope_of_all_entries(self) -> Polytope:
        return Polytope(LayeredMDP.from_rows(self.layout, _uniform_rows(self.layout)))

    def build_set(self) -> ConfidenceSet:
        centre, layout = self.empirical.probability, self.layout
        lower, upper = self.tables(centre - self.entry_width), self.tables(centre + self.entry_width)
        return ConfidenceSet(lower, upper, layout.initial, layout.n_actions, layout.available)

    @kernel
    def bound_visits(self, policy: Table, states: Const[Indices], actions: Const[Indices]) -> None:
        extreme_visits(self.reach, policy, states, -1.0, self.upper)
        for step in range(len(states)):
            self.upper[step] *= policy[states[step], actions[step]]

    @kernel
    def count(self, states: Const[Indices], actions: Const[Indices]) -> bool:
        doubled = False
        for step in range(len(states)):
            state, action = states[step], actions[step]
            self.visits[state, action] += 1
            doubled |= self.visits[state, action] >= 2 * self.frozen_visits[state, action]
            if step + 1 < len(states):
                begin = row_span(self.empirical, step, state, action)[0]
                self.counts[begin + states[step + 1] - self.empirical.offsets[step + 1]] += 1
        self.epoch += doubled
        return doubled

    @kernel
    def start_epoch(self) -> bool:
        estimate_rows(self, False)
        return False


def _uniform_rows(layout: Layout) -> list[Rows]:
    tables = []
    for rows, columns in layout.table_shapes():
        successors = np.tile(np.arange(columns, dtype=np.uint32), rows)
        tables.append(Rows(np.arange(rows + 1) * columns, successors, np.full(rows * columns, 1 / columns)))
    return tables


@kernel
def estimate_rows(model: LearnedModel, from_frozen: bool) -> None:
    """Freeze the counts and recompute the rows that they change; or recompute all from the frozen counts."""
    offsets = model.empirical.offsets
    for layer in range(len(offsets) - 1):
        for state in range(offsets[layer], offsets[layer + 1]):
            for action in range(model.visits.shape[1]):
                if not from_frozen:
                    if model.visits[state, action] == model.frozen_visits[state, action]:
                        continue
                    model.frozen_visits[state, action] = model.visits[state, action]
                    begin, end = row_span(model.empirical, layer, state, action)
                    for entry in range(begin, end):
                        model.frozen_counts[entry] = model.counts[entry]
                _estimate_row(model, layer, state, action)


@inline
def _estimate_row(model: LearnedModel, layer: int, state: int, action: int) -> None:
    begin, end = row_span(model.empirical, layer, state, action)
    if begin == end:
        model.terminal[0, 0] = model.frozen_visits[state, action]
        bernstein_row(model.terminal[0], model.log_term, model.terminal[1], model.terminal[2])
        model.width[state, action] = model.terminal[2, 0]
        return
    centre, width, sets = (model.empirical.probability[begin:end], model.entry_width[begin:end], model.reach.sets)
    bernstein_row(model.frozen_counts[begin:end], model.log_term, centre, width)
    row = (state - model.empirical.offsets[layer]) * model.visits.shape[1] + action
    total_width = total_lower = 0.0
    for column in range(end - begin):
        at = sets.column_start[sets.first_column[layer] + column] + row
        sets.lower[at] = lower = max(centre[column] - width[column], 0.0)
        sets.room[at] = min(centre[column] + width[column], 1.0) - lower
        total_width += width[column]
        total_lower += lower
    sets.spare[sets.first_row[layer] + row] = max(1 - total_lower, 0.0)
    model.width[state, action] = min(total_width, 1.0)
