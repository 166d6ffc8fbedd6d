"""Products and inverses of small matrices whose sides are padded to whole lanes.

At the sizes of a layer, a call to BLAS costs more than the arithmetic. Each operand is a flat array
and the position at which the matrix or vector starts in it. A matrix is stored as strips of LANES columns,
each from top to bottom, so that the work reads memory in order.
"""

from occupancy.jit import Vector, inline, kernel
from occupancy.jit.lanes import LANES, Lanes, count_from, fma, if_less, load, magnitude, repeat, splat, store
from occupancy.jit.tiles import add_times, load_tile, repeat_each, row_totals, store_tile, transposed, zero_tile

Operand = tuple[Vector, int]
_Four = tuple[Lanes, Lanes, Lanes, Lanes]


@inline
def place(row: int, column: int, rows: int) -> int:
    """Where a matrix keeps an entry."""
    return (column & -LANES) * rows + row * LANES + (column & LANES - 1)


@inline
def _four_rows(matrix: Vector, at: int) -> _Four:
    return load(matrix, at), load(matrix, at + LANES), load(matrix, at + 2 * LANES), load(matrix, at + 3 * LANES)


@inline
def _four_numbers(vector: Vector, at: int) -> _Four:
    return repeat(vector, at), repeat(vector, at + 1), repeat(vector, at + 2), repeat(vector, at + 3)


@inline
def _combine(factors: _Four, rows: _Four) -> Lanes:
    return fma(factors[0], rows[0], factors[1] * rows[1]) + fma(factors[2], rows[2], factors[3] * rows[3])


@inline
def strip_sums(strip: Operand, rows: int, factors: Operand) -> Lanes:
    """The sum of a strip's first rows, each times its factor. `rows` is rounded up to a multiple of 4."""
    sums = _combine(_four_numbers(factors[0], factors[1]), _four_rows(strip[0], strip[1]))
    for row in range(4, rows, 4):
        sums += _combine(_four_numbers(factors[0], factors[1] + row), _four_rows(strip[0], strip[1] + row * LANES))
    return sums


@inline
def row_dots(first: Operand, stride: int, columns: int, vector: Operand) -> Lanes:
    """The products of LANES rows with a vector. The rows' tiles lie `stride` apart."""
    sums, at = zero_tile(), first[1]
    for column in range(vector[1], vector[1] + columns, LANES):
        sums, at = add_times(sums, load_tile(first[0], at), load(vector[0], column)), at + stride
    return row_totals(sums)


@kernel
def add_product(
    out: Operand, left: Operand, right: Operand, depths: tuple[int, int], rows: int, columns: int, lower_only: bool
) -> None:
    """out += left^T right, where `out` is rows x columns. The factors use the first of `depths` rows, of the second."""
    for row in range(0, rows, LANES):
        end, one = row + LANES if lower_only else columns, left[1] + row * depths[1]
        for column in range(0, end - LANES, 2 * LANES):  # two tiles at once keep both of the processor's units busy
            at, other = out[1] + place(row, column, rows), right[1] + column * depths[1]
            sums, next_sums = load_tile(out[0], at), load_tile(out[0], at + LANES * rows)
            for level in range(0, depths[0] * LANES, LANES):
                factors = repeat_each(left[0], one + level)
                sums = add_times(sums, factors, load(right[0], other + level))
                next_sums = add_times(next_sums, factors, load(right[0], other + LANES * depths[1] + level))
            store_tile(out[0], at, sums)
            store_tile(out[0], at + LANES * rows, next_sums)
        if end & LANES:
            at, other = out[1] + place(row, end - LANES, rows), right[1] + (end - LANES) * depths[1]
            sums = load_tile(out[0], at)
            for level in range(0, depths[0] * LANES, LANES):
                sums = add_times(sums, repeat_each(left[0], one + level), load(right[0], other + level))
            store_tile(out[0], at, sums)


@inline
def mirror(operand: Operand, size: int) -> None:
    """Copy the tiles below the diagonal to those above it."""
    matrix, at = operand
    for row in range(0, size, LANES):
        for column in range(0, row, LANES):
            tile = transposed(load_tile(matrix, at + place(row, column, size)))
            store_tile(matrix, at + place(column, row, size), tile)


@inline
def _pivot_on(operand: Operand, size: int, block: int, pivot: int) -> None:
    """One step of Gauss-Jordan elimination, within the four rows from `block` on."""
    matrix, at = operand
    own = at + place(block, pivot, size)
    inverse = 1.0 / repeat(matrix, own + (pivot - block) * LANES)
    factors = repeat(matrix, own), repeat(matrix, own + LANES), repeat(matrix, own + 2 * LANES)
    column = (*factors, repeat(matrix, own + 3 * LANES))
    for strip in range(0, size, LANES):
        first, distance = at + place(block, strip, size), magnitude(count_from(strip - pivot))
        scaled = if_less(distance, 0.5, 1.0, load(matrix, first + (pivot - block) * LANES)) * inverse
        for row in range(4):
            kept = if_less(distance, 0.5, 0.0, load(matrix, first + row * LANES))
            store(matrix, first + row * LANES, scaled if block + row == pivot else fma(0.0 - column[row], scaled, kept))


@kernel
def invert(operand: Operand, size: int, used: int) -> None:
    """Invert a positive definite matrix in place, four pivots at a time. Past `used` rows it is the identity."""
    matrix, at = operand
    for block in range(0, used, 4):
        for pivot in range(block, min(block + 4, used)):
            _pivot_on(operand, size, block, pivot)
        own, strip = at + place(0, block, size), block & -LANES
        for _ in range(0, size, LANES):  # the pivots' own strip holds the factors, so it comes last
            strip = strip + LANES if strip + LANES < size else 0
            first, keeps = at + strip * size, if_less(magnitude(count_from(strip - block - 1.5)), 2.0, 0.0, 1.0)
            pivot_rows = _four_rows(matrix, first + block * LANES)
            for begin, end in ((0, block), (block + 4, used)):
                for row in range(begin * LANES, end * LANES, LANES):
                    taken = _combine(_four_numbers(matrix, own + row), pivot_rows)
                    store(matrix, first + row, fma(load(matrix, first + row), keeps, 0.0 - taken))


@inline
def clear(operand: Operand, count: int) -> None:
    """Set so many entries to 0."""
    for at in range(operand[1], operand[1] + count, LANES):
        store(operand[0], at, splat(0.0))
