"""Steps drawn from stationary environments, and their regret against the optimal gain."""

import bisect
from collections.abc import Sequence
from typing import Any

from occupancy.environments.noise import Noise
from occupancy.environments.outcomes import NO_OUTCOMES, Outcomes, draw_outcome
from occupancy.environments.regimes import FOREVER
from occupancy.errors import whole
from occupancy.jit import Const, Indices, Links, Struct, Table, Vector, inline, kernel
from occupancy.jit.exact import two_sum
from occupancy.jit.stream import Stream, pick, restart

_STATE = ("state", "start", "rounds", "stage_start", "paid", "paid_error", "uniform_paid", "uniform_excess")


class StepSimulator(Struct):
    """Plays single steps from `state`, and sums the mean losses' excess over the optimal gain.

    Where the gain depends on the state, it is that of the state in which the run, or its present stage, began.
    """

    row_start: Indices
    successor: Links
    probability: Vector
    outcomes: Outcomes
    mean: Table
    noise: Noise
    gain: float
    uniform_excess: float
    stream: Stream
    state: int
    origin: int  # the state in which this stage began
    start: int  # the learner's count when the accounts were opened
    rounds: int
    stage_start: int
    stage_end: int
    paid: float
    paid_error: float
    uniform_paid: float  # before this stage

    def __init__(self, environments: Sequence[Any], changes: Sequence[int], seed: int) -> None:
        for env in environments:
            env._require_plain("a run without episodes")
        self.environments, self.changes = [env.continuing for env in environments], changes
        self.layout, self.stream = environments[0].mdp.layout, Stream(seed)
        self.state = self.origin = _first_state(self.stream, self.layout.initial)
        self.enter_stage()

    def enter_stage(self) -> None:
        """Load the environment that the coming step belongs to."""
        ends = [0, *self.changes, FOREVER]
        stage = bisect.bisect_right(self.changes, self.rounds)
        if ends[stage] != self.stage_start:
            self.uniform_paid += (self.rounds - self.stage_start) * self.uniform_excess
            self.origin = self.state
        self.stage_start, self.stage_end, env = ends[stage], ends[stage + 1], self.environments[stage]
        self.row_start, self.successor, self.probability = env.mdp.rows
        self.outcomes = env.outcomes or NO_OUTCOMES
        self.mean, self.noise = env.mean_loss, env.noise or Noise()
        self.gain, uniform_gain = (gains[self.origin] for gains in env.state_gains)
        self.uniform_excess = uniform_gain - self.gain

    def step(self, action: int) -> tuple[float, int]:
        """Take `action` in `state`. Returns the loss and the next state."""
        action = whole("action", action, least=0, most=self.layout.n_actions - 1)
        if not self.layout.available[self.state, action]:
            raise ValueError(f"action {action} is not available in state {self.state}")
        if self.rounds == self.stage_end:
            self.enter_stage()
        return _step(self, action)

    def progress(self) -> dict[str, Any]:
        """All that depends on the steps played so far."""
        return {name: getattr(self, name) for name in (*_STATE, "origin")}

    def resume(self, progress: dict[str, Any]) -> None:
        """Carry on from the `progress` of another simulator of the same environment."""
        # Format version 1 has no origin, as it knew only models in which all states have the same gain.
        self.restore({name: progress[name] for name in _STATE} | {"origin": progress.get("origin", 0)})
        for name in ("state", "origin"):
            whole(name, getattr(self, name), least=0, most=self.layout.n_states - 1)
        self.enter_stage()

    @property
    def regret(self) -> float:
        """The sum of the mean losses so far, less the optimal gain for each step."""
        return self.paid + self.paid_error


@kernel
def _first_state(stream: Stream, initial: Const[Vector]) -> int:
    restart(stream, -1)
    return pick(stream, initial)


@inline
def draw_step(simulator: StepSimulator, action: int) -> tuple[float, int]:
    """The loss and the next state, with the simulator left as it is."""
    row = simulator.state * simulator.mean.shape[1] + action
    restart(simulator.stream, simulator.start + simulator.rounds)
    if len(simulator.outcomes.start):
        loss, successor = draw_outcome(simulator.outcomes, simulator.stream, 0, row)
        return simulator.noise.around(simulator.stream, loss), successor
    begin, end = simulator.row_start[row], simulator.row_start[row + 1]
    entry = begin + pick(simulator.stream, simulator.probability[begin:end])
    return simulator.noise.around(simulator.stream, simulator.mean[simulator.state, action]), simulator.successor[entry]


@inline
def close_step(simulator: StepSimulator, action: int, successor: int) -> None:
    """Enter the step in the accounts, and move."""
    simulator.paid, error = two_sum(simulator.paid, simulator.mean[simulator.state, action] - simulator.gain)
    simulator.paid_error += error
    simulator.state = successor
    simulator.rounds += 1


@kernel
def _step(simulator: StepSimulator, action: int) -> tuple[float, int]:
    loss, successor = draw_step(simulator, action)
    close_step(simulator, action, successor)
    return loss, successor
