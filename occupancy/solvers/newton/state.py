"""What the Newton solver carries from one iteration, and one episode, to the next.

With k = alpha / (alpha - 1) and a multiplier V for each state, the optimum is x = slack ** -k, where
slack(s, a) = alpha * eta * (L(s, a) + E[V(s')] - V(s)) > 0 and V balances every state's flow. We carry
the slack and not V, because L and V grow during a run and their difference cancels.
"""

import numpy as np

from occupancy.jit import Flags, Struct, Table, Vector, aligned, inline, kernel
from occupancy.jit.lanes import LANES, if_less, load, root, splat, store
from occupancy.mdp.dynamics import Dynamics
from occupancy.solvers.newton.packing import Packing
from occupancy.solvers.newton.system import FlowSystem

# Masses are held in units of 2 ** -900, which puts the unused upper half of float64's range to work.
UNIT_EXPONENT = 900.0
UNIT = 2.0**UNIT_EXPONENT
# The Hessian's weights are mass ** (1 + 1 / k), and must span no more than this many binary digits.
_WEIGHT_RANGE = 1800.0

MAX_ITERATIONS = 5000
SOLVED, FAILED, SEARCH, POLISH = range(4)

_PAIR_ARRAYS = ("loss", "loss_error", "slack", "previous", "change", "flow", "weight")
_SLOT_ARRAYS = ("source", "inflow", "step", "scale", "level", "mismatch")


class Newton(Struct):
    """A problem in packed order, and the progress made on it. Pairs that cannot be used have slack inf."""

    dynamics: Dynamics
    reachable: Flags
    packing: Packing
    system: FlowSystem
    exponent: float  # k
    rate: float  # alpha * eta
    max_iterations: int

    loss: Vector
    loss_error: Vector  # what rounding has taken from `loss`
    slack: Vector
    previous: Vector  # the slack before the last move
    change: Vector
    flow: Vector  # x, in units
    weight: Vector
    source: Vector  # the mass that starts at each slot; positive exactly where it is reachable
    inflow: Vector
    step: Vector
    scale: Vector
    level: Vector  # each state's least slack
    mismatch: Vector
    value: Table  # V for every state, as a sum of two floats

    phase: int
    budget: int  # iterations left before control returns to Python
    iterations: int  # of this solve
    total_iterations: int
    factorisations: int
    factor_is_usable: bool
    factor_age: int  # in solves
    factor_waste: float  # iterations that a new factor would have saved
    wear: float  # a bound on the slack's accumulated relative error, in roundings
    residual: float  # inf at the start of a phase
    step_size: float  # the last step's largest relative change of x
    merit: float
    handover: float  # the mismatch at which the search gives way to polishing
    stage: float  # the share of the loss that the search has taken on
    growth: float  # of `stage`
    stalls: int
    fresh_iterations: float  # what a solve takes when the factor is new

    def __init__(self, dynamics: Dynamics, reachable: Flags, system: FlowSystem, exponent: float) -> None:
        self.dynamics, self.reachable, self.system, self.exponent = dynamics, reachable, system, exponent
        self.packing = packing = system.packing
        for names, size in ((_PAIR_ARRAYS, packing.n_pairs), (_SLOT_ARRAYS, packing.n_slots)):
            for name, array in zip(names, aligned(len(names) * size).reshape(-1, size), strict=True):
                setattr(self, name, array)
        self.value = np.zeros((len(reachable), 2))
        self.max_iterations = MAX_ITERATIONS
        reset(self)


@inline
def begin(newton: Newton, phase: int) -> None:
    """Start a new solve in the given phase. If `wear` is high, it starts from `level`, else from `slack`."""
    newton.phase, newton.iterations, newton.residual = phase, 0, np.inf
    newton.handover, newton.stage, newton.stalls = 0.5, 1.0, 0


@kernel
def reset(newton: Newton) -> None:
    """Prepare to solve from `level`, on the model as it now is."""
    # A trickle of at most 1e-361 enters every reachable state, so that no state's mass underflows.
    # It is too small to show in any x that float64 can hold.
    trickle = 2.0 ** (UNIT_EXPONENT - _WEIGHT_RANGE / (1.0 + 1.0 / newton.exponent))
    initial = newton.dynamics.initial
    newton.source[:] = 0.0
    for state in range(len(newton.reachable)):
        if newton.reachable[state]:
            mass = initial[state] * UNIT if state < len(initial) else 0.0
            newton.source[newton.packing.slot_of[state]] = mass + trickle
    newton.slack[:] = np.inf
    newton.factor_is_usable, newton.wear, newton.fresh_iterations = False, np.inf, 0.0
    begin(newton, SEARCH)


@kernel
def refactorise(newton: Newton) -> None:
    """Factorise the dual Hessian at the current flow and slack."""
    packing, flow, slack, weight = newton.packing, newton.flow, newton.slack, newton.weight
    for slot in range(0, packing.n_slots, LANES):
        pair, own = packing.first_pair[slot], splat(0.0)
        for _ in range(packing.n_actions):
            weights = load(flow, pair) / load(slack, pair) * newton.exponent
            store(weight, pair, weights)
            own += weights
            pair += packing.stride[slot]
        store(newton.scale, slot, if_less(0.0, own, 1.0 / root(own), 0.0))
    newton.system.factorise(weight, newton.scale)
    newton.factorisations += 1
    newton.factor_is_usable, newton.factor_age, newton.factor_waste = True, 0, 0.0


@inline
def solve_step(newton: Newton) -> None:
    """Turn the flow imbalance in `step` into the change of V that removes it to first order."""
    step, scale = newton.step, newton.scale
    for slot in range(0, len(step), LANES):
        store(step, slot, load(step, slot) * load(scale, slot))
    newton.system.solve(step)
    for slot in range(0, len(step), LANES):
        store(step, slot, load(step, slot) * load(scale, slot))


@inline
def copy(source: Vector, target: Vector) -> None:
    """target[:] = source, for padded arrays."""
    for at in range(0, len(source), LANES):
        store(target, at, load(source, at))


@inline
def horizon_of(newton: Newton) -> int:
    """The number of layers."""
    return len(newton.packing.layer_start) - 1
