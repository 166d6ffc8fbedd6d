"""Filling each row's spare mass into its successors, in order or so as to meet their demands."""

import numpy as np

from occupancy.jit import Flags, Indices, Links, Struct, Vector, inline, kernel
from occupancy.solvers import settings
from occupancy.solvers.general.network import Network, Span, span

_UNSEEN, _START = -2, -1


class GreedyFill(Struct):
    """The pairs' rows, and then one for each layer that pools the mass which its L1 balls move freely.

    `filled`, `room` and `left` are shares of a row's `flow`.
    """

    row_start: Indices
    row: Links
    column: Links
    column_start: Indices
    column_entry: Links
    room: Vector
    filled: Vector
    flow: Vector
    spare: Vector
    left: Vector
    open_room: Vector  # in the members of a group that have not been served
    last: Indices  # the last state that a row fills into
    group: Indices  # for each state, where its group begins in the order
    inflow: Vector
    demand: Vector  # what is still missing of the inflow that is `wanted`
    wanted: Vector
    rank: Indices  # within its group, from the lightest
    is_marked: Flags
    queue: Indices
    taken: Indices  # in a search: the entry that a state gives up, and the one that its row fills in its place
    given: Indices
    row_seen: Indices
    searches: int
    first_pool: int  # a pool fits anywhere, so it is kept for what the rows cannot give

    def __init__(self, network: Network, has_pools: bool) -> None:
        offsets, n_states = network.offsets, len(network.live)
        pooled = np.arange(offsets[1] if has_pools else n_states, n_states)
        pool_ends = np.minimum(np.append(offsets[2:], n_states) - offsets[1], len(pooled))
        self.row_start = np.concatenate([network.row_start, network.row_start[-1] + pool_ends])
        self.column = np.concatenate([network.successor, pooled.astype(np.uint32)])
        n_rows, self.first_pool = len(self.row_start) - 1, len(network.used)
        self.row = np.arange(n_rows, dtype=np.uint32).repeat(np.diff(self.row_start))
        self.column_entry = np.argsort(self.column, kind="stable").astype(np.uint32)
        self.column_start = np.searchsorted(self.column[self.column_entry], np.arange(n_states + 1))
        sizes = dict.fromkeys(("room", "filled"), len(self.column)) | dict.fromkeys(
            ("inflow", "demand", "wanted"), n_states
        )
        self.allocate(sizes | dict.fromkeys(("flow", "spare", "left", "open_room"), n_rows))
        self.last, self.row_seen = np.zeros((2, n_rows), np.int64)
        self.group, self.queue, self.taken, self.given, self.rank = np.zeros((5, n_states), np.int64)
        self.is_marked = np.zeros(n_states, bool)


@inline
def _column(fill: GreedyFill, state: int) -> Span:
    return span(fill.column_start[state], fill.column_start[state + 1])


@inline
def _row(fill: GreedyFill, row: int) -> Span:
    return span(fill.row_start[row], fill.row_start[row + 1])


@kernel
def fill_in_order(fill: GreedyFill, order: Indices) -> None:
    """Fill in what is `left` of each row into the states in order, and set their `inflow` to what they get."""
    left, room, filled, flow, last = fill.left, fill.room, fill.filled, fill.flow, fill.last
    rows, column_entry = fill.row, fill.column_entry
    for state in order:
        inflow = 0.0
        for at in _column(fill, state):
            entry = column_entry[at]
            row = rows[entry]
            had, fits = left[row], room[entry]
            filled[entry] = share = fits if had > 0 and had > fits - settings.ROW_ROUNDING * min(fits, 1.0) else had
            left[row] = had - share if had - share > settings.ROW_ROUNDING * had else 0.0
            last[row] = state if share > 0 else last[row]
            inflow += flow[row] * share
        fill.inflow[state] = inflow


@inline
def _is_split(fill: GreedyFill, row: int, group: int) -> bool:
    """Whether the row's mass runs out in this group, so that it has a choice there."""
    return fill.flow[row] > 0 and fill.spare[row] > 0 and fill.group[fill.last[row]] == group


@inline
def _offers(fill: GreedyFill, entry: int) -> tuple[float, float, float]:
    """What a row must give, as later members have no room for it; its fair share; and the most that it can give."""
    row, room = fill.row[entry], fill.room[entry]
    left, open_room = fill.left[row], max(fill.open_room[row], room)
    most = min(left, room)
    fair = min(left * (room / open_room), most) if most > 0 else 0.0
    return min(max(left - (open_room - room), 0.0), fair), fair, most


