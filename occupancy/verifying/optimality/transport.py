"""Rows of a confidence set under which a bare x balances. If x is optimal, any such rows are."""

import numpy as np
from scipy import sparse

from occupancy.interrupts import in_thread
from occupancy.jit import Table, Vector
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.polytope import Polytope
from occupancy.verifying.optimality.derivatives import NEGLIGIBLE

MOST_ENTRIES = 300_000
# The program's solver takes numbers much above `_LARGEST` for infinite, and no tolerance below these.
_LARGEST, _OPTIONS = 1e9, {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def balancing_q(polytope: Polytope, x: Table) -> Vector | None:
    """The q with the least relative errors in the states' flows, by a linear program, if one finds it.

    A probability is a floor plus parts: in a box one, and in a ball what it keeps of its centre and what it gains.
    Each part is measured in the most that it can be, so that light states count as much as heavy ones.
    """
    from scipy.optimize import linprog  # slow to import

    (pair, successor, floor, upper), model = polytope.entries, polytope.model
    masses, row_units = np.maximum(x.sum(axis=1), NEGLIGIBLE), np.full(x.size, NEGLIGIBLE)
    mass, rooms, is_loose = x.ravel()[pair], [upper - floor], floor < upper
    if isinstance(model, L1Set):
        floor, rooms = floor * ~is_loose, [model.centre_values * is_loose, model.radius.ravel()[pair] / 2 * is_loose]
    room, entry = np.concatenate(rooms), np.tile(np.arange(len(pair)), len(rooms))
    parts = np.flatnonzero((room > 0) & (mass[entry] > 0))
    if not 0 < len(parts) <= MOST_ENTRIES:
        return None
    room, entry, is_gain, columns = room[parts], entry[parts], parts >= len(pair), np.arange(len(parts))
    units = np.minimum(room, masses[successor[entry]] / mass[entry])
    np.maximum.at(row_units, pair[entry], units)

    def sums(weights: Vector, places: np.ndarray, count: int) -> sparse.csr_array:
        return sparse.csr_array((weights, (places, columns)), (count, len(parts)))

    rows, states = np.unique(pair[entry]), np.unique(successor[entry])
    of_rows = sums(units / row_units[pair[entry]], pair[entry], x.size)[rows]
    of_states = sums(units * mass[entry] / masses[successor[entry]], successor[entry], len(x))[states]
    totals = [
        ((1 - np.bincount(pair, floor, x.size)) / row_units)[rows],
        (1 - np.bincount(successor, floor * mass, len(x)) / masses)[states],
    ]
    misses, gains = sparse.eye_array(len(states)), sums(is_gain * units / room, pair[entry], x.size)[rows]
    result = in_thread(
        linprog,
        np.append(np.zeros(len(parts)), np.ones(2 * len(states))),
        sparse.hstack([gains, sparse.csr_array((len(rows), 2 * len(states)))]),
        np.ones(len(rows)),
        sparse.block_array([[of_rows, None, None], [of_states, misses, -misses]]),
        np.clip(np.concatenate(totals), -_LARGEST, _LARGEST),
        [(0, most) for most in (*np.minimum(room / units, _LARGEST), *[None] * (2 * len(states)))],
        options=_OPTIONS,
    )
    if result.status != 0:
        return None
    return mass * (floor + np.bincount(entry, np.maximum(result.x[: len(parts)], 0) * units, len(pair)))
