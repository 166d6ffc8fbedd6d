"""The benchmark's results as a table, a CSV file and plots."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from occupancy.benchmarking.measure import Sample
from occupancy.files import FilePath, write_csv
from occupancy.plots.legends import add_legend
from occupancy.plots.style import line_style, new_figure, save

TOLERANCES = {"1e-3": 1e-3, "1e-6": 1e-6, "1e-9": 1e-9}


@dataclass(frozen=True)
class Row:
    """One solver on one family, cold or warm. `first_call_seconds` is a few tiny solves in a new process."""

    solver: str
    family: str
    mode: str
    pairs: int
    samples: list[Sample]
    first_call_seconds: float
    peak_mib: float

    def summary(self) -> dict[str, Any]:
        """The row's figures. `false_solved` is the share that the solver called solved and that miss 1e-3."""
        seconds, setup, errors = np.array([sample[:3] for sample in self.samples]).T
        claimed = np.array([not sample.failure for sample in self.samples])
        low, median, high = np.quantile(seconds, (0.25, 0.5, 0.75)).tolist()
        return {
            **{name: getattr(self, name) for name in ("solver", "family", "mode", "pairs")},
            "solves": len(seconds),
            "seconds": median,
            "seconds_q25": low,
            "seconds_q75": high,
            "setup_seconds": float(np.median(setup)),
            "first_call_seconds": self.first_call_seconds,
            "peak_mib": self.peak_mib,
            "median_error": float(np.sort(errors)[len(errors) // 2]),
            "worst_error": float(errors.max()),
            **{f"within_{name}": float(np.mean(errors <= tol)) for name, tol in TOLERANCES.items()},
            "false_solved": float(np.mean(claimed & (errors > 1e-3))),
            "failed": float(np.mean(~claimed)),
            "failure": next((sample.failure for sample in self.samples if sample.failure), ""),
        }


@dataclass(frozen=True)
class BenchmarkResult:
    """Print it for a table. `records` suits `pandas.DataFrame`."""

    rows: list[Row]

    @property
    def records(self) -> list[dict[str, Any]]:
        """Each row's summary, grouped by family and mode."""
        order = list(dict.fromkeys((row.family, row.mode) for row in self.rows))
        return [row.summary() for row in sorted(self.rows, key=lambda row: order.index((row.family, row.mode)))]

    def __str__(self) -> str:
        head = ["family", "mode", "solver", "ms", "quartiles", "set-up ms", "first s", "MiB", "error"]
        lines = [[*head, *TOLERANCES, "false", ""], *map(_cells, self.records)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def to_csv(self, path: FilePath) -> None:
        """Write `records` as a table."""
        write_csv(path, self.records)

    def plot(self, path: FilePath | None = None) -> Any:
        """Time against size, and a performance profile at each tolerance. Returns the figure."""
        rows = [row for row in self.rows if row.family != "upper-occupancy"] or self.rows
        solvers, figure = list(dict.fromkeys(row.solver for row in rows)), new_figure(10, 7)
        panels = figure.subplot_mosaic([["cold"] * 3 + ["warm"] * 3, [name for name in TOLERANCES for _ in range(2)]])
        lines = []
        for index, solver in enumerate(solvers):
            style = line_style(index)
            for mode in ("cold", "warm"):
                own = [row for row in rows if (row.solver, row.mode) == (solver, mode)]
                own.sort(key=lambda row: row.pairs)
                points = [(row.pairs, row.summary()["seconds"]) for row in own if row.summary()["failed"] < 1]
                # Only families that differ in size alone lie on a curve.
                joined = {} if all(row.family[0].isdigit() for row in own) else {"linestyle": ""}
                panels[mode].plot(*np.reshape(points, (-1, 2)).T, marker="o", **style | joined)
                panels[mode].set(xscale="log", yscale="log", title=mode)
                panels[mode].set(xlabel="state-action pairs", ylabel="seconds a solve")
                panels[mode].tick_params("x", which="minor", labelbottom=False)
            for name, tol in TOLERANCES.items():
                ratios = _slowdowns(rows, solver, tol)
                grid = np.geomspace(1, 1e4, 200)
                (line,) = panels[name].plot(grid, (ratios[:, None] <= grid).mean(axis=0), **style)
                panels[name].set(xscale="log", ylim=(-0.03, 1.03), title=f"certified to {name}")
                panels[name].set(xlabel="time over the fastest solver's", ylabel="share of problems")
            lines.append(line)
        add_legend(figure, lines, solvers, columns=7)
        return save(figure, path)


def _cells(row: dict[str, Any]) -> list[str]:
    """A summary as it is printed."""
    names = ("seconds", "seconds_q25", "seconds_q75", "setup_seconds")
    median, low, high, setup = (f"{1e3 * row[name]:.3g}" for name in names)
    costs = [median, f"{low}-{high}", setup, f"{row['first_call_seconds']:.1f}", f"{row['peak_mib']:.0f}"]
    shares = [f"{row[name]:.0%}" for name in (*(f"within_{name}" for name in TOLERANCES), "false_solved")]
    failure = f"{row['failed']:.0%} failed: {' '.join(row['failure'].split())[:60]}" if row["failure"] else ""
    return [row["family"], row["mode"], row["solver"], *costs, f"{row['median_error']:.0e}", *shares, failure]


def _slowdowns(rows: list[Row], solver: str, tol: float) -> Any:
    """A solver's time over the best solver's on each problem that it attempted; inf where it missed `tol`."""
    best: dict[tuple[str, str, int], float] = {}
    own = {}
    for row in rows:
        for index, sample in enumerate(row.samples):
            key, seconds = (row.family, row.mode, index), sample.seconds if sample.error <= tol else np.inf
            best[key] = min(best.get(key, np.inf), seconds)
            if row.solver == solver:
                own[key] = seconds
    return np.array([seconds / best[key] if seconds < np.inf else np.inf for key, seconds in own.items()])
