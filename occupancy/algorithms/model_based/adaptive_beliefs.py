"""Beliefs that are told nothing of the losses, and how they look for what they have not seen.

Two things stand in for a known range. Each row may leak to successors that it has not seen, and every pair is owed a
number of tries that grows with time, and faster while some pair is untried.
"""

import math

import numpy as np

from occupancy.algorithms.counts import TransitionCounts
from occupancy.algorithms.exploration import (
    has_untried_pair,
    layer_doubt,
    optimistic_mean,
    prize_for_trying,
    reward_for_trying,
    tries,
    tries_owed,
)
from occupancy.algorithms.model_based.beliefs import Beliefs, layer_pairs
from occupancy.algorithms.state import State, plain, stored_means
from occupancy.estimators.loss_means import LossMeans, add_loss, forget_losses, record_of, records_in_use, survey
from occupancy.jit import Const, Indices, Vector, inline, kernel
from occupancy.mdp.layout import Layout

LEAK = 0.2  # times the logarithm in the widths, the weight of a leak in samples
_HEAD_START = 30  # the search begins as if each pair had had this many steps
_RETRIES = 4  # of each row, that count towards `randomness`


class AdaptiveBeliefs(Beliefs):
    """Beliefs in the standard units of `LossMeans`."""

    means: LossMeans
    believed: Vector  # a mean for each record of `means`
    leak: Vector  # the share of each row that leads where it has not been seen to
    expected: Vector  # the value ahead of each pair of one layer
    queue: Indices
    randomness: float  # 1, unless retries of the rows have hardly ever led anywhere new. Then less is explored.
    search_scale: float  # by step t, all pairs together are owed this many times t ** (3/4) tries
    prize: float  # for a try of a pair that has had half of what it is owed

    def __init__(self, layout: Layout, continuing: bool, means: LossMeans, growth: float) -> None:
        super().__init__(layout, continuing, means.is_pooling, growth)
        self.means, self.believed = means, np.zeros(len(means.records))
        self.leak, self.expected = np.zeros(len(self.counts.total)), np.zeros(max(layout.widths) * layout.n_actions)
        self.queue = np.zeros(continuing * layout.n_states, np.int64)
        self.commits_from = 3
        self.leeway = 0.1  # a gain below the floor comes of rewards for trying, and then a rough plan will do
        self.tie, self.is_adaptive = 1e-11, True
        self.search_scale, self.prize = (8.0, 1 / 3) if continuing else (0.5, layout.horizon)

    def state(self) -> State:
        yield from super().state()
        yield from plain(self, "epoch_totals", "is_planned")
        yield from stored_means(self.means)

    @kernel
    def add_loss(self, pair: int, within: int, loss: float) -> None:
        add_loss(self.means, pair, within, loss)

    @kernel
    def forget_losses(self) -> None:
        forget_losses(self.means)

    @kernel
    def settle(self, converged: bool) -> bool:
        return True  # a plan that is cut short is still a policy, and the next epoch carries on from its values


@kernel
def take_stock(beliefs: AdaptiveBeliefs, t: int) -> None:
    """Survey the losses, and how random the transitions are."""
    survey(beliefs.means, t)
    counts, news, retries = beliefs.counts, 0.0, 0.0
    for row in range(len(counts.total)):
        if counts.length[row]:
            news, retries = news + (counts.length[row] > 1), retries + min(counts.total[row] - 1, _RETRIES)
    beliefs.randomness = min(20 * (news + 1) / (retries + 1), 1.0)


@inline
def set_leaks(beliefs: AdaptiveBeliefs, weight: float) -> None:
    """Let each row leak as much as `weight` more samples would, in a random model."""
    weight *= beliefs.randomness
    for row in range(len(beliefs.leak)):
        beliefs.leak[row] = weight / (weight + beliefs.counts.total[row]) if beliefs.counts.total[row] else 1.0


@kernel
def be_optimistic(beliefs: AdaptiveBeliefs, t: int) -> None:
    """Set the lowest plausible losses and the leaks."""
    take_stock(beliefs, t)
    first, end = records_in_use(beliefs.means)
    for index in range(first, end):
        beliefs.believed[index] = optimistic_mean(beliefs.means, beliefs.means.records[index])
    set_leaks(beliefs, LEAK * beliefs.means.confidence)
    set_losses(beliefs, t)


