"""Solving with the dual Hessian by Cholesky's factor: within a band, or sparse."""

import math
from typing import Any

import numpy as np

from occupancy.jit import Flags, Indices, Vector, inline, kernel
from occupancy.solvers.general.hessian import Hessian
from occupancy.solvers.general.network import BOOST, GROUND, Network, entries_of, leaked, pairs_of, span
from occupancy.solvers.linear.band import Band, add_line, factorise_band, solve_band
from occupancy.solvers.linear.cholesky import Cholesky, factorise_sparse, solve_for_transfers, solve_sparse
from occupancy.solvers.linear.pattern import Pattern, find_entry
from occupancy.solvers.settings import WEAK_LINK


class _Assembled(Hessian):
    """The Hessian is a sum of outer products, each of a line over one state and its successors."""

    band: Band
    column: Indices  # each node's in the band
    row_sum: Vector  # of the band, taken without cancellation
    line_sum: float
    touched: Indices
    is_touched: Flags
    n_touched: int

    def __init__(self, network: Network, end: Indices) -> None:
        self.network, self.band, self.column = network, Band(end), np.arange(network.n_nodes)
        self.touched, self.is_touched = np.zeros(len(end), np.int64), np.zeros(len(end), bool)
        self.row_sum = np.zeros(len(end))


class BandHessian(_Assembled):
    """For a layered model, whose layers give the band."""

    @kernel
    def factorise(self) -> None:
        self.band.entries[:] = self.row_sum[:] = 0.0
        for state in range(len(self.network.live)):
            _add_state(self, state)
        factorise_band(self.band)

    @kernel
    def solve(self, vector: Vector, reduction: float) -> None:
        solve_band(self.band, vector)


class SparseHessian(_Assembled):
    """The band holds one state's products at a time, over its clique: itself and its successors."""

    factor: Cholesky
    node_in_row: Indices
    clique_start: Indices
    clique_row: Indices
    ordered: Vector

    def __init__(self, network: Network, links: Any, pattern: Pattern) -> None:
        self.factor, self.node_in_row = Cholesky(pattern), np.argsort(pattern.place)
        cliques, self.ordered = links[:, self.node_in_row].sorted_indices(), np.zeros(network.n_nodes)
        self.clique_start, self.clique_row = cliques.indptr.astype(np.int64), cliques.indices.astype(np.int64)
        largest = np.diff(self.clique_start).max()
        super().__init__(network, np.full(largest, largest))

    @kernel
    def factorise(self) -> None:
        factor, band = self.factor, self.band
        factor.entries[:] = factor.row_sum[:] = band.entries[:] = 0.0  # an overflow leaves NaN in the band's padding
        for state, home in enumerate(self.network.home):
            if home == GROUND:
                continue
            rows = self.clique_row[self.clique_start[home] : self.clique_start[home + 1]]
            for own, row in enumerate(rows):
                self.column[self.node_in_row[row]] = own
            _add_state(self, state)
            for own, row in enumerate(rows):
                factor.row_sum[row], self.row_sum[own] = factor.row_sum[row] + self.row_sum[own], 0.0
                at, first = factor.pattern.start[row] - 1, band.start[own]
                for other in range(own, len(rows)):
                    at = find_entry(factor.pattern, row, rows[other], at + 1)
                    factor.entries[at] = factor.entries[at] + band.entries[first + other]
                    band.entries[first + other] = 0
        factorise_sparse(factor, self.network.leak / BOOST)

    @kernel
    def solve(self, vector: Vector, reduction: float) -> None:
        if self.factor.weakest * reduction < WEAK_LINK and not len(self.network.inverse_bend):
            _list_transfers(self)
            solve_for_transfers(self.factor, self.ordered)
        else:
            for row, node in enumerate(self.node_in_row):
                self.ordered[row] = vector[node]
            solve_sparse(self.factor, self.ordered)
        for row, node in enumerate(self.node_in_row):
            vector[node] = self.ordered[row]


