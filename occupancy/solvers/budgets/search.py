"""Newton's method on the prices, whose dual function is concave."""

import numpy as np

from occupancy.jit import Flags, Table, Vector, inline, kernel, virtual
from occupancy.jit.lanes import LANES, load, magnitude, splat, total
from occupancy.jit.wide import excess, plus, put, times, wide_at
from occupancy.polytope.problem import Problem
from occupancy.solvers.budgets.prices import Prices, find_direction
from occupancy.solvers.diagnosis import bounding_prices, check_budgets
from occupancy.solvers.general.network import span
from occupancy.solvers.leader_core import (
    TOLERANCE,
    LeaderCore,
)
from occupancy.status import FAILED, PAUSED, READY

_ROUNDING = 2.0**-50
_SUSPICIOUS_SOLVES, _PATIENCE, _MOST_SOLVES = 60, 100, 5000
_MOST_FAILURES = 12
_NEARLY_MET = 1e-9
_SUSPICIOUS_SENSITIVITY = 1e6
_TETHER_SOLVES, _MOST_TETHERS = 30, 3000
_FIRST_TETHER, _LEAST_TETHER, _LEAST_PULL = 1e-2, 1e-5, 2e-12  # of the policy's temperature


class PricedLeader(LeaderCore):
    """The state of the search, around a leader that knows no budgets."""

    inner: LeaderCore
    costs: Table  # one flattened table in each row, like `effects`
    budgets: Vector
    largest_cost: Vector
    spent_size: Vector  # the sum of |cost| x
    effects: Table  # d ln x / d price
    has_effect: Flags
    prices: Prices
    start: Table  # the prices at which a line search began
    change: Table
    own_costs: Table
    priced_loss: Table  # wide, in two rows
    solves: int
    failures: int
    most_solves: int = _MOST_SOLVES
    size: float  # of the last step, as a relative change of x
    sensitivity: float  # d ln x / d ln budget
    is_checked: bool
    stage: float = 1.0  # the share of eta that the inner leader has
    may_heat: bool
    has_goal: bool
    # `PolicyEntropy` alone gives the dual function kinks. Proximal steps, each tethered to the last x, have none.
    policy_weight: float  # 0 for any other regulariser
    tether_share: float
    tethers: int  # in this solve
    tether_move: float

    def __init__(self, problem: Problem, inner: LeaderCore) -> None:
        super().__init__(problem)
        if all(piece.target == "policy" for piece in problem.regulariser.pieces()):
            self.policy_weight = float(np.min(sum(piece.weight for piece in problem.pieces()))) * self.eta
        self.polytope, self.inner, count = problem.polytope, inner, len(problem.polytope.budgets)
        self.costs, self.budgets = problem.polytope.costs.reshape(count, -1), problem.polytope.budgets
        self.largest_cost, self.spent_size = np.abs(self.costs).max(axis=1), np.zeros(count)
        self.effects, self.has_effect = np.zeros(self.costs.shape), np.zeros(count, bool)
        self.priced_loss = np.zeros((2, self.x.size))
        self.has_goal = problem.polytope.kind == "goal"
        self.prices, self.start = Prices(count), np.zeros((count, 2))
        self.change, self.own_costs = np.zeros(self.x.shape), np.zeros(self.x.shape)

    @virtual
    def check(self) -> None:
        """Raise ValueError if the budgets leave no interior."""
        changed = self.rows_version and self.polytope.on_model(self.present_model(self.polytope.model))
        check_budgets(changed or self.polytope)
        self.is_checked = True

    @virtual
    def aim_at_bounded_prices(self) -> None:
        """Set the direction to prices at which going round for ever costs something."""
        self.start[:], self.prices.direction[:] = 0.0, bounding_prices(self.polytope, self.loss, 1 / self.eta)


