"""Two learners for bounded losses with known transitions, and what they share with UOB-REPS."""

import math
from typing import Any

import numpy as np

from occupancy.algorithms.ftrl.core import FTRLCore, add_visit, count_episode, start_from_bonus
from occupancy.algorithms.ftrl.learner import FTRLLearner
from occupancy.algorithms.ftrl.parts import NoBonus, Parts, PowerRate
from occupancy.algorithms.ftrl.practical import PracticalCore, Rule
from occupancy.algorithms.ftrl.uncertainty import Uncertainty
from occupancy.algorithms.learner import planned_episodes, unit_scale
from occupancy.algorithms.state import State
from occupancy.errors import flag, real
from occupancy.estimators.centring import Centring, FixedCentre, centred
from occupancy.estimators.loss_means import LossMeans
from occupancy.estimators.losses import ImportanceWeighted
from occupancy.jit import Const, Indices, Vector, kernel
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.polytope.polytope import Polytope
from occupancy.regularisers.separable import Shannon, Tsallis
from occupancy.solvers.leader import Leader
from occupancy.solvers.solve import Solver

Range = tuple[float, float]
_CALM_RATE, _CALM_GAMMA, _WIDTH_SCALE = 6.0, 3.0, 0.75


def known_range(loss_range: Range | None, is_adaptive: bool) -> Any:
    """The lowest mean loss and the length of the range, or None if they are to be learned."""
    if loss_range is None and not flag("adaptive", is_adaptive):
        raise ValueError("only a practical, adaptive learner finds the range of the losses; pass loss_range=")
    return None if loss_range is None else unit_scale(loss_range)


class BoundedCore(FTRLCore):
    """Mirror descent or FTRL on importance-weighted losses that are counted from `origin`."""

    uncertainty: Uncertainty
    is_mirror: bool
    origin: float
    upper: Vector

    def __init__(self, leader: Leader, parts: Parts, uncertainty: Uncertainty, is_mirror: bool, origin: float) -> None:
        super().__init__(leader, parts)
        self.uncertainty, self.is_mirror, self.origin = uncertainty, is_mirror, origin
        self.upper = np.zeros(len(self.offsets) - 1)

    def state(self) -> State:
        yield from self.uncertainty.state(self.leader)
        yield from super().state()

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        t, skipped = self.clock + 1, 0
        self.uncertainty.bound(self.leader, states, actions, self.upper)
        start_from_bonus(self, t)
        for h in range(len(states)):
            loss = centred(self.centres, h, states[h], actions[h], losses[h] - self.origin)
            skipped += add_visit(self, t, states[h], actions[h], loss, self.upper[h])
        if self.is_mirror:
            self.leader.step(self.estimate, self.rate.at(t))
        else:
            self.leader.add(self.estimate, self.rate.at(t + 1))
        count_episode(self, states, actions, skipped)
        self.uncertainty.learn(self.leader, states, actions)


def told_parts(rate: PowerRate, gamma: float, centring: bool | Centring, told: Range) -> tuple[Parts, float]:
    """The parts, and where losses count from. A centring of one's own is given the losses as they are."""
    if isinstance(centring, Centring):
        return Parts(rate, ImportanceWeighted(gamma), NoBonus(), centring), 0.0
    rule = Centring(2.0, told[1]) if flag("centring", centring) else FixedCentre()
    return Parts(rate, ImportanceWeighted(gamma), NoBonus(), rule), told[0]


def adaptive_parts(layout: Layout, told: Range | None, chosen: dict[str, Any], rate: float) -> tuple[LossMeans, Rule]:
    """The means, and the rule with this rate. An `eta` or a `gamma` that was given stays constant."""
    eta, gamma = chosen.get("eta"), chosen.get("gamma")
    return LossMeans(layout, False, told, width_scale=_WIDTH_SCALE), Rule(
        rate=chosen["scale"] * (eta or rate),
        calm_rate=chosen["scale"] * (eta or _CALM_RATE * rate),
        is_rate_constant=eta is not None,
        gamma=0.0 if gamma is None else real("gamma", gamma, least=0),
        calm_gamma=_CALM_GAMMA * (gamma is None),
        is_centred=flag("centring", chosen.get("centring", True)),
    )


