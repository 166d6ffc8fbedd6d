"""A problem as a conic program: linear constraints, and a cone of three rows for each term of the regulariser."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occupancy.jit import Indices, Table, Vector
from occupancy.planning.plan import plan
from occupancy.polytope.matrices import cost_rows, selector
from occupancy.polytope.problem import Problem, Solution, counted_pairs
from occupancy.regularisers.separable import Term

# Clarabel takes a problem with costs near 1e11 for unbounded. This is in units of the regulariser's weight.
COST_CAP = 1e6


class Curve(NamedTuple):
    """The sum of `weights` times a `Term` of argument @ z. Entropy is relative to reference @ z, if there is one."""

    kind: str
    power: float
    weights: Vector
    argument: Any
    reference: Any = None


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """Minimise cost . z + the `curves`, with equalities @ z = totals and inequalities @ z <= limits.

    z holds the components of the polytope's variables that are `free` to be positive. The objective is the problem's,
    less a constant, divided by the regulariser's largest weight.
    """

    cost: Vector
    equalities: Any
    totals: Vector
    inequalities: Any
    limits: Vector
    free: Indices
    curves: list[Curve]


def _unit(problem: Problem) -> float:
    """The largest weight that a term of the regulariser has, after eta."""
    weights = [
        term.weight * np.max(np.broadcast_to(weight, problem.loss.shape), where=problem.polytope.support, initial=0)
        for target, function, weight in problem.pieces()
        for term in _terms(target, function)
    ]
    return float(max(weights)) or 1.0


def _terms(target: str, function: Any) -> list[Term]:
    return [Term("entropy", 1.0)] if target == "policy" else function.terms()


def linear_cost(problem: Problem, free: Indices, cap: float = COST_CAP) -> Vector:
    """The cost of the `free` variables, less what all policies pay alike. No pair's is above `cap`."""
    polytope, loss, unit = problem.polytope, problem.loss, _unit(problem)
    entry_loss = 0.0 if problem.entry_loss is None else problem.entry_loss
    if polytope.is_known and problem.entry_loss is not None:
        loss = loss + np.bincount(polytope.entries.pair, polytope.entries.upper * entry_loss, loss.size).reshape(
            loss.shape
        )
    if not polytope.is_layered:
        least = 0.0 if polytope.kind == "goal" else loss[polytope.support].min()
        return np.minimum((loss.ravel()[free] - least) / unit, cap)
    action_values: Table = plan(polytope.unconstrained, loss).action_values
    values = action_values.min(axis=1)
    cost = np.minimum((action_values - values[:, None]) / unit, cap).ravel()
    if not polytope.is_known:
        pair, successor = polytope.entries[:2]
        of_entries = (values[successor] - (action_values - loss).ravel()[pair] + entry_loss) / unit
        cost = np.concatenate([cost, of_entries, np.zeros(len(pair))])
    return cost[free]


def formulate(problem: Problem, cap: float = COST_CAP) -> ConicProgram:
    """The program for `problem`."""
    polytope, matrices = problem.polytope, problem.polytope.unconstrained.matrices()
    free = np.flatnonzero(matrices.free)
    z = sparse.eye_array(len(matrices.free), format="csr")[:, free]
    curves, equalities, sides = list(_curves(problem, z)), matrices.equalities @ z, matrices.inequalities @ z
    rows, sides = np.flatnonzero(np.diff(equalities.indptr)), sides[np.flatnonzero(np.diff(sides.indptr))]
    # The cones keep x positive, and q too if they are on it.
    n_curved = polytope.support.size + problem.is_on_transitions * len(polytope.entries.pair)
    # Each budget is in units of its own costs.
    sizes = np.abs(polytope.costs).max(axis=(1, 2), where=polytope.support, initial=0)
    sizes[sizes == 0] = 1.0
    budgets = cost_rows(polytope, len(matrices.free)).multiply(1 / sizes[:, None]) @ z
    inequalities = sparse.vstack([sides, -z[free[free >= n_curved]], budgets], format="csr")
    limits = np.concatenate([np.zeros(inequalities.shape[0] - len(sizes)), polytope.budgets / sizes])
    cost = linear_cost(problem, free, cap)
    return ConicProgram(cost, equalities[rows], matrices.totals[rows], inequalities, limits, free, curves)


def _curves(problem: Problem, z: Any) -> Iterator[Curve]:
    polytope, unit, pairs = problem.polytope, _unit(problem), np.arange(problem.loss.size)
    x, states = z[: len(pairs)], selector(pairs // polytope.shape[1], polytope.shape[0])
    for target, function, weight in problem.pieces():
        weights = np.broadcast_to(weight, polytope.shape).ravel() / unit
        owners = np.flatnonzero(counted_pairs(polytope, target).ravel() & (weights > 0))
        argument, reference = x[owners], None
        if target in ("complement", "policy"):
            masses = (states @ x)[owners // polytope.shape[1]]
            argument, reference = (masses - argument, None) if target == "complement" else (argument, masses)
        if target == "transitions":
            pair, probability = polytope.entries.pair, polytope.entries.upper
            q = sparse.diags_array(probability) @ x[pair] if polytope.is_known else z[len(pairs) :]
            used = np.flatnonzero((polytope.support.ravel() & (weights > 0))[pair])
            argument, owners = sparse.vstack([argument, q[used]], format="csr"), np.append(owners, pair[used])
        for term in _terms(target, function) if len(owners) else ():
            yield Curve(term.kind, term.power, term.weight * weights[owners], argument, reference)


def solution_from(problem: Problem, program: ConicProgram, z: Any, iterations: int = 0) -> Solution:
    """The solution that the program's variable z stands for."""
    polytope, n_pairs = problem.polytope, problem.loss.size
    whole = np.zeros(n_pairs + (0 if polytope.is_known else len(polytope.entries.pair)))
    kept = program.free < len(whole)
    whole[program.free[kept]] = np.asarray(z)[kept]
    x = whole[:n_pairs].reshape(polytope.shape)
    return problem.solution(x, iterations, None if polytope.is_known else whole[n_pairs:])
