"""UCRL2's confidence sets: the paper's, and those of the adaptive learner."""

import decimal
import math

import numpy as np

from occupancy.algorithms.model_based.adaptive_beliefs import AdaptiveBeliefs, be_optimistic, leak_value, least_of
from occupancy.algorithms.model_based.beliefs import NEVER, Beliefs, FixedBeliefs, first_row, layer_pairs
from occupancy.algorithms.state import State, plain
from occupancy.estimators.means import MeanEstimator
from occupancy.jit import Table, Vector, kernel, virtual
from occupancy.planning.row_sets import RowSets, least_expectations, new_entry
from occupancy.planning.value_iteration import choose_actions


class SeenSets(RowSets):
    """Sets whose columns list only the transitions that have been seen."""

    def __init__(self, shapes: list[tuple[int, int]]) -> None:
        super().__init__(shapes, np.zeros(sum(width for _, width in shapes), np.int64))

    @virtual
    def reserve(self, entries: int) -> None:
        """Make room for that many entries. It is in Python, since kernels allocate nothing."""
        size = 2 * entries + 64
        self.entry_row, self.lower, self.room = np.zeros(size, np.uint32), np.zeros(size), np.zeros(size)


@kernel
def _empty_columns(sets: SeenSets, beliefs: Beliefs) -> None:
    """Give each column room for the rows that have seen it."""
    counts, sizes = beliefs.counts, sets.column_length
    if counts.entries > len(sets.room):
        sets.reserve(counts.entries)
    sizes[:] = 0
    for table in range(len(sets.first_row) - 1):
        for row in range(first_row(beliefs, table), first_row(beliefs, table) + layer_pairs(beliefs, table)):
            for at in range(counts.start[row], counts.start[row] + counts.length[row]):
                sizes[sets.first_column[table] + counts.successor[at]] += 1
    for column in range(len(sizes)):
        sets.column_start[column + 1], sizes[column] = sets.column_start[column] + sizes[column], 0


class Balls(FixedBeliefs):
    """The lowest plausible mean for each pair, and an L1 ball around each empirical row."""

    sets: SeenSets
    estimator: MeanEstimator
    lowest: float
    delta: float
    log_scale: float
    width_scale: float
    radius_scale: float
    log_term: float  # of the losses, in this epoch
    estimates: Table
    changes: int

    def state(self) -> State:
        yield from super().state()
        yield from plain(self, "log_term", "estimates")

    @kernel
    def add_loss(self, pair: int, within: int, loss: float) -> None:
        self.estimator.add(self.summaries[pair], loss, int(self.visits.flat[pair]) + 1, self.log_term)

    @kernel
    def renew(self, t: int) -> None:
        sets, counts, n_actions = self.sets, self.counts, self.visits.shape[1]
        self.log_term = self.log_scale * math.log(2 * self.visits.size * t / self.delta)
        self.tolerance = self.loss_span / np.sqrt(t)
        for state in range(len(self.visits)):
            for action in range(n_actions):
                n, optimistic = self.visits[state, action], self.lowest
                if n > 0:
                    if n != self.tie_breaker[state, action]:
                        summary = self.summaries[state * n_actions + action]
                        self.estimates[state, action] = self.estimator.estimate(summary, n, self.log_term)
                    width = self.width_scale * self.estimator.width(n, 7 * self.log_term)
                    optimistic = self.estimates[state, action] - width
                self.loss[state, action] = min(max(optimistic, self.lowest), self.lowest + self.loss_span)
        _empty_columns(sets, self)
        for table in range(len(sets.first_row) - 1):
            first, end = sets.first_column[table], sets.first_column[table + 1]
            radius = self.radius_scale * math.sqrt(14 * (end - first) * math.log(2 * n_actions * t / self.delta))
            for within in range(layer_pairs(self, table)):
                row, place = first_row(self, table) + within, sets.first_row[table] + within
                n = counts.total[row]
                sets.free[place] = min(radius / 2 / math.sqrt(n), 1.0) if n else 1.0
                sets.spare[place] = 1 - sets.free[place]
                for at in range(counts.start[row], counts.start[row] + counts.length[row]):
                    sets.room[new_entry(sets, first + counts.successor[at], within)] = counts.count[at] / n

    @kernel
    def back_up(self, layer: int, ahead: Vector) -> None:
        least_expectations(self.sets, layer, ahead)
        choose_actions(self, layer, self.sets.least)

    def next_restart(self, step: int) -> int:
        return restart_after(step, self.estimator.p, self.changes)


class Boxes(AdaptiveBeliefs):
    """The lowest plausible means, and around each row a box on the successors seen, and a leak to any other.

    With k successors seen, an entry's half-width is Bernstein's over sqrt(k / 2). By Cauchy and Schwarz, the box
    then moves an expectation by about Bernstein's width for it, whatever the values ahead.
    """

    sets: SeenSets
    radius_scale: float
    changes: int

    @kernel
    def renew(self, t: int) -> None:
        sets, counts, means = self.sets, self.counts, self.means
        be_optimistic(self, t)
        _empty_columns(sets, self)
        for table in range(len(sets.first_row) - 1):
            for within in range(layer_pairs(self, table)):
                row, place = first_row(self, table) + within, sets.first_row[table] + within
                n, kept, spare = counts.total[row], 1 - self.leak[row], 1 - self.leak[row]
                for at in range(counts.start[row], counts.start[row] + counts.length[row]):
                    p = counts.count[at] / n
                    half = self.radius_scale * math.sqrt(4 * means.confidence * p * (1 - p) / (n * counts.length[row]))
                    entry = new_entry(sets, sets.first_column[table] + counts.successor[at], within)
                    sets.lower[entry], sets.room[entry] = kept * max(p - half, 0.0), kept * (half + min(p, half))
                    spare -= sets.lower[entry]
                sets.free[place], sets.spare[place] = self.leak[row], max(spare, 0.0)

    @kernel
    def back_up(self, layer: int, ahead: Vector) -> None:
        sets, table = self.sets, 0 if self.shares_layers else layer
        least_expectations(sets, table, ahead)
        best = least_of(ahead)
        withheld = leak_value(self, best) - best
        if withheld > 0:
            for within in range(layer_pairs(self, layer)):
                sets.least[within] += withheld * sets.free[sets.first_row[table] + within]
        choose_actions(self, layer, sets.least)

    def next_restart(self, step: int) -> int:
        return restart_after(step, self.means.estimator.p, self.changes)


def restart_after(step: int, p: float, changes: int) -> int:
    """The first of Theorem 3's times, ceil(i ** ((2p-1) / (p-1)) / changes ** (p / (p-1))), after `step`."""
    if not changes:
        return NEVER
    with decimal.localcontext(prec=60):
        power = decimal.Decimal(repr(p)) / (decimal.Decimal(repr(p)) - 1)
        divisor = decimal.Decimal(changes) ** power
        index = max(1, int((step * divisor) ** (1 / (power + 1))))
        # Rounding to 30 places keeps an exact power from being pushed up to the next whole number.
        while (time := math.ceil(round(min(index ** (power + 1) / divisor, decimal.Decimal(NEVER)), 30))) <= step:
            index += 1
    return time
