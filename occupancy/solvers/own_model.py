"""A leader's own copy of a model, whose probabilities kernels may change."""

from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Vector
from occupancy.mdp.dynamics import Dynamics
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import dense_tables


def own_copy(dynamics: Dynamics) -> Dynamics:
    """The same entries, with probabilities of its own."""
    own = Dynamics.__new__(Dynamics)
    for name in Dynamics._fields:
        setattr(own, name, getattr(dynamics, name))
    own.probability = dynamics.probability.copy()
    return own


def model_of(layout: Layout, dynamics: Dynamics) -> LayeredMDP:
    """The model that the copy now stands for."""
    shape = (len(dynamics.row_start) - 1, max(layout.widths))
    rows = sparse.csr_array((dynamics.probability, dynamics.successor, dynamics.row_start), shape)
    tables: dict[int, Any] = {}
    for layer, first in enumerate(dynamics.first_row):
        if first not in tables:
            tables[first] = rows[first : first + layout.widths[layer] * layout.n_actions]
            tables[first].resize((tables[first].shape[0], layout.widths[layer + 1]))
    return LayeredMDP(
        [tables[first] for first in dynamics.first_row], layout.initial, layout.n_actions, layout.available
    )


def bounds_of(polytope: Polytope) -> tuple[Vector, Vector, Vector]:
    """A set as new arrays: each entry's lower and upper bound, and the share of each pair's row that may go anywhere.

    A box has no such share. A ball has half its radius, with 0 as the lower bounds and its centre as the upper ones.
    """
    model, entries = polytope.model, polytope.entries
    if not isinstance(model, L1Set):
        return entries.lower.copy(), entries.upper.copy(), np.zeros(polytope.support.size)
    free = np.minimum(model.radius.ravel() / 2, 1.0)
    return model.centre_values * (free == 0)[entries.pair], np.array(model.centre_values), free


def set_of(polytope: Polytope, lower: Vector, upper: Vector, free: Vector) -> ConfidenceSet | L1Set:
    """The reverse of `bounds_of`."""
    layout = polytope.layout
    kept = (layout.initial, layout.n_actions, layout.available)
    if isinstance(polytope.model, L1Set):
        return L1Set(dense_tables(polytope, upper), 2 * free.reshape(layout.shape), *kept)
    return ConfidenceSet(dense_tables(polytope, lower), dense_tables(polytope, upper), *kept)
