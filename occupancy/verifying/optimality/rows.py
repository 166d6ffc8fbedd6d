"""The rows of transitions that a claim uses, and each row's answer to the values of its successors.

A number that must survive the cancellation of large losses is a sum of two floats: the rows 0 and 1 of a table.
"""

import numpy as np

from occupancy.jit import Const, Indices, Table, Vector, inline, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.jit.exact import two_sum
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.problem import Problem
from occupancy.verifying.optimality.linear import Differences

# Bounds such as 0.3 - 0.1 and 0.7 + 0.1 miss 1 by this much, and an entry of 0.1 may outlast half of a radius of 0.2 by
# as much. A claim need not put that into an entry below `_LIGHT`.
_ROUNDING_OF_SUMS, _LIGHT = 1e-15, 1e-4
# A claimed entry is put on a bound within a few roundings of it, and never moved by more than a share of its room.
ROUNDING, _MOST_SNAP = 1e-15, 1e-3
# A claimed row is on its ball's boundary if it is this near, relative and absolute.
_NEAR_BOUNDARY, _AT_BOUNDARY = 1e-7, 1e-14
# Where an entry of a row is: beyond one of its bounds, between them, or fixed.
_UNDER, _FREE, _OVER, _FIXED = -1, 0, 1, 2


class Rows(Differences):
    """The entries of all pairs. Over a set, those with the same `basic` entry may exchange probability; others have -1.

    A row is p * (1 + row_error) + p_error, which meets its constraints to twice the precision.
    """

    n_actions: int
    is_curved: bool  # the regulariser is on q, so that `step_size` is the problem's own inverse curvature
    entry_loss: Vector
    entry_slope: Vector
    values: Table
    row_error: Vector
    # The rest is set only over a confidence set.
    p_error: Vector
    lower: Vector
    upper: Vector
    centre: Vector  # of an L1 ball; in a box 0, or a row that is allowed its own sum
    movable: Vector  # for each pair, the probability that may move within its ball; negative for a box
    extra: Vector  # for each pair, what its row sums to beyond `centre`
    given: Vector  # a ball's donors give `giving` from these: `movable` from `centre`, or 0 from a claimed row
    giving: Vector
    slack_in_sums: float  # by which such a sum may be off
    origin: Vector  # a row minimises <p, cost> + sum((p - origin) ** 2 / step_size) / 2
    step_size: Vector
    basic: Indices
    cost: Table
    floor: Vector
    ceiling: Vector
    spare: Vector
    side: Indices

    def __init__(self, problem: Problem) -> None:
        polytope, (pair, self.successor, lower, upper) = problem.polytope, problem.polytope.entries
        size, n_pairs = len(pair), problem.loss.size
        self.start, self.state = np.empty(n_pairs + 1, np.int64), np.empty(n_pairs, np.int64)
        self.row_error = np.empty(n_pairs)
        self.discount, self.n_actions, self.is_curved = polytope.discount, polytope.shape[1], problem.is_on_transitions
        self.values, self.p = np.zeros((2, polytope.shape[0])), upper if polytope.is_known else upper.copy()
        call_unchecked(_index, self, pair)
        if problem.entry_loss is not None:
            self.entry_loss = problem.entry_loss
        if polytope.is_known:
            return
        is_loose, self.slack_in_sums = lower < upper, _ROUNDING_OF_SUMS
        self.lower, self.upper = lower, upper + (is_loose & (upper == 1))  # 1 never binds
        self.allocate(dict.fromkeys(("p_error", "centre", "origin", "floor", "ceiling", "spare"), size))
        self.basic, self.side, self.cost = np.full(size, -1), np.zeros(size, np.int64), np.zeros((2, size))
        self.movable, self.extra = np.full(n_pairs, -1.0), np.ones(n_pairs)
        if isinstance(polytope.model, L1Set):
            self.centre[:], self.extra[:] = polytope.model.centre_values, 0.0
            self.lower, self.upper = lower * ~is_loose, np.where(is_loose, 2.0, upper)
            self.movable[pair[is_loose]] = polytope.model.radius.ravel()[pair[is_loose]] / 2
        self.given, self.giving = self.centre.copy(), self.movable.copy()


@inline
def add(high: float, low: float, term: float) -> tuple[float, float]:
    """high + low + term, as two floats."""
    total, error = two_sum(high, term)
    return total, low + error


