"""The rule of the FTRL learners that are told nothing about the losses. docs/practical.md states it in full."""

import math

import numpy as np

from occupancy.algorithms.ftrl.core import FollowingCore
from occupancy.algorithms.state import State, plain, stored_means
from occupancy.estimators.change import SUMS, shows_bias, shows_change
from occupancy.estimators.loss_means import (
    LossMeans,
    add_loss,
    check_loss,
    forget_losses,
    least_mean,
    low_mean,
    record_of,
    records_in_use,
    standard,
    survey,
)
from occupancy.estimators.records import COUNT, ESTIMATED_AT, MEAN, standard_error
from occupancy.jit import Const, Indices, Struct, Table, Vector, inline, kernel, virtual
from occupancy.polytope.problem import Problem
from occupancy.solvers.leader import Leader
from occupancy.solvers.leader_core import LeaderCore
from occupancy.solvers.solve import solve
from occupancy.status import READY

EXPLORATION = 0.3
_MOVE = 0.5  # a pair's sum that has moved by this much over sqrt(x) would change that x by a large factor


class Rule(Struct):
    """What differs between the learners. Rates are for losses in standard units, and are divided by sqrt(t).

    The losses are calm until they have changed too often.
    """

    rate: float
    calm_rate: float
    is_rate_constant: bool = False
    is_weighted: bool = True  # from the start, and not only once the calm is over
    gamma: float = 0.0  # added to the denominators of the importance weights
    calm_gamma: float = 0.0  # added too, over sqrt(t)
    exploration: float = EXPLORATION
    clip: float = 1.0
    is_centred: bool = True
    keeps_loss: bool = True


