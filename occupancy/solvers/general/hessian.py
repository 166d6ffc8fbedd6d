"""The dual Hessian as a product: from the values' rises to the pairs' advantages, their flows, and the imbalances."""

import numpy as np

from occupancy.jit import Const, Struct, Vector, inline, kernel, virtual
from occupancy.jit.lanes import LANES, padded
from occupancy.solvers.general.network import GROUND, Network, entries_of, pairs_of


class Hessian(Struct):
    """The product's parts. Subclasses solve with it, and find a policy's masses where the model has cycles."""

    network: Network
    is_coupled: bool  # a state's pairs do not respond one by one
    rise: Vector  # of each state's value
    advantage: Vector  # the change in each pair's
    growth: Vector  # of ln x, at the mass that the response assumes
    mass_growth: Vector
    amount: Vector
    imbalance: Vector  # of each state
    is_rough: bool  # the step is far from the solution, so it is not worth many iterations
    has_given_up: bool  # an iterative method did not converge

    def __init__(self, network: Network, is_coupled: bool) -> None:
        self.network, self.is_coupled = network, is_coupled
        on_states = dict.fromkeys(("rise", "mass_growth", "imbalance"), len(network.live))
        self.allocate(on_states | dict.fromkeys(("advantage", "growth", "amount"), len(network.used)))

    @virtual
    def factorise(self) -> None:
        """Prepare to solve at the network's present point."""
        raise NotImplementedError

    @virtual
    def solve(self, vector: Vector, reduction: float) -> None:
        """Turn the nodes' imbalances from `amount` into rises, in place, that leave at most `reduction` of them."""
        raise NotImplementedError

    @virtual
    def find_masses(self, masses: Vector, tolerance: float) -> None:
        """Turn what starts at each node into its visits under the policy. The network's masses are a guess."""
        raise NotImplementedError


def node_vector_size(network: Network) -> int:
    """The length of a vector over the nodes."""
    return padded(network.n_nodes) + LANES


@kernel
def add_rises(hessian: Hessian, nodes: Const[Vector]) -> None:
    """Set `rise` from the nodes', and add its effect to `advantage`."""
    network, rise, discount = hessian.network, hessian.rise, hessian.network.discount
    lean, successor = network.lean, network.successor
    for state in range(len(rise)):
        rise[state] = 0.0 if network.node[state] == GROUND else nodes[network.node[state]]
    for state in range(len(rise)):
        own = rise[state]
        for pair in pairs_of(network, state):
            ahead = 0.0
            for entry in entries_of(network, pair):
                ahead += lean[entry] * (rise[successor[entry]] - own)
            hessian.advantage[pair] += discount * ahead - leak_of(network, pair) * own


@inline
def leak_of(network: Network, pair: int) -> float:
    """The share of a pair's flow that reaches no state."""
    return 1 - network.discount if network.row_start[pair] < network.row_start[pair + 1] else 1.0


@kernel
def react(hessian: Hessian) -> None:
    """Set `growth` and `mass_growth` from `advantage`, and `amount` to the changes of the flows."""
    network, advantage = hessian.network, hessian.advantage
    policy, bend, elasticity, used = network.policy, network.bend, network.elasticity, network.used
    for state in range(len(network.live)):
        if not network.live[state]:
            continue
        along = softness = mean = 0.0
        for pair in pairs_of(network, state):
            along += policy[pair] * elasticity[pair] * advantage[pair]
            if hessian.is_coupled and used[pair]:
                softness += policy[pair] / bend[pair]
                mean += policy[pair] / bend[pair] * advantage[pair]
        hessian.mass_growth[state] = mass_growth = -along / network.stiffness[state]
        for pair in pairs_of(network, state):
            if used[pair]:
                growth = -advantage[pair] / bend[pair]
                if hessian.is_coupled:
                    growth = elasticity[pair] * mass_growth + (mean / softness - advantage[pair]) / bend[pair]
                hessian.growth[pair], hessian.amount[pair] = growth, growth * network.flow[pair]


@kernel
def add_outflows(hessian: Hessian, shares: Const[Vector]) -> None:
    """Add to `imbalance` what `amount` takes from each state, less what it brings there by the given `shares`."""
    network, imbalance, successor = hessian.network, hessian.imbalance, hessian.network.successor
    for state in range(np.uint64(len(imbalance))):
        leaving = 0.0
        for pair in pairs_of(network, state):
            amount = hessian.amount[pair] * network.discount
            leaving += hessian.amount[pair] * leak_of(network, pair)
            for entry in entries_of(network, pair):
                moved = amount * shares[entry] if successor[entry] != state else 0.0
                imbalance[successor[entry]] -= moved
                leaving += moved
        imbalance[state] += leaving


@inline
def mean_rise(hessian: Hessian, pair: int, sign: float) -> float:
    """Over the entries of a row that are free to move with this sign, weighted by how far they do."""
    network, softness, mean = hessian.network, 0.0, 0.0
    for entry in entries_of(network, pair):
        own = network.probability[entry] * max(network.give[entry] * sign, 0.0)
        softness, mean = softness + own, mean + own * hessian.rise[network.successor[entry]]
    return mean / softness if softness > 0 else 0.0


@inline
def row_growth(hessian: Hessian, entry: int, means: tuple[float, float]) -> float:
    """The change in an entry's ln q that `rise` causes at a fixed x."""
    give = hessian.network.give[entry]
    return abs(give) * ((means[0] if give > 0 else means[1]) - hessian.rise[hessian.network.successor[entry]])


@kernel
def to_nodes(hessian: Hessian, nodes: Vector) -> None:
    """Sum `imbalance` by nodes, and clear it."""
    nodes[:] = 0.0
    for state in range(len(hessian.imbalance)):
        if hessian.network.node[state] != GROUND:
            nodes[hessian.network.node[state]] += hessian.imbalance[state]
        hessian.imbalance[state] = 0.0


@kernel
def multiply(hessian: Hessian, nodes: Const[Vector], product: Vector) -> None:
    """product = the Hessian times `nodes`."""
    network = hessian.network
    hessian.advantage[:] = 0.0
    add_rises(hessian, nodes)
    react(hessian)
    add_outflows(hessian, network.lean)
    for pair in range(len(network.used) if len(network.give) else 0):
        means = mean_rise(hessian, pair, 1.0), mean_rise(hessian, pair, -1.0)
        for entry in entries_of(network, pair):
            moved = network.flow[pair] * network.probability[entry] * row_growth(hessian, entry, means)
            hessian.imbalance[network.successor[entry]] -= moved
    to_nodes(hessian, product)
