"""Keeping the slack in step with the loss: shifting it, and rebuilding it before rounding errors add up."""

import math

import numpy as np

from occupancy.jit import Const, Table, Vector, inline, kernel
from occupancy.jit.lanes import LANES, gather, larger, largest, load, smaller, splat, store
from occupancy.mdp.precise import advantages
from occupancy.regularisers.link import slack_at
from occupancy.solvers.flows import horizon_of
from occupancy.solvers.newton.state import POLISH, SEARCH, NewtonState, begin
from occupancy.status import FAILED


@kernel
def take_levels(newton: NewtonState, slack: Vector) -> None:
    """Set each state's level to its least entry in `slack`."""
    packing = newton.packing
    for slot in range(0, packing.n_slots, LANES):
        least = splat(np.inf)
        for action in range(packing.n_actions):
            least = smaller(load(slack, packing.first_pair[slot] + action * packing.stride[slot]), least)
        store(newton.level, slot, least)


@kernel
def guess_levels(newton: NewtonState, x: Const[Table]) -> None:
    """Set the levels from a guess at the solution, however poor. An empty table is no guess at all."""
    newton.level[:] = np.nan
    for state in range(len(x)):
        heaviest = 0.0
        for action in range(x.shape[1]):
            heaviest = x[state, action] if x[state, action] > heaviest else heaviest
        if newton.reachable[state] and heaviest > 0:
            newton.level[newton.packing.slot_of[state]] = slack_at(newton.link, math.log(min(heaviest, 1.0)))


@kernel
def anchor(newton: NewtonState) -> None:
    """Find the one slack that is consistent with the loss and has `level` as each state's least entry.

    Any positive levels will do. A state whose level is not a positive number gets a cold guess.
    """
    packing, dynamics, rate = newton.packing, newton.dynamics, newton.rate
    loss_error, excess = newton.scratch[0], newton.scratch[1]
    for layer in range(horizon_of(newton) - 1, -1, -1):
        width = packing.layer_start[layer + 1] - packing.layer_start[layer]
        guess = slack_at(newton.link, -math.log(width * packing.n_actions / 2))
        for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
            if not newton.reachable[state]:
                continue
            slot = packing.slot_of[state]
            first, level = (packing.first_pair[slot], newton.level[slot] if 0 < newton.level[slot] < np.inf else guess)
            loss = newton.loss[state]
            for action in range(len(loss)):
                loss_error[action] = newton.loss_error[state, action]
            advantages(dynamics, layer, state, loss, loss_error, excess, level / rate, newton.value)
            for action in range(len(loss)):
                if dynamics.available[state, action]:
                    newton.slack[first + action * width] = level + rate * excess[action]
    newton.rounding = 1.0


@inline
def keep_levels(newton: NewtonState) -> None:
    """Give up the slack, but for each state's least entry."""
    if newton.rounding < np.inf:
        take_levels(newton, newton.slack)
    newton.rounding = np.inf


@kernel
def shift_slack(newton: NewtonState, loss: Const[Table], weight: float, eta: float) -> None:
    """Begin a solve from the last one's V, now that `newton.loss` has grown by weight * loss."""
    slack, previous, place, rate = newton.slack, newton.previous, newton.packing.table_place, eta * newton.link.gain
    rate_growth, shrinkage, newton.rate, newton.eta = rate / newton.rate, splat(0.0), rate, eta
    if newton.rounding == np.inf or newton.phase == FAILED:  # the slack is not the last loss's
        keep_levels(newton)
        begin(newton, SEARCH)
        return
    for pair in range(0, len(place), LANES):
        kept, moved = load(slack, pair) * rate_growth, gather(loss, place, pair) * (rate * weight)
        store(previous, pair, load(slack, pair))
        store(slack, pair, kept + moved)
        shrinkage = larger((0.0 - moved) / kept, shrinkage)
    worst = largest(shrinkage)
    if worst < 0.5:
        newton.rounding = (newton.rounding + 1) / (1 - worst)
        begin(newton, POLISH)
    else:
        take_levels(newton, previous)
        newton.rounding = np.inf
        begin(newton, SEARCH)
