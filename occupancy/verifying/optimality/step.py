"""One step of Newton's method on the optimality conditions, with the rows' free entries as they stand.

Each pair, and each exchange of probability within a row, is a row of the matrix B of `linear.py`. Budgets, the long
run's total and the balances of clusters are a border.
"""

from typing import Any, NamedTuple

import numpy as np

from occupancy.jit import Flags, Indices, Table, Vector, inline, kernel
from occupancy.verifying.optimality.border import Border
from occupancy.verifying.optimality.clusters import find_clusters
from occupancy.verifying.optimality.linear import Differences, System, coupled
from occupancy.verifying.optimality.point import Point, largest_visible
from occupancy.verifying.optimality.residuals import add_scaled
from occupancy.verifying.optimality.rows import Rows, entry_cost

_EPSILON = 1e-16


class Step(NamedTuple):
    """x's relative change, and the largest of the errors that the step removed.

    The rest is what the step added to the `values` and the `prices`, and the relative change that this `induced` in
    the flow of each row of B.
    """

    change: Vector
    residual: float
    values: Vector
    prices: Vector
    induced: Vector


@inline
def _cost_gap(rows: Rows, entry: int, other: int) -> float:
    (high, low), (its_high, its_low) = entry_cost(rows, entry, 0), entry_cost(rows, other, 0)
    return (high - its_high) + (low - its_low)


@kernel
def _list_exchanges(rows: Rows, matrix: Differences, owners: Indices, gaps: Vector, of_pairs: Vector) -> int:
    """Add B's rows for the exchanges, with their pairs and their present costs. Returns the number of all rows.

    A free entry exchanges with its group's basic one, by its own step size. One more row takes back the group's mean.
    If the regulariser is on q, a pair's added mass goes to its free entries by their step sizes, and `of_pairs` gets
    the curvature that this adds.
    """
    row, steps = len(of_pairs), rows.step_size
    for pair in range(len(of_pairs)):
        begin, end = rows.start[pair], rows.start[pair + 1] if matrix.flow[pair] > 0 else 0
        for basic in range(begin, end):
            first, total, free = row, 0.0, 0.0
            for entry in range(begin, end if rows.basic[basic] == basic else 0):
                if rows.basic[entry] == basic:
                    total, free = total + steps[entry], free + rows.p[entry]
                if rows.basic[entry] == basic and entry != basic:
                    at, gaps[row] = matrix.start[row], _cost_gap(rows, entry, basic)
                    matrix.successor[at], matrix.p[at], matrix.start[row + 1] = rows.successor[entry], 1.0, at + 1
                    matrix.inverse_curvature[row], row = steps[entry], row + 1
            if row > first:
                at, gaps[row] = matrix.start[row], 0.0
                for own in range(first, row):
                    matrix.successor[at] = matrix.successor[matrix.start[own]]
                    matrix.p[at] = matrix.inverse_curvature[own] / total
                    gaps[row], at = gaps[row] + matrix.p[at] * gaps[own], at + 1
                matrix.start[row + 1], matrix.inverse_curvature[row], row = at, -total, row + 1
            for own in range(first, row):
                owners[own], matrix.state[own], matrix.flow[own] = pair, rows.successor[basic], matrix.flow[pair]
            for entry in range(begin, end if rows.is_curved and total > 0 else 0):
                if rows.basic[entry] == basic:
                    matrix.p[entry] = steps[entry] / total * free
        for entry in range(begin, end if rows.is_curved else 0):
            of_pairs[pair] += matrix.p[entry] * (matrix.p[entry] / steps[entry])
    return row


def _inverses(blocks: Any) -> Any:
    """By Gauss-Jordan elimination. A block is positive definite but for a scaling, so it needs no exchange of rows.

    LAPACK would make some, and the rounding of a light pair's row would then swamp its tiny effect on a heavy pair.
    """
    inverses = blocks.copy()
    for at in range(blocks.shape[1]):
        column, inverses[:, :, at] = inverses[:, :, at, None].copy(), np.arange(blocks.shape[1]) == at
        row = inverses[:, at] / column[:, at]
        inverses -= column * row[:, None]
        inverses[:, at] = row
    return inverses


