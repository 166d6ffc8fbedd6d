"""How far a point is from the conditions on pairs, flows and budgets, in twice the working precision."""

import numpy as np

from occupancy.jit import Const, Indices, Table, Vector, inline, kernel
from occupancy.jit.exact import exact_fma, two_sum
from occupancy.verifying.optimality.rows import Rows, add, entry_cost


@inline
def _add_product(high: float, low: float, factor: float, other: float) -> tuple[float, float]:
    product = factor * other
    total, error = two_sum(high, product)
    return total, low + (error + exact_fma(factor, other, -product))


@kernel
def reduced_loss(rows: Rows, gradient: Table, pair: int) -> tuple[float, float]:
    """gradient + discount * E[cost of the transition] - V(s), which is 0 at the optimum."""
    state, values, high, low = rows.state[pair], rows.values, 0.0, 0.0
    begin, end, is_set = rows.start[pair], rows.start[pair + 1], len(rows.origin) > 0
    for entry in range(np.uint64(begin), np.uint64(end)):
        p = rows.p[entry]
        if p > 0:
            cost, error = entry_cost(rows, entry, state)
            if is_set:
                low += rows.p_error[entry] * cost
                if rows.is_curved:  # the slope follows q
                    error += (p - rows.origin[entry]) / rows.step_size[entry]
            high, low = _add_product(high, low + p * error, p, cost)
    high, low = _add_product(0.0, rows.discount * (low + rows.row_error[pair] * high), rows.discount, high)
    leak, leak_error = two_sum(1.0, -rows.discount if begin < end else 0.0)
    low -= leak * values[1, state] + leak_error * values[0, state]
    high, low = _add_product(high, low, -leak, values[0, state])
    return two_sum(*add(high, low + gradient[1, pair], gradient[0, pair]))


@kernel
def reduced_losses(rows: Rows, gradient: Table, pairs: Indices, out: Vector) -> None:
    """`reduced_loss` at each of these pairs."""
    for pair in pairs:
        out[pair] = reduced_loss(rows, gradient, pair)[0]


@kernel
def imbalances(rows: Rows, x: Const[Vector], pairs: Indices, out: Table) -> None:
    """Add to `out` what enters each state from these pairs, less what leaves it."""
    successors, p, p_error, highs, lows = rows.successor, rows.p, rows.p_error, out[0], out[1]
    for pair in pairs:
        state, begin, end = rows.state[pair], rows.start[pair], rows.start[pair + 1]
        moving, moving_error = _add_product(0.0, 0.0, x[pair], rows.discount if begin < end else 0.0)
        high, low = add(moving, moving_error, -x[pair])
        moving_error += moving * rows.row_error[pair]
        for entry in range(np.uint64(begin), np.uint64(end)):
            if successors[entry] != state:
                successor, flow = np.uint64(successors[entry]), moving * p[entry]
                error = exact_fma(moving, p[entry], -flow) + moving_error * p[entry]
                error += moving * p_error[entry] if len(p_error) else 0.0
                highs[successor], lows[successor] = add(highs[successor], lows[successor] + error, flow)
                high, low = add(high, low - error, -flow)
        highs[state], lows[state] = add(highs[state], lows[state] + low, high)


@kernel
def add_scaled(total: Table, factor: float, terms: Const[Vector]) -> None:
    """total += factor * terms"""
    for at in range(len(terms)):
        total[0, at], total[1, at] = two_sum(*_add_product(total[0, at], total[1, at], factor, terms[at]))


@kernel
def add_priced(total: Table, slope: Vector, prices: Table, costs: Const[Table]) -> None:
    """total += slope + prices @ costs"""
    add_scaled(total, 1.0, slope)
    for at in range(prices.size):
        if prices.flat[at] != 0:
            add_scaled(total, prices.flat[at], costs[at % len(costs)])


@kernel
def overruns(costs: Const[Table], x: Const[Vector], limits: Vector, out: Vector) -> None:
    """out = costs @ x - limits"""
    for row in range(len(costs)):
        high, low = -limits[row], 0.0
        for at in range(len(x)):
            high, low = _add_product(high, low, costs[row, at], x[at])
        out[row] = high + low
