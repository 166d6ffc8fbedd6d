"""Q-learning that finds the range of the losses as it goes.

The floor and the unit keep moving, and a value that was learned in old ones would be wrong in the new. So each
value is kept as a sum of `losses` over a number of `steps`, with all its other steps at the floor, wherever that
now is. Every bonus moves a share of the value to the floor.
"""

import math
from typing import Any

import numpy as np

from occupancy.algorithms.episodic import EpisodicCore
from occupancy.algorithms.loss_means import (
    NEWS,
    LossMeans,
    add_loss,
    check_loss,
    layer_trust,
    least_mean,
    record_of,
    records_in_use,
    refresh,
    standard,
    survey,
    tries,
)
from occupancy.algorithms.state import Field, State, plain
from occupancy.errors import real
from occupancy.estimators.means import MeanEstimator
from occupancy.estimators.running import COUNT, ESTIMATE, ESTIMATED_AT, LARGEST_SAMPLE
from occupancy.jit import Const, Indices, Table, Vector, inline, kernel
from occupancy.mdp.layout import Layout
from occupancy.status import READY

# A pair has these rows, each value as two parts: the value ahead, with its variance; the step's own optimistic
# loss; and their optimistic sum, which is also kept whole in standard units.
_AHEAD_LOSSES, _AHEAD_STEPS, _VARIANCE, _OWN_LOSSES, _OWN_STEPS, _LOSSES, _STEPS, _Q = range(8)
_ROWS = 8


class OneAtATime(MeanEstimator):
    """The average of what another estimator's `soften` returns, which needs one number for a summary."""

    inner: MeanEstimator

    def __init__(self, inner: MeanEstimator) -> None:
        self.inner, self.p, self.untold = inner, inner.p, inner.untold

    @kernel
    def soften(self, sample: float, n: int, log_term: float) -> float:
        return self.inner.soften(sample, n, log_term)

    @kernel
    def width(self, n: int, log_term: float) -> float:
        return self.inner.width(n, log_term)


