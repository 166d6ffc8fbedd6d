"""Rows that are chosen from a set: a box, or an L1 ball."""

from occupancy.jit import Vector, kernel
from occupancy.polytope.polytope import Polytope
from occupancy.solvers.general.network import Network, entries_of
from occupancy.solvers.general.rows import Rows
from occupancy.solvers.own_model import bounds_of


class SetRows(Rows):
    """The set is as `bounds_of` gives it."""

    lower: Vector
    upper: Vector
    free: Vector  # half a pair's radius

    def __init__(self, network: Network, polytope: Polytope) -> None:
        super().__init__(network)
        self.lower, self.upper, self.free = bounds_of(polytope)

    @kernel
    def centre(self) -> None:
        network = self.network
        for pair in range(len(self.free)):
            least = most = 0.0
            for entry in entries_of(network, pair):
                least, most = least + self.lower[entry], most + self.upper[entry]
            free, count = self.free[pair] / 2, network.row_start[pair + 1] - network.row_start[pair]
            share = (1 - free - least) / (most - least) if most > least else 0.0
            for entry in entries_of(network, pair):
                room = self.upper[entry] - self.lower[entry]
                network.probability[entry] = self.lower[entry] + max(share, 0.0) * room + free / count