@kernel
def set_losses(beliefs: AdaptiveBeliefs, t: int) -> None:
    """Fill `loss` from `believed`, less the rewards for trying. `leak` must be set."""
    means, horizon, n_rows = beliefs.means, len(beliefs.offsets) - 1, max(len(beliefs.leak), 1)
    searches = beliefs.search_scale * beliefs.randomness * (t + _HEAD_START * n_rows) ** 0.75 / n_rows
    owed, doubt = tries_owed(means, t / horizon), layer_doubt(means, t)
    is_confined = False
    if beliefs.is_continuing:
        # The model itself is no more exact than sqrt(pairs / t).
        beliefs.tolerance = math.sqrt(max(n_rows / 100, 1.0) / t)
        beliefs.max_sweeps = int(10 * (len(beliefs.loss) + math.sqrt(t)))
        beliefs.is_planned[:] = True
        is_confined = t > 1 and _confine(beliefs)  # the first plan is the same from any state
    is_searching = is_confined or (
        not beliefs.is_continuing and has_untried_pair(means, beliefs.offsets, beliefs.available)
    )
    for layer in range(horizon):
        first, size = beliefs.offsets[layer] * beliefs.loss.shape[1], layer_pairs(beliefs, layer)
        believed = beliefs.believed[record_of(means, first, 0) :]
        for within in range(size):
            pair, mean, n = first + within, believed[within], tries(means, first + within, within)
            prize = prize_for_trying(means, means.records[record_of(means, pair, within)], mean, horizon)
            reward = reward_for_trying(prize, owed, n, horizon)
            if is_searching:
                reward += reward_for_trying(beliefs.prize, searches, n, 1)
            beliefs.loss.flat[pair] = min(mean, mean * max(1 - doubt / (beliefs.visits.flat[pair] + 1), 0.0)) - reward
    if is_confined:
        _exclude_unplanned(beliefs)


@inline
def _confine(beliefs: AdaptiveBeliefs) -> bool:
    """Without episodes, plan only for the states that seen transitions lead to from here. Says if any is left out.

    Another state may be out of reach for good, and hoping to stay there for ever would cost linear regret.
    """
    counts, queue, is_planned, n_actions = beliefs.counts, beliefs.queue, beliefs.is_planned, beliefs.loss.shape[1]
    is_planned[:] = False
    is_planned[beliefs.here], queue[0], done, found = True, beliefs.here, 0, 1
    while done < found:
        for row in range(queue[done] * n_actions, (queue[done] + 1) * n_actions):
            for successor in counts.successor[counts.start[row] : counts.start[row] + counts.length[row]]:
                if not is_planned[successor]:
                    is_planned[successor], queue[found], found = True, successor, found + 1
        done += 1
    return found < len(queue)


@inline
def _exclude_unplanned(beliefs: AdaptiveBeliefs) -> None:
    """Make the other states worse than any that is planned for, so that no leak leads to them."""
    worst = 0.0
    for row in range(beliefs.loss.size):
        worst = max(worst, beliefs.loss.flat[row])
    for row in range(beliefs.loss.size):
        if not beliefs.is_planned[row // beliefs.loss.shape[1]]:
            beliefs.loss.flat[row], beliefs.leak[row] = worst + 1, 1.0


@inline
def mean_ahead(counts: TransitionCounts, row: int, ahead: Vector) -> float:
    """The average of `ahead` over the successors that a row has seen, or 0."""
    total = 0.0
    for at in range(np.uint64(counts.start[row]), np.uint64(counts.start[row] + counts.length[row])):
        total += counts.count[at] * ahead[counts.successor[at]]
    return total / max(counts.total[row], 1.0)


@inline
def leak_value(beliefs: AdaptiveBeliefs, value: float) -> float:
    """What a leak to a state of this value is worth. With episodes, it cannot collect the rewards for trying.

    Otherwise one untried pair that is hard to reach would make every leak worth chasing.
    """
    return value if beliefs.is_continuing else max(value, 0.0)


@inline
def least_of(values: Const[Vector]) -> float:
    """The smallest entry."""
    least = np.inf
    for value in values:
        least = min(least, value)
    return least
