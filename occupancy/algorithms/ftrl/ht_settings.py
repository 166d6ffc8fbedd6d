"""The presets of the two HT-FTRL learners, and the choice between the adaptive rule and the fixed schedule."""

from typing import Any

from occupancy.algorithms.ftrl.core import FTRLCore
from occupancy.algorithms.ftrl.learner import FTRLLearner
from occupancy.algorithms.ftrl.parts import Parts, PowerRate
from occupancy.algorithms.ftrl.practical import EXPLORATION, Rule
from occupancy.algorithms.state import Field, State
from occupancy.errors import flag, real
from occupancy.estimators.centring import Centring, FixedCentre
from occupancy.estimators.loss_means import LossMeans
from occupancy.estimators.losses import Skipping, SkippingBonus, checked_tails
from occupancy.mdp.layout import Layout
from occupancy.polytope.polytope import Polytope
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.solve import Solver

_ADAPTIVE = {"C": 1.0, "beta": 2.0, "centring": True, "margin": 2.0, "origin": 0.0, "exploration": EXPLORATION}
# With beta C < 1 / 2, no reward that is kept can undo the regulariser in one step.
_TOLD = {"C": 0.7, "beta": 0.7, "centring": True, "margin": 2.0, "origin": 0.0, "exploration": 0.0}
_PAPER = {"centring": False, "margin": 2.0, "origin": 0.0, "exploration": 0.0}
_RATE, _RATE_ON_MEANS = 0.15, 4.0  # for each unit of beta


def paper_constants(layout: Layout, alpha: float) -> dict[str, float]:
    """C and beta of Eqs. (16) and (17), with S counting the states of all layers."""
    steps_and_states, actions = layout.horizon * layout.n_states, layout.n_actions
    size = 1 + steps_and_states * (actions + actions ** (2 - 1 / alpha))
    beta = (alpha - 1) ** (2 - 1 / alpha) / (4 * alpha**3) * size ** (1 / alpha - 1)
    return {"C": (size / (alpha - 1)) ** (-1 / alpha), "beta": beta}


def _presets(layout: Layout, alpha: float, sigma: float | None) -> dict[str, dict[str, Any]]:
    practical = {"D": sigma and sigma / 4, "log_scale": 0.002, "keep_loss": True}
    practical |= {"share_layers": layout.unrolled, "sparse_counts": sigma is None or layout.unrolled}
    paper = {"D": sigma and layout.horizon * sigma, "log_scale": 1.0, "keep_loss": False}
    paper |= {"share_layers": False, "sparse_counts": False}
    return {
        "practical": (_ADAPTIVE if sigma is None else _TOLD) | practical,
        "paper": _PAPER | paper_constants(layout, alpha) | paper,
    }


def heavy_tailed_parts(chosen: dict[str, Any]) -> Parts:
    """The fixed schedule's learning rate, estimator, bonus and centring."""
    estimator = Skipping(chosen["alpha"], chosen["sigma"], chosen["C"])
    alpha, sigma = estimator.alpha, estimator.sigma
    return Parts(
        PowerRate(real("beta", chosen["beta"], above=0) / sigma, 1 / alpha),
        estimator,
        SkippingBonus(alpha, sigma, estimator.C),
        Centring(alpha, sigma, chosen["margin"]) if flag("centring", chosen["centring"]) else FixedCentre(),
    )


def adaptive_parts(layout: Layout, chosen: dict[str, Any]) -> tuple[LossMeans, Rule]:
    """The adaptive rule's means and constants."""
    # The last factor gives every Tsallis regulariser the curvature of Tsallis(2) at x = 1.
    beta = real("beta", chosen["beta"], above=0) * 4 * (chosen["alpha"] - 1) / chosen["alpha"] ** 2
    is_centred = flag("centring", chosen["centring"])
    shares = chosen["share_layers"] and is_centred and layout.horizon > 1
    margin = real("margin", chosen["margin"], least=0)
    return LossMeans(layout, shares, width_scale=margin / _ADAPTIVE["margin"]), Rule(
        rate=_RATE * beta,
        calm_rate=(_RATE_ON_MEANS if is_centred else _RATE) * beta,
        is_weighted=not is_centred,
        exploration=real("exploration", chosen["exploration"], least=0),
        clip=real("C", chosen["C"], above=0),
        is_centred=is_centred,
        keeps_loss=flag("keep_loss", chosen.get("keep_loss", True)),
    )


class ScheduleCore(FTRLCore):
    """The parts of the fixed schedule see (loss - origin) * gain. Only a checkpoint of version 2 brings a gain."""

    origin: float
    gain: float = 1.0

    def state(self) -> State:
        yield from super().state()
        yield from (Field(name, self, name, is_optional=True) for name in ("origin", "gain"))


class HeavyTailedLearner(FTRLLearner):
    """What HT-FTRL-OM and HT-FTRL-UOB share outside their kernels."""

    def _choose(self, alpha: float | None, sigma: float | None, adaptive: bool | None) -> dict[str, Any]:
        """The settings, with the preset's value for each that was not given."""
        if self.settings["preset"] == "paper" and (alpha is None or sigma is None):
            raise ValueError("the paper's constants depend on the tails of the losses; pass alpha= and sigma=")
        if adaptive is not None and flag("adaptive", adaptive) != (sigma is None):
            raise ValueError("the adaptive rule takes no sigma" if adaptive else "the fixed schedule needs sigma=")
        if alpha is None:
            alpha = 2.0 if sigma is None else 1.5
        alpha, bound = checked_tails(alpha, 1.0 if sigma is None else sigma)
        self.settings |= {"alpha": alpha, "adaptive": sigma is None}
        chosen = self._settle(_presets(self.layout, alpha, None if sigma is None else bound))
        if flag("share_layers", chosen["share_layers"]) and not self.layout.unrolled:
            raise ValueError("share_layers needs an unrolled model, whose layers have the same states and transitions")
        if sigma is not None and chosen["exploration"]:
            raise ValueError("only the adaptive rule, which takes no sigma, has forced exploration")
        real("origin", chosen["origin"])
        return chosen

    def _schedule(self, kind: type[ScheduleCore], polytope: Polytope, regulariser: Regulariser, solver: Solver) -> Any:
        """A core of the fixed schedule."""
        self.parts = parts = heavy_tailed_parts(self.settings)
        core = kind(self._new_leader(polytope, regulariser, solver, parts.rate.at(1)), parts)
        core.origin = self.settings["origin"]
        return core

    @property
    def label(self) -> str:
        """The name and the preset, with every constant that departs from it. A practical sigma is one of those."""
        if self.preset == "paper" or self.settings["adaptive"]:
            return super().label
        return super().label.replace("(practical", "(practical, fixed schedule", 1)
