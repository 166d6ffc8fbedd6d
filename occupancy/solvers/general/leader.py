"""The general solver behind a leader."""

import math
from typing import Any

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Table, Vector, kernel
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem, dense_tables
from occupancy.solvers.general.direct import DirectHessian, find_band, order_nodes
from occupancy.solvers.general.driver import advance, renew_factor
from occupancy.solvers.general.hessian import Hessian, mean_rise, row_growth
from occupancy.solvers.general.iterative import IterativeHessian
from occupancy.solvers.general.network import LOG_UNIT, UNIT, Network, entries_of, pairs_of
from occupancy.solvers.general.response import Response, write_slopes
from occupancy.solvers.general.rows import Rows
from occupancy.solvers.general.sets import SetRows, set_balls, set_box
from occupancy.solvers.general.soft_rows import SoftRows
from occupancy.solvers.general.stages import begin
from occupancy.solvers.general.state import Driver
from occupancy.solvers.general.step import Step, find_step
from occupancy.solvers.general.tied_rows import TiedRows
from occupancy.solvers.leader_core import Carried, LeaderCore, Sensitivity, accumulate, check_increment, take_rates
from occupancy.solvers.pieces import (
    COMPLEMENT,
    POLICY,
    TRANSITIONS,
    Pieces,
    derivatives,
    divide_weights,
)
from occupancy.status import FAILED, READY

# A band wins until its work is this many times the model's entries.
_BAND_ADVANTAGE, _BAND_ADVANTAGE_WITH_CYCLES = 1500, 250
_MOST_BAND_ENTRIES, _MOST_BAND_WORK = 30_000_000, 3e11
_LEAST_CENTRE = -700.0  # of a tether: an x that wants to rise from there must show it
_LOG_TRICKLE, _LOG_WEIGHT_RANGE = -335 * math.log(10), 1700 * math.log(2)
_LOG_TRICKLE_OVER_SETS = math.log(1e-307)  # a row's probabilities must be able to match it


class _Solver(Driver):
    """The driver with the parts that a problem needs."""

    def __init__(self, problem: Problem) -> None:
        polytope, network = problem.polytope, Network(problem.polytope)
        pieces = Pieces(problem.regulariser.pieces(), polytope.shape)
        if problem.is_on_transitions:
            rows: Rows = SoftRows(network, polytope, pieces)
        else:
            rows = Rows(network) if polytope.is_known else TiedRows(network, polytope, pieces)
        order_nodes(network)
        self.end = np.zeros(network.n_nodes, np.int64)
        find_band(network, isinstance(rows, TiedRows), self.end)
        widths, size = self.end - np.arange(network.n_nodes, dtype=float), len(network.successor) + len(network.used)
        work = widths @ widths + size * widths.max(initial=0)
        self.has_room = widths.sum() <= _MOST_BAND_ENTRIES and work <= _MOST_BAND_WORK
        is_coupled = pieces.has(COMPLEMENT) or pieces.has(POLICY)
        if self.has_room and work <= (_BAND_ADVANTAGE if network.is_layered else _BAND_ADVANTAGE_WITH_CYCLES) * size:
            hessian: Hessian = DirectHessian(network, is_coupled, self.end)
        else:
            hessian = IterativeHessian(network, is_coupled, 200 + int(work / size / 20) if self.has_room else 20_000)
        super().__init__(Response(network, rows, pieces), Step(network, hessian))
        self.has_goal = polytope.kind == "goal"
        self.budget = 1 + int(1e8 / (min(work, _BAND_ADVANTAGE * size) + 100 * size))
        wanted = _LOG_TRICKLE if polytope.is_known else _LOG_TRICKLE_OVER_SETS
        possible = -_LOG_WEIGHT_RANGE / (1 + pieces.curve.max())
        network.trickle, self.may_show_trickle = math.exp(max(wanted, possible) + LOG_UNIT), possible > wanted
        network.ground_anchors()

    def eliminate_instead(self) -> bool:
        if self.has_room:
            self.step.hessian = DirectHessian(self.network, self.step.hessian.is_coupled, self.end)
        return self.has_room


