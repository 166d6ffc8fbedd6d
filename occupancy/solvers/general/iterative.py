"""Solving with the dual Hessian by conjugate gradients, for models whose factor would cost too much."""

import numpy as np

from occupancy.jit import Vector, inline, kernel
from occupancy.solvers.general.hessian import Hessian, multiply, node_vector_size, to_nodes
from occupancy.solvers.general.network import Network, entries_of, leaked, pairs_of
from occupancy.solvers.settings import ROUGH_PATIENCE


class IterativeHessian(Hessian):
    """Preconditioned by the diagonal."""

    patience: int  # the most iterations in a solve
    inverse: Vector
    node_mass: Vector
    residual: Vector
    direction: Vector
    product: Vector

    def __init__(self, network: Network, patience: int) -> None:
        self.network, self.patience = network, patience
        names = ("inverse", "node_mass", "residual", "direction", "product")
        self.allocate(dict.fromkeys(names, node_vector_size(network)))

    @kernel
    def factorise(self) -> None:
        network, diagonal = self.network, self.network.imbalance
        for state in range(len(diagonal)):
            for pair in pairs_of(network, state):
                flow, leaving = network.flow[pair], leaked(network, pair, 1.0)
                if flow > 0:
                    weight = flow / network.bend[pair]
                    if network.is_coupled:
                        weight += flow * network.elasticity[pair] ** 2 / network.stiffness[state]
                    for entry in entries_of(network, pair):
                        if network.successor[entry] != state:
                            share = network.discount * network.marginal[entry]
                            inverse_bend = abs(network.inverse_bend[entry]) if len(network.inverse_bend) else 0.0
                            diagonal[network.successor[entry]] += (weight * share + flow * inverse_bend) * share
                            leaving += share
                    diagonal[state] += weight * leaving * leaving
        to_nodes(network, self.inverse)
        for state in range(len(diagonal)):
            diagonal[state] = network.mass[state]
        to_nodes(network, self.node_mass)
        for node in range(len(self.inverse)):
            self.inverse[node] = 1 / self.inverse[node] if self.inverse[node] > 1e-305 else 0.0

    @kernel
    def solve(self, vector: Vector, reduction: float) -> None:
        residual, direction, product = self.residual, self.direction, self.product
        for node in range(len(vector)):
            residual[node], direction[node], vector[node] = vector[node], 0.0, 0.0
        energy, first = _measure(self)
        previous, worst = energy, first
        # The energy is blind to states of tiny mass, so it is each state's relative imbalance that has to fall.
        for _ in range(min(self.patience, ROUGH_PATIENCE) if self.is_rough else self.patience):
            if not worst > first * reduction:
                break
            for node in range(len(vector)):
                direction[node] = residual[node] * self.inverse[node] + energy / previous * direction[node]
            multiply(self.network, direction, product)
            curvature = 0.0
            for node in range(len(vector)):
                curvature += direction[node] * product[node]
            if not 0 < energy / curvature < np.inf:
                break
            for node in range(len(vector)):
                vector[node] += energy / curvature * direction[node]
                residual[node] -= energy / curvature * product[node]
            previous, (energy, worst) = energy, _measure(self)
        self.has_given_up |= not worst <= first * reduction


@inline
def _measure(hessian: IterativeHessian) -> tuple[float, float]:
    energy = worst = 0.0
    for node in range(len(hessian.residual)):
        if hessian.inverse[node] > 0:
            energy += hessian.residual[node] * hessian.inverse[node] * hessian.residual[node]
            worst = max(worst, abs(hessian.residual[node]) / hessian.node_mass[node])
    return energy, worst
