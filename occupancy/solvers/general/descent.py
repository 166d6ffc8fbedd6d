"""The general engine of known models: Newton's method among true occupancies, with a line search.

The point is always a policy and its exact masses, and every step lowers the objective itself. Under `PolicyEntropy`
alone a whole step is one of soft policy iteration.
"""

import math
from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Vector, inline, kernel
from occupancy.jit.wide import minus, plus, put, times, wide_at
from occupancy.planning.plan import plan
from occupancy.polytope.problem import Problem
from occupancy.solvers import settings
from occupancy.solvers.engine import CONVERGED, ENDLESS, NO_VECTOR, OUT_OF_ITERATIONS, STALLED, TOO_MANY_STEPS
from occupancy.solvers.general.classes import Classes, plan_shares, take_shares
from occupancy.solvers.general.engine import GeneralEngine, begin, end, enter_stage
from occupancy.solvers.general.line_search import LineSearch, has_fallen
from occupancy.solvers.general.network import (
    GROUND,
    UNIT,
    Network,
    log_of,
    pairs_of,
    predicted_move,
    release,
    set_policy,
)
from occupancy.solvers.general.response import linearise, respond
from occupancy.solvers.general.stopping import is_solved


class Descent(GeneralEngine):
    """A cold solve starts from an easy problem, with a small eta and frequent restarts, and takes both away."""

    method = "Newton on the objective"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        network = self.network
        self.method = "soft policy iteration" if self.pieces.is_homogeneous else self.method
        self.search = LineSearch(network, self.rows, self.pieces)
        self.classes: Any = Classes(network) if len(network.gain) > 1 else None
        self.share, self.solved_share = 1.0, 0.0
        # Even shares could balance two tied cycles exactly, which leaves the flow between them to rounding.
        self.source_share = network.live * (2 + np.sin(np.arange(len(network.live)) ** 2.0))
        self.source_share *= network.n_nodes / max(self.source_share.sum(), 1.0)

    def advance(self) -> int:
        begin(self)
        is_warm, self.is_cold, self.detail = not self.is_cold, True, ""
        if not self.network.n_nodes or (is_warm and self._descend(1.0, self.log_source, settings.WARM_PATIENCE)):
            return end(self, True)
        if self.outcome == OUT_OF_ITERATIONS or not self.may_continue:
            return end(self, False)
        # Policy iteration mends a poor policy a few states at a time, so on a large model the planner goes first.
        if self.pieces.is_homogeneous and self.network.n_nodes > settings.PLANNED_STATES and self._start_from_plan():
            return end(self, True)
        self.note_continuation()
        # In the long run, tied cycles trade the source, and following it down under a large eta is slow.
        for is_eta_first in (False, True) if self.network.is_long_run else (True,):
            if (worked := self._start_cold(is_eta_first)) or self.outcome != STALLED:
                break
        return end(self, worked)

    def _start_from_plan(self) -> bool:
        """Descend from the regulariser's response to the values of the loss alone."""
        network, polytope = self.network, self.polytope
        if network.is_long_run:
            return False
        try:
            values = plan(polytope, self.loss).state_values
        except (SolverError, ValueError):  # the path will find out why
            return False
        network.value[:, 0], network.value[:, 1] = np.where(network.live, values, 0.0), 0.0
        network.log_mass[:] = network.log_policy[:] = 0.0
        enter_stage(self, 1.0, True)
        has_policy = _respond_to_values(self, 0 * network.log_mass)
        return has_policy and self._descend(1.0, self.log_source, settings.STAGE_PATIENCE)

    def _start_cold(self, is_eta_first: bool) -> bool:
        network, last = self.network, math.inf if is_eta_first else self.iterations + settings.PATH_PATIENCE
        network.value[:] = network.gain[:] = network.log_policy[:] = 0.0
        network.log_scale[:], self.solved_share = -math.log(len(network.log_scale)), 0.0
        may_plan = self.polytope.goal is not None

        def solve_stage(share: float, log_source: float, is_final: bool) -> bool:
            nonlocal may_plan
            steps, value = network.mass.sum() / UNIT, network.value[network.mass.argmax(), 0]
            patience = settings.STAGE_PATIENCE if self.solved_share else settings.FIRST_STAGE_PATIENCE
            if worked := self.iterations < last and self._descend(share, log_source, patience, is_final):
                self.solved_share = share
            elif self.solved_share and self.outcome == STALLED and steps > settings.LONGEST_WALK:
                self.outcome = ENDLESS if value < 0 else TOO_MANY_STEPS
            if not worked and may_plan:  # on the path, waiting for a restart may be cheaper than the goal
                may_plan, outcome = False, self.outcome
                self.outcome = CONVERGED if self._start_from_plan() else outcome
            return worked

        # Tied cycles keep their masses only if the tiny flows between them keep up. Elsewhere, predicting costs steps.
        predicts = network.is_long_run and not (self.pieces.is_homogeneous or self.pieces.curve.any())
        logs = network.log_policy if predicts else NO_VECTOR
        return self.follow_legs(solve_stage, logs, is_eta_first) or self.outcome == CONVERGED

    def _descend(self, share: float, log_source: float, patience: int, is_final: bool = True) -> bool:
        enter_stage(self, share, is_final)
        self.network.set_source(log_source)
        _normalise_policy(self.network)
        before, has_same_eta = self.network.log_mass.copy(), share == self.solved_share
        self.share, self.last_jump, jumps, last = share, 0.0, 0, self.iterations + patience
        self._follow_policy()
        # A stage that moves no mass needs no step, but in the long run it can still move the flows between cycles.
        may_rest = has_same_eta and not (is_final or self.network.is_long_run)
        if may_rest and np.abs(self.network.log_mass - before).max() < settings.STAGE_TOLERANCE:
            return True
        while (size := self._find_direction()) < np.inf:
            is_done = is_solved(self, size, 0.0)
            if is_final and self.classes is not None and (is_done or size < settings.STAGE_TOLERANCE):
                change = plan_shares(self.classes, self.step.gain_effect, self.pieces.is_homogeneous)
                if not (change < np.inf and jumps < settings.MOST_CLASS_MOVES):
                    break
                if self._share_anew(change, 0.0 if is_done else size):
                    jumps, last = jumps + 1, last + 1
                    continue
            if is_done:
                return True
            if self.iterations >= self.max_iterations:
                self.outcome = OUT_OF_ITERATIONS
            if self.iterations >= min(last, self.max_iterations):
                break
            # The exit from a tied cycle closes by a factor of e in a step, which is slow but ends within floats' range.
            last += self.pieces.is_homogeneous and abs(size - 1) < settings.CREEPING
            self.iterations += 1
            if not self._search(size):
                break
        return False

    def _follow_policy(self) -> None:
        """Give every state its true mass."""
        network = self.network
        while True:
            masses = network.initial * UNIT * network.live + network.source * self.source_share
            self.chain.factorise(False)
            self.chain.masses(masses)
            if not (self.chain.has_given_up and self.use_factors()):
                break
        _take_masses(network, masses, np.zeros(len(network.gain)))

    def _find_direction(self) -> float:
        """Newton's step, with the values moved by it. If they move far, their rounding spoils it, so it is refined."""
        network, size = self.network, np.inf
        _linearise(self)
        self.factorise(1e-2 * (1 - network.discount + network.restart if network.discount < 1 else 1e-3))
        for _ in range(settings.REFINEMENTS):
            size = self.step.find(0.0)
            if self.has_given_up():
                if not self.use_factors():
                    return np.inf
                self._follow_policy()
                return self._find_direction()
            moved = _move_values(network) if size < np.inf else 0.0
            if not moved > settings.FAR_VALUES * max(min(size, settings.FAR_VALUES), self.tolerance):
                break
            _linearise(self)
        self.mass_step = network.mass_growth.copy()
        self.search.growth[:], self.search.slope[:] = network.growth, network.advantage
        return size

    def _search(self, size: float) -> bool:
        """Lower the objective: by the policy that is best for the new values, or else along Newton's step."""
        network, search = self.network, self.search
        search.log_mass[:], search.log_policy[:] = network.log_mass, network.log_policy
        if _respond_to_values(self, self.mass_step) and self._has_fallen(size, 1.0):
            self.report(f", best response{self.detail}")
            return True
        for halvings in range(settings.HALVINGS):
            _move_along(network, search.log_mass, search.log_policy, search.growth, length := 0.5**halvings)
            _normalise_policy(network)
            if self._has_fallen(size, length):
                self.report(f", step {length:.2g}{self.detail}")
                return True
        return False

    def _has_fallen(self, size: float, length: float) -> bool:
        self._follow_policy()
        return has_fallen(self.search, size, length)

    def _share_anew(self, change: float, size: float) -> bool:
        """Move mass among the closed classes, if that matters more than the errors within them. Returns whether."""
        # A light entry can move far more than its class does, so go well below the tolerance unless that is rounding.
        least = self.tolerance * (1.0 if 0 < self.last_jump < 1e-8 else 1e-3)
        if not max(size, least) < change:
            return False
        self.last_jump, self.least_error = change, np.inf
        take_shares(self.classes, self.pieces.is_homogeneous)
        return True


