"""Sparse Gaussian elimination of a Markov chain's states, without a single subtraction.

A pivot is the sum of what leaves its state, as in the algorithm of Grassmann, Taksar and Heyman, and never 1 less
what stays. Every factor is therefore right to nearly all its digits, however slowly the chain mixes.
"""

import numpy as np

from occupancy.jit import Flags, Indices, Links, Struct, Vector, inline, kernel
from occupancy.planning.stationary.choices import WORK_IN_A_CALL, Chain


class Elimination(Struct):
    """Factors that solve x = b + Q x, with what Q leaves on the diagonal implied by the chain's leak.

    States are taken in passes, each of which admits a greater product of the moves into and out of a state.
    """

    # Each state's moves to the states that remain, in one pool. A row that outgrows its place moves to the end.
    begin: Indices
    length: Indices
    capacity: Indices
    successor: Links
    probability: Vector
    used: int
    # Each state's predecessors as a linked list. Once it is eliminated, `share` is what each had for it.
    first_link: Indices
    n_entering: Indices
    next_link: Indices
    predecessor: Links
    share: Vector
    n_links: int
    leak: Vector
    pivot: Vector
    is_gone: Flags
    position: Indices  # of each successor within the pivot's row, else -1
    is_present: Flags
    order: Indices  # the states that are gone, and then the others
    n_gone: int
    cursor: int
    gone_before_pass: int
    threshold: int
    work: int

    def __init__(self, chain: Chain, fill: int) -> None:
        """Make room for about `fill` entries beyond the chain's own."""
        size, links = len(chain.leak), len(chain.successor) + fill
        self.begin, self.length, self.capacity, self.first_link, self.n_entering = np.zeros((5, size), np.int64)
        self.successor, self.probability = np.empty(3 * links, np.uint32), np.empty(3 * links)
        self.next_link, self.predecessor = np.empty(links, np.int64), np.empty(links, np.uint32)
        self.share, self.leak, self.pivot = np.empty(links), chain.leak.copy(), np.empty(size)
        self.is_gone, self.is_present = np.zeros((2, size), bool)
        self.position, self.order, self.threshold = np.full(size, -1), np.arange(size), 1
        _load(self, chain)

    def finish(self, most_work: int) -> bool:
        """Eliminate all the states. False if that takes more room or more work than allowed."""
        while self.n_gone < len(self.order):
            if self.work >= most_work or not _advance(self, min(most_work, self.work + WORK_IN_A_CALL)):
                return False
        return True

    def solve(self, right: Vector) -> Vector:
        """The expected sum of `right` from each state on."""
        _solve(self, solution := right.copy())
        return solution

    def visits(self, starts: Vector) -> Vector:
        """The expected visits to each state, from the mass in `starts`."""
        _solve_transposed(self, solution := starts.copy())
        return solution


@inline
def _link(factors: Elimination, state: int, successor: int) -> None:
    link = factors.n_links
    factors.next_link[link], factors.predecessor[link], factors.share[link] = factors.first_link[successor], state, 0.0
    factors.first_link[successor], factors.n_links = link, link + 1
    factors.n_entering[successor] += 1


@kernel
def _load(factors: Elimination, chain: Chain) -> None:
    for state in range(len(chain.leak)):
        factors.first_link[state] = -1
    for state in range(len(chain.leak)):
        factors.begin[state] = chain.start[state]
        factors.length[state] = factors.capacity[state] = chain.start[state + 1] - chain.start[state]
        for entry in range(chain.start[state], chain.start[state + 1]):
            factors.successor[entry], factors.probability[entry] = chain.successor[entry], chain.probability[entry]
            _link(factors, state, chain.successor[entry])
    factors.used = len(chain.successor)


