"""Follow-The-Regularized-Leader and mirror descent over occupancy measures, built from parts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.ftrl.composed_core import ComposedCore
from occupancy.algorithms.ftrl.feedback import Feedback
from occupancy.algorithms.ftrl.foresight import AskedHint, Hint, LastLoss, MeanLoss, PairRates, ScheduledRates
from occupancy.algorithms.ftrl.learner import FTRLLearner
from occupancy.algorithms.ftrl.parts import LearningRate, NoBonus, Parts, PowerRate, as_part
from occupancy.algorithms.ftrl.uncertainty import LEARNED_SETS, FixedSet, LearnedSet, Uncertainty
from occupancy.algorithms.learner import planned_episodes
from occupancy.errors import SolverError, flag, one_of, real
from occupancy.estimators.centring import Centres, Centring, FixedCentre
from occupancy.estimators.losses import Bonus, ImportanceWeighted, LossEstimator
from occupancy.mdp.inputs import as_array, numbers
from occupancy.mdp.layered import LayeredMDP, layered
from occupancy.mdp.layout import Layout
from occupancy.planning.plan import policy_values
from occupancy.polytope.confidence import TransitionSet, confidence_log
from occupancy.polytope.polytope import Polytope
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.solve import Solver

_HINTS_FROM_LOSSES = {"last": LastLoss, "mean": MeanLoss}
_OF_A_LEARNED_SET = ("confidence", "episodes", "delta", "log_scale", "costs", "budgets")


class FTRL(FTRLLearner):
    """x = argmin <x, hint + sum of (estimate - bonus)> + regulariser(x) / rate(t) over a polytope.

    `mdp` is a layered model, a confidence set, or a `Polytope`: of either, or until a goal, with or without budgets.
    Given only a `Layout`, it learns a `confidence` set, "box" or "l1", whose logarithmic term is
    `log_scale` ln(H S A `episodes` / `delta`). (K, S, A) `costs` and (K,) `budgets` then limit that set's polytope.

    `rate` is a number, an (S, A) table, a function of t that returns either, a `LearningRate` or `PairRates`.
    `estimator` is a `LossEstimator` or a function of (t, loss, x, u), and `bonus` a `Bonus` or a function of (t, x).
    With `mirror` it is mirror descent: each episode's loss is weighted by that episode's rate. `start` is the first
    policy, by default that of the regulariser's minimiser.

    `hint` guesses the coming losses, and the estimator then sees only its error. It is "last" or "mean", of the
    losses seen at each pair, a table, a function of t or a `Hint`. With `information="full"` it sees every pair's
    loss. Each episode's losses come `delay` episodes late; a list has a delay for each episode, and repeats.
    """

    name = "FTRL"
    core: ComposedCore

    def __init__(
        self,
        mdp: LayeredMDP | TransitionSet | Polytope | Layout,
        regulariser: Regulariser,
        rate: LearningRate | PairRates | ArrayLike | Callable[[int], ArrayLike],
        estimator: LossEstimator | Callable[[int, float, float, float], float] | None = None,
        bonus: Bonus | Callable[[int, float], float] | None = None,
        centring: Centring | None = None,
        *,
        mirror: bool = False,
        start: ArrayLike | None = None,
        solver: Solver = "newton",
        hint: str | Hint | ArrayLike | Callable[[int], ArrayLike] | None = None,
        information: str = "bandit",
        delay: ArrayLike = 0,
        confidence: str | None = None,
        episodes: int | None = None,
        delta: float | None = None,
        log_scale: float | None = None,
        costs: ArrayLike | None = None,
        budgets: ArrayLike | None = None,
    ) -> None:
        if information == "aggregate":
            raise ValueError("FTRL estimates each pair's loss from its own, so it cannot learn from an episode's total")
        self.information = one_of("information", information, ("bandit", "full"))
        uncertainty: Uncertainty
        if isinstance(mdp, Layout):
            uncertainty = learned = _learned_set(mdp, solver, confidence, episodes, delta, log_scale)
            polytope = Polytope(learned.first_set())
        else:
            polytope, uncertainty = _given(mdp, self.settings)
        polytope = self._limited(polytope, costs, budgets)
        self.layout = layout = mdp if isinstance(mdp, Layout) else polytope.layout
        self.known_model = polytope.mdp if polytope.is_known else None
        self._goal, is_full = polytope.goal, information == "full"
        shared_rate, pair_rates = _rates(rate)
        estimator, bonus = as_part("estimator", estimator or ImportanceWeighted()), as_part("bonus", bonus or NoBonus())
        self.parts = parts = Parts(shared_rate, estimator, bonus, _centring(centring, hint))
        if pair_rates is None:
            first_rate = real("the learning rate of episode 1", shared_rate.at(1), above=0)
            eta: Any = 1.0 if flag("mirror", mirror) else first_rate  # in mirror descent each loss brings its own
        else:
            first_rate, first = 1.0, pair_rates.first
            eta = numbers("rate", first if first.ndim else np.full(layout.shape, first), layout.shape)
        self._follow(core := ComposedCore(self._new_leader(polytope, regulariser, solver, eta), parts))
        core.uncertainty, core.is_mirror = uncertainty, flag("mirror", mirror)
        core.feedback, core.has_goal = Feedback(layout, delay, is_full), self._goal is not None
        if core.has_goal:
            core.support = polytope.support.copy()
            if core.feedback.delays.any() and not is_full:
                raise ValueError("until a goal, episodes have any length, so a delay needs full information")
        core.next_centres = Centres(layout, parts.centring)
        core.has_moving_centres = type(parts.centring) is not FixedCentre
        if pair_rates is not None:
            core.pair_rates, core.next_rates = pair_rates, np.zeros(layout.shape)
        if is_full:
            core.all_losses = np.zeros(layout.shape)
        if isinstance(uncertainty, LearnedSet):
            uncertainty.hand_over(core.leader)
        if start is not None:
            self.settings["start"] = start = layout.table("start", start)
            self._start_at(start)
        if hint is not None:
            self._take_hint(hint, first_rate if mirror else 1.0)

    def _start_at(self, policy: Any) -> None:
        """Start at the policy's occupancy: over a set, in the model that is proportional to its upper bounds."""
        polytope, layout = self._leader.polytope, self.layout
        model, q = polytope.model, None
        if not polytope.is_known:
            tables = [table / np.maximum(table.sum(axis=1), 1e-300)[:, None] for table in model.upper]
            model = LayeredMDP(tables, layout.initial, layout.n_actions, layout.available)
        x = policy_values(model if polytope.is_layered else polytope, policy, policy).occupancy
        if not (x[polytope.support] > 0).all():
            raise ValueError("start must give every available action a positive probability")
        if self._leader.problem.is_on_transitions:
            pair, _, _, upper = polytope.entries
            q = x.ravel()[pair] * upper / np.bincount(pair, upper)[pair]
        self._leader.start_at(x, q)

    def _take_hint(self, hint: Any, weight: float) -> None:
        core = self.core
        core.is_optimistic = core.has_moving_centres = True
        if not isinstance(hint, str):
            if not (isinstance(hint, Hint) or callable(hint)):
                core.centres.centre[:], hint = self.layout.table("hint", hint), Hint()
            core.hint = hint if isinstance(hint, Hint) else AskedHint(function=hint, layout=self.layout)
            core.asks_hint = True
            core.hint.fill(1, core.centres.centre)
        self._leader.add(weight * core.centres.centre * core.support)

    def update(self, states: ArrayLike, actions: ArrayLike, losses: ArrayLike | None, costs: Any = None) -> None:
        """Learn from one episode: its states, numbered overall, with their actions and losses. `costs` are not read.

        With full information, `losses` is an (S, A) table. With a `delay` it may be None, if `receive` follows
        within that many episodes. Bad input raises ValueError and leaves the learner as it was.
        """
        self._check_idle()
        core, is_withheld = self.core, losses is None
        if self._is_full and not is_withheld:
            core.all_losses[:] = self.layout.table("losses", losses)
        if losses is None or self._is_full:
            losses = np.zeros(as_array("states", states).size)
        try:
            core.feedback.is_withheld = is_withheld
            super().update(states, actions, losses)
        finally:
            core.feedback.is_withheld = False

    def receive(self, episode: int, losses: ArrayLike) -> None:
        """Hand in the losses that `update` was not given in an episode, counted from 1. The next update uses them."""
        self._check_idle()
        feedback, layout = self.core.feedback, self.layout
        row = feedback.row_awaiting(episode, self.episodes)
        seen = (
            layout.table("losses", losses)[layout.available]
            if self._is_full
            else self._steps("losses", losses, np.float64, layout.horizon)
        )
        if not np.isfinite(seen).all():
            raise ValueError(f"losses must be finite, not {seen.tolist()}")
        feedback.losses[row], feedback.due[row] = seen, self.episodes + 1

    def failure(self) -> SolverError:
        if self._goal is not None:
            try:
                self._leader.x  # noqa: B018  (the leader's own error names the cause)
            except ValueError as error:
                hint = "To bound an episode's expected steps by n, pass polytope.subject_to(np.ones(polytope.shape), n)"
                raise ValueError(f"episode {self.episodes + 1}: {error}. {hint}") from None
        return super().failure()

    def diagnostics(self) -> dict[str, float]:
        """The share of losses that were skipped, the solver's work, and the epochs of a set that it learns."""
        core = self.core
        own = {"skipped_share": core.skipped / max(1, core.losses_seen or self.episodes * core.feedback.count)}
        if isinstance(core.uncertainty, LearnedSet):
            own["epochs"] = core.uncertainty.model.epoch
        return super().diagnostics() | own

    @property
    def has_fixed_polytope(self) -> bool:
        return not isinstance(self.core.uncertainty, LearnedSet)

    @property
    def _is_full(self) -> bool:
        return self.information == "full"