@kernel
def _normalise_policy(network: Network) -> None:
    for state in range(len(network.live)):
        top, rest, at_top = -np.inf, 0.0, 0
        for pair in pairs_of(network, state):
            top = max(top, network.log_policy[pair]) if network.used[pair] else top
        for pair in pairs_of(network, state):
            below = network.log_policy[pair] - top if network.used[pair] else -np.inf
            rest, at_top = (rest, at_top + 1) if below == 0 else (rest + math.exp(below), at_top)
        log_total = math.log1p(rest + (at_top - 1))
        for pair in pairs_of(network, state):
            network.log_policy[pair] = network.log_policy[pair] - top - log_total if network.used[pair] else 0.0
            set_policy(network, pair, math.exp(network.log_policy[pair]) * network.used[pair])


@kernel
def _take_masses(network: Network, masses: Const[Vector], totals: Vector) -> None:
    """In the long run each class's masses are shares of it, and the value of its heaviest state is held."""
    for state in range(len(masses) if network.is_long_run else 0):
        own = network.component[state]
        if network.live[state]:
            is_heavier = not totals[own] or masses[state] > masses[network.anchor[own]]
            network.anchor[own], totals[own] = state if is_heavier else network.anchor[own], totals[own] + masses[state]
    for state in range(len(masses)):
        own = network.component[state]
        if network.live[state]:
            network.mass[state] = masses[state] * (UNIT / totals[own] if network.is_long_run else 1.0)
            network.log_mass[state] = log_of(network.mass[state]) + network.log_scale[own]
            network.node[state] = (
                GROUND if network.is_long_run and network.anchor[own] == state else network.home[state]
            )
            release(network, state)


