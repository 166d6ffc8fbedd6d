"""Models, confidence sets and polytopes as the fields of a document, and back."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.errors import flag, whole
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Ids, Layout, check_size
from occupancy.mdp.stationary import StationaryMDP
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.polytope import Polytope
from occupancy.storage.arrays import finite, indices, shaped
from occupancy.storage.documents import Fields

POLYTOPE_FIELDS = (
    *("transitions", "P", "lower", "upper", "radius", "widths"),
    *("n_actions", "initial", "available", "unrolled", "ids", "index_base"),
    *("discount", "goal", "costs", "budgets"),
)


def _encode_table(table: Any, n_actions: int) -> Any:
    if 3 * table.nnz >= math.prod(table.shape):
        return table.toarray().reshape(-1, n_actions, table.shape[1])
    entries = table.tocoo()
    return {"shape": table.shape, "rows": entries.row, "columns": entries.col, "values": entries.data}


def encode_tables(tables: list[Any], n_actions: int) -> list[Any]:
    """Sparse tables with a row for each pair, each in its shortest form."""
    first_use: dict[int, int] = {}
    return [
        _encode_table(table, n_actions)
        if first_use.setdefault(id(table), layer) == layer
        else {"same_as": first_use[id(table)]}
        for layer, table in enumerate(tables)
    ]


def _decode_table(place: str, table: Any, shape: tuple[int, ...], fields: Fields) -> Any:
    if not isinstance(table, dict):
        return shaped(place, table, shape)
    table = Fields(place, table, ("shape", "rows", "columns", "values"))
    lengths = [whole(f"{place}.shape", length) for length in shaped(f"{place}.shape", table["shape"], (2,)).tolist()]
    check_size(max(lengths), 1)
    values = shaped(f"{place}.values", table["values"], (-1,))
    at = [indices(f"{place}.{axis}", table[axis], values.shape, fields) for axis in ("rows", "columns")]
    if any(((index < 0) | (index >= length)).any() for index, length in zip(at, lengths, strict=True)):
        raise ValueError(f"{place} has an entry outside its shape; is index_base right?")
    if len(np.unique(at[0] * lengths[1] + at[1])) < len(values):
        raise ValueError(f"{place} lists an entry twice")
    return sparse.coo_array((values, at), lengths)


def decode_tables(fields: Fields, name: str, width: int, n_actions: int) -> list[Any]:
    """The inverse of `encode_tables`, for a first layer of this width."""
    if not isinstance(fields[name], list):
        raise ValueError(f"{name} must be a list with one table for each layer but the last")
    tables: list[Any] = []
    for layer, table in enumerate(fields[name]):
        place = f"{name}[{layer}]"
        if isinstance(table, dict) and "same_as" in table:
            earlier = int(indices(f"{place}.same_as", table["same_as"], (), fields))
            tables.append(tables[whole(f"{place}.same_as", earlier, least=0, most=layer - 1)])
        else:
            tables.append(_decode_table(place, table, (width, n_actions, -1), fields))
        width = tables[-1].shape[-1]
    return tables


def encode_model(model: Any) -> dict[str, Any]:
    """The fields of a model, of a confidence set, or of a layout alone."""
    layout = model if isinstance(model, Layout) else model.layout
    fields: dict[str, Any] = {"n_actions": layout.n_actions, "initial": layout.initial}
    if not layout.available.all():
        fields["available"] = layout.available
    if layout.unrolled:
        fields["unrolled"] = True
    if layout.ids is not None:
        fields["ids"] = {name: own.tolist() for name, own in layout.ids._asdict().items()}
    if isinstance(model, Layout):
        return fields | {"widths": layout.widths}
    if isinstance(model, StationaryMDP):
        return fields | {"P": _encode_table(model.transitions, layout.n_actions)}
    if isinstance(model, L1Set):
        return encode_model(model.centre) | {"radius": model.radius}
    names = ("transitions",) if isinstance(model, LayeredMDP) else ("lower", "upper")
    return fields | {name: encode_tables(getattr(model, name), layout.n_actions) for name in names}


def _decode_ids(fields: Fields) -> Ids | None:
    if "ids" not in fields:
        return None
    ids = Fields("ids", fields["ids"], Ids._fields)
    names = [ids[name] if isinstance(ids[name], list) else [ids[name]] for name in Ids._fields]
    if not all(isinstance(each, str | int | float) for own in names for each in own):
        raise ValueError("ids must hold numbers or strings")
    return Ids(*names)


def decode_model(fields: Fields, n_actions: int | None = None) -> Any:
    """The inverse of `encode_model`."""
    n_actions = whole("n_actions", fields["n_actions"] if n_actions is None else fields.get("n_actions", n_actions))
    initial, available = shaped("initial", fields["initial"], (-1,)), fields.get("available")
    if available is not None:
        available = shaped("available", available, (-1, n_actions))
    unrolled, ids, width = flag("unrolled", fields.get("unrolled", False)), _decode_ids(fields), len(initial)
    given = [name for name in ("transitions", "P", "upper" if "upper" in fields else "lower") if name in fields]
    if len(given) > 1:
        raise ValueError(f"give {given[0]} or {given[1]}, not both")
    if "radius" in fields and "transitions" not in fields:
        raise ValueError("radius needs transitions, which are the centres of its balls")
    if "widths" in fields and not given:
        widths = shaped("widths", fields["widths"], (-1,)).tolist()
        return Layout(widths, n_actions, initial, available, unrolled=unrolled, ids=ids)
    if "P" in fields:
        table = _decode_table("P", fields["P"], (width, n_actions, width), fields)
        return StationaryMDP(table, "sas", initial, available, ids=ids)
    if fields.keys() & {"lower", "upper"}:
        lower, upper = (decode_tables(fields, name, width, n_actions) for name in ("lower", "upper"))
        return ConfidenceSet(lower, upper, initial, n_actions, available)
    tables = decode_tables(fields, "transitions", width, n_actions)
    mdp = LayeredMDP(tables, initial, n_actions, available, unrolled=unrolled)
    if "radius" in fields:
        return L1Set(tables, number_or_table("radius", fields, mdp.layout.shape), initial, n_actions, available)
    return mdp if ids is None else _named(mdp, ids)


def _named(mdp: LayeredMDP, ids: Ids) -> LayeredMDP:
    if not mdp.layout.unrolled:
        raise ValueError('ids name the states of a stationary model, so they need P or "unrolled": true')
    layout = Layout(mdp.layout.widths, mdp.n_actions, mdp.initial, mdp.available, unrolled=True, ids=ids)
    if mdp.horizon == 1:
        return LayeredMDP.from_rows(layout, [])
    chain = StationaryMDP(mdp.transitions[0], "sas", mdp.initial, mdp.available[: len(mdp.initial)], ids=ids)
    return chain.unroll(mdp.horizon)


def number_or_table(name: str, fields: Fields, shape: tuple[int, int]) -> Any:
    """A field that holds one number for all pairs, or one for each."""
    return shaped(name, fields[name], shape) if isinstance(fields[name], list | np.ndarray) else fields[name]


def encode_polytope(polytope: Polytope) -> dict[str, Any]:
    """The fields of a polytope."""
    fields = encode_model(polytope.model)
    if polytope.kind == "discounted":
        fields["discount"] = polytope.discount
    if polytope.goal is not None:
        fields["goal"] = np.flatnonzero(polytope.goal)
    return fields | ({"costs": polytope.costs, "budgets": polytope.budgets} if len(polytope.budgets) else {})


def decode_polytope(fields: Fields, model: Any) -> Polytope:
    """The inverse of `encode_polytope`, given what `decode_model` made of the same fields."""
    if fields.keys() & {"discount", "goal"} and "P" not in fields:
        raise ValueError("discount and goal need a stationary model, whose table is P")
    if "discount" in fields and fields["discount"] is None:
        raise ValueError("discount is null; for the long run, leave it out")
    goal = indices("goal", fields["goal"], (-1,), fields) if "goal" in fields else None
    polytope = Polytope(model, discount=fields.get("discount"), goal=goal)
    if not fields.keys() & {"costs", "budgets"}:
        return polytope
    budgets = finite("budgets", fields["budgets"], (-1,))
    return polytope.subject_to(shaped("costs", fields["costs"], (len(budgets), *polytope.shape)), budgets)
