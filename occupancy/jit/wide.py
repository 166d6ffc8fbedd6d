"""Numbers in twice the working precision, as a rounded part and the rest."""

from occupancy.jit.arrays import Const, Table
from occupancy.jit.exact import exact_fma, two_sum
from occupancy.jit.kernels import inline

Wide = tuple[float, float]


@inline
def wide_at(table: Const[Table], index: int) -> Wide:
    """One row of a table with two columns."""
    return table[index, 0], table[index, 1]


@inline
def put(table: Table, index: int, number: Wide) -> None:
    """The reverse of `wide_at`."""
    table[index, 0], table[index, 1] = number


@inline
def accrued(total: Wide, term: Wide) -> Wide:
    """total + term, with parts that may overlap. A long sum then waits for one addition a term, and not for nine."""
    high, error = two_sum(total[0], term[0])
    return high, total[1] + (error + term[1])


@inline
def plus(a: Wide, b: Wide) -> Wide:
    """a + b"""
    high, error = two_sum(a[0], b[0])
    return two_sum(high, error + (a[1] + b[1]))


@inline
def minus(a: Wide, b: Wide) -> Wide:
    """a - b"""
    return plus(a, (-b[0], -b[1]))


@inline
def times(a: Wide, factor: float) -> Wide:
    """a * factor"""
    high = a[0] * factor
    return high, exact_fma(a[0], factor, -high) + a[1] * factor


@inline
def excess(a: Wide, b: Wide) -> float:
    """a - b, rounded."""
    return (a[0] - b[0]) + (a[1] - b[1])
