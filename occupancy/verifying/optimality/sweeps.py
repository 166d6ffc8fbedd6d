"""Values that fit a claim, a state at a time from the last layer to the first."""

import math

import numpy as np

from occupancy.jit import Const, Flags, Indices, Mask, Table, Vector, inline, kernel
from occupancy.jit.exact import two_sum
from occupancy.verifying.optimality.residuals import reduced_loss
from occupancy.verifying.optimality.rows import Rows, add, respond

_MOST_STEPS, _ROUNDING = 100, 1e-15


@inline
def _raise_value(rows: Rows, state: int, high: float, low: float) -> None:
    values = rows.values
    values[0, state], values[1, state] = two_sum(*add(values[0, state], values[1, state] + low, high))


@kernel
def soft_minimum(reduced: Vector, allowed: Const[Flags], temperatures: Vector, policy: Vector) -> float:
    """The least of sum(policy * (reduced + temperatures * ln policy)) over the allowed actions. Sets `policy`."""
    level, least = np.inf, np.inf
    for action in range(len(policy)):
        least = min(least, reduced[action]) if allowed[action] else least
    for action in range(len(policy)):
        level = min(level, reduced[action] - least + temperatures[action]) if allowed[action] else level
    # From the level at which one action has it all, Newton's steps fall to that at which the policy sums to 1.
    for _ in range(_MOST_STEPS):
        total, slope, mean_temperature, greedy = 0.0, 0.0, 0.0, -1
        for action in range(len(policy)):
            policy[action], gap = 0.0, reduced[action] - least
            if allowed[action] and temperatures[action] > 0:
                policy[action] = math.exp((level - gap) / temperatures[action] - 1)
                total, slope = total + policy[action], slope + policy[action] / temperatures[action]
                mean_temperature += policy[action] * temperatures[action]
            elif allowed[action] and gap <= level:
                greedy = action
        if total <= 1 + _ROUNDING:
            if greedy >= 0:
                policy[greedy] = max(1 - total, 0.0)
            break
        level -= math.log(total) * total / slope
    return least + level - mean_temperature


@kernel
def best_policies(
    reduced: Table, support: Const[Mask], temperatures: Table, states: Indices, policy: Table, out: Vector
) -> None:
    """`soft_minimum` at each of these states."""
    for state in states:
        out[state] = soft_minimum(reduced[state], support[state], temperatures[state], policy[state])


@kernel
def fit_to_heaviest(rows: Rows, gradient: Table, x: Const[Table], first: int, last: int) -> None:
    """From `last` down to `first`, give each state the value at which its heaviest pair's condition holds."""
    for state in range(last, first - 1, -1):
        heaviest = 0
        for action in range(x.shape[1]):
            heaviest = action if x[state, action] > x[state, heaviest] else heaviest
        if x[state, heaviest] > 0:
            _raise_value(rows, state, *reduced_loss(rows, gradient, state * x.shape[1] + heaviest))


@kernel
def sweep(
    rows: Rows,
    gradient: Table,
    x: Const[Table],
    states: Indices,
    support: Const[Mask],
    responsive: Const[Flags],
    temperatures: Table,
    margins: Vector,
    scratch: Table,
) -> None:
    """Fit these states' values in turn, after moving the rows of their `responsive` pairs.

    A state without mass gets the value of its best policy, less its margin.
    """
    for state in states:
        mass, first = 0.0, state * x.shape[1]
        for action in range(x.shape[1]):
            mass += x[state, action]
            if responsive[first + action]:
                respond(rows, first + action)
        fit_to_heaviest(rows, gradient, x, state, state)
        for _ in range(0 if mass > 0 else 2):  # the first pass takes out what is large
            for action in range(x.shape[1]):
                scratch[0, action] = reduced_loss(rows, gradient, first + action)[0] if support[state, action] else 0.0
            best = soft_minimum(scratch[0], support[state], temperatures[state], scratch[1])
            _raise_value(rows, state, best, -margins[state])
