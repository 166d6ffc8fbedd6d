"""Two tests of whether the losses still behave like draws from one law for each pair.

Each compares a weighted sum with its standard error. The variance is taken from the terms themselves, so that an
outlier fails no test, and from the pair's record too, so that a stretch without a rare loss fails none.
"""

from occupancy.estimators.records import COUNT, MEAN, SQUARES
from occupancy.jit import Const, Vector, inline

_CHANGE_ERRORS, _BIAS_ERRORS = 4.0, 3.0  # there is one test of change for each pair, and one of bias in all
SUMS = 4


@inline
def shows_change(sums: Vector, record: Const[Vector], loss: float, weight: float) -> bool:
    """Enter a loss, which `record` does not hold yet. Says whether the pair's losses have left its mean."""
    if not record[COUNT]:
        return False
    residual = weight * (loss - record[MEAN])
    sums[0] += residual
    sums[1] += residual * residual
    sums[2] += weight
    sums[3] += weight * weight
    # The last term is the error of the record's own mean.
    variance = sums[1] + record[SQUARES] / record[COUNT] * (sums[3] + sums[2] ** 2 / record[COUNT])
    return sums[0] ** 2 > _CHANGE_ERRORS**2 * variance


@inline
def shows_bias(sums: Vector, record: Const[Vector], shortfall: float, weight: float) -> bool:
    """Enter how far a loss lies below its pair's lowest plausible mean. Says whether all pairs' do so on the whole."""
    sums[0] += weight * shortfall
    sums[1] += weight * weight * (shortfall * shortfall + record[SQUARES] / record[COUNT])
    return sums[0] > 0 and sums[0] ** 2 > _BIAS_ERRORS**2 * sums[1]
