"""Learners' settings and states, from format version 1 to 2."""

import itertools
from typing import Any

import numpy as np

from occupancy.algorithms.learner import checked_range
from occupancy.mdp.inputs import as_array
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import Layout
from occupancy.storage.arrays import shaped
from occupancy.storage.documents import Fields
from occupancy.storage.models import decode_model

_SOLVERS_OWN = (
    *("slack", "flow", "weight", "rate", "wear", "total_iterations", "factorisations"),
    *("factor_is_usable", "factor_age", "factor_steps", "factor_total", "recent_steps"),
)
_DERIVED = ("is_prepared", "policy", "centre")
_MODEL_BASED = ("UCRL2", "EpisodicUCRL2", "PSRL", "EpisodicPSRL")


def upgrade_settings(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Nothing was learned about the losses' units, and no layer shared anything."""
    if name in ("HTFTRLOM", "HTFTRLUOB"):
        fixed = {"origin": 0.0, "share_layers": False} | ({"sparse_counts": False} if name == "HTFTRLUOB" else {})
        return {"alpha": 1.5, "sigma": 1.0} | fixed | settings
    could_adapt = name in ("OREPS", "UOBREPS", "QLearning", *_MODEL_BASED)
    return _with_old_centring(name, {"adaptive": False} | settings if could_adapt else settings)


def _with_old_centring(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """O-REPS and Tsallis-INF centred the losses as they came, and not from the bottom of their range."""
    if name not in ("OREPS", "TsallisINF") or "loss_range" not in settings:
        return settings
    centring, (lowest, highest) = settings.get("centring"), checked_range(settings["loss_range"])
    if lowest != 0 and (settings.get("preset") != "paper" if centring is None else centring is True):
        rule = {"alpha": 2.0, "sigma": max(abs(lowest), abs(highest))}
        return settings | {"centring": {"type": "Centring", "settings": rule}}
    return settings


def upgrade_state(name: str, state: Fields, model: Any) -> dict[str, Any]:
    """Tables had rows only for the states that a known model can reach, and the solver's state was spelled out."""
    if name in _MODEL_BASED:
        return _with_sparse_counts(state)
    if name not in ("FTRL", "HTFTRLOM", "HTFTRLUOB", "OREPS", "TsallisINF", "UOBREPS"):
        return state
    known = decode_model(Fields("model", model))
    layout = getattr(known, "layout", known)
    if name == "UOBREPS":
        return _reps_on_a_leader(state, layout)
    rows = known.reachable if isinstance(known, LayeredMDP) else np.ones(layout.n_states, bool)

    def whole(field: str) -> Any:
        table = np.zeros(layout.shape)
        table[rows] = shaped(field, state[field], (int(rows.sum()), layout.n_actions))
        return table

    leader = {"loss": whole("loss"), "loss_error": whole("loss_error"), "eta": state["eta"]}
    moved = {field: whole(field) for field in ("centring_visits", "running_mean")}
    kept = {field: value for field, value in state.items() if field not in (*_SOLVERS_OWN, *_DERIVED, *leader, "x")}
    return kept | moved | {"leader": leader, "replaced_iterate": state["x"]}


def _with_sparse_counts(state: Fields) -> dict[str, Any]:
    """The dense tables counts_0, counts_1, ... become lines of (row, successor, count)."""
    upgraded, lines, first_row = dict(state), [np.zeros((0, 3))], 0
    for key in itertools.takewhile(state.__contains__, map("counts_{}".format, itertools.count())):
        table = as_array(key, upgraded.pop(key))
        if table.ndim != 2:
            raise ValueError(f"{key} has shape {table.shape}, but needs a row for each pair")
        rows, successors = table.nonzero()
        lines.append(np.column_stack((first_row + rows, successors, table[rows, successors])))
        first_row += len(table)
    return upgraded | {"transitions": np.concatenate(lines)}


def _reps_on_a_leader(state: Fields, layout: Layout) -> dict[str, Any]:
    """The losses were its own solver's, and there was one for each transition of an unavailable action too."""
    following = np.repeat(layout.widths[1:], layout.widths[:-1]).repeat(layout.n_actions).astype(np.int64)
    used = layout.available.ravel()[: len(following)].repeat(following)
    on_entries = np.minimum(shaped("entry_loss", state["entry_loss"], used.shape)[used], 700.0)  # -ln p, for p > 0
    leader = {"loss": state["pair_loss"], "entry_loss": on_entries, "eta": 1.0}
    unused = {name: np.zeros(layout.shape) for name in ("centring_visits", "running_mean")}
    kept = {field: value for field, value in state.items() if field not in ("pair_loss", "entry_loss")}
    return kept | unused | {"leader": leader, "clock": state["episodes"], "skipped": 0}