@inline
def entry_cost(rows: Rows, entry: int, state: int) -> tuple[float, float]:
    """What a transition costs, less the value of the state that it leaves."""
    values, successor = rows.values, np.uint64(rows.successor[entry])
    high, low = add(values[0, successor], values[1, successor] - values[1, state], -values[0, state])
    if rows.is_curved:
        high, low = add(high, low, rows.entry_loss[entry])
        high, low = add(high, low, rows.entry_slope[entry])
    return high, low


@kernel
def _short_of_one(of: Vector, begin: int, end: int) -> float:
    high, low = 1.0, 0.0
    for entry in range(np.uint64(begin), np.uint64(end)):
        high, low = add(high, low, -of[entry])
    return high + low


@kernel
def _index(rows: Rows, pair_of: Const[Indices]) -> None:
    """Set `start` and `state`, and the `row_error` that makes each row as it stands sum to 1."""
    end = rows.start[0] = 0
    for pair in range(len(rows.state)):
        begin = end
        while end < len(pair_of) and pair_of[np.uint64(end)] == pair:
            end += 1
        rows.start[pair + 1], rows.state[pair] = end, pair // rows.n_actions
        rows.row_error[pair] = _short_of_one(rows.p, begin, end) if begin < end else 0.0


@kernel
def _shortfall(rows: Rows, begin: int, end: int, extra: float, of_donors: bool) -> float:
    """extra + sum(centre - p), or that of a ball's donors alone. Equal terms cancel exactly, however light the rest."""
    high, low = extra, 0.0
    for entry in range(begin, end):
        p, centre = rows.p[entry], rows.centre[entry]
        difference, error = two_sum(rows.given[entry], -min(p, centre)) if of_donors else two_sum(centre, -p)
        high, low = add(high, low + error, difference)
    return high + low


@kernel
def _project(rows: Rows, begin: int, end: int, extra: float, of_donors: bool) -> None:
    """The best p from `floor` to `ceiling` that leaves no `_shortfall`. Sets `side`.

    Each round solves without the bounds, and fixes the entries on the side that is sure to stay outside them.
    """
    p, side, steps, cost = rows.p, rows.side, rows.step_size, rows.cost
    for entry in range(begin, end):
        p[entry], side[entry] = rows.floor[entry], _FREE if rows.floor[entry] < rows.ceiling[entry] else _FIXED
    while True:
        pivot, count, weight, mean = -1, 0, 0.0, 0.0
        for entry in range(begin, end):
            if side[entry] != _FIXED:
                p[entry], count = rows.origin[entry], count + 1
                pivot = entry if pivot < 0 or steps[entry] > steps[pivot] else pivot
        if count == 0:
            return
        for entry in range(begin, end):
            if side[entry] != _FIXED:
                weight += steps[entry] / steps[pivot]
                gap = (cost[0, entry] - cost[0, pivot]) + (cost[1, entry] - cost[1, pivot])
                mean += steps[entry] / steps[pivot] * gap
        left, n_under, n_over = _shortfall(rows, begin, end, extra, of_donors) / weight, 0, 0
        for entry in range(begin, end):
            if side[entry] != _FIXED:
                gap = (cost[0, entry] - cost[0, pivot]) + (cost[1, entry] - cost[1, pivot]) - mean / weight
                move = steps[entry] / steps[pivot] * left - steps[entry] * gap
                if count > 1:  # the move may be far too small to show in p
                    side[entry] = int(move > rows.ceiling[entry] - p[entry]) - int(move < rows.floor[entry] - p[entry])
                else:
                    side[entry] = _FREE
                p[entry] = min(max(p[entry] + move, rows.floor[entry]), rows.ceiling[entry])
                n_under, n_over = n_under + (side[entry] == _UNDER), n_over + (side[entry] == _OVER)
        if n_under + n_over == 0:
            return
        sure = _UNDER if n_over == 0 or (n_under > 0 and _shortfall(rows, begin, end, extra, of_donors) < 0) else _OVER
        for entry in range(begin, end):
            side[entry] = _FIXED if side[entry] == sure else side[entry]


@kernel
def _group(rows: Rows, begin: int, end: int) -> int:
    """Make a group of the free entries. Returns its basic one, which has the largest step size, or -1."""
    basic = -1
    for entry in range(begin, end):
        if rows.side[entry] == _FREE and (basic < 0 or rows.step_size[entry] > rows.step_size[basic]):
            basic = entry
    for entry in range(begin, end):
        if rows.side[entry] == _FREE:
            rows.basic[entry] = basic
    return basic


