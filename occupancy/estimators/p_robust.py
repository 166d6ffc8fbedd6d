"""The p-robust estimator, Eq. (3) of Park and Lee, exactly and in bounded memory."""

import math

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import real
from occupancy.estimators.means import MeanEstimator, check_summary, checked_samples
from occupancy.jit import Const, Vector, inline, kernel
from occupancy.jit.lanes import (
    LANES,
    Lanes,
    exp2,
    fma,
    if_less,
    larger,
    largest,
    load,
    log2,
    magnitude,
    padded,
    root,
    splat,
    total,
)

# Eq. (3) rescales every sample at every n, so the summary is a histogram of signed geometric bins. Each
# holds a count, a sum and a sum of squares, and stands for two points with that mean and variance.
# It spans the octaves below the largest sample. Smaller samples are too small to need more than a sum.
_OCTAVES, _BINS = 48, 8
_OCTAVE_SIZE = 3 * _BINS
_TOP, _SMALL_SUM = 2 * _OCTAVES * _OCTAVE_SIZE, 2 * _OCTAVES * _OCTAVE_SIZE + 1
_EXPONENT_BIAS = 1200  # keeps the stored exponents positive, so that an empty summary has the lowest


class PRobustMean(MeanEstimator):
    """c / n ** (1 - 1/p) * sum(psi(sample / (c n ** (1/p)))), within 1e-4 * mean|sample| for n < 1e10.

    `c` is in units of the samples, at best about v ** (1 / p). Given `v`, the width is that of
    Eqs. (4) and (5). Without it, it is Eq. (6)'s, which leaves out the term in v.
    """

    c: float
    v: float
    _b: float
    size = _SMALL_SUM + 1
    prefix = "p-Heavy-"
    usual_scale = 0.3

    def __init__(self, p: float = 1.5, c: float | None = None, v: float = 0.0) -> None:
        self.p, self.v = real("p", p, above=1, most=2), real("v", v, least=0)
        self.c = self._scale("c", 1.0 if c is None and self.v else c)
        p = self.p
        self._b = (p - 1) ** (p - 1) * (2 - p) ** (1 - p / 2) / p ** (p / 2)

    @kernel
    def add(self, summary: Vector, sample: float, n: int, log_term: float) -> None:
        check_summary(summary, _SMALL_SUM + 1, n)
        if not math.isfinite(sample):
            raise ValueError("the sample must be finite")
        if sample == 0:
            return
        mantissa, exponent = math.frexp(abs(sample))
        exponent += _EXPONENT_BIAS
        top = _top(summary)
        if exponent > top:
            for leaving in range(top - _OCTAVES + 1, min(top, exponent - _OCTAVES) + 1):
                for side in range(2):
                    octave = summary[_octave_start(leaving, side) :][:_OCTAVE_SIZE]
                    mass = math.ldexp(octave[_BINS : 2 * _BINS].sum(), leaving - _EXPONENT_BIAS)
                    summary[_SMALL_SUM] += -mass if side else mass
                    octave[:] = 0.0
            summary[_TOP] = exponent
        elif exponent <= top - _OCTAVES:
            summary[_SMALL_SUM] += sample
            return
        at = _octave_start(exponent, sample < 0) + int(2 * _BINS * mantissa) - _BINS
        summary[at] += 1
        summary[at + _BINS] += mantissa
        summary[at + 2 * _BINS] += mantissa * mantissa

    @kernel
    def estimate(self, summary: Const[Vector], n: int, log_term: float) -> float:
        check_summary(summary, _SMALL_SUM + 1, n)
        scale, top, influence = self.c * n ** (1 / self.p), _top(summary), splat(0.0)
        for exponent in range(top - _OCTAVES + 1, top + 1):
            for side in range(2):
                start = _octave_start(exponent, side)
                for at in range(start, start + _BINS, LANES):
                    counts = load(summary, at)
                    if largest(counts) > 0:
                        unit = math.ldexp(1.0 - 2 * side, exponent - _EXPONENT_BIAS) / scale
                        mean = load(summary, at + _BINS) / larger(counts, 1.0)
                        spread = root(larger(load(summary, at + 2 * _BINS) / larger(counts, 1.0) - mean * mean, 0.0))
                        both = _psi(self, (mean - spread) * unit) + _psi(self, (mean + spread) * unit)
                        influence = fma(counts, both, influence)
        return (scale * total(influence) / 2 + summary[_SMALL_SUM]) / n

    @kernel
    def width(self, n: int, log_term: float) -> float:
        moment_term = self._b * self.v * self.c ** (1 - self.p) if self.v else 0.0
        return (moment_term + self.c * log_term) * n ** (1 / self.p - 1)

    @kernel
    def soften(self, sample: float, n: int, log_term: float) -> float:
        scale = self.c * n ** (1 / self.p)
        return scale * largest(_psi(self, splat(sample / scale)))


@inline
def _top(summary: Const[Vector]) -> int:
    if not 0 <= summary[_TOP] <= 2 * _EXPONENT_BIAS:
        raise ValueError("the summary was not made by this estimator")
    return int(summary[_TOP])


@inline
def _octave_start(exponent: int, side: int) -> int:
    return (exponent % _OCTAVES * 2 + side) * _OCTAVE_SIZE


@inline
def _psi(estimator: PRobustMean, x: Lanes) -> Lanes:
    """sign(x) ln(1 + |x| + b |x| ** p)"""
    size = magnitude(x)
    bits = log2(size)
    excess = fma(exp2(bits * estimator.p, 0.0), estimator._b, size)
    rounded = excess + 1.0
    # The quotient undoes the rounding of 1 + excess. Past 2 ** 450, the power alone matters and might overflow.
    value = if_less(1.0, rounded, log2(rounded) * math.log(2.0) * (excess / (rounded - 1.0)), excess)
    if largest(bits) > 450:
        ratio = exp2(bits * (1 - estimator.p), 0.0) + estimator._b
        value = if_less(450.0, bits, (bits * estimator.p + log2(ratio)) * math.log(2.0), value)
    return if_less(x, 0.0, 0.0 - value, value)


@kernel
def _exact_estimate(estimator: PRobustMean, samples: Vector, n: int) -> float:
    scale, influence = estimator.c * n ** (1 / estimator.p), splat(0.0)
    for at in range(0, len(samples), LANES):
        influence += _psi(estimator, load(samples, at) / scale)
    return scale * total(influence) / n


def p_robust_mean(samples: ArrayLike, p: float = 1.5, c: float = 1.0) -> float:
    """Eq. (3): c / n ** (1 - 1/p) * sum(psi(sample / (c n ** (1/p)))), for samples with a finite p-th moment."""
    values = checked_samples(samples)
    in_lanes = np.pad(values, (0, padded(len(values)) - len(values)))
    return _exact_estimate(PRobustMean(p, real("c", c, above=0)), in_lanes, len(values))
