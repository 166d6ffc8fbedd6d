"""The compiled loop that plays a learner without episodes against a simulator."""

import numpy as np

from occupancy.algorithms.continuing import ContinuingCore, ContinuingLearner
from occupancy.environments.step_simulator import StepSimulator, close_step, draw_step
from occupancy.jit import Const, Mask, kernel
from occupancy.running.report import Report, is_due, note
from occupancy.status import FAILED, READY


class ContinuingMatch:
    """A learner and a simulator."""

    def __init__(self, learner: ContinuingLearner, simulator: StepSimulator) -> None:
        self.learner, self.simulator = learner, simulator

    def play(self, report: Report, stop: int) -> None:
        """Play until the learner has seen `stop` steps."""
        learner, simulator = self.learner, self.simulator
        while (status := _play(learner.core, simulator, learner.layout.available, report, stop)) != FAILED:
            if learner.steps == stop:
                return
            if status == READY:
                simulator.enter_stage()
        raise learner.failure()


@kernel
def _play(core: ContinuingCore, simulator: StepSimulator, available: Const[Mask], report: Report, stop: int) -> int:
    while core.steps < stop and simulator.rounds < simulator.stage_end:
        state = simulator.state
        action = core.act(state)
        if action < 0:
            return action
        if action >= available.shape[1] or not available[state, action]:
            raise ValueError("the learner chose an action that is not available")
        loss, successor = draw_step(simulator, action)
        if not np.isfinite(loss):
            raise ValueError("the environment drew a loss that is not finite")
        core.observe(state, action, loss, successor)
        if len(report.losses):
            row = core.steps - report.start
            report.states[row, 0], report.actions[row, 0], report.losses[row, 0] = state, action, loss
        core.steps += 1
        close_step(simulator, action, successor)
        if is_due(report, core.steps):
            uniform = simulator.uniform_paid + (simulator.rounds - simulator.stage_start) * simulator.uniform_excess
            note(report, simulator.paid + simulator.paid_error, uniform)
    return READY
