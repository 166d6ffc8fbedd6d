"""The compiled loop that plays an episodic learner against a simulator."""

import numpy as np

from occupancy.algorithms.episodic import EpisodicCore, EpisodicLearner, first_impossible_step
from occupancy.environments.simulator import Simulator, close_episode, cost_of_occupancy, regrets, roll_out, set_means
from occupancy.jit import Struct, Table, inline, kernel
from occupancy.mdp.dynamics import Dynamics, walk_policy
from occupancy.mdp.layered import LayeredMDP
from occupancy.running.report import Report, is_due, note
from occupancy.status import FAILED, READY


class EpisodicMatch(Struct):
    """A learner, a simulator, and how the learner's model relates to the true one."""

    core: EpisodicCore
    simulator: Simulator
    check_steps: bool  # the learner was told a model, `believed`, that is not the true one
    believed: Dynamics
    evaluated_version: int
    has_iterates: bool

    def __init__(self, learner: EpisodicLearner, mdp: LayeredMDP, simulator: Simulator) -> None:
        self.learner, self.core, self.simulator = learner, learner.core, simulator
        told = learner.known_model
        self.believed = (told or mdp).dynamics
        self.check_steps = told is not None and not told.same_as(mdp)
        self.evaluated_version, self.has_iterates = -1, learner.has_iterates

    def play(self, report: Report, stop: int) -> None:
        """Play until the learner has seen `stop` episodes."""
        while (status := _play(self, report, stop)) != READY:
            if status == FAILED:
                raise self.learner.failure()


@inline
def _draw_all_losses(simulator: Simulator, table: Table) -> None:
    """The trajectory's losses, and one drawn for every other pair."""
    history = simulator.history
    for pair in range(table.size):
        table.flat[pair] = simulator.noise.around(simulator.stream, simulator.mean.flat[pair])
    for step in range(len(history.losses)):
        table[history.states[step], history.actions[step]] = history.losses[step]


@kernel
def _play(match: EpisodicMatch, report: Report, stop: int) -> int:
    core, simulator, history = match.core, match.simulator, match.simulator.history
    while core.episodes < stop:
        status = core.prepare()
        if status != READY:
            return status
        means_changed = set_means(simulator, core.policy)
        if core.is_x_exact and not match.check_steps:
            simulator.episode_cost = cost_of_occupancy(core.x, simulator.cost)
        elif means_changed or core.policy_version != match.evaluated_version:
            simulator.episode_cost = walk_policy(simulator.dynamics, core.policy, simulator.cost, simulator.walk)
            match.evaluated_version = core.policy_version
        roll_out(simulator, core.policy)
        if match.check_steps and first_impossible_step(match.believed, history.states, history.actions) >= 0:
            raise ValueError("the environment made a transition that the learner's model gives probability 0")
        for step in range(len(history.losses)):
            if not np.isfinite(history.losses[step]):
                raise ValueError("the environment drew a loss that is not finite")
            if len(report.losses):
                row = core.episodes - report.start
                report.states[row, step], report.actions[row, step] = (history.states[step], history.actions[step])
                report.losses[row, step] = history.losses[step]
        if len(report.iterates):
            logged = core.x if match.has_iterates else core.policy
            for pair in range(logged.size):
                report.iterates[core.episodes - report.start, pair] = logged.flat[pair]
        if core.all_losses.size:
            _draw_all_losses(simulator, core.all_losses)
        core.observe(history.states, history.actions, history.losses)
        core.episodes += 1
        close_episode(simulator)
        if is_due(report, core.episodes):
            report.violation[report.noted] = simulator.violation
            note(report, *regrets(simulator))
    return READY
