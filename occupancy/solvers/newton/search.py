"""Far from the solution: Newton's method on the logarithms of the masses.

The slack gives each state a mass, and also a policy, under which the state has a true mass. We drive
the logarithm of their ratio to 0. Its Jacobian is the dual Hessian taken at the policy's occupancy, so
it is never singular, and a mass can move by many orders of magnitude in one step.
"""

import math

import numpy as np

from occupancy.jit import kernel
from occupancy.jit.lanes import (
    LANES, exp2, fma, if_less, larger, largest, load, log2, magnitude, smaller, splat, store, total,
)  # fmt: skip
from occupancy.solvers.newton.state import UNIT_EXPONENT, Newton, copy, horizon_of, refactorise, solve_step

_NO_MASS = -1e300
_LEVEL_FLOOR = 0.6
_SHORTEST_STEP = 1e-4


@kernel
def follow_policy(newton: Newton) -> None:
    """Set `flow` to the occupancy of the slack's policy, and measure each state's mismatch in bits."""
    packing, flow, n_actions = newton.packing, newton.flow, newton.packing.n_actions
    for pair in range(0, packing.n_pairs, LANES):
        slack = load(newton.slack, pair)
        store(flow, pair, if_less(slack, np.inf, log2(slack) * -newton.exponent, _NO_MASS))
    copy(newton.source, newton.inflow)
    squares = worst = splat(0.0)
    for layer in range(horizon_of(newton)):
        for slot in range(packing.layer_start[layer], packing.layer_start[layer + 1], LANES):
            first, stride = packing.first_pair[slot], packing.stride[slot]
            top, shares = splat(_NO_MASS), splat(0.0)
            for action in range(n_actions):
                top = larger(load(flow, first + action * stride), top)
            for action in range(n_actions):
                shares += exp2(load(flow, first + action * stride) - top, 0.0)
            source = load(newton.source, slot)
            true_top = log2(load(newton.inflow, slot) / shares) - UNIT_EXPONENT
            mismatch = if_less(0.0, source, true_top - top, 0.0)
            for action in range(n_actions):
                pair = first + action * stride
                store(flow, pair, exp2(load(flow, pair) + mismatch, UNIT_EXPONENT))
            store(newton.mismatch, slot, mismatch)
            squares, worst = fma(mismatch, mismatch, squares), larger(magnitude(mismatch), worst)
        newton.system.spread(layer, layer + 1, flow, newton.inflow)
    newton.merit, newton.residual = total(squares), largest(worst)


@kernel
def _find_direction(newton: Newton) -> None:
    """Set `step` to Newton's change of V."""
    packing, surplus = newton.packing, newton.change
    refactorise(newton)
    for slot in range(0, packing.n_slots, LANES):
        mismatch = load(newton.mismatch, slot) * math.log(2.0)
        store(newton.step, slot, load(newton.inflow, slot) * mismatch)
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            store(surplus, pair, load(newton.flow, pair) * (0.0 - mismatch))
    newton.system.spread(0, horizon_of(newton), surplus, newton.step)
    solve_step(newton)
    copy(newton.slack, newton.previous)


@kernel
def _try_step(newton: Newton, length: float) -> float:
    """Move `length` of the way along `step`, and return the largest factor by which a slack shrank.

    A state whose least slack would fall too far raises its V less, and the layers before it see that.
    """
    packing, previous, change, taken = newton.packing, newton.previous, newton.change, newton.level
    shrinkage = splat(1.0)
    for layer in range(horizon_of(newton) - 1, -1, -1):
        newton.system.expect(layer, layer + 1, taken, change)
        for slot in range(packing.layer_start[layer], packing.layer_start[layer + 1], LANES):
            first, stride = packing.first_pair[slot], packing.stride[slot]
            old_level = least = splat(np.inf)
            for action in range(packing.n_actions):
                pair = first + action * stride
                old_level = smaller(load(previous, pair), old_level)
                least = smaller(load(previous, pair) + load(change, pair), least)
            level = larger(least - load(newton.step, slot) * length, old_level * _LEVEL_FLOOR)
            store(taken, slot, if_less(least, np.inf, least - level, 0.0))
            for action in range(packing.n_actions):
                pair = first + action * stride
                moved = load(previous, pair) + load(change, pair)
                slack = if_less(least, np.inf, moved - least + level, np.inf)
                store(newton.slack, pair, slack)
                shrinkage = larger(load(previous, pair) / slack, shrinkage)
    return largest(shrinkage)


@kernel
def search_step(newton: Newton) -> bool:
    """Take one Newton step, halved until the mismatch falls. Returns False if the search has stalled."""
    _find_direction(newton)
    merit, length = newton.merit, 1.0
    while length > _SHORTEST_STEP:
        shrinkage = _try_step(newton, length)
        follow_policy(newton)
        if newton.merit < merit * (1 - 1e-4 * length):
            newton.wear = (newton.wear + 1) * shrinkage
            return True
        length /= 2
    return False
