"""Rows under a regulariser on transitions, which makes the best distribution in a set unique and smooth."""

import math

import numpy as np

from occupancy.jit import Counts, Flags, Table, Vector, inline, kernel
from occupancy.jit.wide import Wide, accrued, excess, minus, plus, put, times, wide_at
from occupancy.solvers.general.network import Network, entries_of, span
from occupancy.solvers.general.rows import layer_pairs, set_cost
from occupancy.solvers.general.sets import Listing, SetRows
from occupancy.solvers.general.shares import Shares, equalise, normalise, take_last_step
from occupancy.solvers.pieces import TRANSITIONS, Pieces, derivatives
from occupancy.solvers.settings import ROW_ROUNDING

# The bounds within which a mass is shared. A ball that binds is two such problems: one fills, and one drains.
_BOX, _OPEN, _FILL, _DRAIN = range(4)
_LOW, _FREE, _HIGH = -1, 0, 1


class _Entries(Shares):
    """The entries of one row that are between their bounds."""

    pieces: Pieces
    pair: int
    log_mass: float
    offset: Vector

    @kernel
    def evaluate(self) -> None:
        for at in span(0, self.count):
            found = derivatives(self.pieces, TRANSITIONS, self.pair, self.log_mass + self.log_share[at])
            self.slope[at], self.bend[at], self.bend_decay[at] = found[0] + self.offset[at], found[1], found[2]


class SoftRows(SetRows):
    """Under the entropy a row does not depend on x, and is solved once for each set of values."""

    pieces: Pieces
    entries: _Entries
    log_probability: Vector
    is_tight: Flags  # a pair's ball binds
    side: Counts  # two rows, of which the second serves only to drain
    log_p: Table
    p: Table
    cost_at_one: Table
    score: Table  # wide: each entry's loss and its successor's value
    carried = ("log_probability", "is_tight", "side", "log_p", "p")

    def __init__(self, network: Network, listing: Listing, pieces: Pieces) -> None:
        super().__init__(network, listing)
        size, longest = len(network.probability), int(np.diff(network.row_start).max(initial=1))
        self.pieces, self.depends_on_x = pieces, True
        self.entries = _Entries(longest, pieces.are_entropies(TRANSITIONS, TRANSITIONS))
        self.entries.pieces, self.entries.offset = pieces, np.zeros(longest)
        self.log_probability, network.marginal, network.inverse_bend = (np.zeros(size) for _ in range(3))
        self.is_tight, self.side = np.zeros(len(network.used), bool), np.zeros((2, size), np.int64)
        self.allocate({"log_p": (2, size), "p": (2, size), "score": (size, 2), "cost_at_one": self.cost.shape})

    @kernel
    def expect(self, layer: int) -> bool:
        network, worked = self.network, True
        for pair in layer_pairs(network, layer):
            for entry in entries_of(network, pair):
                ahead = wide_at(network.value, network.successor[entry])
                put(self.score, entry, plus(ahead, (network.entry_loss[entry], 0.0)))
            if network.used[pair] and network.row_start[pair] == network.row_start[pair + 1]:
                set_cost(self, pair, (0.0, 0.0))
            elif network.used[pair] and self.entries.is_linear:
                worked &= _solve_row(self, pair, 0.0)
                put(self.cost_at_one, pair, wide_at(self.cost, pair))
        return worked

    @kernel
    def follow(self, pair: int, log_x: float) -> bool:
        if not self.entries.is_linear:
            return _solve_row(self, pair, log_x)
        self.bend, self.bend_decay = derivatives(self.pieces, TRANSITIONS, pair, 0.0)[1], 0.0
        put(self.cost, pair, plus(wide_at(self.cost_at_one, pair), (self.bend * log_x, 0.0)))
        return True


@inline
def _score(rows: SoftRows, entry: int) -> Wide:
    return wide_at(rows.score, entry)


@inline
def _bounds(rows: SoftRows, mode: int, entry: int) -> tuple[float, float]:
    if mode == _OPEN:
        return 0.0, np.inf
    return (rows.upper[entry], np.inf) if mode == _FILL else (rows.lower[entry], rows.upper[entry])


@inline
def _pin(rows: SoftRows, mode: int, entry: int, side: int) -> None:
    slot, bound = int(mode == _DRAIN), _bounds(rows, mode, entry)[int(side == _HIGH)]
    rows.side[slot, entry] = side
    if rows.p[slot, entry] != bound or bound < 1e-300:
        rows.p[slot, entry], rows.log_p[slot, entry] = bound, math.log(bound)


