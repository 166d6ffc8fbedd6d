"""The regulariser's gradient at a point, and its `bend`: how the gradient changes with ln x.

An entry that has no mass is taken at `NEGLIGIBLE`. If it would not grow even from there, the optimum is below it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from occupancy.jit import Const, Table, Vector, kernel
from occupancy.polytope.problem import Problem, counted_pairs
from occupancy.regularisers.separable import Regulariser

NEGLIGIBLE = 1e-300
# Slopes are cut off here, so that their sums stay finite.
_LARGEST = 1e290


class Derivatives(NamedTuple):
    """Those of the terms in x are (S, A), and those of the terms in q have one number for each entry, or are None."""

    gradient: Table
    bend: Table  # of each pair's own terms, but for PolicyEntropy
    temperatures: Table  # PolicyEntropy's weights
    mass_bend: Table  # how a pair's gradient grows with the logarithm of its state's mass
    coupling: Any  # (S, A, A), to add to diag(bend); None if no term couples a state's pairs
    entry_slope: Any
    entry_bend: Any


@kernel
def _add_built_in(is_entropy: bool, scale: float, power: float, weights: Vector, z: Vector, out: Table) -> None:
    """The slope and the bend of z ln z, of -z ** power or, with a power of 0, of -ln z."""
    for at in range(len(z)):
        if weights[at] > 0:
            own = z[at] if z[at] != 0 else NEGLIGIBLE
            if is_entropy:
                slope, bend = math.log(own) + 1, 1.0
            else:
                slope = -min(power * own ** (power - 1) if power else 1 / own, _LARGEST / scale)
                bend = (power - 1) * slope
            out[0, at] += weights[at] * (scale * slope)
            out[1, at] += weights[at] * (scale * bend)


@kernel
def _add_users(function: Regulariser, weights: Const[Vector], z: Const[Vector], out: Table) -> None:
    for at in range(len(z)):
        if weights[at] > 0:
            log = math.log(z[at] if z[at] != 0 else NEGLIGIBLE)
            out[0, at] += weights[at] * min(max(function.slope(log), -_LARGEST), _LARGEST)
            out[1, at] += weights[at] * min(function.bend(log), _LARGEST)


def _add_slope_and_bend(function: Regulariser, weights: Any, z: Any, out: Any) -> Any:
    """Add both at z, times the weights, to the two halves of `out`."""
    arguments, terms = (weights.ravel(), z.ravel(), out.reshape(2, -1)), function.built_in_terms()
    for kind, scale, power in terms or ():
        _add_built_in(kind == "entropy", scale, power, *arguments)
    if not terms:
        try:
            _add_users(function, *arguments)
        except OverflowError:  # a slope in plain Python, at an entry far too small
            out[0], out[1] = -_LARGEST * weights, _LARGEST * weights
    return out


def derivatives(problem: Problem, x: Table, p: Vector) -> Derivatives:
    """At a non-negative x, whose rows of transitions are p."""
    polytope, own, coupling, of_entries = problem.polytope, np.zeros((4, *x.shape)), None, None
    gradient, bend, temperatures, mass_bend = own[0], own[1], own[2], own[3]
    has_entropy = False
    for target, function, weight in problem.pieces():
        weights = np.where(counted_pairs(polytope, target), weight, 0.0)
        if target in ("complement", "policy") and coupling is None:
            coupling, identity = np.zeros((*x.shape, x.shape[1])), np.eye(x.shape[1])
        if target == "policy":
            temperatures += weights
            has_entropy = True
        elif target == "complement":
            rest = x @ (others := 1 - identity)
            slopes, bends = _add_slope_and_bend(function, weights, rest, np.zeros((2, *x.shape)))
            coupling += others @ (bends[..., None] * (others * x[:, None] / (rest + (rest == 0))[..., None]))
            gradient += slopes @ others
            mass_bend += bends @ others
        else:
            _add_slope_and_bend(function, weights, x, own[:2])
        if target == "transitions":
            pair, of_entries = polytope.entries.pair, np.zeros((2, len(p))) if of_entries is None else of_entries
            weights = np.where(polytope.support, weight, 0.0).ravel()[pair]
            _add_slope_and_bend(function, weights, x.ravel()[pair] * p, of_entries)
    if has_entropy:
        masses = x.sum(axis=1, keepdims=True)
        policy = x / (masses + (masses == 0))
        # Tied cycles may differ by far less than the rounding of 1, so a nearly sure action's slope keeps its digits.
        above_mean = temperatures - np.take_along_axis(temperatures, x.argmax(axis=1, keepdims=True), 1)
        above_mean -= (above_mean * policy).sum(axis=1, keepdims=True)
        logs = np.where(policy > 0.5, np.log1p(policy @ (identity - 1)), np.log(policy))
        logs = np.where(x > 0, logs, math.log(NEGLIGIBLE) - np.log(masses))
        gradient += np.where(masses > 0, temperatures * logs + above_mean, 0.0)  # without mass, see soft_minimum
        spread = temperatures[..., None] + above_mean[:, None]
        coupling += temperatures[..., None] * identity - spread * policy[:, None]
    mass_bend += bend
    if of_entries is None:
        return Derivatives(gradient, bend, temperatures, mass_bend, coupling, None, None)
    mass_bend += np.bincount(polytope.entries.pair, p * of_entries[1], x.size).reshape(x.shape)
    return Derivatives(gradient, bend, temperatures, mass_bend, coupling, *of_entries)
