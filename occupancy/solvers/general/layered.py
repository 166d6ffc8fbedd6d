"""The general engines of confidence sets, of regularisers on transitions, and of `PolicyEntropy` on layers.

The unknown is each state's log mass. Going back, a state's response to its successors' values, at that mass, is a
policy and a value of its own. Going forward, the policy gives it a true mass. Newton's method drives the logarithm of
their ratio, the mismatch, to 0.
"""

import math

import numpy as np

from occupancy.jit import Indices, Vector, inline, kernel, virtual
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers import settings
from occupancy.solvers.engine import OUT_OF_ITERATIONS
from occupancy.solvers.general.engine import GeneralEngine, begin, end, enter_stage
from occupancy.solvers.general.network import LOG_UNIT, UNIT, log_of, pairs_of, predicted_move, release, set_policy
from occupancy.solvers.general.response import respond
from occupancy.solvers.general.rows import Rows
from occupancy.solvers.general.step import NewtonStep
from occupancy.solvers.general.stopping import is_solved
from occupancy.status import FAILED, PAUSED, READY


class SoftBackups(GeneralEngine):
    """Under `PolicyEntropy` alone no value depends on a mass, so one pass back and one forward is the solution."""

    method = "soft backward induction"

    def _take_guess(self, guess: Solution) -> None:
        """It needs none, and where values tie over a set, a guess's rounding would choose another minimiser."""

    @kernel
    def advance(self) -> int:
        begin(self)
        self.error = 0.0
        worked = _go_back_and_forth(self)
        _assume_true_masses(self)
        return end(self, worked)


class MassNewton(GeneralEngine):
    """A line search lowers the merit, the sum of the squared mismatches. If that stalls, it follows a path."""

    method = "Newton on the masses"
    step: NewtonStep
    base_mass: Vector  # the logarithms at the start of the step
    base_policy: Vector
    base_follows: Indices
    mass_step: Vector
    policy_step: Vector
    curve: Vector
    factored_node: Indices
    is_evaluated: bool
    merit: float
    mismatch: float  # the largest
    size: float  # of the last step
    drift: float  # the steps taken since the factorisation
    uphill_steps: int  # in this stage
    longest_step: float = settings.LONGEST_DIRECT_STEP  # before a try is given up
    stage_start: int  # the iterations before this stage

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        network = self.network
        self.allocate(dict.fromkeys(("base_mass", "mass_step", "curve"), len(network.live)))
        self.allocate(dict.fromkeys(("base_policy", "policy_step"), len(network.used)))
        self.base_follows, self.factored_node = network.follows.copy(), network.node.copy()
        self.pause_after = 1 + int(settings.WORK_BETWEEN_SIGNALS / 1000 / (len(network.successor) + len(network.used)))

    @kernel
    def advance(self) -> int:
        if not self.is_begun:
            begin(self)
            _begin_stage(self)
        status = _iterate(self)
        if status == PAUSED:
            return PAUSED
        may_continue = self.may_continue and self.outcome != OUT_OF_ITERATIONS
        return end(self, status == READY or (may_continue and self.follow_path()))

    @virtual
    def follow_path(self) -> bool:
        """The continuation. Tied values stay tied only if the masses keep up with it, so those are predicted."""
        self.note_continuation()
        self.is_cold, self.is_begun = True, False  # so that a solve after Ctrl-C starts anew
        try:
            return self.follow_legs(self._solve_stage, self.network.log_mass)
        finally:
            self.network.set_source(self.log_source)
            self.longest_step = settings.LONGEST_DIRECT_STEP

    def _solve_stage(self, share: float, log_source: float, is_final: bool) -> bool:
        enter_stage(self, share, is_final)
        self.longest_step = np.inf if self.is_cold else settings.LONGEST_STAGE_STEP
        self.network.set_source(log_source)
        np.clip(self.network.log_mass, log_source, None, out=self.network.log_mass)
        _begin_stage(self)
        while (status := _iterate(self)) == PAUSED:
            self.report(self.detail)
        return status == READY


