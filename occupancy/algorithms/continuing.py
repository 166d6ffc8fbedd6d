"""What all average-reward learners share: a compiled core, and the Python methods that step it."""

from occupancy.algorithms.learner import Learner
from occupancy.errors import SolverError, real, whole
from occupancy.jit import Struct, virtual
from occupancy.mdp.layout import Layout
from occupancy.status import FAILED


class ContinuingCore(Struct):
    """A learner without episodes, as the compiled loop sees it."""

    steps: int

    @virtual
    def act(self, state: int) -> int:
        """The action to take, or FAILED, or PAUSED if it needs another call."""
        raise NotImplementedError

    @virtual
    def observe(self, state: int, action: int, loss: float, successor: int) -> None:
        """Learn from one valid step."""
        raise NotImplementedError


class ContinuingLearner(Learner):
    """A learner that is never reset. Step it with `act` and `update`, or pass it to `run` with `steps=`."""

    core: ContinuingCore
    layout: Layout

    @property
    def steps(self) -> int:
        """How many steps it has learned from."""
        return self.core.steps

    def act(self, state: int) -> int:
        """The action to take in `state`."""
        self._check_idle()  # acting may end an epoch
        return self._choose(self._state("state", state))

    def _choose(self, state: int) -> int:
        while (action := self.core.act(state)) < 0:
            if action == FAILED:
                raise self.failure()
        return action

    def update(self, state: int, action: int, loss: float, successor: int) -> None:
        """Learn from one step. Bad input raises ValueError and leaves the learner as it was."""
        state, successor = self._state("state", state), self._state("successor", successor)
        action, loss = whole("action", action, least=0, most=self.layout.n_actions - 1), real("loss", loss)
        if not self.layout.available[state, action]:
            raise ValueError(f"action {action} is not available in state {state}")
        self.act(state)
        self.core.observe(state, action, loss, successor)
        self.core.steps += 1

    def failure(self) -> SolverError:
        """The error to raise when the core cannot choose an action."""
        return SolverError(f"{self.name} could not choose an action at step {self.steps + 1}")

    def _state(self, name: str, state: int) -> int:
        return whole(name, state, least=0, most=self.layout.n_states - 1)
