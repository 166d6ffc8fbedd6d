"""One step of Newton's method on the optimality conditions, with the rows' free entries as they stand.

Each lit pair and each trade of probability within a row is a row of two sparse matrices. `right` takes the changes of
the values, each over its state's stiffness, to what the row then loses; `left` takes its gain to the states' relative
flows. Budgets, the long run's total and the balances of clusters are a border.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from occupancy.jit import Vector
from occupancy.verifying.optimality.border import Answer, Border
from occupancy.verifying.optimality.clusters import find_clusters
from occupancy.verifying.optimality.linear import Compressed, Product
from occupancy.verifying.optimality.point import Point, largest_visible
from occupancy.verifying.optimality.residuals import add_scaled


class Step(NamedTuple):
    """x's relative change, and the largest of the errors that the step removed.

    The rest is what the step added to the `values` and the `prices`, and what each row of the matrices gained by that.
    """

    change: Vector
    residual: float
    values: Vector
    prices: Vector
    gains: Vector


def moves(point: Point, p: Vector) -> Compressed:
    """For each pair, discount * p less 1 at its own state, which comes first. A loop is not added and taken away."""
    rows, pair, n_pairs = point.rows, point.pair, len(point.x)
    states, start = np.arange(n_pairs) // rows.n_actions, rows.start + np.arange(n_pairs + 1)
    onward, places = rows.discount * p, np.arange(1, len(pair) + 1) + pair
    leaving: Any = np.ones(n_pairs)
    if not point.polytope.is_layered:
        onward[point.successor == states[pair]] = 0.0
        leaving = 1 - rows.discount + np.bincount(pair, onward, n_pairs)
    column, value = np.empty(start[-1], np.int64), np.empty(start[-1])
    column[places], value[places], column[start[:-1]], value[start[:-1]] = point.successor, onward, states, -leaving
    return Compressed(start, column, value)


class Linearisation:
    """The conditions near `point`, factorised."""

    def __init__(self, point: Point) -> None:
        self.point, self.n_pairs = point, len(point.x)
        self._find_trades()
        self._invert_curvature()
        of_pairs, self.is_free = moves(point, self.effective), point.is_lit.copy()
        self.costs, self.limits = list(point.costs), list(point.limits)
        self.clusters: list[tuple[Any, int]] = []
        if not point.polytope.is_layered:
            self._add_clusters(of_pairs)
        matrix, flows, gives = self._with_trades(of_pairs)
        counts, self.scale = np.diff(matrix.start), point.stiffness * self.is_free
        self.masses = np.where(self.is_free, point.masses, np.inf)
        self.left = matrix._replace(value=matrix.value * flows.repeat(counts) / self.masses[matrix.column])
        self.right = matrix._replace(value=matrix.value * self.scale[matrix.column] * gives.repeat(counts))
        if self.inverse is not None:
            self.right = Compressed.of(self._blocks(len(counts)) @ self.right.scipy(len(self.scale)))
        self.product = Product(self.left, self.right, self.is_free, point.policy)
        self.border = Border(self, np.array(self.costs), self.limits, point.n_budgets) if self.costs else None

    def _find_trades(self) -> None:
        """Which entries trade with which, and the row that a pair's added mass follows."""
        point, rows = self.point, self.point.rows
        self.effective, self.traders = rows.p, np.zeros(0, np.int64)
        self.row_bend: Any = np.zeros(self.n_pairs)
        if point.rows_move:
            members = np.flatnonzero((rows.leader >= 0) & (point.x[point.pair] > 0))
            leaders = rows.leader[members]
            self.group_softness = np.bincount(leaders, rows.softness[members], len(rows.p))
            self.traders = members[leaders != members]
            self.traders = self.traders[np.argsort(rows.leader[self.traders], kind="stable")]
        if rows.is_curved and point.rows_move:
            self.effective, shares = rows.p.copy(), rows.softness[members] / self.group_softness[leaders]
            self.effective[members] = shares * np.bincount(leaders, rows.p[members], len(rows.p))[leaders]
            self.row_bend = np.bincount(point.pair, self.effective * (self.effective / rows.softness), self.n_pairs)
        elif rows.is_curved:
            self.row_bend = np.bincount(point.pair, rows.p * point.local.entry_bend, self.n_pairs)

    def _invert_curvature(self) -> None:
        point, local = self.point, self.point.local
        is_lit, own = point.table > 0, local.bend + self.row_bend.reshape(point.table.shape)
        self.block: Any = None
        self.inverse: Any = None
        if local.coupling is None:
            self.curvature = np.where(is_lit, own, np.inf).ravel()
            return
        identity = np.eye(own.shape[1])
        block = local.coupling + own[..., None] * identity + (point.added_radial[:, None] * point.policy)[:, None]
        curvature = np.where(is_lit, np.einsum("saa->sa", block) + local.temperatures, np.inf)
        self.block = np.where(is_lit[..., None] & is_lit[:, None], block / curvature[..., None], identity)
        self.curvature, self.inverse = curvature.ravel(), np.linalg.inv(self.block)

    def _blocks(self, n_rows: int) -> Any:
        """The inverse blocks on a diagonal, and then 1 for each trade."""
        size, rest = self.point.rows.n_actions, np.arange(self.n_pairs, n_rows)
        columns = (np.arange(self.n_pairs) // size * size)[:, None] + np.arange(size)
        start = np.append(np.arange(self.n_pairs + 1) * size, self.n_pairs * (size - 1) + rest + 1)
        values = np.append(self.inverse, np.ones(len(rest)))
        return sparse.csr_array((values, np.append(columns, rest), start), (n_rows, n_rows))

    def _coupled(self, blocks: Any, vector: Vector) -> Vector:
        """Apply the states' blocks to the pairs' part of a vector, in place."""
        if blocks is not None:
            vector[: self.n_pairs] = (blocks @ vector[: self.n_pairs].reshape(len(blocks), -1, 1)).ravel()
        return vector

    def _with_trades(self, of_pairs: Compressed) -> tuple[Compressed, Vector, Vector]:
        """All rows, with the flow that a unit of each carries and how far each gives way to a unit of cost.

        A trader gives way to its leader by its own softness. One more row for each group takes back their mean.
        """
        point, rows, traders = self.point, self.point.rows, self.traders
        self.gives = 1 / self.curvature
        if not len(traders):
            self.flows, self.owners = point.x, traders
            return of_pairs, self.flows, self.gives
        leaders, softness = rows.leader[traders], rows.softness[traders]
        self.firsts = firsts = np.flatnonzero(np.diff(leaders, prepend=-1))
        heads, total = leaders[firsts], self.group_softness[leaders[firsts]]
        self.shares = softness / self.group_softness[leaders]
        ends = np.append(firsts[1:], len(traders)) + np.arange(1, len(firsts) + 1)
        starts = np.append(2 * np.arange(1, len(traders) + 1), 2 * len(traders) + ends) + of_pairs.start[-1]
        entries = np.append(np.column_stack([traders, leaders]), np.insert(traders, firsts, heads))
        of_groups = np.insert(self.shares, firsts, -np.add.reduceat(self.shares, firsts))
        values = np.concatenate([of_pairs.value, np.tile([1.0, -1.0], len(traders)), of_groups])
        matrix = Compressed(
            np.append(of_pairs.start, starts), np.append(of_pairs.column, point.successor[entries]), values
        )
        self.owners = point.pair[np.append(traders, heads)]
        self.flows = np.append(point.x, point.x[self.owners])
        self.gives = np.concatenate([self.gives, softness, -total])
        return matrix, self.flows, self.gives

    def _add_clusters(self, of_pairs: Compressed) -> None:
        point, (start, column, value) = self.point, of_pairs
        n_states, pair = len(point.is_lit), np.arange(self.n_pairs).repeat(np.diff(start))
        state, flow = pair // point.rows.n_actions, np.where(value > 0, value, 1 - point.rows.discount)
        # A link's strength is its share of Newton's matrix: through its own pair, or through its state's mass.
        own = np.log(point.x / self.curvature)[pair]
        of_mass = (2 * np.log(point.policy) + np.log(point.masses / point.stiffness)[:, None]).ravel()[pair]
        ends = np.where((column == state) | ~point.polytope.reachable[column], n_states, column)
        logs = np.where(point.is_lit[column] | (ends == n_states), 2 * np.log(flow) + np.maximum(own, of_mass), -np.inf)
        found = find_clusters(state, ends, np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf), point.is_lit, self.n_pairs)
        self.is_free[found.roots] = self.is_free[found.closed] = False
        for members, root in zip(found.members, found.roots, strict=True):
            crossing = np.bincount(pair, np.maximum(value, 0) * (members[column] != members[state]), self.n_pairs)
            is_inside = members.repeat(point.rows.n_actions)
            self.costs.append(np.where(is_inside, -(1 - point.rows.discount + crossing), crossing))
            self.limits.append(-point.initial[members].sum())
            self.clusters.append((members, root))

    def pressure(self, reduced: Vector) -> Vector:
        """What each row would lose to this reduced loss, if no multiplier changed."""
        pressure = np.zeros(len(self.gives))
        pressure[: self.n_pairs] = np.where(self.point.x > 0, reduced / self.curvature, 0.0)
        return self._coupled(self.inverse, pressure)

    def forces(self, gains: Vector) -> Vector:
        """The fall in each row's cost that makes it gain this much."""
        return np.divide(
            self._coupled(self.block, gains.copy()), self.gives, out=np.zeros(len(gains)), where=self.gives != 0
        )

    def respond(self, pressure: Vector, surplus: Any) -> tuple[Vector, Vector]:
        """The rows' gains and the values' changes that carry off the states' relative surplus."""
        gains, y = -pressure, np.zeros(len(self.scale))
        for _ in range(1 + bool(self.costs)):  # a border magnifies the first pass's rounding
            more = self.product.solve(surplus + self.left.transposed_times(gains, len(y)))
            gains, y = gains - self.right.times(more), y + more
        return gains, self.scale * y

    def step(self, closing_ties: bool = False, prices_move: bool = True, only_tight: bool = False) -> Step:
        """Change the multipliers. With `closing_ties`, the rows have yet to answer the gaps in their costs.

        With `only_tight`, a budget that x leaves slack gets no price, though the rounding of vast losses asks for one.
        """
        point, count = self.point, self.point.n_budgets
        pressure, surplus = self.pressure(point.reduced(point.lit_pairs)), point.imbalances() / self.masses
        if closing_ties and len(self.traders):
            gaps = self._gaps()
            pressure[self.n_pairs :] = self.gives[self.n_pairs :] * np.append(
                gaps, np.add.reduceat(self.shares * gaps, self.firsts)
            )
        answer, residual = Answer(*self.respond(pressure, surplus), np.zeros(len(self.costs))), 0.0
        if self.border is not None:
            answer, is_idle = self.border.meet_equalities(answer), np.zeros(count, bool)
            if count and prices_move and point.prices_move:
                answer, is_idle, residual = self.border.meet_budgets(answer, point.prices[0, :count], only_tight)
            self._change_border(answer.prices, is_idle)
        add_scaled(point.rows.values, 1.0, answer.values)
        if point.rows_move:
            unbalanced = surplus - self.left.transposed_times(pressure, len(surplus))
            moved = (answer.gains + pressure)[: self.n_pairs]
            residual = max(residual, largest_visible(unbalanced, point.masses), largest_visible(moved, point.x))
        return Step(answer.gains[: self.n_pairs], residual, answer.values, answer.prices, answer.gains + pressure)

    def work(self, step: Step) -> tuple[Vector, Any]:
        """The dual's curvature along a step, for each pair: through its x, and through its row."""
        work = self.flows * step.gains * self.forces(step.gains)
        return work[: self.n_pairs], np.bincount(self.owners, work[self.n_pairs :], self.n_pairs)

    def _gaps(self) -> Vector:
        rows, traders, leaders = self.point.rows, self.traders, self.point.rows.leader[self.traders]
        high, low = rows.values[:, rows.successor[traders]] - rows.values[:, rows.successor[leaders]]
        for part in (rows.entry_loss, rows.entry_slope) if rows.is_curved else ():
            high += part[traders] - part[leaders]
        return high + low

    def _change_border(self, changes: Vector, is_idle: Any) -> None:
        point, count = self.point, len(self.point.costs)
        add_scaled(point.prices, 1.0, changes[:count])
        point.prices[:, np.flatnonzero(is_idle)] = 0.0
        for (members, root), costs, shift in zip(self.clusters, self.costs[count:], changes[count:], strict=True):
            # A shift is rounded twice as finely in the values as in the costs, but may drown the values' differences.
            if 1e-16 / self.curvature.reshape(point.table.shape)[root].min() < np.max(np.abs(costs) / self.curvature):
                add_scaled(point.rows.values, shift, members * 1.0)
            else:
                add_scaled(point.lifted, shift, costs)
        point.reload()