@kernel
def _begin_stage(newton: MassNewton) -> None:
    newton.uphill_steps = 0
    newton.is_evaluated, newton.stage_start, newton.size, newton.drift = False, newton.iterations, np.inf, np.inf


@kernel
def _iterate(newton: MassNewton) -> int:
    """Returns READY, FAILED or PAUSED."""
    if not newton.is_evaluated:
        if newton.is_cold:
            _start_cold(newton)
        _evaluate(newton)
    for _ in range(1 if newton.is_verbose else newton.pause_after):
        size = _find_direction(newton) if newton.merit < np.inf else np.inf
        if not size < np.inf:
            return FAILED
        is_precise = newton.response.tolerance <= newton.response.finest and not newton.step.hessian.has_given_up
        if (is_precise or not newton.is_final) and is_solved(newton, size, newton.mismatch):
            return READY
        if newton.iterations >= newton.max_iterations:
            newton.outcome = OUT_OF_ITERATIONS
            return FAILED
        newton.iterations, newton.size, newton.error = newton.iterations + 1, size, max(size, newton.mismatch)
        is_hopeless = size > newton.longest_step or newton.iterations > newton.stage_start + settings.MERIT_PATIENCE
        if is_hopeless or not _search(newton):
            return FAILED
    return PAUSED


@inline
def _start_cold(newton: MassNewton) -> None:
    """From the uniform policy's masses."""
    network = newton.network
    network.log_mass[:], network.log_policy[:], network.follows[:] = 0.0, 0.0, -1
    for pair in range(len(network.used)):
        set_policy(network, pair, network.uniform[pair] * network.used[pair])
    _follow_policy(newton.rows, False)
    _assume_true_masses(newton)
    newton.is_cold = False


@inline
def _assume_true_masses(engine: GeneralEngine) -> None:
    for state in range(len(engine.network.live)):
        engine.network.log_mass[state] += engine.network.mismatch[state]
        engine.network.mismatch[state] = 0.0


@kernel
def _follow_policy(rows: Rows, chooses_rows: bool) -> None:
    """Set the true masses, the flows and the mismatches, by the rows' best probabilities or by central ones."""
    network = rows.network
    for state in range(len(network.mass)):
        network.mass[state] = network.initial[state] * UNIT + network.source
    for layer in range(len(network.offsets) - 1):
        for state in range(network.offsets[layer], network.offsets[layer + 1]):
            if network.live[state]:
                release(network, state)
                network.mismatch[state] = log_of(network.mass[state]) - network.log_mass[state]
        if chooses_rows:
            rows.spread(layer)
        else:
            rows.centre(layer)


@kernel
def _go_back_and_forth(engine: GeneralEngine) -> bool:
    network, worked = engine.network, True
    for layer in range(len(network.offsets) - 2, -1, -1):
        worked = worked and engine.rows.expect(layer)
        for state in range(network.offsets[layer], network.offsets[layer + 1]):
            worked = worked and (not network.live[state] or respond(engine.response, state, True))
    if worked:
        _follow_policy(engine.rows, True)
    return worked


@kernel
def _evaluate(newton: MassNewton) -> None:
    """Set the merit, which is inf if a response fails."""
    network, newton.merit, newton.is_evaluated = newton.network, np.inf, True
    # While Newton's steps are long and go well, the response need not be better than they are.
    is_early = newton.iterations < newton.stage_start + settings.ROUGH_STEPS
    rough = min(newton.size**2 / 30, settings.ROUGH_RESPONSE) if is_early else 0.0
    newton.response.tolerance = max(rough, newton.response.finest)
    for _ in range(3):
        network.has_new_followers = False
        if not _go_back_and_forth(newton):
            return
        if not network.has_new_followers:
            break
    merit = worst = 0.0
    for state in range(len(network.live)):
        if network.live[state]:
            residue = network.residue[state] / network.temperature[state]
            merit += network.mismatch[state] ** 2 + residue**2
            worst = max(worst, abs(network.mismatch[state]), abs(residue))
    newton.merit, newton.mismatch = merit if merit < np.inf else np.inf, worst


