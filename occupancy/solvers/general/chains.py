"""The Markov chain of the network's present policy: its expected visits, and its expected sums of losses."""

from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Indices, Links, Struct, Vector, inline, kernel
from occupancy.solvers.general.network import BOOST, GROUND, Network, entries_of, pairs_of, span
from occupancy.solvers.linear.pattern import Pattern, add_updates, find_entry
from occupancy.solvers.settings import KRYLOV_TOLERANCE, MASS_TOLERANCE, MOST_MASS

_STAYS, _CROSSES = -1, -2  # in its state, or leaves the live ones; or goes on to a later strong component


class Chain(Struct):
    """This one is layered, so one sweep solves it. All vectors are over the states, and are changed in place."""

    network: Network
    has_given_up: bool  # an iterative method did not converge

    def factorise(self, is_anchored: bool) -> None:
        """Prepare for the present policy. If it is anchored, a walk ends on entering a closed class's anchor."""

    def masses(self, vector: Vector) -> None:
        """`visits`, from positive starts, with every entry right to its last digits."""
        self.visits(vector)

    def visits(self, vector: Vector) -> None:
        """Turn what starts at each state into its expected visits."""
        _sweep_visits(self.network, vector)

    def values(self, vector: Vector) -> None:
        """Turn each state's loss into the expected sum from there on."""
        _sweep_values(self.network, vector)


@kernel
def _sweep_visits(network: Network, vector: Vector) -> None:
    for state in range(len(vector)):
        for pair in pairs_of(network, state):
            flow = vector[state] * (1 / BOOST) * network.chance[pair]
            for entry in entries_of(network, pair):
                vector[network.successor[entry]] += flow * network.probability[entry]


@kernel
def _sweep_values(network: Network, vector: Vector) -> None:
    for state in range(len(vector) - 1, -1, -1):
        for pair in pairs_of(network, state):
            for entry in entries_of(network, pair):
                vector[state] += network.policy[pair] * network.probability[entry] * vector[network.successor[entry]]


class _Cyclic(Chain):
    """The chances of the moves between live states, and of leaving them, all boosted."""

    chance: Vector
    slot: Indices  # of each entry in `chance`, or else one of `_STAYS` and `_CROSSES`
    leak: Vector  # by state


@kernel
def _list_moves(chain: _Cyclic, is_anchored: bool) -> None:
    network, chain.chance[:] = chain.network, 0.0
    for state in range(len(network.live)):
        leak = network.leak
        for pair in pairs_of(network, state):
            for entry in entries_of(network, pair) if network.used[pair] else span(0, 0):
                chance = network.chance[pair] * (network.discount - network.restart) * network.probability[entry]
                node = (network.node if is_anchored else network.home)[network.successor[entry]]
                if node == GROUND or chain.slot[entry] == _CROSSES:
                    leak += chance
                elif chain.slot[entry] >= 0:
                    chain.chance[chain.slot[entry]] += chance
        chain.leak[state] = leak


class FactoredChain(_Cyclic):
    """Elimination without subtraction (Grassmann, Taksar and Heyman): a pivot is the sum of what leaves its state.

    Real models are often nearly acyclic, so each strong component is a block with a factor of its own.
    """

    pattern: Pattern
    state_in_row: Indices
    block_start: Indices
    pivot: Vector
    line: Vector
    other_line: Vector

    def __init__(self, network: Network, pattern: Pattern, block: Indices) -> None:
        self.network, self.pattern, self.chance = network, pattern, np.zeros(2 * len(pattern.zeros()))
        self.state_in_row = np.flatnonzero(network.live)[np.argsort(pattern.place)]
        self.block_start, self.leak = np.append(0, np.bincount(block).cumsum()), np.zeros(len(network.live))
        self.allocate(dict.fromkeys(("pivot", "line", "other_line"), network.n_nodes))
        self.slot = np.full(len(network.successor), _STAYS)
        _find_slots(self, block)

    def factorise(self, is_anchored: bool) -> None:
        _list_moves(self, is_anchored)
        _eliminate(self)

    def visits(self, vector: Vector) -> None:
        _substitute_visits(self, vector)

    def values(self, vector: Vector) -> None:
        _substitute_values(self, vector)


