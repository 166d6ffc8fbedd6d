"""Close to the solution: Newton's method on the flows, keeping an old factor while it pays."""

import numpy as np

from occupancy.jit import inline, kernel
from occupancy.jit.lanes import LANES, exp2, fma, if_less, larger, largest, load, magnitude, splat, store
from occupancy.solvers.newton.state import UNIT_EXPONENT, NewtonState, horizon_of, refactorise, take_logarithms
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
    # If a true Newton step gained nothing, what is left comes from rounding the slack and its logarithm.
    is_small = residual <= 8 * _EPSILON * (newton.most_elastic + 500)
    return is_small and newton.factor_steps == 1 and residual >= newton.residual / 4


@inline
def note_solve(newton: NewtonState) -> None:
    """Keep the figures by which a factor is retired."""
    newton.factor_age += 1
    newton.recent_steps += (newton.iterations - newton.recent_steps) * min(1.0, 6 / (newton.factor_age + 4))
    newton.factor_total += newton.iterations


@inline
def _wants_new_factor(newton: NewtonState, residual: float) -> bool:
    if not newton.factor_is_usable:
        return True
    if newton.residual == np.inf:  # one step closer, a new factor will be better
        return False
    cost, contraction = newton.system.refactor_cost, residual / newton.residual
    # The best time to renew is when a solve costs more than the factor's average so far, its own cost included.
    if newton.recent_steps * newton.factor_age > newton.factor_total + cost:
        return True
    if contraction < 0.005:
        return False
    if residual > 1e-2 or residual < 1e-11:  # there curvature, or rounding, sets the pace as much as the factor does
        return contraction > 0.5
    return contraction ** (cost + 4) * residual * horizon_of(newton) > _TOLERANCE


@inline
def _local_correction(newton: NewtonState) -> None:
    """Set `mismatch` to what an old factor misses of each state's own response to its imbalance."""
    packing, flow, slack, elasticity = newton.packing, newton.flow, newton.slack, newton.elasticity
    for slot in range(0, packing.n_slots, LANES):
        own, scale = splat(_TINY), load(newton.scale, slot)
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            own = fma(load(flow, pair), load(elasticity, pair) / load(slack, pair), own)
        store(newton.mismatch, slot, load(newton.step, slot) * (1.0 / own - scale * scale))


@kernel
def polish_step(newton: NewtonState, residual: float) -> bool:
    """Take one step. Returns False, with the old slack in `previous`, if it was too long to trust."""
    packing, slack, previous, change = newton.packing, newton.slack, newton.previous, newton.change
    if _wants_new_factor(newton, residual):
        refactorise(newton)
    corrects = newton.system.is_well_mixed and newton.factor_steps > 0
    if corrects:
        _local_correction(newton)
    solve_scaled(newton.system, newton.step, newton.scale)
    newton.factor_steps += 1
    if corrects:
        for slot in range(0, packing.n_slots, LANES):
            store(newton.step, slot, load(newton.step, slot) + load(newton.mismatch, slot))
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
                widest = larger(
                    if_less(0.0, load(newton.flow, pair), share * load(newton.elasticity, pair), share), widest
                )
    relative = largest(longest)
    newton.residual, newton.step_size = (residual, relative * newton.link.exponent if is_power else largest(widest))
    newton.wear = (newton.wear + 1) / (1 - relative)
    return newton.step_size < 2.5 and relative < 0.75