class AdaptiveQCore(EpisodicCore):
    """Where layers are shared, each step teaches the same pair in every layer.

    The tables then cover one layer's pairs or states, with a column for each layer, so that those loops vectorise.
    Otherwise they cover all layers, in one column.
    """

    means: LossMeans
    is_bernstein: bool
    bonus_scale: float
    memory: float  # the value ahead is learned at the rate (memory + 1) / (memory + n)
    leak_scale: float = 0.02
    least_margin: float
    search_scale: float = 0.5
    values: Table
    best: Table  # two rows for each state: the parts of its greedy action's value. Zeros follow the last layer.
    updates: Vector  # of the value ahead, for each pair or each shared pair
    weights: Vector  # for each record of `means`, the share of its estimate that is not moved to the floor
    greedy: Indices
    next_survey: int

    def __init__(self, layout: Layout, means: LossMeans, settings: dict[str, Any]) -> None:
        super().__init__(layout)
        self.means, self.is_bernstein = means, settings["bonus"] == "bernstein"
        self.bonus_scale = real("bonus_scale", settings["bonus_scale"], least=0)
        self.memory, self.least_margin = layout.horizon, means.margin
        pairs, columns = (means.n_pooled, layout.horizon) if means.n_pooled else (means.n_pairs, 1)
        self.values, self.weights = np.zeros((_ROWS * pairs, columns)), np.zeros(len(means.records))
        self.best = np.zeros((2 * pairs // layout.n_actions, columns + bool(means.n_pooled)))
        self.updates, self.greedy = np.zeros(pairs), layout.available.argmax(axis=1)
        self.policy[:] = np.eye(layout.n_actions)[self.greedy]

    def losses_to_go(self) -> Table:
        """Q, in the losses' units. It is -infinity while nothing is known of them."""
        means, widths = self.means, np.diff(self.offsets)
        floor = means.lowest - means.margin * means.unit * means.has_unit
        if not (self.episodes or means.is_told_range):
            return np.full(self.policy.shape, -np.inf)
        steps_left = np.arange(len(widths), 0, -1).repeat(widths * self.policy.shape[1])
        losses, steps = (self.values[part::_ROWS].T.ravel() for part in (_LOSSES, _STEPS))
        return (losses + (steps_left - steps) * floor).reshape(self.policy.shape)

    def state(self) -> State:
        """What a checkpoint holds."""
        yield from plain(self, "episodes", "policy", "values", "best", "updates", "weights", "next_survey")
        yield Field("greedy", self, "greedy", below=self.policy.shape[1])
        yield from self.means.state()

    @kernel
    def prepare(self) -> int:
        return READY

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        means, offsets, horizon, n_actions = self.means, self.offsets, len(states), self.policy.shape[1]
        for loss in losses:
            check_loss(LARGEST_SAMPLE, loss)
        if self.episodes == 0:
            survey(means, 1)
        was_pooling, is_stale = means.is_pooling, self.episodes >= self.next_survey
        for step in range(horizon):
            pair = states[step] * n_actions + actions[step]
            within = pair - offsets[step] * n_actions
            add_loss(means, pair, within, losses[step])
            index = record_of(means, pair, within)
            if means.records[index, COUNT] > NEWS * means.records[index, ESTIMATED_AT]:
                refresh(means, index)
                _weigh(self, index)
                for layer in range(horizon if means.is_pooling else 0):
                    _set_own_loss(self, layer, within)
                mean = means.records[index, ESTIMATE]
                is_stale |= not means.is_told_range and standard(means, mean) < means.margin - self.least_margin / 2
            _set_own_loss(self, step, within)
            is_stale |= not means.has_unit and losses[step] != means.lowest
        if is_stale or was_pooling != means.is_pooling:
            _survey(self)
        for step in range(horizon - 1, -1, -1):  # backwards, so that news reaches the start in one episode
            within = (states[step] - offsets[step]) * n_actions + actions[step]
            row = _place(self, step, within)[0]
            if step + 1 < horizon:
                _learn(self, row, states[step + 1] - offsets[step + 1] * (means.n_pooled > 0))
            _evaluate(self, row)
            _choose(self, row // n_actions)


@inline
def _place(core: AdaptiveQCore, layer: int, within: int) -> tuple[int, int]:
    """A pair's number in the tables, and its column."""
    return (within, layer) if core.means.n_pooled else (core.offsets[layer] * core.policy.shape[1] + within, 0)


@inline
def _weigh(core: AdaptiveQCore, index: int) -> None:
    mean = standard(core.means, core.means.records[index, ESTIMATE])
    core.weights[index] = least_mean(core.means, index) / mean if mean > 0 else 0.0


@inline
def _set_own_loss(core: AdaptiveQCore, layer: int, within: int) -> None:
    means, pair = core.means, core.offsets[layer] * core.policy.shape[1] + within
    index, (row, column) = record_of(means, pair, within), _place(core, layer, within)
    weight = core.weights[index] * layer_trust(means, means.records[pair, COUNT])
    core.values[_ROWS * row + _OWN_LOSSES, column] = weight * means.records[index, ESTIMATE]
    core.values[_ROWS * row + _OWN_STEPS, column] = weight


@inline
def _rate(core: AdaptiveQCore, pair: int) -> float:
    """The weight of the latest value ahead in a pair's average."""
    return (core.memory + 1) / (core.memory + max(core.updates[pair], 1.0))


@inline
def _learn(core: AdaptiveQCore, pair: int, successor: int) -> None:
    """Move a pair's value ahead towards that of the successor's greedy action."""
    core.updates[pair] += 1
    rate, means, own, shift = _rate(core, pair), core.means, core.values[_ROWS * pair :], int(core.means.n_pooled > 0)
    losses, steps, variance = own[_AHEAD_LOSSES], own[_AHEAD_STEPS], own[_VARIANCE]
    next_losses, next_steps = core.best[2 * successor, shift:], core.best[2 * successor + 1, shift:]
    lowest, inverse, margin = means.lowest, 1 / means.unit, means.margin
    for at in range(np.uint64(len(losses))):
        more_losses, more_steps = next_losses[at] - losses[at], next_steps[at] - steps[at]
        surprise = (more_losses - more_steps * lowest) * inverse + more_steps * margin
        variance[at] = (1 - rate) * (variance[at] + rate * surprise * surprise)
        losses[at] += rate * more_losses
        steps[at] += rate * more_steps


@inline
def _evaluate(core: AdaptiveQCore, pair: int) -> None:
    """Set a pair's optimistic value from its own loss and the value ahead."""
    means, own = core.means, core.values[_ROWS * pair :]
    lowest, inverse, margin, doubt = means.lowest, 1 / means.unit, means.margin, means.confidence * _rate(core, pair)
    bonus = core.bonus_scale * math.sqrt(doubt)
    # Hoeffding's bonus takes the deviation of the value ahead to be a quarter of that value.
    trust, bonus = (1 - core.leak_scale * doubt, bonus) if core.is_bernstein else (1 - bonus / 4, 0.0)
    ahead_losses, ahead_steps, variance, Q = own[_AHEAD_LOSSES], own[_AHEAD_STEPS], own[_VARIANCE], own[_Q]
    for at in range(np.uint64(len(Q))):  # Q first holds the share of the value ahead that is kept
        ahead = (ahead_losses[at] - ahead_steps[at] * lowest) * inverse + ahead_steps[at] * margin
        kept = trust - bonus * math.sqrt(variance[at]) / ahead
        Q[at] = kept if (ahead > 0) & (kept > 0) else 0.0
    for whole, first, rest in ((_LOSSES, _OWN_LOSSES, _AHEAD_LOSSES), (_STEPS, _OWN_STEPS, _AHEAD_STEPS)):
        total, step, after = own[whole], own[first], own[rest]
        for at in range(np.uint64(len(Q))):
            total[at] = step[at] + Q[at] * after[at]
    losses, steps = own[_LOSSES], own[_STEPS]
    for at in range(np.uint64(len(Q))):
        Q[at] = (losses[at] - steps[at] * lowest) * inverse + steps[at] * margin


@inline
def _is_less_tried(core: AdaptiveQCore, first: int, action: int, other: int) -> bool:
    return tries(core.means, first + action, first + action) < tries(core.means, first + other, first + other)


@inline
def _choose(core: AdaptiveQCore, state: int) -> None:
    """In each column, the action of least value, and of equal ones the least tried."""
    n_actions, values = core.policy.shape[1], core.values
    first, width, allowed = state * n_actions, len(core.best) // 2, core.available[state]
    for column in range(np.uint64(values.shape[1])):
        least, choice, overall = np.inf, 0, state + width * np.int64(column)
        for action in range(n_actions):
            value = values[np.uint64(_ROWS * (first + action) + _Q), column]
            if allowed[action] and (value < least or (value == least and _is_less_tried(core, first, action, choice))):
                least, choice = value, action
        chosen = np.uint64(_ROWS * (first + choice))
        core.best[np.uint64(2 * state), column] = values[chosen + np.uint64(_LOSSES), column]
        core.best[np.uint64(2 * state + 1), column] = values[chosen + np.uint64(_STEPS), column]
        if choice != core.greedy[overall]:
            core.policy[overall, core.greedy[overall]], core.policy[overall, choice] = 0.0, 1.0
            core.greedy[overall] = choice
            core.policy_version += 1


@inline
def _has_untried_pair(core: AdaptiveQCore) -> bool:
    n_actions = core.policy.shape[1]
    for layer in range(1, len(core.offsets) - 1):
        first = core.offsets[layer] * n_actions
        for pair in range(first, core.offsets[layer + 1] * n_actions):
            if core.available.flat[pair] and tries(core.means, pair, pair - first) == 0:
                return True
    return False


@kernel
def _survey(core: AdaptiveQCore) -> None:
    """Move to new standard units, and widen the bonuses with time, also where the learner has not been."""
    horizon, n_actions = len(core.offsets) - 1, core.policy.shape[1]
    means, t = core.means, (core.episodes + 1) * horizon
    survey(means, t)
    means.margin = core.least_margin
    if not means.is_told_range and _has_untried_pair(core):  # the floor sinks, since the best loss may be there
        means.margin += core.search_scale * math.sqrt(t) / len(core.updates)
    core.next_survey = int(NEWS * core.episodes) + 1
    first, end = records_in_use(core.means)
    for index in range(first, end):
        _weigh(core, index)
    for layer in range(horizon):
        for within in range((core.offsets[layer + 1] - core.offsets[layer]) * n_actions):
            _set_own_loss(core, layer, within)
    for state in range(len(core.best) // 2):
        for action in range(n_actions):
            _evaluate(core, state * n_actions + action)
        _choose(core, state)