class GeneralLeader(LeaderCore):
    """A new loss keeps the masses, and in a model with cycles the values."""

    driver: Driver
    is_begun: bool
    has_sets: bool
    sets: SetRows
    soft_rows: SoftRows
    least_mass: float  # in units; below it the trickle would show

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.driver = driver = _Solver(problem)
        network, self.has_sets = driver.network, isinstance(driver.rows, SetRows)
        self._share_arrays()
        self.policy[:], self.layout = problem.polytope.layout.uniform_policy(), problem.polytope.layout
        if isinstance(driver.rows, SetRows):
            self.sets = driver.rows
        if isinstance(driver.rows, SoftRows):
            self.soft_rows = driver.rows
        self.least_mass = network.trickle * 1e15 * driver.may_show_trickle
        if self.rates.size:
            divide_weights(driver.pieces, self.rates)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._share_arrays()  # process pools copy each reference apart

    def _share_arrays(self) -> None:
        network = self.driver.network
        network.loss, network.loss_error, network.entry_loss = self.loss, self.loss_error, self.entry_loss
        network.lean = network.lean if len(network.give) else network.probability

    @kernel
    def solve(self) -> int:
        if self.is_solved:
            return READY
        driver = self.driver
        if not self.is_begun:
            driver.eta, driver.tolerance, self.is_begun = self.eta, self.tolerance, True
            begin(driver)
        status = advance(driver)
        if status == READY and not _publish(self):
            status = FAILED
        self.is_solved = status == READY
        if status == FAILED:
            self.is_begun, driver.is_cold = False, True
        return status

    @kernel
    def add(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        accumulate(self, loss, 1.0)
        self.eta, self.is_begun = eta, False

    @kernel
    def step(self, loss: Const[Table], eta: float) -> None:
        check_increment(loss, eta)
        if self.has_sets:  # otherwise the sum is minus the slopes already, up to a constant on the polytope
            self.recentre()
        accumulate(self, loss, eta / self.eta)
        self.is_begun = False

    @kernel
    def recentre(self) -> None:
        driver, network = self.driver, self.driver.network
        driver.pieces.heat = 1 / self.eta
        _follow_adopted(self)
        write_slopes(driver.response, self.loss)
        for pair in range(self.loss.size):
            self.loss.flat[pair], self.loss_error.flat[pair] = -self.loss.flat[pair], 0.0
            if len(self.entry_loss) and network.used[pair]:
                log_x = network.log_mass[pair // network.n_actions] + network.log_policy[pair]
                for entry in entries_of(network, pair):
                    log_q = log_x + self.soft_rows.log_probability[entry]
                    slope = derivatives(driver.pieces, TRANSITIONS, pair, log_q)[0]
                    self.entry_loss[entry] = -slope if abs(slope) < np.inf else 0.0
        network.value[:] = network.gain[:] = 0.0

    @kernel
    def set_rates(self, rates: Const[Table]) -> None:
        take_rates(self, rates)
        divide_weights(self.driver.pieces, self.rates)
        self.is_begun = False

    @kernel
    def slopes(self, out: Table) -> None:
        pieces = self.driver.pieces
        _follow_adopted(self)
        # The regulariser's own slopes, without the rates.
        pieces.heat, pieces.has_rates = 1.0, False
        write_slopes(self.driver.response, out)
        pieces.heat, pieces.has_rates = 1 / self.eta, True

    @kernel
    def reset(self, eta: float) -> None:
        self.loss[:] = self.loss_error[:] = 0.0
        self.entry_loss[:] = 0.0
        self.eta, self.driver.is_cold = eta, True
        self.is_solved = self.is_begun = self.is_adopted = False

    @kernel
    def set_box(self, lower: Const[Vector], upper: Const[Vector]) -> None:
        set_box(self.sets, lower, upper)
        self.is_solved = self.is_begun = self.is_adopted = False
        self.rows_version += 1

    @kernel
    def set_balls(self, centre: Const[Vector], radius: Const[Table]) -> None:
        set_balls(self.sets, centre, radius)
        self.is_solved = self.is_begun = self.is_adopted = False
        self.rows_version += 1

    @kernel
    def respond(self, loss: Const[Table], growth: Table, is_precise: bool) -> None:
        step, network = self.driver.step, self.driver.network
        step.reduction = 1e-11 if is_precise else 1e-6
        for _ in range(2):
            step.hessian.has_given_up = step.hessian.is_rough = False
            renew_factor(self.driver, 0.0 if is_precise else 1e-2)
            for pair in range(loss.size):
                step.cause[pair] = loss.flat[pair] if network.used[pair] else 0.0
            find_step(step, 0.0)
            if not (step.hessian.has_given_up and self.driver.eliminate_instead()):
                break
            self.driver.factor_drift = np.inf
        for pair in range(loss.size):
            growth.flat[pair] = step.hessian.growth[pair] if self.x.flat[pair] > 0 else 0.0

    @kernel
    def tether(self, weight: float) -> float:
        network, pieces, moved = self.driver.network, self.driver.pieces, 0.0
        for pair in range(len(network.used)):
            state = pair // network.n_actions
            scale = network.log_scale[network.component[state]]  # apart, or a light class would be pulled out of shape
            log_share = network.log_mass[state] - scale + network.log_policy[pair]
            log_x = max(log_share, _LEAST_CENTRE) + max(scale, _LEAST_CENTRE)
            log_x = log_x if network.used[pair] and log_x < np.inf else 0.0
            moved, pieces.centre[pair] = max(moved, abs(log_x - pieces.centre[pair])), log_x
        pieces.tether, self.is_solved, self.is_begun = weight, False, False
        return moved

    def sensitivity_to(self, loss: Table) -> Sensitivity:
        self.respond(loss, x := np.zeros(loss.shape), True)
        x *= self.x
        q, hessian = np.zeros(len(self.driver.network.successor)), self.driver.step.hessian
        _change_of_transitions(hessian, self.x, x, q)
        return Sensitivity(x, hessian.rise.copy(), q, np.zeros(0))

    def transitions(self) -> Vector | None:
        network = self.driver.network
        return self.x.ravel().repeat(np.diff(network.row_start)) * network.probability if self.has_sets else None

    def multipliers(self) -> dict[str, Any]:
        network = self.driver.network
        gain = float(network.gain[network.log_scale.argmax()].sum()) if network.is_long_run else None
        return {"values": np.where(network.live, network.value.sum(axis=1), 0.0), "gain": gain}

    def failure(self) -> SolverError:
        driver = self.driver
        if driver.iterations >= driver.max_iterations:
            return SolverError(f"Newton's method did not converge in {driver.iterations} iterations")
        if driver.network.mass[driver.network.live].min() < self.least_mass:
            return SolverError("some state's mass is too small for float64 under this regulariser")
        return SolverError(f"Newton's method stalled after {driver.iterations} iterations")

    def limit_iterations(self, most: int) -> None:
        self.driver.max_iterations = most

    def diagnostics(self) -> dict[str, float]:
        return {"newton_steps": self.driver.total_iterations, "factorisations": self.driver.factorisations}

    def guess(self, solution: Any) -> None:
        network, x, values = self.driver.network, solution.x, solution.values
        masses = np.where(x > 0, x, 0.0).sum(axis=1)
        has_values = np.shape(values) == masses.shape and np.isfinite(values).all()
        if (masses < (2 if network.is_layered else 1e30)).all() and masses.any() and (network.is_layered or has_values):
            network.log_mass[:] = np.log(np.maximum(masses, least := max(network.trickle / UNIT, 1e-307)))
            network.log_policy[:] = (np.log(np.fmax(x, 1e-300)) - network.log_mass[:, None]).ravel()
            if not network.is_layered:
                network.value[:, 0], network.gain[:, 0] = values * network.live, solution.gain or 0.0
            if network.is_long_run:
                shares = np.bincount(network.component, masses * network.live) / masses.sum()
                network.log_scale[:] = np.log(np.maximum(shares, least))
            self.driver.is_cold = False

    def present_model(self, model: Any) -> Any:
        sets, layout, old = self.sets, model.layout, Polytope(model)
        kept = (layout.initial, layout.n_actions, layout.available)
        if isinstance(model, L1Set):
            return L1Set(dense_tables(old, sets.upper), 2 * sets.free.reshape(layout.shape), *kept)
        return ConfidenceSet(dense_tables(old, sets.lower), dense_tables(old, sets.upper), *kept)

    def carried(self) -> Carried:
        driver, network = self.driver, self.driver.network
        yield from ((self, "x"), (self, "policy"))
        yield from ((driver, name) for name in ("total_iterations", "factorisations", "is_cold"))
        names = (
            "log_mass",
            "log_policy",
            "value",
            "gain",
            "temperature",
            "probability",
            "node",
            "anchor",
            "log_scale",
            "follows",
        )
        yield from ((network, name) for name in names)
        yield from ((driver.pieces, name) for name in ("tether", "centre"))
        yield from ((driver.rows, name) for name in driver.rows.carried)

    def start_afresh(self) -> None:
        self.is_solved = self.is_begun = self.is_adopted = False
        self.driver.is_cold, self.driver.pieces.tether = True, 0.0
        if self.rates.size:
            divide_weights(self.driver.pieces, self.rates)

    def carry_on(self) -> None:
        self.is_solved = True


@kernel
def _follow_adopted(leader: GeneralLeader) -> None:
    network = leader.driver.network
    if leader.is_adopted:
        for state in range(len(leader.x)):
            mass = leader.x[state].sum()
            network.log_mass[state] = math.log(mass) if mass > 0 else network.log_mass[state]
            for pair in pairs_of(network, state):
                if leader.x.flat[pair] > 0:
                    network.log_policy[pair] = math.log(leader.x.flat[pair] / mass)


@kernel
def _publish(leader: GeneralLeader) -> bool:
    network, is_above_trickle = leader.driver.network, True
    for state in range(len(network.live)):
        if network.live[state]:
            is_above_trickle &= network.mass[state] >= leader.least_mass
            # What the trickle alone keeps alive has underflowed.
            scale = math.exp(network.log_scale[network.component[state]])
            scale *= scale * network.mass[state] > 1e-303 * UNIT
            for pair in pairs_of(network, state):
                leader.x.flat[pair] = network.flow[pair] / UNIT * scale
                leader.policy.flat[pair] = network.policy[pair]
    return is_above_trickle


@kernel
def _change_of_transitions(hessian: Hessian, x: Const[Table], change: Const[Table], out: Vector) -> None:
    network = hessian.network
    for pair in range(x.size):
        means = (mean_rise(hessian, pair, 1.0), mean_rise(hessian, pair, -1.0)) if len(network.give) else (0.0, 0.0)
        for entry in entries_of(network, pair):
            out[entry] = change.flat[pair] * network.lean[entry]
            if len(network.give):
                out[entry] += x.flat[pair] * network.probability[entry] * row_growth(hessian, entry, means)
