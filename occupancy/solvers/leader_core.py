"""A leader as kernels see it: plain (S, A) tables, and the calls that every solver behind one must answer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Flags, Mask, Struct, Table, Vector, inline, kernel, virtual
from occupancy.jit.direct import call_unchecked
from occupancy.jit.exact import two_sum
from occupancy.jit.lanes import LANES, load, splat, store, total
from occupancy.polytope.problem import Problem
from occupancy.status import PAUSED, READY

TOLERANCE = 1e-10  # the estimated relative error of x at which a solve stops. The promise is 1e-9.
Carried = Iterator[tuple[Any, str]]


class Sensitivity(NamedTuple):
    """How a solution changes with its loss, along one direction."""

    x: Table
    values: Vector
    q: Vector
    prices: Vector


class LeaderCore(Struct):
    """Kernels call the virtual methods, and read `x` and `policy` once `solve` has answered READY."""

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
    tolerance: float
    is_solved: bool
    is_adopted: bool  # x is not the solver's own
    rows_version: int  # counts the changes of the model

    def __init__(self, problem: Problem) -> None:
        polytope, self.tolerance = problem.polytope, TOLERANCE
        self.x, self.policy, self.loss_error = np.zeros((3, *polytope.shape))
        self.available, self.reachable = polytope.layout.available, polytope.reachable.copy()
        self.support, self.loss = polytope.support, problem.loss.copy()
        self.entry_loss = np.array(() if problem.entry_loss is None else problem.entry_loss)
        has_rates = isinstance(problem.eta, np.ndarray)
        self.eta, self.rates = (1.0, problem.eta.copy()) if has_rates else (problem.eta, np.zeros((0, 0)))

    @virtual
    def solve(self) -> int:
        """Bring `x` and `policy` up to date. Returns READY, FAILED, or PAUSED if it needs another call."""
        raise NotImplementedError

    @virtual
    def add(self, loss: Const[Table], eta: float) -> None:
        """Add a table to the sum, and take a new rate. If either is not finite, it raises and changes nothing."""
        raise NotImplementedError

    @virtual
    def step(self, loss: Const[Table], eta: float) -> None:
        """Move on from the solved x to the minimiser of eta <., loss> + the Bregman divergence from x."""
        raise NotImplementedError

    @virtual
    def slopes(self, out: Table) -> None:
        """The regulariser's derivatives at the solved x; 0 off the support. Finite even where x underflows."""
        raise NotImplementedError

    @virtual
    def reset(self, eta: float) -> None:
        """Empty the sum, and take a new rate."""
        raise NotImplementedError

    @virtual
    def set_rows(self, probability: Const[Vector]) -> None:
        """New probabilities for the entries of the model's `dynamics`, in that order. The sum stays."""
        raise ValueError("set_rows needs a separable regulariser with one rate, on a known, layered model")

    @virtual
    def set_box(self, lower: Const[Vector], upper: Const[Vector]) -> None:
        """New bounds for the `entries` of a box. Each row must hold a distribution, and no upper bound be 0."""
        raise ValueError("set_box needs Newton's method over a ConfidenceSet")

    @virtual
    def set_balls(self, centre: Const[Vector], radius: Const[Table]) -> None:
        """New centres for the `entries` of an `L1Set`, and new radii, positive where the old ones were."""
        raise ValueError("set_balls needs Newton's method over an L1Set")

    @virtual
    def set_rates(self, rates: Const[Table]) -> None:
        """New rates, for a leader that was built with a table of them."""
        raise ValueError("a rate for each pair needs a leader that was built with a table as eta")

    @virtual
    def recentre(self) -> None:
        """Replace the sum by one whose minimiser, at the present rates, is the last x without any multiplier's help.

        `set_rates`, `recentre` and `add` make a mirror step with new rates.
        """

    @virtual
    def respond(self, loss: Const[Table], growth: Table, is_precise: bool) -> None:
        """The change in the solved ln x when the sum changes by `loss`, to first order."""
        raise NotImplementedError

    @virtual
    def tether(self, weight: float) -> float:
        """If the regulariser leaves the masses free: add so much of the divergence from the last x, in place of any.

        Returns how far that x's logarithms are from those of the one before it.
        """
        raise NotImplementedError

    def finish(self) -> bool:
        """Solve, and return whether that worked."""
        while (status := call_unchecked(type(self).solve, self)) == PAUSED:
            pass
        return status == READY

    def failure(self) -> SolverError:
        """The error for a solve that answered FAILED."""
        raise NotImplementedError

    def sensitivity_to(self, loss: Table) -> Sensitivity:
        """`respond`, with the multipliers' changes."""
        raise NotImplementedError

    def present_model(self, model: Any) -> Any:
        """The model that it was built on, with the changes that kernels have made."""
        raise NotImplementedError

    def transitions(self) -> Vector | None:
        """The solved q, over a confidence set."""
        return None

    def multipliers(self) -> dict[str, Any]:
        """Those of the solved problem, as a `Solution` names them."""
        return {}

    def guess(self, solution: Any) -> None:
        """Start the first solve from a solution's x and multipliers, however poor."""

    def limit_iterations(self, most: int) -> None:
        """Fail after this many iterations of one solve."""

    def diagnostics(self) -> dict[str, float]:
        """Counters of the solver's work."""
        return {}

    def carried(self) -> Carried:
        """The arrays and numbers that the solver needs, besides the sum, to go on bit for bit."""
        yield from ()

    def start_afresh(self) -> None:
        """Forget all that rested on the sum and the rates, which were replaced."""
        self.is_solved = self.is_adopted = False

    def make_room(self, size: int) -> None:
        """After `start_afresh`: if `carried` can be made to hold so many numbers, make it so."""

    def carry_on(self) -> None:
        """Take up the solved state whose `carried` parts were just put in place."""


