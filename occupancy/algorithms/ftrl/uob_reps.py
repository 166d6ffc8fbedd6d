"""UOB-REPS (Jin et al., "Learning Adversarial MDPs with Bandit Feedback and Unknown Transition")."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.algorithms.ftrl.classics import BoundedCore, Range, adaptive_parts, check_rates, known_range, told_parts
from occupancy.algorithms.ftrl.learner import FTRLLearner
from occupancy.algorithms.ftrl.parts import PowerRate
from occupancy.algorithms.ftrl.practical import PracticalCore
from occupancy.algorithms.ftrl.uncertainty import LearnedBox
from occupancy.algorithms.learner import planned_episodes
from occupancy.algorithms.state import State
from occupancy.errors import real
from occupancy.jit import Const, Indices, kernel
from occupancy.mdp.layout import Layout, just_layout
from occupancy.polytope.confidence import confidence_log
from occupancy.polytope.entropy import EntropyProblem
from occupancy.polytope.polytope import Polytope
from occupancy.regularisers.on_transitions import OnTransitions
from occupancy.regularisers.separable import Shannon


class BoxCore(PracticalCore):
    """The practical rule over a confidence set that it learns."""

    box: LearnedBox
    learns_model = True

    def state(self) -> State:
        yield from self.box.state(self.leader)
        yield from super().state()

    @kernel
    def count(self, states: Const[Indices], actions: Const[Indices]) -> bool:
        model, epoch = self.box.model, self.box.model.epoch
        model.bound_visits(self.policy, states, actions)
        for step in range(len(states)):
            self.upper[step] = model.upper[step]
        self.box.learn(self.leader, states, actions)
        return model.epoch > epoch


class UOBREPS(FTRLLearner):
    """Mirror descent with the Shannon entropy on q(s, a, s'), over the confidence polytope.

    Losses are rescaled from `loss_range` to [0, 1] and estimated by loss / (u + gamma). The confidence set is
    Algorithm 2's, with `log_scale` times its logarithm. `preset="paper"` has
    eta = gamma = sqrt(H ln(H S A / delta) / (T S A)), for T `episodes`. `scale` and `adaptive` are as in `OREPS`.
    Known `costs` and `budgets` are as in `Polytope.subject_to`, and are kept in some model of the set.
    """

    name = "UOB-REPS"

    def __init__(
        self,
        layout: Layout,
        loss_range: Range | None = None,
        episodes: int | None = None,
        delta: float = 0.05,
        *,
        preset: str = "practical",
        eta: float | None = None,
        gamma: float | None = None,
        scale: float | None = None,
        log_scale: float | None = None,
        adaptive: bool | None = None,
        costs: ArrayLike | None = None,
        budgets: ArrayLike | None = None,
    ) -> None:
        self.layout = just_layout(layout)
        T, H, pairs = planned_episodes(episodes, preset), layout.horizon, layout.available.size
        log_term = confidence_log(layout, T, delta)
        first_rate, rate = (math.sqrt(H * max(log_term - math.log(T), 1) / (t * pairs)) for t in (1, T))
        usual, width = (2 * rate, 0.01) if adaptive is False else (None, 0.002)
        presets: dict[str, dict[str, Any]] = {
            "practical": {"eta": usual, "gamma": usual, "scale": 1.0, "log_scale": width, "adaptive": True},
            "paper": {"eta": rate, "gamma": rate, "scale": 1.0, "log_scale": 1.0, "adaptive": False},
        }
        chosen = self._settle(presets)
        check_rates(chosen)
        told = known_range(loss_range, chosen["adaptive"])
        self._box = box = LearnedBox(layout, log_term * real("log_scale", chosen["log_scale"], above=0))
        polytope = self._limited(Polytope(box.first_set()), costs, budgets)
        leader = self._new_leader(polytope, OnTransitions(Shannon()), "newton")
        box.hand_over(leader.core)
        x, pair = box.model.polytope_of_all_entries().mdp.occupancy(layout.uniform_policy()), polytope.entries.pair
        leader.start_at(x, x.ravel()[pair] / np.bincount(pair)[pair])
        if chosen["adaptive"]:
            core = BoxCore(leader, *adaptive_parts(layout, told, chosen, 1.5 * first_rate))
            core.box = box
            self._follow(core)
        else:
            step = PowerRate(chosen["scale"] * chosen["eta"] / told[1])
            self.parts, origin = told_parts(step, real("gamma", chosen["gamma"], above=0), False, told)
            self._follow(BoundedCore(leader, self.parts, box, True, origin))

    @property
    def problem(self) -> Any:
        """The projection that gives the coming episode's q: an `EntropyProblem`, or with budgets a `Problem`."""
        problem = self._leader.problem
        if len(problem.polytope.budgets):
            return problem
        return EntropyProblem(problem.polytope.model, problem.loss, problem.entry_loss)

    def diagnostics(self) -> dict[str, float]:
        """The solver's work, and the number of epochs."""
        return super().diagnostics() | {"epochs": self._box.model.epoch}
