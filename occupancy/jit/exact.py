"""Sums and products of floats together with their rounding errors."""

from typing import Any

from numba import types
from numba.extending import intrinsic, register_jitable

from occupancy.jit.lanes import call_llvm


@register_jitable(forceinline=True)
def two_sum(a: Any, b: Any) -> Any:
    """a + b and the rounding error of that sum (Knuth), for numbers or lanes."""
    rounded = a + b
    b_part = rounded - a
    return rounded, (a - (rounded - b_part)) + (b - b_part)


@intrinsic
def exact_fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c for numbers or lanes, rounded once on every processor."""

    def emit(context: Any, builder: Any, declared: Any, values: Any) -> Any:
        return builder.fma(*values) if isinstance(a, types.Float) else call_llvm(builder, "fma", *values)

    return a(a, b, c), emit
