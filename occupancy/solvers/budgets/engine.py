"""Newton's method on the budgets' prices, with a line search on their dual function, which is concave."""

import math
from typing import Any

import numpy as np

from occupancy.jit import Const, Table, Vector, kernel
from occupancy.jit.wide import plus, put, times, wide_at
from occupancy.polytope.problem import Problem, Solution
from occupancy.regularisers.separable import Shannon
from occupancy.solvers import settings
from occupancy.solvers.budgets.prices import Prices, find_direction, settle_prices
from occupancy.solvers.continuation import follow_path, go_back, snapshot
from occupancy.solvers.diagnosis import bounding_prices, check_budgets, endless_state, most_entropy
from occupancy.solvers.engine import (
    CONVERGED,
    MASS_TOO_SMALL,
    NO_TABLE,
    OUT_OF_ITERATIONS,
    STALLED,
    TOO_MANY_STEPS,
    Carried,
    Engine,
    Multipliers,
    Sensitivity,
)
from occupancy.solvers.general import general_engine
from occupancy.solvers.general.descent import Descent
from occupancy.solvers.general.engine import GeneralEngine
from occupancy.status import FAILED, PAUSED, READY


class Budgets(Engine):
    """The dual function's gradient is what each budget is overspent by. A cold solve raises eta in stages."""

    method = "Newton on the prices"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        polytope, self.problem = problem.polytope, problem
        self.free_problem = Problem(polytope.unconstrained, None, problem.regulariser, problem.eta)
        self.inner = self.plain = self._engine_with(0.0)
        self.costs = polytope.costs.reshape(len(polytope.budgets), -1) * polytope.support.ravel()
        self.advantages = self.costs.copy()
        self.largest_cost = np.maximum(np.abs(self.costs).max(axis=1), 1e-300)
        self.prices, self.price = Prices(len(self.costs)), np.zeros((len(self.costs), 2))  # the second is wide
        self.x, self.policy = np.zeros((2, *polytope.shape))
        self.effects, self.centre = np.zeros(self.costs.shape), np.zeros(polytope.shape)  # d ln x / d price
        self.policy_weight = sum(piece.weight for piece in problem.regulariser.pieces() if piece.target == "policy")
        self.stages: list[tuple[float, Vector]] = []  # the solved shares of eta, with eta times their prices
        self.proximal_weight, self.share, self.is_cold, self.is_checked = 0.0, 1.0, True, False

    def _engine_with(self, entropy: float) -> GeneralEngine:
        own = self.free_problem
        own = Problem(own.polytope, None, own.regulariser + entropy * Shannon(), own.eta) if entropy else own
        (engine := general_engine(own)(own)).start(own, None)
        return engine

    def start(self, problem: Problem, guess: Solution | None) -> None:
        self.plain.start(self.free_problem, guess)
        if guess is not None and guess.prices is not None and np.shape(guess.prices) == (len(self.costs),):
            self.price[:, 0], self.is_cold = np.nan_to_num(np.fmax(guess.prices, 0), posinf=0), False

    def restart(self, eta: float) -> None:
        self.eta, self.is_cold = eta, True
        self.plain.restart(eta)

    def refresh(self) -> None:
        self.plain.rates[:] = self.rates
        self.plain.refresh()

    @np.errstate(all="ignore")
    def advance(self) -> int:
        self.iterations, self.factorisations, self.outcome, self.error = 0, 0, STALLED, np.inf
        self.inner, self.proximal_weight, self.plain.entry_loss[:] = self.plain, 0.0, self.entry_loss
        is_warm, self.is_cold, self.stages = not self.is_cold, True, []
        self.plain.loss[:], self.plain.eta = self.loss, self.eta
        is_direct = is_warm or self._bound_the_objective() or self.plain.easy_share() > settings.MILD_SHARE
        worked = (
            is_direct and self._ascend(1.0, settings.PRICE_WARM_PATIENCE if is_warm else settings.PRICE_PATIENCE)
        ) or self._raise_eta()
        if not worked and self.plain.pieces.is_homogeneous and self.outcome == STALLED:
            worked = self._take_proximal_steps()
        self.is_cold, self.outcome = not worked, CONVERGED if worked else self.outcome
        return READY if worked else FAILED

    def _raise_eta(self) -> bool:
        """Under a large eta the dual function is nearly piecewise linear. A small one smooths it."""
        self.price[:], self.inner.is_cold, self.stages = 0.0, True, []
        self.inner.loss[:], self.inner.eta = self.loss, self.eta
        # Entropy can pay for putting off the goal, and x then leaps as a price falls. So even a small eta needs stages.
        may_linger = self.problem.polytope.goal is not None and np.any(self.policy_weight)
        length = max(-math.log(self.inner.easy_share()), settings.FIRST_STRIDE * may_linger)
        has_arrived = self.outcome == STALLED and follow_path(self, length, self._solve_stage)
        # Before a goal, an eta that tames the largest loss can make lingering pay beyond the range of floats.
        if has_arrived or (self.outcome == STALLED and self.inner.is_cold and not self.stages):
            # The prices settle while the light states are left aside, since following those makes each trial slow.
            self._ascend(1.0, self._last_patience(), settings.ROUGH_TOLERANCE)
            return self._ascend(1.0, self._last_patience())
        return False

    def _last_patience(self) -> int:
        """Every step ascends, so a stage that cannot be tried from nearer goes on, unless proximal steps may help."""
        return settings.PRICE_PATIENCE if self.inner.pieces.is_homogeneous else settings.FIRST_STAGE_PATIENCE

    def _solve_stage(self, distance: float) -> bool:
        if self.inner.pieces.is_homogeneous and self.iterations > settings.PATIENCE_BEFORE_PROXIMAL:
            return False
        share = math.exp(-distance)
        if self.stages:  # eta times a price is nearly linear in eta, whether the loss or the regulariser sets it
            (first, earlier), (last, latest) = [(0.0, self.stages[0][1]), *self.stages][-2:]
            self.price[:, 0] = np.maximum(latest + (latest - earlier) * ((share - last) / (last - first)), 0) / share
            self.price[:, 1] = 0.0
        patience = settings.PRICE_PATIENCE if self.stages else self._last_patience()
        if worked := self._ascend(share, patience, settings.PRICE_STAGE_TOLERANCE):
            self.stages.append((share, share * self.price[:, 0]))
        elif not self.stages:
            self._check()
        return worked

    def _take_proximal_steps(self) -> bool:
        """`PolicyEntropy` alone can leave the masses free, so that x jumps as a price moves.

        Each proximal step adds a divergence from the last x, which makes it smooth, until x stands still.
        """
        weight, last_move, self.centre[:] = settings.FIRST_PROXIMAL_WEIGHT, np.inf, 0.0
        for _ in range(settings.PROXIMAL_STEPS):
            if self.proximal_weight != (wanted := weight * float(np.min(self.policy_weight))):
                is_first, last, self.proximal_weight = not self.proximal_weight, self.inner, wanted
                self.inner = self._engine_with(wanted)
                self.inner.rates[:] = self.rates
                self.inner.refresh()
                self.inner.take_point(last)
            if not ((not is_first and self._ascend(1.0, settings.PRICE_PATIENCE)) or self._raise_eta()):
                return False
            network, is_first = self.inner.network, False
            scale = network.log_scale[network.component][:, None]  # apart, or a light class is distorted
            log_share = network.log_mass[:, None] - scale + network.log_policy.reshape(self.x.shape)
            centre = (
                np.maximum(log_share, settings.LEAST_CENTRE) + np.maximum(scale, settings.LEAST_CENTRE)
            ) * self.problem.polytope.support
            move, self.centre = np.abs(centre - self.centre).max(), centre
            if move * weight <= settings.PROXIMAL_TOLERANCE:
                self.plain.take_point(self.inner)
                return True
            weight = max(weight / 5, settings.LEAST_PROXIMAL_WEIGHT) if move > last_move / 5 else weight
            last_move = move
        return False

    def _spend(self, is_trial: bool) -> bool:
        """Solve at the present prices, and see how far each budget is overspent. Returns whether the solve worked."""
        inner, rate = self.inner, self.eta * self.share * (self.rates if self.rates.size else 1.0)
        extra = -self.proximal_weight * (self.centre + 1)
        if self.problem.polytope.goal is not None:  # or a small eta would pay a policy to go round for ever
            extra += (1 - self.share) * np.max(self.policy_weight) * math.log(self.x.shape[1])
        _price_loss(self, self.costs, self.price, extra / rate, inner)
        inner.shift(NO_TABLE, 0.0, self.eta * self.share)
        inner.may_continue = not is_trial
        while (status := inner.advance()) == PAUSED:
            pass
        self.factorisations += inner.factorisations
        if status == READY:
            inner.read(self.x, self.policy)
            self.spent_size = np.abs(self.costs) @ self.x.ravel()
            overspent = self.costs @ self.x.ravel() - self.problem.polytope.budgets
            self.overspent = np.where(np.abs(overspent) > settings.PRICE_ROUNDING * self.spent_size, overspent, 0.0)
        return status == READY

    def _ascend(self, share: float, patience: int, roughness: float = 0.0) -> bool:
        """Solve the stage with this share of eta, exactly or to a rough tolerance. Returns whether that worked."""
        is_final = not roughness
        self.share = share
        self.inner.tolerance = max(settings.TOLERANCE, roughness * settings.ROUGH_TOLERANCE)
        last_size = np.inf
        rough_source = settings.ROUGH_LOG_SOURCE + math.log(1 - self.problem.polytope.discount or 1)
        self.inner.log_source = self.inner.least_log_source if is_final else rough_source
        self.inner.network.set_source(self.inner.log_source)
        largest_term = (self.price[:, 0] * self.largest_cost).max()
        self.radius = max(np.ptp(self.loss), settings.LEAST_RADIUS / (self.eta * share), largest_term)
        if self.inner.is_cold:
            self._bound_the_objective()
        is_far = bool(self.stages) and share > settings.SHORT_STRIDE * self.stages[-1][0]  # so it can be tried nearer
        if not self._spend(is_far and not self.inner.is_cold):
            self.outcome = self.inner.outcome if self.inner.outcome in (MASS_TOO_SMALL, TOO_MANY_STEPS) else STALLED
            return False
        for steps in range(patience):
            if not np.isfinite(moves := self._newton_step()).all():
                return False
            growth = (moves @ self.effects).reshape(self.x.shape)
            miss = self._miss(self.overspent, 0.0)
            self.error = size = float(np.abs(growth).max())
            self.report(f", budgets missed by {miss:.1e}, eta times {share:.1e}")
            # Every stage corrects its prices at least once, as they can be far off where they hardly move x.
            if size < roughness and miss < min(2 * size, settings.STAGE_MISS) * (steps > 0) + 1e-4 * roughness:
                return True
            # The prices magnify the inner solve's error as they do the miss.
            share_needed = max(min(miss / size, 1.0), 1e-4) if 0 < miss < settings.NEAR_MISS and size else 1.0
            needed = settings.TOLERANCE * share_needed
            is_loose, self.inner.tolerance = 4 * needed < self.inner.tolerance, min(needed, self.inner.tolerance)
            is_short = size * (settings.LIGHT_ENTRY if len(self.entry_loss) else 1.0) <= settings.TOLERANCE
            # Where more budgets bind than x has ways to move, a short step can leave some of them unmet.
            left = self._miss(self.overspent + self.costs @ (self.x * growth).ravel(), moves)
            is_matched = miss <= 2 * size + settings.MET  # or else the step cannot be one that meets the budgets
            is_answered = is_matched and left <= miss / 2 + settings.MET
            rounding = settings.NEAR_MISS if miss < settings.MET else 4 * settings.TOLERANCE * is_answered
            is_rounding = last_size / 2 < size < rounding
            if ((is_short and is_answered) or is_rounding) and not is_loose:
                self._check_interior()
                self.x *= 1 + growth * (left <= miss + settings.MET)  # or else rounding chose the step
                return True
            if is_far and not steps and size > settings.LONGEST_STAGE_STEP:
                return False
            if self.iterations >= self.max_iterations:
                self.outcome = OUT_OF_ITERATIONS
                return False
            # Then the dual function's slope would be lost in rounding.
            is_sure = size < settings.PRICE_STAGE_TOLERANCE and is_matched and miss < settings.NEARLY_MET
            self.iterations, last_size = self.iterations + 1, size
            if not self._search(moves, size, is_sure):
                return False
        return False

    def _miss(self, overspent: Vector, moves: Any) -> float:
        """The largest relative miss of a budget that is overspent, or that has a price after these moves."""
        is_binding = (self.price[:, 0] + moves > 4 * settings.PRICE_ROUNDING * self.price[:, 0]) | (overspent > 0)
        return np.max(np.abs(overspent) * is_binding / np.maximum(self.spent_size, 1e-305))

    def _bound_the_objective(self) -> bool:
        """Before a goal, the priced loss may have no lower bound. If so, move to prices under which it has."""
        free = self.free_problem
        if free.polytope.goal is None or self.proximal_weight:
            return False
        priced = self.loss + (self.price[:, 0] @ self.costs).reshape(self.x.shape)
        own = Problem(free.polytope, priced, free.regulariser, self.eta * (self.rates if self.rates.size else 1.0))
        if is_endless := endless_state(own) is not None:
            self.price[:, 0] = bounding_prices(self.problem.polytope, self.loss, most_entropy(own), 1 / self.eta)
            self.price[:, 1] = 0.0
        return is_endless

    def _find_effects(self, chosen: Any) -> None:
        """On known rows a change of x spends the same in a cost's advantage as in the cost itself.

        The advantage has no common part to cancel, so `fall` stays positive semidefinite under inexact solves.
        """
        for index in np.flatnonzero(chosen):
            self.effects[index] = np.where(
                self.x.ravel() > max(math.exp(self.inner.log_source), 1e-300),
                self.inner.find_growth(self.costs[index]),
                0.0,
            )
            if isinstance(self.inner, Descent):
                self.advantages[index] = self.inner.network.advantage
        self.prices.fall[:, chosen] = fall = -self.advantages @ (self.effects[chosen] * self.x.ravel()).T
        self.prices.fall[chosen] = fall.T

    def _newton_step(self) -> Vector:
        """The moves that maximise the quadratic model while no price falls below 0.

        Where a price has no effect the model is flat. Levenberg's term then keeps its move within `radius`, as a
        change of the loss, and it vanishes at the solution.
        """
        prices, moves, has_effect = self.prices, np.zeros(len(self.costs)), np.zeros(len(self.costs), bool)
        prices.price[:], prices.overspent[:] = self.price, self.overspent
        prices.is_moving[:] = (self.price[:, 0] > 0) | (self.overspent > 0)
        self.effects[:], self.advantages[:] = 0.0, self.costs
        if prices.is_moving.any():
            self.inner.factorise(settings.EFFECT_FORCING)
        for _ in range(3 * len(moves) + 3):
            if (new := prices.is_moving & ~has_effect).any():
                self._find_effects(new)
                own = np.flatnonzero(new)
                levenberg = (
                    (np.abs(prices.overspent[own]) + settings.LEAST_MISS * self.spent_size[own])
                    * self.largest_cost[own]
                    / self.radius
                )
                prices.fall[own, own], has_effect = np.maximum(prices.fall[own, own], 0) + levenberg, has_effect | new
            if settle_prices(prices, len(moves), moves):
                break
        return moves

    def _search(self, moves: Vector, size: float, is_sure: bool) -> bool:
        """Go along the moves until the dual function's slope has fallen to a share of its first one."""
        start, kept, first = self.price.copy(), snapshot(self.inner), float(moves @ self.overspent)
        longest = max(float(np.min(start[moves < 0, 0] / -moves[moves < 0], initial=np.inf)), 1.0)
        length, low, high, low_slope, high_slope, failures = 1.0, 0.0, np.inf, first, -np.inf, 0
        for trial in range(settings.PRICE_TRIALS):
            _move_prices(start, moves, length, self.price)
            if worked := self._spend(failures % 4 < 3):
                slope = float(moves @ self.overspent)
            else:
                slope, failures = -np.inf, failures + 1
                go_back(kept)
            # By concavity the function has risen if its slope is positive, or was large for over half of the way.
            has_risen = slope >= 0 or length < 2 * low or size * length < 1
            is_limited = length == longest or failures  # a failed solve says nothing of the slope there
            is_flat = abs(slope) <= settings.WOLFE * first
            if worked and (is_sure or (is_flat and has_risen) or (slope > 0 and is_limited)):
                break
            if slope > 0:
                low, low_slope, kept = length, slope, snapshot(self.inner)
            else:
                high, high_slope = length, slope
            if high - low <= 4 * settings.PRICE_ROUNDING * low or failures > settings.FAILED_TRIALS:
                return False
            if high == np.inf:
                length = min(length * (2 + trial), longest)
            elif trial % 2 == 0 and low_slope > high_slope > -np.inf:  # aim short, where it has surely risen
                root = (low_slope - settings.WOLFE / 4 * first) / (low_slope - high_slope)
                length = low + (high - low) * max(root, 0.05)
            else:
                length = (low + high) / 2 if 10 * low > high else max(math.sqrt(low * high), high / (2 + trial))
        else:
            return False
        reached = length * np.abs(moves * self.largest_cost).max()
        self.radius = max(4 * reached, self.radius if length >= 1 else settings.LEAST_RADIUS / (self.eta * self.share))
        return True

    def _check(self) -> None:
        if not self.is_checked:
            check_budgets(self.problem.polytope)
        self.is_checked = True

    def _check_interior(self) -> None:
        """If a sliver of a budget would empty some pair, the budgets may leave no interior."""
        prices = self.prices
        for index in np.flatnonzero((self.overspent == 0) | (self.price[:, 0] > 0)):
            steepest = np.abs(self.effects[index]).max() * self.spent_size[index]
            is_free = prices.is_moving[index] and prices.factor[index, index] > 1 / settings.SUSPICIOUS_SENSITIVITY
            if not (is_free and 0 < steepest < settings.SUSPICIOUS_SENSITIVITY * prices.fall[index, index]):
                self._check()

    def read(self, x: Table, policy: Table) -> None:
        x[:], policy[:] = self.x, self.policy

    def slopes(self, adopted: Const[Table], out: Table) -> None:
        self.plain.slopes(adopted, out)

    def recentre(self, adopted: Const[Table]) -> None:
        plain, self.plain.eta = self.plain, self.eta
        plain.recentre(adopted)
        self.loss[:], self.loss_error[:], self.entry_loss[:], self.price[:] = plain.loss, 0.0, plain.entry_loss, 0.0

    def multipliers(self) -> Multipliers:
        q, values, _, gain = self.inner.multipliers()
        return q, values, self.price.sum(axis=1), gain

    def respond(self, x: Table, loss: Table) -> Sensitivity | None:
        """The prices that bind move until the change of x spends nothing. A proximal term's centre follows x."""
        prices = self.prices
        is_binding = self.price[:, 0] > 0
        rate = self.eta * (self.rates if self.rates.size else 1.0)
        prices.is_moving[:], moves, centre_loss = is_binding, np.zeros(len(self.costs)), np.zeros(x.shape)
        self.inner.break_ties()
        self.inner.factorise(settings.GRADIENT_FORCING)
        self.advantages[:] = self.costs
        self._find_effects(is_binding)
        for _ in range(settings.MOST_ROUNDS):
            if (found := self.inner.respond(x, loss + centre_loss + (moves @ self.costs).reshape(x.shape))) is None:
                return None
            prices.overspent[:] = self.costs @ found.x.ravel()
            find_direction(prices, 0)
            correction = (prices.direction @ self.effects).reshape(x.shape) * x
            last = centre_loss
            centre_loss = -self.proximal_weight / rate * (found.x + correction) / np.maximum(x, 1e-300)
            moves, scale = moves + prices.direction, np.abs(loss * x * rate).max()
            if (
                np.abs(correction).max() + np.abs((centre_loss - last) * x * rate).max()
                <= settings.GRADIENT_TOLERANCE * np.abs(found.x).max() + settings.SUM_ROUNDING / 10 * scale
            ):
                return found._replace(x=found.x + correction, prices=moves)
        return None

    def carried(self) -> Carried:
        yield from ((self, name) for name in ("price", "is_cold", "x", "policy"))
        yield from self.inner.carried()

    def carry_on(self) -> None:
        self.plain.carry_on()


@kernel
def _move_prices(start: Const[Table], moves: Const[Vector], length: float, out: Table) -> None:
    for index in range(len(moves)):
        price = plus(wide_at(start, index), times((moves[index], 0.0), length))
        put(out, index, price if price[0] > 4 * settings.PRICE_ROUNDING * start[index, 0] else (0.0, 0.0))


@kernel
def _price_loss(source: Engine, costs: Const[Table], price: Const[Table], extra: Const[Table], target: Engine) -> None:
    """Give the target the source's loss plus `extra` and the priced costs, in twice the precision."""
    high, low = target.loss.flat, target.loss_error.flat
    for pair in range(extra.size):
        high[pair], low[pair] = plus((source.loss.flat[pair], source.loss_error.flat[pair]), (extra.flat[pair], 0.0))
    for index in range(len(price)):
        for pair in range(np.uint64(extra.size if price[index, 0] else 0)):
            high[pair], low[pair] = plus((high[pair], low[pair]), times(wide_at(price, index), costs[index, pair]))
