"""What all our pictures share: figures, line styles, legends and saving."""

from pathlib import Path
from typing import Any

from occupancy.errors import one_of
from occupancy.files import FilePath, atomic_write

FORMATS = ("png", "pdf", "svg")
# Okabe and Ito's seven colours and three of Paul Tol's, which stay apart for colour-blind readers.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
)
# Five dashes and eight markers make forty lines differ even in grey. Dots are left for baselines.
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 1.2)), (0, (5, 1.2, 1, 1.2, 1, 1.2)))
_MARKERS = "os^Dv<P>"


def format_of(path: FilePath) -> str:
    """The picture format that a file name asks for."""
    return one_of("picture format", Path(path).suffix.lower().removeprefix("."), FORMATS)


def new_figure(width: float, height: float) -> Any:
    """A figure of this many inches."""
    from occupancy.plots.figure import PaperFigure

    return PaperFigure((width, height), dpi=130, layout="constrained")


def given_axes(ax: Any, most: int) -> list[Any]:
    """The user's axes, one or a sequence of them."""
    from matplotlib.axes import Axes

    panels = list(ax) if hasattr(ax, "__iter__") else [ax]
    if not 1 <= len(panels) <= most or not all(isinstance(each, Axes) for each in panels):
        raise ValueError(f"ax must be a Matplotlib Axes{f', or up to {most} of them' * (most > 1)}, not {ax!r}")
    return panels


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of a plot's index-th line."""
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def marker_style(index: int, count: int) -> dict[str, Any]:
    """A few markers along the index-th of `count` lines, each line's at other places."""
    every = (0.2 * (index + 0.5) / count, 0.2)
    return {"marker": _MARKERS[index % len(_MARKERS)], "markevery": every, "markerfacecolor": "white"}


def save(figure: Any, path: FilePath | None) -> Any:
    """Write `figure` to `path`, if there is one, and return it."""
    from occupancy.plots.figure import embedding_fonts

    if path is not None:
        with atomic_write(path) as file, embedding_fonts():
            figure.savefig(file, format=format_of(path))
    return figure
