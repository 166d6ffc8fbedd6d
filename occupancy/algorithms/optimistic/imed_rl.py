"""IMED-RL, after Pesquerel and Maillard, "IMED-RL: Regret optimal learning of ergodic Markov decision processes".

It has that algorithm's skeleton and index, and has not been checked against the paper's text.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.adaptivity import loss_means, own_estimator, settle
from occupancy.algorithms.exploration import floor_depth, tries_owed
from occupancy.algorithms.model_based.adaptive_beliefs import (
    LEAK,
    AdaptiveBeliefs,
    least_of,
    mean_ahead,
    set_leaks,
    set_losses,
    take_stock,
)
from occupancy.algorithms.model_based.epochs import ContinuingPlanner, ContinuingPlannerCore
from occupancy.algorithms.state import State, plain
from occupancy.errors import real
from occupancy.estimators.loss_means import low_mean
from occupancy.estimators.means import MeanEstimator
from occupancy.estimators.records import COUNT, SQUARES
from occupancy.jit import Const, Mask, Table, Vector, inline, kernel
from occupancy.mdp.layout import Layout
from occupancy.planning.value_iteration import choose_actions


class Divergences(AdaptiveBeliefs):
    """The empirical model's bias on the skeleton, and how far each action is from being its state's best.

    The planner's `available` is the skeleton, and `allowed` holds the actions that exist.
    """

    allowed: Mask
    divergence: Table
    divergence_scale: float
    outcomes: Vector
    chances: Vector

    def state(self) -> State:
        yield from super().state()
        yield from plain(self, "divergence")

    @kernel
    def renew(self, t: int) -> None:
        take_stock(self, t)
        n_actions, owed = self.visits.shape[1], tries_owed(self.means, t)
        for state in range(len(self.visits)):
            most = 1
            for n in self.visits[state]:
                most = max(most, n)
            enough = math.log(most) ** 2
            for action in range(n_actions):
                n = self.visits[state, action]
                self.available[state, action] = self.allowed[state, action] and (n >= enough or n < owed)
                pair = state * n_actions + action
                low = low_mean(self.means, self.means.records[pair]) + floor_depth(self.means)
                self.believed[pair] = max(low, 0.0) if n else 0.0
        set_leaks(self, LEAK)
        set_losses(self, t)

    @kernel
    def back_up(self, layer: int, ahead: Vector) -> None:
        best = least_of(ahead)
        for row in range(len(self.leak)):
            self.expected[row] = self.leak[row] * best + (1 - self.leak[row]) * mean_ahead(self.counts, row, ahead)
        choose_actions(self, 0, self.expected)

    @kernel
    def settle(self, converged: bool) -> bool:
        n_actions, bias, lowest = self.visits.shape[1], self.values, least_of(self.values)
        for state in range(len(bias)):
            first, target = state * n_actions, np.inf
            for action in range(n_actions):
                if self.allowed[state, action]:
                    target = min(target, self.loss[state, action] + self.expected[first + action])
            for action in range(n_actions):
                gap = self.loss[state, action] + self.expected[first + action] - target
                is_behind = self.is_planned[state] and self.visits[state, action] > 0 and gap > self.tie
                self.divergence[state, action] = _divergence(self, first + action, lowest, gap) if is_behind else 0.0
        return True

    @kernel
    def choose(self, state: int) -> int:
        least, choice = np.inf, -1
        for action in range(self.visits.shape[1]):
            if self.allowed[state, action]:
                n = self.visits[state, action]
                if n == 0:
                    return action
                index = n * self.divergence_scale * self.divergence[state, action] + math.log(n)
                if index < least or choice < 0:
                    least, choice = index, action
        return choice


@inline
def _divergence(beliefs: Divergences, pair: int, lowest_bias: float, gap: float) -> float:
    """The least divergence that lowers the mean of loss + bias(successor) by `gap`.

    The loss has the law on two points, one of them the floor, with its mean and variance. Of all laws above the
    floor with those moments, that is the easiest to shift.
    """
    counts, mean, means, record = beliefs.counts, beliefs.believed[pair], beliefs.means, beliefs.means.records[pair]
    variance = (record[SQUARES] + means.noise**2) / record[COUNT] / means.unit**2
    at_floor = variance / (variance + mean * mean) if mean > 0 else 0.0
    size, average = 0, 0.0
    for at in range(counts.start[pair], counts.start[pair] + counts.length[pair]):
        bias, chance = beliefs.values[counts.successor[at]] - lowest_bias, counts.count[at] / counts.total[pair]
        for loss, share in ((0.0, at_floor), (mean / (1 - at_floor), 1 - at_floor)):
            if share > 0:
                beliefs.outcomes[size], beliefs.chances[size], size = loss + bias, share * chance, size + 1
        average += chance * (mean + bias)
    # The floor is only a guess, so no action is ever ruled out for good.
    return least_divergence(beliefs.outcomes[:size], beliefs.chances[:size], max(average - gap, 1e-3 * average))


@kernel
def least_divergence(outcomes: Const[Vector], chances: Const[Vector], target: float) -> float:
    """The least KL(this law || q) over the laws q on [0, infinity) with a mean of at most `target`.

    Its dual is the largest E ln(1 + w (outcome / target - 1)) for w in [0, 1], found by safeguarded Newton steps.
    """
    if not target > 0:
        return 0.0
    low, high, weight = 0.0, 1.0, 1.0 if least_of(outcomes) > 0 else 0.5
    for _ in range(60):
        slope = bend = 0.0
        for at in range(len(outcomes)):
            excess = outcomes[at] / target - 1
            term = excess / (1 + weight * excess)
            slope, bend = slope + chances[at] * term, bend + chances[at] * term * term
        low, high = (weight, high) if slope > 0 else (low, weight)
        if high - low < 1e-12 or slope * slope <= 1e-14 * bend:
            break
        weight = weight + slope / bend if low < weight + slope / bend < high else (low + high) / 2
    divergence = 0.0
    for at in range(len(outcomes)):
        divergence += chances[at] * math.log1p(weight * (outcomes[at] / target - 1))
    return max(divergence, 0.0)


class IMEDRL(ContinuingPlanner):
    """The action of least N K + ln N, for the average loss. `loss_range`, if given, bounds the mean losses.

    N counts a pair's visits. K is the least divergence that would make it its state's best, times
    `divergence_scale`. The bias and K are found anew when a pair's visits have grown by the share `growth`.
    `estimator` gives the mean losses. It has no paper preset.
    """

    name = "IMED-RL"

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        loss_range: tuple[float, float] | None = None,
        *,
        estimator: MeanEstimator | None = None,
        preset: str = "practical",
        divergence_scale: float | None = None,
        growth: float | None = None,
        available: ArrayLike | None = None,
    ) -> None:
        self.layout = layout = Layout([n_states], n_actions, available=available)
        own = own_estimator(estimator)
        chosen = settle(self, {"practical": {"divergence_scale": 3.0, "growth": 0.1}})
        self.name = own.prefix + self.name
        beliefs = Divergences(layout, True, loss_means(layout, chosen, own), chosen["growth"])
        beliefs.allowed, beliefs.available = layout.available, layout.available.copy()
        beliefs.divergence = np.zeros(layout.shape)
        beliefs.outcomes, beliefs.chances = np.zeros((2, 2 * layout.n_states))
        beliefs.divergence_scale = real("divergence_scale", chosen["divergence_scale"], above=0)
        self.core = ContinuingPlannerCore(beliefs)
