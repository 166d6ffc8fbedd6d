"""Conjugate gradients on the dual Hessian of a sparse model, in whatever terms a subclass makes it easy."""

import numpy as np

from occupancy.jit import Vector, inline, kernel, virtual
from occupancy.jit.lanes import LANES, fma, if_less, load, magnitude, splat, store, total, worse, worst_of
from occupancy.mdp.dynamics import Dynamics
from occupancy.solvers import settings
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.linear.rows import SparseRows
from occupancy.solvers.linear.system import TINY


class IterativeSystem(SparseRows):
    """Keeps the Hessian's weights in the place of a factor. Each state's own weight is the preconditioner."""

    weight: Vector
    scale: Vector
    per_mass: Vector
    moved: Vector
    residual: Vector
    direction: Vector
    rise: Vector  # of V, along `direction`
    product: Vector
    solution: Vector
    patience: int  # the most iterations in a solve
    iterations: int
    common_compliance: float  # if it is not 0, the preconditioner also raises every V by this times the residual's sum
    common_rise: float

    def __init__(self, packing: Packing, is_coupled: bool, dynamics: Dynamics, n_moved: int) -> None:
        super().__init__(packing, is_coupled, dynamics)
        on_slots = ("scale", "per_mass", "residual", "direction", "rise", "product", "solution")
        on_pairs = {"weight": packing.n_pairs * (1 + 2 * is_coupled), "moved": n_moved}
        self.allocate(dict.fromkeys(on_slots, packing.n_slots) | on_pairs)
        self.patience = settings.PATIENCE_BEFORE_FACTOR + len(packing.widths)
        self.work = settings.TYPICAL_ITERATIONS * 2 * (self.n_entries + packing.n_pairs)

    @virtual
    def multiply(self, momentum: float) -> float:
        """Choose the next `direction`, find its `rise` and its `product`, and return direction . product."""
        raise NotImplementedError


@inline
def keep_weights(system: IterativeSystem, weight: Vector, scale: Vector) -> None:
    """All that a factorisation needs to do."""
    for pair in range(0, len(weight), LANES):
        store(system.weight, pair, load(weight, pair))
    for slot in range(0, len(scale), LANES):
        store(system.scale, slot, load(scale, slot))


@inline
def start_iterating(system: IterativeSystem, vector: Vector) -> None:
    """Put the imbalance in `product`."""
    unscale(system, vector, system.product)
    for slot in range(0, len(vector), LANES):
        for each in (system.residual, system.direction, system.rise, system.solution):
            store(each, slot, splat(0.0))
        store(system.per_mass, slot, 1.0 / (load(system.mass, slot) + TINY))


@kernel
def iterate(system: IterativeSystem) -> None:
    """Find `solution`. Conjugate gradients give up if they are too slow, or lose a state of tiny mass."""
    energy, first = _take_step(system, -1.0)
    previous, worst = energy, first
    # The energy is blind to states of tiny mass, so it is each state's relative imbalance that has to fall.
    for _ in range(system.patience):
        if not first * system.reduction < worst < np.inf:
            break
        length = energy / system.multiply(energy / previous)
        if not 0 < length < np.inf:
            break
        previous, (energy, worst) = energy, _take_step(system, length)
        system.iterations += 1
    system.leftover, system.has_given_up = worst, not worst <= first * system.reduction


@inline
def unscale(system: IterativeSystem, vector: Vector, out: Vector) -> None:
    """out = vector / scale"""
    for slot in range(0, len(vector), LANES):
        store(out, slot, if_less(0.0, load(system.scale, slot), load(vector, slot) / load(system.scale, slot), 0.0))


@inline
def _take_step(system: IterativeSystem, length: float) -> tuple[float, float]:
    """Go so far along `direction`, and clear the product. Returns the energy, and the worst share of a mass."""
    energy = worst = sums = splat(0.0)
    for slot in range(0, len(system.residual), LANES):
        residual = fma(-length, load(system.product, slot), load(system.residual, slot))
        store(system.residual, slot, residual)
        store(system.product, slot, splat(0.0))
        store(system.solution, slot, fma(length, load(system.rise, slot), load(system.solution, slot)))
        scaled = residual * load(system.scale, slot)
        energy, sums = fma(scaled, scaled, energy), sums + residual
        worst = worse(magnitude(residual * load(system.per_mass, slot)), worst)
    system.common_rise = system.common_compliance * total(sums)
    return total(energy) + system.common_rise * total(sums), worst_of(worst)
