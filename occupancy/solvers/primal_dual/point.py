"""Moving the primal-dual solver's point: by a step, to a policy's true masses, or with a new loss."""

import numpy as np

from occupancy.jit import Const, Table, Vector, inline, kernel
from occupancy.jit.exact import two_sum
from occupancy.jit.lanes import (
    LANES,
    Lanes,
    fma,
    gather,
    if_less,
    larger,
    largest,
    load,
    log2,
    magnitude,
    smaller,
    splat,
    store,
)
from occupancy.jit.wide import minus, plus, times
from occupancy.mdp.precise import precise_expectation
from occupancy.regularisers.link import NO_MASS
from occupancy.solvers import settings
from occupancy.solvers.flows import UNIT_EXPONENT, copy, horizon_of, share_inflows
from occupancy.solvers.linear.packing import pair_of
from occupancy.solvers.primal_dual.response import LN2, evaluate, react
from occupancy.solvers.primal_dual.state import PrimalDual
from occupancy.solvers.primal_dual.step import add_times, follow_rise


@inline
def _curved_growth(growth: Lanes, curve: Lanes, is_short: bool) -> Lanes:
    """The change of ln x at which a slope that is a pure power has changed as the linear step meant."""
    share = growth * curve
    near = growth * fma(fma(fma(share, 0.25, 1 / 3), share, 0.5), share, 1.0)
    if is_short:
        return near
    steepest = settings.PRIMAL_DUAL_RISE
    far = (larger(share - steepest, 0.0) - log2(1.0 - smaller(share, steepest)) * LN2) / curve
    return if_less(magnitude(share), settings.SERIES_GROWTH, near, far)


@kernel
def grow(newton: PrimalDual, size: float) -> None:
    """Move x by `growth`, which has this size, and take the regulariser's derivatives there."""
    packing, is_short = newton.packing, size < 1e-3 * settings.SERIES_GROWTH
    for slot in range(0, packing.n_slots, LANES):
        most = splat(np.inf) if is_short else log2(load(newton.inflow, slot)) + (settings.MOST_GAIN - UNIT_EXPONENT)
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            growth = _curved_growth(load(newton.growth, pair), load(newton.curve, pair), is_short)
            store(newton.bits, pair, smaller(most, fma(growth, 1 / LN2, load(newton.bits, pair))))
    newton.drift += size
    if size > settings.FAR_STEP:
        rebalance(newton)
    evaluate(newton, newton.coefficients)


@kernel
def rebalance(newton: PrimalDual) -> None:
    """Keep the policy, and give each state what enters it. With cycles, that is one step towards its true mass."""
    packing, sizes = newton.packing, (splat(0.0), splat(0.0))
    if not packing.is_layered:
        evaluate(newton, newton.coefficients)
    copy(newton.source, newton.inflow)
    newton.system.spread(0, 1 - packing.is_layered, newton.flow, newton.inflow)
    copy(newton.bits, newton.flow)
    for layer in range(horizon_of(newton)):
        sizes = share_inflows(newton, layer, sizes)
        newton.system.spread(layer, layer + packing.is_layered, newton.flow, newton.inflow)
    for slot in range(0, packing.n_slots, LANES):
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            store(newton.bits, pair, load(newton.bits, pair) + load(newton.mismatch, slot))
    newton.drift += largest(sizes[1])


@inline
def _add_rounding(newton: PrimalDual, common: float) -> None:
    """Note the rounding of a sum that gave the slack, whose other terms were at most `common`."""
    for pair in range(0, len(newton.slack), LANES):
        store(
            newton.rounding_bound,
            pair,
            load(newton.rounding_bound, pair) + (magnitude(load(newton.slack, pair)) + common),
        )
    newton.is_anchored = False


@kernel
def move_multipliers(newton: PrimalDual) -> None:
    """By `step`, and the slack by `change`."""
    (high, low), border, most = (newton.rises[0], newton.rises[1]), newton.border, splat(0.0)
    for slot in range(0, len(high), LANES):
        rounded, error = two_sum(load(high, slot), load(newton.step, slot) * (1 / newton.eta))
        rounded, error = two_sum(rounded, load(low, slot) + error)  # or a wild step would leave the low part large
        store(high, slot, rounded)
        store(low, slot, error)
        most = larger(magnitude(load(newton.step, slot)), most)
    for pair in range(0, len(newton.slack), LANES):
        store(newton.slack, pair, load(newton.slack, pair) + load(newton.change, pair))
        for index in range(len(border.moves)):
            terms = abs(border.moves[index]) + abs(border.prices.price[index, 0])
            store(
                newton.rounding_bound,
                pair,
                fma(magnitude(load(border.costs[index], pair)), terms, load(newton.rounding_bound, pair)),
            )
    _add_rounding(newton, 2 * largest(most))


