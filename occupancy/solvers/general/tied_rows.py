"""Rows that are linear in their sets, so that the optimum sits where successors tie in value.

Going back, a row is the best one for the values. Going forward, the rows of a layer are chosen together, for values
that rise with the mass that a state gets. States that end at one value form a group, with one multiplier.
"""

import functools
import math

import numpy as np

from occupancy.jit import Indices, Links, Table, Vector, inline, kernel
from occupancy.jit.sorting import sort_indices
from occupancy.jit.wide import Wide, excess, minus, plus, put, times, wide_at
from occupancy.polytope.polytope import Polytope
from occupancy.solvers import settings
from occupancy.solvers.general.filling import GreedyFill, fill_in_order, meet_demands
from occupancy.solvers.general.network import LOG_UNIT, Network, entries_of, span
from occupancy.solvers.general.rows import add_inflows, find_pivot, layer_pairs, mean_value, set_cost
from occupancy.solvers.general.sets import Listing, SetRows
from occupancy.solvers.pieces import Pieces


class TiedRows(SetRows):
    """`order` lists each layer's live states from its offset on, the most favoured first."""

    fill: GreedyFill
    pieces: Pieces
    order: Indices
    order_end: Indices
    best: Vector  # what the rows filled on the way back
    sure: Vector  # the mass that a state gets in any case
    target: Vector  # and the one that it has at its group's value
    tolerance: Vector
    group_mass: Vector
    group_value: Table
    group_starts: Indices
    members: Indices
    carried = ("order", "pivot", "pool")
    pool = property(lambda self: self.fill.filled[len(self.upper) :])

    def __init__(self, network: Network, listing: Listing, pieces: Pieces, has_balls: bool) -> None:
        super().__init__(network, listing)
        n_states, offsets = len(network.live), network.offsets
        self.fill, self.pieces = GreedyFill(network, has_balls), pieces
        self.order = np.lexsort((~network.live, np.arange(len(offsets) - 1).repeat(np.diff(offsets))))
        self.order_end = offsets[:-1] + np.add.reduceat(network.live, offsets[:-1], dtype=np.int64)
        self.allocate(dict.fromkeys(("sure", "target", "tolerance", "group_mass"), n_states))
        self.best, self.group_value = np.zeros(len(self.fill.room)), np.zeros((n_states, 2))
        self.group_starts, self.members = np.zeros((2, n_states + 1), np.int64)

    @kernel
    def expect(self, layer: int) -> bool:
        network, fill, pool = self.network, self.fill, _pool(self, layer)
        if layer + 2 < len(network.offsets):
            _measure_sets(self, layer)
            _follow_leaders(network, layer + 1)
            _sort_by_value(self, self.order[network.offsets[layer + 1] : self.order_end[layer + 1]])
            _fill_layer(self, layer)
            for entry in span(fill.row_start[pool], fill.row_start[pool + 1]):
                self.best[entry] = fill.filled[entry]
        for pair in layer_pairs(network, layer):
            if network.used[pair]:
                for entry in entries_of(network, pair):
                    self.best[entry] = fill.filled[entry]
                    is_full = fill.filled[entry] == fill.room[entry]
                    network.probability[entry] = self.upper[entry] if is_full else self.lower[entry] + self.best[entry]
                if fill.spare[pair] > 0 or self.free[pair] > 0:
                    self.pivot[pair] = fill.last[pair] if fill.spare[pair] > 0 else fill.last[pool]
                if 0 < self.free[pair] < 0.5:  # its donor is exact, and a row's own rounding belongs to the likeliest
                    find_pivot(self, pair)
                ahead = mean_value(self, pair)
                if self.free[pair] > 0 and layer + 2 < len(network.offsets):
                    gained = minus(wide_at(network.value, fill.last[pool]), wide_at(network.value, self.pivot[pair]))
                    ahead = plus(ahead, times(gained, self.free[pair]))
                set_cost(self, pair, ahead)
        return True

    @kernel
    def spread(self, layer: int) -> None:
        network, fill, pool = self.network, self.fill, _pool(self, layer)
        if layer + 2 == len(network.offsets):
            return
        order, pooled = self.order[network.offsets[layer + 1] : self.order_end[layer + 1]], 0.0
        for state in order:
            self.sure[state], network.node[state], network.shift[state] = network.mass[state], network.home[state], 0.0
        for pair in layer_pairs(network, layer):
            fill.flow[pair] = flow = network.flow[pair]
            pooled += flow * self.free[pair]
            for entry in entries_of(network, pair):
                self.sure[network.successor[entry]] += flow * self.lower[entry]
        fill.flow[pool] = pooled
        for _ in range(0 if self.pieces.is_homogeneous else 2 * len(order) + 4):  # there, any best row will do
            _fill_layer(self, layer)
            count, has_split = _merge_violators(self, order), False
            for index in range(count):
                has_split |= _settle_group(self, order, self.group_starts[index], self.group_starts[index + 1])
            if self.keeps_ties or not has_split:
                break
        for state in order:
            if network.follows[state] >= 0:
                network.has_new_followers |= abs(network.shift[state]) > network.stiffness[network.follows[state]]
        _take_rows(self, layer)
        add_inflows(network, layer)
        _add_pool(self, layer)

    def transitions(self, polytope: Polytope, x: Vector) -> object:
        q, network = super().transitions(polytope, x), self.network
        if not self.is_compact:
            return q
        pair = np.arange(len(x)).repeat(np.diff(network.row_start))
        own = self.upper > 0  # and not the entry that stands for the best states
        shares = np.pad(self.pool, (network.offsets[1], 0))
        listed = pair[own], network.successor[own], np.asarray(q)[own]
        return functools.partial(_whole_q, polytope, x * self.free, shares, *listed)


