"""The linear response of the whole solution: to its own errors, which is Newton's step, or to a change of loss."""

import numpy as np

from occupancy.jit import Vector, inline, kernel
from occupancy.jit.lanes import LANES, fma, load, magnitude, splat, store, total
from occupancy.solvers import settings
from occupancy.solvers.budgets.prices import settle_prices
from occupancy.solvers.flows import UNIT, horizon_of, worst_share
from occupancy.solvers.linear.system import TINY, solve_scaled
from occupancy.solvers.primal_dual.response import react
from occupancy.solvers.primal_dual.state import PrimalDual


@kernel
def carry_off(newton: PrimalDual, rise: Vector, change: Vector, aim: float, reductions: tuple[float, float]) -> None:
    """Turn the imbalances in `rise` into the change of V that leaves at most `aim`, and set the slack's `change`."""
    system, newton.imbalance = newton.system, worst_share(newton, rise)
    system.reduction = min(max(aim / (newton.imbalance + TINY), reductions[0]), reductions[1])
    system.leftover = 0.0
    solve_scaled(system, rise, newton.scale)
    follow_rise(newton, rise, change)


@kernel
def follow_rise(newton: PrimalDual, rise: Vector, change: Vector) -> None:
    """Set the slack's `change` for this one of V."""
    packing = newton.packing
    newton.system.expect(0, horizon_of(newton), rise, change)
    for slot in range(0, packing.n_slots, LANES):
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            store(change, pair, (load(change, pair) - load(rise, slot)) * load(newton.used, pair))


@kernel
def find_imbalances(newton: PrimalDual, present: float, out: Vector) -> None:
    """After `growth`. With `present` at 0, the present flows count as balanced."""
    packing, moved = newton.packing, newton.growth
    for slot in range(0, packing.n_slots, LANES):
        surplus = load(newton.source, slot) * present
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            flow = load(newton.flow, pair) * (load(moved, pair) + present)
            store(moved, pair, flow)
            surplus -= flow
        store(out, slot, surplus)
    newton.system.spread(0, horizon_of(newton), moved, out)


@kernel
def add_times(target: Vector, factor: float, terms: Vector) -> None:
    """target += factor * terms"""
    for at in range(0, len(target), LANES):
        store(target, at, fma(load(terms, at), factor, load(target, at)))


@kernel
def spent(newton: PrimalDual, index: int, present: float) -> float:
    """Of one budget, after `growth`."""
    costs, sums, sizes = newton.border.costs[index], splat(0.0), splat(0.0)
    for pair in range(0, len(costs), LANES):
        term = load(costs, pair) * (load(newton.flow, pair) * (1 / UNIT))
        sums, sizes = fma(term, load(newton.growth, pair) + present, sums), sizes + magnitude(term)
    newton.border.spent_size[index] = total(sizes)
    return total(sums)


@inline
def _find_effect(newton: PrimalDual, index: int, reduction: float) -> None:
    border = newton.border
    costs, change = border.costs[index], border.changes[index]
    react(newton, costs)
    find_imbalances(newton, 0.0, border.rises[index])
    carry_off(newton, border.rises[index], change, 0.0, (reduction, reduction))
    add_times(change, 1.0, costs)
    border.steepest[index], border.leftover[index] = react(newton, change), newton.system.leftover
    for other in range(len(border.limits)):
        border.prices.fall[other, index] = -spent(newton, other, 0.0)
    border.has_effect[index] = True


@inline
def _meet_budgets(newton: PrimalDual, present: float) -> bool:
    """Add to the step what moves the prices. Returns whether some prices meet the budgets in the linear model.

    Without `present`, those at 0 stay there and the others are free.
    """
    border, prices, leftover, imbalance = newton.border, newton.border.prices, newton.system.leftover, newton.imbalance
    for index in range(len(border.limits)):
        prices.overspent[index] = spent(newton, index, present) - present * border.limits[index]
        prices.is_moving[index] = index >= border.n_budgets or prices.price[index, 0] > 0
        prices.is_moving[index] |= present > 0 and prices.overspent[index] > 0
        border.moves[index] = 0.0
    for _ in range(3 * len(border.limits) + 3):
        for index in range(len(border.limits)):
            if prices.is_moving[index] and not border.has_effect[index]:
                _find_effect(newton, index, settings.TRUE_FORCING if present else settings.EXACT_FORCING)
        if settle_prices(prices, border.n_budgets if present else 0, border.moves):
            break
    else:
        return False
    for index, move in enumerate(border.moves):
        if move != 0:
            add_times(newton.change, move, border.changes[index])
            add_times(newton.cause, move, border.changes[index])
            add_times(newton.step, move, border.rises[index])
            leftover += abs(move) * border.leftover[index]
    newton.system.leftover, newton.imbalance = leftover, imbalance
    return True


@kernel
def find_step(newton: PrimalDual, present: float) -> float:
    """Answer `cause` by `step` in V, `change` in the slack and `growth`, whose size it returns. It moves the prices.

    `present` is 1 to remove the errors in the flows and the budgets too, or 0.
    """
    size = react(newton, newton.cause)
    find_imbalances(newton, present, newton.step)
    # The step's own error is about its square, and nothing is gained below the tolerance.
    aim = max(min(size, newton.size) ** 2 / 10, newton.tolerance / newton.depth / 4)
    exact = settings.EXACT_FORCING
    forcing = (settings.TIGHTEST_FORCING, settings.LOOSEST_FORCING) if present else (exact, exact)
    carry_off(newton, newton.step, newton.change, aim * present, forcing)
    add_times(newton.cause, 1.0, newton.change)
    size = react(newton, newton.cause)
    if len(newton.border.limits):
        size = react(newton, newton.cause) if _meet_budgets(newton, present) else np.inf
    return size
