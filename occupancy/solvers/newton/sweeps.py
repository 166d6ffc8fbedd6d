"""A Newton step that needs little of an old factor: one sweep forward over a dense model, and one back.

Block elimination uses the couplings between layers, and for each layer what is left of its diagonal block:
the states' own weights D, and a term N that is small where rows are spread out. The sweeps take the couplings
and D from the current flow, within the two passes over P that any step needs. Only N comes from the old
factor. It vanishes on a constant V, so its age does not disturb the direction that the horizon magnifies.
"""

from occupancy.jit import inline, kernel
from occupancy.jit.lanes import LANES, Lanes, fma, larger, load, magnitude, splat, store, worse, worst_of
from occupancy.solvers.flows import horizon_of
from occupancy.solvers.linear.blocks import strip_sums
from occupancy.solvers.linear.dense import expect_layer, spread_layer
from occupancy.solvers.linear.packing import Extent, extent
from occupancy.solvers.linear.system import TINY
from occupancy.solvers.newton.polish import Sizes, move_slack, note_step, set_flow
from occupancy.solvers.newton.state import NewtonState


@kernel
def sweep_forward(newton: NewtonState) -> float:
    """Set `flow` from the slack, and pass each state's imbalance on to its successors.

    Returns the worst relative imbalance. It includes what earlier layers passed on.
    """
    worst = splat(0.0)
    set_flow(newton)
    for layer in range(horizon_of(newton)):
        start, width, end, next_width = extent(newton.packing, layer)
        if width == LANES and next_width <= LANES:  # given constants, the compiler removes the loops
            worst = _pass_forward(newton, layer, (start, LANES, end, LANES), worst)
        else:
            worst = _pass_forward(newton, layer, (start, width, end, next_width), worst)
    return worst_of(worst)


@kernel
def sweep_back(newton: NewtonState, residual: float) -> bool:
    """Finish the step. Returns False, with the old slack in `previous`, if it was too long to trust."""
    sizes = (splat(0.0), splat(0.0))
    bend = 0.5 + 0.5 / newton.link.exponent if newton.link.is_power else 0.5
    for layer in range(horizon_of(newton) - 1, -1, -1):
        start, width, end, next_width = extent(newton.packing, layer)
        if width == LANES and next_width <= LANES:
            sizes = _pass_back(newton, layer, (start, LANES, end, LANES), bend, sizes)
        else:
            sizes = _pass_back(newton, layer, (start, width, end, next_width), bend, sizes)
    return note_step(newton, residual, sizes)


@inline
def _missed(newton: NewtonState, layer: int, span: Extent, offset: int) -> Lanes:
    """N (D + N)^-1 D v at some states, where `level` holds v times the factor's root weights."""
    start, width, _, _ = span
    if layer == 0:
        return splat(0.0)
    strip = (newton.blocks.inverse, newton.blocks.square_start[layer] + offset * width)
    kept = strip_sums(strip, LANES if width == LANES else newton.packing.counts[layer], (newton.level, start))
    return (load(newton.level, start + offset) - kept) * load(newton.root_weight, start + offset)


@inline
def _pass_forward(newton: NewtonState, layer: int, span: Extent, worst: Lanes) -> Lanes:
    flow, slack, response, inflow = newton.flow, newton.slack, newton.response, newton.inflow
    (start, width, _, _), n_actions = span, newton.packing.n_actions
    for offset in range(0, width, LANES):
        slot, pair, outflow, own = start + offset, start * n_actions + offset, splat(0.0), splat(TINY)
        for _ in range(n_actions):
            weight = load(flow, pair) * (load(newton.elasticity, pair) / load(slack, pair))
            store(response, pair, weight)
            pair, outflow, own = pair + width, outflow + load(flow, pair), own + weight
        compliance = 1.0 / own
        store(newton.outflow, slot, outflow)
        store(newton.compliance, slot, compliance)
        store(newton.level, slot, (load(inflow, slot) - outflow) * (compliance * load(newton.root_weight, slot)))
    for offset in range(0, width, LANES):
        slot, pair = start + offset, start * n_actions + offset
        surplus = load(inflow, slot) - load(newton.outflow, slot)
        passed = surplus - _missed(newton, layer, span, offset)
        worst = worse(worse(magnitude(surplus), magnitude(passed)) / (load(newton.outflow, slot) + TINY), worst)
        rise = passed * load(newton.compliance, slot)
        store(newton.step, slot, rise)
        for _ in range(n_actions):
            store(newton.change, pair, fma(load(response, pair), rise, load(flow, pair)))
            pair += width
    if layer + 1 < horizon_of(newton):
        spread_layer(newton.blocks, layer, span, newton.change, inflow)
    return worst


@inline
def _pass_back(newton: NewtonState, layer: int, span: Extent, bend: float, sizes: Sizes) -> Sizes:
    response, change, step, ahead = newton.response, newton.change, newton.step, newton.mismatch
    (start, width, _, _), n_actions = span, newton.packing.n_actions
    expect_layer(newton.blocks, layer, span if layer + 1 < horizon_of(newton) else (start, width, 0, 0), step, change)
    for offset in range(0, width, LANES):
        slot, pair, lost = start + offset, start * n_actions + offset, splat(0.0)
        for _ in range(n_actions):
            pair, lost = pair + width, fma(load(response, pair), load(change, pair), lost)
        store(ahead, slot, lost * load(newton.compliance, slot))
        store(newton.level, slot, lost * (load(newton.compliance, slot) * load(newton.root_weight, slot)))
    for offset in range(0, width, LANES):
        slot, pair = start + offset, start * n_actions + offset
        compliance = load(newton.compliance, slot)
        gain = load(step, slot) - _missed(newton, layer, span, offset) * compliance
        # A state's mass is convex in its V. This Pade term keeps the gain in mass at what the linear step meant.
        whole = (load(newton.outflow, slot) + TINY) * compliance
        rise = fma(gain, whole / larger(fma(gain, bend, whole), whole * 0.25), load(ahead, slot))
        store(step, slot, rise)
        sizes = move_slack(newton, pair, width, rise, sizes)
    return sizes