def _given(model: Any, settings: dict[str, Any]) -> tuple[Polytope, Uncertainty]:
    for name in (name for name in _OF_A_LEARNED_SET if settings[name] is not None):
        raise ValueError(f"{name} is for a learner that is given only a layout, and learns the transitions")
    if not isinstance(polytope := model, Polytope):
        polytope = Polytope(model if isinstance(model, TransitionSet) else layered(model))
    if polytope.kind not in ("layered", "goal"):
        raise ValueError(f"episodes need a layered polytope or a goal; for a {polytope.kind} one, step a Leader")
    return polytope, Uncertainty() if polytope.is_known else FixedSet(polytope.model)


def _learned_set(
    layout: Layout, solver: Solver, confidence: str | None, episodes: int | None, delta: Any, log_scale: Any
) -> LearnedSet:
    if solver != "newton":
        raise ValueError('only solver="newton" can follow a confidence set that is being learned')
    kind = LEARNED_SETS[one_of("confidence", "box" if confidence is None else confidence, tuple(LEARNED_SETS))]
    log_term = confidence_log(layout, planned_episodes(episodes, "practical"), 0.05 if delta is None else delta)
    return kind(layout, log_term * real("log_scale", 1.0 if log_scale is None else log_scale, above=0))


def _rates(rate: Any) -> tuple[LearningRate, PairRates | None]:
    """The rate that all pairs share, or else 1 and the pairs' own."""
    if isinstance(rate, LearningRate):
        return rate, None
    if isinstance(rate, PairRates):
        return PowerRate(1.0), rate
    if not callable(rate):
        return (PowerRate(1.0), PairRates(rate)) if np.ndim(rate) else (PowerRate(rate), None)
    shared = as_part("rate", rate)
    return (PowerRate(1.0), ScheduledRates(first, rate)) if np.ndim(first := rate(1)) else (shared, None)


def _centring(centring: Centring | None, hint: Any) -> Centring:
    if not isinstance(centring, Centring | None):
        raise ValueError(f"centring must be None or a Centring, not {centring!r}")
    if centring is not None and hint is not None:
        raise ValueError("losses are estimated relative to the hint, so pass centring or hint, not both")
    if isinstance(hint, str):
        return _HINTS_FROM_LOSSES[one_of("hint", hint, tuple(_HINTS_FROM_LOSSES))]()
    return centring or FixedCentre()
