"""GreedyFill each row's spare mass into its successors, in order or so as to meet their demands."""

import numpy as np

from occupancy.jit import Flags, Indices, Links, Struct, Vector, inline, kernel
from occupancy.solvers.general.network import Network, Span, span

_ROUNDING = 2.0**-50  # what is left of a row's mass after rounding
UNSEEN, _START = -2, -1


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
    demand: Vector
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
        sizes = {"room": len(self.column), "filled": len(self.column), "inflow": n_states, "demand": n_states}
        self.allocate(sizes | dict.fromkeys(("flow", "spare", "left", "open_room"), n_rows))
        self.last, self.row_seen = np.zeros((2, n_rows), np.int64)
        self.group, self.queue, self.taken, self.given = np.zeros((4, n_states), np.int64)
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
            filled[entry] = share = fits if had > 0 and had > fits - _ROUNDING * min(fits, 1.0) else had
            left[row] = had - share if had - share > _ROUNDING * had else 0.0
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
    if share < 4 * _ROUNDING * fill.filled[given] and fill.left[fill.row[taken]] == 0:
        return share
    return min(share, fill.room[given] - fill.filled[given])


@inline
def _search(fill: GreedyFill, members: Indices, state: int, group: int, least: float) -> int:
    """An entry with room in a row with mass left, from whose state a chain of swaps leads to `state`; or -1.

    Swaps below `least` are passed over: they are rounding errors, which paths could hand round for ever.
    """
    for member in members:
        fill.taken[member] = UNSEEN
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
                    is_new = fill.group[holder] == group and fill.taken[holder] == UNSEEN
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


@inline
def _augment(fill: GreedyFill, state: int, first: int) -> None:
    flow, filled, room, row = fill.flow, fill.filled, fill.room, fill.row[first]
    amount = min(fill.demand[state], flow[row] * min(fill.left[row], room[first] - filled[first]))
    holder = fill.column[first]
    while holder != state:
        taken, given = fill.taken[holder], fill.given[holder]
        amount = min(amount, flow[fill.row[taken]] * _swappable(fill, taken, given))
        holder = fill.column[given]
    fill.left[row] = _lower(fill.left[row], flow[row], amount)
    fill.demand[state] -= amount
    _raise(fill, first, amount)
    holder = fill.column[first]
    while holder != state:
        taken, given = fill.taken[holder], fill.given[holder]
        filled[taken] = _lower(filled[taken], flow[fill.row[taken]], amount)
        _raise(fill, given, amount)
        holder = fill.column[given]


@kernel
def meet_demands(fill: GreedyFill, members: Indices, group: int, tolerance: Vector) -> None:
    """Fill in a group's mass anew so that each member gets its `demand`: a maximum flow, by augmenting paths.

    Members come lightest first, and the last takes all that it can, so that no rounding lands on a light one.
    Marks the members that cannot all be served, whatever is taken from the others.
    """
    for state in members:
        fill.is_marked[state] = False
        for at in _column(fill, state):
            entry = fill.column_entry[at]
            row = fill.row[entry]
            if _is_split(fill, row, group):
                fill.open_room[row] += fill.room[entry]
                fill.left[row], fill.filled[entry] = fill.left[row] + fill.filled[entry], 0.0
            else:
                fill.demand[state] -= fill.flow[row] * fill.filled[entry]
    fill.demand[members[-1]] = np.inf
    for state in members:
        _take_evenly(fill, state)
        for _ in range(20 * (fill.column_start[state + 1] - fill.column_start[state]) + 200):
            if not fill.demand[state] > 0:
                break
            first = _search(fill, members, state, group, tolerance[state] / 100)
            if first < 0:
                is_short = fill.demand[state] > tolerance[state] and (state != members[-1])
                for member in members if is_short else members[:0]:
                    fill.is_marked[member] |= fill.taken[member] != UNSEEN
                break
            _augment(fill, state, first)


@kernel
def place_leftovers(fill: GreedyFill, members: Indices) -> None:
    """Fill in what the heaviest member could not take, as far as possible into heavy ones. Sets `inflow` too."""
    for index in range(len(members) - 1, -1, -1):
        state, inflow = members[index], 0.0
        for at in _column(fill, state):
            entry = fill.column_entry[at]
            row = fill.row[entry]
            if fill.left[row] > _ROUNDING:
                share = min(fill.left[row], fill.room[entry] - fill.filled[entry])
                fill.left[row], fill.filled[entry] = fill.left[row] - share, fill.filled[entry] + share
            inflow += fill.flow[row] * fill.filled[entry]
        fill.inflow[state] = inflow
    for state in members:
        for at in _column(fill, state):
            row = fill.row[fill.column_entry[at]]
            fill.left[row] = fill.open_room[row] = 0.0
