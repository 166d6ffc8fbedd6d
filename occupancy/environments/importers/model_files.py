"""`read_model` and `write_model`."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from occupancy.environments.environment import Environment
from occupancy.environments.importers.array_files import read_arrays
from occupancy.environments.importers.headers import COLUMNS
from occupancy.environments.importers.sources import indices_of, start_distribution
from occupancy.environments.importers.table_ids import COMMENT
from occupancy.environments.importers.toolboxes import toolbox_model
from occupancy.environments.importers.transition_tables import read_table
from occupancy.environments.noise import Noise
from occupancy.environments.outcomes import assemble, with_ends
from occupancy.files import FilePath, naming, write_csv
from occupancy.mdp.layout import Ids

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TABLE_SUFFIXES, ".npz", ".mat")


def read_model(
    path: FilePath,
    start: Any = None,
    *,
    goal: Any = None,
    discount: float | None = None,
    noise: Noise | None = None,
    layout: str | None = None,
) -> Environment:
    """A stationary environment from a CSV transition table, or from P and R in a .npz or .mat file.

    `start` and `goal` are in the file's own ids, which `env.ids` lists in the order of our indices. `start` is one
    id, several, or {id: probability}; by default all states outside the goal are equally likely. A state that has
    no rows joins the goal. `layout` is "ssa", "ass" or "sas", for an array whose axes could be in several orders.
    `noise` and `discount` are as in `Environment`.
    """
    suffix = Path(path).suffix.lower()
    with naming(path):
        if suffix in TABLE_SUFFIXES:
            if layout is not None:
                raise ValueError("layout is for the arrays in .npz and .mat files")
            listing, ids = read_table(path)
            shape = (len(ids.states), len(ids.actions))
            listing, ends = with_ends(listing, shape)
            named = _goal(goal, ids)
            _announce_ends(path, ids.states[np.setdiff1d(ends, named).astype(int)].tolist())
            goal = [*ends, *named]
            model = assemble(listing, shape, _initial(start, ids, goal), ids)
        elif suffix in SUFFIXES:
            P, R, own_discount, own_initial = read_arrays(path, suffix == ".mat", layout)
            if not len(P):
                raise ValueError("P has no actions")
            ids = Ids(*(np.arange(count) + (suffix == ".mat") for count in (P[0].shape[0], len(P))))
            goal, discount = _goal(goal, ids), own_discount if discount is None else discount
            initial = _initial(start, ids, goal) if start is not None or own_initial is None else own_initial
            model = toolbox_model(P, R, initial, goal, ids)
        else:
            raise ValueError(f"a model's file name must end in one of {', '.join(SUFFIXES)}")
        return Environment(*model, noise, discount=discount, goal=goal)


def _announce_ends(path: FilePath, states: list[Any]) -> None:
    """A misspelled next state looks just like one that is meant to end the episode."""
    if states:
        some = ", ".join(map(repr, states[:5])) + f" and {len(states) - 5:,} more" * (len(states) > 5)
        logging.getLogger("occupancy").warning("%s has no rows for %s, so episodes end there.", path, some)


def _goal(goal: Any, ids: Ids) -> list[int]:
    return [] if goal is None else indices_of("goal", goal, ids.states)


def _initial(start: Any, ids: Ids, goal: list[int]) -> Any:
    if start is not None:
        return start_distribution(start, ids.states)
    outside = ~np.isin(np.arange(len(ids.states)), goal)
    return outside / outside.sum() if outside.any() else None


def write_model(env: Environment, path: FilePath) -> None:
    """Write a stationary environment's transitions as a CSV table, with its own ids and with losses as rewards.

    A goal state that can be entered gets no rows. The format has no place for the start, the discount or the noise,
    so give those to `read_model` again.
    """
    if not isinstance(env, Environment):
        raise ValueError(f"expected an Environment, not {type(env).__name__}")
    if Path(path).suffix.lower() != ".csv":
        raise ValueError(f"a model is written as CSV, so {path} must end in .csv")
    listing, ids = env.listing(), env.ids
    state = listing.pair // env.mdp.n_actions
    if env.goal is not None:
        entered = np.intersect1d(env.goal, listing.successor[listing.successor != state])
        listing = listing.where(~np.isin(state, entered))
    state, action = np.divmod(listing.pair, env.mdp.n_actions)
    states = np.array([f"'{each}" if COMMENT.match(str(each)) else each for each in ids.states.tolist()], object)
    names = (states[state], ids.actions[action], states[listing.successor])
    columns = [column.tolist() for column in (*names, listing.probability, 0.0 - listing.loss)]
    write_csv(path, [dict(zip(COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)])
