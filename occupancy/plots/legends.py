"""Legends that leave room for the axes."""

import logging
import textwrap
from typing import Any

_OUTSIDE = {"below": "outside lower center", "above": "outside upper center", "right": "outside right center"}
_BESIDE_AXES = {"below": ("upper center", (0.5, -0.2)), "above": ("lower center", (0.5, 1.08))}
_BESIDE_AXES |= {"right": ("center left", (1, 0.5))}
PLACES = (*_OUTSIDE, "inside", "upper left", "upper right", "lower left", "lower right", "none")
_TIGHT = {"handlelength": 2.6, "handletextpad": 0.4, "columnspacing": 0.8, "labelspacing": 0.2, "borderpad": 0}
# A legend's type shrinks until it takes this share of the figure, but not below the size that journals accept.
_SHARE, _LEAST_POINTS = 0.36, 6


def add_legend(owner: Any, lines: list[Any], labels: list[str], columns: int = 4, place: str = "below") -> None:
    """A legend at one of PLACES, for a figure or for axes. Its labels stay plain text whatever they hold.

    Outside a figure's axes, it has up to `columns`, and the layout that takes the least room.
    """
    import matplotlib

    def drawn(owner: Any, letters: int | None, **options: Any) -> Any:
        legend = owner.legend(lines, ["label"] * len(lines), frameon=False, borderaxespad=0.3, **_TIGHT, **options)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=textwrap.fill(label, letters, break_on_hyphens=False) if letters else label, parse_math=False)
        return legend

    is_figure, largest = hasattr(owner, "savefig"), 0.85 * matplotlib.rcParams["font.size"]
    if place == "none":
        return
    if place not in _OUTSIDE or not is_figure:
        where, anchor = _BESIDE_AXES.get(place, ("best" if place == "inside" else place, None))
        points = max(0.9 * largest, min(largest, _LEAST_POINTS))
        legend = drawn(owner.axes[0] if is_figure else owner, None, loc=where, bbox_to_anchor=anchor, fontsize=points)
        legend.set_in_layout(anchor is not None)
        return

    def share(layout: tuple[int | None, int, float]) -> float:
        """Of the figure, across the legend's side. It is over 1 if the legend sticks out along that side."""
        box = (legend := drawn(owner, layout[0], ncols=layout[1], fontsize=layout[2])).get_window_extent()
        legend.remove()
        along, across = (box.size / owner.bbox.size)[:: -1 if place == "right" else 1]
        return across if along <= 0.98 else 1 + along

    for points in (largest, (largest + _LEAST_POINTS) / 2, min(largest, _LEAST_POINTS)):
        # About two letters of a label fit in a font's size, and a key takes the room of seven.
        letters = 2 * 72 * owner.get_figwidth() / points * (_SHARE if place == "right" else 0.95)
        counts = range(1, 2 if place == "right" else columns + 1)
        layouts: list[Any] = [(None, count, points) for count in counts]
        wrapped = [(max(int(letters / count) - 7, 12), count, points) for count in counts[:2]]
        if (least := share(best := min(layouts, key=share))) > _SHARE:
            least = share(best := min([best, *wrapped], key=share))
        if least <= _SHARE:
            break
    if least > 1.5 * _SHARE:
        logging.getLogger("occupancy").warning("The legend crowds the figure; shorten its labels, or leave it out.")
    drawn(owner, best[0], ncols=best[1], fontsize=best[2], loc=_OUTSIDE[place])
