"""Models, problems, parts and learners as the fields of a document, and back."""

import inspect
import math
import re
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.algorithms import (
    classics,
    ftrl,
    ht_ftrl_om,
    ht_ftrl_uob,
    means,
    p_robust,
    parts,
    psrl,
    q_learning,
    ucrl2,
    uob_reps,
)
from occupancy.errors import one_of, whole
from occupancy.experiments.documents import Fields
from occupancy.experiments.names import call
from occupancy.mdp.inputs import as_array
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout, check_size
from occupancy.polytope import regularisers
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.entropy import EntropyProblem
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem

# The only classes that a file can name.
_PARTS = {
    kind.__name__: kind
    for kind in (
        *(regularisers.Tsallis, regularisers.Shannon, regularisers.LogBarrier, regularisers.Scaled, regularisers.Sum),
        *(parts.PowerRate, parts.ImportanceWeighted, parts.Skipping, parts.Bonus, parts.SkippingBonus),
        *(parts.Centring, parts.FixedCentre, means.EmpiricalMean, means.TruncatedMean, means.MedianOfMeans),
        p_robust.PRobustMean,
    )
}
_LEARNERS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(ht_ftrl_om.HTFTRLOM, ht_ftrl_uob.HTFTRLUOB, ftrl.FTRL, classics.OREPS, classics.TsallisINF, uob_reps.UOBREPS),
        *(ucrl2.UCRL2, ucrl2.EpisodicUCRL2, q_learning.QLearning, psrl.PSRL, psrl.EpisodicPSRL),
    )
}
MODEL_FIELDS = ("transitions", "lower", "upper", "widths", "n_actions", "initial", "available", "index_base")
PROBLEM_FIELDS = (*MODEL_FIELDS, "loss", "alpha", "regulariser", "eta", "transition_loss", "name", "x", "q", "rtol")