class PracticalCore(FollowingCore):
    """FTRL on the lowest plausible means, to which it adds the importance-weighted residuals if it `is_weighted`.

    It plays a mixture of the leader's `x` and of `explorer`, and gives the leader a new problem only now and then.
    The leader's rate stays 1, and the rule's own is in the sum.
    """

    rule: Rule
    learns_model: bool
    start: Table  # the leader's sum before any loss

    means: LossMeans
    tests: Table  # the sums of the test of each pair, and last of the test of bias, since `clock` last doubled
    changes: int  # that the tests have found
    changes_often: bool  # then there are no more tests
    clock: int  # the episodes since it last started afresh
    is_weighted: bool
    weighted: Vector  # the importance-weighted sum of each pair's losses less its `centre`
    weights: Vector  # the sum of those weights
    stability: float  # the sum of the squared terms, in the regulariser's norm
    explorer: Table
    solved_at: int
    # As of then:
    centre: Vector
    least: Vector  # the lowest plausible mean of each record
    weight: float  # of a mean in the leader's sum
    explored_share: float

    # These follow from the above.
    is_mixed: bool
    played: Table
    roots: float  # the sum of the square roots of `played`
    upper: Vector  # the denominators of an episode's importance weights

    def __init__(self, leader: Leader, means: LossMeans, rule: Rule) -> None:
        layout = leader.polytope.layout
        self.explorer, self.played = np.zeros((2, *layout.shape))
        super().__init__(leader)
        self.rule, self.is_weighted = rule, rule.is_weighted
        (self.weighted, self.weights), self.centre = np.zeros((2, means.n_pairs)), np.full(means.n_pairs, means.lowest)
        self.upper, self.least = np.zeros(layout.horizon), np.zeros(len(means.records))
        self.means, self.tests = means, np.zeros((means.n_pairs + 1, SUMS))
        self._leader, self.start = leader, leader.problem.loss.copy()

    def follow(self, leader: LeaderCore) -> None:
        self.leader, self.x, self.is_mixed = leader, leader.x, False

    def state(self) -> State:
        yield from super().state()
        yield from stored_means(self.means)
        yield from plain(self, "clock", "tests", "changes", "changes_often", "is_weighted", "weighted", "weights")
        yield from plain(self, "stability", "explorer", "solved_at", "centre", "least", "weight", "explored_share")

    def diagnostics(self) -> dict[str, float]:
        """The units that it has learned, and what it trusts."""
        units = {name: getattr(self.means, name) for name in ("lowest", "unit", "noise")}
        trust = {"shares_means": self.means.is_pooling, "follows_means": not self.is_weighted, "changes": self.changes}
        return units | {name: int(value) for name, value in trust.items()}

    @virtual
    def find_explorer(self) -> None:
        """Solve the problem without any loss. It is in Python, and is needed about ln t times."""
        problem = self._leader.problem
        self.explorer[:] = solve(Problem(problem.polytope, None, problem.regulariser, 1.0)).x

    @virtual
    @kernel
    def count(self, states: Const[Indices], actions: Const[Indices]) -> bool:
        """Learn from the transitions, and raise `upper` if they are unknown. Returns whether a solve is due."""
        return False

    @virtual
    @kernel
    def renew_model(self, weight: float) -> None:
        """Before a solve, pass on the model, and take from `estimate` its bonus in standard units times `weight`."""

    @kernel
    def prepare(self) -> int:
        if not self.is_mixed:
            status = self.leader.solve()
            if status != READY:
                return status
            _mix(self)
        return READY

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        means, t, n_actions = self.means, self.clock + 1, self.x.shape[1]
        for step in range(len(states)):
            check_loss(losses[step])
            self.upper[step] = self.played[states[step], actions[step]]
        is_due, was_pooling, has_changed, is_biased = self.count(states, actions), means.is_pooling, False, False
        for step in range(len(states)):
            pair, loss, u = states[step] * n_actions + actions[step], losses[step], self.upper[step] + 1 / t
            within = pair - self.offsets[step] * n_actions
            index = record_of(means, pair, within)
            record = means.records[index]
            if self.is_weighted and means.has_unit:
                _add_term(self, t, pair, loss, u)
            if not self.changes_often:
                has_changed |= shows_change(self.tests[pair], means.records[pair], loss, 1 / u)
                if record[ESTIMATED_AT]:
                    shortfall = self.least[index] * means.unit - (loss - means.lowest)
                    is_biased |= shows_bias(self.tests[means.n_pairs], record, shortfall, self.explorer.flat[pair] / u)
            add_loss(means, pair, within, loss)
            moved = self.weight * (_least(self, record, t) - self.least[index])
            x = u if self.is_weighted else self.x.flat[pair]  # an entropy's own x may have underflowed
            is_due |= moved * moved * x > _MOVE**2 or record[COUNT] > 2 * record[ESTIMATED_AT]
        self.clock = t
        if has_changed or is_biased or t & (t - 1) == 0:
            _end_window(self, has_changed, is_biased)
        elif not (is_due or was_pooling != means.is_pooling or _has_waited(self, t)):
            return
        _renew(self, max(self.clock, 1))


@inline
def _least(core: PracticalCore, record: Vector, t: int) -> float:
    return least_mean(core.means, record) if record[COUNT] else -math.sqrt(t)


@inline
def _has_waited(core: PracticalCore, t: int) -> bool:
    """Losses that keep changing can exploit a policy that is kept, so then the wait does not grow with time."""
    waited = t - core.solved_at
    if 4 * waited * waited >= t:
        return True
    return 4 * waited * (len(core.offsets) - 1) >= core.x.size and core.changes_often


@inline
def _add_term(core: PracticalCore, t: int, pair: int, loss: float, u: float) -> None:
    """Add a visit's residual to the weighted sum, clipped at a limit that grows without bound."""
    means, root = core.means, math.sqrt(t)
    residual, limit = loss - core.centre[pair], core.rule.clip * root * (means.unit + means.depth)
    core.skipped += abs(residual) > limit
    residual = min(max(residual, -limit), limit)
    weight = 1 / (u + core.rule.gamma + core.rule.calm_gamma * (not core.changes_often) / root)
    core.weighted[pair] += weight * residual
    core.weights[pair] += weight
    core.stability += residual * residual / (math.sqrt(u) * core.roots)