@kernel
def move_prices(leader: PricedLeader, length: float) -> None:
    """Set the prices to `start` + length * direction, and give the inner leader the difference in its loss."""
    prices, inner, pairs = leader.prices, leader.inner, span(0, leader.loss.size)
    high, low, change = leader.priced_loss[0], leader.priced_loss[1], leader.change
    for pair in pairs:
        high[pair], low[pair] = leader.loss.flat[pair], leader.loss_error.flat[pair]
    for index in range(len(leader.budgets)):
        price = plus(wide_at(leader.start, index), times((prices.direction[index], 0.0), length))
        price, costs = price if price[0] > 4 * _ROUNDING * leader.start[index, 0] else (0.0, 0.0), leader.costs[index]
        put(prices.price, index, price)
        for pair in pairs if price[0] else span(0, 0):
            high[pair], low[pair] = plus((high[pair], low[pair]), times(price, costs[pair]))
    for pair in pairs:
        change.flat[pair] = excess((high[pair], low[pair]), (inner.loss.flat[pair], inner.loss_error.flat[pair]))
    inner.add(change, leader.eta * leader.stage)
    for pair in pairs:  # so that no rounding in a change outlives it
        inner.loss.flat[pair], inner.loss_error.flat[pair] = high[pair], low[pair]


@kernel
def enter_stage(leader: PricedLeader, stage: float) -> None:
    """Give the inner leader this share of eta."""
    leader.stage, leader.size, leader.has_effect[:], leader.change[:] = stage, 0.0, False, 0.0
    leader.inner.add(leader.change, leader.eta * stage)
    if leader.tether_share:
        leader.inner.tether(leader.tether_share * leader.policy_weight / (leader.eta * stage))


@inline
def _start_hot(leader: PricedLeader) -> None:
    """Under large losses the dual function is nearly piecewise linear, and the prices zigzag. Heat smooths it."""
    largest = 4 / leader.eta
    for pair in range(leader.loss.size):
        largest = max(largest, abs(leader.loss.flat[pair]))
    leader.start[:] = leader.prices.direction[:] = 0.0
    leader.may_heat = False
    move_prices(leader, 0.0)
    enter_stage(leader, 1 / (leader.eta * largest))


@kernel
def _tether(leader: PricedLeader, share: float) -> float:
    leader.tether_share, leader.size, leader.has_effect[:] = share, 0.0, False
    leader.solves = leader.failures = 0
    return leader.inner.tether(share * leader.policy_weight / (leader.eta * leader.stage))


@inline
def _tether_anew(leader: PricedLeader) -> int:
    """After a proximal step: the next one, unless the tether no longer pulls. It is loosened while x only drifts."""
    share, last_move = leader.tether_share, leader.tether_move if leader.tethers else np.inf
    leader.tether_move, leader.tethers = _tether(leader, share), leader.tethers + 1
    if leader.tether_move * share <= _LEAST_PULL:
        leader.inner.is_solved = True
        return READY
    if leader.tether_move > last_move / 5:
        _tether(leader, max(share / 5, _LEAST_TETHER))
    return PAUSED if leader.tethers < _MOST_TETHERS else FAILED


@kernel
def _spend(leader: PricedLeader) -> bool:
    """Solve at the present prices, and see how far each budget is overspent. Returns whether the solve worked."""
    inner, status = leader.inner, PAUSED
    leader.solves += not inner.is_solved
    if leader.solves > _SUSPICIOUS_SOLVES and not leader.is_checked:
        leader.check()
    inner.tolerance = max(TOLERANCE / max(leader.sensitivity, 1.0), 1e-14)
    while status == PAUSED:
        status = inner.solve()
    leader.failures += status != READY
    for index in range(len(leader.budgets)):
        spent, size = _spent(leader.costs[index], inner.x)
        overspent, leader.spent_size[index] = spent - leader.budgets[index], size
        leader.prices.overspent[index] = overspent if abs(overspent) > _ROUNDING * size else 0.0
    return status == READY


@inline
def _spent(costs: Vector, x: Table) -> tuple[float, float]:
    """The sum of cost * x, and that of its terms' sizes."""
    sums, sizes, whole_lanes = splat(0.0), splat(0.0), len(costs) & -LANES
    for pair in range(0, whole_lanes, LANES):
        terms = load(costs, pair) * load(x, pair)
        sums, sizes = sums + terms, sizes + magnitude(terms)
    spent, size = total(sums), total(sizes)
    for pair in range(whole_lanes, len(costs)):
        spent, size = spent + costs[pair] * x.flat[pair], size + abs(costs[pair] * x.flat[pair])
    return spent, size


