"""The order in which the solver keeps states and pairs.

Each layer's states get consecutive slots, padded to whole lanes. Within a layer, pairs are stored
action by action, so that an operation across a state's actions works on several states at once.
"""

import numpy as np

from occupancy.jit import Const, Flags, Indices, Links, Padded, inline, kernel
from occupancy.jit.lanes import padded
from occupancy.mdp.dynamics import Dynamics
from occupancy.mdp.layout import Layout

Extent = tuple[int, int, int, int]  # the first slot and the width of a layer, and of the one that it leads to


class Packing(Padded):
    """Slots for the `kept` states. The pair (slot, a) is at first_pair[slot] + a * stride[slot]."""

    n_actions: int
    n_slots: int
    n_pairs: int
    layer_start: Indices
    counts: Indices  # of the states kept in each layer
    is_layered: bool  # else its one layer leads to itself
    slot_of: Indices  # -1 for a state that is not kept
    first_pair: Indices
    stride: Indices
    table_place: Links  # of each packed pair, in a flat (S, A) table; 0 for padding
    packed_place: Links  # the reverse; n_pairs for a state that is not kept

    def __init__(self, layout: Layout, kept: Flags, is_layered: bool) -> None:
        self.counts, self.is_layered = np.add.reduceat(kept, layout.offsets[:-1], dtype=np.int64), is_layered
        self.widths = widths = padded(self.counts)
        self.n_actions, self.n_slots = layout.n_actions, int(widths.sum())
        self.n_pairs = self.n_slots * self.n_actions
        self.layer_start = np.concatenate(((0,), widths.cumsum()))
        self.slot_of = np.empty(layout.n_states, np.int64)
        self.first_pair = np.empty(self.n_slots, np.int64)
        self.stride = widths.repeat(widths)
        self.table_place = np.zeros(self.n_pairs, np.uint32)
        self.packed_place = np.full(layout.available.size, self.n_pairs, np.uint32)
        _assign_slots(self, layout.offsets, kept)


@kernel
def _assign_slots(packing: Packing, offsets: Const[Indices], kept: Const[Flags]) -> None:
    for layer in range(len(offsets) - 1):
        start = packing.layer_start[layer]
        for slot in range(start, packing.layer_start[layer + 1]):
            packing.first_pair[slot] = start * packing.n_actions + slot - start
        for state in range(offsets[layer], offsets[layer + 1]):
            packing.slot_of[state] = start if kept[state] else -1
            for action in range(packing.n_actions if kept[state] else 0):
                pair = packing.first_pair[start] + action * packing.stride[start]
                place = state * packing.n_actions + action
                packing.table_place[pair], packing.packed_place[place] = place, pair
            start += kept[state]


@inline
def extent(packing: Packing, layer: int) -> Extent:
    """Where a layer and its successors lie."""
    starts, following = packing.layer_start, layer + packing.is_layered
    ahead = starts[following]
    return starts[layer], starts[layer + 1] - starts[layer], ahead, starts[min(following + 1, len(starts) - 1)] - ahead


@inline
def pair_of(packing: Packing, state: int, action: int) -> int:
    """Where a kept state's pair is stored."""
    slot = packing.slot_of[state]
    return packing.first_pair[slot] + action * packing.stride[slot]


@inline
def repeats(packing: Packing, dynamics: Dynamics, layer: int) -> bool:
    """Whether a layer has the table of the one before it, between the same kept states."""
    offsets = dynamics.offsets
    if dynamics.first_row[layer] != dynamics.first_row[layer - 1]:
        return False
    width = offsets[layer] - offsets[layer - 1]
    for state in range(offsets[layer], offsets[layer + 2]):
        if (packing.slot_of[state] < 0) != (packing.slot_of[state - width] < 0):
            return False
    return offsets[layer + 2] - offsets[layer + 1] == width
