"""HT-FTRL-UOB: Algorithm 2 of Chen et al., "Best-of-Both-Worlds for Heavy-Tailed Markov Decision Processes"."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.ftrl.core import add_visit, count_episode, follow_support, start_from_bonus
from occupancy.algorithms.ftrl.ht_settings import HeavyTailedLearner, ScheduleCore, adaptive_parts
from occupancy.algorithms.ftrl.learned_model import LearnedModel, ModelEstimate
from occupancy.algorithms.ftrl.model_link import ModelLink, pass_on_epoch
from occupancy.algorithms.ftrl.practical_uob import EmpiricalCore
from occupancy.algorithms.ftrl.seen_model import SeenModel
from occupancy.algorithms.learner import planned_episodes
from occupancy.algorithms.state import State
from occupancy.errors import flag, real
from occupancy.estimators.centring import centred
from occupancy.jit import Const, Indices, Vector, kernel
from occupancy.mdp.layout import Layout, just_layout
from occupancy.planning.occupancy_bounds import BoundSolver
from occupancy.polytope.confidence import ConfidenceSet, confidence_log
from occupancy.regularisers.separable import Tsallis
from occupancy.solvers.solve import Solver


class Algorithm2(ScheduleCore):
    """The paper's box. Lines 4 and 5 are the leader's, and the roll-out of line 6 is the environment's.

    With the paper's preset every centre is 0, so is the origin, and `keep_loss` is off.
    """

    link: ModelLink
    D: float
    keep_loss: bool

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        model, leader, estimate = self.link.model, self.leader, self.estimate
        k, skipped = self.clock + 1, 0  # k is the paper's t - t_i + 1
        # Line 7: Comp-UOB gives u, which is needed only at the visited pairs.
        model.bound_visits(leader.policy, states, actions)
        # Line 8, Eq. (5): every pair gets minus the skipping bonus of Eq. (8), and minus D times its width...
        start_from_bonus(self, k)
        D, width, support = self.D, model.width, self.support
        for pair in range(np.uint64(estimate.size)):
            estimate.flat[pair] -= D * width.flat[pair] * support.flat[pair]
        # ... and each visited pair adds its skipped loss, of Eqs. (6) and (7), divided by u.
        for h in range(len(states)):
            s, a = states[h], actions[h]
            loss = centred(self.centres, h, s, a, (losses[h] - self.origin) * self.gain)
            skipped += add_visit(self, k, s, a, loss, model.upper[h])
        # Line 4, Eq. (4): the next x minimises the sum of this epoch's estimates.
        leader.add(estimate, self.rate.at(k + 1))
        count_episode(self, states, actions, skipped)
        # Lines 6 and 9: count the transitions. A count that has doubled ends the epoch.
        if model.count(states, actions):
            # Lines 10 to 12: a new empirical model and confidence set, and a new sum.
            pass_on_epoch(self.link, self)
            follow_support(self)
            if not self.keep_loss:
                self.clock = 0
                self.leader.reset(self.rate.at(1))

    def state(self) -> State:
        yield from self.link.state()
        yield lambda: follow_support(self)
        yield from super().state()


class HTFTRLUOB(HeavyTailedLearner):
    """HT-FTRL-OM for unknown transitions: FTRL on an empirical model that is renewed in epochs.

    It is given a `layout` and never the probabilities. `episodes` and `delta` set the confidence widths,
    and `log_scale` multiplies their logarithmic term. `D` weighs the exploration bonus, in units of loss; the adaptive
    rule works it out. `keep_loss` carries the cumulative loss and its clock across epochs. `sparse_counts` stores
    only the transitions that were seen, and with `share_layers` an unrolled model's layers count together.
    `bound_solver` computes u, as in `upper_occupancy`. Known `costs` and `budgets` are as in `Polytope.subject_to`;
    it keeps them only as well as it knows the model.

    `episodes` is 100,000 unless given. Under the adaptive rule, a given `D` multiplies each row's width, and
    `keep_loss=False` forgets the losses whenever the episodes double.

    The rest is as in `HTFTRLOM`; `preset="paper"` is Algorithm 2.
    """

    name = "HT-FTRL-UOB"

    def __init__(
        self,
        layout: Layout,
        alpha: float | None = None,
        sigma: float | None = None,
        episodes: int | None = None,
        *,
        preset: str = "practical",
        C: float | None = None,
        beta: float | None = None,
        D: float | None = None,
        delta: float | None = None,
        log_scale: float | None = None,
        centring: bool | None = None,
        margin: float | None = None,
        keep_loss: bool | None = None,
        origin: float | None = None,
        exploration: float | None = None,
        adaptive: bool | None = None,
        share_layers: bool | None = None,
        sparse_counts: bool | None = None,
        costs: ArrayLike | None = None,
        budgets: ArrayLike | None = None,
        solver: Solver = "newton",
        bound_solver: BoundSolver = "dp",
    ) -> None:
        self.layout = just_layout(layout)
        chosen = self._choose(alpha, sigma, adaptive)
        log_term = confidence_log(layout, planned_episodes(episodes, preset), delta)
        self._model = model = _new_model(layout, real("log_scale", chosen["log_scale"], above=0) * log_term, chosen)
        model.use_solver(bound_solver)
        polytope, regulariser = model.polytope_of_all_entries(), Tsallis(chosen["alpha"])
        limited = self._limited(polytope, costs, budgets)
        if chosen["adaptive"]:
            leader, D = self._new_leader(polytope, regulariser, solver), chosen["D"]
            self._follow(EmpiricalCore(leader, *adaptive_parts(layout, chosen), model, limited, D))
            return
        self._follow(core := self._schedule(Algorithm2, polytope, regulariser, solver))
        core.D, core.keep_loss = real("D", chosen["D"], least=0), flag("keep_loss", chosen["keep_loss"])
        core.link = ModelLink(model, self._leader, core, limited)
        follow_support(core)

    @property
    def epoch(self) -> int:
        """The coming episode's epoch, counted from 1."""
        return self._model.epoch

    @property
    def confidence_set(self) -> ConfidenceSet:
        """This epoch's confidence set."""
        return self._model.confidence_set()

    def diagnostics(self) -> dict[str, float]:
        """The share of losses that were skipped, the solver's work, and the number of epochs."""
        return super().diagnostics() | {"epochs": self.epoch}


def _new_model(layout: Layout, log_term: float, chosen: dict[str, Any]) -> ModelEstimate:
    if flag("sparse_counts", chosen["sparse_counts"]):
        return SeenModel(layout, log_term, chosen["share_layers"])
    if chosen["adaptive"]:
        raise ValueError("the adaptive rule needs sparse_counts; pass alpha and sigma for the fixed schedule")
    return LearnedModel(layout, log_term)
