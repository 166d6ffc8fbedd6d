"""Posterior sampling: follow, for an epoch, the best policy of a model drawn from the posterior."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.adaptivity import is_adaptive, loss_means, settle
from occupancy.algorithms.learner import Learner, unit_scale
from occupancy.algorithms.model_based.beliefs import table_shapes
from occupancy.algorithms.model_based.epochs import (
    ContinuingPlanner,
    ContinuingPlannerCore,
    EpisodicPlanner,
    EpisodicPlannerCore,
)
from occupancy.algorithms.posterior.posteriors import DensePosterior, SparsePosterior
from occupancy.errors import real
from occupancy.estimators.summaries import check_numbers
from occupancy.jit.stream import Stream
from occupancy.mdp.layout import Layout, just_layout
from occupancy.planning.row_sets import RowSets

_OWN_DRAWS = 1


def _presets(layout: Layout, continuing: bool, adaptive: bool, loss_range: Any) -> dict[str, dict[str, Any]]:
    lowest, span = unit_scale((0, 1) if adaptive else loss_range)
    practical = {
        # An average loss needs rows that never leak, which only a sparse prior draws.
        "concentration": max(layout.widths) ** (-2.0 if continuing else -1.0),
        "prior_mean": lowest,
        "prior_scale": span / 2,
        "width_scale": 1.0,
        "growth": 0.02 if continuing else 0.2,
        "commitment": 1.0,
    }
    paper = {
        "concentration": 1.0,
        "prior_mean": lowest + span / 2,
        "prior_scale": span,
        "width_scale": 1.0,
        "growth": float(continuing),
        "commitment": 0.0,
    }
    learned = dict.fromkeys(("prior_mean", "prior_scale")) if adaptive else {}
    if adaptive:
        practical |= {"width_scale": 0.85}
    if adaptive and continuing:
        practical |= {"growth": 0.1, "commitment": 0.5}
    return {"practical": practical | learned, "paper": paper | learned}


def _dense_posterior(layout: Layout, continuing: bool, settings: dict[str, Any]) -> DensePosterior:
    if settings["width_scale"] != 1:
        raise ValueError("only an adaptive PSRL has a width_scale")
    entries = sum(rows * columns for rows, columns in table_shapes(layout, continuing))
    check_numbers(entries)
    posterior = DensePosterior(layout, continuing, 2, settings["growth"], unit_scale(settings["loss_range"])[1])
    posterior.sets, posterior.entries = RowSets(posterior.shapes), entries
    return posterior


def _sparse_posterior(layout: Layout, continuing: bool, settings: dict[str, Any]) -> SparsePosterior:
    posterior = SparsePosterior(layout, continuing, loss_means(layout, settings), settings["growth"])
    posterior.drawn, posterior.leads_to = np.zeros(0), np.zeros(len(posterior.leak), np.uint32)
    return posterior


class _Sampling(Learner):
    """What the two forms of PSRL share."""

    core: Any

    def _posterior(self, layout: Layout, continuing: bool) -> Any:
        adaptive = is_adaptive(self.settings)
        chosen = settle(self, _presets(layout, continuing, adaptive, self.settings["loss_range"]))
        posterior: Any = (_sparse_posterior if adaptive else _dense_posterior)(layout, continuing, chosen)
        posterior.concentration = real("concentration", chosen["concentration"], least=1e-100, most=1e100)
        posterior.commitment = real("commitment", chosen.get("commitment", 0), least=0, most=1e6)
        mean, scale = chosen["prior_mean"], chosen["prior_scale"]
        posterior.prior_mean = np.nan if mean is None else real("prior_mean", mean)
        posterior.prior_scale = 0 if scale is None else real("prior_scale", scale, above=0)
        posterior.stream = Stream(chosen["seed"] or 0, _OWN_DRAWS)
        return posterior

    def adopt_seed(self, seed: int) -> dict[str, int]:
        if self.settings["seed"] is not None:
            return {}
        self.core.beliefs.stream.seed = Stream(seed, _OWN_DRAWS).seed
        return {"seed": seed}


class PSRL(_Sampling, ContinuingPlanner):
    """Posterior sampling for the average loss. `loss_range`, if given, bounds the mean losses and sets the prior.

    Each entry of a row has the Dirichlet weight `concentration`. A mean's prior is centred on `prior_mean`,
    with noise of about `prior_scale`. If `adaptive`, those two follow the losses unless they are given, `width_scale`
    scales the margin within which a mean is drawn, and a row's prior weight goes to one random state.
    A new model is drawn when a pair's visits have grown by the share `growth`, but at step t not before the last
    has had `commitment` * sqrt(t) steps: a rare transition needs many tries in a row. Its draws follow `seed`, or
    the seed of `run` if that is None.
    """

    name = "PSRL"

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        loss_range: tuple[float, float] | None = None,
        *,
        preset: str = "practical",
        adaptive: bool | None = None,
        concentration: float | None = None,
        prior_mean: float | None = None,
        prior_scale: float | None = None,
        width_scale: float | None = None,
        growth: float | None = None,
        commitment: float | None = None,
        seed: int | None = None,
        available: ArrayLike | None = None,
    ) -> None:
        self.layout = Layout([n_states], n_actions, available=available)
        self.core = ContinuingPlannerCore(self._posterior(self.layout, continuing=True))


class EpisodicPSRL(_Sampling, EpisodicPlanner):
    """`PSRL` for a finite horizon. With `preset="paper"` it draws a new model for every episode.

    With `share_layers`, the layers of an unrolled model pool what they see, and share one draw.
    """

    name = "PSRL, finite horizon"

    def __init__(
        self,
        layout: Layout,
        loss_range: tuple[float, float] | None = None,
        *,
        preset: str = "practical",
        adaptive: bool | None = None,
        share_layers: bool | None = None,
        concentration: float | None = None,
        prior_mean: float | None = None,
        prior_scale: float | None = None,
        width_scale: float | None = None,
        growth: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.layout = just_layout(layout)
        self.core = EpisodicPlannerCore(layout, self._posterior(layout, continuing=False))
