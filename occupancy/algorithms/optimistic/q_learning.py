"""Optimistic Q-learning with any mean estimator."""

from typing import Any

import numpy as np

from occupancy.algorithms.adaptivity import MARGINS, is_adaptive, loss_means, own_estimator, settle
from occupancy.algorithms.episodic import EpisodicLearner
from occupancy.algorithms.learner import planned_episodes
from occupancy.algorithms.optimistic.q_adaptive import AdaptiveQCore, OneAtATime
from occupancy.algorithms.optimistic.q_fixed import FixedQCore, has_own_width
from occupancy.errors import flag, one_of
from occupancy.estimators.means import MeanEstimator
from occupancy.jit import Table
from occupancy.mdp.layout import Layout, just_layout


def _presets(estimator: MeanEstimator, horizon: int, adaptive: bool) -> dict[str, dict[str, Any]]:
    if adaptive:
        practical = MARGINS | {"bonus_scale": 0.5}
    else:
        practical = {
            # Without a robust estimator's width, this bonus alone has to cover the noise.
            "bonus_scale": (0.05 if has_own_width(estimator) else 0.2) / horizon,
            "log_scale": 0.15,
            "width_scale": 0.4 * estimator.practical_scale / horizon,
        }
    switches = ("tight_floor", "average_losses")
    return {
        "practical": practical | dict.fromkeys(switches, True),
        "paper": dict.fromkeys(practical, 1.0) | dict.fromkeys(switches, adaptive),
    }


class QLearning(EpisodicLearner):
    """Q-learning with an exploration bonus, for a finite horizon. `loss_range`, if given, bounds the mean losses.

    It is plain by default, Heavy with `estimator=TruncatedMean(p)` and p-Heavy with `PRobustMean(p)`.
    `bonus` is "hoeffding" or "bernstein", and `bonus_scale` stands for its constants. `log_scale` multiplies the
    logarithm in the estimator, and `width_scale` its width. If `adaptive`, it learns the losses' range and noise,
    and with `share_layers` each step teaches all layers of an unrolled model.

    With `tight_floor`, V is at least the steps left, and not the whole horizon, times the lowest mean. With
    `average_losses`, a pair's losses are averaged evenly and only the next value is learned at the rate
    (H + 1) / (H + t), at which one large loss can put the best action out of play for good. An adaptive learner
    has both, so to turn one off also turns `adaptive` off.
    """

    name = "Q-learning"
    core: AdaptiveQCore | FixedQCore

    def __init__(
        self,
        layout: Layout,
        loss_range: tuple[float, float] | None = None,
        episodes: int | None = None,
        delta: float = 0.05,
        *,
        estimator: MeanEstimator | None = None,
        bonus: str | None = None,
        preset: str = "practical",
        adaptive: bool | None = None,
        share_layers: bool | None = None,
        bonus_scale: float | None = None,
        log_scale: float | None = None,
        width_scale: float | None = None,
        tight_floor: bool | None = None,
        average_losses: bool | None = None,
    ) -> None:
        self.layout = just_layout(layout)
        switches = {"tight_floor": tight_floor, "average_losses": average_losses}
        if not all(value is None or flag(name, value) for name, value in switches.items()):
            if adaptive:
                raise ValueError("an adaptive Q-learning always has tight_floor and average_losses")
            self.settings["adaptive"] = False
        adapts, own = is_adaptive(self.settings), own_estimator(estimator)
        default_bonus = "bernstein" if adapts else "hoeffding"
        self.settings["bonus"] = default_bonus if bonus is None else one_of("bonus", bonus, ("hoeffding", "bernstein"))
        chosen = settle(self, _presets(own, layout.horizon, adapts))
        self.name = own.prefix + self.name + ", Bernstein" * (chosen["bonus"] == "bernstein")
        if not adapts:
            self.core = FixedQCore(layout, own, chosen)
            return
        planned_episodes(episodes, "practical")
        if own.size > 1 and own.softens_as_it_estimates:
            own = OneAtATime(own)
        self.core = AdaptiveQCore(layout, loss_means(layout, chosen, own), chosen)

    @property
    def Q(self) -> Table:
        """The optimistic loss to go from each pair."""
        return np.where(self.layout.available, self.core.losses_to_go(), np.inf)
