"""The practical rule in an empirical model of the transitions."""

import math
from typing import Any

import numpy as np

from occupancy.algorithms.ftrl.model_link import ModelLink, pass_on_epoch
from occupancy.algorithms.ftrl.practical import PracticalCore, Rule
from occupancy.algorithms.ftrl.seen_model import SeenModel, row_of
from occupancy.algorithms.state import State, plain
from occupancy.errors import real
from occupancy.estimators.loss_means import LossMeans, low_mean, record_of
from occupancy.jit import Const, Indices, Table, Vector, inline, kernel
from occupancy.mdp.dynamics import best_value, row_span
from occupancy.polytope.polytope import Polytope
from occupancy.solvers.leader import Leader

_EPOCH_GROWTH = 1.1
_WEIGHT = 1 / 3  # of both terms of the bonus
_UNSEEN_GAIN = 0.1  # what a successor that was never seen may gain in each step, in standard units


class EmpiricalCore(PracticalCore):
    """HT-FTRL-UOB. Each pair has Bernstein's bonus for its transitions, on the values that the means give."""

    model: SeenModel
    link: ModelLink
    D: float  # if it is not negative, the bonus is D times B(s, a) instead
    learns_model = True
    epoch_start: int
    loss: Table
    values: Vector

    def __init__(
        self, leader: Leader, means: LossMeans, rule: Rule, model: Any, limited: Polytope, D: float | None
    ) -> None:
        super().__init__(leader, means, rule)
        self.model, self.link = model, ModelLink(model, leader, self, limited)
        self.D = -1.0 if D is None else real("D", D, least=0)
        self.loss, self.values = np.zeros(model.layout.shape), np.zeros(model.layout.n_states)

    def state(self) -> State:
        yield from self.link.state()
        yield from plain(self, "epoch_start")
        yield from super().state()

    @kernel
    def count(self, states: Const[Indices], actions: Const[Indices]) -> bool:
        if self.is_weighted:
            self.model.bound_visits(self.policy, states, actions)
            for step in range(len(states)):
                self.upper[step] = self.model.upper[step]
        self.model.count(states, actions)
        return False

    @kernel
    def renew_model(self, weight: float) -> None:
        if self.episodes >= _EPOCH_GROWTH * self.epoch_start:  # new entries need a new solver, which is slow to build
            self.epoch_start = self.episodes
            pass_on_epoch(self.link, self)
        if self.D < 0:
            _subtract_bonus(self, weight)
        elif self.means.has_unit:
            for pair in range(self.estimate.size):
                self.estimate.flat[pair] -= weight * self.D / self.means.unit * self.model.width.flat[pair]


@inline
def _subtract_bonus(core: EmpiricalCore, weight: float) -> None:
    means, rows, values, loss = core.means, core.model.empirical, core.values, core.loss
    offsets, layers, n_actions = rows.offsets, len(rows.first_row), loss.shape[1]
    for layer in range(layers + 1):
        first = offsets[layer] * n_actions
        for pair in range(first, offsets[layer + 1] * n_actions):
            loss.flat[pair] = low_mean(means, means.records[record_of(means, pair, pair - first)])
    best_value(rows, loss, loss, values)
    for layer in range(layers):
        ahead, least = values[offsets[layer + 1] : offsets[layer + 2]], np.inf
        for value in ahead:
            least = min(least, value)
        for state in range(offsets[layer], offsets[layer + 1]):
            for action in range(n_actions):
                (begin, end), mean, variance = row_span(rows, layer, state, action), 0.0, 0.0
                for entry in range(begin, end):
                    mean += rows.probability[entry] * (ahead[rows.successor[entry]] - least)
                for entry in range(begin, end):
                    variance += rows.probability[entry] * (ahead[rows.successor[entry]] - least - mean) ** 2
                unseen = means.confidence / max(core.model.counts.total[row_of(core.model, layer, state, action)], 1.0)
                gain = mean + _UNSEEN_GAIN * (layers - layer)
                bonus = _WEIGHT * math.sqrt(unseen * variance) + min(_WEIGHT * unseen, 1.0) * gain
                core.estimate[state, action] -= weight * bonus
