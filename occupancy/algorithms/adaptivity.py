"""The settings that the learners for stochastic losses share."""

import copy
from typing import Any

from occupancy.algorithms.learner import Learner, checked_range, unit_scale
from occupancy.errors import flag
from occupancy.estimators.loss_means import DELTA, LOG_SCALE, LossMeans
from occupancy.estimators.means import EmpiricalMean, MeanEstimator
from occupancy.mdp.layout import Layout

MARGINS = {"log_scale": LOG_SCALE, "width_scale": 0.75}


def is_adaptive(settings: dict[str, Any]) -> bool:
    """Whether a learner is adaptive, as its preset and its own setting say. If not, it must be told the range."""
    answer = settings["preset"] != "paper" if settings["adaptive"] is None else flag("adaptive", settings["adaptive"])
    if not answer and settings["loss_range"] is None:
        raise ValueError('preset="paper" and adaptive=False need the range of the mean losses; pass loss_range=')
    return answer


def settle(learner: Learner, presets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Fill in a learner's settings from its preset, which also says whether it adapts and shares layers."""
    modes = {
        "practical": {"adaptive": True, "share_layers": learner.settings.get("adaptive") in (None, True)},
        "paper": {"adaptive": False, "share_layers": False},
    }
    settings = learner._settle({name: modes[name] | presets[name] for name in presets})
    if flag("share_layers", settings.get("share_layers", False)) and not settings.get("adaptive", True):
        raise ValueError("only an adaptive learner can share layers")
    if settings["loss_range"] is not None:
        settings["loss_range"] = checked_range(settings["loss_range"])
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
