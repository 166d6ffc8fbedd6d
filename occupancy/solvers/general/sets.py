"""Rows that are chosen from a set: a box, or an L1 ball."""

from typing import NamedTuple

import numpy as np

from occupancy.jit import Indices, Vector, kernel
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem
from occupancy.solvers.general.network import Network, entries_of
from occupancy.solvers.general.rows import Rows, add_inflows, layer_pairs
from occupancy.solvers.own_model import bounds_of


class Listing(NamedTuple):
    """The transitions that the engines keep, with the set as `bounds_of` gives it.

    All the mass that a layer's balls move goes to its best states, which tie in value. So in a `compact` listing a
    ball has its centre's entries, and ahead of them a single one that stands for those states.
    """

    pair: Indices
    successor: Indices
    lower: Vector
    upper: Vector
    free: Vector
    is_compact: bool = False


def listing_of(problem: Problem) -> Listing:
    """A compact one if that is much shorter, and otherwise the polytope's `entries`."""
    polytope, model = problem.polytope, problem.polytope.model
    if isinstance(model, L1Set) and model.has_short_rows and not problem.is_on_transitions:
        free, (pair, successor, _, centre) = model.radius.ravel() / 2, Polytope(model.centre).entries
        balls, offsets = np.flatnonzero(free), polytope.layout.offsets
        at, ahead = np.searchsorted(pair, balls), np.searchsorted(offsets, balls // polytope.shape[1], "right")
        pair, centre = np.insert(pair, at, balls), np.insert(centre, at, 0.0)
        return Listing(pair, np.insert(successor, at, offsets[ahead]), centre * (free == 0)[pair], centre, free, True)
    return Listing(*polytope.entries[:2], *bounds_of(polytope))


class SetRows(Rows):
    """The set is as in its `Listing`."""

    lower: Vector
    upper: Vector
    free: Vector  # half a pair's radius
    is_compact: bool

    def __init__(self, network: Network, listing: Listing) -> None:
        super().__init__(network)
        self.lower, self.upper, self.free, self.is_compact = listing[2:]

    @kernel
    def centre(self, layer: int) -> None:
        network, pooled = self.network, 0.0
        for pair in layer_pairs(network, layer):
            least = most = 0.0
            for entry in entries_of(network, pair):
                least, most = least + self.lower[entry], most + self.upper[entry]
            share = max(1 - self.free[pair] / 2 - least, 0.0) / (most - least) if most > least else 0.0
            for entry in entries_of(network, pair):
                network.probability[entry] = self.lower[entry] + share * (self.upper[entry] - self.lower[entry])
            pooled += network.flow[pair] * self.free[pair] / 2
        add_inflows(network, layer)
        if pooled > 0:
            first, end = network.offsets[layer + 1], network.offsets[layer + 2]
            for state in range(first, end):
                network.mass[state] += pooled / (end - first)

    def transitions(self, polytope: Polytope, x: Vector) -> object:
        """q over the polytope's `entries`, or a function that builds it."""
        return x.repeat(np.diff(self.network.row_start)) * self.network.probability
