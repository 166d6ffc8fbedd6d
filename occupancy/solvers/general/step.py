"""The linear response of the whole solution: to its own errors, which is Newton's step, or to a change of loss."""

import math

import numpy as np

from occupancy.jit import Padded, Vector, inline, kernel, virtual
from occupancy.solvers.general.chains import Chain
from occupancy.solvers.general.hessian import (
    Hessian,
    add_outflows,
    add_rises,
    mean_rise,
    node_vector_size,
    react,
    row_growth,
    take_rises,
    to_nodes,
)
from occupancy.solvers.general.network import BOOST, GROUND, UNIT, Network, entries_of, matters, pairs_of
from occupancy.solvers.settings import UNDERFLOW


class Step(Padded):
    """Set the network's `cause`, and `find` leaves its effects in the network's other arrays."""

    network: Network
    gain_effect: Vector  # the change in each class's ln mass that answers a rise of its gain by 1
    reduction: float  # the share of the imbalances that an iterative solve may leave
    moves_classes: bool  # mass may move between closed classes

    def __init__(self, network: Network) -> None:
        self.network, self.gain_effect = network, np.ones(len(network.gain))

    @virtual
    def factorise(self) -> None:
        """Prepare for steps at the present point."""
        raise NotImplementedError

    @virtual
    def find(self, correction: float) -> float:
        """Returns the largest relative change of an x or a q. `correction` is 1 to remove the mismatch too, or 0."""
        raise NotImplementedError


class NewtonStep(Step):
    """By the dual Hessian. In the long run, each class's gain and total mass are a border of that."""

    hessian: Hessian
    nodes: Vector
    gain_nodes: Vector  # the rises that answer a rise of the gain by 1

    def __init__(self, network: Network, hessian: Hessian) -> None:
        super().__init__(network)
        self.hessian = hessian
        self.allocate(dict.fromkeys(("nodes", "gain_nodes"), node_vector_size(network)))

    @kernel
    def factorise(self) -> None:
        self.hessian.factorise()
        if self.network.is_long_run:
            self.network.gain_rise[:] = 1.0
            _balance(self, 0.0, 0.0, self.gain_nodes)
            _change_of_masses(self.network, self.gain_effect)

    @kernel
    def find(self, correction: float) -> float:
        network, self.network.gain_rise[:] = self.network, 0.0
        _balance(self, 1.0, correction, self.nodes)
        if network.is_long_run:
            _change_of_masses(network, network.gain_rise)
            _find_gains(self)
            for state, at in enumerate(network.node):
                if at != GROUND:
                    self.nodes[at] += network.gain_rise[network.component[state]] * self.gain_nodes[at]
            _take_effect(network, 1.0, self.nodes)
        return _size_of_step(network, correction)


@inline
def _set_advantage(network: Network, share: float) -> None:
    for state in range(len(network.live)):
        for pair in pairs_of(network, state):
            network.advantage[pair] = share * network.cause[pair] - network.gain_rise[network.component[state]]


@kernel
def _balance(step: NewtonStep, share: float, correction: float, nodes: Vector) -> None:
    """Find the rises that keep the flows in balance, under a share of `cause` and of the mismatch."""
    network = step.network
    _set_advantage(network, share)
    react(network)
    for pair in range(len(network.amount)):
        network.amount[pair] = -network.amount[pair]
    if len(network.inverse_bend):  # then a pair's added flow goes otherwise than its present one
        add_outflows(network, network.marginal)
        network.amount[:] = 0.0
    for state in range(len(network.live) if correction else 0):
        for pair in pairs_of(network, state):
            network.amount[pair] += network.flow[pair] * network.mismatch[state]
    add_outflows(network, network.probability)
    to_nodes(network, nodes)
    step.hessian.solve(nodes, step.reduction)
    _take_effect(network, share, nodes)


@kernel
def _take_effect(network: Network, share: float, nodes: Vector) -> None:
    _set_advantage(network, share)
    take_rises(network, nodes)
    add_rises(network)
    react(network)


@inline
def _change_of_masses(network: Network, out: Vector) -> None:
    out[:] = 0.0
    for state in range(len(network.live)):
        if network.live[state]:
            out[network.component[state]] += network.mass[state] / UNIT * network.mass_growth[state]


