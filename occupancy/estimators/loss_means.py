"""What every practical learner knows of the mean losses: their units, and each one's margin. See docs/practical.md.

Answers are in standard units, in which 0 is the lowest mean and 1 is the spread of the means plus their noise.
Nothing that a learner does with them can depend on the losses' own unit or offset.
"""

import math

import numpy as np

from occupancy.errors import real
from occupancy.estimators.means import EmpiricalMean, MeanEstimator
from occupancy.estimators.records import (
    COUNT,
    DEEPEST,
    ESTIMATE,
    ESTIMATED_AT,
    FIELDS,
    MEAN,
    SQUARES,
    add_to_moments,
    add_to_summary,
    begin_phase,
    estimated_mean,
    standard_error,
)
from occupancy.estimators.summaries import Summaries, check_numbers, empty_all, own_row
from occupancy.jit import Const, Struct, Table, Vector, inline, kernel
from occupancy.mdp.layout import Layout

LOG_SCALE, DELTA = 0.015, 0.05
_WEIGHT = 0.5  # of the three terms of a margin that have one
_LARGEST_LOSS = 1e150  # its square is still finite
_FAR_OFF = 3.0  # times the spread: a mean so high decides nothing, and must not set the units
_ERRORS_APART = 6.0  # between one layer's mean and all layers', at which the layers stop sharing


class LossMeans(Struct):
    """A record for each pair of each layer, and after those one for each pair of all layers together.

    Layers that share their transitions may still differ in their losses, so the pooled records are used only until
    one layer is seen to differ.
    """

    estimator: MeanEstimator
    is_plain: bool  # the estimator is the average, which the moments hold already
    rescales: bool
    own_width: float  # the weight of the estimator's width, which no margin is below
    records: Table
    summaries: Summaries  # for the records in use
    n_pairs: int
    n_pooled: int  # the pairs of one layer, or 0 if the layers share nothing
    is_pooling: bool
    delta: float
    log_scale: float
    width_scale: float
    is_told_range: bool
    squares: float  # of the deviations from the low means
    dips: float  # the sum of those that are downward, as sizes
    dip_logs: float  # and of each times its logarithm
    # As of the last survey:
    log_term: float  # for the estimator
    confidence: float  # the logarithm in every margin
    lowest: float
    unit: float  # 1 while all losses have been equal, when any unit gives the same answers
    has_unit: bool
    noise: float  # the mean size of a deviation, as the dips show it
    depth: float  # of the dips that carry the most weight: with rewards of 0 or 1 it is 1, however rare they are
    deviation: float  # the root mean square of all deviations
    limit: float  # on what one of those counts for; it grows as the root of their number

    def __init__(
        self,
        layout: Layout,
        shares_layers: bool = False,
        unit_scale: tuple[float, float] | None = None,
        estimator: MeanEstimator | None = None,
        delta: float = DELTA,
        log_scale: float = LOG_SCALE,
        width_scale: float = 1.0,
    ) -> None:
        self.estimator = estimator = estimator or EmpiricalMean()
        self.is_plain = estimator.inherits(MeanEstimator, "add", "estimate", "soften")
        self.rescales = bool(estimator.untold)
        self.own_width = estimator.practical_scale * estimator.has_own_width
        self.n_pairs, self.is_pooling = layout.available.size, shares_layers
        self.n_pooled = shares_layers * layout.widths[0] * layout.n_actions
        check_numbers((self.n_pooled or self.n_pairs) * estimator.size)
        self.records = np.zeros((self.n_pairs + self.n_pooled, FIELDS))
        self.summaries = Summaries(0 if self.is_plain else len(self.records), estimator.size)
        self.delta, self.log_scale = real("delta", delta, above=0, most=1), real("log_scale", log_scale, above=0)
        self.width_scale = real("width_scale", width_scale, least=0)
        self.lowest, self.unit = unit_scale or (0.0, 1.0)
        self.is_told_range = self.has_unit = unit_scale is not None


@inline
def check_loss(loss: float) -> None:
    """Refuse a loss whose square would overflow."""
    if abs(loss) > _LARGEST_LOSS:
        raise ValueError("a loss is larger than 1e150, the most that an adaptive learner takes")


@inline
def records_in_use(means: LossMeans) -> tuple[int, int]:
    """The first record, and the end."""
    return (means.n_pairs, len(means.records)) if means.is_pooling else (0, means.n_pairs)


@inline
def record_of(means: LossMeans, pair: int, within: int) -> int:
    """The record in use for a pair, which has the number `within` in its layer."""
    return means.n_pairs + within if means.is_pooling else pair


@inline
def add_loss(means: LossMeans, pair: int, within: int, loss: float) -> None:
    """Enter a loss of a pair, which has the number `within` in its layer."""
    own, index = means.records[pair], record_of(means, pair, within)
    record, dip = means.records[index], add_to_moments(own, loss)
    if means.is_pooling:
        dip = add_to_moments(record, loss)
    elif means.n_pooled:
        means.records[means.n_pairs + within, COUNT] += 1  # the transitions are still shared
    if means.is_plain:
        record[ESTIMATE] = record[MEAN]
    means.squares += min(abs(dip), means.limit) ** 2
    if dip > 0:
        means.dips += dip
        means.dip_logs += dip * math.log(dip)
    if not means.is_plain:
        row = own_row(means.summaries, index)
        add_to_summary(means.estimator, means.rescales, record, means.summaries.rows[row], loss, means.log_term)
    if means.is_pooling:
        n, apart = own[COUNT], own[MEAN] - record[MEAN]
        squares = own[SQUARES] + record[SQUARES] * (n / record[COUNT]) + means.depth**2
        if n > _ERRORS_APART and (apart * n) ** 2 > _ERRORS_APART**2 * squares:
            _stop_pooling(means)


