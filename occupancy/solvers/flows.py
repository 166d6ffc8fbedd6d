"""What the solvers of known models share: x and V in packed order, and the dual Hessian at some weights."""

from typing import Any

import numpy as np

from occupancy.jit import Flags, Table, Vector, inline, kernel
from occupancy.jit.lanes import (
    LANES,
    Lanes,
    exp2,
    fma,
    if_less,
    larger,
    load,
    log2,
    magnitude,
    root,
    splat,
    store,
    worse,
    worst_of,
)
from occupancy.mdp.dynamics import Dynamics
from occupancy.polytope.problem import Problem
from occupancy.regularisers.link import NO_MASS
from occupancy.solvers.engine import Engine
from occupancy.solvers.linear.choice import system_for
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.linear.system import TINY, FlowSystem, state_sums
from occupancy.solvers.settings import WORK_BETWEEN_SIGNALS

# Masses are held in units of 2 ** -900, which puts the unused upper half of float64's range to work.
UNIT_EXPONENT = 900.0
UNIT = 2.0**UNIT_EXPONENT
_ON_SLOTS = ("source", "inflow", "step", "scale", "mismatch", "root_weight")


class Flows(Engine):
    """A problem in packed order. We carry the slack and not V, because L and V grow and their difference cancels."""

    dynamics: Dynamics
    reachable: Flags
    packing: Packing
    system: FlowSystem

    slack: Vector  # a multiple of L(s, a) + E[V(s')] - V(s)
    change: Vector
    flow: Vector  # x, in units
    weight: Vector  # as the system takes them
    source: Vector  # the mass that starts at each slot; positive exactly where it is reachable
    inflow: Vector
    step: Vector
    scale: Vector
    mismatch: Vector
    root_weight: Vector  # 1 / scale
    value: Table  # V for every state, as the sum of two rows

    def __init__(self, problem: Problem, is_coupled: bool) -> None:
        super().__init__(problem)
        model, self.reachable = problem.polytope.model, problem.polytope.reachable
        self.system = system = system_for(model, self.reachable, is_coupled)
        self.dynamics, self.packing, system.discount = model.dynamics, system.packing, problem.polytope.discount
        system.load(self.dynamics)
        n_pairs, n_slots = self.packing.n_pairs, self.packing.n_slots
        on_pairs = dict.fromkeys(("slack", "change", "flow"), n_pairs) | {
            "weight": n_pairs * (1 + 2 * system.is_coupled)
        }
        self.allocate(on_pairs | dict.fromkeys(_ON_SLOTS, n_slots))
        system.mass, self.value = self.inflow, np.zeros((2, len(self.reachable)))
        self.pause_after = 1 + int(WORK_BETWEEN_SIGNALS / system.work)

    def attach(self, leader: Any) -> None:
        super().attach(leader)
        self.system.mass = self.inflow

    @kernel
    def read(self, x: Table, policy: Table) -> None:
        _publish(self, x, policy)


@inline
def set_sources(flows: Flows, share: float, source: float) -> None:
    """A share of the initial distribution starts, and a source enters every reachable state."""
    initial, flows.source[:] = flows.dynamics.initial, 0.0
    for state in range(len(flows.reachable)):
        if flows.reachable[state]:
            mass = initial[state] * (share * UNIT) if state < len(initial) else 0.0
            flows.source[flows.packing.slot_of[state]] = mass + source


@inline
def share_inflows(flows: Flows, layer: int, sizes: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
    """Turn `flow` from log2 x into the layer's inflows, shared as in x. `mismatch` is the bits that each state gains.

    `sizes` accumulates the mismatches' squares, and the largest.
    """
    (squares, worst), packing, flow, n_actions = sizes, flows.packing, flows.flow, flows.packing.n_actions
    for slot in range(packing.layer_start[layer], packing.layer_start[layer + 1], LANES):
        first, stride = packing.first_pair[slot], packing.stride[slot]
        top, shares = splat(NO_MASS), splat(0.0)
        for action in range(n_actions):
            top = larger(load(flow, first + action * stride), top)
        for action in range(n_actions):
            shares += exp2(load(flow, first + action * stride) - top, 0.0)
        true_top = log2(load(flows.inflow, slot) / shares) - UNIT_EXPONENT
        is_live = load(flows.source, slot)
        mismatch = if_less(0.0, is_live, true_top - top, 0.0)
        for action in range(n_actions):
            pair = first + action * stride
            store(flow, pair, if_less(0.0, is_live, exp2(load(flow, pair) - top + true_top, UNIT_EXPONENT), 0.0))
        store(flows.mismatch, slot, mismatch)
        squares, worst = fma(mismatch, mismatch, squares), larger(magnitude(mismatch), worst)
    return squares, worst


@kernel
def factorise_weights(flows: Flows) -> None:
    """Factorise the dual Hessian that has `weight` on the pairs."""
    packing, is_coupled = flows.packing, flows.system.is_coupled
    for slot in range(0, packing.n_slots, LANES):
        own = state_sums(packing, slot, flows.weight, packing.first_pair[slot] + packing.n_pairs * is_coupled)
        root_weight = own if is_coupled else root(own)
        store(flows.root_weight, slot, root_weight)
        store(flows.scale, slot, if_less(0.0, own, 1.0 / root_weight, 0.0))
    flows.system.factorise(flows.weight, flows.scale)


@inline
def copy(source: Vector, target: Vector) -> None:
    """target[:] = source, for padded arrays."""
    for at in range(0, len(source), LANES):
        store(target, at, load(source, at))


@inline
def worst_share(flows: Flows, amounts: Vector) -> float:
    """The largest of some amounts at the states, as a share of its state's mass."""
    worst = splat(0.0)
    for slot in range(0, len(amounts), LANES):
        worst = worse(magnitude(load(amounts, slot)) / (load(flows.inflow, slot) + TINY), worst)
    return worst_of(worst)


@inline
def horizon_of(flows: Flows) -> int:
    """The number of layers."""
    return len(flows.packing.layer_start) - 1


@inline
def _publish(flows: Flows, x: Table, policy: Table) -> None:
    """Write the solution into (S, A) tables."""
    packing, flow, shares, available = flows.packing, flows.flow, flows.change, flows.dynamics.available
    for slot in range(0, packing.n_slots, LANES):
        first, stride, mass = packing.first_pair[slot], packing.stride[slot], splat(0.0)
        for action in range(packing.n_actions):
            mass += load(flow, first + action * stride)
        for action in range(packing.n_actions):
            store(shares, first + action * stride, load(flow, first + action * stride) / mass)
    n_actions = np.uint64(x.shape[1])
    for state in range(np.uint64(len(x))):
        if flows.reachable[state]:
            own = np.uint64(packing.slot_of[state])
            pair, step = np.uint64(packing.first_pair[own]), np.uint64(packing.stride[own])
            for action in range(n_actions):
                x[state, action], policy[state, action] = flow[pair] * (1 / UNIT), shares[pair]
                pair += step
        else:
            count = 0.0
            for action in range(n_actions):
                count += available[state, action]
            for action in range(n_actions):
                x[state, action], policy[state, action] = 0.0, available[state, action] / count


@kernel
def unpack(flows: Flows, packed: Vector, factor: float, out: Table) -> None:
    """Write a multiple of a packed vector into an (S, A) table. It is 0 at the states that are not kept."""
    places = flows.packing.packed_place
    for pair in range(np.uint64(out.size)):
        out.flat[pair] = packed[places[pair]] * factor if places[pair] < len(packed) else 0.0