@inline
def _halves(chain: FactoredChain) -> tuple[Vector, Vector]:
    """At the pattern's entry (i, j), the move from i to j, and the one back."""
    return chain.chance[: len(chain.chance) // 2], chain.chance[len(chain.chance) // 2 :]


@kernel
def _find_slots(chain: FactoredChain, block: Indices) -> None:
    network, pattern = chain.network, chain.pattern
    for state, home in enumerate(network.home):
        for pair in pairs_of(network, state):
            for entry in entries_of(network, pair) if network.used[pair] else span(0, 0):
                target = network.home[network.successor[entry]]
                if target != GROUND and block[target] != block[home]:
                    chain.slot[entry] = _CROSSES
                elif target != GROUND and target != home:
                    own, other = pattern.place[home], pattern.place[target]
                    at = find_entry(pattern, min(own, other), max(own, other), pattern.start[min(own, other)])
                    chain.slot[entry] = at + (other < own) * (len(chain.chance) // 2)


@kernel
def _eliminate(chain: FactoredChain) -> None:
    pattern, (onward, back), out, into = chain.pattern, _halves(chain), chain.line, chain.other_line
    for row, state in enumerate(chain.state_in_row):
        add_updates(pattern, row, back, onward, out)
        add_updates(pattern, row, onward, back, into)
        beyond, pivot = span(pattern.start[row] + 1, pattern.start[row + 1]), chain.leak[state]
        for at in beyond:
            other = pattern.column[at]
            onward[at], back[at] = onward[at] + out[other] * (1 / BOOST), back[at] + into[other] * (1 / BOOST)
            pivot, out[other], into[other] = pivot + onward[at], 0.0, 0.0
        chain.pivot[row], out[row], into[row], leak = pivot, 0.0, 0.0, chain.leak[state] * BOOST / pivot
        for at in beyond:
            onward[at] = onward[at] * BOOST / pivot
            chain.leak[chain.state_in_row[pattern.column[at]]] += back[at] * leak * (1 / BOOST)


@inline
def _cross(chain: FactoredChain, state: int, vector: Vector, is_onward: bool) -> None:
    """Pass a state's visits on to the later blocks, or take in their values."""
    network = chain.network
    for pair in pairs_of(network, state) if len(chain.block_start) > 2 else span(0, 0):
        chance = network.chance[pair] * (network.discount - network.restart)
        for entry in entries_of(network, pair):
            if chain.slot[entry] == _CROSSES:
                other = int(np.int64(network.successor[entry]))
                giver, taker = (state, other) if is_onward else (other, state)
                vector[taker] += vector[giver] * (1 / BOOST) * (chance * network.probability[entry])


@kernel
def _substitute_visits(chain: FactoredChain, vector: Vector) -> None:
    (onward, back), start, column, own = _halves(chain), chain.pattern.start, chain.pattern.column, chain.line
    for block in range(len(chain.block_start) - 1):
        for row in range(chain.block_start[block], chain.block_start[block + 1]):
            own[row] += vector[chain.state_in_row[row]]
            for at in span(start[row] + 1, start[row + 1]):
                own[column[at]] += own[row] * (1 / BOOST) * onward[at]
        for row in range(chain.block_start[block + 1] - 1, chain.block_start[block] - 1, -1):
            visits = own[row]
            for at in span(start[row] + 1, start[row + 1]):
                visits += own[column[at]] * back[at]
            vector[chain.state_in_row[row]] = visits = min(visits / chain.pivot[row] * BOOST, MOST_MASS)
            own[row] = visits * (1 / BOOST)
            _cross(chain, chain.state_in_row[row], vector, True)
    own[:] = 0.0


@kernel
def _substitute_values(chain: FactoredChain, vector: Vector) -> None:
    (onward, back), start, column, own = _halves(chain), chain.pattern.start, chain.pattern.column, chain.line
    for block in range(len(chain.block_start) - 2, -1, -1):
        for row in range(chain.block_start[block], chain.block_start[block + 1]):
            _cross(chain, chain.state_in_row[row], vector, False)
            own[row] = (own[row] + vector[chain.state_in_row[row]]) / chain.pivot[row]
            for at in span(start[row] + 1, start[row + 1]):
                own[column[at]] += own[row] * back[at]
        for row in range(chain.block_start[block + 1] - 1, chain.block_start[block] - 1, -1):
            value = own[row] * BOOST
            for at in span(start[row] + 1, start[row + 1]):
                value += own[column[at]] * (onward[at] * (1 / BOOST))
            vector[chain.state_in_row[row]] = own[row] = value
    own[:] = 0.0


class IterativeChain(_Cyclic):
    """For a model that mixes fast and whose factor would fill: Gauss-Seidel sweeps, and BiCGSTAB for signed vectors."""

    patience: int  # the most sweeps or iterations in a solve
    column_start: Indices
    origin: Links
    leaving: Vector
    started: Vector  # in each closed class
    lost: Vector
    guess: Vector

    def __init__(self, network: Network, patience: int) -> None:
        self.network, self.patience, size = network, patience, len(network.live)
        origins = np.arange(size, dtype=np.uint32).repeat(np.diff(network.row_start[:: network.n_actions]))
        order = np.argsort(network.successor, kind="stable")
        self.column_start, self.origin = np.searchsorted(network.successor[order], np.arange(size + 1)), origins[order]
        self.slot = np.where(origins == network.successor, _STAYS, np.argsort(order))
        sizes = {"chance": len(order), "leaving": size, "leak": size, "guess": size}
        self.allocate(sizes | dict.fromkeys(("started", "lost"), len(network.log_scale)))

    def factorise(self, is_anchored: bool) -> None:
        _list_moves(self, is_anchored)
        self.leaving[:] = self.leak + np.bincount(self.origin, self.chance, len(self.leak))

    def masses(self, vector: Vector) -> None:
        self.guess[:], last, rounds = np.nan_to_num(self.network.mass), np.inf, 0
        self.started[:] = np.bincount(self.network.component, vector * self.network.live)
        while rounds < self.patience:
            change, rounds = _sweep_masses(self, vector), rounds + 1
            # A contraction by change / last leaves this much. If nothing is gained, the rest is rounding.
            if change <= MASS_TOLERANCE * (1 - change / last) or last <= change < 10 * MASS_TOLERANCE:
                break
            last = change
        self.has_given_up, vector[:] = self.has_given_up or rounds == self.patience, self.guess

    def visits(self, vector: Vector) -> None:
        masses = np.where(self.network.live, self.network.mass, 1.0)  # so that light states count as much as heavy ones
        vector[:] = masses * self._solve(self._matrix().multiply(masses).multiply(1 / masses[:, None]), vector / masses)

    def values(self, vector: Vector) -> None:
        vector[:] = self._solve(self._matrix().T, vector)

    def _matrix(self) -> Any:
        entering = sparse.csr_array((self.chance, self.origin, self.column_start), (len(self.leak),) * 2)
        return (sparse.diags_array(np.where(self.network.live, self.leaving, BOOST)) - entering) / BOOST

    def _solve(self, matrix: Any, right: Vector) -> Vector:
        from scipy.sparse.linalg import bicgstab  # slow to import

        unit = np.abs(right).max() or 1.0
        with np.errstate(all="ignore"):
            found = bicgstab(matrix := sparse.csr_array(matrix), right / unit, rtol=1e-14, maxiter=self.patience)[0]
            self.has_given_up |= not np.abs(matrix @ found - right / unit).max() <= KRYLOV_TOLERANCE * abs(found).max()
            return found * unit


@kernel
def _sweep_masses(chain: IterativeChain, starts: Vector) -> float:
    """Improve `guess`, and return its largest relative change."""
    network, mass, worst, chain.lost[:] = chain.network, chain.guess, 0.0, 0.0
    for state in span(0, len(mass)):
        if network.live[state]:
            inflow = starts[state]
            for at in span(chain.column_start[state], chain.column_start[state + 1]):
                inflow += chain.chance[at] * (mass[chain.origin[at]] * (1 / BOOST))
            new = min(inflow / chain.leaving[state] * BOOST, MOST_MASS)
            worst, mass[state] = max(worst, abs(new - mass[state]) / new), new
            chain.lost[network.component[state]] += new * (1 / BOOST) * chain.leak[state]
    for state in range(len(mass)):  # the total is the slowest thing to settle, but all that starts must leave
        factor = chain.started[network.component[state]] / chain.lost[network.component[state]]
        worst, mass[state] = max(worst, abs(factor - 1)), mass[state] * factor
    return worst
