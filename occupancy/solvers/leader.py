"""`Leader`: the minimiser of a growing sum of losses."""

import copy
import functools
import math
import threading
import zlib
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import real
from occupancy.jit import Const, Table, Vector
from occupancy.jit.callbacks import cause_of
from occupancy.jit.direct import call_unchecked, entry_point
from occupancy.mdp.inputs import as_array, numbers
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem, Solution, checked_rate, dense_tables
from occupancy.polytope.slopes import entry_derivatives, slopes_at
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.continuation import go_back
from occupancy.solvers.leader_core import LeaderCore, take_iterate
from occupancy.solvers.plugged import CoupledPlugged, Plugged
from occupancy.solvers.route import is_plain, route
from occupancy.solvers.single import solution_of
from occupancy.solvers.solve import CompiledSolver, Solver, check_solver, solve
from occupancy.status import PAUSED, READY

_SOLVER_STATE = 3  # raise it whenever a solver's state changes its meaning; older states are then ignored
_FLOAT = np.dtype(np.float64)
_COUNTERS = ("rank", "rest", "next_rest", "newton_steps", "factorisations")
_UNPICKLED = ("_lock", "_add", "_step", "_advance", "_arrays")


class Leader:
    """The x in `polytope` that minimises <x, the sum of the losses added> + regulariser(x) / eta.

    It solves when `x` or `policy` is read, starting from all that the last solve left. `solver` is as in `solve`.
    Kernels use `core`, a `LeaderCore` with the same calls.
    """

    def __init__(
        self, polytope: Polytope, regulariser: Regulariser, eta: ArrayLike = 1.0, solver: Solver = "newton"
    ) -> None:
        self._regulariser, self._solver, self._lock = regulariser, check_solver(solver), threading.RLock()
        self._earlier_work: Counter[str] = Counter()  # of the cores that were replaced
        self._build(Problem(polytope, None, regulariser, eta))

    def _build(self, problem: Problem) -> None:
        solver: Any = self._solver
        if solver == "newton":
            engines: Any = route(problem)
        else:
            solver = solver if isinstance(solver, CompiledSolver) else _ThroughPython(leader=self)
            engines = (functools.partial(Plugged if is_plain(problem) else CoupledPlugged, solver),)
        self.core = core = LeaderCore(problem, engines)
        self._polytope, self._shape = problem.polytope, problem.polytope.shape
        self._has_rates = bool(core.rates.size)
        self._bind()

    def _bind(self) -> None:
        """A small solve takes a microsecond, so the way to its kernels must be short."""
        kind = type(self.core)
        self._add, self._step, self._advance = map(entry_point, (kind.add, kind.step, kind.solve))
        self._arrays = vars(self.core)

    def _rebuild(self, polytope: Polytope, eta: Any) -> None:
        old = self.core
        if not Problem(polytope, None, self._regulariser, eta).polytope.layout.same_pairs(self._polytope.layout):
            raise ValueError(f"the new polytope must have the states and actions of {self._polytope.layout}")
        kept = dense_tables(self._polytope, old.entry_loss) if old.entry_loss.any() else None
        self._build(Problem(polytope, old.loss + old.loss_error, self._regulariser, eta, kept))
        self._earlier_work.update({name: getattr(old, name) for name in _COUNTERS[-2:]})
        if old.x.any():
            self.core.use_engine(
                0, Solution(old.x, old.policy, 0.0, 0, *(old.engine.multipliers() if old.is_solved else ()))
            )

    def add(self, loss: ArrayLike, eta: ArrayLike | None = None) -> None:
        """Add an (S, A) table to the sum, and take a new rate, or an (S, A) table of rates, if one is given."""
        with self._lock:
            if not (eta is None or (type(eta) is float and not self._has_rates)):
                loss = self._polytope.layout.table("loss", loss)
                eta = self._take_rates(eta)
            self._enter(self._add, loss, eta)

    def step(self, loss: ArrayLike, eta: ArrayLike | None = None) -> None:
        """Mirror descent: move to the minimiser of <., loss> + the Bregman divergence from the present x, over eta.

        A number as `eta` serves this step alone. A table of rates stays.
        """
        with self._lock:
            self._solve()
            if eta is None or (np.ndim(eta) == 0 and not self._has_rates):
                self._enter(self._step, loss, eta if eta is None else real("eta", eta, above=0))
                return
            table, rates = self._polytope.layout.table("loss", loss), checked_rate(self._polytope, eta)
            if not self._has_rates:
                self._take_rates(np.broadcast_to(self.eta, self._shape))
                self._solve()
            self._take_rates(rates)
            self.core.recentre()
            self.core.add(table, 1.0)

    def start_at(self, x: ArrayLike, q: ArrayLike | None = None) -> None:
        """Replace the sum by the one under which x, and q for a regulariser on transitions, would be the minimiser.

        Both must be positive wherever they can be. If they are outside the polytope, `x` becomes their projection.
        """
        with self._lock:
            problem = self.problem
            polytope, pieces, table = problem.polytope, problem.pieces(), problem.polytope.layout.table("x", x)
            if not (table[polytope.support] > 0).all():
                raise ValueError("x must be positive at every pair that some policy visits")
            state = {"loss": -slopes_at(polytope, pieces, table * polytope.support), "eta": self.core.eta}
            if problem.is_on_transitions:
                on_entries = numbers("q", q, polytope.entries.pair.shape)
                if not (on_entries[polytope.support.ravel()[polytope.entries.pair]] > 0).all():
                    raise ValueError("q must be positive at every transition that can happen")
                state["entry_loss"] = -entry_derivatives(polytope, pieces, on_entries)[0]
            self.restore(state)

    def _take_rates(self, eta: Any) -> float:
        """Pass a table of rates on to the core. Returns the number that then stands for eta."""
        rates = checked_rate(self._polytope, eta)
        if self._has_rates:
            table = np.full(self._shape, rates) if isinstance(rates, float) else rates
            call_unchecked(type(self.core).set_rates, self.core, table)
        elif isinstance(rates, float):
            return rates
        else:
            self._rebuild(self.polytope, rates)
        return 1.0

    def _enter(self, entry: Any, loss: Any, eta: Any) -> None:
        is_table = type(loss) is np.ndarray and loss.dtype is _FLOAT and loss.shape == self._shape
        rate = self.core.eta if eta is None else eta
        try:
            table = loss if is_table and loss.flags.c_contiguous else self._polytope.layout.table("loss", loss)
            entry(self.core, table, rate)
        except ValueError:  # name the place, unless it is an unavailable action, whose loss is ignored
            call_unchecked(entry, self.core, self._polytope.layout.table("loss", loss), real("eta", rate, above=0))
        except SystemError as error:
            raise cause_of(error) from None

    def _solve(self) -> None:
        try:
            while (status := self._advance(self.core)) == PAUSED:
                pass
        except SystemError as error:
            raise cause_of(error) from None
        if status != READY:
            raise self.core.failure()

    @property
    def x(self) -> Table:
        """The (S, A) minimiser."""
        with self._lock:
            self._solve()
            return self._arrays["x"].copy()

    @property
    def policy(self) -> Table:
        """The (S, A) policy whose occupancy is `x`."""
        with self._lock:
            self._solve()
            return self._arrays["policy"].copy()

    @property
    def slopes(self) -> Table:
        """The regulariser's derivatives at `x`. They are 0 where no policy goes, and finite where x underflows."""
        with self._lock:
            self._solve()
            self.core.slopes(out := np.empty(self._shape))
            return out

    @property
    def q(self) -> Vector | None:
        """Over a confidence set, the minimiser's probability of each of the polytope's `entries`."""
        with self._lock:
            self._solve()
            return q() if callable(q := self.core.engine.multipliers()[0]) else q

    @property
    def solution(self) -> Solution:
        """The whole minimiser, with q and the multipliers."""
        with self._lock:
            self._solve()
            return solution_of(self.problem, self.core.engine, self.x, self.policy, self.core.attempts())

    @property
    def eta(self) -> Any:
        """The present rate, or table of rates."""
        return self.core.eta * self.core.rates if self._has_rates else self.core.eta

    @property
    def regulariser(self) -> Regulariser:
        """What it was built with."""
        return self._regulariser

    @property
    def polytope(self) -> Polytope:
        """The set over which it minimises now."""
        with self._lock:
            return self.core.polytope

    @property
    def problem(self) -> Problem:
        """The problem that `x` solves. Its loss is summed apart from the solver's state."""
        with self._lock:
            return self.core.problem()

    def reset(self, eta: ArrayLike | None = None) -> None:
        """Empty the sum, and take a new rate if one is given."""
        with self._lock:
            rate = self.core.eta if eta is None else self._take_rates(eta)
            self.core.reset(rate)

    def set_polytope(self, polytope: Polytope) -> None:
        """Minimise the same sum over another polytope with the same pairs. This replaces `core`."""
        with self._lock:
            self._rebuild(polytope, self.eta)

    def adopt(self, x: ArrayLike) -> None:
        """Until the next change, `x`, `policy` and `slopes` follow the given x wherever it is positive."""
        with self._lock:
            table = numbers("x", x, self._shape)
            self._solve()
            core = self.core
            take_iterate(table, core.reachable, core.available, core.x, core.policy)
            core.is_adopted = True

    def diagnostics(self) -> dict[str, float]:
        """Counters of the solver's work."""
        return {name: getattr(self.core, name) + self._earlier_work[name] for name in _COUNTERS[-2:]}

    def state(self) -> dict[str, Any]:
        """The sum and the rate, and under "solver" an opaque array with which `restore` goes on bit for bit."""
        with self._lock:
            self._solve()
            core = self.core
            carried = np.concatenate([np.zeros(0), *(np.ravel(getattr(*part)) for part in self._carried())])
            own = {name: np.array(getattr(core, name)) for name in self._sums()}
            return own | {"eta": core.eta, "solver": np.append(carried, self._checksum(carried))}

    def restore(self, state: dict[str, Any]) -> None:
        """Take on a `state`. Only "loss" and "eta" are needed, and a solver's state that does not fit is ignored."""
        with self._lock:
            core, eta = self.core, real("eta", state["eta"], above=0)
            if "rates" in state and not core.rates.size:
                self._take_rates(numbers("rates", state["rates"], self._shape))
                core = self.core
            given = {"loss_error": np.zeros(self._shape), "entry_loss": 0 * core.entry_loss, "rates": core.rates}
            given |= dict(state) | {"loss": state["loss"]}
            sums = {name: numbers(name, given[name], getattr(core, name).shape) for name in self._sums()}
            for name in (name for name, table in sums.items() if not np.isfinite(table).all()):
                raise ValueError(f"{name} must be finite")
            carried = np.array(as_array("solver", state.get("solver", [])), np.float64).ravel()
            core.restore(sums | {"eta": eta})
            fits = len(carried) > len(_COUNTERS) and carried[-1] == self._checksum(carried[:-1])
            core.use_engine(int(carried[0]) if fits and carried[0] < len(core.route) else 0, None)
            parts = [(owner, name, np.shape(getattr(owner, name))) for owner, name in self._carried()]
            ends = np.cumsum([0, *(math.prod(shape) for _, _, shape in parts)])
            if fits and len(carried) == ends[-1] + 1:
                go_back(
                    [
                        (*part[:2], carried[a:b].reshape(part[2]))
                        for part, a, b in zip(parts, ends, ends[1:], strict=False)
                    ]
                )
                core.engine.carry_on()
                core.is_solved = True

    def _carried(self) -> list[tuple[Any, str]]:
        return [*((self.core, name) for name in (*_COUNTERS, "x", "policy")), *self.core.engine.carried()]

    def _sums(self) -> list[str]:
        return [name for name in ("loss", "loss_error", "entry_loss", "rates") if getattr(self.core, name).size]

    def _checksum(self, carried: Vector) -> float:
        sums = (getattr(self.core, name).ravel() for name in self._sums())
        everything = np.concatenate([[self.core.eta], *sums, carried]) + 0.0  # the sum clears -0
        return float(zlib.crc32(everything.tobytes(), _SOLVER_STATE))

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in self.__dict__.items() if name not in _UNPICKLED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())
        self._bind()

    def __copy__(self) -> "Leader":
        return copy.deepcopy(self)


class _ThroughPython(CompiledSolver):
    leader: Leader

    def solve(self, loss: Const[Table], eta: float, x: Table) -> None:
        x[:] = solve(self.leader.problem, self.leader._solver).x