@inline
def _renew_factor(newton: MassNewton, drift: float) -> None:
    """Factorise, unless the last factor has the same nodes and has drifted by no more than this."""
    is_stale = not newton.drift <= drift
    for state, node in enumerate(newton.network.node):
        is_stale, newton.factored_node[state] = is_stale or newton.factored_node[state] != node, node
    if is_stale:
        newton.step.factorise()
        newton.drift, newton.factorisations = 0.0, newton.factorisations + 1


@kernel
def _find_direction(newton: MassNewton) -> float:
    network = newton.network
    newton.step.reduction = settings.TIGHTEST_FORCING
    for state in range(len(network.live)):
        for pair in pairs_of(network, state):
            network.cause[pair] = network.excess_cost[pair] + network.residue[state] - network.shift[state]
    while True:
        newton.step.hessian.has_given_up, newton.step.hessian.is_rough = False, newton.mismatch > 1
        # A factor from the other side of a kink gives short steps that gain little, and look like rounding.
        _renew_factor(newton, 0.0 if newton.idle_steps else settings.FRESH_DRIFT)
        size = newton.step.find(1.0)
        if not (newton.step.hessian.has_given_up and newton.use_factors()):
            break
        newton.drift = np.inf
    for state in range(len(network.live)):
        newton.mass_step[state], newton.curve[state] = network.mass_growth[state], network.curve[state]
        newton.base_mass[state], newton.base_follows[state] = network.log_mass[state], network.follows[state]
        for pair in pairs_of(network, state):
            newton.policy_step[pair] = network.growth[pair] - network.mass_growth[state]
            newton.base_policy[pair] = network.log_policy[pair]
    return size


@inline
def _move(newton: MassNewton, length: float) -> None:
    """The policy's move is only a guess for the response."""
    network, lowest = newton.network, math.log(newton.network.source) - LOG_UNIT - 1
    highest = 1 + math.log1p(network.source / UNIT * network.n_nodes)
    for state in range(len(network.live)):
        if network.live[state]:
            move = predicted_move(length * newton.mass_step[state], newton.curve[state])
            network.log_mass[state] = min(max(newton.base_mass[state] + move, lowest), highest)
            network.follows[state] = newton.base_follows[state]
            for pair in pairs_of(network, state):
                turn = min(max(length * newton.policy_step[pair], -0.5), 0.5)
                network.log_policy[pair] = newton.base_policy[pair] + turn


@inline
def _aim_at_ties(newton: MassNewton) -> None:
    """Find the direction anew, with all the states tied whose values would change their order."""
    _move(newton, 0.0)
    newton.rows.keeps_ties, newton.drift = True, np.inf
    _evaluate(newton)
    _find_direction(newton)
    newton.rows.keeps_ties, newton.drift = False, np.inf


@inline
def _search(newton: MassNewton) -> bool:
    """Halve the step until the merit passes Armijo's test.

    Where two values are about to change their order, the step is made for the far side of a kink, and need not lead
    downhill. A few times, it then takes the step that ties them, whatever the merit. Near the end that may be noise.
    """
    merit = newton.merit
    for halvings in range(settings.MERIT_HALVINGS):
        length, allowed = 0.5**halvings, merit * (1 - settings.ARMIJO * 0.5**halvings)
        if halvings == settings.UPHILL_HALVINGS and newton.uphill_steps < settings.MOST_UPHILL_STEPS:
            newton.uphill_steps, allowed = newton.uphill_steps + 1, merit * settings.MOST_RISE
            _aim_at_ties(newton)
            length = 1.0
        _move(newton, length)
        _evaluate(newton)
        if newton.merit < allowed or (newton.size < settings.NEAR_ROUNDING and newton.merit < settings.NOISY_MERIT):
            newton.drift += newton.size * length
            return True
    return False
