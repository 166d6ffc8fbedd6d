"""Solving with the dual Hessian by conjugate gradients, for models whose band would be too wide."""

import numpy as np

from occupancy.jit import Indices, Links, Vector, inline, kernel
from occupancy.solvers.general.hessian import Hessian, leak_of, multiply, node_vector_size, to_nodes
from occupancy.solvers.general.network import BOOST, GROUND, Network, entries_of, pairs_of, span

_ROUGH_PATIENCE = 200


class IterativeHessian(Hessian):
    """Preconditioned by the diagonal. A policy's masses come from Gauss-Seidel sweeps."""

    patience: int  # the most iterations or sweeps in one call
    inverse: Vector
    node_mass: Vector
    residual: Vector
    direction: Vector
    product: Vector
    # The moves into each state, for models with cycles.
    column_start: Indices
    place: Links
    origin: Links
    chance: Vector
    leaving: Vector
    leak: Vector
    started: Vector  # in each closed class
    lost: Vector

    def __init__(self, network: Network, is_coupled: bool, patience: int) -> None:
        super().__init__(network, is_coupled)
        self.patience, n_states = patience, len(network.live)
        self.allocate(
            dict.fromkeys(("inverse", "node_mass", "residual", "direction", "product"), node_vector_size(network))
        )
        if not network.is_layered:
            order = np.argsort(network.successor, kind="stable")
            self.column_start = np.searchsorted(network.successor[order], np.arange(n_states + 1))
            origins = np.arange(n_states, dtype=np.uint32).repeat(np.diff(network.row_start[:: network.n_actions]))
            self.origin, self.place = origins[order], np.empty(len(order), np.uint32)
            self.place[order] = np.arange(len(order))
            sizes = {"chance": len(order), "leaving": n_states, "leak": n_states}
            self.allocate(sizes | dict.fromkeys(("started", "lost"), len(network.log_scale)))

    @kernel
    def factorise(self) -> None:
        network, diagonal = self.network, self.imbalance
        for state in range(len(diagonal)):
            for pair in pairs_of(network, state):
                flow, leaving = network.flow[pair], leak_of(network, pair)
                if flow > 0:
                    weight = flow / network.bend[pair]
                    if self.is_coupled:
                        weight += flow * network.elasticity[pair] ** 2 / network.stiffness[state]
                    for entry in entries_of(network, pair):
                        if network.successor[entry] != state:
                            share = network.discount * network.lean[entry]
                            give = abs(network.give[entry]) if len(network.give) else 0.0
                            diagonal[network.successor[entry]] += (weight * share + flow * give) * share
                            leaving += share
                    diagonal[state] += weight * leaving * leaving
        to_nodes(self, self.inverse)
        for state in range(len(diagonal)):
            diagonal[state] = network.mass[state]
        to_nodes(self, self.node_mass)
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
        for _ in range(min(self.patience, _ROUGH_PATIENCE) if self.is_rough else self.patience):
            if not worst > first * reduction:
                break
            for node in range(len(vector)):
                direction[node] = residual[node] * self.inverse[node] + energy / previous * direction[node]
            multiply(self, direction, product)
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

    @kernel
    def find_masses(self, masses: Vector, tolerance: float) -> None:
        network, mass, node = self.network, self.imbalance, self.network.node
        _list_moves(self)
        self.started[:] = 0.0
        for state in range(len(mass)):
            mass[state] = 0.0 if node[state] == GROUND else network.mass[state]
            self.started[network.component[state]] += 0.0 if node[state] == GROUND else masses[node[state]]
        last = worst = np.inf
        for _ in range(self.patience):
            last, worst, self.lost[:] = worst, 0.0, 0.0
            for state in span(0, len(mass)):
                if node[state] != GROUND:
                    inflow = masses[node[state]]
                    for at in span(self.column_start[state], self.column_start[state + 1]):
                        inflow += self.chance[at] * (mass[self.origin[at]] * (1 / BOOST))
                    new = inflow / self.leaving[state] * BOOST
                    worst, mass[state] = max(worst, abs(new - mass[state]) / new), new
                    self.lost[network.component[state]] += new / BOOST * self.leak[state]
            # The total mass is the slowest thing to settle, but all that starts must leave.
            for state in range(len(mass)):
                if self.lost[network.component[state]] > 0:
                    mass[state] *= self.started[network.component[state]] / self.lost[network.component[state]]
            is_rounding = worst <= 2e-15 or last <= worst < 1e-12
            if is_rounding or (worst < last and worst <= tolerance * (1 - worst / last) and last < np.inf):
                break
        else:
            self.has_given_up = True
        to_nodes(self, masses)


@inline
def _measure(hessian: IterativeHessian) -> tuple[float, float]:
    energy = worst = 0.0
    for node in range(len(hessian.residual)):
        if hessian.inverse[node] > 0:
            energy += hessian.residual[node] * hessian.inverse[node] * hessian.residual[node]
            worst = max(worst, abs(hessian.residual[node]) / hessian.node_mass[node])
    return energy, worst


@inline
def _list_moves(hessian: IterativeHessian) -> None:
    network = hessian.network
    for state in range(len(network.live)):
        leak, leaving = (1 - network.discount) * BOOST, 0.0
        for pair in pairs_of(network, state):
            for entry in entries_of(network, pair):
                chance = network.chance[pair] * network.discount * network.probability[entry]
                chance = 0.0 if network.successor[entry] == state else chance
                hessian.chance[hessian.place[entry]] = chance
                if network.node[network.successor[entry]] == GROUND:
                    leak += chance
                else:
                    leaving += chance
        hessian.leak[state], hessian.leaving[state] = leak, max(leak + leaving, 1e-305)
