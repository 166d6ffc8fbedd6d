"""The constraints that a claim violates as it stands."""

from typing import Any, NamedTuple

import numpy as np

from occupancy.jit import Const, Flags, Table, Vector, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.polytope.l1_set import L1Set
from occupancy.verifying.optimality.derivatives import NEGLIGIBLE
from occupancy.verifying.optimality.point import Point
from occupancy.verifying.optimality.rows import Rows


class Violations(NamedTuple):
    """The largest, with words for it; each state's inflow and its relative error; and that of each pair's q."""

    infeasibility: float
    worst: str
    inflow: Vector
    flows: Vector
    rows: Table


@kernel
def _relative(a: Const[Vector], b: Const[Vector], out: Vector) -> None:
    for at in range(len(a)):
        error = (abs(a[at] - b[at]) - NEGLIGIBLE) / max(abs(a[at]), abs(b[at]), NEGLIGIBLE)
        out[at] = max(error, 0.0) if error == error else np.inf


def relative(a: Any, b: Any) -> Any:
    """|a - b| over the larger of the two, but for a negligible difference. NaN is infinitely far off."""
    _relative(a.ravel(), b.ravel(), (out := np.empty(a.shape)).ravel())
    return out


@kernel
def _flows(rows: Rows, x: Table, q: Vector, is_goal: Const[Flags], inflow: Vector, outflow: Vector) -> float:
    """Add to each state's flows, by q or, if that is empty, by the rows. Returns the largest violation."""
    for pair in range(x.size):
        mass = x.flat[pair]
        outflow[rows.state[pair]] += mass
        for entry in range(np.uint64(rows.start[pair]), np.uint64(rows.start[pair + 1])):
            inflow[np.uint64(rows.successor[entry])] += q[entry] if len(q) else rows.discount * mass * rows.p[entry]
    largest = 0.0
    for state in range(len(x)):
        inflow[state] = 0.0 if len(is_goal) and is_goal[state] else inflow[state]
        size = abs(outflow[state] - inflow[state]) / max(min(outflow[state], inflow[state]), 1.0)
        largest = max(largest, size) if size == size else np.inf
    return largest


def violations(point: Point, claim: Table, x: Table, q: Vector | None) -> Violations:
    """`x` is the part of the claim that makes sense, and the point's rows stand in for a q that is not given.

    A flow's violation is relative if the flow is above 1, and a budget's is relative to the sum of its terms' sizes.
    """
    polytope, inflow, outflow, rows = point.polytope, point.initial.copy(), np.zeros(len(x)), np.zeros(x.size)
    given = np.zeros(0) if q is None else q, np.zeros(0, bool) if polytope.goal is None else polytope.goal
    sizes = {
        "an entry is negative, or no policy visits it": abs(claim - x).max(),
        "a state's flow does not balance": call_unchecked(_flows, point.rows, x, *given, inflow, outflow),
        "x does not sum to 1": abs(x.sum() - 1) if polytope.kind == "long-run" else 0.0,
    }
    if point.n_budgets:
        costs, budgets = point.costs[: point.n_budgets], polytope.budgets
        spent, scales = costs @ x.ravel(), np.maximum(np.abs(costs) @ x.ravel(), np.abs(budgets) + NEGLIGIBLE)
        index = (shares := (spent - budgets) / scales).argmax()
        sizes[f"x spends {spent[index]:.10g} of budget {index}, which is {budgets[index]:.10g}"] = shares[index]
    if q is not None:
        pair, successor, lower, upper = polytope.entries
        mass = x.ravel()[pair]
        beyond, sums = np.abs(q - np.clip(q, lower * mass, upper * mass)), np.bincount(pair, q, x.size)[pair]
        of_row = np.abs(sums - mass)
        if isinstance(polytope.model, L1Set):  # its bounds are differences, and so are not exact
            distances = np.bincount(pair, np.abs(q - polytope.model.centre_values * mass), x.size)
            of_row = np.maximum(of_row, (distances - polytope.model.radius.ravel() * x.ravel())[pair] / 2)
            beyond = np.maximum(-q, 0)
        # An entry beyond its bound matters by the flow that it takes from its pair, or gives to its successor.
        lighter = np.minimum(mass, outflow[successor])
        np.maximum.at(rows, pair, np.maximum(relative(lighter + beyond, lighter), relative(mass + of_row, mass)))
        sizes["q leaves the confidence set"] = np.maximum(beyond, of_row).max(initial=0)
    sizes = {words: float(size) if size == size else np.inf for words, size in sizes.items()}
    worst = max(sizes, key=sizes.__getitem__)
    return Violations(sizes[worst], worst, inflow, relative(outflow, inflow), rows.reshape(x.shape))
