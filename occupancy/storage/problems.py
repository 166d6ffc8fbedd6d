"""Problems as the fields of a document, and back."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Vector
from occupancy.mdp.inputs import as_array
from occupancy.mdp.layered import as_matrix
from occupancy.polytope.entropy import EntropyProblem
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem
from occupancy.regularisers.separable import Tsallis
from occupancy.storage.arrays import shaped
from occupancy.storage.documents import Fields
from occupancy.storage.models import (
    POLYTOPE_FIELDS,
    decode_model,
    decode_polytope,
    decode_tables,
    encode_polytope,
    encode_tables,
    number_or_table,
)
from occupancy.storage.settings import decode_setting, encode_setting

PROBLEM_FIELDS = (*POLYTOPE_FIELDS, "loss", "alpha", "regulariser", "eta", "transition_loss", "name", "x", "q", "rtol")


def _layers(polytope: Polytope) -> Iterator[tuple[slice, Any, tuple[int, int]]]:
    """For each layer but the last: its entries, their rows and columns in its table, and that table's shape."""
    layout, (pair, successor, _, _) = polytope.layout, polytope.entries
    firsts = layout.offsets * layout.n_actions
    ends = np.searchsorted(pair, firsts)
    for layer, shape in enumerate(layout.table_shapes()):
        span = slice(*ends[layer : layer + 2])
        yield span, (pair[span] - firsts[layer], successor[span] - layout.offsets[layer + 1]), shape


def encode_problem(problem: Problem) -> dict[str, Any]:
    """The fields of a problem."""
    polytope, of_entries = problem.polytope, problem.entry_loss
    fields = encode_polytope(polytope) | {"loss": problem.loss}
    if of_entries is not None:
        tables = [sparse.csr_array((of_entries[span], at), shape) for span, at, shape in _layers(polytope)]
        fields["transition_loss"] = encode_tables(tables, polytope.shape[1])
    if isinstance(problem, EntropyProblem):
        return fields
    described = encode_setting(problem.regulariser)
    named = described["settings"] if described["type"] == Tsallis.__name__ else {"regulariser": described}
    return fields | named | {"eta": problem.eta}


def _entry_loss(fields: Fields, polytope: Polytope) -> Vector:
    layout, losses = polytope.layout, np.zeros(len(polytope.entries.pair))
    tables = decode_tables(fields, "transition_loss", layout.widths[0], layout.n_actions)
    if len(tables) != layout.horizon - 1:
        raise ValueError(f"transition_loss must hold {layout.horizon - 1} tables, not {len(tables)}")
    for layer, (span, at, shape) in enumerate(_layers(polytope)):
        table = as_matrix(tables[layer])
        if table.shape != shape:
            raise ValueError(
                f"transition_loss[{layer}] has shape {tables[layer].shape}, unlike that layer's transitions"
            )
        losses[span] = (table.tocsr() if sparse.issparse(table) else table)[at]
    return losses


def decode_problem(fields: Fields, given: dict[str, Any]) -> Problem:
    """The inverse of `encode_problem`."""
    loss = as_array("loss", fields["loss"])
    if loss.ndim != 2 and "n_actions" not in fields:
        raise ValueError(f"loss has shape {loss.shape}; give it one row for each state, or add n_actions")
    polytope = decode_polytope(fields, decode_model(fields, loss.shape[1] if loss.ndim == 2 else None))
    loss = shaped("loss", loss, polytope.shape)
    entry_loss = _entry_loss(fields, polytope) if "transition_loss" in fields else None
    if entry_loss is not None and not fields.keys() & {"alpha", "regulariser", "eta", "budgets"}:
        return EntropyProblem(polytope.model, loss, entry_loss)
    if ("regulariser" in fields) == ("alpha" in fields) and not ("regulariser" in given and "alpha" not in fields):
        raise ValueError(f"give alpha or regulariser{', not both' * ('alpha' in fields)}")
    described = fields.get("regulariser", {"type": "Tsallis", "settings": {"alpha": fields.get("alpha")}})
    regulariser = given.get("regulariser") or decode_setting("regulariser", described)
    return Problem(polytope, loss, regulariser, number_or_table("eta", fields, polytope.shape), entry_loss)
