"""Q(P), the occupancy measures of a known model."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Mask, Vector
from occupancy.mdp.inputs import frozen
from occupancy.mdp.layered import LayeredMDP, layered


class Polytope:
    """Q(P) = {x >= 0 : flow_matrix @ x.ravel() = inflow, x = 0 off the support}, for x of shape (S, A)."""

    def __init__(self, mdp: LayeredMDP) -> None:
        self.mdp = layered(mdp)
        self.layout = mdp.layout
        self.shape = mdp.layout.shape

    @functools.cached_property
    def support(self) -> Mask:
        """The pairs that some policy visits."""
        return frozen(self.layout.available & self.mdp.reachable[:, None])

    @functools.cached_property
    def flow_matrix(self) -> Any:
        """A sparse (S, S * A) array. Row s gives the mass that leaves s less the mass that enters it."""
        n_states, n_actions = self.shape
        pairs = np.arange(n_states * n_actions)
        rows, columns, values = [pairs // n_actions], [pairs], [np.ones(len(pairs))]
        for layer, table in enumerate(self.mdp.transitions):
            entries = table.tocoo()
            rows.append(entries.col + self.layout.offsets[layer + 1])
            columns.append(entries.row + self.layout.offsets[layer] * n_actions)
            values.append(-entries.data)
        places = (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array((np.concatenate(values), places), (n_states, len(pairs)))

    @property
    def inflow(self) -> Vector:
        """The mass that starts at each state."""
        return np.pad(self.layout.initial, (0, self.shape[0] - self.layout.widths[0]))

    def constraints(self, x: Any) -> list[Any]:
        """CVXPY constraints that keep `x`, an expression of shape (S, A) or (S * A,), in the polytope."""
        if x.shape not in (self.shape, (self.support.size,)):
            raise ValueError(f"x has shape {x.shape}, but the model needs {self.shape}")
        flat = x.flatten(order="C")
        constraints = [self.flow_matrix @ flat == self.inflow, flat >= 0]
        if not self.support.all():
            constraints.append(flat[np.flatnonzero(~self.support)] == 0)
        return constraints
