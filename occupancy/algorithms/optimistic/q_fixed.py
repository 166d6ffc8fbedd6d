"""Q-learning that is told the range of the losses: Algorithm 2 of Park and Lee, and its two baselines."""

import math
from typing import Any

import numpy as np

from occupancy.algorithms.episodic import EpisodicCore
from occupancy.algorithms.learner import planned_episodes
from occupancy.algorithms.state import Field, State, plain
from occupancy.errors import flag, real
from occupancy.estimators.means import EmpiricalMean, MeanEstimator
from occupancy.jit import Const, Counts, Indices, Table, Vector, inline, kernel
from occupancy.mdp.layout import Layout
from occupancy.status import READY


def has_own_width(estimator: MeanEstimator) -> bool:
    """Whether its width is other than Hoeffding's, which the bonus covers already."""
    return not estimator.inherits(EmpiricalMean, "width")


class FixedQCore(EpisodicCore):
    """Q and V are optimistic losses to go. Each bonus constant has its scale and logarithm folded in."""

    estimator: MeanEstimator
    log_term: float
    hoeffding: float  # over sqrt(t)
    width_weight: float
    is_bernstein: bool
    variance_weight: float
    variance_offset: float
    lower_order: float  # over t
    floors: Vector  # the least loss to go from each layer
    average_losses: bool
    lowest: float
    highest: float
    loss_sum: Table
    ahead: Table
    Q: Table
    V: Vector
    greedy: Indices
    visits: Counts
    next_mean: Table
    next_squares: Table  # the sum of squared deviations of the next values
    last_beta: Table

    def __init__(self, layout: Layout, estimator: MeanEstimator, settings: dict[str, Any]) -> None:
        super().__init__(layout)
        if not estimator.softens_as_it_estimates:
            raise ValueError(
                f"unless it is adaptive, Q-learning takes each sample once, through `soften`, "
                f"which {type(estimator).__name__} cannot do"
            )
        estimator.require_scale()
        self.estimator, self.is_bernstein = estimator, settings["bonus"] == "bernstein"
        self.lowest, self.highest = settings["loss_range"]
        self._set_bonuses(layout, settings)
        self.average_losses, horizon = flag("average_losses", settings["average_losses"]), layout.horizon
        self.floors = self.lowest * np.arange(horizon, 0, -1.0)
        if not flag("tight_floor", settings["tight_floor"]):
            np.minimum(self.floors, horizon * self.lowest, out=self.floors)
        self.V, self.greedy = self.floors.repeat(layout.widths), layout.available.argmax(axis=1)
        self.Q, self.visits = np.repeat(self.V[:, None], layout.n_actions, axis=1), np.zeros(layout.shape, np.int64)
        self.next_mean, self.next_squares, self.last_beta, self.loss_sum, self.ahead = np.zeros((5, *layout.shape))
        self.policy[:] = np.eye(layout.n_actions)[self.greedy]

    def _set_bonuses(self, layout: Layout, settings: dict[str, Any]) -> None:
        horizon, span, p = layout.horizon, self.highest - self.lowest, self.estimator.p
        # The paper's S counts the states of one step, and its T the steps of all episodes.
        pairs = max(layout.widths) * layout.n_actions
        steps = horizon * planned_episodes(settings["episodes"], settings["preset"])
        iota = math.log(pairs * steps / real("delta", settings["delta"], above=0, most=1))
        scale = real("bonus_scale", settings["bonus_scale"], least=0)
        self.log_term = real("log_scale", settings["log_scale"], above=0) * (iota + math.log(2))
        self.hoeffding = scale * span * math.sqrt(horizon**3 * iota)
        self.variance_weight, self.variance_offset = scale * math.sqrt(horizon * iota), horizon * span**2
        lower_order = math.sqrt(horizon**7 * pairs)
        if has_own_width(self.estimator):
            self.width_weight = 2 * horizon * real("width_scale", settings["width_scale"], least=0)
            power = math.exp(min(600, math.log(horizon) * (2 * p - 1) / (p - 1)))
            lower_order += power * math.sqrt(pairs * (p - 1)) + horizon**2
        self.lower_order = scale * span * iota * lower_order

    def losses_to_go(self) -> Table:
        """Q, in the losses' units."""
        return self.Q

    def state(self) -> State:
        """What a checkpoint holds."""
        yield from plain(self, "episodes", "policy", "Q", "V", "visits", "loss_sum", "ahead")
        yield from plain(self, "next_mean", "next_squares", "last_beta")
        yield Field("greedy", self, "greedy", below=self.Q.shape[1])

    @kernel
    def prepare(self) -> int:
        return READY

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        horizon, Q, visits = len(states), self.Q, self.visits
        for step in range(horizon):
            state, action = states[step], actions[step]
            t = visits[state, action] + 1
            rate, ahead = ((horizon + 1) / (horizon + t), self.V[states[step + 1]] if step + 1 < horizon else 0.0)
            loss, width = self.estimator.soften(losses[step], t, self.log_term), 0.0
            if self.width_weight:
                width = self.width_weight * self.estimator.width(t, self.log_term)
            bonus = self.hoeffding / math.sqrt(t)
            if self.is_bernstein:
                bonus = _bernstein_bonus(self, state, action, t, rate, ahead, bonus)
            if self.average_losses:
                self.loss_sum[state, action] += loss
                mean = min(max(self.loss_sum[state, action] / t - width, self.lowest), self.highest)
                self.ahead[state, action] = (1 - rate) * self.ahead[state, action] + rate * (ahead - bonus)
                Q[state, action] = mean + self.ahead[state, action]
            else:
                Q[state, action] = (1 - rate) * Q[state, action] + rate * (loss - width + ahead - bonus)
            visits[state, action] = t
            _choose(self, step, state)


@inline
def _bernstein_bonus(core: FixedQCore, state: int, action: int, t: int, rate: float, ahead: float, cap: float) -> float:
    deviation = ahead - core.next_mean[state, action]
    core.next_mean[state, action] += deviation / t
    core.next_squares[state, action] += deviation * (ahead - core.next_mean[state, action])
    variance = core.next_squares[state, action] / t
    beta = min(core.variance_weight * math.sqrt((variance + core.variance_offset) / t) + core.lower_order / t, cap)
    bonus = (beta - (1 - rate) * core.last_beta[state, action]) / (2 * rate)
    core.last_beta[state, action] = beta
    return bonus


@inline
def _choose(core: FixedQCore, layer: int, state: int) -> None:
    """Untried actions go first: the first bonus would otherwise keep the first action ahead for good."""
    least, choice, untried = np.inf, 0, -1
    for action in range(core.Q.shape[1]):
        if core.available[state, action]:
            if untried < 0 and core.visits[state, action] == 0:
                untried = action
            if core.Q[state, action] < least:
                least, choice = core.Q[state, action], action
    core.V[state], choice = max(core.floors[layer], least), choice if untried < 0 else untried
    if choice != core.greedy[state]:
        core.policy[state, core.greedy[state]], core.policy[state, choice] = 0.0, 1.0
        core.greedy[state] = choice
        core.policy_version += 1