@kernel
def find_effects(leader: PricedLeader, is_precise: bool) -> None:
    """Of the moving prices that lack theirs."""
    prices, x, change = leader.prices, leader.inner.x, leader.change
    for index in range(len(leader.budgets)):
        if prices.is_moving[index] and not leader.has_effect[index]:
            costs, effect = leader.costs[index], leader.effects[index]
            for pair in range(np.uint64(len(costs))):
                leader.own_costs.flat[pair] = costs[pair]
            leader.inner.respond(leader.own_costs, change, is_precise)
            for pair in range(np.uint64(len(costs))):
                effect[pair] = change.flat[pair] if x.flat[pair] > 1e-300 else 0.0
                change.flat[pair] = effect[pair] * x.flat[pair]
            for other in range(len(leader.budgets)):
                prices.fall[other, index] = -_spent(leader.costs[other], change)[0]
            leader.has_effect[index] = True


@inline
def _bound_falls(leader: PricedLeader, miss: float) -> None:
    """Where x sits at a vertex, a price has no effect, and the one that was measured is rounding."""
    fall = leader.prices.fall
    for index in range(len(fall)):
        least = (
            1e-12
            * leader.inner.eta
            * leader.largest_cost[index]
            * (leader.spent_size[index] + abs(leader.budgets[index]))
        )
        if leader.has_effect[index] and fall[index, index] <= (least if miss > _NEARLY_MET else 0.0):
            fall[index, :] = fall[:, index] = 0.0
            fall[index, index], leader.has_effect[index] = least, False


@kernel
def _predict(leader: PricedLeader) -> float:
    """Set `change` to the step's relative change of each x, and return the largest."""
    change, size = leader.change, 0.0
    change[:] = 0.0
    for index in range(len(leader.budgets)):
        rise, effect = leader.prices.direction[index], leader.effects[index]
        for pair in range(np.uint64(len(effect) if rise != 0 else 0)):
            change.flat[pair] += rise * effect[pair]
    for pair in range(np.uint64(change.size)):
        size = max(size, abs(change.flat[pair]))
    return size


@inline
def _ascent(prices: Prices) -> float:
    slope = 0.0
    for index in range(len(prices.direction)):
        slope += prices.direction[index] * prices.overspent[index]
    return slope


@inline
def _reach(leader: PricedLeader) -> float:
    """The length at which the prices would change the loss by a few times its size."""
    size, change = 10 / leader.inner.eta, 0.0
    for pair in range(leader.loss.size):
        size = max(size, abs(leader.inner.loss.flat[pair]))
    for index in range(len(leader.budgets)):
        change += abs(leader.prices.direction[index]) * leader.largest_cost[index]
    return 4 * size / change


@kernel
def _search(leader: PricedLeader, size: float, longest: float) -> None:
    """Go along the direction until the dual function has nearly stopped rising."""
    first, low, high = _ascent(leader.prices), 0.0, np.inf
    length, low_slope, high_slope = min(1.0, longest, _reach(leader)), first, -np.inf
    for tries in range(150):
        move_prices(leader, length)
        slope = _ascent(leader.prices) if _spend(leader) else -np.inf
        is_smooth = size * length < 4 and not tries
        if abs(slope) <= (0.6 if is_smooth else 0.1) * first and (slope >= 0 or is_smooth or high < 1.2 * low):
            return
        if slope > 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        if low == longest or leader.failures > _MOST_FAILURES or high - low <= 4 * _ROUNDING * low:
            break
        if high == np.inf:
            length = min(length * (2 + tries), longest)
        elif tries % 3 == 1 and high_slope > -np.inf:  # aim a little short, where the function has surely risen
            length = low + (high - low) * max((low_slope - 0.05 * first) / (low_slope - high_slope), 0.01)
        else:
            length = (low + high) / 2 if 10 * low > high else max(np.sqrt(low * high), high / (2 + tries))
    if length != low:
        move_prices(leader, low)


@inline
def _imbalance(leader: PricedLeader) -> float:
    """Choose the prices that may move, and return the worst relative miss of their budgets."""
    prices, worst = leader.prices, 0.0
    for index in range(len(leader.budgets)):
        prices.is_moving[index] = prices.price[index, 0] > 0 or prices.overspent[index] > 0
        if prices.is_moving[index]:
            worst = max(worst, abs(prices.overspent[index]) / max(leader.spent_size[index], 1e-305))
        put(leader.start, index, wide_at(prices.price, index))
    return worst


