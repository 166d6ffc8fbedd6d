"""Q-learning that finds the units of the losses as it goes."""

import math
from typing import Any

import numpy as np

from occupancy.algorithms.episodic import EpisodicCore
from occupancy.algorithms.exploration import (
    floor_depth,
    has_untried_pair,
    layer_doubt,
    optimistic_mean,
    prize_for_trying,
    reward_for_trying,
    tries,
    tries_owed,
)
from occupancy.algorithms.state import Field, State, plain, stored_means
from occupancy.errors import real
from occupancy.estimators.loss_means import LossMeans, add_loss, check_loss, record_of, refresh, standard, survey
from occupancy.estimators.means import MeanEstimator
from occupancy.estimators.records import COUNT, ESTIMATE
from occupancy.jit import Const, Indices, Table, Vector, inline, kernel
from occupancy.mdp.layout import Layout
from occupancy.status import READY

_SURVEY_GROWTH = 1.05
_LEAK = 0.05  # times the logarithm in the widths, the successors never seen, as a number of samples at the floor


class OneAtATime(MeanEstimator):
    """The average of what another estimator's `soften` returns, which needs one number for a summary."""

    inner: MeanEstimator

    def __init__(self, inner: MeanEstimator) -> None:
        self.inner, self.p, self.untold = inner, inner.p, inner.untold

    @property
    def has_own_width(self) -> bool:
        return self.inner.has_own_width

    @kernel
    def width(self, n: int, log_term: float) -> float:
        return self.inner.width(n, log_term)

    @kernel
    def soften(self, sample: float, n: int, log_term: float) -> float:
        return self.inner.soften(sample, n, log_term)


