"""Estimators of a mean from samples that may be heavy-tailed, each with its confidence width.

An estimator keeps no samples and no state. A learner gives it a `summary`, `size` numbers for one pair.
`log_term` stands for ln(1 / delta), and v for a bound on E|sample| ** p. If an estimator is not told its
scale, an adaptive learner gives it samples in standard units: see `records.py`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import real
from occupancy.jit import Const, Struct, Vector, inline, kernel, virtual
from occupancy.jit.cache import is_ours
from occupancy.mdp.inputs import as_array
from occupancy.values import Value


class MeanEstimator(Value, Struct):
    """Base of mean estimators. `prefix` goes before the name of a learner that uses it.

    `usual_scale` is the share of its width that serves best in practice, since proven constants differ widely.
    """

    p: float
    size = 1
    prefix = ""
    usual_scale = 1.0
    untold = ""  # the name of its scale, if that was left out

    @property
    def practical_scale(self) -> float:
        """What the practical presets multiply the width by. Below p = 1.5 it shrinks too slowly to be heeded."""
        return self.usual_scale * min(1.0, 2 * (self.p - 1)) ** 2

    @property
    def has_own_width(self) -> bool:
        """Whether its width knows more than an adaptive learner: it was told its scale, or is a user's."""
        return not (self.untold and self.inherits(type(self), "width") and is_ours(type(self).width))

    @property
    def softens_as_it_estimates(self) -> bool:
        """Whether `soften` can stand in for `add` and `estimate`: no class changed them after it was written."""
        for kind in type(self).__mro__:
            if written := {"soften", "add", "estimate"} & vars(kind).keys():
                return "soften" in written
        return True

    def require_scale(self) -> None:
        """Refuse to work on raw samples without v. The other scales have a default of 1."""
        if self.untold == "v":
            raise ValueError(f"{type(self).__name__} needs v here; only an adaptive learner finds it from the losses")

    def arguments(self) -> dict[str, Any]:
        return {name: None if name == self.untold else value for name, value in super().arguments().items()}

    def _scale(self, name: str, value: float | None) -> float:
        self.untold = name if value is None else ""
        return 1.0 if value is None else real(name, value, above=0)

    @virtual
    @kernel
    def add(self, summary: Vector, sample: float, n: int, log_term: float) -> None:
        """Enter the n-th sample."""
        check_summary(summary, 1, n)
        summary[0] += self.soften(sample, n, log_term)

    @virtual
    @kernel
    def estimate(self, summary: Const[Vector], n: int, log_term: float) -> float:
        """The estimate after n >= 1 samples."""
        check_summary(summary, 1, n)
        return summary[0] / n

    @virtual
    def width(self, n: int, log_term: float) -> float:
        """On either side, the estimate is further than this from the mean with probability at most delta."""
        raise NotImplementedError(f"{type(self).__name__} has no width(n, log_term)")

    @virtual
    @kernel
    def soften(self, sample: float, n: int, log_term: float) -> float:
        """What the n-th sample counts as, in a learner that cannot go back to it."""
        return sample

    def interval(self, samples: ArrayLike, delta: float = 0.05) -> tuple[float, float]:
        """The estimate from `samples`, and its width."""
        self.require_scale()
        values, summary = checked_samples(samples), np.zeros(self.size)
        log_term = -math.log(real("delta", delta, above=0, most=1))
        _add_all(self, summary, values, log_term)
        return self.estimate(summary, len(values), log_term), self.width(len(values), log_term)


@inline
def check_summary(summary: Const[Vector], size: int, n: int) -> None:
    """Anyone can call an estimator's kernels, which then index without checks."""
    if len(summary) < size:
        raise ValueError("the summary must hold the estimator's `size` numbers")
    if n < 1:
        raise ValueError("n must be at least 1")


@kernel
def _add_all(estimator: MeanEstimator, summary: Vector, samples: Const[Vector], log_term: float) -> None:
    for index in range(len(samples)):
        estimator.add(summary, samples[index], index + 1, log_term)


