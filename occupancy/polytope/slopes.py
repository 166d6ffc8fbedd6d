"""A regulariser's derivatives at a given point, in NumPy."""

from typing import Any

import numpy as np

from occupancy.jit import Table, Vector
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import counted_pairs
from occupancy.regularisers.complement import complements
from occupancy.regularisers.separable import Piece, Regulariser


def derivatives_at(function: Regulariser, x: Any) -> tuple[Any, Any]:
    """The slope and the bend of a separable function wherever x is positive, and 0 elsewhere."""
    slope, bend, positive = np.zeros(x.shape), np.zeros(x.shape), x > 0
    if (terms := function.built_in_terms()) is None:
        logs = np.log(x[positive]).tolist()
        slope[positive], bend[positive] = list(map(function.slope, logs)), list(map(function.bend, logs))
    for kind, weight, power in terms or ():
        if kind == "entropy":
            slope[positive] += weight * (np.log(x[positive]) + 1)
            bend[positive] += weight
        else:
            steepness = weight * (power or 1.0) * x[positive] ** (power - 1)
            slope[positive] -= steepness
            bend[positive] += (1 - power) * steepness
    return slope, bend


def _log_policy(x: Table) -> tuple[Table, Table]:
    policy = np.divide(x, x.sum(axis=1, keepdims=True), out=np.zeros(x.shape), where=x > 0)
    return policy, np.log(np.where(policy > 0, policy, 1.0))


def slopes_at(polytope: Polytope, pieces: list[Piece], x: Table) -> Table:
    """The gradient of the pieces' terms in x."""
    total = np.zeros(x.shape)
    for target, function, weight in pieces:
        weights = np.where(counted_pairs(polytope, target), weight, 0.0)
        if target == "policy":
            policy, logs = _log_policy(x)
            total += weights * (logs + 1) - (weights * policy).sum(axis=1, keepdims=True)
        elif target == "complement":
            total += complements(weights * derivatives_at(function, complements(x))[0])
        else:
            total += weights * derivatives_at(function, x)[0]
    return total * polytope.support


def changes_of_terms(polytope: Polytope, pieces: list[Piece], point: Any, change: Any) -> Table:
    """The change in each pair's terms when the point (x, q) moves by `change`."""
    x, total = point[0], np.zeros(polytope.shape)
    for target, function, weight in pieces:
        if target == "policy":
            policy, logs = _log_policy(x)
            own = (logs + 1) * change[0] - policy * change[0].sum(axis=1, keepdims=True)
        elif target == "complement":
            own = derivatives_at(function, complements(x))[0] * complements(change[0])
        else:
            own = derivatives_at(function, x)[0] * change[0] * counted_pairs(polytope, target)
        if target == "transitions":
            moved = derivatives_at(function, point[1])[0] * change[1]
            own += np.bincount(polytope.entries.pair, moved, x.size).reshape(x.shape)
        total += np.where(polytope.support, weight * own, 0.0)
    return total


def entry_derivatives(polytope: Polytope, pieces: list[Piece], q: Vector) -> Any:
    """The slope and the bend of the pieces on transitions, as two vectors over the entries."""
    total = np.zeros((2, len(q)))
    for target, function, weight in pieces:
        if target == "transitions":
            weights = np.where(polytope.support, weight, 0.0).ravel()[polytope.entries.pair]
            total += weights * np.array(derivatives_at(function, q))
    return total