@kernel
def iterate(leader: PricedLeader) -> int:
    """Take one step. Returns READY, FAILED or PAUSED."""
    prices = leader.prices
    may_tether = leader.policy_weight > 0 and not leader.tether_share
    if leader.solves > leader.most_solves or (leader.failures > _MOST_FAILURES and not may_tether):
        return FAILED
    if may_tether and (leader.solves > _TETHER_SOLVES or (leader.failures > 2 and _spend(leader))):
        _tether(leader, _FIRST_TETHER)
    elif leader.solves > _PATIENCE and leader.may_heat:
        _start_hot(leader)
    if not _spend(leader):
        if may_tether and not (leader.tether_share or (leader.has_goal and leader.solves == 1)):
            _tether(leader, _FIRST_TETHER)
        elif leader.may_heat:
            _start_hot(leader)
        elif leader.solves == 1 and leader.has_goal:  # the loss alone may have no lower bound
            leader.aim_at_bounded_prices()
            move_prices(leader, 1.0)
        else:
            return FAILED
        return PAUSED
    miss = _imbalance(leader)
    for is_renewed in (False, True):
        find_effects(leader, False)
        _bound_falls(leader, miss)
        longest = find_direction(prices, len(leader.budgets))
        size = _predict(leader)
        if is_renewed or not (size > 0.03 or (leader.size and size > max(0.02 * leader.size, TOLERANCE))):
            break
        leader.has_effect[:] = False
        _imbalance(leader)
    if leader.stage < 1 and size < 0.1 and miss < 0.1:
        enter_stage(leader, min(4 * leader.stage, 1.0))
        return PAUSED
    sensitivity = min(size / miss, 1e300) if 0 < miss < 1e-3 else leader.sensitivity
    is_loose = sensitivity > 4 * max(leader.sensitivity, 1.0) and leader.inner.tolerance > 1e-14
    leader.sensitivity = sensitivity
    is_stuck = miss < 5e-14 and size > leader.size / 2 > 0 and size < 1e-3
    is_answered = miss <= 2 * size + 5e-14  # or else the step cannot be one that meets the budgets
    is_short = size <= TOLERANCE * (0.01 if len(leader.entry_loss) else 1.0)  # a light q moves more than its x
    if ((is_short and is_answered) or is_stuck) and not is_loose and leader.stage == 1:
        _finish(leader)
        return _tether_anew(leader) if leader.tether_share else READY
    is_closing_in, leader.size = not size > 0.7 * leader.size > 0 or size < 1e-9, size
    if size < 0.3 and is_closing_in and is_answered and miss < _NEARLY_MET:  # its slope would be lost in rounding
        move_prices(leader, min(1.0, longest))
    else:
        _search(leader, size, longest)
    return PAUSED


@inline
def _finish(leader: PricedLeader) -> None:
    """The last step is taken on x itself, which needs no further solve."""
    x, inner = leader.x, leader.inner
    for pair in range(np.uint64(x.size)):
        x.flat[pair] = inner.x.flat[pair] * (1 + leader.change.flat[pair])
        leader.policy.flat[pair] = inner.policy.flat[pair]
    for index in range(len(leader.budgets) if not leader.is_checked else 0):
        # If a sliver of a budget would empty some pair, there may be no interior.
        is_tight = leader.prices.overspent[index] == 0 or leader.prices.price[index, 0] > 0
        if is_tight and not leader.is_checked and _is_suspicious(leader, index):
            leader.check()


@inline
def _is_suspicious(leader: PricedLeader, index: int) -> bool:
    if not leader.has_effect[index] or leader.prices.factor[index, index] < 1 / _SUSPICIOUS_SENSITIVITY:
        return True
    steepest = 0.0
    for effect in leader.effects[index]:
        steepest = max(steepest, abs(effect))
    worst = steepest * leader.spent_size[index] / leader.prices.fall[index, index]
    return not 0 < max(worst, leader.sensitivity) < _SUSPICIOUS_SENSITIVITY
