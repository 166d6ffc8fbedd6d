"""UCBVI with Bernstein bonuses, after Azar, Osband and Munos, "Minimax Regret Bounds for Reinforcement Learning".

It has that algorithm's form, with constants of our own, and has not been checked against the paper's text.
"""

import math

import numpy as np

from occupancy.algorithms.adaptivity import MARGINS, loss_means, own_estimator, settle
from occupancy.algorithms.model_based.adaptive_beliefs import AdaptiveBeliefs, be_optimistic, leak_value, least_of
from occupancy.algorithms.model_based.beliefs import first_row, layer_pairs
from occupancy.algorithms.model_based.epochs import EpisodicPlanner, EpisodicPlannerCore
from occupancy.errors import real
from occupancy.estimators.means import MeanEstimator
from occupancy.jit import Vector, kernel
from occupancy.mdp.layout import Layout, just_layout
from occupancy.planning.value_iteration import choose_actions


class Bonuses(AdaptiveBeliefs):
    """The empirical model, less a bonus that follows the variance of the values ahead."""

    bonus_scale: float

    @kernel
    def renew(self, t: int) -> None:
        be_optimistic(self, t)

    @kernel
    def back_up(self, layer: int, ahead: Vector) -> None:
        counts, first, best = self.counts, first_row(self, layer), least_of(ahead)
        weight, elsewhere = 2 * self.bonus_scale**2 * self.means.confidence, leak_value(self, best)
        for within in range(layer_pairs(self, layer)):
            row, excess = first + within, 0.0
            start, length = counts.start[row], counts.length[row]
            if length:
                # Deviations from one successor's value keep the variance from cancelling.
                base, total, squares = ahead[counts.successor[start]], 0.0, 0.0
                excess = base - best
                if length > 1:
                    for at in range(np.uint64(start + 1), np.uint64(start + length)):
                        deviation = ahead[counts.successor[at]] - base
                        total += counts.count[at] * deviation
                        squares += counts.count[at] * deviation * deviation
                    share = 1 / counts.total[row]
                    excess += share * (total - math.sqrt(weight * max(squares - share * total * total, 0.0)))
            self.expected[within] = self.leak[row] * elsewhere + (1 - self.leak[row]) * (best + max(excess, 0.0))
        choose_actions(self, layer, self.expected)


class UCBVI(EpisodicPlanner):
    """Value iteration in the empirical model with Bernstein bonuses, for a finite horizon.

    The bonus for the values ahead is `bonus_scale` * sqrt(2 L variance / n), and a term in L / n. The losses are
    treated as in an adaptive `EpisodicUCRL2`, whose other parameters it shares. It has no paper preset.
    """

    name = "UCBVI"

    def __init__(
        self,
        layout: Layout,
        loss_range: tuple[float, float] | None = None,
        delta: float = 0.05,
        *,
        estimator: MeanEstimator | None = None,
        preset: str = "practical",
        share_layers: bool | None = None,
        log_scale: float | None = None,
        width_scale: float | None = None,
        bonus_scale: float | None = None,
        growth: float | None = None,
    ) -> None:
        self.layout, own = just_layout(layout), own_estimator(estimator)
        chosen = settle(self, {"practical": MARGINS | {"bonus_scale": 0.7, "growth": 0.2}})
        self.name = own.prefix + self.name
        beliefs = Bonuses(layout, False, loss_means(layout, chosen, own), chosen["growth"])
        beliefs.bonus_scale = real("bonus_scale", chosen["bonus_scale"], least=0)
        self.core = EpisodicPlannerCore(layout, beliefs)
