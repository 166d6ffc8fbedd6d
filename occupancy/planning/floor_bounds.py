"""Comp-UOB over rows that have only lower bounds. Its time follows the positive bounds, and it sorts nothing."""

import numpy as np

from occupancy.jit import Const, Indices, Padded, Table, Vector, kernel
from occupancy.jit.lanes import LANES, fma, larger, load, splat, store
from occupancy.mdp.dynamics import Dynamics
from occupancy.mdp.layout import Layout


class Floors(Padded):
    """All models whose probabilities are at least `lower` at the entries of `rows`. The rest may go anywhere."""

    rows: Dynamics
    lower: Vector
    spare: Vector  # each row's mass beyond its bounds
    chance: Table  # two layers' probabilities of reaching each of four targets

    def __init__(self, layout: Layout, rows: Dynamics) -> None:
        self.rows, self.chance = rows, np.zeros((2, LANES * max(layout.widths)))
        self.lower, self.spare = np.zeros(len(rows.probability)), np.ones(len(rows.row_start) - 1)


@kernel
def most_visits(floors: Floors, policy: Table, targets: Const[Indices], out: Vector) -> None:
    """The largest probability of visiting each target, of which there is one in each layer."""
    rows, offsets, n_actions = floors.rows, floors.rows.offsets, np.uint64(policy.shape[1])
    lower, spare, row_start, successor = floors.lower, floors.spare, rows.row_start, rows.successor
    for last in range(len(targets) - 1, -1, -LANES):
        here, ahead, best = floors.chance[0], floors.chance[1], splat(0.0)
        for layer in range(last, -1, -1):
            start, width = offsets[layer], offsets[layer + 1] - offsets[layer]
            here, ahead, best_ahead, best = ahead, here, best, splat(0.0)
            row = np.uint64(rows.first_row[layer] if layer < last else 0)
            for state in range(width):
                value = splat(0.0)
                for action in range(n_actions * np.uint64(layer < last)):
                    most = best_ahead * spare[row]
                    for entry in range(np.uint64(row_start[row]), np.uint64(row_start[row + np.uint64(1)])):
                        most = fma(load(ahead, LANES * successor[entry]), lower[entry], most)
                    value, row = fma(most, policy[np.uint64(start + state), action], value), row + np.uint64(1)
                store(here, LANES * state, value)
                best = larger(value, best)
            if last - layer < LANES:  # this layer's target takes the next lane
                place = LANES * (targets[layer] - start)
                here[place + last - layer] = 1.0
                best = larger(load(here, place), best)
        visits = splat(0.0)
        for state in range(len(rows.initial)):
            visits = fma(load(here, LANES * state), rows.initial[state], visits)
        store(ahead, 0, visits)
        for index in range(min(LANES, last + 1)):
            out[last - index] = ahead[index]
