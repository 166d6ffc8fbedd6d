"""A Bellman step in twice the working precision, for losses whose large parts cancel."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from occupancy.jit import Const, Table, Vector, inline, kernel
from occupancy.jit.exact import exact_fma, two_sum
from occupancy.jit.lanes import LANES, lane, load, splat
from occupancy.mdp.dynamics import Dynamics, first_successor, row_span


@register_jitable(forceinline=True)
def _add_term(sums: Any, probability: Any, value: Any, value_error: Any) -> Any:
    """Add to a mean and to the total probability, each kept as a sum of two floats."""
    product = probability * value
    mean, mean_error = two_sum(sums[0], product)
    total, total_error = two_sum(sums[2], probability)
    mean_error += exact_fma(probability, value, 0.0 - product) + probability * value_error
    return mean, sums[1] + mean_error, total, sums[3] + total_error


@inline
def precise_expectation(dynamics: Dynamics, layer: int, state: int, action: int, values: Table) -> tuple[float, float]:
    """The mean at a pair's successors of values[0] + values[1], as a sum of two floats."""
    begin, end = row_span(dynamics, layer, state, action)
    if begin == end:
        return 0.0, 0.0
    probability, successor, base = dynamics.probability, dynamics.successor, first_successor(dynamics, layer)
    high, low, sums = values[0], values[1], (0.0, 0.0, 0.0, 0.0)
    if end - begin >= 2 * LANES and successor[end - 1] == end - begin - 1:  # no gaps, so no indirection
        parts, shift = (splat(0.0), splat(0.0), splat(0.0), splat(0.0)), base - begin
        while begin + LANES <= end:
            parts = _add_term(parts, load(probability, begin), load(high, shift + begin), load(low, shift + begin))
            begin += LANES
        for index in range(LANES):
            mean, mean_error = two_sum(sums[0], lane(parts[0], index))
            total, total_error = two_sum(sums[2], lane(parts[2], index))
            mean_error = sums[1] + mean_error + lane(parts[1], index)
            sums = mean, mean_error, total, sums[3] + total_error + lane(parts[3], index)
    for entry in range(begin, end):
        sums = _add_term(sums, probability[entry], high[base + successor[entry]], low[base + successor[entry]])
    # A row sums to 1 only up to rounding, which a large common part of the values would magnify.
    return sums[0], sums[1] - sums[0] * ((sums[2] - 1.0) + sums[3])


@kernel
def advantages(
    dynamics: Dynamics,
    layer: int,
    state: int,
    loss: Const[Vector],
    loss_error: Vector,
    out: Vector,
    margin: float,
    values: Table,
) -> None:
    """Set out[a] = Q(s, a) - min Q(s, .) and V(s) = min Q(s, .) - margin, with Q = loss + loss_error + E[V].

    V is values[0] + values[1]. `loss_error` is overwritten, and unavailable actions are left alone.
    """
    best = best_error = np.inf
    for action in range(len(out)):
        if dynamics.available[state, action]:
            mean, mean_error = precise_expectation(dynamics, layer, state, action, values)
            high, error = two_sum(mean, loss[action])
            high, error = two_sum(high, mean_error + error + loss_error[action])
            out[action], loss_error[action] = high, error
            if high < best or (high == best and error < best_error):
                best, best_error = high, error
    for action in range(len(out)):
        if dynamics.available[state, action]:
            out[action] = (out[action] - best) + (loss_error[action] - best_error)
    high, error = two_sum(best, -margin)
    values[0, state], values[1, state] = two_sum(high, error + best_error)
