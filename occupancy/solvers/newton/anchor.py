"""Rebuilding the slack from the loss, so that no rounding error outlives the step that made it."""

import numpy as np

from occupancy.jit import Vector, inline, kernel
from occupancy.jit.exact import exact_fma, two_sum
from occupancy.jit.lanes import LANES, load, smaller, splat, store
from occupancy.mdp.dynamics import row_span
from occupancy.solvers.newton.packing import pair_of
from occupancy.solvers.newton.state import Newton, horizon_of


@kernel
def take_levels(newton: Newton, slack: Vector) -> None:
    """Set each state's level to its least entry in `slack`."""
    packing = newton.packing
    for slot in range(0, packing.n_slots, LANES):
        least = splat(np.inf)
        for action in range(packing.n_actions):
            least = smaller(load(slack, packing.first_pair[slot] + action * packing.stride[slot]), least)
        store(newton.level, slot, least)


@inline
def _action_value(newton: Newton, layer: int, state: int, action: int) -> tuple[float, float]:
    """L + E[V] in twice the working precision."""
    dynamics, value = newton.dynamics, newton.value
    pair = pair_of(newton.packing, state, action)
    begin, end = row_span(dynamics, layer, state, action)
    high = low = total = total_error = 0.0
    for entry in range(begin, end):
        probability = dynamics.probability[entry]
        successor = dynamics.offsets[layer + 1] + dynamics.successor[entry]
        product = probability * value[successor, 0]
        high, error = two_sum(high, product)
        low += (
            error + exact_fma(probability, value[successor, 0], -product) + probability * value[successor, 1]
        )
        total, error = two_sum(total, probability)
        total_error += error
    if end > begin:
        # A row sums to 1 only up to rounding, which a large common part of V would magnify.
        low -= high * ((total - 1.0) + total_error)
    high, error = two_sum(high, newton.loss[pair])
    return two_sum(high, low + error + newton.loss_error[pair])


@kernel
def anchor(newton: Newton) -> None:
    """Find the one slack that is consistent with the loss and has `level` as each state's least entry.

    Any positive levels will do. A state whose level is not a positive number gets a cold guess.
    """
    packing, dynamics, slack, low_part = newton.packing, newton.dynamics, newton.slack, newton.change
    rate = newton.rate * newton.stage
    for layer in range(horizon_of(newton) - 1, -1, -1):
        n_pairs = (packing.layer_start[layer + 1] - packing.layer_start[layer]) * packing.n_actions
        guess = (n_pairs / 2) ** (1 / newton.exponent)
        for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
            if not newton.reachable[state]:
                continue
            best = best_low = np.inf
            for action in range(packing.n_actions):
                if dynamics.available[state, action]:
                    high, low = _action_value(newton, layer, state, action)
                    pair = pair_of(packing, state, action)
                    slack[pair], low_part[pair] = high, low
                    if high < best or (high == best and low < best_low):
                        best, best_low = high, low
            level = newton.level[packing.slot_of[state]]
            if not 0 < level < np.inf:
                level = guess
            for action in range(packing.n_actions):
                if dynamics.available[state, action]:
                    pair = pair_of(packing, state, action)
                    slack[pair] = level + rate * ((slack[pair] - best) + (low_part[pair] - best_low))
            high, error = two_sum(best, -level / rate)
            newton.value[state, 0], newton.value[state, 1] = two_sum(high, error + best_low)
    newton.wear = 1.0
