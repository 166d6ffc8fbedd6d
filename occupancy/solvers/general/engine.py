"""What the general engines share: their parts, their point, and all that follows from a solved one."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Table, Vector, kernel, virtual
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.problem import Attempt, Problem, Solution
from occupancy.solvers import settings
from occupancy.solvers.continuation import Secant, follow_path, go_back, snapshot
from occupancy.solvers.engine import (
    CONVERGED,
    MASS_TOO_SMALL,
    OUTCOMES,
    STALLED,
    Carried,
    Engine,
    Multipliers,
    Sensitivity,
    sum_of,
)
from occupancy.solvers.general.choice import chain_for, hessian_for
from occupancy.solvers.general.hessian import add_row_responses, mean_rise, row_growth
from occupancy.solvers.general.network import LOG_UNIT, UNIT, Network, entries_of, pairs_of
from occupancy.solvers.general.response import Response, write_slopes
from occupancy.solvers.general.rows import Rows, find_pivots
from occupancy.solvers.general.sets import SetRows, listing_of
from occupancy.solvers.general.soft_rows import SoftRows
from occupancy.solvers.general.step import BellmanStep, NewtonStep, Step
from occupancy.solvers.general.tied_rows import TiedRows
from occupancy.solvers.pieces import COMPLEMENT, PAIRS, POLICY, TRANSITIONS, Pieces, derivatives, divide_weights
from occupancy.solvers.pool import idle_of_shape
from occupancy.status import FAILED, PAUSED, READY

_POINT = ("log_mass", "log_policy", "value", "gain", "log_scale", "temperature", "probability", "node", "follows")


class GeneralEngine(Engine):
    """Its point is each state's log mass, log policy and value. A subclass moves that to the solution."""

    network: Network
    rows: Rows
    soft_rows: SoftRows  # the same, if the regulariser is on transitions
    pieces: Pieces
    response: Response
    step: Step
    is_cold: bool
    is_begun: bool
    is_final: bool  # the present stage is the problem itself
    least_mass: float  # in units; below it the source would show
    prefers_factor: bool  # since an iterative solve gave up
    may_continue: bool = True  # if the first attempt fails
    has_broken_ties: bool
    least_error: float
    idle_steps: int  # since that last fell by half
    has_continued: bool  # this solve needed the continuation, after so much work:
    first_iterations: int
    first_factorisations: int
    first_error: float

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        polytope, listing = problem.polytope, listing_of(problem)
        self.pieces = pieces = Pieces(problem.regulariser.pieces(), polytope.shape)
        self.network = network = Network(polytope, listing, pieces.has(COMPLEMENT) or pieces.has(POLICY))
        if problem.is_on_transitions:
            self.rows = self.soft_rows = SoftRows(network, listing, pieces)
        else:
            has_balls = isinstance(polytope.model, L1Set)
            self.rows = Rows(network) if polytope.is_known else TiedRows(network, listing, pieces, has_balls)
        self.response = Response(network, self.rows, pieces)
        self.follows_model = not (polytope.is_known or listing.is_compact)
        wanted = settings.LOG_SOURCE if polytope.is_known else settings.LOG_SOURCE_OVER_SETS
        self.log_source = self.least_log_source = max(wanted, -settings.LOG_WEIGHT_RANGE / (1 + pieces.curve.max()))
        self.least_mass = math.exp(self.log_source + LOG_UNIT) * settings.SOURCE_MARGIN * (self.log_source > wanted)
        self.polytope, self.is_cold, self.detail = polytope, True, ""
        self.attach(self)
        self._choose_linear_algebra()
        self.blank = snapshot(self) if len(network.successor) + len(network.used) <= settings.MOST_SHARED else []

    def _choose_linear_algebra(self) -> None:
        network, self.built_for_factor = self.network, self.prefers_factor
        self.chain = chain_for(network, self.prefers_factor)
        if self.pieces.is_homogeneous:
            self.step = BellmanStep(network, self.chain)
        else:
            self.step = NewtonStep(network, hessian_for(network, isinstance(self.rows, TiedRows), self.prefers_factor))

    def has_given_up(self) -> bool:
        """Whether an iterative solve did, since the last time that this was asked."""
        parts = [self.chain, *([] if self.pieces.is_homogeneous else [self.step.hessian])]  # type: ignore[attr-defined]
        has_any = any(part.has_given_up for part in parts)
        for part in parts if has_any else ():
            part.has_given_up = False
        return has_any

    @virtual
    def use_factors(self) -> bool:
        """Replace the iterative solves by factors if they fit, or else by more patient ones. False if that was done."""
        if self.prefers_factor:
            return False
        self.prefers_factor, reduction = True, self.step.reduction
        self._choose_linear_algebra()
        self.step.reduction = reduction
        return True

    @staticmethod
    def idle(problem: Problem) -> list[Any]:
        polytope, (pair, successor, *_), pieces = problem.polytope, listing_of(problem), list[Hashable]()
        for target, function, weight in problem.regulariser.pieces():
            terms = () if target == "policy" else function.built_in_terms()
            if terms is None or not isinstance(weight, float) or len(pair) + problem.loss.size > settings.MOST_SHARED:
                return []
            pieces.append((target, *terms, weight))
        masks = (mask.tobytes() for mask in (polytope.layout.available, polytope.support, pair, successor))
        kind: Any = (type(polytope.model), polytope.kind, polytope.discount, type(problem.eta))
        return idle_of_shape(polytope.layout.widths, *kind, *masks, *pieces)

    def start(self, problem: Problem, guess: Solution | None) -> None:
        self.polytope = polytope = problem.polytope
        network, listing = self.network, listing_of(problem)
        go_back(self.blank)
        self.carry_on()
        self.loss[:], self.loss_error[:], self.entry_loss[:], self.rates[:], eta = sum_of(problem)
        if not network.is_long_run:
            network.initial[: polytope.layout.widths[0]] = polytope.layout.initial
        if isinstance(self.rows, SetRows):
            self.rows.lower[:], self.rows.upper[:], self.rows.free[:] = listing[2:5]
        network.probability[:] = listing.upper
        find_pivots(self.rows)
        network.set_source(self.log_source)
        self.refresh()
        self.restart(eta)
        if guess is not None:
            self._take_guess(guess)

    def _take_guess(self, guess: Solution) -> None:
        network, masses = self.network, np.where(guess.x > 0, guess.x, 0.0).sum(axis=1)
        if masses.any() and (masses < (2 if network.is_layered else 1e30)).all():
            network.log_mass[:] = np.log(np.maximum(masses, least := max(network.source / UNIT, 1e-307)))
            network.log_policy[:] = (np.log(np.fmax(guess.x, 1e-300)) - network.log_mass[:, None]).ravel()
            if network.is_long_run:
                shares = np.maximum(np.bincount(network.component, masses * network.live), least)
                network.log_scale[:] = np.log(shares) - np.log(shares.sum())
            self.is_cold = False

    def attach(self, leader: Any) -> None:
        super().attach(leader)
        network = self.network
        network.loss, network.loss_error, network.entry_loss = self.loss, self.loss_error, self.entry_loss
        network.marginal = network.marginal if len(network.inverse_bend) else network.probability
        if self.follows_model and not isinstance(leader, Engine):
            self.rows.lower, self.rows.upper, self.rows.free = leader.lower, leader.upper, leader.free  # type: ignore[attr-defined]

    @kernel
    def shift(self, loss: Const[Table], weight: float, eta: float) -> None:
        self.eta, self.is_begun = eta, False

    @kernel
    def restart(self, eta: float) -> None:
        self.eta, self.is_begun, self.is_cold = eta, False, True

    @kernel
    def refresh(self) -> None:
        self.is_begun = False
        if self.rates.size:
            divide_weights(self.pieces, self.rates)

    @kernel
    def read(self, x: Table, policy: Table) -> None:
        network = self.network
        for state in range(len(network.live)):
            scale = math.exp(network.log_scale[network.component[state]])
            scale *= scale * network.mass[state] > settings.UNDERFLOW * UNIT  # or only the source keeps it alive
            for pair in pairs_of(network, state):
                x.flat[pair] = network.flow[pair] / UNIT * scale
                policy.flat[pair] = network.policy[pair] if network.live[state] else network.uniform[pair]

    @kernel
    def slopes(self, adopted: Const[Table], out: Table) -> None:
        _adopt(self.network, adopted)
        self.pieces.scale, self.pieces.has_rates = 1.0, False  # the regulariser's own slopes, without the rates
        write_slopes(self.response, out)
        self.pieces.scale, self.pieces.has_rates = 1 / self.eta, True

    @kernel
    def recentre(self, adopted: Const[Table]) -> None:
        network, self.pieces.scale = self.network, 1 / self.eta
        _adopt(network, adopted)
        write_slopes(self.response, self.loss)
        for pair in range(self.loss.size):
            self.loss.flat[pair], self.loss_error.flat[pair] = -self.loss.flat[pair], 0.0
            if len(self.entry_loss) and network.used[pair]:
                log_x = network.log_mass[pair // network.n_actions] + network.log_policy[pair]
                for entry in entries_of(network, pair):
                    log_q = log_x + self.soft_rows.log_probability[entry]
                    slope = derivatives(self.pieces, TRANSITIONS, pair, log_q)[0]
                    self.entry_loss[entry] = -slope if abs(slope) < np.inf else 0.0
        network.value[:] = network.gain[:] = 0.0

    def multipliers(self) -> Multipliers:
        network, q = self.network, None
        values = np.where(network.live, network.value[:, 0] + network.value[:, 1], np.nan)
        if self.polytope.goal is not None:
            values[self.polytope.goal] = 0.0
        if isinstance(self.rows, SetRows):
            x = network.flow / UNIT * (network.mass > settings.UNDERFLOW * UNIT).repeat(network.n_actions)
            q = self.rows.transitions(self.polytope, x)
        gain = float(network.gain[network.log_scale.argmax()].sum()) if network.is_long_run else None
        return q, values, np.zeros(0), gain

    def factorise(self, reduction: float) -> None:
        """Prepare for `find_growth` at the solution."""
        self.step.reduction, self.factorisations = reduction, self.factorisations + 1
        self.step.factorise()

    def find_growth(self, loss: Vector) -> Vector:
        """The change of ln x when the loss changes so. It is the network's own array."""
        self.step.moves_classes = True
        np.multiply(loss, self.network.used, out=self.network.cause)
        self.step.find(0.0)
        self.step.moves_classes = False
        return self.network.growth

    def respond(self, x: Table, loss: Table) -> Sensitivity | None:
        """By iterative refinement: the advantage that a solve leaves is solved for again, until nothing changes."""
        network, rises, flat = self.network, np.zeros(len(x)), x.ravel()
        if not network.n_nodes:
            return Sensitivity(np.zeros(x.shape), rises)
        self.break_ties()
        self.factorise(settings.GRADIENT_FORCING)
        cause, last, q = loss.ravel(), np.full(x.size, np.inf), np.zeros(len(network.successor))
        rounding = settings.SUM_ROUNDING * np.max(flat * np.abs(cause) / np.where(flat > 0, network.bend, 1.0))
        is_trusted = False  # until a linear solve converges, a change that stands still may only have stalled
        for _ in range(settings.REFINEMENTS):
            with np.errstate(all="ignore"):
                change = np.where(flat > 0, self.find_growth(cause) * flat, 0.0)
                if not self.has_given_up():
                    is_trusted = True
                elif self.use_factors():
                    self.chain.factorise(False)
                    return self.respond(x, loss)
                rises += network.rise
                allowed = settings.GRADIENT_TOLERANCE * np.abs(change).max() + rounding
                if is_trusted and np.abs(change - last).max() <= allowed < np.inf:
                    network.rise[:] = rises
                    _change_of_transitions(network, flat, change, q)
                    return Sensitivity(change.reshape(x.shape), rises, q)
            cause, last, network.rise[:] = network.advantage.copy(), change, rises
            add_row_responses(network, -1.0)
        network.imbalance[:] = 0.0
        return None

    def break_ties(self) -> None:
        """Of the states whose values tie over a set, keep together those that still tie when the losses move a sliver.

        Symmetry can tie states that have no mass to trade. Those that stay tied do trade, as a derivative assumes.
        The point itself goes back, since a sliver can be large beside a derivative that nearly cancels.
        """
        network = self.network
        if self.has_broken_ties or np.array_equal(network.node, network.home) or not network.is_layered:
            return
        exact = [*snapshot(self), (self, "loss_error", self.loss_error.copy())]
        # Under `Complement`, a pair with nearly all the mass has a vast bend, which a sliver of would move the others.
        bends = np.fmin(
            network.bend, np.where(network.policy > 0.5, network.temperature.repeat(network.n_actions), np.inf)
        )
        self.loss_error.ravel()[:] += settings.TIE_BREAK * bends * np.sin(np.arange(len(bends)) ** 2.0)
        self._solve_again()
        groups = network.node.copy()
        go_back(exact)
        self._solve_again()
        network.node[:], self.has_broken_ties = groups, True

    def _solve_again(self) -> None:
        while (status := self.advance()) == PAUSED:
            pass
        if status == FAILED:
            raise SolverError(f"the derivative at a tie could not be found\n{self.attempts()[-1]}")

    def take_point(self, other: "GeneralEngine") -> None:
        """Go on from where another engine on the same polytope stands."""
        for name in ("log_mass", "log_policy", "value", "gain", "log_scale"):
            getattr(self.network, name)[:] = getattr(other.network, name)
        self.is_cold = other.is_cold

    def easy_share(self) -> float:
        """A share of eta at which the regulariser outweighs the loss, so that the problem is easy."""
        at_goal = [0.0] * (self.polytope.goal is not None)  # there a common loss counts too
        losses = np.concatenate([self.loss.ravel()[self.network.used], self.entry_loss, at_goal])
        self.pieces.scale = 1 / self.eta
        mean_x = 1 / ((1 - self.network.discount) * len(losses)) if self.network.discount < 1 else 1.0
        slope = min(_typical_slope(self, math.log(x)) for x in (1.0, max(mean_x, 1.0)))
        return min(slope / max(np.ptp(losses), 1e-300), 1.0) if slope else 1.0

    def follow_legs(self, solve: Callable[[float, float, bool], bool], logs: Vector, is_eta_first: bool = True) -> bool:
        """The path from an easy problem has two legs: eta grows, and the source fades from where all states are heavy.

        `solve` takes a stage's share of eta, its log source, and whether it is the last. A secant predicts `logs`.
        """
        growing, secant = -math.log(self.easy_share()), Secant(logs)
        fading = (
            math.log(settings.FIRST_SOURCE * (len(self.network.offsets) - 1) / self.network.n_nodes) - self.log_source
        )

        def solve_stage(distance: float) -> bool:
            to_fade = min(distance, fading) if is_eta_first else max(distance - growing, 0.0)
            share, log_source = math.exp(to_fade - distance), self.log_source + to_fade
            self.detail = f", eta times {share:.1e}, source 1e{log_source / math.log(10):.0f}"
            is_growing = to_fade == (fading if is_eta_first else 0.0)
            # ln x is nearly linear in ln source, and in eta under the entropy, or in ln eta under a power.
            along = share if is_growing and not self.pieces.curve.any() else distance
            secant.predict(is_growing, along)
            if worked := solve(share, log_source, not distance):
                secant.add(is_growing, along)
            return worked

        return follow_path(self, growing + fading, solve_stage, fading if is_eta_first else growing)

    def note_continuation(self) -> None:
        """The first attempt ends here."""
        self.has_continued, self.first_error = True, self.error
        self.first_iterations, self.first_factorisations = self.iterations, self.factorisations

    def attempts(self) -> tuple[Attempt, ...]:
        if not self.has_continued:
            return super().attempts()
        first = Attempt(
            self.method, OUTCOMES[STALLED], self.first_iterations, self.first_factorisations, self.first_error
        )
        work = self.iterations - first.iterations, self.factorisations - first.factorisations
        last = Attempt(f"{self.method}, with continuation", OUTCOMES[self.outcome], *work, self.error)
        return (first, last) if first.iterations else (last,)

    def carried(self) -> Carried:
        yield from ((self, name) for name in ("is_cold", "prefers_factor"))
        yield from ((self.network, name) for name in (*_POINT, "mass", "policy", "flow"))
        yield from [(self.network, "successor")] * getattr(self.rows, "is_compact", False)
        yield from ((self.rows, name) for name in self.rows.carried)

    def carry_on(self) -> None:
        if self.prefers_factor != self.built_for_factor:
            self._choose_linear_algebra()


@kernel
def begin(engine: GeneralEngine) -> None:
    """Start a solve."""
    engine.iterations, engine.factorisations, engine.has_continued, engine.is_begun = 0, 0, False, True
    engine.has_broken_ties = False
    enter_stage(engine, 1.0, True)


@kernel
def enter_stage(engine: GeneralEngine, share: float, is_final: bool) -> None:
    """Go on with this share of eta."""
    engine.pieces.scale, engine.is_final, engine.outcome = 1 / (engine.eta * share), is_final, STALLED
    engine.error, engine.least_error, engine.idle_steps = np.inf, np.inf, 0


@kernel
def end(engine: GeneralEngine, has_converged: bool) -> int:
    """End a solve, and return its status."""
    network = engine.network
    engine.outcome = CONVERGED if has_converged else engine.outcome
    for state in range(len(network.live) if has_converged or engine.outcome == STALLED else 0):
        if network.live[state] and network.mass[state] < engine.least_mass:
            engine.outcome = MASS_TOO_SMALL
    engine.is_begun, engine.is_cold = False, engine.outcome != CONVERGED
    return READY if engine.outcome == CONVERGED else FAILED


@kernel
def _typical_slope(engine: GeneralEngine, log_x: float) -> float:
    """The size of the regulariser's slope at this x, over eta."""
    largest = 0.0
    for pair in range(len(engine.network.used)):
        own = 0.0
        for target in range(PAIRS, len(engine.pieces.first) - 1) if engine.network.used[pair] else range(0, 0):
            slope, bend, _ = derivatives(engine.pieces, target, pair, log_x if target != POLICY else 0.0)
            own += max(abs(slope), bend)
        largest = max(largest, own)
    return largest


@kernel
def _adopt(network: Network, x: Const[Table]) -> None:
    for state in range(len(x)):
        mass = x[state].sum()
        network.log_mass[state] = math.log(mass) if mass > 0 else network.log_mass[state]
        for pair in pairs_of(network, state):
            if x.flat[pair] > 0:
                network.log_policy[pair] = math.log(x.flat[pair] / mass)


@kernel
def _change_of_transitions(network: Network, x: Const[Vector], change: Const[Vector], out: Vector) -> None:
    for pair in range(len(x)):
        means = (
            (mean_rise(network, pair, 1.0), mean_rise(network, pair, -1.0)) if len(network.inverse_bend) else (0.0, 0.0)
        )
        for entry in entries_of(network, pair):
            out[entry] = change[pair] * network.marginal[entry]
            if len(network.inverse_bend):
                out[entry] += x[pair] * network.probability[entry] * row_growth(network, entry, means)
