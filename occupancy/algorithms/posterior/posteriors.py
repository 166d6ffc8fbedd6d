"""Models drawn from a Dirichlet posterior on each row and a Normal-Gamma one on each mean loss."""

import math

import numpy as np

from occupancy.algorithms.exploration import floor_depth
from occupancy.algorithms.model_based.adaptive_beliefs import (
    AdaptiveBeliefs,
    leak_value,
    least_of,
    set_losses,
    take_stock,
)
from occupancy.algorithms.model_based.beliefs import FixedBeliefs, first_row, layer_pairs
from occupancy.algorithms.state import State, plain
from occupancy.estimators.loss_means import least_mean, low_mean, records_in_use, standard
from occupancy.estimators.records import COUNT
from occupancy.jit import Links, Vector, inline, kernel, virtual
from occupancy.jit.stream import Stream, log_gamma_draw, normal, restart, uniform
from occupancy.planning.row_sets import RowSets, least_expectations
from occupancy.planning.value_iteration import choose_actions

# Without a horizon, a sampled model may fall into closed classes, and then has no one gain. So each step
# leads to the best state with this probability.
_TELEPORT = 1e-4


class DensePosterior(FixedBeliefs):
    """Draws every entry of every row. A pair's summary is the mean of its losses and their squared deviations."""

    sets: RowSets
    stream: Stream
    concentration: float
    prior_mean: float
    prior_scale: float

    def state(self) -> State:
        yield from super().state()
        yield from plain(self.stream, "seed")

    @kernel
    def add_loss(self, pair: int, within: int, loss: float) -> None:
        summary = self.summaries[pair]
        deviation = loss - summary[0]
        summary[0] += deviation / (self.visits.flat[pair] + 1)
        summary[1] += deviation * (loss - summary[0])

    @kernel
    def renew(self, t: int) -> None:
        restart(self.stream, self.epochs)
        self.tolerance = self.loss_span / np.sqrt(t)
        for pair in range(self.loss.size):
            n, surprise = int(self.visits.flat[pair]), self.summaries[pair, 0] - self.prior_mean
            # The prior has the weight of one sample for the mean, and of two for the variance.
            gamma = math.exp(log_gamma_draw(self.stream, 1 + n / 2))
            rate = self.prior_scale**2 + (self.summaries[pair, 1] + surprise**2 * n / (n + 1)) / 2
            drawn = surprise * n / (n + 1) + normal(self.stream) * math.sqrt(rate / gamma / (n + 1))
            self.loss.flat[pair] = self.prior_mean + drawn
        for table in range(len(self.sets.first_row) - 1):
            for within in range(layer_pairs(self, table)):
                _draw_whole_row(self, table, within)

    @kernel
    def back_up(self, layer: int, ahead: Vector) -> None:
        least_expectations(self.sets, layer, ahead)
        choose_actions(self, layer, self.sets.least)


@inline
def _draw_whole_row(posterior: DensePosterior, table: int, within: int) -> None:
    """A Dirichlet draw from the gammas' logarithms, since with a small prior they can all underflow."""
    sets, counts, row = posterior.sets, posterior.counts, first_row(posterior, table) + within
    starts, drawn = sets.column_start[sets.first_column[table] : sets.first_column[table + 1]], sets.lower[within:]
    top, total, teleport = -np.inf, 0.0, _TELEPORT * posterior.is_continuing
    for at in starts:
        drawn[at] = 0.0
    for entry in range(counts.start[row], counts.start[row] + counts.length[row]):
        drawn[starts[counts.successor[entry]]] = counts.count[entry]
    for at in starts:
        drawn[at] = log_gamma_draw(posterior.stream, posterior.concentration + drawn[at])
        top = max(top, drawn[at])
    for at in starts:
        drawn[at] = math.exp(drawn[at] - top)
        total += drawn[at]
    for at in starts:
        drawn[at] *= (1 - teleport) / total
    sets.free[sets.first_row[table] + within] = teleport


