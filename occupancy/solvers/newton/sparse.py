"""The flow system of a sparse model: compressed rows, and a Cholesky factor in a fill-reducing order."""

import numpy as np
from scipy import sparse

from occupancy.jit import Indices, Links, Vector, kernel
from occupancy.mdp.dynamics import Dynamics, row_span
from occupancy.solvers.newton.cholesky import Cholesky, factorise_gram, solve_in_place
from occupancy.solvers.newton.packing import Packing, pair_of
from occupancy.solvers.newton.system import FlowSystem


class SparseRows(FlowSystem):
    """One row for each packed pair, holding the slots of its successors."""

    row_start: Indices
    successor: Links
    probability: Vector

    def __init__(self, packing: Packing, dynamics: Dynamics) -> None:
        self.packing = packing
        self.row_start = np.zeros(packing.n_pairs + 1, np.int64)
        _copy_rows(self, dynamics, True)
        np.cumsum(self.row_start, out=self.row_start)
        self.successor = np.empty(self.row_start[-1], np.uint32)
        self.probability = np.empty(self.row_start[-1])
        _copy_rows(self, dynamics, False)

    @kernel
    def expect(self, first: int, last: int, values: Vector, ahead: Vector) -> None:
        starts, n_actions = self.packing.layer_start, self.packing.n_actions
        row_start, successor, probability = self.row_start, self.successor, self.probability
        for pair in range(starts[first] * n_actions, starts[last] * n_actions):
            mean = 0.0
            for entry in range(np.uint64(row_start[pair]), np.uint64(row_start[pair + 1])):
                mean += probability[entry] * values[successor[entry]]
            ahead[pair] = mean

    @kernel
    def spread(self, first: int, last: int, flow: Vector, inflow: Vector) -> None:
        starts, n_actions = self.packing.layer_start, self.packing.n_actions
        row_start, successor, probability = self.row_start, self.successor, self.probability
        for pair in range(starts[first] * n_actions, starts[last] * n_actions):
            mass = flow[pair]
            for entry in range(np.uint64(row_start[pair]), np.uint64(row_start[pair + 1])):
                inflow[successor[entry]] += probability[entry] * mass


class SparseSystem(SparseRows):
    """Solves with a sparse Cholesky factor."""

    factor: Cholesky

    def __init__(self, packing: Packing, dynamics: Dynamics) -> None:
        super().__init__(packing, dynamics)
        shape = (packing.n_pairs, packing.n_slots)
        pairs = packing.first_pair[:, None] + packing.stride[:, None] * np.arange(packing.n_actions)
        own = (np.ones(pairs.size), pairs.ravel(), np.arange(0, pairs.size + 1, packing.n_actions))
        entering = sparse.csr_array((self.probability, self.successor, self.row_start), shape)
        self.factor = Cholesky(sparse.csc_array(own, shape).tocsr() - entering)
        passes = 2 * (len(self.successor) + len(self.factor.entry)) + 4 * packing.n_pairs
        self.refactor_cost = 3 + self.factor.work / passes / 4
        self.work = self.refactor_cost * passes

    @kernel
    def factorise(self, weight: Vector, scale: Vector) -> None:
        factorise_gram(self.factor, weight, scale)

    @kernel
    def solve(self, vector: Vector) -> None:
        solve_in_place(self.factor, vector)


@kernel
def _copy_rows(system: SparseRows, dynamics: Dynamics, count_only: bool) -> None:
    packing, offsets = system.packing, dynamics.offsets
    for layer in range(len(offsets) - 2):
        for state in range(offsets[layer], offsets[layer + 1]):
            if packing.slot_of[state] < 0:
                continue
            for action in range(packing.n_actions):
                pair = pair_of(packing, state, action)
                begin, end = row_span(dynamics, layer, state, action)
                if count_only:
                    system.row_start[pair + 1] = end - begin
                    continue
                for entry in range(begin, end):
                    at = system.row_start[pair] + entry - begin
                    system.successor[at] = packing.slot_of[offsets[layer + 1] + dynamics.successor[entry]]
                    system.probability[at] = dynamics.probability[entry]
