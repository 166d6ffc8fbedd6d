"""One episode of a learner that is composed of parts."""

import numpy as np

from occupancy.algorithms.ftrl.core import FTRLCore, start_from_bonus
from occupancy.algorithms.ftrl.feedback import Feedback, open_row
from occupancy.algorithms.ftrl.foresight import Hint, PairRates
from occupancy.algorithms.ftrl.uncertainty import Uncertainty
from occupancy.algorithms.state import Field, State
from occupancy.estimators.centring import Centres
from occupancy.jit import Const, Indices, Table, Vector, inline, kernel


class ComposedCore(FTRLCore):
    """A hint is a table of centres that the leader is told an episode early."""

    feedback: Feedback
    uncertainty: Uncertainty
    hint: Hint
    pair_rates: PairRates
    next_centres: Centres  # which take the place of `centres` once nothing can raise any more
    next_rates: Table  # empty if all pairs share a rate
    is_mirror: bool
    has_goal: bool
    has_moving_centres: bool
    is_optimistic: bool
    asks_hint: bool  # and does not take it from the losses seen
    losses_seen: int  # counted only if episodes last until a goal

    def state(self) -> State:
        yield from self.uncertainty.state(self.leader)
        yield from super().state()
        yield from self.feedback.state()
        if self.has_goal:
            yield Field("losses_seen", self, "losses_seen")
        if self.is_optimistic:
            yield Field("hint", self.centres, "centre")

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        t, skipped = self.clock + 1, 0
        _send(self, t, states, actions, losses)
        start_from_bonus(self, t)
        if self.has_moving_centres:
            _copy_centres(self.centres, self.next_centres)
        for row in range(len(self.feedback.due)):
            if self.feedback.due[row] == t:
                skipped += _take_in(self, row)
        if self.is_optimistic:
            _swap_hints(self, t + 1)
        if self.next_rates.size:
            _lead_by_pair(self, t)
        elif self.is_mirror:
            self.leader.step(self.estimate, self.rate.at(t))
        else:
            self.leader.add(self.estimate, self.rate.at(t + 1))
        if self.has_moving_centres:
            _copy_centres(self.next_centres, self.centres)
        self.clock, self.skipped = t, self.skipped + skipped
        self.losses_seen += self.feedback.count * self.has_goal
        self.uncertainty.learn(self.leader, states, actions)


@inline
def _send(core: ComposedCore, t: int, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
    """Put an episode's losses on their way."""
    feedback, centre = core.feedback, core.centres.centre
    row = open_row(feedback, t)
    if core.all_losses.size:
        for column, pair in enumerate(feedback.pairs[row]):
            feedback.losses[row, column], feedback.centre[row, column] = core.all_losses.flat[pair], centre.flat[pair]
        return
    feedback.count = len(states)
    if feedback.count > feedback.pairs.shape[1]:
        feedback.widen(feedback.count)
    core.uncertainty.bound(core.leader, states, actions, feedback.upper[row])
    for step in range(len(states)):
        feedback.pairs[row, step] = pair = states[step] * centre.shape[1] + actions[step]
        feedback.losses[row, step], feedback.centre[row, step] = losses[step], centre.flat[pair]
        feedback.x[row, step] = core.x.flat[pair]


@inline
def _take_in(core: ComposedCore, row: int) -> int:
    """Add the estimate of an episode whose losses have arrived. Returns how many of them were skipped."""
    feedback, centres, skipped = core.feedback, core.next_centres, 0
    for column, pair in enumerate(feedback.pairs[row, : feedback.count]):
        loss = feedback.losses[row, column]
        if core.support.flat[pair]:
            surprise, x, u = loss - feedback.centre[row, column], feedback.x[row, column], feedback.upper[row, column]
            term = core.estimator.estimate(feedback.played[row], surprise, x, u)
            core.estimate.flat[pair] += term
            skipped += term == 0 and surprise != 0
        if core.has_moving_centres:
            centres.visits.flat[pair] = visits = int(centres.visits.flat[pair]) + 1
            centres.mean.flat[pair] = mean = centres.rule.moved(centres.mean.flat[pair], loss, visits)
            centres.centre.flat[pair] = centres.rule.centre(mean, visits)
    return skipped


@inline
def _swap_hints(core: ComposedCore, t: int) -> None:
    """The leader's sum holds the last episode's hint. Put that of episode t in its place."""
    old, new, support = core.centres.centre, core.next_centres.centre, core.support
    if core.asks_hint:
        for pair in range(np.uint64(new.size)):
            new.flat[pair] = old.flat[pair]
        core.hint.fill(t, new)
    for pair in range(np.uint64(new.size)):
        if support.flat[pair]:
            core.estimate.flat[pair] += new.flat[pair] - old.flat[pair]


@kernel
def _lead_by_pair(core: ComposedCore, t: int) -> None:
    leader, rates = core.leader, core.next_rates
    for pair in range(rates.size):
        rates.flat[pair] = leader.rates.flat[pair]
    core.pair_rates.update(t if core.is_mirror else t + 1, core.x, rates)
    for pair in range(rates.size):
        if not core.support.flat[pair]:
            rates.flat[pair] = 1.0
        if not (0 < rates.flat[pair] < np.inf and np.isfinite(core.estimate.flat[pair])):
            raise ValueError("the loss estimate or the bonus is not finite, or a learning rate is not positive")
    leader.set_rates(rates)
    if core.is_mirror:
        leader.recentre()
    leader.add(core.estimate, 1.0)


@kernel
def _copy_centres(source: Centres, target: Centres) -> None:
    for pair in range(np.uint64(source.mean.size)):
        target.visits.flat[pair], target.mean.flat[pair] = source.visits.flat[pair], source.mean.flat[pair]
        target.centre.flat[pair] = source.centre.flat[pair]
