"""The results of a sweep, as tables and pictures."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Any

from occupancy.errors import one_of
from occupancy.files import FilePath
from occupancy.plots.regret import plot_regret
from occupancy.plots.style import FORMATS
from occupancy.storage.result import Result, curves_of
from occupancy.sweeps.tables import table


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """`results` has the finished runs by environment and then by learner, and `failures` a line for each other run."""

    results: dict[str, dict[str, list[Result]]]
    failures: list[str]

    def to_pandas(self) -> Any:
        """A long table with one row for each run and reported time."""
        import pandas as pd

        frames = []
        for environment, learners in self.results.items():
            for learner, run in ((learner, run) for learner, runs in learners.items() for run in runs):
                about = {name: getattr(run, name) for name in ("preset", "seed", "unit", "comparator")}
                curves = {"time": run.times} | curves_of(run)
                frames.append(pd.DataFrame({"environment": environment, "learner": learner} | about | curves))
        return pd.concat(frames, ignore_index=True)

    def table(self, format: str = "markdown", average: str = "median") -> str:
        """The final regret, and any violation, of each learner in each environment, as text.

        `format` is "markdown", "latex" or "csv". With `average="median"` an entry is the median over the seeds and its
        quartiles, and with "mean" it is the mean and its standard error.
        """
        return table(self.results, format, average)

    def plot(self, folder: FilePath, format: str = "png", *, titled: bool = True, **options: Any) -> list[Path]:
        """Draw each environment's regret into `folder`, and return the files.

        `format` is "png", "pdf" or "svg". If `titled`, each picture bears its environment's label. `options` are
        `plot_regret`'s.
        """
        one_of("picture format", format, FORMATS)
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = []
        for label, learners in self.results.items():
            stem = re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-")[:80]
            if stem != label.lower() or len(stem) < 5:  # keeps apart the labels that differ only in what was dropped
                stem = f"{stem}-{hashlib.sha256(label.encode()).hexdigest()[:6]}".lstrip("-")
            paths.append(Path(folder) / f"{stem}.{format}")
            plot_regret(learners, paths[-1], label if titled else "", **options)
        return paths


def collect(
    listing: list[Any], finished: dict[str, Result], errors: dict[str, str]
) -> tuple[SweepResult, list[dict[str, Any]]]:
    """The runs in the listing's order, and the summary's records."""
    outcome, records = SweepResult({}, []), []
    for entry in listing:
        identity = entry["id"]
        record = {key: entry[key] for key in ("environment", "learner", "seed")} | {"status": "failed", "id": identity}
        if identity in finished:
            result = dataclasses.replace(finished[identity], label=entry["learner"])
            outcome.results.setdefault(entry["environment"], {}).setdefault(entry["learner"], []).append(result)
            record |= {"status": "done", "preset": result.preset, "unit": result.unit, "rounds": int(result.times[-1])}
            record |= {"comparator": result.comparator}
            record |= {name: float(curve[-1]) for name, curve in curves_of(result).items()}
            for prefix, stored in (("environment", "environment"), ("learner", "entry")):
                settings = result.settings[stored].items()
                record |= {
                    f"{prefix}_{key}": value["name"] if isinstance(value, dict) and "name" in value else value
                    for key, value in settings
                }
            record |= result.diagnostics
        else:
            reason = errors.get(identity, "not finished")
            outcome.failures.append(f"{entry['learner']} in {entry['environment']}, seed {entry['seed']}: {reason}")
        records.append(record)
    return outcome, records
