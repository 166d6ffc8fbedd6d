"""Close to the solution: Newton's method on the flows, keeping an old factor while it pays."""

import numpy as np

from occupancy.jit import inline, kernel
from occupancy.jit.lanes import LANES, exp2, if_less, larger, largest, load, magnitude, splat, store
from occupancy.solvers.newton.state import (
    UNIT_EXPONENT,
    NewtonState,
    horizon_of,
    refactorise,
    take_logarithms,
)
from occupancy.solvers.newton.system import solve_scaled

# The estimated relative error of x at which we stop. The promise is 1e-9.
_TOLERANCE = 1e-10
_EPSILON = 2.0**-52
_TINY = 1e-300


@kernel
def measure(newton: NewtonState) -> float:
    """Set `flow` from the slack and `step` to each state's imbalance. Returns the worst relative one."""
    packing, flow, inflow = newton.packing, newton.flow, newton.inflow
    n_actions, step = packing.n_actions, newton.step
    # Two short loops overlap better in the processor than one long one.
    take_logarithms(newton)
    for pair in range(0, len(flow), LANES):
        store(flow, pair, exp2(load(flow, pair), UNIT_EXPONENT))
    for slot in range(0, len(inflow), LANES):
        store(inflow, slot, load(newton.source, slot))
    newton.system.spread(0, horizon_of(newton) - 1, flow, inflow)
    worst, first_pair, strides = splat(0.0), packing.first_pair, packing.stride
    for slot in range(0, len(inflow), LANES):
        first, stride, outflow, entering = first_pair[slot], strides[slot], splat(0.0), load(inflow, slot)
        for action in range(n_actions):
            outflow += load(flow, first + action * stride)
        # This is ln(in / out) to second order, in which the equations are closer to linear.
        imbalance = (entering - outflow) * 2.0 / (entering + outflow + _TINY)
        store(step, slot, imbalance * outflow)
        worst = larger(magnitude(imbalance), worst)
    return largest(worst)


@inline
def is_exact(newton: NewtonState, residual: float) -> bool:
    """Whether an imbalance of `residual` leaves x within the tolerance."""
    horizon = horizon_of(newton)
    # Imbalances add up along the layers, and then again on the way back through V.
    amplification = float(horizon * horizon)
    if newton.residual < np.inf:
        amplification = max(horizon, newton.step_size / newton.residual)
    if residual * amplification <= _TOLERANCE:
        return True
    # Rounding the slack and its logarithm leaves this much, which no step can remove.
    return (
        newton.residual / 4 <= residual <= 8 * _EPSILON * (newton.most_elastic + 500) and newton.factor_age == 0
    )


@inline
def _wants_new_factor(newton: NewtonState, residual: float) -> bool:
    if not newton.factor_is_usable:
        return True
    if newton.residual == np.inf:
        return False
    cost, contraction = newton.system.refactor_cost, residual / newton.residual
    if newton.factor_waste > cost or contraction > 0.25:
        return True
    remaining = np.log(_TOLERANCE / horizon_of(newton) / residual) / np.log(contraction)
    return remaining > cost + 4


@kernel
def polish_step(newton: NewtonState, residual: float) -> bool:
    """Take one step. Returns False, with the old slack in `previous`, if it was too long to trust."""
    packing, slack, previous, change = newton.packing, newton.slack, newton.previous, newton.change
    if _wants_new_factor(newton, residual):
        refactorise(newton)
    solve_scaled(newton.system, newton.step, newton.scale)
    newton.system.expect(0, horizon_of(newton), newton.step, change)
    longest, first_pair, strides = splat(0.0), packing.first_pair, packing.stride
    step, n_actions, is_power, widest = newton.step, packing.n_actions, newton.link.is_power, splat(0.0)
    for slot in range(0, len(step), LANES):
        first, stride, own = first_pair[slot], strides[slot], load(step, slot)
        for action in range(n_actions):
            pair = first + action * stride
            old, moved = load(slack, pair), load(change, pair) - own
            store(previous, pair, old)
            store(slack, pair, old + moved)
            share = magnitude(moved) / old
            longest = larger(share, longest)
            if not is_power:  # a pair without mass may change by any factor
                widest = larger(if_less(0.0, load(newton.flow, pair), share * load(newton.elasticity, pair), share), widest)
    relative = largest(longest)
    newton.residual, newton.step_size = residual, relative * newton.link.exponent if is_power else largest(widest)
    newton.wear = (newton.wear + 1) / (1 - relative)
    return newton.step_size < 1.5 and relative < 0.75