def _whole_q(
    polytope: Polytope, moved: Vector, shares: Vector, pair: Indices, successor: Links, kept: Vector
) -> Vector:
    """What each pair has `moved` to the states by their `shares`, and what it has `kept` on its centre's entries."""
    pairs, successors = polytope.entries[:2]
    q = moved[pairs] * shares[successors]
    q[np.searchsorted(pairs * len(shares) + successors, pair * len(shares) + successor)] += kept
    return q


@inline
def _pool(rows: TiedRows, layer: int) -> int:
    return len(rows.network.used) + layer


@inline
def _measure_sets(rows: TiedRows, layer: int) -> None:
    network, fill, pool = rows.network, rows.fill, _pool(rows, layer)
    for pair in layer_pairs(network, layer):
        spare, lost = 1 - rows.free[pair], 0.0  # compensated, as the values take a narrow box's remainder exactly
        for entry in entries_of(network, pair):
            fill.room[entry], left = rows.upper[entry] - rows.lower[entry], spare - rows.lower[entry]
            spare, lost = left, lost + ((spare - left) - rows.lower[entry])
        spare += lost
        fill.spare[pair] = spare if network.used[pair] and spare > settings.ROW_ROUNDING else 0.0
    fill.spare[pool] = fill.row_start[pool + 1] > fill.row_start[pool]
    fill.room[fill.row_start[pool] : fill.row_start[pool + 1]] = 1.0


@inline
def _follow_leaders(network: Network, layer: int) -> None:
    """A light state's value moves far with its mass. While it is tied, that must not reach the rows before it."""
    for state in range(network.offsets[layer], network.offsets[layer + 1]):
        if network.follows[state] >= 0:
            shared = wide_at(network.value, network.follows[state])
            network.residue[state] = excess(wide_at(network.value, state), shared)
            put(network.value, state, shared)


@inline
def _sort_by_value(rows: TiedRows, order: Indices) -> None:
    """By insertion, since the last order is nearly right. The low parts of the values count too."""
    value = rows.network.value
    for start in range(1, len(order)):
        state, at = order[start], start
        while at > 0 and excess(wide_at(value, order[at - 1]), wide_at(value, state)) > 0:
            order[at], at = order[at - 1], at - 1
        order[at] = state


@kernel
def _fill_layer(rows: TiedRows, layer: int) -> None:
    network, fill, pool = rows.network, rows.fill, _pool(rows, layer)
    order = rows.order[network.offsets[layer + 1] : rows.order_end[layer + 1]]
    for pair in layer_pairs(rows.network, layer):
        fill.left[pair], fill.last[pair] = fill.spare[pair], order[0]
    fill.left[pool] = fill.spare[pool]
    fill_in_order(fill, order)
    for pair in layer_pairs(rows.network, layer):
        fill.left[pair] = 0.0
        if 0 < rows.free[pair] < 0.5:
            _drain_exactly(rows, pair)


