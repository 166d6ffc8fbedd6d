"""A slow solver in arbitrary precision. It shares no arithmetic with the compiled one, which it checks.

It starts from the compiled solver's answer to save time, and stops only when every state's flow balances
to 30 digits, so a wrong start costs time and nothing else.
"""

import contextlib
import math
from collections import defaultdict
from typing import Any

import numpy as np

from occupancy.errors import SolverError, TooLargeError
from occupancy.jit import Table
from occupancy.polytope.problem import Problem, Solution
from occupancy.solvers.settings import MAX_ITERATIONS
from occupancy.solvers.single import solve_newton

MAX_WORK = 20_000_000


class _Regulariser:
    """g(u) = -R'(e ** u), shifted so that it is positive and falls to 0 as u grows."""

    def __init__(self, mp: Any, problem: Problem) -> None:
        self.mp, terms = mp, problem.regulariser.terms()
        self.entropy = mp.fsum(term.weight for term in terms if term.kind == "entropy")
        self.powers = [
            (mp.mpf(term.weight) * (term.power or 1), mp.mpf(term.power) - 1)
            for term in terms
            if term.kind != "entropy"
        ]

    def derivatives(self, u: Any) -> tuple[Any, Any]:
        """g(u) and -g'(u)."""
        parts = [(scale * self.mp.exp(rate * u), rate) for scale, rate in self.powers]
        parts.append((self.entropy * self.mp.exp(-u), -1) if u > 0 else (self.entropy * (1 - u), 1 / (u - 1)))
        return sum(part for part, _ in parts), -sum(part * rate for part, rate in parts)

    def log_x(self, g: Any) -> Any:
        # No single term exceeds g at the root, and g is convex, so Newton's steps rise to it from here.
        starts = [self.mp.log(g / scale) / rate for scale, rate in self.powers]
        if self.entropy:
            starts.append(1 - g / self.entropy if g > self.entropy else self.mp.log(self.entropy / g))
        u = max(starts)
        while len(starts) > 1:
            value, slope = self.derivatives(u)
            step = (value - g) / slope
            u += step
            if abs(step) < 1e-40:
                break
        return u


