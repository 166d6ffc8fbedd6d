"""The true masses of a policy: layer by layer, or by a linear solve where the model has cycles."""

import math

from occupancy.jit import Vector, inline, kernel
from occupancy.solvers.general.hessian import Hessian
from occupancy.solvers.general.network import BOOST, GROUND, LOG_UNIT, UNIT, Network, entries_of, pairs_of, release
from occupancy.solvers.general.rows import Rows, add_inflows


@kernel
def follow_layers(rows: Rows, chooses_rows: bool) -> None:
    """Set the masses and the flows of a layered model, with its probabilities as they are or as `rows` chooses."""
    network = rows.network
    for state in range(len(network.mass)):
        network.mass[state] = network.initial[state] * UNIT + network.trickle
    for layer in range(len(network.offsets) - 1):
        for state in range(network.offsets[layer], network.offsets[layer + 1]):
            if network.live[state]:
                release(network, state)
        if chooses_rows:
            rows.spread(layer)
        else:
            add_inflows(network, layer)


@kernel
def follow_cycles(hessian: Hessian, nodes: Vector, tolerance: float) -> None:
    """The same with cycles. In the long run, a heavy state of each class is grounded, and counts excursions."""
    network, node, mass, anchor = hessian.network, hessian.network.node, hessian.network.mass, hessian.network.anchor
    for state in range(len(mass)):
        mass[state] = math.exp(network.log_mass[state] - network.log_scale[network.component[state]] + LOG_UNIT)
    # Only an extreme true mass moves an anchor: two groups that hang on the trickle would take it from each other.
    if network.is_long_run:
        for state in range(len(mass)):
            if node[state] != GROUND:
                nodes[node[state]] = mass[state]
        _move_anchors(network, nodes, 100.0)
    for _ in range(50):
        nodes[:] = 0.0
        for state in range(len(mass)):
            if node[state] != GROUND:
                nodes[node[state]] += network.initial[state] * UNIT + network.trickle
            elif network.live[state]:
                for pair in pairs_of(network, state):
                    for entry in entries_of(network, pair):
                        if node[network.successor[entry]] != GROUND:
                            moved = mass[state] * (1 / BOOST) * network.chance[pair] * network.probability[entry]
                            nodes[node[network.successor[entry]]] += moved
        hessian.find_masses(nodes, tolerance)
        if not (network.is_long_run and _move_anchors(network, nodes, 1e30)):
            break
        for state in anchor:
            mass[state] = UNIT
    for state in range(len(mass)):
        mass[state] = mass[state] if node[state] == GROUND else nodes[node[state]]
    if network.is_long_run:
        _normalise_classes(network)
    for state in range(len(mass)):
        if network.live[state]:
            release(network, state)


@inline
def _move_anchors(network: Network, nodes: Vector, factor: float) -> bool:
    """Ground any state that is so much heavier than its class's anchor. Returns whether there was one."""
    has_moved, heaviest = False, network.class_mass
    for index in range(len(heaviest)):
        heaviest[index] = factor * network.mass[network.anchor[index]]
    for state in range(len(network.node)):
        index = network.component[state]
        if network.node[state] != GROUND and nodes[network.node[state]] > heaviest[index]:
            heaviest[index], network.anchor[index], has_moved = nodes[network.node[state]], state, True
    for state in range(len(network.node)):
        network.node[state] = GROUND if network.anchor[network.component[state]] == state else network.home[state]
    return has_moved


@inline
def _normalise_classes(network: Network) -> None:
    mass, component, sums = network.mass, network.component, network.class_mass
    sums[:] = 0.0
    for state in range(len(mass)):
        sums[component[state]] += mass[state] / UNIT if network.live[state] else 0.0
    for state in range(len(mass)):
        mass[state] = max(mass[state] / sums[component[state]], 1e-200)
