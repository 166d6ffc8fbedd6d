"""The interface of an engine: one method of solving, as a single solve and a leader use it."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from occupancy.jit import Const, Struct, Table, Vector, virtual
from occupancy.polytope.problem import Attempt, Problem, Solution
from occupancy.solvers.settings import MAX_ITERATIONS, TOLERANCE

OUTCOMES = (
    *("converged", "ran out of iterations", "stalled", "could not rule out rounding errors"),
    *("met too small a mass", "found that putting off the goal pays", "found the goal too far away"),
)
CONVERGED, OUT_OF_ITERATIONS, STALLED, ILL_CONDITIONED, MASS_TOO_SMALL, ENDLESS, TOO_MANY_STEPS = range(len(OUTCOMES))
SUM = ("loss", "loss_error", "entry_loss", "rates")
NO_TABLE, NO_VECTOR = np.zeros((0, 0)), np.zeros(0)
Carried = Iterator[tuple[Any, str]]
Multipliers = tuple[Any, Vector | None, Vector | None, float | None]  # q or its builder, values, prices and gain


class Sensitivity(NamedTuple):
    """How a solution changes with its loss, along one direction."""

    x: Table
    values: Vector
    q: Vector = NO_VECTOR
    prices: Vector = NO_VECTOR


class Engine(Struct):
    """It is built for a problem, and then started. Kernels call the virtual methods.

    An `adopted` table is empty, or else it stands for the solved x wherever it is positive.
    """

    method = ""
    keeps_entries: ClassVar[bool] = False  # a leader builds it on its first model, whose entries later ones may need
    follows_model: bool  # `refresh` takes a leader's new rows or sets; otherwise the leader builds a new engine
    loss: Table
    loss_error: Table  # what rounding has taken from `loss`
    entry_loss: Vector  # empty unless the problem is on transitions
    rates: Table  # each pair's rate over eta; empty unless the problem has a table of rates
    eta: float
    tolerance: float
    max_iterations: int
    pause_after: int  # iterations, so that Python can answer Ctrl-C
    # Of the present solve.
    iterations: int
    factorisations: int
    error: float  # the last estimate of the relative error in x
    outcome: int
    is_verbose: bool

    def __init__(self, problem: Problem) -> None:
        self.loss, self.loss_error, self.entry_loss, self.rates, self.eta = sum_of(problem)
        self.tolerance, self.max_iterations, self.pause_after = TOLERANCE, MAX_ITERATIONS, 1

    @staticmethod
    def idle(problem: Problem) -> list[Any]:
        """The unused engines that could `start` on this problem, from the pool."""
        return []

    def start(self, problem: Problem, guess: Solution | None) -> None:
        """Take on this problem, and begin at the guess, however poor."""
        raise NotImplementedError

    def attach(self, leader: Any) -> None:
        """Work on a leader's arrays from now on."""
        for name in SUM:
            setattr(self, name, getattr(leader, name))

    @virtual
    def advance(self) -> int:
        """Iterate. Returns READY, PAUSED if it needs another call, or FAILED with the reason in `outcome`."""
        raise NotImplementedError

    @virtual
    def read(self, x: Table, policy: Table) -> None:
        """Write the solution into (S, A) tables."""
        raise NotImplementedError

    @virtual
    def shift(self, loss: Const[Table], weight: float, eta: float) -> None:
        """Begin the next solve: the sum has grown by weight * loss, and there is a new rate."""
        self.eta = eta

    @virtual
    def restart(self, eta: float) -> None:
        """Begin the next solve: the sum was replaced."""
        self.eta = eta

    @virtual
    def refresh(self) -> None:
        """Begin the next solve: the rates or the model have changed."""

    @virtual
    def slopes(self, adopted: Const[Table], out: Table) -> None:
        """The regulariser's derivatives at x; 0 off the support, and finite even where x underflows."""
        raise NotImplementedError

    @virtual
    def recentre(self, adopted: Const[Table]) -> None:
        """Replace the sum by the one whose minimiser, at the present rates, is x with all multipliers at 0."""

    def multipliers(self) -> Multipliers:
        """Those of the solved problem."""
        return None, None, None, None

    def objective(self, problem: Problem, x: Table, q: Vector | None) -> float:
        """Its value at the solution."""
        return problem.objective(x, q)

    def respond(self, x: Table, loss: Table) -> Sensitivity | None:
        """How the solution x answers a change of loss. None unless the linear equations are seen to hold."""
        raise NotImplementedError

    def attempts(self) -> tuple[Attempt, ...]:
        """What the last solve did."""
        return (Attempt(self.method, OUTCOMES[self.outcome], self.iterations, self.factorisations, self.error),)

    def report(self, detail: str = "") -> None:
        """Print the present iteration, if the user has asked for that."""
        if self.is_verbose:
            print(f"{self.method}: iteration {self.iterations}, residual {self.error:.1e}{detail}")

    def carried(self) -> Carried:
        """The arrays and numbers that it needs, besides the sum, to go on bit for bit."""
        yield from ()

    def carry_on(self) -> None:
        """Take up the solved state whose `carried` parts were just put in place."""


def sum_of(problem: Problem) -> tuple[Table, Table, Vector, Table, float]:
    """New arrays for the names in `SUM`, and eta, which is 1 beside a table of rates."""
    entry_loss = np.array(() if problem.entry_loss is None else problem.entry_loss)
    rates, eta = (np.zeros((0, 0)), problem.eta) if type(problem.eta) is float else (problem.eta.copy(), 1.0)
    return problem.loss.copy(), np.zeros(problem.loss.shape), entry_loss, rates, eta