def shaped(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    """An array with `shape`, in which -1 is any length. MATLAB drops axes of length 1, so those may be missing."""
    array = as_array(name, values)
    known = math.prod(length for length in shape if length != -1)
    full = tuple(array.size // max(known, 1) if length == -1 else length for length in shape)
    if [length for length in array.shape if length != 1] != [
        length for length in full if length != 1
    ] and array.size + math.prod(full):
        wanted = ", ".join("any" if length == -1 else str(length) for length in shape)
        raise ValueError(f"{name} has shape {array.shape}, but ({wanted}) is needed")
    return array.reshape(full)


def indices(name: str, values: Any, shape: tuple[int, ...], fields: Fields) -> Any:
    """Whole numbers from a file, counted from 0 whatever its `index_base`."""
    array = shaped(name, values, shape)
    if not (np.abs(array) < 2**62).all() or (array % 1).any():
        raise ValueError(f"{name} must hold whole numbers")
    return array.astype(np.int64) - whole("index_base", fields.get("index_base", 0), least=0, most=1)


def _encode_tables(tables: list[Any], n_actions: int) -> list[Any]:
    encoded: list[Any] = []
    first_use: dict[int, int] = {}
    for layer, table in enumerate(tables):
        if first_use.setdefault(id(table), layer) != layer:
            encoded.append({"same_as": first_use[id(table)]})
        elif 3 * table.nnz < math.prod(table.shape):
            entries = table.tocoo()
            encoded.append({"shape": table.shape, "rows": entries.row, "columns": entries.col, "values": entries.data})
        else:
            encoded.append(table.toarray().reshape(-1, n_actions, table.shape[1]))
    return encoded


def _decode_tables(fields: Fields, name: str, width: int, n_actions: int) -> list[Any]:
    if not isinstance(fields[name], list):
        raise ValueError(f"{name} must be a list with one table for each layer but the last")
    tables: list[Any] = []
    for layer, table in enumerate(fields[name]):
        place = f"{name}[{layer}]"
        if not isinstance(table, dict):
            tables.append(shaped(place, table, (width, n_actions, -1)))
        elif "same_as" in table:
            earlier = int(indices(f"{place}.same_as", table["same_as"], (), fields))
            tables.append(tables[whole(f"{place}.same_as", earlier, least=0, most=layer - 1)])
        else:
            table = Fields(place, table, ("shape", "rows", "columns", "values"))
            shape = [
                whole(f"{place}.shape", length) for length in shaped(f"{place}.shape", table["shape"], (2,)).tolist()
            ]
            check_size(max(shape), 1)
            values = shaped(f"{place}.values", table["values"], (-1,))
            at = [indices(f"{place}.{axis}", table[axis], values.shape, fields) for axis in ("rows", "columns")]
            if any(((index < 0) | (index >= length)).any() for index, length in zip(at, shape, strict=True)):
                raise ValueError(f"{place} has an entry outside its shape; is index_base right?")
            if len(np.unique(at[0] * shape[1] + at[1])) < len(values):
                raise ValueError(f"{place} lists an entry twice")
            tables.append(sparse.coo_array((values, at), shape))
        width = tables[-1].shape[-1]
    return tables


def encode_model(model: LayeredMDP | ConfidenceSet | Layout) -> dict[str, Any]:
    """The fields of a model, of a confidence set, or of a layout alone."""
    layout = model if isinstance(model, Layout) else model.layout
    fields: dict[str, Any] = {"n_actions": layout.n_actions, "initial": layout.initial}
    if not layout.available.all():
        fields["available"] = layout.available
    if isinstance(model, Layout):
        return fields | {"widths": layout.widths}
    names = ("transitions",) if isinstance(model, LayeredMDP) else ("lower", "upper")
    return fields | {name: _encode_tables(getattr(model, name), layout.n_actions) for name in names}


def decode_model(fields: Fields, n_actions: int | None = None) -> Any:
    """The inverse of `encode_model`."""
    n_actions = whole("n_actions", fields["n_actions"] if n_actions is None else fields.get("n_actions", n_actions))
    initial, available = shaped("initial", fields["initial"], (-1,)), fields.get("available")
    if available is not None:
        available = shaped("available", available, (-1, n_actions))
    if "widths" in fields and not fields.keys() & {"transitions", "upper"}:
        return Layout(shaped("widths", fields["widths"], (-1,)).tolist(), n_actions, initial, available)
    kind: Any
    kind, names = (ConfidenceSet, ("lower", "upper")) if "upper" in fields else (LayeredMDP, ("transitions",))
    return kind(
        *(_decode_tables(fields, name, len(initial), n_actions) for name in names), initial, n_actions, available
    )


def encode_problem(problem: Problem | EntropyProblem) -> dict[str, Any]:
    """The fields of a problem."""
    fields = encode_model(problem.polytope.model) | {"loss": problem.loss}
    if isinstance(problem, EntropyProblem):
        return fields | {"transition_loss": problem.transition_loss}
    if type(problem.regulariser) is regularisers.Tsallis:
        return fields | {"alpha": problem.regulariser.alpha, "eta": problem.eta}
    return fields | {"regulariser": encode_setting(problem.regulariser), "eta": problem.eta}


def decode_problem(fields: Fields, given: dict[str, Any]) -> Problem | EntropyProblem:
    """The inverse of `encode_problem`."""
    loss = as_array("loss", fields["loss"])
    if loss.ndim != 2 and "n_actions" not in fields:
        raise ValueError(f"loss has shape {loss.shape}; give it one row for each state, or add n_actions")
    model = decode_model(fields, loss.shape[1] if loss.ndim == 2 else None)
    polytope = Polytope(model)
    loss = shaped("loss", loss, polytope.shape)
    if "transition_loss" in fields:
        return EntropyProblem(
            model, loss, _decode_tables(fields, "transition_loss", len(model.layout.initial), loss.shape[1])
        )
    if "regulariser" in fields and "alpha" in fields:
        raise ValueError("give alpha or regulariser, not both")
    described = fields.get("regulariser") or {"type": "Tsallis", "settings": {"alpha": fields["alpha"]}}
    return Problem(polytope, loss, given.get("regulariser") or decode_setting("regulariser", described), fields["eta"])


def encode_setting(value: Any) -> Any:
    """A setting in plain data. Of a user's own code, only the name is kept."""
    if _PARTS.get(type(value).__name__) is type(value):
        return {"type": type(value).__name__, "settings": {k: encode_setting(v) for k, v in value.arguments().items()}}
    if isinstance(value, str | int | float | list | tuple | np.ndarray | np.generic | None):
        return value
    return {"type": "custom", "name": getattr(value, "__qualname__", type(value).__qualname__)}


def decode_setting(name: str, value: Any) -> Any:
    """The inverse of `encode_setting`."""
    if not isinstance(value, dict):
        return value
    fields = Fields(name, value, ("type", "settings", "name"))
    if fields["type"] == "custom":
        raise ValueError(f"{name} was your own {fields['name']}, and files hold no code; pass it again as {name}=")
    settings = {key: decode_setting(name, item) for key, item in Fields(name, fields.get("settings", {})).items()}
    return call(name, _PARTS[one_of(f"type of {name}", fields["type"], tuple(_PARTS))], **settings)


def is_built_in(learner: object) -> bool:
    """Whether a file can name this learner's class."""
    return _LEARNERS.get(type(learner).__name__) is type(learner)


def encode_learner(learner: Any) -> dict[str, Any]:
    """The fields "model" and "learner", from which `decode_learner` builds it anew."""
    settings = {name: encode_setting(value) for name, value in learner.settings.items()}
    model = encode_model(getattr(learner, "known_model", None) or learner.layout)
    kind = type(learner).__name__ if is_built_in(learner) else "custom"
    return {"model": model, "learner": {"type": kind, "settings": settings}}


def decode_learner(fields: Fields, given: dict[str, Any]) -> Any:
    """A new learner as the fields describe it. Settings that are `given` take the place of theirs."""
    described = Fields("learner", fields["learner"], ("type", "settings"))
    if described["type"] == "custom":
        raise ValueError("the learner was your own, so there is no reference to build")
    spelling = {name.lower(): name for name in _LEARNERS}.get(re.sub(r"\W", "", str(described["type"])).lower())
    kind = _LEARNERS[one_of("learner", spelling or described["type"], tuple(_LEARNERS))]
    stored = Fields("settings", described.get("settings", {}))
    settings = {name: decode_setting(name, value) for name, value in stored.items() if name not in given} | given
    inherited = {"index_base": fields.get("index_base", 0)}
    model = decode_model(Fields("model", inherited | Fields("model", fields["model"], MODEL_FIELDS)))
    layout = model if isinstance(model, Layout) else model.layout
    known = {
        "mdp": model,
        "layout": layout,
        "n_states": layout.n_states,
        "n_actions": layout.n_actions,
        "available": layout.available,
    }
    wanted = {name: known[name] for name in inspect.signature(kind).parameters if name in known}
    return call(kind.__name__, kind, **wanted | settings)