def check_rates(chosen: dict[str, Any]) -> None:
    """Refuse a `scale` or an `eta` that is not positive."""
    for name in ("scale", "eta"):
        if chosen.get(name) is not None:
            real(name, chosen[name], above=0)


class OREPS(FTRLLearner):
    """O-REPS: mirror descent with the Shannon entropy on Q(P), from the uniform policy.

    `mdp` may be the model's `Polytope` with budgets. `eta` is the rate for losses rescaled from `loss_range` to
    [0, 1], and `gamma` is added to the importance weights' denominators. `preset="paper"` has
    eta = sqrt(H ln(SA / H) / (T S A)), for T `episodes`, and neither `gamma` nor `centring`. An `adaptive` learner puts
    the present episode in the place of T, applies that rate to all losses so far, and finds the range if none is given.
    `scale` multiplies the rate.
    """

    name = "O-REPS"

    def __init__(
        self,
        mdp: LayeredMDP | Polytope,
        loss_range: Range | None = None,
        episodes: int | None = None,
        *,
        preset: str = "practical",
        eta: float | None = None,
        gamma: float | None = None,
        scale: float | None = None,
        centring: bool | Centring | None = None,
        adaptive: bool | None = None,
        solver: Solver = "newton",
    ) -> None:
        polytope = self._know(mdp)
        H, pairs = self.layout.horizon, self.layout.available.size
        entropy = H * math.log(max(pairs / H, 2))
        first_rate, rate = (math.sqrt(entropy / (T * pairs)) for T in (1, planned_episodes(episodes, preset)))
        can_adapt = not isinstance(centring, Centring)
        usual = None if can_adapt and adaptive is not False else 4 * rate
        presets: dict[str, dict[str, Any]] = {
            "practical": {"eta": usual, "gamma": usual, "scale": 1.0, "centring": True, "adaptive": can_adapt},
            "paper": {"eta": rate, "gamma": 0.0, "scale": 1.0, "centring": False, "adaptive": False},
        }
        chosen = self._settle(presets)
        check_rates(chosen)
        told, leader = known_range(loss_range, chosen["adaptive"]), self._new_leader(polytope, Shannon(), solver)
        leader.start_at(polytope.mdp.occupancy(self.layout.uniform_policy()))
        if chosen["adaptive"]:
            self._follow(PracticalCore(leader, *adaptive_parts(self.layout, told, chosen, 2 * first_rate)))
        else:
            step = PowerRate(chosen["scale"] * chosen["eta"] / told[1])
            self.parts, origin = told_parts(step, chosen["gamma"], chosen["centring"], told)
            self._follow(BoundedCore(leader, self.parts, Uncertainty(), True, origin))


class TsallisINF(FTRLLearner):
    """Tsallis-INF: FTRL with -sum(sqrt(x)) and the rate `scale` / sqrt(t), for losses rescaled to [0, 1].

    It is a bandit algorithm, for `LayeredMDP([], n_actions=K)`; on a deeper model the same rule runs over Q(P), and
    on a `Polytope` within its budgets. `preset="paper"` has scale = 1/2 and no `centring`. The practical preset finds
    a `loss_range` that is None.
    """

    name = "Tsallis-INF"

    def __init__(
        self,
        mdp: LayeredMDP | Polytope,
        loss_range: Range | None = None,
        *,
        preset: str = "practical",
        scale: float | None = None,
        centring: bool | Centring | None = None,
        solver: Solver = "newton",
    ) -> None:
        presets = {"practical": {"scale": 1.0, "centring": True}, "paper": {"scale": 0.5, "centring": False}}
        polytope, chosen = self._know(mdp), self._settle(presets)
        check_rates(chosen)
        if (told := known_range(loss_range, preset == "practical")) is None:
            leader = self._new_leader(polytope, Tsallis(2), solver)
            self._follow(PracticalCore(leader, *adaptive_parts(self.layout, None, chosen, 1.0)))
        else:
            self.parts, origin = told_parts(PowerRate(chosen["scale"] / told[1], 0.5), 0.0, chosen["centring"], told)
            leader = self._new_leader(polytope, Tsallis(2), solver, self.parts.rate.at(1))
            self._follow(BoundedCore(leader, self.parts, Uncertainty(), False, origin))
