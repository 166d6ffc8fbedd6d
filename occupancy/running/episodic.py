"""The compiled loop that plays an episodic learner against a simulator."""

import inspect
from typing import Any

import numpy as np

from occupancy.algorithms.adapters import PythonEpisodes
from occupancy.algorithms.episodic import EpisodicCore, EpisodicLearner, first_impossible_step
from occupancy.environments.simulator import (
    Simulator,
    close_episode,
    cost_of_occupancy,
    draw_all_losses,
    draw_costs,
    measure_budgets,
    regrets,
    roll_out,
    set_means,
)
from occupancy.jit import Struct, Vector, kernel
from occupancy.mdp.dynamics import Dynamics
from occupancy.running.report import Report, is_due, note
from occupancy.status import FAILED, READY


class EpisodicMatch(Struct):
    """A learner, a simulator, and how the learner's model relates to the true ones."""

    core: EpisodicCore
    simulator: Simulator
    check_steps: bool  # the learner was told a model, `believed`, that is not the true one
    believed: Dynamics
    evaluated_version: int
    has_iterates: bool
    total: Vector  # under aggregate feedback, the one loss that the core sees; otherwise empty

    def __init__(self, learner: EpisodicLearner, simulator: Simulator) -> None:
        self.learner, self.core, self.simulator = learner, learner.core, simulator
        told, core = learner.known_model, learner.core
        self.believed = simulator.stage.dynamics if told is None else told.dynamics
        self.check_steps = told is not None and not all(_same(told, env.mdp) for env in set(simulator.environments))
        self.evaluated_version, self.has_iterates = -1, learner.has_iterates
        if isinstance(core, PythonEpisodes):
            core.feedback = simulator._feedback  # type: ignore[method-assign]
            if simulator.shows_costs:
                _check_takes_costs(core.agent)
        elif learner.information == "aggregate":
            self.total = np.zeros(1)
        needed = (len(simulator.over), learner.layout.horizon)
        can_fill = simulator.shows_costs and simulator.stage.dynamics.is_layered
        if hasattr(core, "seen_costs") and not (can_fill and core.seen_costs.shape == needed):
            raise ValueError(f"seen_costs needs a layered environment with noisy costs, and the shape {needed}")

    def play(self, report: Report, stop: int) -> None:
        """Play until the learner has seen `stop` episodes."""
        while (status := _play(self, report, stop)) != READY:
            if status == FAILED:
                raise self.learner.failure()


def _same(told: Any, true: Any) -> bool:
    if told.dynamics.is_layered:
        return told.same_as(true)
    return told.rows.same_as(true.rows) and np.array_equal(told.initial, true.initial)


def _check_takes_costs(agent: Any) -> None:
    try:
        inspect.signature(agent.update).bind(*range(4))
    except TypeError:
        raise ValueError(
            f"the environment shows its noisy costs, so {type(agent).__name__} needs "
            "update(states, actions, losses, costs)"
        ) from None


@kernel
def _play(match: EpisodicMatch, report: Report, stop: int) -> int:
    core, simulator, history = match.core, match.simulator, match.simulator.history
    while core.episodes < stop:
        status = core.prepare()
        if status != READY:
            return status
        if set_means(simulator, core.policy) or core.policy_version != match.evaluated_version:
            if core.is_x_exact and not match.check_steps:
                simulator.episode_cost = cost_of_occupancy(core.x, simulator.cost)
            else:
                simulator.episode_cost = simulator.stage.expected(core.policy, simulator.cost)
            measure_budgets(simulator, core.policy)
            match.evaluated_version = core.policy_version
        roll_out(simulator, core.policy)
        steps = history.steps
        states, actions, losses = history.states[:steps], history.actions[:steps], history.losses[:steps]
        if match.check_steps and first_impossible_step(match.believed, states, actions) >= 0:
            raise ValueError("the environment made a transition that the learner's model gives probability 0")
        for step in range(steps):
            if not np.isfinite(losses[step]):
                raise ValueError("the environment drew a loss that is not finite")
            if len(report.losses):
                row = core.episodes - report.start
                report.states[row, step], report.actions[row, step] = states[step], actions[step]
                report.losses[row, step] = losses[step]
        if len(report.iterates):
            logged = core.x if match.has_iterates else core.policy
            for pair in range(logged.size):
                report.iterates[core.episodes - report.start, pair] = logged.flat[pair]
        if core.all_losses.size:
            draw_all_losses(simulator, core.all_losses)
        if core.seen_costs.size:
            draw_costs(simulator, core.seen_costs)
        if len(match.total):
            match.total[0], losses = losses.sum(), match.total
        core.observe(states, actions, losses)
        core.episodes += 1
        close_episode(simulator)
        if is_due(report, core.episodes):
            report.violation[report.noted] = simulator.violation
            note(report, *regrets(simulator))
    return READY
