"""A sparse model's transitions in the solver's order, and the products with them."""

import numpy as np

from occupancy.jit import Flags, Indices, Links, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, fma, if_less, load, load_where, repeat, splat, store, total
from occupancy.mdp.dynamics import Dynamics, count_entries, first_successor, row_span
from occupancy.solvers.linear.packing import Packing, extent, pair_of, repeats
from occupancy.solvers.linear.slices import Slices, multiply_rows
from occupancy.solvers.linear.system import FlowSystem

# Each entry's pair and its successor's slot, the same from the start of their layers, and the entries into each slot.
_Links = tuple[Links, Links, Links, Links, Links]


class SparseRows(FlowSystem):
    """P by pairs and by successors. A layer that repeats the one before it shares its rows, which stay in cache.

    A hub is a state that many pairs lead to, such as the end of a game. In the slices each of those pairs would
    need a term of its own, so the hub's probabilities are kept apart, as a dense column.
    """

    original: Indices  # for each layer but the last, the first one like it
    leaving: Slices  # columns count from the start of their layer
    entering: Slices
    hub: Indices  # for each original layer, its hub's place in the layer that it leads to, or -1
    into_hub: Vector  # for each pair of those layers

    def __init__(self, packing: Packing, is_coupled: bool, dynamics: Dynamics) -> None:
        super().__init__(packing, is_coupled)
        self.original, self.listed = np.arange(len(dynamics.first_row)), packing.slot_of >= 0
        self.n_entries = count_entries(dynamics, self.listed)
        _drop_repeats(self, dynamics, self.listed)

    def load(self, dynamics: Dynamics) -> None:
        packing, widest = self.packing, int(self.packing.widths.max())
        size, counts = count_entries(dynamics, self.listed), np.zeros(packing.n_slots, np.uint32)
        links, probabilities = np.empty((4, size), np.uint32), np.empty(size)
        self.hub = np.empty_like(self.original)
        self.into_hub = aligned(packing.layer_start[self.original.max(initial=0) + 1] * packing.n_actions)
        size = _list_entries(
            self, dynamics, self.listed, (links[0], links[1], links[2], links[3], counts), probabilities
        )
        (pairs, slots, own_pairs, own_slots), probabilities = links[:, :size], probabilities[:size]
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
    following, like = values[starts[layer + system.packing.is_layered] :], system.original[layer]
    first, hub = starts[like] * n_actions, system.hub[like]
    multiply_rows(system.leaving, first, following, ahead[:count], False)
    for pair in range(0, count if hub >= 0 else 0, LANES):
        shares, others = load(system.into_hub, first + pair), load(ahead, pair)
        store(ahead, pair, if_less(0.0, shares, fma(shares, repeat(following, hub), others), others))


@inline
def spread_layer(system: SparseRows, layer: int, flow: Vector, inflow: Vector) -> None:
    """`spread` for one layer, whose pairs start `flow`."""
    if layer == len(system.original):
        return
    starts, n_actions, like = system.packing.layer_start, system.packing.n_actions, system.original[layer]
    (_, width, first, next_width), hub = extent(system.packing, layer), system.hub[like]
    following = inflow[first : first + next_width]
    multiply_rows(system.entering, starts[like + system.packing.is_layered], flow, following, True)
    if hub >= 0:
        sums = splat(0.0)
        for pair in range(0, width * n_actions, LANES):
            shares = load(system.into_hub, starts[like] * n_actions + pair)
            sums = fma(shares, load_where(flow, pair, shares), sums)
        following[hub] += total(sums)


@kernel
def _drop_repeats(system: SparseRows, dynamics: Dynamics, listed: Flags) -> None:
    for layer in range(1, len(system.original)):
        if repeats(system.packing, dynamics, layer):
            system.original[layer] = system.original[layer - 1]
            listed[dynamics.offsets[layer] : dynamics.offsets[layer + 1]] = False


@kernel
def _list_entries(system: SparseRows, dynamics: Dynamics, listed: Flags, links: _Links, probabilities: Vector) -> int:
    """List the steps from a listed state to a kept one, but for those into hubs. Returns their number."""
    packing, (pairs, slots, own_pairs, own_slots, counts), n_kept = system.packing, links, 0
    for layer in range(len(dynamics.first_row)):
        (start, width, next_start, _), first, at = extent(packing, layer), n_kept, n_kept
        hub = next_start
        for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
            for action in range(packing.n_actions if listed[state] else 0):
                begin, end = row_span(dynamics, layer, state, action)
                for entry in range(begin, end):
                    slot = packing.slot_of[first_successor(dynamics, layer) + dynamics.successor[entry]]
                    if slot >= 0:
                        pairs[at], slots[at] = pair_of(packing, state, action), slot
                        probabilities[at], at = dynamics.probability[entry] * system.discount, at + 1
                        counts[slot] += 1
                        hub = slot if counts[slot] > counts[hub] else hub
        pays = at > first and counts[hub] * LANES > width * packing.n_actions  # its column is shorter than its terms
        system.hub[layer] = hub - next_start if pays else -1
        for entry in range(first, at):
            pair, slot = pairs[entry], slots[entry]
            if pays and slot == hub:
                system.into_hub[pair] = probabilities[entry]
            else:
                pairs[n_kept], slots[n_kept], probabilities[n_kept] = pair, slot, probabilities[entry]
                own_pairs[n_kept], own_slots[n_kept] = pair - start * packing.n_actions, slot - next_start
                n_kept += 1
    return n_kept
