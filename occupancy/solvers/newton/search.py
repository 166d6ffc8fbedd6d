"""Far from the solution: Newton's method on the logarithms of the masses.

The slack gives each state a mass, and also a policy, under which the state has a true mass. We drive
the logarithm of their ratio to 0. Its Jacobian is the dual Hessian taken at the policy's occupancy, so
it is never singular, and a mass can move by many orders of magnitude in one step.
"""

import math

import numpy as np

from occupancy.jit import inline, kernel, virtual
from occupancy.jit.lanes import (
    LANES,
    exp2,
    fma,
    if_less,
    larger,
    largest,
    load,
    smaller,
    splat,
    store,
    total,
)
from occupancy.solvers import settings
from occupancy.solvers.flows import copy, horizon_of, share_inflows
from occupancy.solvers.linear.system import TINY
from occupancy.solvers.newton.state import NewtonState, refactorise, solve_for_step, take_logarithms


class Searching(NewtonState):
    """The search's kernels. They are virtual only so that their callers do not compile them again."""

    @virtual
    @kernel
    def follow_policy(self) -> None:
        """Set `flow` to the occupancy of the slack's policy, and measure each state's mismatch in bits."""
        take_logarithms(self)
        copy(self.source, self.inflow)
        squares = worst = splat(0.0)
        for layer in range(horizon_of(self)):
            squares, worst = share_inflows(self, layer, (squares, worst))
            self.system.spread(layer, layer + 1, self.flow, self.inflow)
        self.merit, self.residual = total(squares), largest(worst)

    @virtual
    @kernel
    def search_step(self) -> bool:
        """Take one Newton step, halved until the mismatch falls. Returns False if the search has stalled."""
        merit, length, is_near = self.merit, 1.0, self.residual < settings.LOCAL_RANGE
        if self.is_local:
            _aim_locally(self)
            shrinkage = _try_step(self, 1.0)
            self.follow_policy()
            self.is_local = self.merit < settings.LOCAL_GAIN * merit
            # From afar, a step that gains little has often turned the policy around, which takes steps to undo.
            if self.is_local or (is_near and self.merit < merit):
                self.rounding = (self.rounding + 1) * shrinkage
                return True
            copy(self.previous, self.slack)
            self.follow_policy()
        _find_direction(self)
        while length > settings.SHORTEST_STEP:
            shrinkage = _try_step(self, length)
            self.follow_policy()
            if self.merit < merit * (1 - settings.ARMIJO * length):
                self.rounding = (self.rounding + 1) * shrinkage
                return True
            length /= 2
        return False


@inline
def _aim_locally(newton: NewtonState) -> None:
    """Set `step` to the level at which each state would have its true mass, if that stayed as it is."""
    packing = newton.packing
    for slot in range(0, packing.n_slots, LANES):
        level, weight = splat(np.inf), splat(TINY)
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            level = smaller(load(newton.slack, pair), level)
            weight = fma(load(newton.flow, pair), load(newton.elasticity, pair) / load(newton.slack, pair), weight)
        bits = load(newton.inflow, slot) / weight * load(newton.mismatch, slot) / level
        store(newton.step, slot, level * exp2(0.0 - bits, 0.0))
        store(newton.floor, slot, splat(1 / settings.LEVEL_CEILING))
    copy(newton.slack, newton.previous)


@inline
def _find_direction(newton: NewtonState) -> None:
    """Set `step` to Newton's change of V, and each state's `floor`."""
    packing, surplus, elasticity = newton.packing, newton.change, newton.most_elastic
    most_gain = (1 - settings.LEVEL_FLOOR) * elasticity  # other states must not count on more than the floor allows
    refactorise(newton)
    for slot in range(0, packing.n_slots, LANES):
        mismatch = smaller(load(newton.mismatch, slot) * math.log(2.0), splat(most_gain))
        floor = fma(mismatch, -settings.LEVEL_FLOOR / elasticity, settings.LEVEL_FLOOR)
        store(newton.floor, slot, smaller(larger(floor, splat(settings.LEVEL_FLOOR)), splat(settings.HEAVY_FLOOR)))
        store(newton.step, slot, load(newton.inflow, slot) * mismatch)
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            store(surplus, pair, load(newton.flow, pair) * (0.0 - mismatch))
    newton.system.spread(0, horizon_of(newton), surplus, newton.step)
    solve_for_step(newton, settings.SEARCH_FORCING)
    copy(newton.slack, newton.previous)


@inline
def _try_step(newton: NewtonState, length: float) -> float:
    """Move `length` of the way along `step`, and return the largest factor by which a slack shrank.

    A state whose least slack would move too far holds it back by its V, and the layers before it see that.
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
            level = load(newton.step, slot) if newton.is_local else least - load(newton.step, slot) * length
            level = larger(level, old_level * load(newton.floor, slot))
            level = smaller(level, old_level * settings.LEVEL_CEILING)
            store(taken, slot, if_less(least, np.inf, least - level, 0.0))
            for action in range(packing.n_actions):
                pair = first + action * stride
                moved = load(previous, pair) + load(change, pair)
                slack = if_less(least, np.inf, moved - least + level, np.inf)
                store(newton.slack, pair, slack)
                shrinkage = larger(load(previous, pair) / slack, shrinkage)
    return largest(shrinkage)
