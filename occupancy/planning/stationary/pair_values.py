"""The values of single pairs, as fast as their rows allow."""

from typing import Any

import numpy as np

from occupancy.jit import Const, Links, Vector, inline
from occupancy.jit.exact import exact_fma
from occupancy.jit.lanes import LANES, fma, gather, load, splat, total
from occupancy.planning.stationary.choices import Choices

_BLOCK = 4 * LANES
unsigned: Any = np.uint64  # such an index compiles without a test for negative values
signed: Any = np.int64


@inline
def _dot(probability: Const[Vector], begin: int, part: Vector) -> float:
    """Over the whole blocks of `part`. Four sums at once keep the processor from waiting for any."""
    one = two = three = four = splat(0.0)
    for at in range(0, len(part) - _BLOCK + 1, _BLOCK):
        one = fma(load(probability, begin + at), load(part, at), one)
        two = fma(load(probability, begin + at + LANES), load(part, at + LANES), two)
        three = fma(load(probability, begin + at + 2 * LANES), load(part, at + 2 * LANES), three)
        four = fma(load(probability, begin + at + 3 * LANES), load(part, at + 3 * LANES), four)
    return total((one + two) + (three + four))


@inline
def row_mean(successor: Const[Links], probability: Const[Vector], begin: int, end: int, values: Vector) -> float:
    """The sum of probability * values[successor] over the entries from `begin` up to `end`."""
    mean = 0.0
    if end - begin >= _BLOCK:
        if end - begin == len(values):  # a whole row needs no indirection
            mean, begin = _dot(probability, begin, values), end - len(values) % _BLOCK
        partial = splat(0.0)
        while begin + LANES <= end:
            partial = fma(load(probability, begin), gather(values, successor, begin), partial)
            begin += LANES
        mean += total(partial)
    entry, last, one = unsigned(begin), unsigned(end), unsigned(1)
    while entry + one < last:  # two at a time, as LLVM's own unrolling costs more than a short row does
        second = probability[entry + one] * values[successor[entry + one]]
        mean += exact_fma(probability[entry], values[successor[entry]], second)
        entry += one + one
    return exact_fma(probability[entry], values[successor[entry]], mean) if entry < last else mean


@inline
def pair_value(choices: Choices, pair: int, values: Vector) -> float:
    """loss + discount * E[values]"""
    begin, end = choices.row_start[unsigned(pair)], choices.row_start[unsigned(pair + 1)]
    return choices.loss[unsigned(pair)] + choices.discount * row_mean(
        choices.successor, choices.probability, begin, end, values
    )


@inline
def whole_row_means(
    probability: Const[Vector], begin: Links, values: Vector, means: Vector, is_backwards: bool
) -> None:
    """`row_mean` of rows that hold every state. Four are read at once, since memory serves them faster so."""
    size = len(values)
    for turn in range(0, size, 4):
        row = max(size - 4 - turn, 0) if is_backwards else min(turn, size - 4)
        a, b, c, d = begin[row], begin[row + 1], begin[row + 2], begin[row + 3]
        one = two = three = four = splat(0.0)
        for at in range(0, size - LANES + 1, LANES):
            part = load(values, at)
            one, two = fma(load(probability, a + at), part, one), fma(load(probability, b + at), part, two)
            three, four = fma(load(probability, c + at), part, three), fma(load(probability, d + at), part, four)
        means[row], means[row + 1], means[row + 2], means[row + 3] = total(one), total(two), total(three), total(four)
        for at in range(size - size % LANES, size):
            for each in range(row, row + 4):
                means[each] += probability[begin[each] + at] * values[at]
