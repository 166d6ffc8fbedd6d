"""A leader as kernels see it. It owns the sum and the model, and hands each solve to the engines of its route."""

from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Flags, Indices, Mask, Struct, Table, Vector, inline, kernel, virtual
from occupancy.jit.exact import two_sum
from occupancy.jit.lanes import LANES, load, splat, store, total
from occupancy.mdp.dynamics import Dynamics, mark_reachable
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Attempt, Problem, Solution
from occupancy.solvers.diagnosis import failure
from occupancy.solvers.engine import Engine, sum_of
from occupancy.solvers.own_model import bounds_of, model_of, own_copy, set_of
from occupancy.solvers.settings import LONGEST_REST
from occupancy.status import FAILED, PAUSED, READY


class LeaderCore(Struct):
    """Kernels call the virtual methods, and read `x` and `policy` once `solve` has answered READY.

    If the first engine fails, the next takes over. Each time that happens in a row, it keeps twice as many solves.
    """

    x: Table
    policy: Table
    reachable: Flags
    available: Mask
    support: Const[Mask]  # as it was built
    loss: Table
    loss_error: Table  # what rounding has taken from `loss`
    entry_loss: Vector  # empty unless the problem is on transitions
    eta: float
    rates: Table  # each pair's rate over eta; empty unless it was built with a table of rates
    is_solved: bool
    is_adopted: bool  # x is not the solver's own
    has_inequalities: bool

    # The model as kernels may change it: the rows of a known, layered one, or the bounds of a set.
    dynamics: Dynamics
    changed: Flags  # the rows that the last change touched
    has_rows: bool
    lower: Vector
    upper: Vector
    free: Vector
    row_start: Indices
    rows_version: int  # counts the changes

    engine: Engine
    rank: int  # of the engine, in the route
    rest: int  # the solves that are left to it before the first one has another try
    next_rest: int = 1
    solves: int
    newton_steps: int
    factorisations: int

    def __init__(self, problem: Problem, route: Any) -> None:
        polytope, self.regulariser, self.route = problem.polytope, problem.regulariser, route
        self.first_polytope, self._present = polytope, (0, polytope)
        self._failed: tuple[int, tuple[Attempt, ...]] = (0, ())  # the number of a solve, and its earlier engine
        self.x, self.policy = np.zeros((2, *polytope.shape))
        self.available, self.reachable = polytope.layout.available, polytope.reachable.copy()
        self.support, self.has_inequalities = polytope.support, bool(len(polytope.budgets)) or not polytope.is_known
        self.loss, self.loss_error, self.entry_loss, self.rates, self.eta = sum_of(problem)
        self.lower = self.upper = self.free = np.zeros(0)
        if not polytope.is_known:
            self.lower, self.upper, self.free = bounds_of(polytope)
            self.row_start = np.searchsorted(polytope.entries.pair, np.arange(self.x.size + 1))
        elif polytope.is_layered:
            self.has_rows, self.dynamics = True, own_copy(polytope.mdp.dynamics)
            self.changed = np.zeros(len(self.dynamics.row_start) - 1, bool)
        self.use_engine(0, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.engine.attach(self)  # process pools copy each reference apart

    @property
    def polytope(self) -> Polytope:
        """The one that it was built on, with the changes that kernels have made."""
        if self._present[0] != self.rows_version:
            first = self.first_polytope
            is_known, bounds = first.is_known, (self.lower, self.upper, self.free)
            model = model_of(first.layout, self.dynamics) if is_known else set_of(first, *bounds)
            self._present = self.rows_version, first.on_model(model)
        return self._present[1]

    def problem(self) -> Problem:
        """The one that x solves."""
        return self._problem(self.polytope, self.loss + self.loss_error, self.eta)

    def _problem(self, polytope: Polytope, loss: Table, eta: float) -> Problem:
        on_entries = self.entry_loss if len(self.entry_loss) else None
        return Problem(polytope, loss, self.regulariser, eta * self.rates if self.rates.size else eta, on_entries)

    def use_engine(self, rank: int, guess: Solution | None) -> None:
        """Build that engine of the route. Most runs never need a later one, and so never wait for it to compile."""
        kind = self.route[rank]
        keeps_entries = getattr(kind, "keeps_entries", False)
        polytope = self.first_polytope if keeps_entries else self.polytope
        engine = kind(problem := self._problem(polytope, self.loss, 1.0 if self.rates.size else self.eta))
        engine.start(problem, guess)
        engine.attach(self)
        if keeps_entries and self.rows_version:
            self.changed[:] = True
            engine.refresh()
        engine.shift(self.loss_error, 1.0, self.eta)
        self.engine, self.rank, self.is_solved, self.is_adopted = engine, rank, False, False

    @virtual
    def switch(self, rank: int) -> bool:
        """Go on with that engine from the last x, if the route has one. Returns whether."""
        if self.rank < rank < len(self.route):
            self._failed = self.solves + 1, self.engine.attempts()
        if rank < len(self.route):
            self.use_engine(rank, Solution(self.x, self.policy, 0.0) if self.x.any() else None)
        return rank < len(self.route)

    def attempts(self) -> tuple[Attempt, ...]:
        """What the last solve did."""
        return (self._failed[1] if self._failed[0] == self.solves else ()) + self.engine.attempts()

    def failure(self) -> SolverError:
        """The error for a solve that answered FAILED."""
        own = getattr(self.engine, "failure", None)
        return own() if own else failure(self.problem(), self.attempts())

    @virtual
    @kernel
    def solve(self) -> int:
        """Bring `x` and `policy` up to date. Returns READY, FAILED, or PAUSED if it needs another call."""
        if self.is_solved:
            return READY
        if self.rank and not self.rest:
            self.switch(0)
        status = self.engine.advance()
        if status == PAUSED:
            return PAUSED
        self.newton_steps += self.engine.iterations
        self.factorisations += self.engine.factorisations
        if status == FAILED:
            self.rest, self.next_rest = self.next_rest, min(2 * self.next_rest, LONGEST_REST)
            if self.switch(self.rank + 1):
                return PAUSED
        else:
            self.engine.read(self.x, self.policy)
            self.rest, self.next_rest = max(self.rest - 1, 0), max(self.next_rest - (self.rank == 0), 1)
        self.is_solved, self.solves = status == READY, self.solves + 1
        return status

    @virtual
    @kernel
    def add(self, loss: Const[Table], eta: float) -> None:
        """Add a table to the sum, and take a new rate. If either is not finite, it raises and changes nothing."""
        _check_increment(loss, eta)
        _accumulate(self, loss, 1.0, eta)

    @virtual
    @kernel
    def step(self, loss: Const[Table], eta: float) -> None:
        """Move on from the solved x to the minimiser of eta <., loss> + the Bregman divergence from x."""
        _check_increment(loss, eta)
        if self.has_inequalities:  # otherwise the sum is minus the slopes already, up to a constant on the polytope
            self.recentre()
        _accumulate(self, loss, eta / self.eta, self.eta)

    @virtual
    @kernel
    def slopes(self, out: Table) -> None:
        """The regulariser's derivatives at the solved x; 0 off the support. Finite even where x underflows."""
        self.engine.slopes(self.x[: len(self.x) * self.is_adopted], out)

    @virtual
    @kernel
    def recentre(self) -> None:
        """Replace the sum by one whose minimiser, at the present rates, is the last x without any multiplier's help.

        `set_rates`, `recentre` and `add` make a mirror step with new rates.
        """
        self.engine.recentre(self.x[: len(self.x) * self.is_adopted])

    @virtual
    @kernel
    def reset(self, eta: float) -> None:
        """Empty the sum, and take a new rate."""
        self.loss[:] = self.loss_error[:] = 0.0
        self.entry_loss[:] = 0.0
        self.eta, self.is_solved, self.is_adopted = eta, False, False
        self.engine.restart(eta)

    @virtual
    @kernel
    def set_rates(self, rates: Const[Table]) -> None:
        """New rates, for a leader that was built with a table of them."""
        if not self.rates.size:
            raise ValueError("a rate for each pair needs a leader that was built with a table as eta")
        for pair in range(np.uint64(rates.size)):
            if self.support.flat[pair] and not 0 < rates.flat[pair] < np.inf:
                raise ValueError("a pair's learning rate is not a positive number")
        for pair in range(np.uint64(rates.size)):
            self.rates.flat[pair] = rates.flat[pair] if self.support.flat[pair] else 1.0
        self.is_solved = self.is_adopted = False
        self.engine.refresh()

    @virtual
    @kernel
    def set_rows(self, probability: Const[Vector]) -> None:
        """New probabilities for the entries of the model's `dynamics`, in that order. The sum stays."""
        if not self.has_rows:
            raise ValueError("set_rows needs a known, layered model")
        own, row_start, changed = self.dynamics.probability, self.dynamics.row_start, self.changed
        for row in range(len(changed)):  # an epoch changes few rows, and comparing costs far less than loading
            begin, end, differences = np.uint64(row_start[row]), np.uint64(row_start[row + 1]), 0
            for entry in range(begin, end):
                differences += own[entry] != probability[entry]
            changed[row] = differences > 0
            for entry in range(begin, end if differences else begin):
                own[entry] = probability[entry]
        mark_reachable(self.dynamics, self.reachable)
        _note_new_model(self)

    @virtual
    @kernel
    def set_box(self, lower: Const[Vector], upper: Const[Vector]) -> None:
        """New bounds for the `entries` of a box. Each row must hold a distribution, and no upper bound be 0."""
        if not len(self.free):
            raise ValueError("set_box needs a ConfidenceSet")
        for entry in range(len(self.lower)):
            self.lower[entry], self.upper[entry] = max(lower[entry], 0.0), min(upper[entry], 1.0)
        _note_new_model(self)

    @virtual
    @kernel
    def set_balls(self, centre: Const[Vector], radius: Const[Table]) -> None:
        """New centres for the `entries` of an `L1Set`, and new radii, positive where the old ones were."""
        if not len(self.free):
            raise ValueError("set_balls needs an L1Set")
        for pair in range(len(self.free)):
            self.free[pair] = min(radius.flat[pair] / 2, 1.0)
            for entry in range(self.row_start[pair], self.row_start[pair + 1]):
                self.lower[entry], self.upper[entry] = 0.0 if self.free[pair] > 0 else centre[entry], centre[entry]
        _note_new_model(self)


@inline
def _note_new_model(core: LeaderCore) -> None:
    core.rows_version, core.is_solved, core.is_adopted = core.rows_version + 1, False, False
    if core.engine.follows_model:
        core.engine.refresh()
    else:
        core.switch(core.rank)


@inline
def _check_increment(loss: Const[Table], eta: float) -> None:
    zeros, whole_lanes = splat(0.0), loss.size & -LANES
    for pair in range(0, whole_lanes, LANES):
        zeros += load(loss, pair) * 0.0
    zero = total(zeros)
    for pair in range(whole_lanes, loss.size):
        zero += loss.flat[pair] * 0.0
    if not (zero == 0 and 0 < eta < np.inf):
        raise ValueError("the loss estimate or the bonus is not finite, or the learning rate is not positive")


@inline
def _accumulate(core: LeaderCore, loss: Const[Table], weight: float, eta: float) -> None:
    """Add weight * loss to the sum, and keep the rounding errors."""
    summed, errors, whole_lanes = core.loss, core.loss_error, loss.size & -LANES
    for pair in range(0, whole_lanes, LANES):
        high, error = two_sum(load(summed, pair), load(loss, pair) * weight)
        store(summed, pair, high)
        store(errors, pair, load(errors, pair) + error)
    for pair in range(whole_lanes, loss.size):
        summed.flat[pair], last_error = two_sum(summed.flat[pair], loss.flat[pair] * weight)
        errors.flat[pair] += last_error
    core.eta, core.is_solved, core.is_adopted = eta, False, False
    core.engine.shift(loss, weight, eta)


@kernel
def take_iterate(x: Const[Table], reachable: Const[Flags], available: Const[Mask], own: Table, policy: Table) -> bool:
    """Put `x` in the place of `own` wherever it is positive, and set the policy. Returns whether that is everywhere."""
    is_whole = True
    for state in range(len(x)):
        mass = count = 0.0
        for action in range(x.shape[1]):
            if not (reachable[state] and available[state, action]):
                own[state, action] = 0.0
            elif 0 < x[state, action] < np.inf:
                own[state, action] = x[state, action]
            else:
                is_whole = False
            mass, count = mass + own[state, action], count + available[state, action]
        for action in range(x.shape[1]):
            if mass > 0:
                policy[state, action] = own[state, action] / mass
            elif not reachable[state]:
                policy[state, action] = available[state, action] / count
    return is_whole
