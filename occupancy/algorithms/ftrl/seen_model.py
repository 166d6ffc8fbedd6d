"""An empirical model and a confidence set whose memory follows the transitions that were seen."""

import math
from typing import Any

import numpy as np

from occupancy.algorithms.counts import TransitionCounts, tally
from occupancy.algorithms.ftrl.learned_model import ModelEstimate, check_transitions
from occupancy.algorithms.state import Computed, State, plain
from occupancy.jit import Const, Counts, Indices, Table, Vector, inline, kernel, virtual
from occupancy.mdp.dynamics import Dynamics
from occupancy.mdp.inputs import Rows
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.planning.floor_bounds import Floors, most_visits
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.polytope import Polytope

# New entries cost a new solver, so rows are kept whole if they are this short, or once this share has been seen.
_SHORT_ROW, _DENSE_SHARE = 8, 0.25


class SeenModel(ModelEstimate):
    """The set keeps the lower ends of the Bernstein intervals. A row never tried leads to the same position.

    With `is_shared`, all layers count into one table of rows.
    """

    counts: TransitionCounts
    floors: Floors
    frozen_counts: Vector  # for each entry of `empirical`
    frozen_totals: Vector  # for each row
    is_whole: bool
    laid_out: int  # the transitions that had been seen when the entries were chosen

    def __init__(self, layout: Layout, log_term: float, is_shared: bool) -> None:
        super().__init__(layout, log_term)
        self.is_shared = is_shared
        self._tables = min(layout.horizon - 1, 1) if is_shared else layout.horizon - 1
        rows = layout.n_actions * np.array(layout.widths[: self._tables], np.int64)
        self._first_rows = np.concatenate(([0], rows.cumsum()))
        self._columns = np.array(layout.widths[1 : self._tables + 1], np.int64).repeat(rows)
        self.counts, self.frozen_totals = TransitionCounts(len(self._columns)), np.zeros(len(self._columns))
        self.lay_out()
        _estimate_rows(self)

    def state(self) -> State:
        yield Computed("frozen_transitions", self._frozen_triples, self._freeze_at)
        yield Computed("transitions", self.counts.triples, lambda saved: self.counts.replace(saved, self._columns))
        yield from plain(self, "epoch")

    def _frozen_triples(self) -> Counts:
        seen = np.flatnonzero(self.frozen_counts)
        rows = np.searchsorted(self.empirical.row_start, seen, "right") - 1
        return np.column_stack((rows, self.empirical.successor[seen], self.frozen_counts[seen])).astype(np.int64)

    def _freeze_at(self, triples: Any) -> None:
        self.counts.replace(triples, self._columns)
        self.lay_out()
        _estimate_rows(self)

    @virtual
    def lay_out(self) -> None:
        """Choose the entries of `empirical` for the transitions seen so far. It is in Python, as it allocates."""
        counts, columns = self.counts, self._columns
        self.laid_out = counts.entries
        self.is_whole = columns.max(initial=0) <= _SHORT_ROW or counts.entries >= _DENSE_SHARE * columns.sum()
        lengths = columns if self.is_whole else np.maximum(counts.length, 1)
        start = np.concatenate(([0], lengths.cumsum()))
        if self.is_whole:
            successor = np.arange(start[-1]) - start[:-1].repeat(lengths)
        else:
            rows = np.arange(len(columns)) - self._first_rows[:-1].repeat(np.diff(self._first_rows))
            successor = (rows // self.layout.n_actions % columns).repeat(lengths)
            successor[(counts.length > 0).repeat(lengths)] = counts.triples()[:, 1]
        self.empirical = Dynamics(self.layout, self._layers(start, successor, (1 / lengths).repeat(lengths)))
        self.floors, self.frozen_counts = Floors(self.layout, self.empirical), np.zeros(start[-1])

    def _layers(self, start: Indices, successor: Any, values: Vector) -> list[Rows]:
        """One table of rows for each layer but the last."""
        tables = []
        for first, end in zip(self._first_rows, self._first_rows[1:], strict=False):
            span = slice(start[first], start[end])
            tables.append(Rows(start[first : end + 1] - start[first], successor[span].astype(np.uint32), values[span]))
        return tables * (self.layout.horizon - 1) if self.is_shared else tables

    def polytope_of_all_entries(self) -> Polytope:
        rows, lengths = self.empirical, np.diff(self.empirical.row_start)
        tables = self._layers(rows.row_start, rows.successor, (1 / lengths).repeat(lengths))
        return Polytope(LayeredMDP.from_rows(self.layout, tables))

    def build_set(self) -> ConfidenceSet:
        layout, rows = self.layout, self.empirical
        check_transitions(layout)
        floors = LayeredMDP.from_rows(layout, self._layers(rows.row_start, rows.successor, self.floors.lower))
        upper = [np.ones(shape).reshape(-1, layout.n_actions, shape[1]) for shape in layout.table_shapes()]
        return ConfidenceSet(floors.transitions, upper, layout.initial, layout.n_actions, layout.available)

    @kernel
    def bound_visits(self, policy: Table, states: Const[Indices], actions: Const[Indices]) -> None:
        most_visits(self.floors, policy, states, self.upper)
        for step in range(len(states)):
            self.upper[step] *= policy[states[step], actions[step]]

    @kernel
    def count(self, states: Const[Indices], actions: Const[Indices]) -> bool:
        doubled = False
        for step in range(len(states) - 1):
            row = row_of(self, step, states[step], actions[step])
            tally(self.counts, row, states[step + 1] - self.empirical.offsets[step + 1])
            doubled |= self.counts.total[row] >= 2 * self.frozen_totals[row]
        return doubled

    @kernel
    def start_epoch(self) -> bool:
        has_new_entries = not self.is_whole and self.counts.entries != self.laid_out
        if has_new_entries:
            self.lay_out()
        _estimate_rows(self)
        self.epoch += 1
        return has_new_entries


@inline
def row_of(model: SeenModel, layer: int, state: int, action: int) -> int:
    """Which row counts a pair's transitions. The last layer has none."""
    return model.empirical.first_row[layer] + (state - model.empirical.offsets[layer]) * model.width.shape[1] + action


@kernel
def _estimate_rows(model: SeenModel) -> None:
    """Freeze the counts, and work out the rows, their lower bounds and B."""
    offsets, first_row, width = model.empirical.offsets, model.empirical.first_row, model.width
    for layer in range(len(first_row)):
        is_copy = layer > 0 and first_row[layer] == first_row[0]
        for state in range(offsets[layer], offsets[layer + 1]):
            position, columns = state - offsets[layer], offsets[layer + 2] - offsets[layer + 1]
            for action in range(width.shape[1]):
                if is_copy:
                    width[state, action] = width[position, action]
                else:
                    row = row_of(model, layer, state, action)
                    width[state, action] = _estimate_row(model, row, position % columns, columns)


@inline
def _estimate_row(model: SeenModel, row: int, fallback: int, columns: int) -> float:
    counts, rows, lower = model.counts, model.empirical, model.floors.lower
    visits, seen, spare = counts.total[row], counts.start[row], 1.0
    model.frozen_totals[row] = visits
    share = model.log_term / max(visits, 1.0)
    total_width = columns * 14 / 3 * share if visits else 1.0
    for entry in range(rows.row_start[row], rows.row_start[row + 1]):
        count = 0.0
        if seen < counts.start[row] + counts.length[row] and counts.successor[seen] == rows.successor[entry]:
            count, seen = counts.count[seen], seen + 1
        probability = count / visits if visits else 0.0
        deviation = 2 * math.sqrt(probability * share)
        model.frozen_counts[entry], lower[entry] = count, max(probability - deviation - 14 / 3 * share, 0.0)
        rows.probability[entry] = probability if visits else rows.successor[entry] == fallback
        total_width, spare = total_width + deviation, spare - lower[entry]
    model.floors.spare[row] = max(spare, 0.0)
    return min(total_width, 1.0)