@inline
def _list_transfers(hessian: SparseHessian) -> None:
    """Write into the factor what `amount` takes from node to node."""
    network, factor, pattern = hessian.network, hessian.factor, hessian.factor.pattern
    factor.transfers[:] = factor.unmatched[:] = 0.0
    for state, node in enumerate(network.node):
        own = GROUND if node == GROUND else pattern.place[node]
        for pair in pairs_of(network, state):
            if own != GROUND:
                factor.unmatched[own] += leaked(network, pair, network.amount[pair])
            for entry in entries_of(network, pair) if network.used[pair] else span(0, 0):
                other = network.node[network.successor[entry]]
                other = GROUND if other == GROUND else pattern.place[other]
                moved = network.amount[pair] * (network.discount - network.restart) * network.probability[entry]
                first, second = min(own, other), max(own, other)
                if first == GROUND != second:
                    factor.unmatched[second] += moved if second == own else -moved
                elif first != second:
                    at = find_entry(pattern, first, second, pattern.start[first])
                    factor.transfers[at] += moved if first == own else -moved


@kernel
def _add_state(hessian: _Assembled, state: int) -> None:
    network, softness = hessian.network, 0.0
    for pair in pairs_of(network, state):
        if network.flow[pair] > 0:
            softness += network.policy[pair] / network.bend[pair]  # times a tiny mass, it would underflow
            _enter_pair(hessian, state, pair, math.sqrt(network.flow[pair]) / math.sqrt(network.bend[pair]))
            _add_outer(hessian, 1.0)
            for sign in (1.0, -1.0):
                if len(network.inverse_bend):
                    _add_row_curvature(hessian, pair, sign)
    if network.is_coupled and softness > 0:  # the mass responds as the stiffness says, and not as its pairs would
        for sign, weight in ((1.0, network.stiffness[state]), (-1.0, softness)):
            root = math.sqrt(network.mass[state]) * math.sqrt(weight)
            for pair in pairs_of(network, state):
                if network.flow[pair] > 0:
                    own = network.elasticity[pair] if sign > 0 else 1 / network.bend[pair]
                    _enter_pair(hessian, state, pair, network.flow[pair] / root * own)
            _add_outer(hessian, sign)


@inline
def _enter(hessian: _Assembled, node: int, number: float) -> None:
    column = hessian.column[node]
    hessian.band.line[column] += number
    if not hessian.is_touched[column]:
        hessian.is_touched[column], hessian.touched[hessian.n_touched] = True, column
        hessian.n_touched += 1


@kernel
def _enter_pair(hessian: _Assembled, state: int, pair: int, factor: float) -> None:
    """Add a multiple of the pair's column in the flow equations to the line."""
    network, own = hessian.network, hessian.network.node[state]
    lost, moved, kept = leaked(network, pair, factor), 0.0, factor * (network.discount - network.restart)
    for entry in entries_of(network, pair):
        node, share = network.node[network.successor[entry]], kept * network.marginal[entry]
        if node == GROUND:
            lost += share
        elif node != own and share != 0:
            moved += share
            _enter(hessian, node, -share)
    if own != GROUND:
        _enter(hessian, own, lost + moved)
    hessian.line_sum += -moved if own == GROUND else lost


@kernel
def _add_outer(hessian: _Assembled, sign: float) -> None:
    """Add the line's outer product, and clear the line."""
    band, touched, end = hessian.band, hessian.touched[: hessian.n_touched], 0
    for column in touched:
        end = max(end, column + 1)
    for column in touched:
        add_line(band, column, end, sign * band.line[column])
        hessian.row_sum[column] += sign * band.line[column] * hessian.line_sum
    for column in touched:
        band.line[column], hessian.is_touched[column] = 0.0, False
    hessian.n_touched, hessian.line_sum = 0, 0.0


@inline
def _add_row_curvature(hessian: _Assembled, pair: int, sign: float) -> None:
    network, band, softness, count = hessian.network, hessian.band, 0.0, 0
    for entry in entries_of(network, pair):
        softness += network.flow[pair] * network.probability[entry] * max(network.inverse_bend[entry] * sign, 0.0)
        count += network.inverse_bend[entry] * sign > 0
    if count > 1 and softness > 0:
        inverse_root = 1 / math.sqrt(softness)
        for entry in entries_of(network, pair):
            own = network.flow[pair] * network.probability[entry] * network.inverse_bend[entry] * sign
            if own > 0:
                node = network.node[network.successor[entry]]
                band.entries[band.start[hessian.column[node]] + hessian.column[node]] += own
                _enter(hessian, node, own * inverse_root)
        _add_outer(hessian, -1.0)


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
                        last = max(last, home[network.successor[entry]])
                end[first] = max(end[first], last + 1)
    for node in range(1, len(end)):
        end[node] = max(end[node], end[node - 1])