class AdaptiveQCore(EpisodicCore):
    """Values are in standard units above the floor. Where layers are shared, each step teaches every layer.

    The tables then cover one layer's pairs or states, with a column for each layer, so that those loops vectorise.
    Otherwise they cover all layers, in one column.
    """

    means: LossMeans
    is_bernstein: bool
    bonus_scale: float
    ahead: Table  # the next state's value, learned at the rate (H + 1) / (H + n)
    variance: Table  # of that
    Q: Table
    V: Table  # zeros follow the last layer
    updates: Vector  # of each row of `ahead`
    greedy: Indices
    next_survey: int
    hope: float  # how far below the floor a successor that was never seen may lie, for each step

    def __init__(self, layout: Layout, means: LossMeans, settings: dict[str, Any]) -> None:
        super().__init__(layout)
        self.means, self.is_bernstein = means, settings["bonus"] == "bernstein"
        self.bonus_scale = real("bonus_scale", settings["bonus_scale"], least=0)
        pairs, columns = (means.n_pooled, layout.horizon) if means.n_pooled else (means.n_pairs, 1)
        self.ahead, self.variance, self.Q = np.zeros((3, pairs, columns))
        self.V = np.zeros((pairs // layout.n_actions, columns + bool(means.n_pooled)))
        self.updates, self.greedy = np.zeros(pairs), layout.available.argmax(axis=1)
        self.policy[:] = np.eye(layout.n_actions)[self.greedy]

    def losses_to_go(self) -> Table:
        """Q, in the losses' units. It is -infinity while nothing is known of them."""
        means, widths = self.means, np.diff(self.offsets)
        if not (self.episodes or means.is_told_range):
            return np.full(self.policy.shape, -np.inf)
        unit, steps_left = means.unit * means.has_unit, np.arange(len(widths), 0, -1).repeat(widths)[:, None]
        return self.Q.T.reshape(self.policy.shape) * unit + steps_left * (means.lowest - floor_depth(means) * unit)

    def state(self) -> State:
        """What a checkpoint holds."""
        yield from plain(self, "episodes", "policy", "ahead", "variance", "Q", "V", "updates", "next_survey", "hope")
        yield Field("greedy", self, "greedy", below=self.policy.shape[1])
        yield from stored_means(self.means)

    @kernel
    def prepare(self) -> int:
        return READY

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        means, offsets, horizon, n_actions = self.means, self.offsets, len(states), self.policy.shape[1]
        for loss in losses:
            check_loss(loss)
        was_pooling, is_stale = means.is_pooling, self.episodes >= self.next_survey
        for step in range(horizon):
            pair = states[step] * n_actions + actions[step]
            add_loss(means, pair, pair - offsets[step] * n_actions, losses[step])
            index = record_of(means, pair, pair - offsets[step] * n_actions)
            refresh(means, index)
            is_below_floor = standard(means, means.records[index, ESTIMATE]) < -floor_depth(means)
            is_stale |= is_below_floor and not means.is_told_range
            is_stale |= not means.has_unit and losses[step] != means.lowest
        if is_stale or was_pooling != means.is_pooling:
            _survey(self)
        for step in range(horizon - 1, -1, -1):  # backwards, so that news reaches the start in one episode
            state = states[step] - offsets[step] * (means.n_pooled > 0)
            if step + 1 < horizon:
                successor = states[step + 1] - offsets[step + 1] * (means.n_pooled > 0)
                _learn(self, state * n_actions + actions[step], successor)
            _evaluate(self, state * n_actions + actions[step])
            _choose(self, state)


@inline
def _rate(core: AdaptiveQCore, row: int) -> float:
    """The weight of the latest value ahead in a row's average."""
    return len(core.offsets) / (len(core.offsets) - 1 + max(core.updates[row], 1.0))


@inline
def _learn(core: AdaptiveQCore, row: int, successor: int) -> None:
    core.updates[row] += 1
    rate, ahead, variance = _rate(core, row), core.ahead[row], core.variance[row]
    following = core.V[successor, int(core.means.n_pooled > 0) :]
    for at in range(np.uint64(len(ahead))):
        surprise = following[at] - ahead[at]
        variance[at] = (1 - rate) * (variance[at] + rate * surprise * surprise)
        ahead[at] += rate * surprise


@kernel
def _evaluate(core: AdaptiveQCore, row: int) -> None:
    """Set a row of Q from the optimistic loss, the reward for trying, and the value ahead less its bonus."""
    means, Q, horizon, episodes = core.means, core.Q[row], len(core.offsets) - 1, core.next_survey
    record, doubt = means.records[record_of(means, row, row)], layer_doubt(means, episodes * horizon)
    mean = optimistic_mean(means, record)
    prize = prize_for_trying(means, record, mean, horizon)
    reward = reward_for_trying(prize, tries_owed(means, episodes), tries(means, row, row), horizon)
    unseen = means.confidence * _rate(core, row)
    for column in range(len(Q)):
        own, ahead = means.records[row + column * means.n_pooled], core.ahead[row, column]
        if not means.is_pooling and column:
            mean = optimistic_mean(means, own)
        steps_left = (horizon - 1 - column) * (core.updates[row] > 0)  # the last layer's rows are never updated
        # Hoeffding's bonus takes the deviation of the value ahead to be a quarter of that value.
        variance = core.variance[row, column] if core.is_bernstein else ahead * ahead / 16
        leak = _LEAK * unseen * (max(ahead, 0.0) + core.hope * steps_left)
        bonus = core.bonus_scale * math.sqrt(unseen * variance) + leak
        Q[column] = mean * max(1 - doubt / (own[COUNT] + 1), 0.0) - reward + ahead - bonus


@kernel
def _choose(core: AdaptiveQCore, state: int) -> None:
    """In each column, the action of least value."""
    n_actions, allowed = core.policy.shape[1], core.available[state]
    for column in range(core.Q.shape[1]):
        least, choice, overall = np.inf, 0, state + len(core.V) * column
        for action in range(n_actions):
            if allowed[action] and core.Q[state * n_actions + action, column] < least:
                least, choice = core.Q[state * n_actions + action, column], action
        core.V[state, column] = least
        if choice != core.greedy[overall]:
            core.policy[overall, core.greedy[overall]], core.policy[overall, choice] = 0.0, 1.0
            core.greedy[overall] = choice
            core.policy_version += 1


@kernel
def _survey(core: AdaptiveQCore) -> None:
    """Move to new standard units, and widen the bonuses with time, also where the learner has not been."""
    means, horizon, n_actions = core.means, len(core.offsets) - 1, core.policy.shape[1]
    had_unit, old_lowest, old_unit = means.has_unit, means.lowest, means.unit
    survey(means, (core.episodes + 1) * horizon)
    core.next_survey = int(_SURVEY_GROWTH * core.episodes) + 1
    is_searching = has_untried_pair(means, core.offsets, core.available)
    core.hope = is_searching * math.sqrt(core.next_survey * horizon) / len(core.updates)
    if had_unit and old_lowest - means.lowest > old_unit:  # what was learned is no longer optimistic
        core.ahead[:] = core.variance[:] = core.updates[:] = 0.0
    elif had_unit:
        ratio = old_unit / means.unit
        shift = standard(means, old_lowest) + floor_depth(means) * (1 - ratio)
        for layer in range(horizon):
            first, end = core.offsets[layer] * n_actions, core.offsets[layer + 1] * n_actions
            for pair in range(first, end):
                row, column = (pair - first, layer) if means.n_pooled else (pair, 0)
                if core.updates[row]:
                    core.ahead[row, column] = ratio * core.ahead[row, column] + shift * (horizon - 1 - layer)
                    core.variance[row, column] *= ratio * ratio
    for state in range(len(core.V)):
        for action in range(n_actions):
            _evaluate(core, state * n_actions + action)
        _choose(core, state)