@kernel
def _set_costs(engine: GeneralEngine) -> None:
    for layer in range(len(engine.network.offsets) - 1):
        engine.rows.expect(layer)


@kernel
def _linearise(engine: GeneralEngine) -> None:
    _set_costs(engine)
    for state in range(len(engine.network.live)):
        if engine.network.live[state]:
            linearise(engine.response, state)


@inline
def _level_values(network: Network) -> None:
    """Take each anchor's value off its class, or a vast common part would leave no digits for the differences."""
    for state, own in enumerate(network.component):
        if network.node[state] != GROUND:
            put(network.value, state, minus(wide_at(network.value, state), wide_at(network.value, network.anchor[own])))
    for own, state in enumerate(network.anchor):
        put(network.gain, own, plus(wide_at(network.gain, own), times(wide_at(network.value, state), network.restart)))
        put(network.value, state, (0.0, 0.0))


@kernel
def _move_values(network: Network) -> float:
    """By the step's rises. Returns the largest, as a multiple of what turns its state's policy."""
    largest = 0.0
    for state in range(len(network.live)):
        if network.live[state]:
            put(network.value, state, plus(wide_at(network.value, state), (network.rise[state], 0.0)))
            rise = abs(network.rise[state]) + abs(network.gain_rise[network.component[state]])
            largest = max(largest, rise / network.temperature[state])
    for at in range(len(network.gain)):
        put(network.gain, at, plus(wide_at(network.gain, at), (network.gain_rise[at], 0.0)))
    if network.is_long_run:
        _level_values(network)
    return largest


@kernel
def _respond_to_values(engine: GeneralEngine, mass_step: Vector) -> bool:
    """Give each state its best policy, at the mass that the step predicts. Returns whether that worked."""
    network = engine.network
    _set_costs(engine)
    for state in range(len(network.live)):
        if network.live[state]:
            move = mass_step[state]
            network.log_mass[state] += (
                math.log1p(move) if move > 0 else max(predicted_move(move, network.curve[state]), -100.0)
            )
            if not respond(engine.response, state, False):
                return False
    return True


@kernel
def _move_along(network: Network, log_mass: Vector, log_policy: Vector, step: Vector, length: float) -> None:
    """Set the policy of x (1 + length * step), a straight line in the polytope, with two exceptions.

    An entry that loses half of itself goes on as its slope would have it, and a negligible one rises in logarithms.
    """
    for state in range(len(log_mass)):
        room = network.least_log_x + 2 - log_mass[state] + network.log_scale[network.component[state]]
        for pair in pairs_of(network, state):
            growth = length * step[pair] if network.used[pair] else 0.0
            curve = network.pair_curve[pair] if network.pair_curve[pair] >= 0 else 1.0  # else no power is in sight yet
            move = math.log1p(max(growth, -0.5)) + predicted_move(2 * min(growth + 0.5, 0.0), curve)
            network.log_policy[pair] = log_policy[pair] + move
            if growth > 0:
                network.log_policy[pair] = max(log_policy[pair] + move, min(log_policy[pair] + growth, room))
