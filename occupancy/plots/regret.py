"""Regret over time."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from occupancy.errors import flag, one_of, real
from occupancy.files import FilePath
from occupancy.jit import Vector
from occupancy.plots.legends import PLACES, add_legend
from occupancy.plots.style import format_of, given_axes, line_style, marker_style, new_figure, save
from occupancy.storage.result import Result

AVERAGES, SCALES = ("median", "mean"), ("both", "linear", "log")
_OPACITIES = (0.2, 0.08)
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
# In inches. A figure narrower than a page's text has one panel of regret, and one lower than this has small type.
_PAGE_WIDTH, _ROOMY_HEIGHT = 5.0, 3.5
_SMALL_TYPE = {"font.size": 8, "xtick.labelsize": 7, "ytick.labelsize": 7, "figure.titlesize": 8, "axes.labelpad": 2}
_THIN_LINES = {"lines.linewidth": 1, "lines.markersize": 3, "lines.markeredgewidth": 0.6, "axes.linewidth": 0.6}


class _Curve(NamedTuple):
    """One learner's seeds, summarised. The bands are (lower, upper), the inner one first."""

    times: Any
    centre: Vector
    bands: list[tuple[Vector, Vector]]
    uniform: Vector


def plot_regret(
    results: Result | Sequence[Result] | Mapping[str, Sequence[Result]],
    path: FilePath | None = None,
    title: str = "",
    *,
    ax: Any = None,
    scale: str | None = None,
    average: str = "median",
    violation: bool | None = None,
    slopes: Sequence[float] = (),
    size: tuple[float, float] | None = None,
    legend: str | bool | None = True,
) -> Any:
    """Regret against time. Returns the Matplotlib figure, and saves it if given a path.

    `results` is one `Result`, a list of them, or a dict from labels to lists.
    Runs with the same label, or under the same key, are seeds of one line. With `average="median"` it has a band
    over the middle half, and a fainter one out to the extremes, where a seed that locked in shows. With "mean" it
    has one of a standard error each way. `scale` is "linear", "log", or "both", side by side. `ax` is
    your own axes to draw in, one or a pair; otherwise the figure has `size` in inches. Each of `slopes` adds a
    line that grows as that power of time. Under budgets a last panel shows their cumulative `violation`, unless
    that is False; in your own axes it needs True, and one more of them. `legend` is "below", "above",
    "right", "inside", a place such as "upper left", or False for none. The default `scale` is "both" from a width of
    5 inches, and else "linear".
    """
    import matplotlib

    groups, average = _grouped(results), one_of("average", average, AVERAGES)
    powers = [real("each slope", power, least=0, most=2) for power in np.ravel(slopes).tolist()]
    if path is not None:
        format_of(path)
    if len(units := {run.unit for runs in groups.values() for run in runs}) > 1:
        raise ValueError("some runs count episodes and others steps; plot them apart")
    if len(comparators := {run.comparator for runs in groups.values() for run in runs}) > 1:
        raise ValueError("some runs have the static comparator and others the dynamic one; plot them apart")
    if legend is True:
        legend = "below" if ax is None else "upper left"
    place = one_of("legend", legend or "none", PLACES)
    if size is not None and np.shape(size) != (2,):
        raise ValueError(f"size must be a width and a height in inches, not {size!r}")
    inches = None if size is None else [real("each side of size", side, above=0, most=100) for side in size]
    is_small = ax is None and inches is not None and (inches[0] < _PAGE_WIDTH or inches[1] < _ROOMY_HEIGHT)
    has_budgets = all(run.violation is not None for runs in groups.values() for run in runs)
    violation = has_budgets and ax is None if violation is None else flag("violation", violation)
    if violation and not has_budgets:
        raise ValueError("only runs in an environment with budgets have a violation")
    curves = {label: _summarised(label, runs, average, "regret") for label, runs in groups.items()}
    baseline = max(curves, key=lambda label: curves[label].times[-1])
    style: Any = _SMALL_TYPE | _THIN_LINES if is_small else {"lines.markersize": 4}
    with matplotlib.rc_context(style):
        figure, panels = _panels(ax, scale, inches, len(groups), violation)
        if violation:
            axes, _ = panels.pop()
            _draw(axes, [_summarised(label, runs, average, "violation") for label, runs in groups.items()], None, False)
            axes.set(xlabel=f"{min(units)}s", ylabel="violation" if is_small else "cumulative violation")
        for axes, is_log in panels:
            lines = _draw(axes, list(curves.values()), curves[baseline], is_log)
            axes.set(xlabel=f"{min(units)}s", ylabel=f"{min(comparators)} {'' if is_small else 'pseudo-'}regret")
            if is_log or len(panels) == 1:
                _draw_slopes(axes, list(curves.values()), powers, is_log)
        # An adaptive adversary shows each learner other losses, so the uniform policy's regret differs too.
        is_shared = all(np.isclose(curve.uniform[-1], curves[baseline].uniform[-1]) for curve in curves.values())
        labels = [*groups, "uniform policy" if is_shared else f"uniform policy, on the losses of {baseline}"]
        patches, band_labels = _band_keys(average, sorted({len(runs) for runs in groups.values()}))
        if title:
            (figure.suptitle if ax is None else panels[0][0].set_title)(title, parse_math=False)
        owner = figure if ax is None else panels[0][0]
        add_legend(owner, lines + patches, labels[: len(lines)] + band_labels, place=place)
    return save(figure, path)


