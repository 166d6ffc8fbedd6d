"""The dual Hessian as a product: from the values' rises to the pairs' advantages, their flows, and the imbalances."""

import numpy as np

from occupancy.jit import Const, Struct, Vector, inline, kernel, virtual
from occupancy.jit.lanes import LANES, padded
from occupancy.solvers.general.network import GROUND, Network, entries_of, leaked, pairs_of


class Hessian(Struct):
    """Subclasses solve with it."""

    network: Network
    is_rough: bool  # the step is far from the solution, so it is not worth many iterations
    has_given_up: bool  # an iterative method did not converge

    @virtual
    def factorise(self) -> None:
        """Prepare to solve at the network's present point."""
        raise NotImplementedError

    @virtual
    def solve(self, vector: Vector, reduction: float) -> None:
        """Turn the nodes' imbalances from `amount` into rises, in place, that leave at most `reduction` of them."""
        raise NotImplementedError


def node_vector_size(network: Network) -> int:
    """The length of a vector over the nodes."""
    return padded(network.n_nodes) + LANES


@kernel
def take_rises(network: Network, nodes: Const[Vector]) -> None:
    """Set `rise` from the nodes'."""
    for state in range(len(network.rise)):
        network.rise[state] = 0.0 if network.node[state] == GROUND else nodes[network.node[state]]


@kernel
def add_rises(network: Network) -> None:
    """Add the effect of `rise` to `advantage`."""
    rise = network.rise
    discount = network.discount - network.restart
    marginal = network.marginal
    successor = network.successor
    for state in range(len(rise)):
        own = rise[state]
        for pair in pairs_of(network, state):
            ahead = 0.0
            for entry in entries_of(network, pair):
                ahead += marginal[entry] * (rise[successor[entry]] - own)
            network.advantage[pair] += discount * ahead - leaked(network, pair, own)


@kernel
def react(network: Network) -> None:
    """Set `growth` and `mass_growth` from `advantage`, and `amount` to the changes of the flows."""
    advantage = network.advantage
    policy, bend, elasticity, used = network.policy, network.bend, network.elasticity, network.used
    for state in range(len(network.live)):
        if not network.live[state]:
            continue
        along = softness = mean = 0.0
        for pair in pairs_of(network, state):
            along += policy[pair] * elasticity[pair] * advantage[pair]
            if network.is_coupled and used[pair]:
                softness += policy[pair] / bend[pair]
                mean += policy[pair] / bend[pair] * advantage[pair]
        network.mass_growth[state] = mass_growth = -along / network.stiffness[state]
        for pair in pairs_of(network, state):
            if used[pair]:
                growth = -advantage[pair] / bend[pair]
                if network.is_coupled:
                    growth = elasticity[pair] * mass_growth + (mean / softness - advantage[pair]) / bend[pair]
                network.growth[pair], network.amount[pair] = growth, growth * network.flow[pair]


@kernel
def add_outflows(network: Network, shares: Const[Vector]) -> None:
    """Add to `imbalance` what `amount` takes from each state, less what it brings there by the given `shares`."""
    imbalance, successor = network.imbalance, network.successor
    for state in range(np.uint64(len(imbalance))):
        leaving = 0.0
        for pair in pairs_of(network, state):
            amount = network.amount[pair] * (network.discount - network.restart)
            leaving += leaked(network, pair, network.amount[pair])
            for entry in entries_of(network, pair):
                moved = amount * shares[entry] if successor[entry] != state else 0.0
                imbalance[successor[entry]] -= moved
                leaving += moved
        imbalance[state] += leaving


@inline
def mean_rise(network: Network, pair: int, sign: float) -> float:
    """Over the entries of a row that are free to move with this sign, weighted by how far they do."""
    softness, mean = 0.0, 0.0
    for entry in entries_of(network, pair):
        own = network.probability[entry] * max(network.inverse_bend[entry] * sign, 0.0)
        softness, mean = softness + own, mean + own * network.rise[network.successor[entry]]
    return mean / softness if softness > 0 else 0.0


@inline
def row_growth(network: Network, entry: int, means: tuple[float, float]) -> float:
    """The change in an entry's ln q that `rise` causes at a fixed x."""
    inverse_bend = network.inverse_bend[entry]
    return abs(inverse_bend) * ((means[0] if inverse_bend > 0 else means[1]) - network.rise[network.successor[entry]])


@kernel
def to_nodes(network: Network, nodes: Vector) -> None:
    """Sum `imbalance` by nodes, and clear it."""
    nodes[:] = 0.0
    for state in range(len(network.imbalance)):
        if network.node[state] != GROUND:
            nodes[network.node[state]] += network.imbalance[state]
        network.imbalance[state] = 0.0


@kernel
def add_row_responses(network: Network, sign: float) -> None:
    """Add to `imbalance`, with this sign, what `rise` moves within the rows at a fixed x."""
    for pair in range(len(network.used) if len(network.inverse_bend) else 0):
        means = mean_rise(network, pair, 1.0), mean_rise(network, pair, -1.0)
        for entry in entries_of(network, pair):
            moved = network.flow[pair] * network.probability[entry] * row_growth(network, entry, means)
            network.imbalance[network.successor[entry]] -= sign * moved


@kernel
def multiply(network: Network, nodes: Const[Vector], product: Vector) -> None:
    """product = the Hessian times `nodes`."""
    network.advantage[:] = 0.0
    take_rises(network, nodes)
    add_rises(network)
    react(network)
    add_outflows(network, network.marginal)
    add_row_responses(network, 1.0)
    to_nodes(network, product)