class SparsePosterior(AdaptiveBeliefs):
    """Draws only the successors that a row has seen. The prior's share, `leak`, goes whole to one random state.

    A mean is drawn from a normal law, whose central 68% lie between the low mean and the lowest plausible one.
    Each entry of a row has the Dirichlet's mean and a little more than its variance, and costs no more than its count.
    """

    stream: Stream
    concentration: float
    prior_mean: float  # in the losses' units, or NaN for the floor
    prior_scale: float  # in the losses' units, or 0 for half a standard unit
    drawn: Vector  # beside the counts' pool
    leads_to: Links

    def state(self) -> State:
        yield from super().state()
        yield from plain(self.stream, "seed")

    @virtual
    def reserve(self, size: int) -> None:
        """Make room for that many draws. It is in Python, since kernels allocate nothing."""
        self.drawn = np.zeros(size)

    @kernel
    def renew(self, t: int) -> None:
        means = self.means
        restart(self.stream, self.epochs)
        take_stock(self, t)
        floor, (first, end) = -floor_depth(means), records_in_use(means)
        prior_mean = floor if math.isnan(self.prior_mean) else standard(means, self.prior_mean)
        prior_scale = self.prior_scale / means.unit if self.prior_scale else 0.5
        for index in range(first, end):
            record = means.records[index]
            n, low, least = record[COUNT], low_mean(means, record), least_mean(means, record)
            centre = (n * ((low + least) / 2) + prior_mean) / (n + 1)
            deviation = (low - least) / 2 * (n > 0) + prior_scale / (n + 1)
            self.believed[index] = centre - floor + deviation * normal(self.stream)
        if len(self.drawn) < self.counts.used:
            self.reserve(len(self.counts.count))
        for table in range(1 if self.is_continuing or self.shares_layers else len(self.offsets) - 2):
            width = len(self.loss) if self.is_continuing else self.offsets[table + 2] - self.offsets[table + 1]
            for row in range(first_row(self, table), first_row(self, table) + layer_pairs(self, table)):
                _draw_seen(self, row, width)
        set_losses(self, t)

    @kernel
    def back_up(self, layer: int, ahead: Vector) -> None:
        counts, first, drawn = self.counts, first_row(self, layer), self.drawn
        best = least_of(ahead) if self.is_continuing else 0.0
        for within in range(layer_pairs(self, layer)):
            row, seen = first + within, 0.0
            for at in range(np.uint64(counts.start[row]), np.uint64(counts.start[row] + counts.length[row])):
                seen += drawn[at] * ahead[counts.successor[at]]
            elsewhere = leak_value(self, ahead[self.leads_to[row]])
            if self.is_continuing:
                seen += _TELEPORT * (best - seen)
                elsewhere = elsewhere if self.is_planned[self.leads_to[row]] else best
            self.expected[within] = seen + self.leak[row] * (elsewhere - seen)
        choose_actions(self, layer, self.expected)


@inline
def _draw_seen(posterior: SparsePosterior, row: int, width: int) -> None:
    counts, stream, drawn = posterior.counts, posterior.stream, posterior.drawn
    posterior.leads_to[row], posterior.leak[row] = int(uniform(stream) * width), 1.0
    if not counts.length[row]:
        return
    # A Gamma(weight) draw is a Gamma(weight + 1) draw times this, which for a small weight is mostly negligible.
    weight = posterior.concentration * width * posterior.randomness
    exponent = math.log(uniform(stream)) / weight
    prior = math.exp(exponent) * _gamma_draw(stream, weight + 1) if exponent > -30 else 0.0
    entries, total = range(counts.start[row], counts.start[row] + counts.length[row]), 0.0
    for at in entries:
        drawn[at] = _gamma_draw(stream, counts.count[at]) if prior or counts.length[row] > 1 else 1.0
        total += drawn[at]
    for at in entries:
        drawn[at] /= total
    posterior.leak[row] = prior / (prior + total)


@inline
def _gamma_draw(stream: Stream, shape: float) -> float:
    """A Gamma(shape, 1) draw for shape >= 1, by Marsaglia and Tsang's method with its squeeze."""
    if shape < 1 + 1e-12:
        return -math.log(uniform(stream))
    base = shape - 1 / 3
    while True:
        deviate = normal(stream)
        cube, level = (1 + deviate / math.sqrt(9 * base)) ** 3, uniform(stream)
        if level < 1 - 0.0331 * deviate**4 or (
            cube > 0 and math.log(level) < deviate**2 / 2 + base * (1 - cube + math.log(cube))
        ):
            return base * cube
