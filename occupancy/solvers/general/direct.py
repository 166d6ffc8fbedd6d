"""Solving with the dual Hessian by elimination within a band."""

import math

import numpy as np
from scipy import sparse

from occupancy.jit import Flags, Indices, Vector, inline, kernel
from occupancy.solvers.general.hessian import Hessian, leak_of
from occupancy.solvers.general.network import BOOST, GROUND, Network, entries_of, pairs_of, span
from occupancy.solvers.linear.band import (
    Band,
    add_line,
    factorise_symmetric,
    solve_chain,
    solve_for_transfers,
    solve_symmetric,
)

_FEWEST_TO_ORDER = 128


class DirectHessian(Hessian):
    """The Hessian is a sum of outer products, each of a vector over one state and its successors."""

    band: Band
    chain: Band
    touched: Indices
    is_touched: Flags
    n_touched: int
    line_sum: float  # taken without the cancellation in it

    def __init__(self, network: Network, is_coupled: bool, end: Indices) -> None:
        super().__init__(network, is_coupled)
        self.band, self.chain = Band(end, False), Band(end[: 0 if network.is_layered else None], True)
        self.touched, self.is_touched = np.zeros(len(end), np.int64), np.zeros(len(end), bool)

    @kernel
    def factorise(self) -> None:
        network = self.network
        self.band.entries[:] = self.band.ground[:] = 0.0
        for state in range(len(network.live)):
            softness = 0.0
            for pair in pairs_of(network, state):
                if network.flow[pair] > 0:
                    softness += network.policy[pair] / network.bend[pair]  # times a dark mass, it would underflow
                    _enter_pair(self, state, pair, math.sqrt(network.flow[pair]) / math.sqrt(network.bend[pair]))
                    _add_outer(self, 1.0)
                    for sign in (1.0, -1.0):
                        if len(network.give):
                            _add_row_curvature(self, pair, sign)
            if self.is_coupled and softness > 0:  # the mass responds as the stiffness says, and not as its pairs would
                for sign, weight in ((1.0, network.stiffness[state]), (-1.0, softness)):
                    root = math.sqrt(network.mass[state]) * math.sqrt(weight)
                    for pair in pairs_of(network, state):
                        if network.flow[pair] > 0:
                            own = network.elasticity[pair] if sign > 0 else 1 / network.bend[pair]
                            _enter_pair(self, state, pair, network.flow[pair] / root * own)
                    _add_outer(self, sign)
        factorise_symmetric(self.band, not network.is_layered)

    @kernel
    def solve(self, vector: Vector, reduction: float) -> None:
        if self.band.has_weak_links:
            _list_transfers(self)
            solve_for_transfers(self.band, self.chain, vector)
        else:
            solve_symmetric(self.band, vector)

    @kernel
    def find_masses(self, masses: Vector, tolerance: float) -> None:
        network, chain, node = self.network, self.chain, self.network.node
        chain.entries[:] = 0.0
        chain.ground[:] = 1.0
        for state in range(len(node)):
            if node[state] != GROUND:
                leak, at = (1 - network.discount) * BOOST, chain.start[node[state]]
                for pair in pairs_of(network, state):
                    for entry in entries_of(network, pair) if network.used[pair] else span(0, 0):
                        chance = network.chance[pair] * network.discount * network.probability[entry]
                        if node[network.successor[entry]] == GROUND:
                            leak += chance
                        else:
                            chain.entries[at + node[network.successor[entry]]] += chance
                chain.ground[node[state]] = leak
        solve_chain(chain, masses, BOOST)


@inline
def _list_transfers(hessian: DirectHessian) -> None:
    """Write into `chain` what `amount` takes from node to node."""
    network, chain = hessian.network, hessian.chain
    chain.entries[:] = chain.ground[:] = 0.0
    for state in range(len(network.node)):
        own = network.node[state]
        for pair in pairs_of(network, state):
            if own != GROUND:
                chain.ground[own] += hessian.amount[pair] * leak_of(network, pair)
            for entry in entries_of(network, pair) if network.used[pair] else span(0, 0):
                other = network.node[network.successor[entry]]
                moved = hessian.amount[pair] * network.discount * network.probability[entry]
                first, second = min(own, other), max(own, other)
                if first == GROUND != second:
                    chain.ground[second] += moved if second == own else -moved
                elif first != second:
                    chain.entries[chain.start[first] + second] += moved if first == own else -moved


