"""The flow system of a sparse model whose layers are too wide to factorise: conjugate gradients.

The unknown is each state's rise of V over the weighted mean of its successors' rises. A sweep back turns
that into V, and a sweep forward carries imbalances on to the last layer. In these terms the Hessian is the
states' own weights, plus a term for how much the actions differ. The number of iterations then depends on
how long the model remembers an action, and hardly on the horizon.
"""

import numpy as np

from occupancy.jit import Vector, inline, kernel
from occupancy.jit.lanes import LANES, fma, if_less, load, magnitude, root, splat, store, total, worse, worst_of
from occupancy.mdp.dynamics import Dynamics
from occupancy.solvers.newton.packing import Packing
from occupancy.solvers.newton.sparse import SparseRows, expect_layer, spread_layer

TYPICAL_ITERATIONS = 20
_MOST_ITERATIONS = 3000
_TINY = 1e-300


class IterativeSystem(SparseRows):
    """Keeps the Hessian's weights in the place of a factor."""

    share: Vector  # each pair's weight over its state's
    own: Vector  # each state's weight
    moved: Vector  # for one layer at a time, as memory sets the pace
    residual: Vector
    direction: Vector
    rise: Vector  # of V, along `direction`
    product: Vector

    def __init__(self, packing: Packing, dynamics: Dynamics) -> None:
        super().__init__(packing, dynamics)
        on_slots = dict.fromkeys(("own", "residual", "direction", "rise", "product"), packing.n_slots)
        self.allocate(on_slots | {"share": packing.n_pairs, "moved": int(packing.widths.max()) * packing.n_actions})
        self.work = TYPICAL_ITERATIONS * 2 * (self.n_entries + packing.n_pairs)

    @kernel
    def factorise(self, weight: Vector, scale: Vector) -> None:
        packing = self.packing
        for slot in range(0, len(scale), LANES):
            inverse = load(scale, slot) * load(scale, slot)
            store(self.own, slot, if_less(0.0, inverse, 1.0 / inverse, 1.0))
            for action in range(packing.n_actions):
                pair = packing.first_pair[slot] + action * packing.stride[slot]
                store(self.share, pair, load(weight, pair) * inverse)

    @kernel
    def solve(self, vector: Vector) -> None:
        _unscale(self, vector, self.product)
        self.residual[:] = self.direction[:] = self.rise[:] = vector[:] = 0.0
        _sweep_forward(self)
        energy, worst = _lower_residual(self, -1.0)
        previous, goal = energy, worst * self.reduction
        # The energy is blind to states of tiny mass, so it is each state's relative imbalance that has to fall.
        for _ in range(_MOST_ITERATIONS):
            if not worst > goal:
                break
            _sweep_back(self, energy / previous)
            length = energy / _sweep_forward(self)
            if not 0 < length < np.inf:
                break
            for slot in range(0, len(vector), LANES):
                store(vector, slot, fma(length, load(self.rise, slot), load(vector, slot)))
            previous, (energy, worst) = energy, _lower_residual(self, length)
        _unscale(self, vector, vector)


@inline
def _unscale(system: IterativeSystem, vector: Vector, out: Vector) -> None:
    for slot in range(0, len(vector), LANES):
        store(out, slot, load(vector, slot) * root(load(system.own, slot)))


@inline
def _lower_residual(system: IterativeSystem, length: float) -> tuple[float, float]:
    """residual -= length * product, and clear the product. Returns the energy, and the worst share of a mass."""
    energy = worst = splat(0.0)
    for slot in range(0, len(system.residual), LANES):
        residual = fma(-length, load(system.product, slot), load(system.residual, slot))
        store(system.residual, slot, residual)
        store(system.product, slot, splat(0.0))
        energy = fma(residual, residual / load(system.own, slot), energy)
        worst = worse(magnitude(residual / (load(system.mass, slot) + _TINY)), worst)
    return total(energy), worst_of(worst)


@kernel
def _sweep_back(system: IterativeSystem, momentum: float) -> None:
    """Choose the next `direction`, and find its `rise`."""
    starts, n_actions, share, moved = system.packing.layer_start, system.packing.n_actions, system.share, system.moved
    for layer in range(len(starts) - 2, -1, -1):
        start, width = starts[layer], starts[layer + 1] - starts[layer]
        expect_layer(system, layer, system.rise, moved)
        for slot in range(start, start + width, LANES):
            own_rise = load(system.residual, slot) / load(system.own, slot)
            pair, rise = slot - start, fma(momentum, load(system.direction, slot), own_rise)
            store(system.direction, slot, rise)
            for _ in range(n_actions):
                pair, rise = pair + width, fma(load(share, start * n_actions + pair), load(moved, pair), rise)
            store(system.rise, slot, rise)


@kernel
def _sweep_forward(system: IterativeSystem) -> float:
    """Add the Hessian times `direction` to `product`, carry the sum forward, and return direction . product."""
    starts, n_actions, share, moved = system.packing.layer_start, system.packing.n_actions, system.share, system.moved
    curvature = splat(0.0)
    for layer in range(len(starts) - 1):
        start, width = starts[layer], starts[layer + 1] - starts[layer]
        expect_layer(system, layer, system.rise, moved)
        for slot in range(start, start + width, LANES):
            own, direction = load(system.own, slot), load(system.direction, slot)
            pair, rise, product = slot - start, load(system.rise, slot), fma(direction, own, load(system.product, slot))
            store(system.product, slot, product)
            curvature = fma(product, direction, curvature)
            for _ in range(n_actions):
                store(moved, pair, fma(load(moved, pair) - rise, own, product) * load(share, start * n_actions + pair))
                pair += width
        spread_layer(system, layer, moved, system.product)
    return total(curvature)
