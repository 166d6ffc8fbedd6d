"""Close to the solution: Newton's method on the flows, keeping an old factor while it pays."""

import numpy as np

from occupancy.jit import inline, kernel
from occupancy.jit.lanes import (
    LANES,
    Lanes,
    exp2,
    fma,
    if_less,
    larger,
    largest,
    load,
    magnitude,
    splat,
    store,
    worse,
    worst_of,
)
from occupancy.solvers import settings
from occupancy.solvers.flows import UNIT_EXPONENT, copy, horizon_of
from occupancy.solvers.linear.system import TINY
from occupancy.solvers.newton.state import NewtonState, refactorise, solve_for_step, take_logarithms


@inline
def set_flow(newton: NewtonState) -> None:
    """Set `flow` from the slack, and `inflow` to what starts at each state."""
    flow, k = newton.flow, newton.link.exponent
    if newton.residual < np.inf and newton.step_size < settings.SERIES_STEP and newton.link.is_power and k >= 1:
        # The last step left each slack's relative change d in `change`. This is the series of (1 + d) ** -k.
        second = k * (k + 1) / 2
        third = -second * (k + 2) / 3
        fourth = -third * (k + 3) / 4
        for pair in range(0, len(flow), LANES):
            share = load(newton.change, pair)
            gain = fma(fma(share, fourth, third), share * share, fma(share, second, -k)) * share
            store(flow, pair, fma(gain, load(flow, pair), load(flow, pair)))
    else:
        # Two short loops overlap better in the processor than one long one.
        take_logarithms(newton)
        for pair in range(0, len(flow), LANES):
            store(flow, pair, exp2(load(flow, pair), UNIT_EXPONENT))
    copy(newton.source, newton.inflow)


@kernel
def measure(newton: NewtonState) -> float:
    """Set `flow` from the slack and `step` to each state's imbalance. Returns the worst relative one."""
    packing, flow, inflow = newton.packing, newton.flow, newton.inflow
    n_actions, step = packing.n_actions, newton.step
    set_flow(newton)
    newton.system.spread(0, horizon_of(newton) - 1, flow, inflow)
    worst, first_pair, strides = splat(0.0), packing.first_pair, packing.stride
    for slot in range(0, len(inflow), LANES):
        first, stride, outflow, entering = first_pair[slot], strides[slot], splat(0.0), load(inflow, slot)
        for action in range(n_actions):
            outflow += load(flow, first + action * stride)
        # This is ln(in / out) to second order, in which the equations are closer to linear.
        imbalance = (entering - outflow) * 2.0 / (entering + outflow + TINY)
        store(step, slot, imbalance * outflow)
        worst = worse(magnitude(imbalance), worst)
    return worst_of(worst)


@inline
def _is_near_rounding(newton: NewtonState, residual: float) -> bool:
    return residual <= settings.SLACK_ROUNDING * (newton.most_elastic + settings.LOG_X_RANGE)


@inline
def is_exact(newton: NewtonState, residual: float) -> bool:
    """Whether an imbalance of `residual` leaves x within the tolerance."""
    horizon = horizon_of(newton)
    # Imbalances add up along the layers, and then again on the way back through V.
    amplification = float(horizon * horizon)
    if newton.residual < np.inf:
        amplification = max(horizon, newton.step_size / newton.residual)
    if residual * amplification <= newton.tolerance:
        return True
    # If a true Newton step gained nothing, what is left comes from rounding the slack and its logarithm.
    is_true_step = newton.factor_steps == 1 and not newton.is_sweeping
    return is_true_step and _is_near_rounding(newton, residual) and residual >= newton.residual / 4


@inline
def note_solve(newton: NewtonState) -> None:
    """Keep the figures by which a factor is retired."""
    newton.factor_age += 1
    newton.recent_steps += (newton.iterations - newton.recent_steps) * min(1.0, 6 / (newton.factor_age + 4))
    newton.factor_total += newton.iterations


@inline
def wants_new_factor(newton: NewtonState, residual: float) -> bool:
    """Whether a new factor would pay for itself."""
    if not newton.factor_is_usable or newton.system.refactor_cost == 0:
        return True
    if newton.residual == np.inf:  # one step closer, a new factor will be better
        return False
    # The best time to renew is when a solve costs more than the factor's average so far, its own cost included.
    is_old = newton.recent_steps * newton.factor_age > newton.factor_total + newton.system.refactor_cost
    return is_old or residual > settings.SLOWEST_CONTRACTION * newton.residual


Sizes = tuple[Lanes, Lanes]  # the largest relative changes so far: of a slack, and of an x if the link is no power


@inline
def move_slack(newton: NewtonState, pair: int, stride: int, rise: Lanes, sizes: Sizes) -> Sizes:
    """Raise the V of some states, whose successors' V rise by `change`. Leaves the relative moves there."""
    slack, previous, change, is_power = newton.slack, newton.previous, newton.change, newton.link.is_power
    longest, widest = sizes
    for _ in range(newton.packing.n_actions):
        old, moved = load(slack, pair), load(change, pair) - rise
        store(previous, pair, old)
        store(slack, pair, old + moved)
        store(change, pair, moved / old)
        share = magnitude(moved / old)
        longest = worse(share, longest)
        if not is_power:  # a pair without mass may change by any factor
            widest = larger(if_less(0.0, load(newton.flow, pair), share * load(newton.elasticity, pair), share), widest)
        pair += stride
    return longest, widest


@inline
def note_step(newton: NewtonState, residual: float, sizes: Sizes) -> bool:
    """Record a step that answered `residual`. Returns whether it was short enough to trust."""
    relative = worst_of(sizes[0])
    newton.step_size = relative * newton.link.exponent if newton.link.is_power else largest(sizes[1])
    newton.residual, newton.rounding = residual, (newton.rounding + 1) / (1 - relative)
    newton.factor_steps += 1
    return newton.step_size < settings.LONGEST_POLISH and relative < settings.MOST_SLACK_SHARE


@kernel
def polish_step(newton: NewtonState, residual: float) -> bool:
    """Take one step. Returns False, with the old slack in `previous`, if it was too long to trust."""
    packing, sizes = newton.packing, (splat(0.0), splat(0.0))
    if wants_new_factor(newton, residual):
        refactorise(newton)
    # The step's own error is about the residual squared, and nothing is gained below the tolerance.
    enough = newton.tolerance / horizon_of(newton) / residual / 4
    loosest = settings.TRUE_FORCING if _is_near_rounding(newton, residual / 4) else settings.LOOSEST_FORCING
    solve_for_step(newton, min(max(residual, enough, settings.POLISH_FORCING), loosest))
    newton.system.expect(0, horizon_of(newton), newton.step, newton.change)
    for slot in range(0, packing.n_slots, LANES):
        sizes = move_slack(newton, packing.first_pair[slot], packing.stride[slot], load(newton.step, slot), sizes)
    return note_step(newton, residual, sizes)
