"""The outcome of one run."""

from dataclasses import dataclass
from typing import NamedTuple

from occupancy.jit import Counts, Indices, Table, Vector


class Trajectories(NamedTuple):
    """One row for each episode, one column for each step."""

    states: Counts
    actions: Counts
    losses: Table


@dataclass(frozen=True, eq=False)
class Result:
    """Cumulative pseudo-regret at `times`, beside the uniform policy's on the same means.

    `times` count the learner's episodes (or steps, as `unit` says) from its creation. If it had played
    in this environment before, the regret carries on from there.
    """

    label: str
    preset: str | None
    seed: int
    unit: str
    start: int
    times: Indices
    regret: Vector
    uniform_regret: Vector
    seconds: float
    diagnostics: dict[str, float]
    trajectories: Trajectories | None = None

    @property
    def speed(self) -> float:
        """Episodes or steps per second."""
        return float(self.times[-1] - self.start) / self.seconds

    def __repr__(self) -> str:
        return (
            f"<{self.label}: regret {self.regret[-1]:.6g} after {self.times[-1]:,} {self.unit}s, "
            f"uniform policy {self.uniform_regret[-1]:.6g}>"
        )
