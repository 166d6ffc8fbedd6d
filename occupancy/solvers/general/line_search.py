"""Armijo's test on the objective, in which the lightest pairs that move show beside the heaviest that do not.

Each term of the objective is a function of one number: an x, the rest of its state's mass, or that mass. Its change is
the change of that number times the slope of a chord, so that no two large terms are ever subtracted.
"""

import math

import numpy as np

from occupancy.jit import Struct, Table, Vector, inline, kernel
from occupancy.jit.wide import excess, plus, wide_at
from occupancy.solvers.general.network import BOOST, Network, matters, pairs_of
from occupancy.solvers.general.rows import Rows
from occupancy.solvers.pieces import COMPLEMENT, PAIRS, POLICY, Pieces, chord_slope
from occupancy.solvers.settings import ARMIJO, SAFE_MOVE, SETTLED_MOVE


class LineSearch(Struct):
    """Where a search starts, and Newton's step from there."""

    network: Network
    rows: Rows  # with the costs under the step's values
    pieces: Pieces
    log_mass: Vector
    log_policy: Vector
    growth: Vector  # of each x
    slope: Vector  # of the objective in each x, with the multipliers
    move: Vector  # of each ln x, in the present trial
    sums: Table  # of one state's x, new x and their difference, from each action to the last

    def __init__(self, network: Network, rows: Rows, pieces: Pieces) -> None:
        self.network, self.rows, self.pieces, self.sums = network, rows, pieces, np.zeros((network.n_actions + 1, 3))
        self.allocate(dict.fromkeys(("log_policy", "growth", "slope", "move"), len(network.used)))
        self.log_mass = np.zeros(len(network.live))


@kernel
def has_fallen(search: LineSearch, size: float, length: float) -> bool:
    """Whether the network's present point is far enough below the start, after this share of a step of this size.

    The multipliers add a constant to the objective and make it flat at the pairs that have settled, which are left out.
    """
    network, excess_change = search.network, 0.0
    moved = _measure_moves(search, length)
    if max(size * length, moved) < SAFE_MOVE or search.pieces.is_homogeneous or moved == np.inf:
        return moved < np.inf
    for state in range(len(network.live)):
        for pair in pairs_of(network, state):
            if search.move[pair] > SETTLED_MOVE:
                excess_change += _change_at(search, state, length)
                break
    return excess_change <= 0


@inline
def _measure_moves(search: LineSearch, length: float) -> float:
    """Set `move`, and return its largest."""
    network, largest = search.network, 0.0
    for state in range(len(network.live)):
        for pair in pairs_of(network, state):
            before = search.log_mass[state] + search.log_policy[pair]
            after, search.move[pair] = network.log_mass[state] + network.log_policy[pair], 0.0
            if matters(network, pair, max(before, after) - network.log_scale[network.component[state]], 0.0):
                own = max(abs(after - before), abs(length * search.growth[pair])) if after < 100 else np.inf
                search.move[pair], largest = own, max(largest, own)
    return largest


@kernel
def _change_at(search: LineSearch, state: int, length: float) -> float:
    """The change of a state's terms, less a share of what Newton's step predicts. A class counts as if of mass 1."""
    network, pieces, sums, first = search.network, search.pieces, search.sums, state * search.network.n_actions
    value = plus(wide_at(network.value, state), wide_at(network.gain, network.component[state]))
    log_unit, total = network.log_scale[network.component[state]] - math.log(BOOST), 0.0
    for action in range(network.n_actions - 1, -1, -1):
        old, new = _logs_of_x(search, state, first + action)
        x, new_x = math.exp(old - log_unit), math.exp(new - log_unit)
        for at, own in enumerate((x, new_x, new_x - x)):
            sums[action, at] = sums[action + 1, at] + own
    earlier = new_earlier = earlier_step = 0.0
    for action in range(network.n_actions):
        pair, step = first + action, earlier_step + sums[action + 1, 2]
        old, new = _logs_of_x(search, state, pair)
        x, new_x = math.exp(old - log_unit), math.exp(new - log_unit)
        if new_x != x:
            slope = excess(wide_at(search.rows.cost, pair), value) + chord_slope(pieces, PAIRS, pair, old, new)
            slope += chord_slope(pieces, POLICY, pair, old, new)  # x ln(x / mass) sums to x ln x less mass ln mass
            slope -= _chord_of_sums(pieces, POLICY, pair, sums[0, 0], sums[0, 1], log_unit)
            predicted = x * max(length * search.growth[pair], -1.0) * search.slope[pair]  # no x falls past 0
            total += (new_x - x) * slope - (ARMIJO * predicted if x else 0.0)
        if network.used[pair] and step:
            rest, new_rest = earlier + sums[action + 1, 0], new_earlier + sums[action + 1, 1]
            total += step * _chord_of_sums(pieces, COMPLEMENT, pair, rest, new_rest, log_unit)
        earlier, new_earlier, earlier_step = earlier + x, new_earlier + new_x, earlier_step + (new_x - x)
    return total


@inline
def _logs_of_x(search: LineSearch, state: int, pair: int) -> tuple[float, float]:
    """At the start and now. A pair that has settled stays where it was."""
    network = search.network
    old = search.log_mass[state] + search.log_policy[pair] if network.used[pair] else -np.inf
    return old, network.log_mass[state] + network.log_policy[pair] if search.move[pair] > SETTLED_MOVE else old


@inline
def _chord_of_sums(pieces: Pieces, target: int, pair: int, old: float, new: float, log_unit: float) -> float:
    if pieces.first[target] == pieces.first[target + 1]:
        return 0.0
    return chord_slope(pieces, target, pair, math.log(old + 1e-300) + log_unit, math.log(new + 1e-300) + log_unit)