@kernel
def _end_window(core: PracticalCore, has_changed: bool, is_biased: bool) -> None:
    """Begin the tests anew. After a change, a learner that follows the means starts afresh."""
    core.tests[:] = 0.0
    if has_changed or is_biased:
        core.changes += 1
        core.changes_often = is_biased or core.is_weighted or core.changes > math.log(core.episodes + 1)
        if not core.is_weighted:
            forget_losses(core.means)
            core.is_weighted, core.clock, core.solved_at = core.changes_often, 0, 0
    elif not core.rule.keeps_loss:
        forget_losses(core.means)
        core.weighted[:] = core.weights[:] = 0.0


@inline
def _sum(core: PracticalCore, t: int, pair: int, index: int) -> float:
    """A pair's estimated sum of losses, in standard units. It moves the pair's centre to its present low mean."""
    means, own, least = core.means, core.means.records[pair], core.least[index]
    if means.is_pooling and own[COUNT]:  # a pair that is clearly better than its copies in other layers is believed
        highest = own[MEAN] + standard_error(own) + 2 * means.deviation / math.sqrt(own[COUNT])
        least = min(least, standard(means, highest))
    if not core.is_weighted:
        return t * least
    low = low_mean(means, means.records[index])
    centre = means.lowest + core.rule.is_centred * low * means.unit
    core.weighted[pair] += core.weights[pair] * (core.centre[pair] - centre)
    core.centre[pair] = centre
    return t * (least if core.rule.is_centred else least - low) + core.weighted[pair] / means.unit


@kernel
def _renew(core: PracticalCore, t: int) -> None:
    """Give the leader the problem that follows t episodes."""
    means, total, root, n_actions = core.means, core.estimate, math.sqrt(t), core.x.shape[1]
    horizon = len(core.offsets) - 1
    survey(means, t * horizon)
    first, end = records_in_use(means)
    for index in range(first, end):
        core.least[index] = _least(core, means.records[index], t)
    rate = core.rule.rate if core.changes_often else core.rule.calm_rate
    rate /= 1.0 if core.rule.is_rate_constant else root
    if core.is_weighted and not means.is_told_range:
        rate /= 1 + math.sqrt(core.stability / t) / means.unit
    for layer in range(horizon):
        start = core.offsets[layer] * n_actions
        for pair in range(start, core.offsets[layer + 1] * n_actions):
            total.flat[pair] = core.start.flat[pair] + rate * _sum(core, t, pair, record_of(means, pair, pair - start))
    core.weight = rate * t
    core.renew_model(core.weight)
    if core.rule.exploration and (core.explored_share == 0 or (core.learns_model and t & (t - 1) == 0)):
        core.find_explorer()
    leader = core.leader
    for pair in range(np.uint64(total.size)):
        total.flat[pair] = total.flat[pair] - leader.loss.flat[pair] - leader.loss_error.flat[pair]
    leader.add(total, 1.0)
    core.explored_share = min(core.rule.exploration * math.sqrt((end - first) / (horizon * t)), 0.5)
    core.solved_at, core.is_mixed = core.clock, False


@inline
def _mix(core: PracticalCore) -> None:
    """Play the policy whose occupancy is the mixture."""
    played, share, core.roots = core.played, core.explored_share, 0.0
    for state in range(len(played)):
        mass = 0.0
        for action in range(played.shape[1]):
            played[state, action] = (1 - share) * core.x[state, action] + share * core.explorer[state, action]
            mass += played[state, action]
        for action in range(played.shape[1]):
            core.policy[state, action] = (
                played[state, action] / mass if mass > 1e-300 else core.leader.policy[state, action]
            )
    for pair in range(played.size * core.is_weighted):
        core.roots += math.sqrt(played.flat[pair])
    core.policy_version += 1
    core.is_mixed = True