@kernel
def _share_among_free(rows: SoftRows, pair: int, mode: int, log_x: float) -> Wide:
    """Returns their common slope: inf if no mass is left for them, -inf if none is free, and NaN on failure."""
    entries, slot = rows.entries, int(mode == _DRAIN)
    count, best, cheapest = 0, 0, (np.inf, 0.0)
    is_ball = mode in (_FILL, _DRAIN)  # its total is counted up from the centre, which keeps tiny ones exact
    left = ((1 - 2 * slot) * rows.free[pair] if is_ball else 1.0, 0.0)  # wide, as a sliver may have a vast slope
    for entry in entries_of(rows.network, pair):
        if is_ball:
            left = accrued(left, (rows.upper[entry], 0.0))
        if rows.side[slot, entry] == _FREE:
            if excess(_score(rows, entry), cheapest) < 0:
                cheapest, best = _score(rows, entry), count
            entries.item[count], count = entry, count + 1
        else:
            _pin(rows, mode, entry, rows.side[slot, entry])
            left = accrued(left, (-rows.p[slot, entry], 0.0))
    entries.count, total = count, left[0] + left[1]
    if count == 0 or total <= 0:
        return np.inf if count else -np.inf, total
    log_total = math.log(total)
    at_one = derivatives(rows.pieces, TRANSITIONS, pair, 0.0) if entries.is_linear else (0.0, 0.0, 0.0)
    entries.pair, entries.log_mass = pair, log_x + log_total
    for at in span(0, count):
        entries.offset[at], guess = excess(_score(rows, entries.item[at]), cheapest), rows.log_p[slot, entries.item[at]]
        entries.log_share[at] = -entries.offset[at] / at_one[1] if entries.is_linear else max(guess, -200.0)
    if entries.is_linear:
        normalise(entries)
        entries.multiplier = at_one[1] * (entries.log_mass + entries.log_share[best] + 1)
    elif equalise(entries):
        take_last_step(entries)
    else:
        return np.nan, 0.0
    for at in span(0, count):
        entry = entries.item[at]
        rows.log_p[slot, entry], rows.p[slot, entry] = entries.log_share[at] + log_total, entries.share[at] * total
    return plus(cheapest, (entries.multiplier, 0.0))


@inline
def _overruns(rows: SoftRows, mode: int) -> tuple[float, float]:
    """By how much the free entries are below their lower bounds, and above their upper ones."""
    under = over = 0.0
    for at in span(0, rows.entries.count):
        entry = rows.entries.item[at]
        (low, high), p = _bounds(rows, mode, entry), rows.p[int(mode == _DRAIN), entry]
        under, over = under + max(low - p, 0.0), over + max(p - high, 0.0)
    return under, over


@inline
def _pins_hold(rows: SoftRows, pair: int, mode: int, log_x: float, multiplier: Wide) -> bool:
    slot = int(mode == _DRAIN)
    for entry in entries_of(rows.network, pair):
        low, high = _bounds(rows, mode, entry)
        if rows.side[slot, entry] != _FREE and low < high:
            slope = derivatives(rows.pieces, TRANSITIONS, pair, log_x + rows.log_p[slot, entry])[0]
            if not (excess(_score(rows, entry), multiplier) + slope) * rows.side[slot, entry] <= 0:
                return False
    return True


@inline
def _unpin(rows: SoftRows, pair: int, mode: int, log_x: float, multiplier: Wide, side: int) -> bool:
    """Free the entry on this side whose slope is furthest past `multiplier`. Returns whether there was one."""
    slot, worst, furthest = int(mode == _DRAIN), -1, multiplier
    for entry in entries_of(rows.network, pair):
        low, high = _bounds(rows, mode, entry)
        if rows.side[slot, entry] == side and low < high:
            slope = derivatives(rows.pieces, TRANSITIONS, pair, log_x + rows.log_p[slot, entry])[0]
            own = plus(_score(rows, entry), (slope, 0.0))
            if excess(own, furthest) * side > 0:
                worst, furthest = int(np.int64(entry)), own
    if worst >= 0:
        rows.side[slot, worst] = _FREE
    return worst >= 0


@kernel
def _share_within(rows: SoftRows, pair: int, mode: int, log_x: float) -> Wide:
    """Try the last pins. Failing that, free all, and each round pin the side that is overrun by more."""
    slot, own = int(mode == _DRAIN), entries_of(rows.network, pair)
    for entry in own if mode == _OPEN else span(0, 0):
        rows.side[slot, entry] = _FREE
    multiplier = _share_among_free(rows, pair, mode, log_x)
    is_within = abs(multiplier[0]) < np.inf and _overruns(rows, mode) == (0.0, 0.0)
    if is_within and _pins_hold(rows, pair, mode, log_x, multiplier):
        return multiplier
    for entry in own:
        low, high = _bounds(rows, mode, entry)
        rows.side[slot, entry] = _FREE if low < high else _LOW
    multiplier = (-np.inf, 0.0)
    while True:
        found = _share_among_free(rows, pair, mode, log_x)
        if found[0] == np.inf and _unpin(rows, pair, mode, log_x, (-1e300, 0.0), _HIGH):  # rounding hid a sliver
            found = _share_among_free(rows, pair, mode, log_x)
            if abs(found[0]) < np.inf:
                return found
        if found[0] == np.inf:
            for at in span(0, rows.entries.count):
                _pin(rows, mode, rows.entries.item[at], _LOW)
        if not abs(found[0]) < np.inf:
            return found if found[0] != found[0] or not abs(multiplier[0]) < np.inf else multiplier
        multiplier, (under, over) = found, _overruns(rows, mode)
        if under + over == 0:
            # A heavy entry that was pinned by its last bit must not leave that bit to the light ones.
            for side in (_LOW, _HIGH):
                if rows.entries.log_mass - log_x < -10 and _unpin(rows, pair, mode, log_x, multiplier, side):
                    return _share_among_free(rows, pair, mode, log_x)
            return multiplier
        for at in span(0, rows.entries.count):
            entry = rows.entries.item[at]
            (low, high), p = _bounds(rows, mode, entry), rows.p[slot, entry]
            if p > high if over > under else p < low:
                rows.side[slot, entry] = _HIGH if over > under else _LOW


