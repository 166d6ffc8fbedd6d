"""The regulariser at the present x: its slopes, and how x answers a change in them."""

import math

import numpy as np

from occupancy.jit import Table, Vector, inline, kernel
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
    total,
    worse,
    worst_of,
)
from occupancy.solvers.flows import UNIT, UNIT_EXPONENT
from occupancy.solvers.linear.system import TINY, project
from occupancy.solvers.pieces import COMPLEMENT, PAIRS, POLICY
from occupancy.solvers.primal_dual.state import PrimalDual

LN2 = math.log(2)
_LEAST_BITS = -1020.0  # of a normal float


@inline
def _terms(
    newton: PrimalDual, coefficients: Table, target: int, pair: int, x: Lanes, bits: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The value, slope, bend and bend_decay of the pieces with this target. `bits` is log2 of their argument."""
    value = slope = bend = bend_decay = splat(0.0)
    for piece in range(np.uint64(newton.pieces.first[target]), np.uint64(newton.pieces.first[target + 1])):
        coefficient, curve = load(coefficients[piece], pair), newton.pieces.curve[piece]
        if curve == 0:
            logarithm = coefficient * (bits * LN2)
            value, slope, bend = fma(x, logarithm, value), slope + logarithm + coefficient, bend + coefficient
        else:
            power = exp2(bits * -curve, 0.0) * coefficient
            value -= coefficient * (bits * LN2) if curve == 1 else x * power * (1 / (1 - curve))
            slope, bend, bend_decay = slope - power, fma(power, curve, bend), fma(power, curve * curve, bend_decay)
    return value, slope, bend, bend_decay


@kernel
def evaluate(newton: PrimalDual, coefficients: Table) -> None:
    """From `bits`, set `flow`, each state's sum of it in `inflow`, the slopes, and the Hessian's weights."""
    packing, penalty, noise = newton.packing, splat(0.0), splat(0.0)
    for slot in range(0, packing.n_slots, LANES):
        pair, mass = packing.first_pair[slot], splat(0.0)
        for _ in range(packing.n_actions):
            bits = load(newton.bits, pair)
            flow = exp2(bits, UNIT_EXPONENT)
            value, slope, bend, bend_decay = _terms(newton, coefficients, PAIRS, pair, flow * (1 / UNIT), bits)
            store(newton.flow, pair, flow)
            store(newton.slope, pair, slope)
            if newton.system.is_coupled:
                store(newton.rest, pair, mass)
                store(newton.along, pair, bend)
                store(newton.curve, pair, bend_decay)
            else:
                _set_weight(newton, pair, bend, bend_decay)
            pair, mass, penalty = pair + packing.stride[slot], mass + flow, penalty + value
        store(newton.inflow, slot, mass)
    for slot in range(0, packing.n_slots * newton.system.is_coupled, LANES):
        value, lift, softness = _add_coupled_terms(newton, coefficients, slot)
        penalty, noise = penalty + value, worse(_couple(newton, slot, lift, softness), noise)
    newton.penalty, newton.noise = total(penalty), worst_of(noise)


@inline
def _set_weight(newton: PrimalDual, pair: int, bend: Lanes, bend_decay: Lanes) -> Lanes:
    inverse_bend = if_less(0.0, load(newton.used, pair), 1.0 / bend, 0.0)
    store(newton.inverse_bend, pair, inverse_bend)
    store(newton.curve, pair, bend_decay * inverse_bend)
    store(newton.weight, pair, load(newton.flow, pair) * inverse_bend)
    return inverse_bend


@inline
def _add_coupled_terms(newton: PrimalDual, coefficients: Table, slot: int) -> tuple[Lanes, Lanes, Lanes]:
    """From the last action to the first. A sum over the other actions is never a difference, which could cancel."""
    packing, mass = newton.packing, load(newton.inflow, slot) + TINY
    per_mass, mass_bits = 1.0 / mass, larger(log2(mass * (1 / UNIT)), _LEAST_BITS)
    value = later_flow = later_slope = lift = softness = splat(0.0)
    for action in range(packing.n_actions - 1, -1, -1):
        pair = packing.first_pair[slot] + action * packing.stride[slot]
        flow, own_bend = load(newton.flow, pair), load(newton.along, pair)
        others = (load(newton.rest, pair) + later_flow) * (1 / UNIT) + TINY
        of_rest, rest_slope, rest_bend, _ = _terms(newton, coefficients, COMPLEMENT, pair, others, log2(others))
        share_bits = load(newton.bits, pair) - mass_bits
        of_policy, policy_slope, entropy, _ = _terms(newton, coefficients, POLICY, pair, flow * (1 / UNIT), share_bits)
        share, rest = flow * per_mass, others * (per_mass * UNIT)
        steepness = rest_bend / rest
        inverse_bend = _set_weight(newton, pair, fma(steepness, share, own_bend + entropy), load(newton.curve, pair))
        store(newton.slope, pair, load(newton.slope, pair) + policy_slope + later_slope)
        store(newton.rest, pair, rest)
        store(newton.rest_slope, pair, rest_slope)
        store(newton.rest_bend, pair, steepness)
        store(newton.entropy, pair, entropy)
        value, later_flow, later_slope = value + of_rest + of_policy, later_flow + flow, later_slope + rest_slope
        lift, softness = fma(share * inverse_bend, own_bend - rest_bend, lift), fma(share, inverse_bend, softness)
    return value, lift / (softness + TINY), softness


@inline
def _couple(newton: PrimalDual, slot: int, lift: Lanes, softness: Lanes) -> Lanes:
    """Finish the slopes, and set u and v. Returns the policy's weight over the stiffness of the mass."""
    packing, mass = newton.packing, load(newton.inflow, slot) + TINY
    first, stride, per_mass = packing.first_pair[slot], packing.stride[slot], 1.0 / mass
    earlier_slope = mean_entropy = stiffness = splat(0.0)
    for action in range(packing.n_actions):
        pair = first + action * stride
        share = load(newton.flow, pair) * per_mass
        inverse_bend = load(newton.inverse_bend, pair)
        own_bend = load(newton.along, pair)
        entropy, steepness = load(newton.entropy, pair), load(newton.rest_bend, pair)
        # How x grows with the mass, and the share of new mass that goes to the other actions.
        elasticity = (lift + entropy + steepness) * inverse_bend
        left = (own_bend + entropy * load(newton.rest, pair) - share * lift) * inverse_bend
        stiffness += share * (elasticity * elasticity * own_bend + (elasticity - 1.0) * (elasticity - 1.0) * entropy)
        stiffness, mean_entropy = fma(steepness * left, left, stiffness), fma(share, entropy, mean_entropy)
        store(newton.along, pair, elasticity)
        store(newton.slope, pair, load(newton.slope, pair) + earlier_slope)
        earlier_slope += load(newton.rest_slope, pair)
    is_live = load(newton.source, slot)
    along = if_less(0.0, is_live, 1.0 / root(mass * stiffness), 0.0)
    across = if_less(0.0, is_live, 1.0 / root(mass * softness), 0.0)
    store(newton.across, slot, across)
    for action in range(packing.n_actions):
        pair = first + action * stride
        store(newton.slope, pair, (load(newton.slope, pair) - mean_entropy) * load(newton.used, pair))
        store(newton.along, pair, load(newton.along, pair) * along)
        store(newton.weight, packing.n_pairs + pair, load(newton.along, pair) * load(newton.flow, pair))
        store(newton.weight, 2 * packing.n_pairs + pair, load(newton.weight, pair) * across)
    return mean_entropy * (along * along * mass)


@kernel
def react(newton: PrimalDual, cause: Vector) -> float:
    """Set `growth` to what undoes `cause`, a surplus in the slack. Returns its largest size.

    Far below the range of floats, that is measured against ln x itself.
    """
    packing, size = newton.packing, splat(0.0)
    for slot in range(0, packing.n_slots, LANES):
        pair, along, across = packing.first_pair[slot], splat(0.0), splat(0.0)
        if newton.system.is_coupled:
            along, across = project(newton.system, newton.weight, slot, cause, pair)
            across *= load(newton.across, slot)
        for _ in range(packing.n_actions):
            growth = (across - load(cause, pair)) * load(newton.inverse_bend, pair)
            if newton.system.is_coupled:
                growth -= along * load(newton.along, pair)
            store(newton.growth, pair, growth)
            unit = if_less(load(newton.bits, pair) + larger(growth * 2.0, 0.0), -1100.0, 1e-3, 1.0)
            pair, size = pair + packing.stride[slot], worse(magnitude(growth) * unit, size)
    return worst_of(size)
