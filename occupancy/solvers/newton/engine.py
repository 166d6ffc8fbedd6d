"""The fast path as an engine. It carries its slack and its factor from one solve to the next."""

import weakref
from typing import Any

import numpy as np

from occupancy.jit import Const, Table, Vector, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.jit.lanes import LANES, gather, if_less, load, magnitude, splat, store, total, worse, worst_of
from occupancy.mdp.dynamics import expectation
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.separable import write_slopes
from occupancy.solvers import settings
from occupancy.solvers.engine import NO_TABLE, NO_VECTOR, Carried, Multipliers, Sensitivity
from occupancy.solvers.flows import UNIT, factorise_weights, horizon_of, unpack, worst_share
from occupancy.solvers.linear.packing import pair_of
from occupancy.solvers.linear.system import solve_scaled, state_sums
from occupancy.solvers.newton.anchor import guess_levels, keep_levels, shift_slack
from occupancy.solvers.newton.driver import iterate
from occupancy.solvers.newton.links import SumLink, link_of, sum_penalty
from occupancy.solvers.newton.search import Searching
from occupancy.solvers.newton.state import refactorise, reset
from occupancy.solvers.pool import idle_of_model
from occupancy.status import READY

_CARRIED = (
    *("slack", "flow", "weight", "log_x", "level", "rounding"),
    *("factor_is_usable", "factor_age", "factor_steps", "factor_total", "recent_steps"),
)


class DualNewton(Searching):
    """A new loss moves the slack and leaves V as it is, which is close to the next solution."""

    method, keeps_entries = "Newton on the dual", True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, link_of(problem.regulariser))
        self.follows_model = True
        self.regulariser: Any = None
        self.last_x: Any = None  # a weak reference to its last answer

    @staticmethod
    def idle(problem: Problem) -> list[Any]:
        return idle_of_model(problem.polytope.model, problem.polytope.reachable, DualNewton)

    def start(self, problem: Problem, guess: Solution | None) -> None:
        """If the guess is its own last answer, it goes on from all that this solve left."""
        dynamics = problem.polytope.model.dynamics
        regulariser = problem.regulariser
        last = self.last_x
        self.last_x = None
        if self.dynamics is not dynamics:
            self.dynamics, last = dynamics, None
            self.system.load(dynamics)
        if self.regulariser is not regulariser:
            terms = regulariser.built_in_terms()
            if self.regulariser is not None and (not terms or terms != self.regulariser.built_in_terms()):
                self.use_link(link_of(regulariser))
                last = None
            self.regulariser, self.is_tsallis = regulariser, bool(terms) and regulariser.power_law > 1
        if guess is not None and last is not None and guess.x is last():
            call_unchecked(_resume, self, problem.loss, problem.eta)
        else:
            call_unchecked(_start, self, problem.loss, problem.eta, NO_TABLE if guess is None else guess.x)

    def attach(self, leader: Any) -> None:
        super().attach(leader)
        self.dynamics, self.reachable, self.system.changed = leader.dynamics, leader.reachable, leader.changed

    @kernel
    def advance(self) -> int:
        return iterate(self)

    @kernel
    def shift(self, loss: Const[Table], weight: float, eta: float) -> None:
        shift_slack(self, loss, weight, eta)

    @kernel
    def restart(self, eta: float) -> None:
        self.eta, self.rate = eta, eta * self.link.gain
        keep_levels(self)
        reset(self)

    @kernel
    def refresh(self) -> None:
        self.system.load(self.dynamics)
        self.restart(self.eta)

    @kernel
    def slopes(self, adopted: Const[Table], out: Table) -> None:
        link, slack, place = self.link, self.slack, self.packing.packed_place
        unit, offset = -1 / link.gain, 0.0 if link.is_power else link.top_slope + 1 / link.gain
        for pair in range(np.uint64(out.size)):
            own = slack[place[pair]] if place[pair] < len(slack) else np.inf
            out.flat[pair] = own * unit + offset if own < np.inf else 0.0
        write_slopes(link.regulariser, adopted, out)

    def multipliers(self) -> Multipliers:
        call_unchecked(_write_values, self, values := np.empty(len(self.reachable)))
        return None, values, NO_VECTOR, None

    def objective(self, problem: Problem, x: Table, q: Vector | None) -> float:
        self.last_x = weakref.ref(x)
        if self.is_tsallis:
            return call_unchecked(_power_objective, self, x)
        if type(self.link) is SumLink:
            penalty = call_unchecked(sum_penalty, self.link, self.slack, self.log_x)
            return float(np.vdot(x, problem.loss)) + penalty / problem.eta
        return problem.objective(x)

    def respond(self, x: Table, loss: Table) -> Sensitivity | None:
        found = Sensitivity(np.empty(x.shape), np.empty(len(x)))
        return found if call_unchecked(_respond, self, loss, found.x, found.values) else None

    def carried(self) -> Carried:
        yield from ((self, name) for name in _CARRIED)

    def carry_on(self) -> None:
        factorise_weights(self)
        self.phase = READY


