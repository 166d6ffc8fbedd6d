"""What the Newton solver carries from one iteration, and one episode, to the next.

With a multiplier V for each state, x follows from slack(s, a) = rate * (L(s, a) + E[V(s')] - V(s)) > 0 as
`regularisers.link` describes, and the optimal V balances every state's flow.
"""

import math

import numpy as np

from occupancy.jit import Table, Vector, inline, kernel
from occupancy.jit.lanes import LANES, if_less, load, log2, store
from occupancy.polytope.problem import Problem
from occupancy.regularisers.link import NO_MASS, Link, elasticity_at, slack_at
from occupancy.solvers import settings
from occupancy.solvers.flows import UNIT_EXPONENT, Flows, factorise_weights, set_sources
from occupancy.solvers.linear.dense import DenseSystem
from occupancy.solvers.linear.system import solve_scaled

SEARCH, POLISH = 1, 2  # the phases of a solve, which ends as READY or FAILED


class NewtonState(Flows):
    """The progress made on a problem. Pairs that cannot be used have slack inf."""

    is_dense: bool
    blocks: DenseSystem  # the system again, if it is dense
    link: Link
    most_elastic: float  # the largest -d ln x / d ln slack over the x that float64 holds
    least_mass: float  # in units; below it the source would show
    rate: float  # eta * link.gain

    previous: Vector  # the slack before the last move
    elasticity: Vector
    log_x: Vector  # empty under a power
    level: Vector  # each state's least slack
    floor: Vector  # the share of its level that a state keeps in this step of the search
    response: Vector  # the weights at the current flow
    outflow: Vector
    compliance: Vector  # the rise of V that raises a state's outflow by one
    scratch: Table  # two rows over the actions

    phase: int
    factor_is_usable: bool
    is_sweeping: bool  # until this solve needs a new factor
    factor_age: int  # in solves
    factor_steps: int  # taken with it
    factor_total: int  # iterations of the solves that used it
    recent_steps: float  # a moving average of the iterations in a solve
    rounding: float  # a bound on the slack's accumulated relative error, in roundings
    residual: float  # inf at the start of a phase
    step_size: float  # the last step's largest relative change of x
    merit: float
    handover: float  # the mismatch at which the search gives way to polishing
    is_local: bool  # steps that ignore the couplings have paid so far in this solve

    def __init__(self, problem: Problem, link: Link) -> None:
        super().__init__(problem, False)
        system, packing, self.log_x = self.system, self.packing, np.zeros(0)
        self.use_link(link)
        sizes = dict.fromkeys(("previous", "elasticity"), packing.n_pairs) | dict.fromkeys(
            ("level", "floor"), packing.n_slots
        )
        if isinstance(system, DenseSystem):
            self.is_dense, self.blocks = True, system
            sizes |= {"response": packing.n_pairs, "outflow": packing.n_slots, "compliance": packing.n_slots}
        self.allocate(sizes)
        self.scratch = np.zeros((2, packing.n_actions))
        reset(self)

    def use_link(self, link: Link) -> None:
        """Take on another regulariser. `reset` must follow."""
        self.link = link
        if not (link.is_power or len(self.log_x)):
            self.allocate({"log_x": self.packing.n_pairs})


@inline
def begin(newton: NewtonState, phase: int) -> None:
    """Start a new solve in the given phase. If `rounding` is inf, it starts from `level`, else from `slack`."""
    newton.phase, newton.iterations, newton.residual = phase, 0, np.inf
    newton.is_sweeping = newton.is_dense and newton.factor_is_usable
    newton.handover, newton.is_local, newton.factorisations = settings.HANDOVER, True, 0


@inline
def _log_source(link: Link) -> float:
    """The logarithm of the least x whose weight in the Hessian is within range."""
    floor = -settings.DUAL_WEIGHT_BITS * math.log(2)
    if link.is_power:
        return floor / (1 + 1 / link.exponent)
    low, high = floor, 0.0
    while high - low > 1:
        middle = (low + high) / 2
        if middle - math.log(link.gain * link.regulariser.bend(middle)) > floor:
            high = middle
        else:
            low = middle
    return high


@kernel
def reset(newton: NewtonState) -> None:
    """Prepare to solve from `level`, on the model and the link as they now are."""
    # A source enters every reachable state, so that no state's mass underflows. It is below 1e-361 for the
    # Tsallis regulariser, too small to show in any x. Where it is not, a solve that gets near it fails.
    link, log_source = newton.link, _log_source(newton.link)
    source = math.exp(log_source + UNIT_EXPONENT * math.log(2))
    newton.least_mass = source * settings.SOURCE_MARGIN if log_source > settings.LOG_SOURCE else 0.0
    set_sources(newton, 1.0, source)
    newton.most_elastic = link.exponent
    for log_x in (-3.0, -10.0, -30.0, -100.0, -300.0, -690.0):
        newton.most_elastic = max(newton.most_elastic, elasticity_at(link, log_x, slack_at(link, log_x)))
    newton.slack[:], newton.elasticity[:] = np.inf, link.exponent
    newton.log_x[:] = 0.0
    newton.factor_is_usable, newton.rounding = False, np.inf
    begin(newton, SEARCH)


@inline
def take_logarithms(newton: NewtonState) -> None:
    """Set `flow` to log2 of the x that the slack stands for."""
    link, flow, slack = newton.link, newton.flow, newton.slack
    if link.is_power:
        exponent = -link.exponent
        for pair in range(0, len(flow), LANES):
            slacks = load(slack, pair)
            store(flow, pair, if_less(slacks, np.inf, log2(slacks) * exponent, NO_MASS))
    else:
        link.invert(slack, newton.log_x, flow, newton.elasticity)


@kernel
def refactorise(newton: NewtonState) -> None:
    """Factorise the dual Hessian at the current flow and slack."""
    flow, slack, weight, elasticity = newton.flow, newton.slack, newton.weight, newton.elasticity
    for pair in range(0, len(flow), LANES):
        store(weight, pair, load(flow, pair) * (load(elasticity, pair) / load(slack, pair)))
    factorise_weights(newton)
    newton.factorisations += 1
    newton.factor_is_usable, newton.factor_age, newton.factor_steps, newton.factor_total = True, 0, 0, 0


@inline
def solve_for_step(newton: NewtonState, reduction: float) -> None:
    """Turn the imbalance in `step` into a change of V that leaves at most `reduction` of it."""
    newton.system.reduction = reduction
    solve_scaled(newton.system, newton.step, newton.scale)
