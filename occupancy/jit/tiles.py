"""Squares of LANES by LANES numbers, which kernels hold in registers as a tuple of rows."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from occupancy.jit.lanes import LANES, Lanes, call_llvm, shuffle

_ROW = Lanes._numba_type_
_TILE = types.UniTuple(_ROW, LANES)


def _on_rows(result: Any, emit: Callable[..., Any], *kinds: Any) -> Any:
    """An intrinsic's answer, for a function that takes and gives tiles as lists of rows."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = [
            [builder.extract_value(value, row) for row in range(LANES)] if kind == _TILE else value
            for kind, value in zip(kinds, values, strict=True)
        ]
        answer = emit(builder, *arguments)
        return context.make_tuple(builder, _TILE, answer) if result == _TILE else answer

    return result(*kinds), lower


def _rows(context: Any, builder: Any, declared: Any, values: Any, step: int, kind: Any) -> list[Any]:
    first = builder.gep(context.make_array(declared.args[0])(context, builder, values[0]).data, [values[1]])
    return [
        builder.bitcast(builder.gep(first, [values[1].type(step * row)]), kind.as_pointer()) for row in range(LANES)
    ]


@intrinsic
def load_tile(typing: Any, array: Any, start: Any) -> Any:
    """array[start : start + LANES ** 2]"""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> Any:
        places = _rows(context, builder, declared, values, LANES, context.get_value_type(_ROW))
        return context.make_tuple(builder, _TILE, [builder.load(place, align=8) for place in places])

    return _TILE(array, types.int64), emit


@intrinsic
def store_tile(typing: Any, array: Any, start: Any, tile: Any) -> Any:
    """array[start : start + LANES ** 2] = tile"""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> None:
        for row, place in enumerate(_rows(context, builder, declared, values, LANES, context.get_value_type(_ROW))):
            builder.store(builder.extract_value(values[2], row), place, align=8)

    return types.none(array, types.int64, _TILE), emit


@intrinsic
def repeat_each(typing: Any, array: Any, start: Any) -> Any:
    """The tile whose row i has array[start + i] in every lane."""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> Any:
        nothing, rows = context.get_value_type(_ROW)(ir.Undefined), []
        for place in _rows(context, builder, declared, values, 1, ir.DoubleType()):
            first = builder.insert_element(nothing, builder.load(place), ir.IntType(32)(0))
            rows.append(shuffle(builder, first, first, [0] * LANES))
        return context.make_tuple(builder, _TILE, rows)

    return _TILE(array, types.int64), emit


@intrinsic
def zero_tile(typing: Any) -> Any:
    """All zeros."""
    return _on_rows(_TILE, lambda _: [ir.VectorType(ir.DoubleType(), LANES)(0.0)] * LANES)


@intrinsic
def add_times(typing: Any, sums: Any, tile: Any, factors: Any) -> Any:
    """sums + tile * factors, where each row has the same factors."""

    def emit(builder: Any, sums: Any, rows: Any, factors: Any) -> Any:
        return [call_llvm(builder, "fmuladd", row, factors, own) for own, row in zip(sums, rows, strict=True)]

    return _on_rows(_TILE, emit, _TILE, _TILE, _ROW)


@intrinsic
def column_products(typing: Any, tile: Any, other: Any) -> Any:
    """The sum of the rows of tile * other."""

    def emit(builder: Any, rows: Any, others: Any) -> Any:
        sums = [
            call_llvm(builder, "fmuladd", rows[at], others[at], builder.fmul(rows[at + 1], others[at + 1]))
            for at in range(0, LANES, 2)
        ]
        while len(sums) > 1:
            sums = [builder.fadd(*pair) for pair in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    return _on_rows(_ROW, emit, _TILE, _TILE)


def _exchange(builder: Any, upper: Any, lower: Any, bit: int) -> tuple[Any, Any]:
    """Two rows, after their blocks of `bit` lanes have been transposed two by two."""
    first = [LANES + at - bit if at & bit else at for at in range(LANES)]
    return shuffle(builder, upper, lower, first), shuffle(builder, upper, lower, [at + bit for at in first])


@intrinsic
def row_totals(typing: Any, tile: Any) -> Any:
    """Each row's total, in the lane of its number."""

    def emit(builder: Any, rows: Any) -> Any:
        while len(rows) > 1:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*_exchange(builder, *pair, LANES // len(rows))) for pair in pairs]
        return rows[0]

    return _on_rows(_ROW, emit, _TILE)


@intrinsic
def transposed(typing: Any, tile: Any) -> Any:
    """Rows for columns."""

    def emit(builder: Any, rows: Any) -> Any:
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):
            for at in (at for at in range(LANES) if not at & bit):
                rows[at], rows[at + bit] = _exchange(builder, rows[at], rows[at + bit], bit)
        return rows

    return _on_rows(_TILE, emit, _TILE)
