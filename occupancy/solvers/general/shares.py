"""Sharing out a mass so that all who get some have the same slope: among a state's actions, or a row's entries."""

import math

import numpy as np

from occupancy.jit import Indices, Struct, Vector, inline, kernel, virtual
from occupancy.solvers import settings
from occupancy.solvers.general.network import span


class Shares(Struct):
    """`count` items, whose slopes rise with their shares."""

    count: int
    item: Indices
    log_share: Vector
    share: Vector
    slope: Vector
    bend: Vector  # d slope / d log_share
    bend_decay: Vector  # bend times the curve
    move: Vector
    is_linear: bool  # every curve is 0
    tolerance: float  # of the last step, which is taken without another look at the slopes
    multiplier: float  # the common slope

    def __init__(self, size: int, is_linear: bool) -> None:
        self.item, self.is_linear, self.tolerance = np.zeros(size, np.int64), is_linear, settings.RESPONSE_TOLERANCE
        self.allocate(dict.fromkeys(("log_share", "share", "slope", "bend", "bend_decay", "move"), size))

    @virtual
    def evaluate(self) -> None:
        """Set each item's slope, bend and bend_decay from the shares."""
        raise NotImplementedError


@inline
def normalise(shares: Shares) -> None:
    """Make the shares sum to 1. The logarithm of one that is nearly 1 keeps its digits."""
    log_share, share, items = shares.log_share, shares.share, span(0, shares.count)
    top, rest, at_top = -np.inf, 0.0, 0
    for at in items:
        top = max(top, log_share[at])
    for at in items:
        log_share[at] -= top
        share[at] = math.exp(log_share[at]) if log_share[at] < 0 else 1.0
        rest, at_top = (rest + share[at], at_top) if log_share[at] < 0 else (rest, at_top + 1)
    log_total, inverse = math.log1p(rest + (at_top - 1)), 1 / (rest + at_top)
    for at in items:
        log_share[at], share[at] = log_share[at] - log_total, share[at] * inverse


@inline
def _common_slope(shares: Shares) -> float:
    """The slope at which the linear moves keep the sum. It is measured from the softest item, for precision."""
    softest, most, total, mean = 0.0, -1.0, 0.0, 0.0
    for at in span(0, shares.count):
        if not (abs(shares.slope[at]) < np.inf and shares.bend[at] < np.inf):
            return np.nan
        if shares.share[at] > most * shares.bend[at]:
            softest, most = shares.slope[at], shares.share[at] / shares.bend[at]
    for at in span(0, shares.count):
        weight = shares.share[at] / shares.bend[at]
        total, mean = total + weight, mean + weight * (shares.slope[at] - softest)
    return softest + mean / total


@inline
def _move(shares: Shares, multiplier: float, is_late: bool) -> None:
    """Move each item as if its slope were a pure power, which it often is."""
    log_share, slope, bend = shares.log_share, shares.slope, shares.bend
    if shares.is_linear:
        for at in span(0, shares.count):
            multiplier = min(multiplier, slope[at] - bend[at] * log_share[at])
    for at in span(0, shares.count):
        move = (multiplier - slope[at]) / bend[at]
        if not shares.is_linear:
            curve = shares.bend_decay[at] / bend[at]
            if abs(curve * move) < 0.02:
                move *= 1 + curve * move / 2
            else:
                move = -math.log(max(1 - curve * move, 1e-12)) / curve
            move = min(max(move, log_share[at] - 30), 0.5 - log_share[at])
        if is_late and move * shares.move[at] < 0 and abs(move) > abs(shares.move[at]) / 2:
            move = -shares.move[at] / 2
        shares.move[at] = move
        log_share[at] += move


@kernel
def equalise(shares: Shares) -> bool:
    """Find the shares, starting from `log_share`. Returns False if the slopes overflow or never agree."""
    log_share, slope, bend, items = shares.log_share, shares.slope, shares.bend, span(0, shares.count)
    for rounds in range(settings.MOST_ROUNDS):
        normalise(shares)
        shares.evaluate()
        shares.multiplier = multiplier = _common_slope(shares)
        if not abs(multiplier) < np.inf:
            if shares.count == 1:
                return False
            for at in items:  # back towards even shares
                log_share[at], shares.move[at] = log_share[at] * 0.7, 0.0
            continue
        is_close = True
        for at in items:
            rounding = 2e-15 * (abs(multiplier) - 4 * log_share[at] * bend[at])
            is_close &= abs(multiplier - slope[at]) <= shares.tolerance * bend[at] + rounding
        if is_close:
            return True
        _move(shares, multiplier, rounds > 4)
    return False


@inline
def take_last_step(shares: Shares) -> None:
    """Finish what `equalise` began. The slopes stay those from before it."""
    for at in span(0, shares.count):
        move = (shares.multiplier - shares.slope[at]) / shares.bend[at]
        shares.log_share[at] += move
        shares.share[at] *= 1 + move if abs(move) < 1e-6 else math.exp(min(move, 1.0))
