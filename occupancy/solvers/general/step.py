"""The linear response of the whole solution: to its own errors, which is Newton's step, or to a change of loss."""

import math

import numpy as np

from occupancy.jit import Padded, Vector, inline, kernel
from occupancy.solvers.general.hessian import (
    Hessian,
    add_outflows,
    add_rises,
    mean_rise,
    node_vector_size,
    react,
    row_growth,
    to_nodes,
)
from occupancy.solvers.general.network import GROUND, UNIT, Network, entries_of, pairs_of

_NEGLIGIBLE = 1e-300 * UNIT


class Step(Padded):
    """Set `cause` to a change in each pair's loss. `find_step` leaves its effects in the Hessian's arrays."""

    network: Network
    hessian: Hessian
    cause: Vector
    nodes: Vector
    gain_nodes: Vector  # the rises that answer a rise of the gain by 1
    gain_effect: Vector  # and the change in each class's ln mass
    gain_rise: Vector
    reduction: float

    def __init__(self, network: Network, hessian: Hessian) -> None:
        self.network, self.hessian = network, hessian
        self.allocate({"cause": len(network.used)} | dict.fromkeys(("nodes", "gain_nodes"), node_vector_size(network)))
        self.gain_effect, self.gain_rise = np.zeros(len(network.gain)), np.zeros(len(network.gain))


@kernel
def factorise(step: Step) -> None:
    """Prepare for steps at the present point. This overwrites `cause`."""
    step.hessian.factorise()
    if step.network.is_long_run:
        step.cause[:] = -1.0
        _balance(step, 0.0, step.gain_nodes)
        _change_of_masses(step, 0.0, step.gain_effect)


@kernel
def _balance(step: Step, correction: float, nodes: Vector) -> None:
    """Find the rises that keep the flows in balance, with `correction` times the mismatch to remove."""
    network, hessian = step.network, step.hessian
    for pair in range(len(step.cause)):
        hessian.advantage[pair], hessian.amount[pair] = -step.cause[pair], 0.0
    react(hessian)
    if len(network.give):  # then a pair's added flow leans otherwise than its present one
        add_outflows(hessian, network.lean)
        hessian.amount[:] = 0.0
    for state in range(len(network.live) if correction else 0):
        # In the long run the true masses were found at the anchor's assumed one, which the trickle alone can tell.
        common = network.mismatch[network.anchor[network.component[state]]] if network.is_long_run else 0.0
        for pair in pairs_of(network, state):
            hessian.amount[pair] += network.flow[pair] * (network.mismatch[state] - common)
    add_outflows(hessian, network.probability)
    to_nodes(hessian, nodes)
    hessian.solve(nodes, step.reduction)
    _take_effect(step, nodes, False)


@kernel
def _take_effect(step: Step, nodes: Vector, with_gains: bool) -> None:
    for state in range(len(step.network.live)):
        gain_rise = step.gain_rise[step.network.component[state]] if with_gains else 0.0
        for pair in pairs_of(step.network, state):
            step.hessian.advantage[pair] = step.cause[pair] - gain_rise
    add_rises(step.hessian, nodes)
    react(step.hessian)


@inline
def _change_of_masses(step: Step, correction: float, out: Vector) -> None:
    network = step.network
    out[:] = 0.0
    for state in range(len(network.live)):
        if network.live[state]:
            growth = step.hessian.mass_growth[state] - correction * network.mismatch[state]
            out[network.component[state]] += network.mass[state] / UNIT * growth


@inline
def _share_gains(step: Step) -> None:
    """Add to the classes' gains what makes their rises equal, and so moves mass between them."""
    network, weights, mean = step.network, 0.0, 0.0
    for at in range(len(step.gain_rise)):
        weight = math.exp(network.log_scale[at]) * step.gain_effect[at]
        weights, mean = weights + weight, mean + weight * step.gain_rise[at]
    step.gain_rise[:] = mean / weights


@kernel
def find_step(step: Step, correction: float) -> float:
    """Returns the largest relative change of an x or a q. `correction` is 1 to remove the mismatch too, or 0."""
    network, hessian = step.network, step.hessian
    _balance(step, correction, step.nodes)
    if network.is_long_run:
        _change_of_masses(step, correction, step.gain_rise)
        for index in range(len(step.gain_rise)):
            step.gain_rise[index] /= -step.gain_effect[index]
        if not correction:
            _share_gains(step)
        for state in range(len(network.live)):
            at = network.node[state]
            if at != GROUND:
                step.nodes[at] += step.gain_rise[network.component[state]] * step.gain_nodes[at]
        _take_effect(step, step.nodes, True)
    size = 0.0
    for state in range(len(network.live)):
        for pair in pairs_of(network, state):
            if network.flow[pair] > _NEGLIGIBLE:
                growth = hessian.growth[pair] - correction * network.mismatch[state]
                size = max(size, abs(growth)) if growth == growth else np.inf
                if len(network.give):
                    means = mean_rise(hessian, pair, 1.0), mean_rise(hessian, pair, -1.0)
                    for entry in entries_of(network, pair):
                        if network.flow[pair] * network.probability[entry] > _NEGLIGIBLE:
                            size = max(size, abs(row_growth(hessian, entry, means)))
    return size