class Linearisation:
    """The conditions near `point`, factorised."""

    def __init__(self, point: Point) -> None:
        rows, local, self.n_pairs, self.point = point.rows, point.local, len(point.x), point
        self.matrix: Differences = rows
        bend, rows.flow = local.bend.ravel(), point.x
        if point.rows_move:
            bend = bend + self._add_exchanges()
        elif rows.is_curved:
            bend = bend + np.bincount(point.pair, rows.p * local.entry_bend, self.n_pairs)
        matrix, (self.block, inverse, self.curvature) = self.matrix, self._blocks(bend)
        self.inverse_curvature = rows.inverse_curvature = 1 / self.curvature
        matrix.inverse_curvature[: self.n_pairs] = self.inverse_curvature
        curvature, costs, limits = point.mass_curvature * point.has_mass, point.costs, point.limits
        self.clusters: Any = None
        if not point.polytope.is_layered:
            members, roots, closed = find_clusters(matrix, point.masses, point.mass_curvature, point.polytope.reachable)
            curvature[roots] = curvature[closed] = 0.0
            if len(roots):
                self.clusters = members, roots, matrix.times(members)
                costs, limits = np.vstack([costs, self.clusters[2]]), np.append(limits, -(members @ point.initial))
        self.system = System(matrix, inverse, point.policy, point.masses + ~point.has_mass, curvature)
        self.border = Border(self, costs, limits, point.n_budgets) if len(costs) else None
        self.imbalances: Any = None
        # Without cycles, errors grow only as a power of the size. Elsewhere nothing but a second solve shows them.
        is_plain = point.polytope.is_layered and not (len(costs) or len(point.empty_states) or inverse is not None)
        pivot = self.system.least_pivot if is_plain else 0.0
        self.relative_rounding = _EPSILON * len(curvature) ** 2 / pivot if pivot else np.inf

    def _add_exchanges(self) -> Vector:
        rows, matrix = self.point.rows, Differences()
        self.matrix, matrix.discount = matrix, rows.discount
        room = 2 * np.count_nonzero(rows.basic >= 0)
        for name in ("start", "successor", "p", "state", "flow"):
            setattr(matrix, name, np.concatenate([own := getattr(rows, name), np.empty(room, own.dtype)]))
        self.owners, self.gaps, bend = matrix.state.copy(), matrix.flow.copy(), np.zeros(self.n_pairs)
        matrix.inverse_curvature = matrix.flow.copy()
        count = _list_exchanges(rows, matrix, self.owners, self.gaps, bend)
        matrix.flow, matrix.inverse_curvature = matrix.flow[:count], matrix.inverse_curvature[:count]
        return bend

    def _blocks(self, bend: Vector) -> tuple[Any, Any, Vector]:
        """Each pair's curvature, inf without mass, after the states' blocks and their inverses in units of it."""
        point, local = self.point, self.point.local
        if local.coupling is None:
            return None, None, np.where(point.x > 0, bend, np.inf)
        is_positive, identity = point.table > 0, np.eye(point.rows.n_actions)
        block = local.coupling + bend.reshape(*is_positive.shape, 1) * identity
        block += (point.damping[:, None] * point.policy)[:, None]
        curvature = np.where(is_positive, block.diagonal(0, 1, 2) + local.temperatures, np.inf)
        block = np.where(is_positive[..., None] & is_positive[:, None], block / curvature[..., None], identity)
        return block, _inverses(block), curvature.ravel()

    def descent(self, reduced: Table, gaps: Any = 0.0) -> Table:
        """The relative fall of each row's flow under each row of reduced losses, if no multiplier changed."""
        if len(self.matrix.flow) > self.n_pairs:
            reduced = np.hstack([reduced, gaps + np.zeros((len(reduced), len(self.matrix.flow) - self.n_pairs))])
        return self.system.changes(reduced)

    def cost_changes(self, changes: Table) -> Table:
        """The fall in each row's cost that changes its flow by this much."""
        inverse = self.matrix.inverse_curvature
        return np.divide(coupled(self.block, changes.copy()), inverse, np.zeros(changes.shape), where=inverse != 0)

    def respond(self, descent: Table, imbalances: Any) -> tuple[Table, Table]:
        """The changes of the rows' flows and of the values that balance the states."""
        changes, values, system = -descent, np.zeros(()), self.system
        for _ in range(1 + bool(len(self.point.costs) or self.clusters)):  # a border magnifies the first one's rounding
            more = system.solve(imbalances + self.matrix.inflows(changes, len(system.scale)))
            changes, values = changes - system.changes(self.matrix.times(more)), values + more
        return changes, values

    def step(self, closing_gaps: bool = False, prices_move: bool = True, only_tight: bool = False) -> Step:
        """Change the multipliers. With `closing_gaps`, the rows have yet to answer the gaps in their costs.

        With `only_tight`, a budget that x leaves slack gets no price, though the rounding of vast losses asks for one.
        """
        point, count, n_rows, gaps = self.point, self.point.n_budgets, len(self.matrix.flow), np.zeros(())
        if closing_gaps:
            _list_exchanges(point.rows, self.matrix, self.owners, self.gaps, np.zeros(self.n_pairs))
            gaps = self.gaps[self.n_pairs : n_rows]
        if point.rows_move or self.imbalances is None:
            self.imbalances = point.imbalances()
        descent = self.descent(point.reduced(point.positive_pairs)[None], gaps)
        (changes,), (values,) = self.respond(descent, self.imbalances)
        prices, residual = values[:0], 0.0
        if self.border is not None:
            direction = np.concatenate([changes, values, np.zeros(len(self.border.units))])
            direction, is_idle = self.border.meet_equalities(direction), np.zeros(count, bool)
            if count and prices_move and point.prices_move:
                direction, is_idle, residual = self.border.meet_budgets(direction, point.prices[0, :count], only_tight)
            end = n_rows + len(values)
            changes, values, prices = direction[:n_rows], direction[n_rows:end], direction[end:]
            self._change_border(prices, is_idle)
        add_scaled(point.rows.values, 1.0, values)
        induced = changes + descent[0]
        if point.rows_move:
            unbalanced = (self.imbalances - self.matrix.inflows(descent, len(values))[0]) / point.masses
            residual = max(residual, largest_visible(unbalanced, point.masses), largest_visible(induced, point.x))
        return Step(changes[: self.n_pairs], residual, values, prices, induced)

    def dual_curvature(self, step: Step) -> tuple[Vector, Any]:
        """Along a step, for each pair: through its x, and through its row."""
        terms, n_pairs = self.matrix.flow * step.induced * self.cost_changes(step.induced[None])[0], self.n_pairs
        return terms[:n_pairs], np.bincount(self.owners[n_pairs : len(terms)], terms[n_pairs:], n_pairs)

    def _change_border(self, changes: Vector, is_idle: Flags) -> None:
        point, count = self.point, len(self.point.costs)
        add_scaled(point.prices, 1.0, changes[:count])
        point.prices[:, is_idle.nonzero()[0]] = 0.0
        inverses = self.inverse_curvature.reshape(point.table.shape)
        for members, root, costs, shift in zip(*self.clusters or (), changes[count:], strict=True):
            # A shift is rounded twice as finely in the values as in the costs, but may drown the values' differences.
            if _EPSILON * inverses[root].max() < np.max(np.abs(costs) * self.inverse_curvature):
                add_scaled(point.rows.values, shift, members)
            else:
                add_scaled(point.loss, shift, costs)
        point.sum_gradient()
