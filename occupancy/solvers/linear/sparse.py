"""The flow system of a sparse, layered model, by conjugate gradients.

The unknown is each state's rise of V over the weighted mean of its successors' rises. A sweep back turns
that into V, and a sweep forward carries imbalances on to the last layer. In these terms the Hessian is the
states' own weights, plus a term for how much the actions differ. The number of iterations then depends on
how long the model remembers an action: up to the square root of the horizon, and often not at all.
"""

from occupancy.jit import Vector, inline, kernel, virtual
from occupancy.jit.lanes import LANES, fma, if_less, load, splat, store, total
from occupancy.mdp.dynamics import Dynamics
from occupancy.solvers import settings
from occupancy.solvers.linear.iterative import IterativeSystem, iterate, keep_weights, start_iterating, unscale
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.linear.rows import expect_layer, spread_layer
from occupancy.solvers.linear.system import weigh


class SparseSystem(IterativeSystem):
    """A product with the Hessian is a sweep back and a sweep forward."""

    keeps_layers: bool  # else `moved` holds one layer at a time, as memory sets the pace

    def __init__(self, packing: Packing, is_coupled: bool, dynamics: Dynamics) -> None:
        self.keeps_layers = packing.n_pairs <= settings.CACHED_PAIRS
        n_moved = packing.n_pairs if self.keeps_layers else int(packing.widths.max()) * packing.n_actions
        super().__init__(packing, is_coupled, dynamics, n_moved)

    @kernel
    def factorise(self, weight: Vector, scale: Vector) -> None:
        keep_weights(self, weight, scale)

    @kernel
    def multiply(self, momentum: float) -> float:
        _sweep_back(self, momentum)
        return self.sweep_forward()

    @kernel
    def solve(self, vector: Vector) -> None:
        start_iterating(self, vector)
        self.moved[:] = 0.0
        self.sweep_forward()
        iterate(self)
        unscale(self, self.solution, vector)

    @virtual  # only so that its two callers do not compile it again
    @kernel
    def sweep_forward(self) -> float:
        """Add the Hessian times `direction` to `product`, carry the sum forward, and return direction . product."""
        starts, n_actions, weight = self.packing.layer_start, self.packing.n_actions, self.weight
        curvature, is_coupled = splat(0.0), self.is_coupled
        for layer in range(len(starts) - 1):
            start, width = starts[layer], starts[layer + 1] - starts[layer]
            moved = self.moved[start * n_actions * self.keeps_layers :]
            if not self.keeps_layers:
                expect_layer(self, layer, self.rise, moved)
            for slot in range(start, start + width, LANES):
                inverse, direction = load(self.scale, slot) * load(self.scale, slot), load(self.direction, slot)
                entering = load(self.product, slot)
                product = entering + if_less(0.0, inverse, direction / inverse, 0.0)
                store(self.product, slot, product)
                curvature = fma(product, direction, curvature)
                pair, level = slot - start, fma(entering, inverse, direction - load(self.rise, slot))
                for _ in range(n_actions):
                    own = load(moved, pair) + level
                    store(moved, pair, own if is_coupled else own * load(weight, start * n_actions + pair))
                    pair += width
                if is_coupled:
                    weigh(self, weight, slot, moved, slot - start)
            spread_layer(self, layer, moved, self.product)
        return total(curvature)


@inline
def _sweep_back(system: SparseSystem, momentum: float) -> None:
    """Choose the next `direction`, and find its `rise`."""
    starts, n_actions = system.packing.layer_start, system.packing.n_actions
    for layer in range(len(starts) - 2, -1, -1):
        start, width = starts[layer], starts[layer + 1] - starts[layer]
        moved = system.moved[start * n_actions * system.keeps_layers :]
        weight = system.weight[start * n_actions + system.packing.n_pairs * system.is_coupled :]
        expect_layer(system, layer, system.rise, moved)
        for slot in range(start, start + width, LANES):
            pair, lost, scale = slot - start, splat(0.0), load(system.scale, slot)
            for _ in range(n_actions):
                pair, lost = pair + width, fma(load(weight, pair), load(moved, pair), lost)
            direction = fma(momentum, load(system.direction, slot), load(system.residual, slot) * (scale * scale))
            store(system.direction, slot, direction)
            store(system.rise, slot, fma(lost, scale if system.is_coupled else scale * scale, direction))