@inline
def _find_gains(step: Step) -> None:
    """Turn the classes' changes of mass into the rises of the gains that undo them: each apart, or in their sum."""
    network, changes, effects = step.network, 0.0, 0.0
    for at in range(len(network.gain_rise)):
        changes += math.exp(network.log_scale[at]) * network.gain_rise[at]
        effects += math.exp(network.log_scale[at]) * step.gain_effect[at]
        network.gain_rise[at] /= -step.gain_effect[at]
    if step.moves_classes:
        network.gain_rise[:] = -changes / effects


@kernel
def _size_of_step(network: Network, correction: float) -> float:
    """Over the entries that are within the range of floats, or that the step would bring there."""
    size = 0.0
    for state in range(len(network.live)):
        log_mass = network.log_mass[state] + network.mismatch[state] - network.log_scale[network.component[state]]
        for pair in pairs_of(network, state):
            growth = network.growth[pair] - correction * network.mismatch[state]
            log_x = log_mass + network.log_policy[pair]
            if (
                log_x > math.log(UNDERFLOW) and network.used[pair]
                if correction
                else matters(network, pair, log_x, growth)
            ):
                size = max(size, abs(growth)) if growth == growth else np.inf
                if len(network.inverse_bend):
                    means = mean_rise(network, pair, 1.0), mean_rise(network, pair, -1.0)
                    for entry in entries_of(network, pair):
                        if network.flow[pair] * network.probability[entry] > UNDERFLOW * UNIT:
                            size = max(size, abs(row_growth(network, entry, means)))
    return size


class BellmanStep(Step):
    """Under `PolicyEntropy` alone no value depends on a mass, so Newton's step is the evaluation of the policy."""

    def __init__(self, network: Network, chain: Chain) -> None:
        super().__init__(network)
        self.chain = chain

    def factorise(self) -> None:
        if self.network.is_long_run:
            self.chain.factorise(True)
            self.steps_to_anchor = self.network.live / BOOST  # in vast units, as a cycle may be left only by a restart
            self.chain.values(self.steps_to_anchor)

    def find(self, correction: float) -> float:
        network = self.network
        _mean_causes(network)
        self.chain.values(network.rise)
        if network.is_long_run:  # the gain is the mean over a walk from the anchor back to it
            with np.errstate(all="ignore"):
                network.gain_rise[:] = network.rise[network.anchor] / self.steps_to_anchor[network.anchor]
                network.rise -= network.gain_rise[network.component] * self.steps_to_anchor
                network.gain_rise /= BOOST
        turn = _turn_policy(network)
        self.chain.visits(network.mass_growth)
        return max(_add_mass_growth(network, self.gain_effect.copy()), turn)


@kernel
def _mean_causes(network: Network) -> None:
    for state in range(len(network.live)):
        network.rise[state] = 0.0
        for pair in pairs_of(network, state):
            network.rise[state] += network.policy[pair] * network.cause[pair] if network.used[pair] else 0.0


@kernel
def _turn_policy(network: Network) -> float:
    """Set `growth` to the policy's, and `mass_growth` to what that sends to each state. Returns the largest growth."""
    _set_advantage(network, 1.0)
    add_rises(network)
    network.mass_growth[:] = size = 0.0
    for state in range(len(network.live)):
        softness = mean = 0.0
        for pair in pairs_of(network, state):
            own = network.policy[pair] / network.bend[pair] if network.used[pair] else 0.0
            softness, mean = softness + own, mean + own * network.advantage[pair]
        for pair in pairs_of(network, state):
            if network.used[pair]:
                network.growth[pair] = (mean / softness - network.advantage[pair]) / network.bend[pair]
                if matters(network, pair, network.log_policy[pair], network.growth[pair]):
                    size = max(size, abs(network.growth[pair]))
                moved = network.flow[pair] * network.growth[pair] * (network.discount - network.restart)
                for entry in entries_of(network, pair):
                    if network.node[network.successor[entry]] != GROUND:
                        network.mass_growth[network.successor[entry]] += moved * network.probability[entry]
    return size


@kernel
def _add_mass_growth(network: Network, of_classes: Vector) -> float:
    for state in range(len(network.live)):
        network.mass_growth[state] = network.mass_growth[state] / network.mass[state] if network.live[state] else 0.0
    _change_of_masses(network, of_classes)
    for state in range(len(network.live)):
        network.mass_growth[state] -= of_classes[network.component[state]] if network.is_long_run else 0.0
        for pair in pairs_of(network, state):
            network.growth[pair] += network.mass_growth[state] if network.used[pair] else 0.0
    return _size_of_step(network, 0.0)