@inline
def _take_evenly(fill: GreedyFill, state: int) -> None:
    """Take from all rows alike, between two kinds of their offers, which leaves the other states the most choice."""
    demand, must, fair, most = fill.demand[state], 0.0, 0.0, 0.0
    for at in _column(fill, state):
        entry = fill.column_entry[at]
        if fill.left[fill.row[entry]] > 0 and fill.row[entry] < fill.first_pool:
            flow, offers = fill.flow[fill.row[entry]], _offers(fill, entry)
            must, fair, most = must + flow * offers[0], fair + flow * offers[1], most + flow * offers[2]
    kind, low, high = (0, 0.0, must) if demand < must else (1, must, fair) if demand < fair else (2, fair, most)
    share = min((demand - low) / (high - low), 1.0) if high > low else 1.0
    for at in _column(fill, state):
        entry = fill.column_entry[at]
        row = fill.row[entry]
        if fill.left[row] > 0 and row < fill.first_pool and demand > 0:
            own = _offers(fill, entry)
            low, high = (0.0, own[0]) if kind == 0 else (own[0], own[1]) if kind == 1 else (own[1], own[2])
            fill.filled[entry] = high if share == 1 else min(low + share * (high - low), high)
            fill.left[row] -= fill.filled[entry]
        fill.open_room[row] -= fill.room[entry]
    fill.demand[state] = max(demand - most, 0.0)


@inline
def _swappable(fill: GreedyFill, taken: int, given: int) -> float:
    """The share that a row can move between two entries. One that is lost in the other's rounding always fits."""
    share = fill.filled[taken]
    if share < 4 * settings.ROW_ROUNDING * fill.filled[given] and fill.left[fill.row[taken]] == 0:
        return share
    return min(share, fill.room[given] - fill.filled[given])


@inline
def _search(fill: GreedyFill, members: Indices, state: int, group: int, least: float) -> int:
    """An entry with room in a row with mass left, from whose state a chain of swaps leads to `state`; or -1.

    Swaps below `least` are passed over: they are rounding errors, which paths could hand round for ever.
    """
    for member in members:
        fill.taken[member] = _UNSEEN
    fill.searches += 1
    fill.queue[0], fill.taken[state], done, count = state, _START, 0, 1
    while done < count:
        wanting = fill.queue[done]
        done += 1
        for at in _column(fill, wanting):
            entry = fill.column_entry[at]
            if fill.left[fill.row[entry]] > 0 and fill.filled[entry] < fill.room[entry]:
                return entry
        for at in _column(fill, wanting) if count < len(members) else span(0, 0):
            entry = fill.column_entry[at]
            row = fill.row[entry]
            if count < len(members) and fill.row_seen[row] != fill.searches and _is_split(fill, row, group):
                if fill.filled[entry] < fill.room[entry]:
                    fill.row_seen[row] = fill.searches
                for other in _row(fill, row):
                    holder = fill.column[other]
                    is_new = fill.group[holder] == group and fill.taken[holder] == _UNSEEN
                    if is_new and _swappable(fill, other, entry) * fill.flow[row] > least:
                        fill.taken[holder], fill.given[holder] = other, entry
                        fill.queue[count], count = holder, count + 1
    return -1


@inline
def _lower(share: float, flow: float, amount: float) -> float:
    """What is left of a share once an amount has gone. A bottleneck is emptied exactly."""
    return 0.0 if amount >= share * flow else max(share - amount / flow, 0.0)


@inline
def _raise(fill: GreedyFill, entry: int, amount: float) -> None:
    flow, room, filled = fill.flow[fill.row[entry]], fill.room[entry], fill.filled[entry]
    fill.filled[entry] = room if amount >= (room - filled) * flow else min(filled + amount / flow, room)


@kernel
def _swap_along(fill: GreedyFill, start: int, end: int, amount: float, leads_on: Indices) -> float:
    """Make the swaps on a search's path back from `start` to `end`, with as much of an amount as fits. Returns that."""
    for is_measured in (False, True):
        member = start
        while member != end:
            taken, given = fill.taken[member], fill.given[member]
            if is_measured:
                fill.filled[taken] = _lower(fill.filled[taken], fill.flow[fill.row[taken]], amount)
                _raise(fill, given, amount)
            else:
                amount = min(amount, fill.flow[fill.row[taken]] * _swappable(fill, taken, given))
            member = fill.column[leads_on[member]]
    return amount


@inline
def _augment(fill: GreedyFill, state: int, first: int) -> None:
    row = fill.row[first]
    amount = min(fill.demand[state], fill.flow[row] * min(fill.left[row], fill.room[first] - fill.filled[first]))
    amount = _swap_along(fill, fill.column[first], state, amount, fill.given)
    fill.left[row] = _lower(fill.left[row], fill.flow[row], amount)
    fill.demand[state] -= amount
    _raise(fill, first, amount)


