"""The flow system of a dense model. Its Hessian is block tridiagonal over the layers."""

import itertools

import numpy as np

from occupancy.jit import Indices, Vector, inline, kernel
from occupancy.jit.lanes import LANES, count_from, if_less, load, magnitude, repeat, splat, store
from occupancy.jit.tiles import (
    add_times,
    column_products,
    load_tile,
    repeat_each,
    store_tile,
    transposed,
    zero_tile,
)
from occupancy.mdp.dynamics import Dynamics, first_successor, row_span
from occupancy.solvers.linear.blocks import add_product, clear, invert, mirror, place, row_dots, strip_sums
from occupancy.solvers.linear.packing import Extent, Packing, extent, pair_of, repeats
from occupancy.solvers.linear.system import FlowSystem, check_factor_size


class DenseSystem(FlowSystem):
    """Eliminates the layers from first to last.

    With K the coupling of a layer to the next, and S what is left of its diagonal block, it keeps
    S^-1 and the gain S^-1 K. Explicit inverses turn each solve into products, which vectorise.

    `transitions` holds tiles with a row for each successor and a lane for each pair. The tiles of the last
    successors overlap, so that padding takes no room in the cache.
    """

    square_start: Indices
    coupling_start: Indices
    table_start: Indices  # a layer that repeats the one before it shares its transitions, which stay in cache
    transitions: Vector
    inverse: Vector
    gain: Vector
    scaled: Vector
    weighted: Vector
    coupling: Vector

    def __init__(self, packing: Packing, is_coupled: bool) -> None:
        super().__init__(packing, is_coupled)
        widths = packing.widths.tolist()
        squares = [width * width for width in widths]
        couplings = [a * b for a, b in itertools.pairwise([*widths, 0])] if packing.is_layered else squares
        n_squares, n_couplings, largest, n_actions = (sum(squares), sum(couplings), max(squares), packing.n_actions)
        check_factor_size(n_squares + n_couplings * (n_actions + 1))
        self.square_start = np.array([0, *itertools.accumulate(squares)])
        self.coupling_start = np.array([0, *itertools.accumulate(couplings)])
        self.table_start = self.coupling_start * n_actions
        blocks = {"transitions": n_couplings * n_actions, "inverse": n_squares, "gain": n_couplings}
        self.allocate(blocks | {"coupling": largest} | dict.fromkeys(("scaled", "weighted"), largest * n_actions))
        self.refactor_cost = 3 + n_squares / packing.n_slots / 5
        self.work = self.refactor_cost * (n_couplings * n_actions + 20 * packing.n_pairs)

    @kernel
    def load(self, dynamics: Dynamics) -> None:
        changed, n_actions = self.changed, self.packing.n_actions
        for layer in range(len(dynamics.first_row)):
            own = self.coupling_start[layer] * n_actions
            is_repeat = layer > 0 and repeats(self.packing, dynamics, layer)
            self.table_start[layer] = self.table_start[layer - 1] if is_repeat else own
            if is_repeat:
                continue
            if not len(changed):
                clear((self.transitions, own), self.coupling_start[layer + 1] * n_actions - own)
            for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
                if self.packing.slot_of[state] >= 0:
                    first = dynamics.first_row[layer] + (state - dynamics.offsets[layer]) * n_actions
                    for action in range(n_actions):
                        if not len(changed) or changed[first + action]:
                            _load_row(self, dynamics, layer, state, action)

    @kernel
    def expect(self, first: int, last: int, values: Vector, ahead: Vector) -> None:
        for layer in range(first, last):
            expect_layer(self, layer, extent(self.packing, layer), values, ahead)

    @kernel
    def spread(self, first: int, last: int, flow: Vector, inflow: Vector) -> None:
        for layer in range(first, last):
            spread_layer(self, layer, extent(self.packing, layer), flow, inflow)

    @kernel
    def factorise(self, weight: Vector, scale: Vector) -> None:
        n_actions, inverse, coupling = self.packing.n_actions, self.inverse, self.coupling
        clear((inverse, 0), self.square_start[1])
        for layer in range(len(self.square_start) - 1):
            (_, width, _, next_width), count = extent(self.packing, layer), self.packing.counts[layer]
            block, next_block = (inverse, self.square_start[layer]), (inverse, self.square_start[layer + 1])
            complete_block(block, width)
            invert(block, width, count)
            if next_width == 0:
                break
            scale_rows(self, layer, scale)
            weigh_rows(self, layer, weight, scale)
            clear(next_block, next_width * next_width)
            depths = (count * n_actions, width * n_actions)
            add_product(next_block, (self.scaled, 0), (self.weighted, 0), depths, next_width, next_width, True)
            gain = (self.gain, self.coupling_start[layer])
            clear(gain, width * next_width)
            add_product(gain, block, (coupling, 0), (count, width), width, next_width, False)
            for at in range(0, width * next_width, LANES):
                store(coupling, at, 0.0 - load(coupling, at))
            add_product(next_block, (coupling, 0), gain, (count, width), next_width, next_width, True)

    @kernel
    def solve(self, vector: Vector) -> None:
        horizon, own, counts = len(self.square_start) - 1, self.coupling, self.packing.counts
        for layer in range(horizon - 1):
            start, width, _, next_width = extent(self.packing, layer)
            for column in range(0, next_width, LANES):
                strip, at = (self.gain, self.coupling_start[layer] + column * width), start + width + column
                store(vector, at, load(vector, at) + strip_sums(strip, counts[layer], (vector, start)))
        for layer in range(horizon - 1, -1, -1):
            start, width, _, next_width = extent(self.packing, layer)
            for row in range(0, width, LANES):
                strip = (self.inverse, self.square_start[layer] + row * width)
                store(own, row, strip_sums(strip, counts[layer], (vector, start)))
            for row in range(0, width, LANES):
                rows = (self.gain, self.coupling_start[layer] + row * LANES)
                ahead = row_dots(rows, width * LANES, next_width, (vector, start + width))
                store(vector, start + row, load(own, row) + ahead)


