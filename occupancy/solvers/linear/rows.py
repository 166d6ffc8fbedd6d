"""A sparse model's transitions in the solver's order, and the products with them."""

import numpy as np

from occupancy.jit import Const, Flags, Indices, Links, Vector, inline, kernel
from occupancy.mdp.dynamics import Dynamics, count_entries, first_successor, row_span
from occupancy.solvers.linear.packing import Packing, extent, pair_of, repeats
from occupancy.solvers.linear.slices import Slices, multiply_rows
from occupancy.solvers.linear.system import FlowSystem


class SparseRows(FlowSystem):
    """P by pairs and by successors. A layer that repeats the one before it shares its rows, which stay in cache."""

    original: Indices  # for each layer but the last, the first one like it
    leaving: Slices  # columns count from the start of their layer
    entering: Slices

    def __init__(self, packing: Packing, is_coupled: bool, dynamics: Dynamics) -> None:
        super().__init__(packing, is_coupled)
        self.original, self.listed = np.arange(len(dynamics.first_row)), packing.slot_of >= 0
        self.n_entries = count_entries(dynamics, self.listed)
        _drop_repeats(self, dynamics, self.listed)

    def load(self, dynamics: Dynamics) -> None:
        packing = self.packing
        pairs, slots, probabilities = _entries(packing, dynamics, self.listed)
        probabilities *= self.discount
        own_slots, own_pairs, widest = slots, pairs, int(packing.widths.max())
        if packing.is_layered:
            first_slot = packing.layer_start[:-1].astype(np.uint32).repeat(packing.widths)
            own_slots = slots - first_slot[slots]
            own_pairs = pairs - first_slot[pairs // packing.n_actions] * np.uint32(packing.n_actions)
        self.leaving = Slices((packing.n_pairs, widest), pairs, own_slots, probabilities)
        self.entering = Slices((packing.n_slots, widest * packing.n_actions), slots, own_pairs, probabilities)

    @kernel
    def expect(self, first: int, last: int, values: Vector, ahead: Vector) -> None:
        for layer in range(first, last):
            expect_layer(self, layer, values, ahead[self.packing.layer_start[layer] * self.packing.n_actions :])

    @kernel
    def spread(self, first: int, last: int, flow: Vector, inflow: Vector) -> None:
        for layer in range(first, last):
            spread_layer(self, layer, flow[self.packing.layer_start[layer] * self.packing.n_actions :], inflow)


@inline
def expect_layer(system: SparseRows, layer: int, values: Vector, ahead: Vector) -> None:
    """`expect` for one layer, whose pairs start `ahead`."""
    starts, n_actions = system.packing.layer_start, system.packing.n_actions
    count = (starts[layer + 1] - starts[layer]) * n_actions
    if layer == len(system.original):
        ahead[:count] = 0.0
        return
    following = values[starts[layer + system.packing.is_layered] :]
    multiply_rows(system.leaving, starts[system.original[layer]] * n_actions, following, ahead[:count], False)


@inline
def spread_layer(system: SparseRows, layer: int, flow: Vector, inflow: Vector) -> None:
    """`spread` for one layer, whose pairs start `flow`."""
    if layer < len(system.original):
        _, _, first, width = extent(system.packing, layer)
        like = system.packing.layer_start[system.original[layer] + system.packing.is_layered]
        multiply_rows(system.entering, like, flow, inflow[first : first + width], True)


@kernel
def _drop_repeats(system: SparseRows, dynamics: Dynamics, listed: Flags) -> None:
    for layer in range(1, len(system.original)):
        if repeats(system.packing, dynamics, layer):
            system.original[layer] = system.original[layer - 1]
            listed[dynamics.offsets[layer] : dynamics.offsets[layer + 1]] = False


def _entries(packing: Packing, dynamics: Dynamics, listed: Flags) -> tuple[Links, Links, Vector]:
    """The packed pair, the successor's slot and the probability of each step from a listed state to a kept one."""
    count = count_entries(dynamics, listed)
    entries = np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count)
    count = _list_entries(packing, dynamics, listed, *entries)
    return entries[0][:count], entries[1][:count], entries[2][:count]


@kernel
def _list_entries(
    packing: Packing, dynamics: Dynamics, listed: Const[Flags], pairs: Links, slots: Links, probabilities: Vector
) -> int:
    offsets, at = dynamics.offsets, 0
    for layer in range(len(dynamics.first_row)):
        for state in range(offsets[layer], offsets[layer + 1]):
            for action in range(packing.n_actions if listed[state] else 0):
                begin, end = row_span(dynamics, layer, state, action)
                for entry in range(begin, end):
                    pairs[at], probabilities[at] = pair_of(packing, state, action), dynamics.probability[entry]
                    slots[at] = slot = packing.slot_of[first_successor(dynamics, layer) + dynamics.successor[entry]]
                    at += slot >= 0
    return at
