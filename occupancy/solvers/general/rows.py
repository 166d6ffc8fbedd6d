"""The rows of a polytope: what each pair's successors cost, and where its flow goes. Here, rows that are known."""

from typing import ClassVar

import numpy as np

from occupancy.jit import Indices, Struct, Table, inline, kernel, virtual
from occupancy.jit.wide import Wide, excess, minus, plus, put, times, wide_at
from occupancy.solvers.general.network import Network, Span, entries_of, span
from occupancy.solvers.settings import PLAIN_RANGE


class Rows(Struct):
    """Each row is its one distribution. Subclasses choose one from a set."""

    network: Network
    pivot: Indices  # the successor from whose value a row's others are measured
    cost: Table  # wide: the slope of a pair's loss to go
    depends_on_x: bool  # through `follow`
    bend: float  # what `follow` found
    bend_decay: float
    keeps_ties: bool  # even those that the rows cannot keep up
    carried: ClassVar[tuple[str, ...]] = ()  # the fields that one solve leaves to the next

    def __init__(self, network: Network) -> None:
        self.network, self.pivot = network, np.zeros(len(network.used), np.int64)
        self.cost = np.zeros((len(network.used), 2))
        find_pivots(self)

    @virtual
    @kernel
    def expect(self, layer: int) -> bool:
        """Set `cost` for a layer's pairs, from their successors' values. Returns whether that worked."""
        network = self.network
        for pair in layer_pairs(network, layer):
            if network.used[pair]:
                set_cost(self, pair, mean_value(self, pair))
        return True

    @virtual
    def follow(self, pair: int, log_x: float) -> bool:
        """Set a pair's `cost` at this x, with `bend` and `bend_decay`. Returns whether that worked."""
        raise NotImplementedError

    @virtual
    @kernel
    def spread(self, layer: int) -> None:
        """Add the flows of a layer's pairs to their successors' masses."""
        add_inflows(self.network, layer)

    @virtual
    @kernel
    def centre(self, layer: int) -> None:
        """`spread`, by probabilities that are well inside their sets."""
        add_inflows(self.network, layer)


@inline
def find_pivot(rows: Rows, pair: int) -> None:
    """Take the row's likeliest successor."""
    network, likeliest = rows.network, 0.0
    for entry in entries_of(network, pair):
        if network.probability[entry] > likeliest:
            likeliest, rows.pivot[pair] = network.probability[entry], network.successor[entry]


@kernel
def find_pivots(rows: Rows) -> None:
    """Of all rows."""
    for pair in range(len(rows.pivot)):
        find_pivot(rows, pair)


@inline
def layer_pairs(network: Network, layer: int) -> Span:
    """A layer's pairs."""
    return span(network.offsets[layer] * network.n_actions, network.offsets[layer + 1] * network.n_actions)


@inline
def add_inflows(network: Network, layer: int) -> None:
    """`Rows.spread`, with the probabilities as they are."""
    mass, successor, probability = network.mass, network.successor, network.probability
    for pair in layer_pairs(network, layer):
        flow = network.flow[pair]
        for entry in entries_of(network, pair):
            mass[successor[entry]] += flow * probability[entry]


@inline
def mean_value(rows: Rows, pair: int) -> Wide:
    """The mean value of a pair's successors. Measuring from one of them makes the row sum to 1 exactly."""
    network = rows.network
    if network.row_start[pair] == network.row_start[pair + 1]:
        return 0.0, 0.0
    value, successor, probability = network.value, network.successor, network.probability
    pivot, mean, size = wide_at(value, rows.pivot[pair]), 0.0, 0.0
    for entry in entries_of(network, pair):
        other = successor[entry]
        term = probability[entry] * excess((value[other, 0], value[other, 1]), pivot)
        mean, size = mean + term, size + abs(term)
    if network.is_layered and size <= PLAIN_RANGE * network.temperature[pair // network.n_actions]:
        return plus(pivot, (mean, 0.0))
    precise = pivot
    for entry in entries_of(network, pair):
        precise = plus(precise, times(minus(wide_at(value, successor[entry]), pivot), probability[entry]))
    return precise


@inline
def set_cost(rows: Rows, pair: int, ahead: Wide) -> None:
    """A pair's cost is its loss and the discounted cost of its row."""
    network = rows.network
    if not network.is_layered:
        ahead = minus(times(ahead, network.discount), times(ahead, network.restart))
    put(rows.cost, pair, plus((network.loss.flat[pair], network.loss_error.flat[pair]), ahead))
