"""Sets of plausible transition functions, with an L1 ball around each row."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import TooLargeError
from occupancy.jit import Flags, Table, Vector
from occupancy.mdp.inputs import Rows, as_array
from occupancy.mdp.layered import LayeredMDP
from occupancy.polytope.confidence import TransitionSet
from occupancy.values import fixed, frozen

MAX_ENTRIES = 50_000_000


class L1Set(TransitionSet):
    """All transition functions whose row for (s, a) is within radius[s, a] of `transitions`, in the L1 norm.

    `radius` is a number or an (S, A) table, whose last layer is ignored. The other arguments are those of a
    `LayeredMDP`. A row with a positive radius may lead to any state of the next layer.
    """

    def __init__(
        self,
        transitions: Sequence[Any],
        radius: ArrayLike,
        initial: ArrayLike | None = None,
        n_actions: int | None = None,
        available: ArrayLike | None = None,
    ) -> None:
        self.centre = LayeredMDP(transitions, initial, n_actions, available)
        self.layout = layout = self.centre.layout
        given = as_array("radius", radius)
        given = np.array(np.broadcast_to(given, layout.shape) if given.ndim == 0 else given, np.float64, ndmin=2)
        given[layout.offsets[-2] :] = 0.0
        self.radius: Table = frozen(layout.table("radius", np.minimum(given, 2.0)))
        if (self.radius < 0).any():
            state, action = np.argwhere(self.radius < 0)[0]
            raise ValueError(f"radius is {self.radius[state, action]} at {layout.place(state, action)}")
        radii = np.split(self.radius.ravel(), layout.offsets[1:-1] * layout.n_actions)
        self._layers = list(zip(self.centre.transitions, radii, strict=False))
        count = sum(np.count_nonzero(own) * table.shape[1] for table, own in self._layers)
        if count > MAX_ENTRIES:
            raise TooLargeError(f"the balls allow {count:,} transitions; the limit is {MAX_ENTRIES:,}")
        # With an entry more for each ball, the centre has less than half as many as the set.
        self.has_short_rows = 2 * sum(table.nnz + np.count_nonzero(own) for table, own in self._layers) < count

    @functools.cached_property
    def _entries(self) -> tuple[tuple[Rows, Vector, Vector], ...]:
        """A ball has one for each state of the next layer. Solving and planning do without them."""
        return tuple(fixed(_balls(*layer)) for layer in self._layers)

    upper_rows = property(lambda self: tuple(layer[0] for layer in self._entries))
    lower_values = property(lambda self: tuple(layer[1] for layer in self._entries))

    @functools.cached_property
    def centre_values(self) -> Vector:
        """The centre's probability of each of a polytope's `entries`."""
        return frozen(np.concatenate([np.zeros(0), *(layer[2] for layer in self._entries)]))

    @functools.cached_property
    def reachable(self) -> Flags:
        reached = [self.layout.initial > 0]
        for table, radius in self._layers:
            rows = reached[-1].repeat(self.layout.n_actions)
            reached.append((table.T @ rows > 0) | radius[rows].any())
        return frozen(np.concatenate(reached))

    def contains(self, mdp: Any, tol: float = 1e-12) -> bool:
        self._check_model(mdp)
        tables = zip(mdp.transitions, self.centre.transitions, strict=True)
        distances = np.concatenate([np.zeros(0), *(abs(table - centre).sum(axis=1) for table, centre in tables)])
        return bool((distances <= self.radius.ravel()[: len(distances)] + tol).all())


def _balls(table: Any, radius: Vector) -> tuple[Rows, Vector, Vector]:
    """One layer's entries, with the most and the least that each can be, and its centre."""
    lengths = np.where(radius > 0, table.shape[1], np.diff(table.indptr))
    start, row = np.concatenate([[0], lengths.cumsum()]), np.arange(len(radius)).repeat(lengths)
    successor, centre, known = np.arange(start[-1]) - start[row], np.zeros(start[-1]), table.tocoo()
    at = start[known.row] + np.where(radius[known.row] > 0, known.col, np.arange(known.nnz) - table.indptr[known.row])
    successor[at], centre[at] = known.col, known.data
    lower = np.where(lengths[row] > 1, np.maximum(centre - radius[row] / 2, 0), 1.0)
    return Rows(start, successor.astype(np.uint32), np.minimum(centre + radius[row] / 2, 1)), lower, centre