def _grouped(results: Any) -> dict[str, list[Result]]:
    def listed(runs: Any) -> list[Result]:
        runs = list(runs) if hasattr(runs, "__iter__") else [runs]
        for run in (run for run in runs if not isinstance(run, Result)):
            raise ValueError(f"expected the results of runs, not a {type(run).__name__}")
        if not runs:
            raise ValueError("there are no results to plot")
        return runs

    if isinstance(results, Mapping) and results:
        return {str(label): listed(runs) for label, runs in results.items()}
    groups: dict[str, list[Result]] = {}
    for result in listed(results):
        groups.setdefault(result.label, []).append(result)
    return groups


def _summarised(label: str, runs: list[Result], average: str, quantity: str) -> _Curve:
    if any(not np.array_equal(run.times, runs[0].times) for run in runs):
        raise ValueError(f"the runs of {label} report regret at different times")
    regrets, middle = np.array([getattr(run, quantity) for run in runs]), np.mean if average == "mean" else np.median
    centre, bands = middle(regrets, axis=0), []
    if len(runs) > 1 and average == "mean":
        error = regrets.std(axis=0, ddof=1) / np.sqrt(len(runs))
        bands = [(centre - error, centre + error)]
    elif len(runs) > 1:
        lowest, low, high, highest = np.quantile(regrets, (0, 0.25, 0.75, 1), axis=0)
        bands = [(low, high), (lowest, highest)]
    return _Curve(runs[0].times, centre, bands, middle([run.uniform_regret for run in runs], axis=0))


def _panels(ax: Any, scale: str | None, size: Any, n_lines: int, violation: bool) -> tuple[Any, list[tuple[Any, bool]]]:
    """The figure, and each of its panels with whether that is logarithmic."""
    panels = [] if ax is None else given_axes(ax, 2 + violation)
    has_room = len(panels) != 1 + violation if panels else size is None or size[0] >= _PAGE_WIDTH
    scale = one_of("scale", ("both" if has_room else "linear") if scale is None else scale, SCALES)
    kinds = ([False, True] if scale == "both" else [scale == "log"]) + [False] * violation
    if panels:
        if len(panels) != len(kinds):
            raise ValueError(f"scale={scale!r} draws {len(kinds)} panels, but ax holds {len(panels)}")
        return panels[0].figure.figure, list(zip(panels, kinds, strict=True))
    figure = new_figure(*size or (5 * len(kinds), 3.8 + 0.22 * (n_lines + 3) / len(kinds)))
    return figure, list(zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True))


def _draw(axes: Any, curves: list[_Curve], baseline: _Curve | None, is_log: bool) -> list[Any]:
    """Returns the lines, the uniform policy's last."""
    lines = []
    for index, curve in enumerate(curves):
        style = line_style(index) | (marker_style(index, len(curves)) if len(curves) > 1 else {})
        lines += axes.plot(curve.times, curve.centre, **style)
        for band, opacity in zip(curve.bands, _OPACITIES, strict=False):
            axes.fill_between(curve.times, *band, color=style["color"], alpha=opacity, linewidth=0)
    if baseline is not None and np.isfinite(baseline.uniform).any():  # it may never reach a goal
        lines += axes.plot(baseline.times, baseline.uniform, color="0.5", linestyle=":")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    drawn = np.concatenate([np.append(curve.centre, curve.bands) for curve in curves])
    if is_log and baseline is not None:
        axes.set_xscale("log")
        if (top := 2 * baseline.uniform.max(initial=drawn.max(), where=np.isfinite(baseline.uniform))) > 0:
            axes.set_yscale("log")
            axes.set_ylim(max(axes.get_ylim()[0], top * 1e-7), top)
    else:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(_short)
        if drawn.max() > 0:  # the uniform policy's line would flatten all the others
            axes.set_ylim(1.05 * min(0.0, drawn.min()), 1.1 * drawn.max())
    return lines


def _short(value: float, _: int) -> str:
    """A tick's label, such as 20k. A common factor such as 1e4 would take a line of its own."""
    unit, letter = next(((unit, letter) for unit, letter in _PREFIXES if abs(value) >= unit), (1, ""))
    return f"{value / unit:g}{letter}".replace("-", "\N{MINUS SIGN}")


def _draw_slopes(axes: Any, curves: list[_Curve], powers: list[float], is_log: bool) -> None:
    """They lie under the lowest line's end, where there is room."""
    ends = [curve for curve in curves if curve.centre[-1] > 0]
    if not ends:
        return
    lowest = min(ends, key=lambda curve: curve.centre[-1])
    last = float(lowest.times[-1])
    times = np.geomspace(max(last / 10, lowest.times[0]), last, 2) if is_log else np.linspace(0, last, 200)
    for rank, power in enumerate(sorted(powers)):
        if is_log:
            start = max(np.interp(times[0], lowest.times, lowest.centre), lowest.centre[-1] / 10)
            values = start / 6 * (times / times[0]) ** power
        else:
            values = lowest.centre[-1] / (1.5 + rank) * (times / last) ** power
        axes.plot(times, values, color="0.25", linewidth=0.7)
        fraction = Fraction(power).limit_denominator(12)
        words = "$t$" if power == 1 else f"$t^{{{fraction if abs(fraction - power) < 1e-9 else f'{power:.3g}'}}}$"
        axes.annotate(words, (last, values[-1]), (2, 0), textcoords="offset points", va="center", color="0.25")


def _band_keys(average: str, counts: list[int]) -> tuple[list[Any], list[str]]:
    from matplotlib.patches import Patch

    seeds = f"{counts[0]} seeds" if len(counts) == 1 else f"{counts[0]} to {counts[-1]} seeds"
    keys = {"mean": [f"mean ± standard error, {seeds}"], "median": ["median and middle half", f"range of {seeds}"]}
    words = keys[average] if counts[-1] > 1 else []
    return [Patch(color="0.2", alpha=opacity, linewidth=0) for opacity in _OPACITIES[: len(words)]], words