@inline
def _enter(hessian: DirectHessian, node: int, number: float) -> None:
    hessian.band.line[node] += number
    if not hessian.is_touched[node]:
        hessian.is_touched[node], hessian.touched[hessian.n_touched] = True, node
        hessian.n_touched += 1


@kernel
def _enter_pair(hessian: DirectHessian, state: int, pair: int, factor: float) -> None:
    """Add a multiple of the pair's column in the flow equations to the band's line."""
    network, own = hessian.network, hessian.network.node[state]
    lost, moved = leak_of(network, pair) * factor, 0.0
    for entry in entries_of(network, pair):
        node, share = network.node[network.successor[entry]], factor * network.discount * network.lean[entry]
        if node == GROUND:
            lost += share
        elif node != own and share != 0:
            moved += share
            _enter(hessian, node, -share)
    if own != GROUND:
        _enter(hessian, own, lost + moved)
    hessian.line_sum += -moved if own == GROUND else lost


@kernel
def _add_outer(hessian: DirectHessian, sign: float) -> None:
    """Add the line's outer product, and clear the line."""
    band, touched, end = hessian.band, hessian.touched[: hessian.n_touched], 0
    for node in touched:
        end = max(end, node + 1)
    for node in touched:
        add_line(band, node, node, end, sign * band.line[node])
        band.ground[node] += sign * band.line[node] * hessian.line_sum
    for node in touched:
        band.line[node], hessian.is_touched[node] = 0.0, False
    hessian.n_touched, hessian.line_sum = 0, 0.0


@inline
def _add_row_curvature(hessian: DirectHessian, pair: int, sign: float) -> None:
    network, band, softness, count = hessian.network, hessian.band, 0.0, 0
    for entry in entries_of(network, pair):
        softness += network.flow[pair] * network.probability[entry] * max(network.give[entry] * sign, 0.0)
        count += network.give[entry] * sign > 0
    if count > 1 and softness > 0:
        inverse_root = 1 / math.sqrt(softness)
        for entry in entries_of(network, pair):
            own = network.flow[pair] * network.probability[entry] * network.give[entry] * sign
            if own > 0:
                node = network.node[network.successor[entry]]
                band.entries[band.start[node] + node] += own
                _enter(hessian, node, own * inverse_root)
        _add_outer(hessian, -1.0)


def order_nodes(network: Network) -> None:
    """Renumber the nodes of a model with cycles, so that neighbours are close."""
    if network.is_layered or network.n_nodes < _FEWEST_TO_ORDER:
        return
    from scipy.sparse.csgraph import reverse_cuthill_mckee  # slow to import

    starts, size = network.row_start[:: network.n_actions], len(network.live)
    graph = sparse.csr_array((np.ones(starts[-1], bool), network.successor, starts), (size, size), copy=True)
    order = reverse_cuthill_mckee(graph)
    network.home[order[network.live[order]]] = np.arange(network.n_nodes)
    network.node[:] = network.home


@kernel
def find_band(network: Network, whole_layers: bool, end: Indices) -> None:
    """Set each row's end, so that every state lies in the band with its successors."""
    home, offsets = network.home, network.offsets
    for layer in range(len(offsets) - 1):
        first_of_layer, last_of_next = len(end), 0
        for state in range(offsets[layer], offsets[min(layer + 2, len(offsets) - 1)] if whole_layers else 0):
            if network.live[state]:
                first_of_layer, last_of_next = min(first_of_layer, home[state]), max(last_of_next, home[state])
        for state in range(offsets[layer], offsets[layer + 1]):
            if network.live[state]:
                first, last = min(first_of_layer, home[state]), max(last_of_next, home[state])
                for pair in pairs_of(network, state):
                    for entry in entries_of(network, pair) if network.used[pair] else span(0, 0):
                        node = home[network.successor[entry]]
                        first, last = first if node == GROUND else min(first, node), max(last, node)
                end[first] = max(end[first], last + 1)
    for node in range(1, len(end)):
        end[node] = max(end[node], end[node - 1])
