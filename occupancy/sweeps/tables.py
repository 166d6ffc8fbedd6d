"""A sweep's final regrets and violations as a table: a row for each learner, and columns for each environment."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from occupancy.errors import one_of
from occupancy.files import csv_text
from occupancy.plots.regret import AVERAGES
from occupancy.storage.result import Result, curves_of

FORMATS = ("markdown", "latex", "csv")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"} | {c: f"\\{c}" for c in "#$%&_{}"}


class _Column(NamedTuple):
    """The final values of one quantity in one environment, for each learner's seeds."""

    environment: str
    quantity: str
    finals: dict[str, list[float]]


def table(results: Mapping[str, Mapping[str, list[Result]]], format: str, average: str) -> str:
    """The text of `SweepResult.table`."""
    one_of("table format", format, FORMATS)
    one_of("average", average, AVERAGES)
    if not results:
        raise ValueError("no run has finished")
    columns, lengths, records = [], {}, list[dict[str, Any]]()
    for environment, learners in results.items():
        runs = [run for seeds in learners.values() for run in seeds]
        if len({(run.comparator, run.unit, run.times[-1], run.violation is None) for run in runs}) > 1:
            raise ValueError(f"the runs in {environment} differ in their comparator, their length or their budgets")
        first = runs[0]
        lengths[environment] = f"{first.times[-1]:,} {first.unit}s"
        titles = {"regret": f"{first.comparator} regret", "violation": "violation"}
        titles = {name: title for name, title in titles.items() if name in curves_of(first)}
        finals = {name: {key: [getattr(run, name)[-1] for run in learners[key]] for key in learners} for name in titles}
        columns += [_Column(environment, title, finals[name]) for name, title in titles.items()]
        for learner, seeds in learners.items():
            records.append({"environment": environment, "learner": learner, "comparator": first.comparator})
            records[-1] |= {"unit": first.unit, "rounds": int(first.times[-1]), "seeds": len(seeds)}
            for name in titles:
                statistics = _statistics(finals[name][learner], average)
                records[-1] |= {f"{name}_{key}": each for key, each in statistics.items()}
    if format == "csv":
        return csv_text(records)
    most = max(len(values) for column in columns for values in column.finals.values())
    spread = "Mean ± standard error" if average == "mean" else "Median and quartiles"
    ends = set(lengths.values())
    after = ", ".join(ends if len(ends) == 1 else (f"{end} in {name}" for name, end in lengths.items()))
    note = f"{'One seed' if most == 1 else f'{spread} of {most} seeds'}, after {after}."
    rows = {
        learner: [_entry(column.finals.get(learner, []), average, most, format == "latex") for column in columns]
        for learner in dict.fromkeys(learner for column in columns for learner in column.finals)
    }
    return (_latex if format == "latex" else _markdown)(columns, rows, note)


def _statistics(values: list[float], average: str) -> dict[str, float | None]:
    if average == "mean":
        error = float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None
        return {"mean": float(np.mean(values)), "standard_error": error}
    names = ("median", "lower_quartile", "upper_quartile")
    return dict(zip(names, np.quantile(values, (0.5, 0.25, 0.75)).tolist(), strict=True))


def _entry(values: list[float], average: str, most: int, is_latex: bool) -> str:
    """With three digits or more. It gives its number of seeds if some are missing, as those may be the worst."""
    if not values:
        return ""
    centre, *spread = (_number(each, is_latex) for each in _statistics(values, average).values() if each is not None)
    if len(values) > 1:
        centre += f" ± {spread[0]}" if average == "mean" else f" [{spread[0]}, {spread[1]}]"
    centre += f" (n = {len(values)})" * (len(values) < most)
    return centre.replace("±", r"$\pm$") if is_latex else centre


def _number(value: float, is_latex: bool) -> str:
    text = f"{value:,.0f}" if abs(value) >= 99.95 or value == 0 else f"{value:#.3g}"
    if not is_latex:
        return text
    return "$" + re.sub(r"e-0?(\d+)", r" \\cdot 10^{-\1}", text.replace(",", "{,}")) + "$"


def _markdown(columns: list[_Column], rows: dict[str, list[str]], note: str) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_|<>\[\]$~&]", r"\\\g<0>", " ".join(text.split()))

    lines = [["learner", *(plain(f"{column.environment}: {column.quantity}") for column in columns)]]
    lines += [[plain(learner), *entries] for learner, entries in rows.items()]
    first, *widths = (max(map(len, cells)) for cells in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    cells = ([label.ljust(first), *map(str.rjust, entries, widths)] for label, *entries in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells) + f"\n{plain(note)}\n"


def _latex(columns: list[_Column], rows: dict[str, list[str]], note: str) -> str:
    """A tabular that needs no package. The note is a comment, from which to write the caption."""

    def plain(text: str) -> str:
        return re.sub(r"([-`'!?])(?=[-`'])", r"\1{}", " ".join(text.split()).translate(str.maketrans(_LATEX)))

    def line(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    names = [column.environment for column in columns]
    spans = (rf"\multicolumn{{{names.count(name)}}}{{c}}{{{plain(name)}}}" for name in dict.fromkeys(names))
    head = [line("", *spans), line("learner", *(column.quantity for column in columns))]
    body = [line(plain(learner), *entries) for learner, entries in rows.items()]
    opening = [f"% {' '.join(note.split())}", rf"\begin{{tabular}}{{l{'r' * len(columns)}}}"]
    return "\n".join([*opening, r"\hline", *head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
