"""The record of one stream of losses: its moments, and an estimator's mean of it.

An estimator that was not told its scale sees standardised losses. The standard can only change when its summary is
empty, so the stream is cut into phases that double in length, each standardised by all before it. The phases'
estimates are averaged by their lengths.
"""

import math

from occupancy.estimators.means import MeanEstimator
from occupancy.jit import Const, Vector, inline, kernel

# SQUARES and SIZES sum the squared and the absolute deviations, and DEEPEST is the largest dip. ESTIMATE is the mean in
# use, as of the count ESTIMATED_AT. SETTLED counts the losses of earlier phases, and SCALE standardises this one's.
COUNT, MEAN, SQUARES, SIZES, DEEPEST, ESTIMATE, ESTIMATED_AT, SETTLED, SETTLED_MEAN, SCALE = range(10)
FIELDS = 10


@inline
def standard_error(record: Const[Vector]) -> float:
    """Of the plain mean. One large loss raises this by as much as it raises that mean."""
    n = record[COUNT]
    return math.sqrt(record[SQUARES] / (n * (n - 1))) if n > 1 else 0.0


@inline
def add_to_moments(record: Vector, loss: float) -> float:
    """Enter a loss. Returns its dip: how far it lies below the low mean, which is the mean less its standard error."""
    n = record[COUNT] = record[COUNT] + 1
    deviation = loss - record[MEAN]
    record[MEAN] += deviation / n
    if n <= 1:
        record[MEAN] = loss
        return 0.0
    record[SQUARES] += deviation * (loss - record[MEAN])
    record[SIZES] += abs(deviation)
    # Of two losses, the lower is exactly the low mean, and the higher may be any outlier.
    dip = record[MEAN] - loss - standard_error(record) if n > 2 else 0.0
    record[DEEPEST] = max(record[DEEPEST], dip)
    return dip


@inline
def add_to_summary(
    estimator: MeanEstimator, rescales: bool, record: Vector, summary: Vector, loss: float, log_term: float
) -> None:
    """Give the estimator a loss that the moments have just taken."""
    fresh = int(record[COUNT] - record[SETTLED])
    if not rescales:
        estimator.add(summary, loss, fresh, log_term)
    elif record[SCALE] == 0:  # all earlier losses were equal
        begin_phase(estimator, record, summary, record[MEAN])
    else:
        estimator.add(summary, (loss - record[SETTLED_MEAN]) / record[SCALE], fresh, log_term)
        if fresh >= record[SETTLED]:
            begin_phase(estimator, record, summary, estimated_mean(estimator, True, record, summary, log_term))


@kernel
def begin_phase(estimator: MeanEstimator, record: Vector, summary: Vector, mean: float) -> None:
    """Let `mean` stand for all losses so far. Hölder's inequality gives a scale from the first two moments."""
    first, second = record[SIZES] / record[COUNT], math.sqrt(record[SQUARES] / record[COUNT])
    record[SCALE] = second * (first / second) ** (2 / estimator.p - 1) if second else 0.0
    record[SETTLED], record[SETTLED_MEAN] = record[COUNT], mean
    summary[:] = 0.0


@kernel
def estimated_mean(
    estimator: MeanEstimator, rescales: bool, record: Const[Vector], summary: Const[Vector], log_term: float
) -> float:
    """The estimator's mean over all phases."""
    fresh, settled = record[COUNT] - record[SETTLED], record[SETTLED_MEAN]
    if fresh == 0:
        return settled
    latest = estimator.estimate(summary, int(fresh), log_term)
    return settled + (record[SCALE] * latest if rescales else latest - settled) * (fresh / record[COUNT])
