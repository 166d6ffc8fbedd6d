"""A decision problem as policy iteration sees it, and the Markov chain of one of its policies."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Const, Flags, Indices, Links, Mask, Struct, Table, Vector, kernel
from occupancy.mdp.inputs import Rows
from occupancy.mdp.stationary import StationaryMDP

# Every step ends with at least this probability. A policy met on the way may take 8 ** 6000 steps to leave a
# stretch of RiverSwim; with the leak its values still fit in a float, and still show how to improve it.
LEAST_LEAK = 1e-200
LONGEST_TIME = 1e180  # up to here the leak changes no digit
WORK_IN_A_CALL = 30_000_000  # entries that a kernel reads; Python sees Ctrl-C only between two calls


class Choices(Struct):
    """Pairs `first_pair[s]` up to `first_pair[s + 1]` belong to state s. One whose loss is inf is not allowed.

    A policy is an array of pairs, with -1 at a state whose value is given. Whatever a row does not send to other
    states stays, so its sum counts as exactly 1.
    """

    first_pair: Indices
    row_start: Indices
    successor: Links
    probability: Vector
    loss: Vector
    discount: float
    leak: float

    def __init__(self, first_pair: Indices, rows: Rows, loss: Vector, discount: float = 1.0) -> None:
        self.first_pair, self.loss, self.n_states = first_pair, loss, len(first_pair) - 1
        self.row_start, self.successor, self.probability = rows
        self.discount, self.leak = discount, max(1 - discount, LEAST_LEAK)

    @classmethod
    def of(cls, mdp: StationaryMDP, loss: Table, allowed: Mask, discount: float = 1.0) -> "Choices":
        """The allowed pairs of a model."""
        first_pair = np.arange(0, loss.size + 1, mdp.n_actions)
        return cls(first_pair, mdp.rows, (loss if allowed.all() else np.where(allowed, loss, np.inf)).ravel(), discount)


def pairs_of(actions: Indices, n_actions: int) -> Indices:
    """A policy as pairs, from one as actions. -1 stays."""
    return np.where(actions < 0, -1, np.arange(len(actions)) * n_actions + actions)


class Chain(Struct):
    """A policy's discounted moves to other states, and the probability `leak` that a step ends the process.

    A move to one of the `stops` counts as a leak, and those states have no moves.
    """

    start: Indices
    successor: Links
    probability: Vector
    leak: Vector
    leaving: Vector  # the leak and the moves together

    def __init__(self, choices: Choices, policy: Indices, stops: Flags) -> None:
        moving = policy[~stops]
        size = (choices.row_start[moving + 1] - choices.row_start[moving]).sum()
        self.start, (self.leak, self.leaving) = np.empty(len(policy) + 1, np.int64), np.empty((2, len(policy)))
        self.successor, self.probability = np.empty(size, np.uint32), np.empty(size)
        _select_rows(self, choices, policy, stops)
        self.successor, self.probability = self.successor[: self.start[-1]], self.probability[: self.start[-1]]

    @functools.cached_property
    def matrix(self) -> Any:
        """The moves as a sparse (S, S) array."""
        return sparse.csr_array((self.probability, self.successor, self.start), (len(self.leak),) * 2)


@kernel
def _select_rows(chain: Chain, choices: Choices, policy: Const[Indices], stops: Const[Flags]) -> None:
    count = chain.start[0] = 0
    for state in range(len(policy)):
        leak, moving = 1.0, 0.0
        if not stops[state]:
            leak = choices.leak
            for entry in range(choices.row_start[policy[state]], choices.row_start[policy[state] + 1]):
                successor, probability = choices.successor[entry], choices.discount * choices.probability[entry]
                if stops[successor]:
                    leak += probability
                elif successor != state:
                    chain.successor[count], chain.probability[count] = successor, probability
                    count, moving = count + 1, moving + probability
        chain.leak[state], chain.leaving[state], chain.start[state + 1] = leak, leak + moving, count


def closed_classes(choices: Choices, policy: Indices) -> Indices:
    """Each state's recurrent class, counted from 0, or -1 if the policy leaves it for good or stops there."""
    from scipy.sparse.csgraph import connected_components

    chain = Chain(choices, policy, policy < 0)
    count, labels = connected_components(chain.matrix, connection="strong")
    origin, is_closed = labels.repeat(np.diff(chain.start)), np.ones(count, bool)
    is_closed[origin[origin != labels[chain.successor]]] = False
    is_closed[labels[chain.leak > choices.leak]] = False
    return np.where(is_closed, np.cumsum(is_closed) - 1, -1)[labels]


def least_in_groups(values: Vector, groups: Indices) -> Indices:
    """For each group that has members, in order, the first member with the least value. -1 is no group."""
    members = np.flatnonzero(groups >= 0)
    least = np.full(groups.max() + 1, np.inf)
    np.minimum.at(least, groups[members], values[members])
    members = members[~(values[members] > least[groups[members]])]
    return members[np.unique(groups[members], return_index=True)[1]]
