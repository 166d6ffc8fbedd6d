"""What the compiled loops write down while they run."""

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import TooLargeError, whole
from occupancy.jit import Counts, Indices, Struct, Table, Vector, inline

MAX_RECORDED_STEPS = 100_000_000


class Report(Struct):
    """Regret at the chosen times, and the trajectories if they are wanted."""

    start: int
    noted: int
    times: Indices
    regret: Vector
    uniform_regret: Vector
    states: Counts
    actions: Counts
    losses: Table

    def __init__(self, start: int, count: int, times: ArrayLike | None, recorded_steps: int) -> None:
        """Cover `count` rounds after `start`. Each records `recorded_steps` steps, which may be 0."""
        if count * recorded_steps > MAX_RECORDED_STEPS:
            raise TooLargeError(f"a run can record at most {MAX_RECORDED_STEPS:,} steps")
        end = start + count
        if times is None:
            # Enough for a smooth curve on linear and on logarithmic axes, whatever the length of the run.
            even = start + np.linspace(0, count, 201)
            spread = (
                np.concatenate([even, 10 ** np.arange(0, np.log10(end), 1 / 20)]).round().astype(np.int64)
            )
            chosen = spread[(spread > start) & (spread < end)].tolist()
        else:
            chosen = [
                whole("each time", time, least=start + 1, most=end) for time in np.ravel(times).tolist()
            ]
        self.start, self.times = start, np.array(sorted({*chosen, end}), np.int64)
        self.regret, self.uniform_regret = np.zeros((2, len(self.times)))
        shape = (count if recorded_steps else 0, recorded_steps)
        self.states, self.actions = np.zeros((2, *shape), np.int64)
        self.losses = np.zeros(shape)


@inline
def is_due(report: Report, time: int) -> bool:
    """Whether `time` is the next one to note."""
    return time == report.times[report.noted]


@inline
def note(report: Report, regret: float, uniform_regret: float) -> None:
    """Write down the regrets at the time that is due."""
    report.regret[report.noted], report.uniform_regret[report.noted] = regret, uniform_regret
    report.noted += 1
