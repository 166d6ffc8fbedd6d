"""A few float64 numbers that kernels handle as one value: eight with AVX-512, and otherwise four.

Our loops run over a layer's states, often 3 to 50 of them. Numba's own vectoriser spends more on
set-up and remainders than on such a loop, and it cannot vectorise a power. LLVM lowers these lanes to
whatever the processor has. `load` and `store` check no bounds: pad every array to a multiple of LANES.
"""

import math
import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.core.imputils import lower_builtin
from numba.extending import intrinsic, models, register_model, type_callable

from occupancy.errors import one_of

_IS_WIDE = "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)
LANES = int(one_of("OCCUPANCY_LANES", os.environ.get("OCCUPANCY_LANES", "8" if _IS_WIDE else "4"), ("4", "8")))
_REALS = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_POSITION = ir.IntType(32)


class LanesType(types.Type):
    """Numba's name for `Lanes`."""


_LANES = LanesType("lanes")


class Lanes:
    """Annotates lanes. They take + - * /, with each other and with numbers."""

    _numba_type_ = _LANES

    if TYPE_CHECKING:

        def __add__(self, other: "Lanes | float") -> "Lanes": ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, _REALS)


def padded(count: Any) -> Any:
    """`count` rounded up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    """Emit the choice of these positions in `left` followed by `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(_POSITION, LANES)(order))


def _widen(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    widened = []
    for kind, value in zip(kinds, values, strict=True):
        if kind != _LANES:
            number = context.cast(builder, value, kind, types.float64)
            first = builder.insert_element(_REALS(ir.Undefined), number, _POSITION(0))
            value = shuffle(builder, first, first, [0] * LANES)
        widened.append(value)
    return widened


def call_llvm(builder: Any, name: str, *values: Any) -> Any:
    """Emit one of LLVM's lane-wise intrinsics."""
    kind = ir.FunctionType(_REALS, [_REALS] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, values)


def _lower(key: Any, emit: Callable[..., Any], *kinds: Any) -> None:
    @lower_builtin(key, *kinds)
    def lower(context: Any, builder: Any, declared: Any, values: Any) -> Any:
        return emit(builder, *_widen(context, builder, declared.args, values))


def _operation(arity: int, result: Any = _LANES) -> Callable[[Callable[..., Any]], Any]:
    """Make a kernel operation of a function that emits LLVM. Numbers are widened to lanes first."""
    typers = {1: lambda a: result, 2: lambda a, b: result, 3: lambda a, b, c: result}
    typers[4] = lambda a, b, c, d: result

    def register(emit: Callable[..., Any]) -> Any:
        type_callable(emit)(lambda context: typers[arity])
        _lower(emit, emit, *[types.Any] * arity)
        return emit

    return register


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _key in (getattr(operator, _name), getattr(operator, "i" + _name)):
        type_callable(_key)(lambda context: lambda a, b: _LANES if _LANES in (a, b) else None)
        for _kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
            _lower(_key, getattr(ir.IRBuilder, _instruction), *_kinds)


def _place(context: Any, builder: Any, declared: Any, values: Any) -> Any:
    data = context.make_array(declared.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _REALS.as_pointer())


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """array[start : start + LANES]"""
    return _LANES(array, types.int64), lambda c, b, d, v: b.load(_place(c, b, d, v), align=8)


@intrinsic
def load_where(typing: Any, array: Any, start: Any, weights: Any) -> Any:
    """`load`, in the lanes with a positive weight. The others are 0, and may lie outside the array."""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> Any:
        place, mask = _place(context, builder, declared, values), builder.fcmp_ordered(">", values[2], _REALS(0.0))
        kind = ir.FunctionType(_REALS, [place.type, _POSITION, mask.type, _REALS])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{LANES}f64.p0")
        return builder.call(function, [place, _POSITION(8), mask, _REALS(0.0)])

    return _LANES(array, types.int64, _LANES), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """array[start : start + LANES] = value"""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> None:
        builder.store(values[2], _place(context, builder, declared, values), align=8)

    return types.none(array, types.int64, _LANES), emit


@intrinsic
def repeat(typing: Any, array: Any, index: Any) -> Any:
    """array[index] in every lane."""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> Any:
        place = builder.bitcast(_place(context, builder, declared, values), ir.DoubleType().as_pointer())
        return _widen(context, builder, [types.float64], [builder.load(place)])[0]

    return _LANES(array, types.int64), emit


@intrinsic
def gather(typing: Any, array: Any, links: Any, start: Any) -> Any:
    """array[links[start : start + LANES]], for unsigned links."""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> Any:
        data, indices = (context.make_array(declared.args[at])(context, builder, values[at]).data for at in (0, 1))
        first, result = builder.gep(indices, [values[2]]), _REALS(ir.Undefined)
        for position in map(_POSITION, range(LANES)):
            index = builder.zext(builder.load(builder.gep(first, [position])), _BITS.element)
            result = builder.insert_element(result, builder.load(builder.gep(data, [index])), position)
        return result

    return _LANES(array, links, types.int64), emit


@intrinsic
def lane(typing: Any, value: Any, index: Any) -> Any:
    """One of the lanes."""
    return types.float64(_LANES, types.int64), lambda context, builder, _, values: builder.extract_element(*values)


@_operation(1)
def splat(builder: Any, value: Any) -> Any:
    """A number in every lane."""
    return value


@_operation(1)
def count_from(builder: Any, first: Any) -> Any:
    """first, first + 1, and so on."""
    return builder.fadd(first, _REALS([float(at) for at in range(LANES)]))


@_operation(3)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return call_llvm(builder, "fmuladd", a, b, c)


@_operation(1)
def magnitude(builder: Any, value: Any) -> Any:
    """The absolute value."""
    return call_llvm(builder, "fabs", value)


@_operation(1)
def root(builder: Any, value: Any) -> Any:
    """The square root."""
    return call_llvm(builder, "sqrt", value)


@_operation(4)
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, and `otherwise` elsewhere, NaN included."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_operation(2)
def larger(builder: Any, a: Any, b: Any) -> Any:
    """The maximum; b where either is NaN."""
    return if_less(builder, b, a, a, b)


@_operation(2)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    """The minimum; b where either is NaN."""
    return if_less(builder, a, b, a, b)


@_operation(2)
def worse(builder: Any, a: Any, b: Any) -> Any:
    """The larger of two sizes, which are not negative. NaN beats them all, so that no test can pass on it."""
    left, right = (builder.bitcast(value, _BITS) for value in (a, b))
    return builder.select(builder.icmp_unsigned(">", left, right), a, b)


def _reduce(builder: Any, combine: Callable[..., Any], value: Any) -> Any:
    for bit in reversed(range(LANES.bit_length() - 1)):
        value = combine(builder, value, shuffle(builder, value, value, [at ^ 1 << bit for at in range(LANES)]))
    return builder.extract_element(value, _POSITION(0))


@_operation(1, types.float64)
def total(builder: Any, value: Any) -> Any:
    """The sum over the lanes."""
    return _reduce(builder, ir.IRBuilder.fadd, value)


@_operation(1, types.float64)
def largest(builder: Any, value: Any) -> Any:
    """The maximum over the lanes."""
    return _reduce(builder, larger, value)


@_operation(1, types.float64)
def worst_of(builder: Any, value: Any) -> Any:
    """The `worse` over the lanes."""
    return _reduce(builder, worse, value)


def _polynomial(builder: Any, point: Any, coefficients: list[float]) -> Any:
    # Estrin's scheme: its depth, and so its latency, is logarithmic in the degree.
    terms = [_REALS(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        merged = [fma(builder, odd, point, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        terms, point = merged + terms[2 * len(merged) :], builder.fmul(point, point)
    return terms[0]


# Adding this to a small number leaves its nearest integer in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2.0**52, 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@_operation(1)
def log2(builder: Any, value: Any) -> Any:
    """The logarithm to base 2 of a positive, normal number. It is 1024 at infinity and -1023 at 0."""
    bits = builder.bitcast(value, _BITS)
    exponent = builder.ashr(builder.sub(bits, _BITS(_SQRT_HALF_BITS)), _BITS(52))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _BITS(52))), _REALS)
    whole = builder.fsub(builder.bitcast(builder.add(exponent, _BITS(_ROUNDER_BITS)), _REALS), _REALS(_ROUNDER))
    # ln m = 2 artanh((m - 1) / (m + 1)), where the ratio is at most 0.172.
    ratio = builder.fdiv(builder.fsub(mantissa, _REALS(1.0)), builder.fadd(mantissa, _REALS(1.0)))
    series = [2 / math.log(2) / (2 * term + 1) for term in range(10)]
    return fma(builder, ratio, _polynomial(builder, builder.fmul(ratio, ratio), series), whole)


@_operation(2)
def exp2(builder: Any, value: Any, offset: Any) -> Any:
    """2 ** (value + offset) for a whole offset, which costs no digits. Saturates at 0 and 2 ** 1000."""
    value = smaller(builder, value, builder.fsub(_REALS(1000.0), offset))
    rounder = builder.fadd(offset, _REALS(_ROUNDER))
    rounded = builder.fadd(value, rounder)
    fraction = builder.fsub(value, builder.fsub(rounded, rounder))
    series = [math.log(2) ** term / math.factorial(term) for term in range(13)]
    mantissa = builder.bitcast(_polynomial(builder, fraction, series), _BITS)
    result = builder.add(mantissa, builder.shl(builder.bitcast(rounded, _BITS), _BITS(52)))
    lowest = builder.fsub(_REALS(-1020.0), offset)
    return if_less(builder, lowest, value, builder.bitcast(result, _REALS), _REALS(0.0))
