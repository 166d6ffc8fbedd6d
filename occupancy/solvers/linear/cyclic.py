"""The flow systems of a model with cycles, whose one layer leads to itself."""

import numpy as np

from occupancy.jit import Vector, inline, kernel
from occupancy.jit.lanes import LANES, count_from, fma, if_less, load, magnitude, splat, store, total
from occupancy.mdp.dynamics import Dynamics
from occupancy.solvers.linear.blocks import add_product, clear, invert, mirror, place, strip_sums
from occupancy.solvers.linear.dense import DenseSystem, scale_rows, weigh_rows
from occupancy.solvers.linear.iterative import IterativeSystem, iterate, keep_weights, start_iterating, unscale
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.linear.rows import expect_layer, spread_layer
from occupancy.solvers.linear.system import state_sums, weigh


class DenseCycles(DenseSystem):
    """Keeps the Hessian's inverse."""

    @kernel
    def factorise(self, weight: Vector, scale: Vector) -> None:
        width, count, n_actions = self.packing.n_slots, self.packing.counts[0], self.packing.n_actions
        block, depths, heaviest = (self.inverse, 0), (count * n_actions, width * n_actions), 0
        scale_rows(self, 0, scale)
        for slot in range(count):
            heaviest = slot if scale[slot] < scale[heaviest] else heaviest
            own = if_less(magnitude(count_from(-(slot & LANES - 1))), 0.5, scale[slot], 0.0)
            for action in range(n_actions):
                at = place(action * count + slot, slot & -LANES, depths[1])
                store(self.scaled, at, load(self.scaled, at) - own)
        weigh_rows(self, 0, weight, scale)
        clear(block, width * width)
        add_product(block, (self.scaled, 0), (self.weighted, 0), depths, width, width, True)
        mirror(block, width)
        self.inverse[place(heaviest, heaviest, width)] += self.is_closed  # which pins that state's V
        invert(block, width, count)

    @kernel
    def solve(self, vector: Vector) -> None:
        for row in range(0, len(vector), LANES):
            store(
                self.coupling, row, strip_sums((self.inverse, row * len(vector)), self.packing.counts[0], (vector, 0))
            )
        for row in range(0, len(vector), LANES):
            store(vector, row, load(self.coupling, row))


class SparseCycles(IterativeSystem):
    """A common rise of V changes the flows far less than any other, so the preconditioner treats it apart."""

    leak: Vector  # the share of each pair's flow that reaches no state

    def __init__(self, packing: Packing, is_coupled: bool, dynamics: Dynamics) -> None:
        super().__init__(packing, is_coupled, dynamics, packing.n_pairs)
        self.allocate({"leak": packing.n_pairs})

    def load(self, dynamics: Dynamics) -> None:
        super().load(dynamics)
        self.expect(0, 1, np.ones(self.packing.n_slots), self.leak)
        np.subtract(1, self.leak, out=self.leak)

    @kernel
    def factorise(self, weight: Vector, scale: Vector) -> None:
        keep_weights(self, weight, scale)
        curvature = splat(0.0)
        for pair in range(0, len(self.leak), LANES):
            store(self.moved, pair, load(self.leak, pair))
        for slot in range(0, len(scale), LANES):
            weigh(self, weight, slot, self.moved, slot)
        for pair in range(0, len(self.leak), LANES):
            curvature = fma(load(self.moved, pair), load(self.leak, pair), curvature)
        self.common_compliance = 0.0 if self.is_closed else 1 / total(curvature)

    @kernel
    def multiply(self, momentum: float) -> float:
        width, moved, curvature = self.packing.n_slots, self.moved, splat(0.0)
        _choose_direction(self, momentum)
        expect_layer(self, 0, self.rise, moved)
        for slot in range(0, width, LANES):
            for action in range(self.packing.n_actions):
                store(moved, slot + action * width, load(moved, slot + action * width) - load(self.rise, slot))
            weigh(self, self.weight, slot, moved, slot)
            store(self.product, slot, 0.0 - state_sums(self.packing, slot, moved, slot))
        spread_layer(self, 0, moved, self.product)
        for slot in range(0, width, LANES):
            curvature = fma(load(self.product, slot), load(self.rise, slot), curvature)
        return total(curvature)

    @kernel
    def solve(self, vector: Vector) -> None:
        start_iterating(self, vector)
        iterate(self)
        unscale(self, self.solution, vector)


@inline
def _choose_direction(system: SparseCycles, momentum: float) -> None:
    for slot in range(0, system.packing.n_slots, LANES):
        scale = load(system.scale, slot)
        own = fma(load(system.residual, slot), scale * scale, if_less(0.0, scale, system.common_rise, 0.0))
        store(system.rise, slot, fma(momentum, load(system.rise, slot), own))