@inline
def _drain_exactly(rows: TiedRows, pair: int) -> None:
    """What a ball leaves its last donor is a difference of small numbers, and not what remains of 1."""
    fill, kept, donor = rows.fill, -rows.free[pair], -1
    for entry in entries_of(rows.network, pair):
        if fill.column[entry] == fill.last[pair]:
            donor = int(np.int64(entry))
        kept += fill.room[entry] if fill.filled[entry] == 0 or donor == np.int64(entry) else 0.0
    if donor >= 0 and kept > 0:
        kept = min(kept, fill.room[donor])
        fill.inflow[fill.last[pair]] += fill.flow[pair] * (kept - fill.filled[donor])
        fill.filled[donor] = kept


@inline
def _value_at(network: Network, state: int, mass: float) -> Wide:
    """A model of a state's value at another mass. It is a power below the assumed mass, and logarithmic above."""
    change, curve = math.log(mass) - LOG_UNIT - network.log_mass[state], network.curve[state]
    if change * curve < -1e-9:
        change = -math.expm1(min(-change * curve, 300.0)) / curve
    return plus(wide_at(network.value, state), (network.residue[state] + network.stiffness[state] * change, 0.0))


@inline
def _mass_at(network: Network, state: int, value: Wide) -> tuple[float, float]:
    """The inverse of `_value_at`, and its derivative."""
    stiffness, curve = network.stiffness[state], network.curve[state]
    change = (excess(value, wide_at(network.value, state)) - network.residue[state]) / stiffness
    if change * curve < -1e-9:
        stiffness, change = stiffness * (1 - change * curve), -math.log1p(-change * curve) / curve
    mass = math.exp(network.log_mass[state] + change + LOG_UNIT)
    return mass, mass / stiffness


@kernel
def _common_value(rows: TiedRows, members: Indices, mass: float, value: Wide) -> Wide:
    """The value at which the members' masses sum to `mass`, from one that is too high. Sets their `target`."""
    network = rows.network
    for _ in range(settings.MOST_ROUNDS):
        total = softness = 0.0
        for state in members:
            rows.target[state], own = _mass_at(network, state, value)
            total, softness = total + rows.target[state], softness + own
        if not total < 1e3 * mass:  # far above, so start from where no one member has more than all
            for state in members:
                own_value = _value_at(network, state, mass)
                value = own_value if excess(own_value, value) < 0 else value
            continue
        surplus = math.log(total / mass)
        step = surplus * (total / softness)
        if not abs(surplus) > settings.MASS_TOLERANCE:
            break
        value = plus(value, (-step, 0.0))
    return value


@inline
def _gallop(rows: TiedRows, order: Indices, start: int, end: int, mass: float) -> tuple[int, float]:
    """Extend a group over runs of states whose values are all below its own. One by one, that takes quadratic time."""
    stride = (end - start) // 2
    while stride > 1:
        highest, more, total = (-np.inf, 0.0), 0.0, 0.0
        for state in order[end : end + stride]:
            value = _value_at(rows.network, state, rows.sure[state] + rows.fill.inflow[state])
            highest, more = value if value > highest else highest, more + rows.sure[state] + rows.fill.inflow[state]
        for state in order[start : end + stride] if more else order[:0]:
            total += _mass_at(rows.network, state, highest)[0]
        if 0 < total < (mass + more) * (1 - 1e-9):
            end, mass, stride = min(end + stride, len(order)), mass + more, 2 * stride
        else:
            stride //= 2
    return end, mass