@inline
def _share_within_ball(rows: SoftRows, pair: int, log_x: float) -> tuple[Wide, Wide]:
    """The common slopes of the entries that are filled, and of those that are drained."""
    free, filled, drained, slack = rows.free[pair], (0.0, 0.0), (0.0, 0.0), 0.0
    while True:
        if rows.is_tight[pair] and free < 1:
            filled = _share_within(rows, pair, _FILL, log_x)
            drained = _share_within(rows, pair, _DRAIN, log_x)
            if slack or excess(filled, drained) <= 0:
                break
            slack = ROW_ROUNDING  # the slopes say that the ball does not bind, and outweigh the last bit of a sum
        filled = drained = _share_within(rows, pair, _OPEN, log_x)
        moved = 0.0
        for entry in entries_of(rows.network, pair):
            moved += max(rows.p[0, entry] - rows.upper[entry], 0.0)
        rows.is_tight[pair] = moved > free + slack and free < 1
        if not rows.is_tight[pair]:
            break
    return filled, drained


@kernel
def _solve_row(rows: SoftRows, pair: int, log_x: float) -> bool:
    network, own = rows.network, entries_of(rows.network, pair)
    if rows.free[pair] > 0:
        filled, base = _share_within_ball(rows, pair, log_x)
    else:
        rows.is_tight[pair] = False
        filled = base = _share_within(rows, pair, _BOX, log_x)
    if base[0] != base[0] or filled[0] != filled[0]:
        return False
    if not abs(base[0]) < np.inf or (rows.entries.count == 0 and not rows.is_tight[pair]):
        # No entry is free, so any score can be the base.
        first, end = network.row_start[pair], network.row_start[pair + 1]
        base = _score(rows, first + np.argmax(rows.p[0, first:end]))
    cost, whole_bend, mean_bend_decay = base, 0.0, 0.0
    for entry in own:
        slot = int(rows.is_tight[pair] and rows.side[0, entry] != _FREE)
        network.probability[entry] = network.marginal[entry] = p = rows.p[slot, entry]
        rows.log_probability[entry], network.inverse_bend[entry] = rows.log_p[slot, entry], 0.0
        if p > 0:
            slope, bend, bend_decay = derivatives(rows.pieces, TRANSITIONS, pair, log_x + rows.log_p[slot, entry])
            mean_bend_decay += p * bend_decay
            if rows.side[slot, entry] == _FREE:
                network.inverse_bend[entry] = (1 - 2 * slot) / bend
            else:
                dearer = accrued(accrued(_score(rows, entry), (-base[0], -base[1])), (slope, 0.0))
                cost, whole_bend = accrued(cost, times(dearer, p)), whole_bend + p * bend
    for side in range(1 + rows.is_tight[pair]):
        sign, mass, softness = 1.0 - 2 * side, 0.0, 0.0
        for entry in own:
            if network.inverse_bend[entry] * sign > 0:
                mass += network.probability[entry]
                softness += network.probability[entry] * network.inverse_bend[entry] * sign
        if softness > 0:
            whole_bend += mass * (mass / softness)
            for entry in own:
                if network.inverse_bend[entry] * sign > 0:
                    network.marginal[entry] *= network.inverse_bend[entry] * sign * (mass / softness)
    if rows.is_tight[pair] and abs(filled[0]) < np.inf:
        cost = accrued(cost, _cost_of_filling(rows, pair, minus(filled, base)))
    if rows.is_tight[pair]:  # all entries share the rounding of the centre's sum, since the base may be a light one
        cost = accrued(cost, (excess(cost, base) * _shortfall_of_centre(rows, pair), 0.0))
    rows.bend, rows.bend_decay = whole_bend, min(mean_bend_decay, whole_bend)
    set_cost(rows, pair, cost)
    return abs(cost[0]) < np.inf


@inline
def _shortfall_of_centre(rows: SoftRows, pair: int) -> float:
    left = (1.0, 0.0)
    for entry in entries_of(rows.network, pair):
        left = accrued(left, (-rows.upper[entry], 0.0))
    return left[0] + left[1]


@inline
def _cost_of_filling(rows: SoftRows, pair: int, dearer: Wide) -> Wide:
    """From the data alone, so that no rounding in the shares multiplies a large difference of slopes."""
    cost = times(dearer, rows.free[pair])
    for entry in entries_of(rows.network, pair):
        if rows.side[0, entry] == _FREE:
            cost = accrued(cost, times(dearer, rows.upper[entry]))
    return cost
