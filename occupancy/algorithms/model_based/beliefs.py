"""What a model-based learner has seen, and the model that it plans in."""

import numpy as np

from occupancy.algorithms.counts import TransitionCounts, clear, tally
from occupancy.algorithms.state import Computed, Field, State, plain
from occupancy.errors import real
from occupancy.estimators.summaries import check_numbers
from occupancy.jit import Counts, Flags, Table, Vector, inline, kernel, virtual
from occupancy.mdp.layout import Layout
from occupancy.planning.value_iteration import Planner

NEVER = 2**62
_LAYER_GROWTH = 5  # where layers are pooled, one layer's visits must grow this many times more to end an epoch


def table_shapes(layout: Layout, continuing: bool) -> list[tuple[int, int]]:
    """The pairs and the successors of each table of transitions."""
    return [(layout.available.size, layout.n_states)] if continuing else layout.table_shapes()


class Beliefs(Planner):
    """Counts, and a planner whose loss and transitions `renew` sets from them for an epoch.

    A layout with one layer that is `continuing` leads back into itself. Pairs are numbered s * A + a. Each has a
    row of counts, unless the layers share the first one's. `tie_breaker` holds the visits when the epoch began.
    """

    counts: TransitionCounts
    is_continuing: bool
    shares_layers: bool
    visits: Counts
    epoch_totals: Vector  # of the shared rows, when the epoch began
    is_planned: Flags  # the states that this epoch's plan covers
    here: int  # without episodes, the state in which the epoch begins
    growth: float
    commitment: float  # without episodes, an epoch that starts at step t lasts this many times sqrt(t) steps
    commits_from: int  # a pair with fewer visits than this may end an epoch all the same
    is_adaptive: bool
    epochs: int

    def __init__(self, layout: Layout, continuing: bool, shares_layers: bool, growth: float) -> None:
        super().__init__(layout)
        self.shapes = table_shapes(layout, continuing)[: 1 if shares_layers else None]
        self.counts = TransitionCounts(sum(rows for rows, _ in self.shapes))
        self.is_continuing, self.shares_layers = continuing, shares_layers
        self.visits, self.is_planned = np.zeros(layout.shape, np.int64), np.ones(layout.n_states, bool)
        self.epoch_totals = np.zeros(shares_layers * len(self.counts.total))
        self.growth = real("growth", growth, least=0)

    def state(self) -> State:
        """What a checkpoint holds."""
        heights, widths = np.array(self.shapes, np.int64).reshape(-1, 2).T
        yield from plain(self, "epochs", "visits", "values")
        yield Field("frozen_visits", self, "tie_breaker")
        yield Field("actions", self, "actions", below=self.loss.shape[1])
        yield Computed(
            "transitions", self.counts.triples, lambda saved: self.counts.replace(saved, widths.repeat(heights))
        )

    @virtual
    def add_loss(self, pair: int, within: int, loss: float) -> None:
        """Enter a loss, before the visit is counted. `within` is the pair's number in its layer."""
        raise NotImplementedError

    @virtual
    def renew(self, t: int) -> None:
        """Set the loss, the transitions and the tolerance for the epoch that starts at step t."""
        raise NotImplementedError

    @virtual
    @kernel
    def settle(self, converged: bool) -> bool:
        """Told when value iteration ends. Returns whether the plan can be followed."""
        return converged

    @virtual
    @kernel
    def choose(self, state: int) -> int:
        """Without episodes, the action to take."""
        return self.actions[state]

    @virtual
    def next_restart(self, step: int) -> int:
        """The first step after `step` at which the learner forgets everything."""
        return NEVER

    @virtual
    def forget_losses(self) -> None:
        """Start afresh at a restart."""
        raise NotImplementedError


@inline
def first_row(beliefs: Beliefs, layer: int) -> int:
    """The row of counts of a layer's first pair."""
    return 0 if beliefs.shares_layers else beliefs.offsets[layer] * beliefs.loss.shape[1]


@inline
def layer_pairs(beliefs: Beliefs, layer: int) -> int:
    """The number of pairs in a layer."""
    return (beliefs.offsets[layer + 1] - beliefs.offsets[layer]) * beliefs.loss.shape[1]


@inline
def count_step(beliefs: Beliefs, layer: int, state: int, action: int, loss: float, successor: int) -> None:
    """Enter one step. `successor` is counted within its layer, and is -1 after the last."""
    n_actions = beliefs.loss.shape[1]
    within = (state - beliefs.offsets[layer]) * n_actions + action
    beliefs.add_loss(state * n_actions + action, within, loss)
    beliefs.visits[state, action] += 1
    if successor >= 0:
        tally(beliefs.counts, first_row(beliefs, layer) + within, successor)


@inline
def ends_epoch(beliefs: Beliefs, layer: int, state: int, action: int) -> bool:
    """Whether a pair's visits have grown enough for a new plan."""
    growth, before = beliefs.growth, beliefs.tie_breaker[state, action]
    if beliefs.shares_layers:
        row = (state - beliefs.offsets[layer]) * beliefs.loss.shape[1] + action
        if beliefs.counts.total[row] - beliefs.epoch_totals[row] >= max(1.0, growth * beliefs.epoch_totals[row]):
            return True
        growth *= _LAYER_GROWTH
    return beliefs.visits[state, action] - before >= max(1.0, growth * before)


@kernel
def begin_epoch(beliefs: Beliefs, t: int) -> None:
    """Renew the model at step t."""
    beliefs.renew(t)
    for state in range(len(beliefs.visits)):
        for action in range(beliefs.visits.shape[1]):
            beliefs.tie_breaker[state, action] = beliefs.visits[state, action]
    for row in range(len(beliefs.epoch_totals)):
        beliefs.epoch_totals[row] = beliefs.counts.total[row]
    beliefs.entries = max(beliefs.entries, beliefs.counts.entries)
    beliefs.epochs += 1


@inline
def forget(beliefs: Beliefs) -> None:
    """Start afresh."""
    beliefs.visits[:] = beliefs.tie_breaker[:] = 0
    beliefs.values[:] = 0.0
    clear(beliefs.counts)
    beliefs.forget_losses()


class FixedBeliefs(Beliefs):
    """Beliefs in the losses' own units, with their range told, and a summary of losses for each pair."""

    summaries: Table
    loss_span: float

    def __init__(self, layout: Layout, continuing: bool, summary_size: int, growth: float, span: float) -> None:
        check_numbers(layout.available.size * summary_size)
        super().__init__(layout, continuing, False, growth)
        self.summaries = np.zeros((layout.available.size, summary_size))
        self.loss_span, self.tie = span, 1e-11 * span

    def state(self) -> State:
        yield from super().state()
        yield from plain(self, "summaries")

    @kernel
    def forget_losses(self) -> None:
        self.summaries[:] = 0.0
