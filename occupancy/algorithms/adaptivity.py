"""The settings that the learners for stochastic losses share."""

import copy
from typing import Any

from occupancy.algorithms.learner import Learner, checked_range, unit_scale
from occupancy.errors import flag
from occupancy.estimators.loss_means import DELTA, LOG_SCALE, LossMeans
from occupancy.estimators.means import EmpiricalMean, MeanEstimator
from occupancy.mdp.layout import Layout

MARGINS = {"log_scale": LOG_SCALE, "width_scale": 0.75}


def is_adaptive(common: dict[str, Any], adaptive: bool | None) -> bool:
    """Whether a learner is adaptive, as its preset and its own setting say. If not, it must be told the range."""
    answer = common["preset"] != "paper" if adaptive is None else flag("adaptive", adaptive)
    if not answer and common["loss_range"] is None:
        raise ValueError('preset="paper" and adaptive=False need the range of the mean losses; pass loss_range=')
    return answer


def settle(
    learner: Learner, common: dict[str, Any], presets: dict[str, dict[str, Any]], **given: Any
) -> dict[str, Any]:
    """Give a learner its settings: those in `common`, and its preset's constants unless they are `given`."""
    modes = {
        "practical": {"adaptive": True, "share_layers": given.get("adaptive") in (None, True)},
        "paper": {"adaptive": False, "share_layers": False},
    }
    chosen = learner._settle(common["preset"], {name: modes[name] | presets[name] for name in presets}, **given)
    if flag("share_layers", chosen.get("share_layers", False)) and not chosen.get("adaptive", True):
        raise ValueError("only an adaptive learner can share layers")
    told = common["loss_range"]
    learner.settings = settings = common | {"loss_range": None if told is None else checked_range(told)} | chosen
    return settings


def shares_layers(layout: Layout, settings: dict[str, Any]) -> bool:
    """Whether there are layers to pool, and the learner may."""
    return bool(settings.get("share_layers")) and layout.unrolled and layout.horizon > 1


def own_estimator(estimator: MeanEstimator | None, span: float | None = None) -> MeanEstimator:
    """`estimator`, or the empirical mean. A copy, since a user's kernels may write to its arrays."""
    if not isinstance(estimator, MeanEstimator | None):
        raise ValueError(f"estimator must be a mean estimator such as PRobustMean(1.5), not {estimator!r}")
    return EmpiricalMean(span) if estimator is None else copy.deepcopy(estimator)


def loss_means(layout: Layout, settings: dict[str, Any], estimator: MeanEstimator | None = None) -> LossMeans:
    """An adaptive learner's means. Its settings need not name the constants."""
    chosen, told = MARGINS | {"delta": DELTA} | settings, settings["loss_range"]
    constants = (chosen[name] for name in ("delta", "log_scale", "width_scale"))
    return LossMeans(layout, shares_layers(layout, settings), told and unit_scale(told), estimator, *constants)