@inline
def _bypass(factors: Elimination, state: int, gone: int, link: int) -> bool:
    """Replace the move from `state` to `gone` by the moves that follow it. False if there is no room."""
    successor, probability, position = factors.successor, factors.probability, factors.position
    begin = factors.begin[state]
    length = factors.length[state] - 1
    source = factors.begin[gone]
    count = factors.length[gone]
    at = begin
    while successor[at] != gone:
        at += 1
    share = factors.share[link] = probability[at]
    successor[at], probability[at] = successor[begin + length], probability[begin + length]
    factors.leak[state] += share * factors.leak[gone]
    missing = count
    if position[state] >= 0:  # a way back to the state itself only prolongs the stay
        factors.is_present[position[state]], missing = True, count - 1
    for entry in range(begin, begin + length):
        offset = position[successor[entry]]
        if offset >= 0:
            probability[entry] += share * probability[source + offset]
            factors.is_present[offset], missing = True, missing - 1
    if length + missing > factors.capacity[state]:
        factors.capacity[state] = (length + missing) * 3 // 2 + 2
        if factors.used + factors.capacity[state] > len(successor):
            return False
        for offset in range(length):
            successor[factors.used + offset] = successor[begin + offset]
            probability[factors.used + offset] = probability[begin + offset]
        begin = factors.begin[state] = factors.used
        factors.used += factors.capacity[state]
    if factors.n_links + missing > len(factors.share):
        return False
    for offset in range(count):
        if not factors.is_present[offset]:
            successor[begin + length] = successor[source + offset]
            probability[begin + length] = share * probability[source + offset]
            _link(factors, state, successor[source + offset])
            length += 1
        factors.is_present[offset] = False
    factors.length[state] = length
    factors.work += length + count
    return True


@inline
def _eliminate(factors: Elimination, gone: int) -> bool:
    begin, count, pivot = factors.begin[gone], factors.length[gone], factors.leak[gone]
    for entry in range(begin, begin + count):
        pivot += factors.probability[entry]
    factors.pivot[gone], factors.is_gone[gone] = pivot, True
    factors.leak[gone] /= pivot
    for offset in range(count):
        factors.probability[begin + offset] /= pivot
        factors.position[factors.successor[begin + offset]] = offset
        factors.n_entering[factors.successor[begin + offset]] -= 1
    link = factors.first_link[gone]
    while link >= 0:
        state = factors.predecessor[link]
        if not factors.is_gone[state] and not _bypass(factors, state, gone, link):
            return False
        link = factors.next_link[link]
    for entry in range(begin, begin + count):
        factors.position[factors.successor[entry]] = -1
    return True


@kernel
def _advance(factors: Elimination, until_work: int) -> bool:
    order = factors.order
    while factors.n_gone < len(order) and factors.work < until_work:
        if factors.cursor == len(order):
            if 16 * (factors.n_gone - factors.gone_before_pass) <= len(order) - factors.n_gone:
                factors.threshold += factors.threshold // 3 + 1
            factors.cursor = factors.gone_before_pass = factors.n_gone
        state = order[factors.cursor]
        if factors.n_entering[state] * factors.length[state] <= factors.threshold:
            if not _eliminate(factors, state):
                return False
            order[factors.cursor], order[factors.n_gone] = order[factors.n_gone], state
            factors.n_gone += 1
        factors.cursor += 1
    return True


@kernel
def _solve(factors: Elimination, x: Vector) -> None:
    for state in factors.order:
        x[state] /= factors.pivot[state]
        link = factors.first_link[state]
        while link >= 0:
            if factors.share[link] > 0:
                x[factors.predecessor[link]] += factors.share[link] * x[state]
            link = factors.next_link[link]
    for state in factors.order[::-1]:
        value = x[state]
        for entry in range(factors.begin[state], factors.begin[state] + factors.length[state]):
            value += factors.probability[entry] * x[factors.successor[entry]]
        x[state] = value


@kernel
def _solve_transposed(factors: Elimination, x: Vector) -> None:
    for state in factors.order:
        for entry in range(factors.begin[state], factors.begin[state] + factors.length[state]):
            x[factors.successor[entry]] += factors.probability[entry] * x[state]
    for state in factors.order[::-1]:
        link = factors.first_link[state]
        while link >= 0:
            x[state] += factors.share[link] * x[factors.predecessor[link]]
            link = factors.next_link[link]
        x[state] /= factors.pivot[state]
