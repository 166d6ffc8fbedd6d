"""The multipliers of a solved problem, and how its solution answers a change of loss."""

import numpy as np

from occupancy.jit import Const, Table, Vector, kernel
from occupancy.jit.lanes import LANES, gather, load, splat, store
from occupancy.mdp.dynamics import expectation
from occupancy.solvers.flows import horizon_of, unpack
from occupancy.solvers.leader_core import Sensitivity
from occupancy.solvers.linear.packing import pair_of
from occupancy.solvers.linear.system import solve_scaled
from occupancy.solvers.newton.state import NewtonState, refactorise


@kernel
def write_values(newton: NewtonState, values: Vector) -> None:
    """V, from each state's heaviest pair."""
    dynamics, packing, link = newton.dynamics, newton.packing, newton.link
    offset = 0.0 if link.is_power else 1 + link.gain * link.top_slope
    for layer in range(horizon_of(newton) - 1, -1, -1):
        for state in range(dynamics.offsets[layer], dynamics.offsets[layer + 1]):
            if newton.reachable[state]:
                best, level = 0, np.inf
                for action in range(packing.n_actions):
                    if newton.slack[pair_of(packing, state, action)] < level:
                        best, level = action, newton.slack[pair_of(packing, state, action)]
                own = newton.loss[state, best] + newton.loss_error[state, best] - (level - offset) / newton.rate
                values[state] = own + expectation(dynamics, layer, state, best, values)


@kernel
def respond(newton: NewtonState, loss: Const[Table], growth: Table, is_precise: bool) -> None:
    """The change in ln x when the loss changes by `loss`. It leaves rate times the change in V in `step`."""
    packing, system, step, moved = newton.packing, newton.system, newton.step, newton.change
    if newton.factor_steps or newton.factor_age or not newton.factor_is_usable:
        refactorise(newton)
    step[:] = 0.0
    for slot in range(0, packing.n_slots, LANES):
        leaving = splat(0.0)
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            lost = load(newton.weight, pair) * gather(loss, packing.table_place, pair) * newton.rate
            store(moved, pair, 0.0 - lost)
            leaving += lost
        store(step, slot, leaving)
    system.spread(0, horizon_of(newton), moved, step)
    system.reduction, system.is_last_resort = 1e-12 if is_precise else 1e-5, is_precise
    solve_scaled(system, step, newton.scale)
    system.expect(0, horizon_of(newton), step, moved)
    for slot in range(0, packing.n_slots, LANES):
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            fall = load(step, slot) - load(moved, pair) - gather(loss, packing.table_place, pair) * newton.rate
            store(moved, pair, fall * load(newton.elasticity, pair) / load(newton.slack, pair))
    unpack(newton, moved, 1.0, growth)


@kernel
def _sensitivity(newton: NewtonState, x: Const[Table], loss: Const[Table], change: Table, rises: Vector) -> None:
    respond(newton, loss, change, True)
    for pair in range(np.uint64(x.size)):
        change.flat[pair] *= x.flat[pair]
    for state, slot in enumerate(newton.packing.slot_of):
        rises[state] = newton.step[slot] / newton.rate if newton.reachable[state] else 0.0


def sensitivity(newton: NewtonState, x: Table, loss: Table) -> Sensitivity:
    """Of the solution x, which the solver has just found."""
    found = Sensitivity(np.empty(x.shape), np.empty(len(x)), np.zeros(0), np.zeros(0))
    _sensitivity(newton, x, loss, found.x, found.values)
    return found
