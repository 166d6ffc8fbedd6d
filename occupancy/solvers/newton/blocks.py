"""Products and inverses of small row-major matrices whose sides are multiples of four.

At the sizes of a layer, a call to BLAS costs more than the arithmetic. Each operand is a flat array
and the position at which the matrix or vector starts in it.
"""

from occupancy.jit import Vector, inline, kernel
from occupancy.jit.lanes import LANES, Lanes, fma, load, repeat, splat, store, totals

Operand = tuple[Vector, int]


@inline
def four_dots(matrix: Operand, columns: int, vector: Operand) -> Lanes:
    """The products of four consecutive rows with a vector."""
    entries, at = matrix
    a = b = c = d = splat(0.0)
    for column in range(0, columns, LANES):
        values = load(vector[0], vector[1] + column)
        a = fma(load(entries, at + column), values, a)
        b = fma(load(entries, at + column + columns), values, b)
        c = fma(load(entries, at + column + 2 * columns), values, c)
        d = fma(load(entries, at + column + 3 * columns), values, d)
    return totals(a, b, c, d)


@inline
def add_rows(out: Operand, matrix: Operand, rows: int, columns: int, factors: Operand) -> None:
    """out += matrix^T factors"""
    entries, at = matrix
    for row in range(factors[1], factors[1] + rows, LANES):
        a, b = repeat(factors[0], row), repeat(factors[0], row + 1)
        c, d = repeat(factors[0], row + 2), repeat(factors[0], row + 3)
        for column in range(0, columns, LANES):
            top = fma(load(entries, at + column), a, load(entries, at + column + columns) * b)
            bottom = fma(load(entries, at + column + 2 * columns), c, load(entries, at + column + 3 * columns) * d)
            store(out[0], out[1] + column, load(out[0], out[1] + column) + (top + bottom))
        at += LANES * columns


Tile = tuple[Lanes, Lanes, Lanes, Lanes]


@inline
def _tile_at(matrix: Vector, at: int, columns: int) -> Tile:
    return (
        load(matrix, at),
        load(matrix, at + columns),
        load(matrix, at + 2 * columns),
        load(matrix, at + 3 * columns),
    )


@inline
def _store_tile(matrix: Vector, at: int, columns: int, tile: Tile) -> None:
    store(matrix, at, tile[0])
    store(matrix, at + columns, tile[1])
    store(matrix, at + 2 * columns, tile[2])
    store(matrix, at + 3 * columns, tile[3])


@inline
def _four_numbers(vector: Vector, at: int) -> Tile:
    return repeat(vector, at), repeat(vector, at + 1), repeat(vector, at + 2), repeat(vector, at + 3)


@inline
def _add_outer(tile: Tile, left: Tile, right: Lanes) -> Tile:
    return (
        fma(left[0], right, tile[0]),
        fma(left[1], right, tile[1]),
        fma(left[2], right, tile[2]),
        fma(left[3], right, tile[3]),
    )


@kernel
def add_product(
    out: Operand, left: Operand, right: Operand, depth: int, rows: int, columns: int, lower_only: bool
) -> None:
    """out += left^T right, where `out` is rows x columns and the factors have `depth` rows."""
    for row in range(0, rows, LANES):
        stop = row + LANES if lower_only else columns
        for column in range(0, stop, 2 * LANES):
            at = out[1] + row * columns + column
            # Eight sums in flight hide the latency of a multiply-add. An odd last tile is done twice.
            beside = LANES if column + LANES < stop else 0
            first, second = _tile_at(out[0], at, columns), _tile_at(out[0], at + beside, columns)
            for level in range(depth):
                factors = _four_numbers(left[0], left[1] + level * rows + row)
                source = right[1] + level * columns + column
                first = _add_outer(first, factors, load(right[0], source))
                second = _add_outer(second, factors, load(right[0], source + beside))
            _store_tile(out[0], at, columns, first)
            _store_tile(out[0], at + beside, columns, second)


@kernel
def invert(operand: Operand, size: int) -> None:
    """Invert a positive definite matrix in place by Gauss-Jordan elimination, four pivots at a time."""
    matrix, at = operand
    for block in range(0, size, LANES):
        panel = at + block * size
        for pivot in range(LANES):
            pivot_row = panel + pivot * size
            inverse = 1.0 / matrix[pivot_row + block + pivot]
            matrix[pivot_row + block + pivot] = 1.0
            for column in range(0, size, LANES):
                store(matrix, pivot_row + column, load(matrix, pivot_row + column) * inverse)
            for row in range(panel, panel + LANES * size, size):
                if row != pivot_row:
                    factor = -matrix[row + block + pivot]
                    matrix[row + block + pivot] = 0.0
                    for column in range(0, size, LANES):
                        value = fma(factor, load(matrix, pivot_row + column), load(matrix, row + column))
                        store(matrix, row + column, value)
        for row in range(at, at + size * size, size):
            if not panel <= row < panel + LANES * size:
                a, b, c, d = _four_numbers(matrix, row + block)
                store(matrix, row + block, splat(0.0))
                for column in range(0, size, LANES):
                    tile = _tile_at(matrix, panel + column, size)
                    removed = fma(a, tile[0], b * tile[1]) + fma(c, tile[2], d * tile[3])
                    store(matrix, row + column, load(matrix, row + column) - removed)