@kernel
def meet_demands(fill: GreedyFill, members: Indices, group: int, tolerance: Vector) -> bool:
    """Fill in a group's mass anew so that each member's `inflow` is its `demand`: a maximum flow, by augmenting paths.

    Members come lightest first, and the last takes what is left, so that no rounding lands on a light one.
    If that cannot be done, it marks the members on the side of a minimum cut that wants more, and returns False.
    """
    for state in members:
        fill.is_marked[state], fill.wanted[state] = False, fill.demand[state]
        for at in _column(fill, state):
            entry = fill.column_entry[at]
            row = fill.row[entry]
            if _is_split(fill, row, group):
                fill.open_room[row] += fill.room[entry]
                fill.left[row], fill.filled[entry] = fill.left[row] + fill.filled[entry], 0.0
            else:
                fill.demand[state] -= fill.flow[row] * fill.filled[entry]
    fill.demand[members[-1]], is_met = np.inf, True
    for state in members:
        _take_evenly(fill, state)
        for _ in range(_most_paths(fill, state) if state != members[-1] else 0):
            if not fill.demand[state] > 0:
                break
            first = _search(fill, members, state, group, tolerance[state] / 100)
            if first < 0:
                for member in members if fill.demand[state] > tolerance[state] else members[:0]:
                    fill.is_marked[member], is_met = fill.is_marked[member] or fill.taken[member] != _UNSEEN, False
                break
            _augment(fill, state, first)
    _place_leftovers(fill, members)
    return is_met and _shed_surpluses(fill, members, group, tolerance)


@inline
def _most_paths(fill: GreedyFill, state: int) -> int:
    """Far more than a maximum flow takes, in case rounding hands a crumb round."""
    return 20 * (fill.column_start[state + 1] - fill.column_start[state]) + 200


@inline
def _place_leftovers(fill: GreedyFill, members: Indices) -> None:
    """Fill in what the heaviest member could not take, as far as possible into heavy ones. Sets `inflow` too."""
    for index in range(len(members) - 1, -1, -1):
        state, inflow = members[index], 0.0
        for at in _column(fill, state):
            entry = fill.column_entry[at]
            row = fill.row[entry]
            if fill.left[row] > settings.ROW_ROUNDING:
                share = min(fill.left[row], fill.room[entry] - fill.filled[entry])
                fill.left[row], fill.filled[entry] = fill.left[row] - share, fill.filled[entry] + share
            inflow += fill.flow[row] * fill.filled[entry]
        fill.inflow[state], fill.rank[state] = inflow, index
    for state in members:
        for at in _column(fill, state):
            row = fill.row[fill.column_entry[at]]
            fill.left[row] = fill.open_room[row] = 0.0


@inline
def _search_for_heavier(fill: GreedyFill, members: Indices, state: int, group: int, least: float) -> int:
    """A heavier member to which a chain of swaps leads from `state`, or -1."""
    for member in members:
        fill.taken[member] = _UNSEEN
    fill.queue[0], fill.taken[state], done, count = state, _START, 0, 1
    while done < count:
        giver, done = fill.queue[done], done + 1
        for at in _column(fill, giver):
            entry = fill.column_entry[at]
            row = fill.row[entry]
            for other in _row(fill, row) if fill.filled[entry] > 0 and _is_split(fill, row, group) else span(0, 0):
                taker = fill.column[other]
                is_new = fill.group[taker] == group and fill.taken[taker] == _UNSEEN and fill.room[other] > 0
                if is_new and _swappable(fill, entry, other) * fill.flow[row] > least:
                    fill.taken[taker], fill.given[taker] = entry, other
                    fill.queue[count], count = taker, count + 1
                    if fill.rank[taker] > fill.rank[state]:
                        return taker
    return -1


@inline
def _shed_surpluses(fill: GreedyFill, members: Indices, group: int, tolerance: Vector) -> bool:
    """Pass what a member has got too much of on to heavier ones. Marks all but those who are left with it."""
    is_met = True
    for state in members:
        fill.is_marked[state] = True
    for state in members[:-1]:
        for _ in range(_most_paths(fill, state)):
            amount = fill.inflow[state] - fill.wanted[state]
            if not amount > tolerance[state]:
                break
            taker = _search_for_heavier(fill, members, state, group, tolerance[state] / 100)
            if taker < 0:
                for member in members if amount > 10 * tolerance[state] else members[:0]:
                    fill.is_marked[member], is_met = fill.is_marked[member] and fill.taken[member] == _UNSEEN, False
                break
            fill.inflow[taker] += _swap_along(fill, taker, state, amount, fill.taken)
            fill.inflow[state] = 0.0  # summed anew, as a difference could cancel
            for at in _column(fill, state):
                fill.inflow[state] += fill.flow[fill.row[fill.column_entry[at]]] * fill.filled[fill.column_entry[at]]
    return is_met
