"""The flow system of a sparse model whose layers are too wide to factorise: conjugate gradients."""

import numpy as np

from occupancy.jit import Vector, inline, kernel
from occupancy.jit.lanes import LANES, fma, larger, largest, load, magnitude, splat, store, total
from occupancy.mdp.dynamics import Dynamics
from occupancy.solvers.newton.packing import Packing
from occupancy.solvers.newton.sparse import SparseRows

# The scaled Hessian's condition number is about H ** 2, so a solve takes a multiple of H iterations.
ITERATIONS_A_LAYER = 25
_REDUCTION = 1e-6


class IterativeSystem(SparseRows):
    """Keeps the Hessian's weights in the place of a factor."""

    weight: Vector
    scale: Vector
    moved: Vector
    residual: Vector
    direction: Vector
    scaled: Vector
    product: Vector

    def __init__(self, packing: Packing, dynamics: Dynamics) -> None:
        super().__init__(packing, dynamics)
        on_slots = dict.fromkeys(("scale", "residual", "direction", "scaled", "product"), packing.n_slots)
        self.allocate(on_slots | dict.fromkeys(("weight", "moved"), packing.n_pairs))
        self.work = ITERATIONS_A_LAYER * len(packing.widths) * 2 * (len(self.successor) + packing.n_pairs)

    @kernel
    def factorise(self, weight: Vector, scale: Vector) -> None:
        for pair in range(0, len(weight), LANES):
            store(self.weight, pair, load(weight, pair))
        for slot in range(0, len(scale), LANES):
            store(self.scale, slot, load(scale, slot))

    @kernel
    def solve(self, vector: Vector) -> None:
        residual, direction = self.residual, self.direction
        for slot in range(len(vector)):
            residual[slot], direction[slot], vector[slot] = vector[slot], vector[slot], 0.0
        first_energy, first_worst = energy, worst = _sizes(self)
        # The energy is blind to states of tiny mass, so each state's own residual has to fall too.
        for _ in range(100 * ITERATIONS_A_LAYER * len(self.packing.layer_start)):
            if not (energy > _REDUCTION**2 * first_energy or worst > _REDUCTION * first_worst):
                break
            length = energy / _multiply(self)
            if not np.isfinite(length):
                break
            for slot in range(0, len(vector), LANES):
                store(vector, slot, fma(length, load(direction, slot), load(vector, slot)))
                store(residual, slot, fma(-length, load(self.product, slot), load(residual, slot)))
            previous, (energy, worst) = energy, _sizes(self)
            for slot in range(0, len(vector), LANES):
                store(direction, slot, fma(energy / previous, load(direction, slot), load(residual, slot)))


@inline
def _sizes(system: IterativeSystem) -> tuple[float, float]:
    """The residual's squared length, and the largest change of V that it asks of a state."""
    energy = worst = splat(0.0)
    for slot in range(0, len(system.residual), LANES):
        residual = load(system.residual, slot)
        energy, worst = fma(residual, residual, energy), larger(magnitude(residual * load(system.scale, slot)), worst)
    return total(energy), largest(worst)


@inline
def _multiply(system: IterativeSystem) -> float:
    """product = D E W E^T D direction. Returns direction . product."""
    packing, horizon, curvature = system.packing, len(system.packing.layer_start) - 1, splat(0.0)
    for slot in range(0, packing.n_slots, LANES):
        store(system.scaled, slot, load(system.direction, slot) * load(system.scale, slot))
    system.expect(0, horizon, system.scaled, system.moved)
    for slot in range(0, packing.n_slots, LANES):
        leaving = splat(0.0)
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            moved = (load(system.moved, pair) - load(system.scaled, slot)) * load(system.weight, pair)
            store(system.moved, pair, moved)
            leaving -= moved
        store(system.product, slot, leaving)
    system.spread(0, horizon, system.moved, system.product)
    for slot in range(0, packing.n_slots, LANES):
        store(system.product, slot, load(system.product, slot) * load(system.scale, slot))
        curvature = fma(load(system.product, slot), load(system.direction, slot), curvature)
    return total(curvature)
