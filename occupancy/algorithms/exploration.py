"""How the practical learners for stochastic losses explore, in the standard units of `LossMeans`.

Their values count from the floor, the lowest mean that they think possible.
"""

import math

from occupancy.estimators.loss_means import LossMeans, least_mean
from occupancy.estimators.records import COUNT, SQUARES
from occupancy.jit import Const, Indices, Mask, Vector, inline, kernel

_FLOOR = 0.2  # how far it lies below the lowest mean
_OWED, _PRIZE = 2.0, 0.5
_OWED_BY_LAYER = 0.02


@kernel
def floor_depth(means: LossMeans) -> float:
    """How far the floor lies below the lowest mean. A range that was told has its own."""
    return 0.0 if means.is_told_range else _FLOOR


@inline
def optimistic_mean(means: LossMeans, record: Const[Vector]) -> float:
    """The lowest plausible mean, above the floor."""
    return max(least_mean(means, record) + floor_depth(means), 0.0) if record[COUNT] else 0.0


@inline
def tries(means: LossMeans, pair: int, within: int) -> float:
    """The visits to a pair, in all layers if those share their transitions."""
    return means.records[means.n_pairs + within if means.n_pooled else pair, COUNT]


@inline
def tries_owed(means: LossMeans, episodes: float) -> float:
    """To each pair. No margin covers a rare reward that has never been seen, so this must grow without bound."""
    return 1 + _OWED * math.sqrt(episodes / (means.n_pooled or means.n_pairs))


@inline
def prize_for_trying(means: LossMeans, record: Const[Vector], mean: float, horizon: int) -> float:
    """A pair that the layers share can earn it at every step. A noisy pair may owe its high `mean` to bad luck."""
    deviation = math.sqrt(record[SQUARES] / max(record[COUNT], 1.0)) / means.unit
    return _PRIZE * (1 if means.n_pooled else horizon) + min(deviation, max(mean, 0.0))


@inline
def reward_for_trying(prize: float, owed: float, n: float, horizon: int) -> float:
    """It is `prize` after half of the tries that are owed, and 0 after all. The first is worth a long detour."""
    return prize * max(owed / (n + 1 / horizon) - 1, 0.0)


@inline
def layer_doubt(means: LossMeans, t: int) -> float:
    """By step t, so many of a pair's visits in its own layer count as at the floor, lest a difference go unseen."""
    return _OWED_BY_LAYER * math.sqrt(t / means.n_pairs) * means.is_pooling


@kernel
def has_untried_pair(means: LossMeans, offsets: Indices, available: Mask) -> bool:
    """Whether there is one beyond the first layer. Unless the range was told, it may be far better than any seen."""
    for layer in range(1, len(offsets) - 1):
        first = offsets[layer] * available.shape[1]
        for pair in range(first, offsets[layer + 1] * available.shape[1]):
            if available.flat[pair] and not tries(means, pair, pair - first):
                return not means.is_told_range
    return False
