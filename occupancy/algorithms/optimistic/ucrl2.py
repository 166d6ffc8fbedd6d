"""UCRL2 with any mean estimator: Algorithm 1 of Park and Lee, "Heavy-Tailed Reinforcement Learning With
Penalized Robust Estimator", and its two baselines."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.adaptivity import MARGINS, is_adaptive, loss_means, own_estimator, settle
from occupancy.algorithms.learner import Learner, checked_range
from occupancy.algorithms.model_based.epochs import (
    ContinuingPlanner,
    ContinuingPlannerCore,
    EpisodicPlanner,
    EpisodicPlannerCore,
)
from occupancy.algorithms.optimistic.optimism import Balls, Boxes, SeenSets
from occupancy.errors import real, whole
from occupancy.estimators.means import MeanEstimator
from occupancy.mdp.layout import Layout, just_layout


def _optimism(learner: Learner, layout: Layout, continuing: bool) -> Any:
    """Settle the learner's name and settings, and build its beliefs."""
    adaptive = is_adaptive(settings := learner.settings)
    lowest, highest = (0, 0) if adaptive else checked_range(settings["loss_range"])
    estimator = own_estimator(settings["estimator"], None if adaptive else highest - lowest or 1.0)
    practical = {"log_scale": 0.02, "width_scale": estimator.practical_scale, "radius_scale": 0.05, "growth": 0.2}
    if adaptive:
        practical |= MARGINS | {"radius_scale": 0.8}
    settle(learner, {"practical": practical, "paper": dict.fromkeys(practical, 1.0)})
    learner.name = estimator.prefix + learner.name
    changes = whole("changes", settings.get("changes", 0), least=0)
    delta = real("delta", settings["delta"], above=0, most=1) / max(1, changes) ** 2
    log_scale, width_scale = (real(name, settings[name], above=0) for name in ("log_scale", "width_scale"))
    beliefs: Boxes | Balls
    if adaptive:
        means = loss_means(layout, settings | {"delta": delta}, estimator)
        beliefs = Boxes(layout, continuing, means, settings["growth"])
    else:
        estimator.require_scale()
        beliefs = Balls(layout, continuing, estimator.size, settings["growth"], highest - lowest)
        beliefs.estimator, beliefs.lowest, beliefs.estimates = estimator, lowest, np.zeros(layout.shape)
        beliefs.delta, beliefs.log_scale, beliefs.width_scale = delta, log_scale, width_scale
    beliefs.sets, beliefs.changes = SeenSets(beliefs.shapes), changes
    beliefs.radius_scale = real("radius_scale", settings["radius_scale"], above=0)
    return beliefs


class UCRL2(ContinuingPlanner):
    """Optimism in the face of uncertainty, for the average loss. `loss_range`, if given, bounds the mean losses.

    It is UCRL2 by default, Heavy-UCRL2 with `estimator=TruncatedMean(p)` and p-Heavy-UCRL2 with `PRobustMean(p)`.
    If `adaptive`, it learns the losses' range and noise, and its sets follow each row's variance. `log_scale`
    multiplies the logarithm in the widths, `width_scale` the means' widths, and `radius_scale` the
    transitions'. An epoch ends when a pair's visits have grown by the share `growth`. In `preset="paper"` all four
    are 1, and it is not adaptive. If the MDP may change `changes` times, it restarts as in Theorem 3.
    """

    name = "UCRL2"

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        loss_range: tuple[float, float] | None = None,
        delta: float = 0.05,
        *,
        estimator: MeanEstimator | None = None,
        preset: str = "practical",
        adaptive: bool | None = None,
        log_scale: float | None = None,
        width_scale: float | None = None,
        radius_scale: float | None = None,
        growth: float | None = None,
        changes: int = 0,
        available: ArrayLike | None = None,
    ) -> None:
        self.layout = Layout([n_states], n_actions, available=available)
        self.core = ContinuingPlannerCore(_optimism(self, self.layout, continuing=True))


class EpisodicUCRL2(EpisodicPlanner):
    """`UCRL2` adapted to a finite horizon, so that it can be compared with the FTRL learners.

    The papers do not analyse it. It plans backwards. With `share_layers`, the layers of an unrolled model pool
    what they see.
    """

    name = "UCRL2, finite horizon"

    def __init__(
        self,
        layout: Layout,
        loss_range: tuple[float, float] | None = None,
        delta: float = 0.05,
        *,
        estimator: MeanEstimator | None = None,
        preset: str = "practical",
        adaptive: bool | None = None,
        share_layers: bool | None = None,
        log_scale: float | None = None,
        width_scale: float | None = None,
        radius_scale: float | None = None,
        growth: float | None = None,
    ) -> None:
        self.layout = just_layout(layout)
        self.core = EpisodicPlannerCore(layout, _optimism(self, layout, continuing=False))
