"""A policy or an occupancy over its model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import TooLargeError
from occupancy.files import FilePath
from occupancy.mdp.layered import LayeredMDP, layered
from occupancy.plots.style import given_axes, line_style, new_figure, save

_MOST_DRAWN_STATES = 2000


def plot_policy(mdp: LayeredMDP, policy: ArrayLike, path: FilePath | None = None, *, ax: Any = None) -> Any:
    """Draw an (S, A) `policy` over the layered `mdp`, with layers from left to right. An occupancy x will do as well.

    Each reachable state is a pie of its action probabilities, whose area grows with its mass. Each line's
    width is the flow along it. `ax` is your own axes to draw in. Returns the figure, and saves it to any `path`.
    """
    from matplotlib.collections import LineCollection
    from matplotlib.patches import Patch, Wedge

    layout, states = layered(mdp).layout, np.flatnonzero(mdp.reachable)
    if len(states) > _MOST_DRAWN_STATES:
        raise TooLargeError(f"a picture can show {_MOST_DRAWN_STATES:,} states, not {len(states):,}")
    shares = mdp.policy(policy)
    x = mdp.occupancy(shares)
    layer_of = np.arange(layout.horizon).repeat(layout.widths)
    places = np.column_stack([layer_of, np.arange(layout.n_states) - layout.offsets[layer_of]])
    inches = min(2 + 0.6 * layout.horizon, 30), min(1.6 + 0.6 * max(layout.widths), 30)
    axes = new_figure(*inches).subplots() if ax is None else given_axes(ax, 1)[0]
    figure = axes.figure.figure
    for layer, table in enumerate(mdp.transitions):
        entries, first = table.tocoo(), layout.offsets[layer]
        flow = entries.data * x[first:].ravel()[entries.row]
        ends = (first + entries.row // layout.n_actions, layout.offsets[layer + 1] + entries.col)
        colours = [line_style(action)["color"] for action in entries.row % layout.n_actions]
        segments = np.stack([places[ends[0]], places[ends[1]]], axis=1)
        axes.add_collection(LineCollection(list(segments), linewidths=8 * flow, colors=colours, alpha=0.4, zorder=0))
    for state in states:
        radius, angles = (0.08 + 0.34 * np.sqrt(x[state].sum()), 360 * np.concatenate([[0], shares[state].cumsum()]))
        for action in np.flatnonzero(shares[state] > 1e-4).tolist():
            axes.add_patch(Wedge(places[state], radius, *angles[action : action + 2], fc=line_style(action)["color"]))
    axes.set(xlim=(-0.6, layout.horizon - 0.4), ylim=(-0.6, max(layout.widths) - 0.4), aspect="equal")
    axes.set(xlabel="layer", ylabel="state")
    axes.locator_params(integer=True)
    keys = [Patch(color=line_style(action)["color"], label=f"action {action}") for action in range(layout.n_actions)]
    if ax is None:
        figure.legend(handles=keys, loc="outside lower center", ncols=min(layout.n_actions, 7), frameon=False)
    else:
        axes.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return save(figure, path)