@kernel
def _merge_violators(rows: TiedRows, order: Indices) -> int:
    """Pool neighbours in the order until the groups' values rise along it. Returns the number of groups."""
    starts, masses, values, count = rows.group_starts, rows.group_mass, rows.group_value, 0
    end = 0
    while end < len(order):
        state, start, end = order[end], end, end + 1
        rows.target[state] = mass = rows.sure[state] + rows.fill.inflow[state]
        value = _value_at(rows.network, state, mass)
        while count and excess(wide_at(values, count - 1), value) > 0:
            count -= 1
            start = starts[count]
            end, mass = _gallop(rows, order, start, end, mass + masses[count])
            value = _common_value(rows, order[start:end], mass, wide_at(values, count))
        starts[count], masses[count] = start, mass
        put(values, count, value)
        count += 1
    starts[count] = len(order)
    for index in range(count):
        for state in order[starts[index] : starts[index + 1]]:
            rows.fill.group[state] = order[starts[index]]
    return count


@kernel
def _settle_group(rows: TiedRows, order: Indices, start: int, end: int) -> bool:
    """Give each member its target. If that cannot be done, put those who want more first, and return True."""
    network, fill, group = rows.network, rows.fill, order[start:end]
    members, leader = rows.members[: end - start], group[0]
    for at in range(len(group)):
        members[at] = state = group[at]
        fill.demand[state] = rows.target[state] - rows.sure[state]
        rows.tolerance[state] = settings.MASS_TOLERANCE * rows.target[state]
        if rows.target[state] / network.stiffness[state] > rows.target[leader] / network.stiffness[leader]:
            leader = state
    for state in group:
        network.node[state] = network.home[leader]
        network.shift[state] = excess(wide_at(network.value, leader), wide_at(network.value, state))
        is_stiff = network.stiffness[state] > settings.FOLLOWING_STIFFNESS * network.stiffness[leader]
        network.follows[state] = leader if is_stiff else -1
    if len(group) == 1:
        return False
    sort_indices(members, rows.target)
    if meet_demands(fill, members, fill.group[leader], rows.tolerance):
        return False
    count = 0
    for is_first in (True, False):
        for state in members:
            if is_first == fill.is_marked[state]:
                group[count], count = state, count + 1
    return fill.is_marked[group[0]] and not fill.is_marked[group[-1]]


@inline
def _take_rows(rows: TiedRows, layer: int) -> None:
    """Set the probabilities from what was filled, the pool apart, and each pair's `excess_cost`."""
    network, fill, pool = rows.network, rows.fill, _pool(rows, layer)
    value, pool_excess, cheapest = network.value, 0.0, (np.inf, 0.0)
    for entry in span(fill.row_start[pool], fill.row_start[pool + 1]):
        cheapest = wide_at(value, fill.column[entry]) if rows.best[entry] > 0 else cheapest
    for entry in span(fill.row_start[pool], fill.row_start[pool + 1]):
        state = fill.column[entry]
        pool_excess += fill.filled[entry] * (excess(wide_at(value, state), cheapest) + network.shift[state])
    for pair in layer_pairs(network, layer):
        excess_cost, pivot = rows.free[pair] * pool_excess, wide_at(value, rows.pivot[pair])
        for entry in entries_of(network, pair) if network.used[pair] else span(0, 0):
            successor, filled = network.successor[entry], fill.filled[entry]
            network.probability[entry] = rows.lower[entry] + filled
            excess_cost += (filled - rows.best[entry]) * excess(wide_at(value, successor), pivot)
            excess_cost += network.probability[entry] * network.shift[successor]
        network.excess_cost[pair] = excess_cost


@inline
def _add_pool(rows: TiedRows, layer: int) -> None:
    """Add what the balls move to the masses, and to the probabilities."""
    network, fill, pool = rows.network, rows.fill, _pool(rows, layer)
    pooled, likeliest = fill.row_start[pool] - network.offsets[layer + 1], fill.row_start[pool]
    for entry in range(fill.row_start[pool], fill.row_start[pool + 1]):
        network.mass[fill.column[entry]] += fill.flow[pool] * fill.filled[entry]
        likeliest = entry if fill.filled[entry] > fill.filled[likeliest] else likeliest
    for pair in layer_pairs(network, layer):
        free, first = rows.free[pair] * network.used[pair], network.row_start[pair]
        if free > 0 and rows.is_compact:
            network.successor[first], network.probability[first] = fill.column[likeliest], free
        elif free > 0:
            for entry in entries_of(network, pair):
                network.probability[entry] += free * fill.filled[pooled + network.successor[entry]]