def solve_reference(problem: Problem, warm_start: Table | None, max_iter: int | None) -> Solution:
    """Solve `problem` with mpmath, exactly but for rounding 1 / alpha and the answer to float64."""
    try:
        import mpmath
    except ImportError:
        raise ValueError("mpmath is not installed; install this package with the extra [reference]") from None
    mdp, support, entries = problem.polytope.mdp, problem.polytope.support, problem.polytope.entries
    widths = np.add.reduceat(mdp.reachable, mdp.layout.offsets[:-1], dtype=float)
    if mdp.n_actions * np.sum(widths**3) > MAX_WORK:
        raise TooLargeError(f"the reference solver takes models with A * sum(width ** 3) up to {MAX_WORK:,}")
    mp = mpmath.mp.clone()
    mp.dps = 90 + int(math.log10(1 + np.abs(problem.loss).max()) + max(0, math.log10(problem.eta)))
    regulariser, states = _Regulariser(mp, problem), np.flatnonzero(mdp.reachable).tolist()
    pairs = {state: (state * mdp.n_actions + np.flatnonzero(support[state])).tolist() for state in states}
    rows: dict[int, dict[int, Any]] = defaultdict(dict)
    for pair, successor, probability in zip(*(column.tolist() for column in entries[:3]), strict=True):
        rows[pair][successor] = mp.mpf(probability)
    for row in rows.values():
        total = sum(row.values())
        row.update((successor, probability / total) for successor, probability in row.items())
    loss = [mp.mpf(value) * problem.eta for value in problem.loss.ravel().tolist()]
    initial = [mp.mpf(value) / mp.fsum(mdp.initial) for value in mdp.initial.tolist()]

    def dual_point(wanted: dict[int, Any], levels: dict[int, Any], lowest: Any) -> dict[str, Any]:
        """V as near to `wanted` as keeps each state's least g above lowest * level, and what follows from it."""
        V: dict[int, Any] = {}
        g: dict[int, Any] = {}
        new_levels = {}
        for state in reversed(states):
            Q = {pair: loss[pair] + sum(p * V[t] for t, p in rows[pair].items()) for pair in pairs[state]}
            new_levels[state] = max(min(Q.values()) - wanted.get(state, mp.inf), lowest * levels[state])
            V[state] = min(Q.values()) - new_levels[state]
            g.update((pair, value - V[state]) for pair, value in Q.items())
        log_x = {pair: regulariser.log_x(value) for pair, value in g.items()}
        mass, x, mismatch = defaultdict(mp.mpf, enumerate(initial)), {}, {}
        for state in states:
            ratio = mass[state] / sum(mp.exp(log_x[pair]) for pair in pairs[state])
            mismatch[state] = mp.log(ratio)
            for pair in pairs[state]:
                x[pair] = ratio * mp.exp(log_x[pair])
                for successor, probability in rows[pair].items():
                    mass[successor] += x[pair] * probability
        merit = mp.sqrt(sum(value**2 for value in mismatch.values()))
        return {"V": V, "levels": new_levels, "log_x": log_x, "x": x, "mismatch": mismatch, "merit": merit}

    def direction(point: dict[str, Any]) -> dict[int, Any]:
        matrix: dict[int, dict[int, Any]] = {state: defaultdict(mp.mpf) for state in states}
        right = dict.fromkeys(states, mp.zero)
        for state in states:
            for pair in pairs[state]:
                column = {state: mp.one} | {successor: -p for successor, p in rows[pair].items()}
                weight = point["x"][pair] / regulariser.derivatives(point["log_x"][pair])[1]
                for i, left in column.items():
                    right[i] += left * point["x"][pair] * point["mismatch"][state]
                    for j in (j for j in column if j >= i):
                        matrix[i][j] += weight * left * column[j]
        return _solve_symmetric(matrix, right)

    if warm_start is None:
        warm_start = np.ones(support.shape)
        with contextlib.suppress(SolverError):
            warm_start = solve_newton(problem, None, MAX_ITERATIONS)[0].x
    masses = np.fmax(warm_start.max(axis=1), 1e-320)
    point = dual_point({}, {state: regulariser.derivatives(mp.log(masses[state]))[0] for state in states}, 1)
    for iterations in range(max_iter or 1000):
        if point["merit"] < 1e-30:
            x, policy = np.zeros(support.shape), mdp.layout.uniform_policy()
            for own in pairs.values():
                x.flat[own] = [float(point["x"][pair]) for pair in own]
                policy.flat[own] = [float(point["x"][pair] / sum(point["x"][other] for other in own)) for pair in own]
            return Solution(x, policy, problem.objective(x), iterations)
        step = direction(point)
        for length in (mp.mpf(0.5) ** halvings for halvings in range(60)):
            trial = dual_point(
                {state: point["V"][state] + length * step[state] for state in states}, point["levels"], 0.5
            )
            if trial["merit"] < point["merit"]:
                break
        point = trial
    raise SolverError(f"the reference solver did not converge in {max_iter or 1000} iterations")


def _solve_symmetric(upper: dict[int, dict[int, Any]], right: dict[int, Any]) -> dict[int, Any]:
    """Gaussian elimination on a sparse positive definite matrix, given by its upper triangle."""
    for pivot, row in upper.items():
        for i in (i for i in row if i > pivot):
            factor = row[i] / row[pivot]
            right[i] -= factor * right[pivot]
            for j in (j for j in row if j >= i):
                upper[i][j] -= factor * row[j]
    for pivot, row in reversed(upper.items()):
        right[pivot] = (right[pivot] - sum(value * right[j] for j, value in row.items() if j > pivot)) / row[pivot]
    return right