@inline
def check_increment(loss: Const[Table], eta: float) -> None:
    """Raise unless the table is finite and the rate positive."""
    zeros, whole_lanes = splat(0.0), loss.size & -LANES
    for pair in range(0, whole_lanes, LANES):
        zeros += load(loss, pair) * 0.0
    zero = total(zeros)
    for pair in range(whole_lanes, loss.size):
        zero += loss.flat[pair] * 0.0
    if not (zero == 0 and 0 < eta < np.inf):
        raise ValueError("the loss estimate or the bonus is not finite, or the learning rate is not positive")


@inline
def accumulate(core: LeaderCore, loss: Const[Table], weight: float) -> None:
    """Add weight * loss to the sum, and keep the rounding errors."""
    summed, errors, whole_lanes = core.loss, core.loss_error, loss.size & -LANES
    for pair in range(0, whole_lanes, LANES):
        high, error = two_sum(load(summed, pair), load(loss, pair) * weight)
        store(summed, pair, high)
        store(errors, pair, load(errors, pair) + error)
    for pair in range(whole_lanes, loss.size):
        summed.flat[pair], last_error = two_sum(summed.flat[pair], loss.flat[pair] * weight)
        errors.flat[pair] += last_error
    core.is_solved = core.is_adopted = False


@kernel
def take_rates(core: LeaderCore, rates: Const[Table]) -> None:
    """Check a new table of rates, and keep it."""
    if not core.rates.size:
        raise ValueError("a rate for each pair needs a leader that was built with a table as eta")
    for pair in range(np.uint64(rates.size)):
        if core.support.flat[pair] and not 0 < rates.flat[pair] < np.inf:
            raise ValueError("a pair's learning rate is not a positive number")
    for pair in range(np.uint64(rates.size)):
        core.rates.flat[pair] = rates.flat[pair] if core.support.flat[pair] else 1.0
    core.is_solved = core.is_adopted = False


@kernel
def take_sum(core: LeaderCore, source: LeaderCore) -> None:
    """Copy another leader's sum."""
    for pair in range(np.uint64(core.loss.size)):
        core.loss.flat[pair], core.loss_error.flat[pair] = source.loss.flat[pair], source.loss_error.flat[pair]
    for entry in range(np.uint64(len(core.entry_loss))):
        core.entry_loss[entry] = source.entry_loss[entry]


@inline
def follow_model(core: LeaderCore, source: LeaderCore) -> None:
    """Note a change that was passed on to another leader, and may have been one of its model."""
    core.is_solved, core.is_adopted, core.rows_version = False, False, source.rows_version
    for state in range(len(core.reachable)):
        core.reachable[state] = source.reachable[state]


@kernel
def adopt(core: LeaderCore, x: Const[Table]) -> bool:
    """Put `x` in the place of the solved iterate wherever it is positive. Returns whether that is everywhere."""
    is_whole = True
    for state in range(len(x)):
        mass = count = 0.0
        for action in range(x.shape[1]):
            if not (core.reachable[state] and core.available[state, action]):
                core.x[state, action] = 0.0
            elif 0 < x[state, action] < np.inf:
                core.x[state, action] = x[state, action]
            else:
                is_whole = False
            mass, count = mass + core.x[state, action], count + core.available[state, action]
        for action in range(x.shape[1]):
            if mass > 0:
                core.policy[state, action] = core.x[state, action] / mass
            elif not core.reachable[state]:
                core.policy[state, action] = core.available[state, action] / count
    core.is_adopted = True
    return is_whole