@inline
def _tiles_into(system: DenseSystem, layer: int, span: Extent, successor: int) -> tuple[int, int]:
    """Where the tiles start whose first row is this successor's, and how many rows of each are their own."""
    first = system.table_start[layer] + successor * span[1] * system.packing.n_actions
    if span[3] == LANES:
        return first, LANES
    return first, min(system.packing.counts[layer + system.packing.is_layered] - successor, LANES)


@inline
def expect_layer(system: DenseSystem, layer: int, span: Extent, values: Vector, ahead: Vector) -> None:
    """`expect` for one layer."""
    (start, width, next_start, next_width), n_actions, transitions = span, system.packing.n_actions, system.transitions
    if next_width == 0:
        clear((ahead, start * n_actions), width * n_actions)
    for successor in range(0, next_width, LANES):
        (at, rows) = _tiles_into(system, layer, span, successor)
        factors = repeat_each(values, next_start + successor)
        for pair in range(start * n_actions, (start + width) * n_actions, LANES):
            sums = column_products(load_tile(transitions, at), factors)
            store(ahead, pair, load(ahead, pair) + sums if successor else sums)
            at += rows * LANES


@inline
def spread_layer(system: DenseSystem, layer: int, span: Extent, flow: Vector, inflow: Vector) -> None:
    """`spread` for one layer."""
    (start, width, next_start, next_width), n_actions = span, system.packing.n_actions
    for successor in range(0, next_width, LANES):
        (at, rows), slot = _tiles_into(system, layer, span, successor), next_start + successor
        sums = row_dots((system.transitions, at), rows * LANES, width * n_actions, (flow, start * n_actions))
        store(inflow, slot, load(inflow, slot) + (sums if rows == LANES else if_less(count_from(0), rows, sums, 0.0)))


@inline
def complete_block(block: tuple[Vector, int], width: int) -> None:
    """Mirror the lower triangle of a diagonal block, and add the states' own terms."""
    mirror(block, width)
    for row in range(width):
        at, distance = block[1] + place(row, row & -LANES, width), magnitude(count_from(-(row & LANES - 1)))
        store(block[0], at, load(block[0], at) + if_less(distance, 0.5, 1.0, 0.0))


@inline
def scale_rows(system: DenseSystem, layer: int, scale: Vector) -> None:
    """scaled = P D for one layer, with a row for each action of each kept state."""
    span, n_actions, count = extent(system.packing, layer), system.packing.n_actions, system.packing.counts[layer]
    _, width, next_start, next_width = span
    for column in range(0, next_width, LANES):
        (at, rows), next_scale = _tiles_into(system, layer, span, column), load(scale, next_start + column)
        for action in range(n_actions):
            for row in range(action * count, action * count + width, LANES):
                tile = add_times(zero_tile(), transposed(load_tile(system.transitions, at)), next_scale)
                store_tile(system.scaled, place(row, column, width * n_actions), tile)
                at += rows * LANES


@inline
def weigh_rows(system: DenseSystem, layer: int, weight: Vector, scale: Vector) -> None:
    """weighted = W times `scaled`, and coupling = D times its sums over the actions."""
    packing, scaled = system.packing, system.scaled
    (start, width, _, next_width), n_actions, count = extent(packing, layer), packing.n_actions, packing.counts[layer]
    for column in range(0, next_width, LANES):
        for row in range(width):
            first, own = place(row, column, width * n_actions), start * n_actions + row
            combined = along = across = splat(0.0)
            for action in range(n_actions if row < count and system.is_coupled else 0):
                entries, pair = load(scaled, first + action * count * LANES), packing.n_pairs + own + action * width
                along += entries * repeat(weight, pair)
                across += entries * repeat(weight, packing.n_pairs + pair)
            for action in range(n_actions if row < count else 0):
                at, pair = first + action * count * LANES, own + action * width
                entries = load(scaled, at) * repeat(weight, pair)
                if system.is_coupled:
                    entries += along * repeat(weight, packing.n_pairs + pair)
                    entries -= across * repeat(weight, 2 * packing.n_pairs + pair)
                store(system.weighted, at, entries)
                combined += entries
            store(system.coupling, place(row, column, width), combined * repeat(scale, start + row))


@inline
def _load_row(system: DenseSystem, dynamics: Dynamics, layer: int, state: int, action: int) -> None:
    """Copy one pair's probabilities into the system's blocks."""
    packing, span, slots = system.packing, extent(system.packing, layer), system.packing.slot_of
    pair, successors = pair_of(packing, state, action) - span[0] * packing.n_actions, first_successor(dynamics, layer)
    begin, end = row_span(dynamics, layer, state, action)
    for entry in range(np.uint64(begin), np.uint64(end)):
        successor = slots[np.uint64(successors + dynamics.successor[entry])] - span[2]
        if successor >= 0:
            at, rows = _tiles_into(system, layer, span, successor & -LANES)
            at += place(successor & LANES - 1, pair, rows)
            system.transitions[np.uint64(at)] = system.discount * dynamics.probability[entry]
