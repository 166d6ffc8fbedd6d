"""Pictures of regret, and of a policy or an occupancy over its model. Matplotlib loads on first use."""

from occupancy.plots.legends import PLACES, add_legend
from occupancy.plots.policy import plot_policy
from occupancy.plots.regret import AVERAGES, SCALES, plot_regret
from occupancy.plots.style import FORMATS, format_of, line_style, new_figure, save

__all__ = [
    "AVERAGES",
    "FORMATS",
    "PLACES",
    "SCALES",
    "add_legend",
    "format_of",
    "line_style",
    "new_figure",
    "plot_policy",
    "plot_regret",
    "save",
]