@kernel
def _finish(rows: Rows, pair: int, receiver: int, donor: int) -> None:
    """Set the row's errors. A ball's basic `donor` completes the mass that moves, and `receiver` the row's sum."""
    begin, end, errors = rows.start[pair], rows.start[pair + 1], rows.p_error
    last = receiver if receiver >= 0 else donor
    scale = _short_of_one(rows.p if last < 0 else rows.centre, begin, end) if last < 0 or rows.extra[pair] == 0 else 0.0
    rows.row_error[pair], errors[begin:end] = scale, 0.0
    if last >= 0:
        errors[last] = _shortfall(rows, begin, end, rows.extra[pair], False)
    if min(receiver, donor) >= 0:
        errors[donor] = _shortfall(rows, begin, end, -rows.giving[pair], True) + rows.giving[pair] * scale
        errors[receiver] -= errors[donor]


@inline
def _gained(rows: Rows, begin: int, end: int) -> float:
    gained = 0.0
    for entry in range(begin, end):
        gained += max(rows.p[entry] - rows.centre[entry], 0.0)
    return gained


@kernel
def respond(rows: Rows, pair: int) -> None:
    """Move a pair's row to its best in the set."""
    begin, end, centre, movable = rows.start[pair], rows.start[pair + 1], rows.centre, rows.movable[pair]
    for entry in range(begin, end):
        rows.cost[0, entry], rows.cost[1, entry] = two_sum(*entry_cost(rows, entry, pair // rows.n_actions))
        rows.floor[entry], rows.ceiling[entry], rows.basic[entry] = rows.lower[entry], rows.upper[entry], -1
    _project(rows, begin, end, rows.extra[pair], False)
    if movable < 0 or _gained(rows, begin, end) <= movable:
        _finish(rows, pair, -1, _group(rows, begin, end))
        return
    # On the sphere, the entries that gain and those that lose are two separate boxes.
    for entry in range(begin, end):
        rows.floor[entry], rows.ceiling[entry] = centre[entry], max(centre[entry], rows.upper[entry])
    _project(rows, begin, end, movable, False)
    receiver = _group(rows, begin, end)
    for entry in range(begin, end):
        rows.spare[entry], rows.ceiling[entry] = rows.p[entry], centre[entry]
        rows.floor[entry] = centre[entry] if rows.basic[entry] >= 0 else 0.0
    _project(rows, begin, end, -rows.giving[pair], True)
    for entry in range(begin, end):
        rows.p[entry] = rows.spare[entry] if rows.basic[entry] >= 0 else rows.p[entry]
    _finish(rows, pair, receiver, _group(rows, begin, end))


@kernel
def respond_all(rows: Rows, pairs: Indices) -> None:
    """`respond` for each of these pairs."""
    for pair in pairs:
        respond(rows, pair)


@kernel
def adopt(rows: Rows, pairs: Indices, margins: Vector) -> None:
    """Take `origin` for these pairs' rows. An entry within its margin of a bound or a kink is put on it."""
    p, side, centre = rows.p, rows.side, rows.centre
    for pair in pairs:
        begin, end, movable = rows.start[pair], rows.start[pair + 1], rows.movable[pair]
        for entry in range(begin, end):
            lower, upper, claimed = rows.lower[entry], rows.upper[entry], rows.origin[entry]
            margin = max(min(margins[entry], _MOST_SNAP * (upper - lower)), ROUNDING * claimed)
            p[entry] = lower if claimed <= lower + margin else upper if claimed >= upper - margin else claimed
            side[entry], rows.basic[entry] = _FREE if lower < p[entry] < upper else _FIXED, -1
        receiver = -1
        if movable >= 0 and _gained(rows, begin, end) >= (1 - _NEAR_BOUNDARY) * movable - _AT_BOUNDARY:
            for entry in range(begin, end):
                margin = max(min(margins[entry], _MOST_SNAP * movable), ROUNDING * p[entry])
                if abs(rows.origin[entry] - centre[entry]) <= margin:
                    p[entry] = centre[entry]
                side[entry] = _FREE if p[entry] > centre[entry] else _FIXED
            receiver = _group(rows, begin, end)
            for entry in range(begin, end):
                side[entry] = _FREE if 0 < p[entry] < centre[entry] else _FIXED
        last = _group(rows, begin, end)
        slack = rows.slack_in_sums if last < 0 or p[last] < _LIGHT else 0.0
        if movable < 0 and abs(_short_of_one(p, begin, end)) < slack:
            rows.extra[pair] = 0.0
            for entry in range(begin, end):
                centre[entry] = p[entry]
        elif receiver >= 0 and abs(_shortfall(rows, begin, end, -movable, True)) < slack:
            rows.giving[pair] = 0.0
            for entry in range(begin, end):
                rows.given[entry] = min(p[entry], centre[entry])
        _finish(rows, pair, receiver, last)