@kernel
def _stop_pooling(means: LossMeans) -> None:
    means.is_pooling = False
    empty_all(means.summaries)
    for pair in range(means.n_pairs):
        record = means.records[pair]
        if record[COUNT]:
            begin_phase(means.estimator, record, means.summaries.rows[0], record[MEAN])


@inline
def refresh(means: LossMeans, index: int) -> None:
    """Bring a record's estimate up to date."""
    record, summaries = means.records[index], means.summaries
    if means.is_plain:
        record[ESTIMATE] = record[MEAN]
    elif record[COUNT] > 1.05 * record[ESTIMATED_AT]:  # a summary can be slow to read
        summary = summaries.rows[summaries.slots[index]]
        record[ESTIMATE] = estimated_mean(means.estimator, means.rescales, record, summary, means.log_term)
    else:
        return
    record[ESTIMATED_AT] = record[COUNT]


@kernel
def survey(means: LossMeans, t: int) -> None:
    """Bring all estimates up to date at step t, and with them the units."""
    first, end = records_in_use(means)
    means.log_term = means.log_scale * math.log(2 * (1 + t / (end - first)) / means.delta)
    means.confidence = 10 * means.log_term
    lowest, losses = np.inf, 0.0
    for index in range(first, end):
        record = means.records[index]
        if record[COUNT]:
            refresh(means, index)
            lowest, losses = min(lowest, record[ESTIMATE]), losses + record[COUNT]
    if not losses:
        return
    means.noise = 2 * means.dips / losses
    means.depth = math.exp(means.dip_logs / means.dips) if means.dips else 0.0
    if not means.is_told_range:
        spread = _spread(means.records[first:end], lowest, means.limit or np.inf)
        means.lowest = lowest
        if spread + means.noise > 0:
            means.unit, means.has_unit = spread + means.noise, True
    means.deviation, means.limit = math.sqrt(means.squares / losses), means.has_unit * means.unit * math.sqrt(losses)


@kernel
def _spread(records: Table, lowest: float, limit: float) -> float:
    """The average height of the means above the lowest, without those far off, for as long as that is positive.

    An outlier counts for `limit` at most, or it would set the units where the pairs are few.
    """
    spread = np.inf
    while True:
        kept = total = 0.0
        for index in range(len(records)):
            record = records[index]
            if record[COUNT]:
                height = max(record[ESTIMATE] - lowest - max(standard_error(record) - limit / record[COUNT], 0.0), 0.0)
                if height <= _FAR_OFF * spread:
                    kept, total = kept + 1, total + height
        if not 0 < total / kept < spread:
            return spread if spread < np.inf else 0.0
        spread = total / kept


@kernel
def forget_losses(means: LossMeans) -> None:
    """Start afresh, but for the units."""
    means.records[:] = 0.0
    empty_all(means.summaries)
    means.squares = means.dips = means.dip_logs = 0.0
    means.is_pooling = means.n_pooled > 0


@inline
def standard(means: LossMeans, loss: float) -> float:
    """A loss in standard units."""
    return (loss - means.lowest) / means.unit


@inline
def low_mean(means: LossMeans, record: Const[Vector]) -> float:
    """The mean less its standard error, in standard units. No single large loss moves it far."""
    return standard(means, record[ESTIMATE] - standard_error(record)) if record[COUNT] else 0.0


@inline
def least_mean(means: LossMeans, record: Const[Vector]) -> float:
    """The lowest plausible mean of a record, in standard units."""
    n, error, log = max(record[COUNT], 1.0), standard_error(record), means.width_scale * means.confidence
    low = record[ESTIMATE] - error - means.lowest if record[COUNT] else 0.0
    dip = max(record[DEEPEST], 2 * means.depth)
    # The pair may have been unlucky in its own noise. The limit bounds what one outlier can cost.
    margin = min(_WEIGHT * math.sqrt(log) * error, means.limit * (1 + dip / means.unit) / n)
    # It may have tails that only other pairs have shown, and may have missed its share of the dips.
    margin += _WEIGHT * means.deviation * math.sqrt(log / n) + log * dip / n
    # A few of its losses may be as low as the lowest mean. Where there is noise, a single loss may be any outlier.
    margin += max(low, 0.0) * (1.0 if n < 2 and means.noise and log else min(_WEIGHT * log / n, 1.0))
    if means.own_width and record[COUNT]:
        scale = error * math.sqrt(n) if means.rescales else 1.0
        margin = max(
            margin, means.width_scale * means.own_width * scale * means.estimator.width(int(n), means.confidence)
        )
    least = (low - margin) / means.unit
    return min(max(least, 0.0), 1.0) if means.is_told_range else least
