"""The primal-dual solver's iteration, and its tests for exactness."""

import numpy as np

from occupancy.jit import inline, kernel
from occupancy.jit.lanes import LANES, if_less, load, splat, total, worse, worst_of
from occupancy.solvers import settings
from occupancy.solvers.engine import CONVERGED, ILL_CONDITIONED, OUT_OF_ITERATIONS
from occupancy.solvers.flows import UNIT, copy, factorise_weights
from occupancy.solvers.primal_dual.point import (
    anchor,
    follow_slack,
    forget_multipliers,
    grow,
    move_multipliers,
    set_cause,
    start_at,
)
from occupancy.solvers.primal_dual.response import react
from occupancy.solvers.primal_dual.state import PrimalDual
from occupancy.solvers.primal_dual.step import carry_off, find_imbalances, find_step
from occupancy.status import FAILED, PAUSED, READY


@inline
def renew_weights(newton: PrimalDual, most_drift: float) -> None:
    """Factorise, if that is free or x has drifted further than this. In the second case the prices' effects go."""
    is_stale = not newton.drift <= most_drift
    if is_stale or newton.system.refactor_cost == 0:
        factorise_weights(newton)
        copy(newton.weight, newton.factored)
        newton.factorisations += 1
    if is_stale:
        newton.drift, newton.border.has_effect[:] = 0.0, False


@kernel
def _measure_depth(newton: PrimalDual) -> None:
    """A surplus at every state is the worst imbalance. In the long run, the heaviest state takes them all."""
    heaviest, surplus, left = newton.inflow.argmax(), newton.inflow, newton.step
    copy(surplus, newton.step)
    if newton.system.is_closed:
        newton.step[heaviest] -= surplus.sum()
    carry_off(newton, newton.step, newton.change, settings.DEPTH_FORCING, (0.0, settings.DEPTH_FORCING))
    newton.depth, newton.has_depth = max(2 * react(newton, newton.change), 1.0), True
    find_imbalances(newton, 0.0, left)
    for slot in range(len(left)):  # states that have lost all links to the rest cannot shed theirs
        has_shed = abs(left[slot] + surplus[slot]) <= 2 * settings.DEPTH_FORCING * surplus[slot]
        if not (has_shed or (newton.system.is_closed and slot == heaviest)):
            newton.depth = np.inf


@inline
def _error_after(newton: PrimalDual, size: float) -> float:
    """What a step of this size leaves: through curvature, through old weights, and in the linear solve."""
    share = size * newton.depth
    if newton.system.refactor_cost or newton.border.has_effect.any():
        share += max(newton.drift, size / newton.size) if newton.drift else 0.0
    return size * min(5 * share, 3.0) + newton.system.leftover * newton.depth


@inline
def _rounding_effect(newton: PrimalDual) -> float:
    """The largest change of an ln x that the slack's accumulated rounding can cause, in roundings."""
    worst = splat(0.0)
    for pair in range(0, len(newton.rounding_bound), LANES):
        worst = worse(
            if_less(
                0.0, load(newton.flow, pair), load(newton.rounding_bound, pair) * load(newton.inverse_bend, pair), 0.0
            ),
            worst,
        )
    return worst_of(worst) * max(newton.noise, 1.0)


@inline
def _is_trustworthy(newton: PrimalDual) -> bool:
    """Whether rounding cannot have moved the solution that was found, and its budgets surely leave an interior."""
    border, prices = newton.border, newton.border.prices
    for index in range(len(border.limits)):
        if prices.is_moving[index]:
            steepness = border.steepest[index] * border.spent_size[index] / prices.fall[index, index]
            if not 0 < max(steepness, 1.0) / prices.factor[index, index] < settings.MOST_MAGNIFIED or not steepness > 0:
                return False
        elif not prices.overspent[index] < -settings.NEARLY_MET * border.spent_size[index]:
            return False
    return newton.noise < settings.MOST_MAGNIFIED


@inline
def _has_masses(newton: PrimalDual) -> bool:
    missing, least = splat(0.0), settings.PRIMAL_DUAL_LEAST_MASS * UNIT
    for slot in range(0, len(newton.source), LANES):
        missing += if_less(least, load(newton.inflow, slot), 0.0, load(newton.source, slot))
    return total(missing) == 0


@inline
def _begin(newton: PrimalDual) -> None:
    if newton.is_cold:
        start_at(newton, newton.loss[:0])
        forget_multipliers(newton)
    elif not (newton.has_start or newton.system.refactor_cost):  # it spares conjugate gradients
        follow_slack(newton)
    newton.iterations, newton.factorisations, newton.size, newton.is_begun = 0, 0, np.inf, True
    newton.has_depth, newton.has_start = not newton.measures_depth, False
    newton.depth = settings.FIRST_DEPTH if newton.measures_depth else newton.depth


@inline
def _end(newton: PrimalDual, outcome: int) -> int:
    newton.outcome = outcome
    return READY if outcome == CONVERGED else FAILED


@inline
def iterate(newton: PrimalDual) -> int:
    """Returns READY, FAILED or PAUSED."""
    if not newton.is_begun:
        _begin(newton)
    for _ in range(1 if newton.is_verbose else newton.pause_after):
        if newton.iterations >= min(settings.PRIMAL_DUAL_PATIENCE, newton.max_iterations):
            return _end(newton, OUT_OF_ITERATIONS)
        newton.iterations += 1
        needs_depth = newton.size < settings.DEPTH_STEP and not newton.has_depth
        most_drift = settings.DRIFT_PER_COST * max(newton.system.refactor_cost, 2.0)
        renew_weights(newton, settings.FRESH_DRIFT if needs_depth else most_drift)
        if needs_depth:
            _measure_depth(newton)
        set_cause(newton)
        size, was_anchored = find_step(newton, 1.0), newton.is_anchored
        if not (size < np.inf and newton.depth < settings.MOST_MAGNIFIED) or newton.system.has_given_up:
            return _end(newton, ILL_CONDITIONED)
        newton.error = _error_after(newton, max(size, newton.imbalance))
        newton.size = max(size, newton.imbalance)
        move_multipliers(newton)
        grow(newton, size)
        if newton.error <= newton.tolerance and newton.has_depth:
            if was_anchored or _rounding_effect(newton) < settings.PRIMAL_DUAL_ROUNDING:
                return _end(newton, CONVERGED if _is_trustworthy(newton) and _has_masses(newton) else ILL_CONDITIONED)
            anchor(newton)
    return PAUSED