def checked_samples(samples: ArrayLike) -> Vector:
    """`samples` as a non-empty vector of finite numbers."""
    values = np.ascontiguousarray(as_array("samples", samples), np.float64)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"samples must be a non-empty list of numbers, not shape {values.shape}")
    if not np.isfinite(values).all():
        first = np.isfinite(values).argmin()
        raise ValueError(f"sample {first} is {values[first]}")
    return values


class EmpiricalMean(MeanEstimator):
    """The plain average, with Hoeffding's width for samples in a range of length `span`."""

    span: float
    usual_scale = 2.5

    def __init__(self, span: float | None = None) -> None:
        self.p, self.span = 2.0, self._scale("span", span)

    @kernel
    def width(self, n: int, log_term: float) -> float:
        return self.span * math.sqrt(log_term / (2 * n))


class TruncatedMean(MeanEstimator):
    """The average after the n-th sample is set to 0 if it exceeds (v n / log_term) ** (1 / p) in size."""

    v: float
    prefix = "Heavy-"
    usual_scale = 0.12

    def __init__(self, p: float = 1.5, v: float | None = None) -> None:
        self.p, self.v = real("p", p, above=1, most=2), self._scale("v", v)

    @kernel
    def soften(self, sample: float, n: int, log_term: float) -> float:
        size, allowed = abs(sample), self.v * n / log_term
        return sample if max(size, size * size) <= allowed or size**self.p <= allowed else 0.0

    @kernel
    def width(self, n: int, log_term: float) -> float:
        return 4 * (self.v * n / log_term) ** (1 / self.p) * log_term / n


_BUCKETS = 256


class MedianOfMeans(MeanEstimator):
    """The median of the means of k groups, which take the samples in turn. v may bound the central moment.

    k is the first power of two above 8 log_term, and at most 256, which gives delta = 1e-14.
    """

    v: float
    size = _BUCKETS
    prefix = "MoM-"
    usual_scale = 0.04

    def __init__(self, p: float = 1.5, v: float | None = None) -> None:
        self.p, self.v = real("p", p, above=1, most=2), self._scale("v", v)

    @kernel
    def add(self, summary: Vector, sample: float, n: int, log_term: float) -> None:
        check_summary(summary, _BUCKETS, n)
        summary[(n - 1) % _BUCKETS] += sample

    @kernel
    def estimate(self, summary: Const[Vector], n: int, log_term: float) -> float:
        check_summary(summary, _BUCKETS, n)
        groups = min(_groups(log_term), n)
        return (_ranked_mean(summary, n, groups, (groups - 1) // 2) + _ranked_mean(summary, n, groups, groups // 2)) / 2

    @kernel
    def width(self, n: int, log_term: float) -> float:
        # A group's mean is this far off with probability at most 1/4, and half of them are with exp(-k / 8).
        smallest = n // _groups(log_term)
        return (12 * self.v * smallest) ** (1 / self.p) / smallest if smallest else np.inf


@kernel
def _ranked_mean(summary: Const[Vector], n: int, groups: int, rank: int) -> float:
    """The group mean of that rank, by a quickselect that needs no memory: an estimator has none to write to."""
    low, high = -np.inf, np.inf
    for candidate in range(groups):
        pivot = _group_mean(summary, n, groups, candidate)
        if low <= pivot <= high:
            below = equal = 0
            for group in range(groups):
                mean = _group_mean(summary, n, groups, group)
                below, equal = below + (mean < pivot), equal + (mean == pivot)
            if below <= rank < below + equal:
                return pivot
            low, high = (low, pivot) if rank < below else (pivot, high)
    return np.nan


@inline
def _group_mean(summary: Const[Vector], n: int, groups: int, group: int) -> float:
    return summary[group:_BUCKETS:groups].sum() / (n // groups + (group < n % groups))


@kernel
def _groups(log_term: float) -> int:
    groups = 1
    while groups <= 8 * log_term and groups < _BUCKETS:
        groups *= 2
    return groups