@kernel
def _start(newton: DualNewton, loss: Const[Table], eta: float, guess: Const[Table]) -> None:
    for pair in range(np.uint64(loss.size)):
        newton.loss.flat[pair] = loss.flat[pair]
    newton.eta, newton.rate = eta, eta * newton.link.gain
    guess_levels(newton, guess)
    reset(newton)


@kernel
def _resume(newton: DualNewton, loss: Const[Table], eta: float) -> None:
    change = newton.loss_error  # which a single solve has no other use for
    for pair in range(np.uint64(loss.size)):
        change.flat[pair], newton.loss.flat[pair] = loss.flat[pair] - newton.loss.flat[pair], loss.flat[pair]
    shift_slack(newton, change, 1.0, eta)
    change[:] = 0.0


@kernel
def _power_objective(newton: DualNewton, x: Table) -> float:
    """A power of x is a multiple of x times its slope, which the slack holds."""
    linear, sums = 0.0, splat(0.0)
    for pair in range(np.uint64(x.size)):
        linear += x.flat[pair] * newton.loss.flat[pair]
    for pair in range(0, len(newton.flow), LANES):
        slack = load(newton.slack, pair)
        sums += if_less(slack, np.inf, load(newton.flow, pair) * (1 / UNIT) * slack, 0.0)
    return linear - total(sums) / newton.rate / (1 - 1 / newton.link.exponent)


@kernel
def _write_values(newton: DualNewton, values: Vector) -> None:
    """V, from each state's heaviest pair."""
    dynamics, packing, link, values[:] = newton.dynamics, newton.packing, newton.link, 0.0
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
    for state in range(len(values)):
        values[state] = values[state] if newton.reachable[state] else np.nan


@kernel
def _imbalance_of_change(newton: DualNewton) -> float:
    """Set `step` to what each state gains when the slack moves by `change`. Returns the largest change of an ln x."""
    packing, moved, size = newton.packing, newton.previous, splat(0.0)
    for pair in range(0, packing.n_pairs, LANES):
        growth = load(newton.change, pair) * load(newton.elasticity, pair) / load(newton.slack, pair)
        store(moved, pair, 0.0 - load(newton.weight, pair) * load(newton.change, pair))
        size = worse(if_less(0.0, load(newton.flow, pair), magnitude(growth), 0.0), size)
    for slot in range(0, packing.n_slots, LANES):
        store(newton.step, slot, 0.0 - state_sums(packing, slot, moved, packing.first_pair[slot]))
    newton.system.spread(0, horizon_of(newton), moved, newton.step)
    return worst_of(size)


@kernel
def _respond(newton: DualNewton, loss: Const[Table], change: Table, rises: Vector) -> bool:
    """Returns whether the changes of x keep the flows in balance."""
    packing, system, step, ahead = newton.packing, newton.system, newton.step, newton.previous
    if newton.factor_steps or newton.factor_age or not newton.factor_is_usable:
        refactorise(newton)
    for pair in range(0, packing.n_pairs, LANES):
        store(newton.change, pair, gather(loss, packing.table_place, pair) * newton.rate)
    first_size, system.reduction = _imbalance_of_change(newton), settings.EXACT_FORCING
    solve_scaled(system, step, newton.scale)
    for state, slot in enumerate(packing.slot_of):
        rises[state] = step[slot] / newton.rate if newton.reachable[state] else 0.0
    system.expect(0, horizon_of(newton), step, ahead)
    for slot in range(0, packing.n_slots, LANES):
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            store(newton.change, pair, load(newton.change, pair) + load(ahead, pair) - load(step, slot))
    size = _imbalance_of_change(newton)
    unpack(newton, newton.previous, 1 / UNIT, change)
    allowed = settings.GRADIENT_TOLERANCE * (size + settings.CANCELLED_GRADIENT * first_size)
    return worst_share(newton, step) * horizon_of(newton) <= allowed
