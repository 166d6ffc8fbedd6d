"""The general engines' test for stopping: at the tolerance, or at what rounding the input can move."""

import math

from occupancy.jit import inline, kernel
from occupancy.solvers import settings
from occupancy.solvers.general.engine import GeneralEngine
from occupancy.solvers.general.network import entries_of
from occupancy.solvers.pieces import POLICY, derivatives


@kernel
def is_solved(engine: GeneralEngine, size: float, mismatch: float) -> bool:
    """Whether a point is close enough, if its step has this size and its masses are off by this much."""
    engine.error = error = max(size, mismatch)
    if not engine.is_final:
        return error < settings.STAGE_TOLERANCE
    if size <= engine.tolerance and mismatch <= 10 * settings.TOLERANCE:
        return True
    engine.idle_steps = engine.idle_steps + 1 if error > engine.least_error / 2 else 0
    engine.least_error = min(engine.least_error, error)
    if not (engine.idle_steps >= 2 and error < settings.NEAR_ROUNDING):
        return False
    # Newton's method gains no more, so what is left may come from rounding.
    allowed = max(5 * settings.TOLERANCE, settings.ROUNDING_MARGIN * _effect_of_rounding(engine))
    return size <= allowed and mismatch <= 10 * allowed


@inline
def _effect_of_rounding(engine: GeneralEngine) -> float:
    """How far x moves if each term of each optimality condition moves in its last bit. This overwrites the step."""
    network = engine.network
    for pair in range(len(network.used)):
        # Under `PolicyEntropy` a nearly sure action's slope is nearly 0, and so is its rounding.
        unrounded = derivatives(engine.pieces, POLICY, pair, 0.0)[1] * max(1 + network.log_policy[pair], 0.0)
        size, pivot = network.bend[pair] - unrounded, network.value[engine.rows.pivot[pair], 0]
        for entry in entries_of(network, pair):
            size += network.probability[entry] * abs(network.value[network.successor[entry], 0] - pivot)
        # Larger terms are summed in twice the precision.
        temperature, wide = network.temperature[pair // network.n_actions], 1e-15 * abs(engine.rows.cost[pair, 0])
        size = min(size, 1e3 * temperature) + min(wide, settings.WIDE_RANGE * temperature)
        network.cause[pair] = size * (2.0**-53 if math.sin(pair * pair + 1.0) > 0 else -(2.0**-53))
    return engine.step.find(0.0)
