"""The outcome of one run."""

from dataclasses import dataclass
from typing import Any

from occupancy.jit import Indices, Vector
from occupancy.storage.trace import Trace


@dataclass(frozen=True, eq=False)
class Result:
    """Cumulative pseudo-regret at `times`, beside the uniform policy's on the same means.

    `times` count the learner's episodes (or steps, as `unit` says) from its creation. If it had played
    in this environment before, the regret carries on from there. `settings` hold all the learner's
    constants and the versions that produced the result; a sweep adds the run's description. The `comparator` is
    "static", the best fixed policy in hindsight, or "dynamic", each episode's own best policy.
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
    settings: dict[str, Any]
    trace: Trace | None = None
    violation: Vector | None = None
    comparator: str = "static"

    @property
    def speed(self) -> float:
        """Episodes or steps per second."""
        return float(self.times[-1] - self.start) / self.seconds

    def __repr__(self) -> str:
        regret = "dynamic regret" if self.comparator == "dynamic" else "regret"
        return (
            f"<{self.label}: {regret} {self.regret[-1]:.6g} after {self.times[-1]:,} {self.unit}s, "
            f"uniform policy {self.uniform_regret[-1]:.6g}>"
        )


def curves_of(result: Result) -> dict[str, Vector]:
    """`regret`, `uniform_regret` and, under budgets, `violation`, by name."""
    names = ("regret", "uniform_regret") + ("violation",) * (result.violation is not None)
    return {name: getattr(result, name) for name in names}