@inline
def write_values(newton: PrimalDual) -> None:
    """Set `value` from the packed V."""
    for state, slot in enumerate(newton.packing.slot_of):
        for part in range(2):
            newton.value[part, state] = newton.rises[part, slot] if slot >= 0 else 0.0


@kernel
def anchor(newton: PrimalDual) -> None:
    """Rebuild the slack from the loss and the multipliers, in twice the working precision."""
    dynamics, value, border = newton.dynamics, newton.value, newton.border
    write_values(newton)
    for layer in range(horizon_of(newton)):
        for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
            for action in range(newton.packing.n_actions if newton.reachable[state] else 0):
                pair = pair_of(newton.packing, state, action)
                ahead = times(precise_expectation(dynamics, layer, state, action, value), newton.system.discount)
                own = minus(
                    (newton.loss[state, action], newton.loss_error[state, action]), (value[0, state], value[1, state])
                )
                slack = times(plus(own, ahead), newton.eta)
                for index in range(len(border.limits)):
                    slack = plus(slack, times((border.costs[index, pair], 0.0), border.prices.price[index, 0]))
                newton.slack[pair] = slack[0] + slack[1] if newton.used[pair] else 0.0
    newton.rounding_bound[:], newton.is_anchored = 0.0, True


@inline
def set_cause(newton: PrimalDual) -> None:
    """To how far each pair is from its optimality condition."""
    for pair in range(0, len(newton.slack), LANES):
        store(newton.cause, pair, load(newton.slack, pair) + load(newton.slope, pair))


@kernel
def shift_slack(newton: PrimalDual, loss: Const[Table], weight: float, eta: float) -> None:
    """Keep x and the multipliers, now that `newton.loss` has grown by weight * loss."""
    rate_growth, newton.eta, newton.is_begun = eta / newton.eta, eta, False
    for pair in range(0, len(newton.slack), LANES):
        moved = gather(loss, newton.packing.table_place, pair) * (load(newton.used, pair) * (weight * eta))
        store(newton.slack, pair, fma(load(newton.slack, pair), rate_growth, moved))
        store(newton.rounding_bound, pair, load(newton.rounding_bound, pair) * rate_growth + magnitude(moved))
    for index in range(len(newton.border.limits)):
        newton.border.prices.price[index, 0] *= rate_growth
    _add_rounding(newton, 0.0)


@kernel
def forget_multipliers(newton: PrimalDual) -> None:
    """Set them to 0, and the slack to match."""
    newton.rises[:] = newton.border.prices.price[:] = 0.0
    newton.slack[:] = newton.rounding_bound[:] = 0.0
    shift_slack(newton, newton.loss, 1.0, newton.eta)
    shift_slack(newton, newton.loss_error, 1.0, newton.eta)


@kernel
def take_x(newton: PrimalDual, x: Const[Table]) -> None:
    """Set `bits` wherever x is positive."""
    for pair in range(0, len(newton.bits) if x.size else 0, LANES):
        own = gather(x, newton.packing.table_place, pair) * load(newton.used, pair)
        store(newton.bits, pair, if_less(1e-305, own, log2(smaller(own, 1e30)), load(newton.bits, pair)))


@kernel
def start_at(newton: PrimalDual, x: Const[Table]) -> None:
    """Start from the policy of a guess at x, however poor. An empty table is no guess at all."""
    packing, discount = newton.packing, newton.system.discount
    even = -np.log2((1 - discount if discount < 1 else 1.0) * packing.counts[0] * packing.n_actions)
    for pair in range(0, packing.n_pairs, LANES):
        store(newton.bits, pair, if_less(0.0, load(newton.used, pair), -1000.0 if x.size else even, NO_MASS))
    take_x(newton, x)
    rebalance(newton)
    evaluate(newton, newton.coefficients)
    newton.drift, newton.is_cold, newton.has_start = np.inf, False, True


@kernel
def take_multipliers(newton: PrimalDual, both: Const[Vector]) -> None:
    """Guesses at the values, and then the prices, in the place of zeros."""
    border, n_states, newton.step[:] = newton.border, len(newton.reachable), 0.0
    for state, slot in enumerate(newton.packing.slot_of):
        if slot >= 0:
            newton.step[slot] = both[state] * newton.eta
    follow_rise(newton, newton.step, newton.change)
    for index in range(len(border.limits)):
        price = both[n_states + index] * newton.eta
        border.prices.price[index, 0] = border.moves[index] = max(price, 0.0) if index < border.n_budgets else price
        add_times(newton.change, border.moves[index], border.costs[index])
    move_multipliers(newton)


@inline
def follow_slack(newton: PrimalDual) -> None:
    """Let each state answer its own slack, which takes most of the curvature out of a large loss."""
    set_cause(newton)
    grow(newton, react(newton, newton.cause))
