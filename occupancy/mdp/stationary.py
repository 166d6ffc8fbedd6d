"""Models with one transition table for all time steps."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occupancy.errors import one_of, whole
from occupancy.jit import Flags
from occupancy.mdp.dynamics import FixedDynamics, search_reachable
from occupancy.mdp.inputs import Rows, as_array, stochastic_rows, to_sparse
from occupancy.mdp.layered import LayeredMDP, as_matrix, place_of_row
from occupancy.mdp.layout import Ids, Layout, check_size
from occupancy.values import Value, frozen


class StationaryMDP(Value):
    """An MDP whose transitions do not depend on time.

    With `layout="sas"`, `P` is an (S, A, S) array or a sparse (S * A, S) matrix. With "ass" it is an
    (A, S, S) array, a list of A sparse (S, S) matrices, or those stacked into one. The order is never
    guessed from the shape. `initial` is uniform by default, and `available` is an (S, A) mask.
    `ids` holds a file's own names for the states and the actions.
    """

    how_to_change = "make a new one with StationaryMDP(P, layout, initial, available)"

    def __init__(
        self,
        P: Any,
        layout: str = "sas",
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        *,
        ids: Ids | None = None,
    ) -> None:
        self.axis_order = one_of("layout", layout, ("sas", "ass"))
        matrix = pair_major("P", P, layout)
        self.n_states = matrix.shape[1]
        self.n_actions = matrix.shape[0] // self.n_states
        self.layout = Layout([self.n_states], self.n_actions, initial, available, ids=ids)
        self.initial, self.available = self.layout.initial, self.layout.available
        rows = stochastic_rows(matrix, self.available.ravel(), functools.partial(place_of_row, self.layout, 0))
        self.dynamics = FixedDynamics(self.layout, [rows])
        self.rows = Rows(self.dynamics.row_start, self.dynamics.successor, self.dynamics.probability)

    @functools.cached_property
    def reachable(self) -> Flags:
        """For each state, whether some policy visits it."""
        reachable = np.empty(self.n_states, bool)
        search_reachable(self.dynamics, reachable, np.empty(self.n_states, np.int64))
        return frozen(reachable)

    @property
    def transitions(self) -> Any:
        """A copy of the table, as a sparse (S * A, S) array."""
        return to_sparse(self.rows, self.n_states)

    def unroll(self, horizon: int) -> LayeredMDP:
        """The layered model of `horizon` steps. State s at step h is h * S + s; all layers share a table."""
        horizon = whole("horizon", horizon)
        check_size(horizon * self.n_states, self.n_actions)
        available = None if self.available.all() else np.tile(self.available, (horizon, 1))
        widths = [self.n_states] * horizon
        layout = Layout(widths, self.n_actions, self.initial, available, unrolled=True, ids=self.layout.ids)
        return LayeredMDP.from_rows(layout, [self.rows] * (horizon - 1))

    def __repr__(self) -> str:
        return f"StationaryMDP({self.n_states} states, {self.n_actions} actions)"


def pair_major(name: str, table: Any, axis_order: str) -> Any:
    """A table over (state, action, next state) as a matrix whose row s * A + a belongs to (s, a)."""
    if isinstance(table, list | tuple) and any(sparse.issparse(part) for part in table):
        shapes = {np.shape(part) for part in table}
        states = np.shape(table[0])[0] if axis_order == "ass" else len(table)
        if len(shapes) > 1 or shapes.pop()[1:] != (states,):
            raise ValueError(f"the matrices in {name} do not fit layout={axis_order!r}")
        table = sparse.vstack([sparse.csr_array(part) for part in table])
    array = as_array(name, table)
    n_states = array.shape[-1] if array.ndim else 0
    if array.ndim == 3:
        fits = array.shape[axis_order.index("s")] == n_states > 0
    else:
        fits = sparse.issparse(array) and array.ndim == 2 and n_states > 0 and array.shape[0] % n_states == 0
    if not fits:
        wanted = "(S, A, S), or sparse (S * A, S)" if axis_order == "sas" else "(A, S, S), or sparse (A * S, S)"
        raise ValueError(f"{name} has shape {array.shape}, but layout={axis_order!r} means {wanted}")
    check_size(n_states, int(np.prod(array.shape[:-1])) // n_states)
    matrix = as_matrix(array)
    if axis_order == "sas":
        return matrix
    order = np.arange(matrix.shape[0]).reshape(-1, n_states).T.ravel()
    return (sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix)[order]


def stationary(mdp: object) -> StationaryMDP:
    """Return `mdp` if it is a stationary model."""
    if not isinstance(mdp, StationaryMDP):
        raise ValueError(f"expected a StationaryMDP, which has no horizon, not {type(mdp).__name__}")
    return mdp
