"""Newton's equations for the changes of the states' values: B.T W B y = r, with B sparse and W nearly diagonal.

The matrix is scaled so that each state's answer is accurate on that state's own scale, however light the state is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.interrupts import in_thread
from occupancy.jit import Indices, Struct, Table, Vector, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.jit.lanes import LANES, fma, load, store

# A band is factorised if its size times its squared width is at most this much, plus so much for each product that
# makes up the matrix. LAPACK is then faster than a sparse factor.
_MOST_BAND_WORK, _BAND_WORK_PER_PRODUCT = 2e7, 1000
# Past these a factor is tried only after an iteration has failed. A band within them takes well under a second.
_MOST_PRODUCTS, _MOST_BAND_ENTRIES = 2e8, 2e7
# A graph has no small separators, so that its factor fills in, if a few links from three of its states reach half of
# them. That half is kept within these bounds.
_FAR_REACH, _FEW_LINKS = (2500, 10_000), 8
# An iteration is restarted after so many steps, and given up unless they leave at most this share of the residual.
_MOST_ITERATIONS, _PROGRESS, _RESIDUAL = 100, 0.1, 1e-6
# A pivot that has lost this much of its diagonal holds nothing but rounding.
_LEAST_PIVOT = 1e-14


class Undecided(Exception):
    """Float64 cannot tell how far the claim is from the optimum."""


class Differences(Struct):
    """B, by rows: (B y)[r] is discount * sum(p * y[successor]) - y[state[r]], where a pair's p sums to 1.

    It is taken as a sum of differences, so a self-loop is not added and taken away. W is `flow * inverse_curvature`.
    """

    start: Indices
    successor: Indices
    p: Vector
    state: Indices
    discount: float
    flow: Vector
    inverse_curvature: Vector

    def times(self, y: Table) -> Table:
        """B times each row of y."""
        call_unchecked(_multiply, self, y, out := np.empty((len(y), len(self.flow))))
        return out

    def inflows(self, changes: Table, n_states: int) -> Table:
        """What each state gains on balance, for each row of relative changes of `flow`."""
        call_unchecked(_multiply_transposed, self, changes, out := np.zeros((len(changes), n_states)))
        return out


@kernel
def _multiply(matrix: Differences, y: Table, out: Table) -> None:
    start, successor, p = matrix.start, matrix.successor, matrix.p
    for side in range(len(y)):
        for row in range(out.shape[1]):
            own, total, discount = y[side, matrix.state[row]], 0.0, matrix.discount * (start[row] < start[row + 1])
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                total += p[at] * (y[side, np.uint64(successor[at])] - own)
            out[side, row] = discount * total - (1 - discount) * own


@kernel
def _multiply_transposed(matrix: Differences, changes: Table, out: Table) -> None:
    start, successor, p = matrix.start, matrix.successor, matrix.p
    for side in range(len(out)):
        for row in range(changes.shape[1]):
            origin, discount = matrix.state[row], matrix.discount * (start[row] < start[row + 1])
            flow, leaving = matrix.flow[row] * changes[side, row], 1 - discount
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                share = discount * p[at] * (successor[at] != origin)
                out[side, np.uint64(successor[at])] += flow * share
                leaving += share
            out[side, origin] -= flow * leaving


@kernel
def _extent(matrix: Differences, block: int) -> tuple[int, int, int]:
    """For blocks of so many rows: the bandwidth, the most entries of one, and about how many products all have."""
    start, successor, width, longest, products = matrix.start, matrix.successor, 0, 0, 0
    for first in range(0, len(matrix.flow), block):
        least, most, end = 2**62, -1, min(first + block, len(matrix.flow))
        for row in range(first, end):
            if matrix.inverse_curvature[row] != 0:
                least, most = min(least, matrix.state[row]), max(most, matrix.state[row])
                for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                    least, most = min(least, successor[at]), max(most, successor[at])
        count = max(min(start[end] - start[first] + end - first, most - least + 1), 0)
        width, longest, products = max(width, most - least), max(longest, count), products + count * (count + 1) // 2
    return width, longest, products


@kernel
def _gather(
    matrix: Differences, row: int, scale: Vector, place: Indices, states: Indices, count: int, out: Vector
) -> int:
    """Write a row of sqrt(|W|) B scale into `out`, over the first `count` of `states`, to which it adds its own."""
    begin, end, origin = matrix.start[row], matrix.start[row + 1], matrix.state[row]
    root = np.sqrt(matrix.flow[row]) * np.sqrt(abs(matrix.inverse_curvature[row]))
    successor, p, discount, leaving = matrix.successor, matrix.p, matrix.discount * (begin < end), 0.0
    for at in range(np.uint64(begin), np.uint64(end + 1 if root > 0 else begin)):
        state = np.uint64(successor[at] if at < end else origin)
        share = discount * p[at] * (state != origin) if at < end else -(1 - discount + leaving)
        if place[state] < 0:
            place[state], states[count], count = count, state, count + 1
        out[np.uint64(place[state])] += share * scale[state] * root
        leaving += share
    return count


@kernel
def _assemble(
    matrix: Differences, scale: Vector, coupling: Table, work: Table, places: Indices, band: Table, listed: Table
) -> int:
    """Add up the lower triangle in `band` or, if that is empty, list its terms. Returns how many were listed.

    A block of rows shares most of its columns, so it is made dense. `coupling` holds W's scaled blocks, if it has any.
    """
    block, n_listed, n_rows = len(work) // 2, 0, len(matrix.flow)
    place, states, sums = places[: len(scale)], places[len(scale) :], work[-1]
    for first in range(0, n_rows, block):
        count, size, is_coupled = 0, min(block, n_rows - first), first < len(coupling)
        for a in range(size):
            count = _gather(matrix, first + a, scale, place, states, count, work[a])
        for a in range(size):
            for b in range(size) if is_coupled else range(a, a + 1):
                factor = coupling[first + a, b] if is_coupled else np.sign(matrix.inverse_curvature[first + a])
                for at in range(0, count, LANES):
                    store(work[block + a], at, fma(factor, load(work[b], at), load(work[block + a], at)))
        for i in range(count):
            for at in range(0, i + 1, LANES):
                total = work[0, i] * load(work[block], at)
                for a in range(1, size):
                    total = fma(work[a, i], load(work[block + a], at), total)
                store(sums, at, total)
            state, place[states[i]] = states[i], -1
            for j in range(np.uint64(i + 1 if len(band) else 0)):
                band[np.uint64(min(state, states[j])), np.uint64(abs(state - states[j]))] += sums[j]
            for j in range(np.uint64(0 if len(band) else i + 1)):
                if sums[j] != 0:
                    listed[0, n_listed], listed[1, n_listed] = min(state, states[j]), max(state, states[j])
                    listed[2, n_listed], n_listed = sums[j], n_listed + 1
        for a in range(2 * block):
            for at in range(0, count, LANES):
                store(work[a], at, load(work[-1], -LANES + work.shape[1]))  # these stay 0
    return n_listed


@kernel
def _precondition(matrix: Differences, policy: Vector, inverse_masses: Vector, curvature: Vector, out: Table) -> None:
    """A Gauss-Seidel sweep for the policy's masses, from the sources in out[0], and one back for its values, out[1]."""
    start, successor, n_actions = matrix.start, matrix.successor, len(policy) // len(curvature)
    sources, values, leaving, costs = out[0], out[1], out[2], out[3]
    for state in range(len(values)):
        rows, staying = range(state * n_actions, (state + 1) * n_actions), 0.0
        for row in rows:
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                staying += policy[row] * matrix.p[at] * (successor[at] == state)
        leaving[state] = max(1 - matrix.discount * staying, _LEAST_PIVOT)
        mass = sources[state] / leaving[state] * (curvature[state] > 0)
        costs[state] = mass * inverse_masses[state] * curvature[state]
        for row in rows:
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                sources[np.uint64(successor[at])] += mass * policy[row] * matrix.discount * matrix.p[at]
    for state in range(len(values) - 1, -1, -1):
        ahead = 0.0
        for row in range(state * n_actions, (state + 1) * n_actions):
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                ahead += policy[row] * matrix.p[at] * values[np.uint64(successor[at])]
        values[state] = (costs[state] + matrix.discount * ahead) / leaving[state] * (curvature[state] > 0)


def fills_in(links: Any) -> bool:
    """Whether a square sparse matrix's graph spreads too fast for a sparse factor. Hubs are left out: they go last."""
    size = links.shape[0]
    degrees, reached = np.diff(links.indptr) + np.bincount(links.indices, minlength=size), np.zeros(size)
    is_usual = (degrees > 2) & (degrees < 10 * np.sqrt(size))
    usual = np.flatnonzero(is_usual)
    reached[usual[len(usual) // 7 :: len(usual) // 3 + 1]] = 1.0
    for _ in range(_FEW_LINKS):
        reached = ((links @ reached != 0) | (reached @ links != 0)) * is_usual * 1.0
    return bool(reached.sum() > np.clip(size / 2, *_FAR_REACH))


def iterate(operator: Callable[[Vector], Vector], source: Vector, guess: Any = None) -> Vector | None:
    """The y that `operator` takes to `source`, by BiCGSTAB with the preconditioner `guess`, if that converges."""
    from scipy.sparse import linalg  # slow to import

    shape, size = (len(source),) * 2, np.abs(source).max()
    if not 0 < size < np.inf:
        return source
    matrix, guess = (each and linalg.LinearOperator(shape, each, dtype=float) for each in (operator, guess))
    y, source, error = np.zeros(len(source)), source / size, np.inf
    while True:
        y, failure = linalg.bicgstab(matrix, source, y, rtol=_RESIDUAL, maxiter=_MOST_ITERATIONS, M=guess)
        error, last = float(np.linalg.norm(operator(y) - source) / np.linalg.norm(source)), min(error, 1.0)
        if not (failure and error < _PROGRESS * last):
            return y * size if error < 10 * _RESIDUAL else None


class System:
    """B.T W B on the states with a positive `curvature`; the others' values stay.

    The first rows of B are the pairs', whose shares of their states are `policy`. `inverse`, (S, A, A) or None, couples
    them: W is diag(flow) @ inverse @ diag(inverse_curvature) there.
    """

    def __init__(self, matrix: Differences, inverse: Any, policy: Table, masses: Vector, curvature: Vector) -> None:
        self.matrix, self.inverse, self.policy, self.masses, self.curvature = matrix, inverse, policy, masses, curvature
        # One row at a time if the rows are short and many, since they then share few columns.
        n_actions = policy.shape[1]
        self.block = n_actions if inverse is not None or len(matrix.successor) > n_actions * policy.size / 8 else 1
        self.width, self.longest, self.products = call_unchecked(_extent, matrix, self.block)
        self.scale = np.sqrt(curvature) / np.sqrt(masses)
        self.factor: Callable[[Table], Table] | None = None
        self.least_pivot = 0.0  # as a share of its diagonal
        if self.products * self.block <= _MOST_PRODUCTS:
            self._factorise(may_decline=True)

    def changes(self, costs: Table) -> Table:
        """The relative changes of the rows' flows that each row of changes in their costs is worth."""
        return coupled(self.inverse, costs * self.matrix.inverse_curvature)

    def solve(self, sources: Table) -> Table:
        """The changes of the values for each row of `sources`."""
        if self.factor is None:
            relative = sources / self.masses * (self.scale > 0)
            found = [iterate(self._operator, source, self._guess) for source in relative]
            if all(each is not None for each in found):
                return np.array(found) * self.curvature
            in_thread(self._factorise, may_decline=False)
        return self.factor(sources * self.scale) * self.scale  # type: ignore[misc]

    def _operator(self, y: Vector) -> Vector:
        changes = self.changes(self.matrix.times((y * self.curvature)[None]))
        return np.where(self.scale > 0, self.matrix.inflows(changes, len(y))[0] / self.masses, y)

    def _guess(self, source: Vector) -> Vector:
        out = np.zeros((4, len(source)))
        out[0] = source * self.masses
        _precondition(self.matrix, self.policy.ravel(), 1 / self.masses, self.curvature, out)
        return np.where(self.scale > 0, out[1] / self.curvature, source)

    def _assembled(self, band: Table, listed: Table) -> Table:
        coupling = np.zeros((0, 0))
        if self.inverse is not None:
            # Of two mirrored entries, that in the lighter pair's row is the accurate one.
            roots = (np.sqrt(self.matrix.flow) / np.sqrt(self.matrix.inverse_curvature))[: self.policy.size]
            roots = np.where(roots > 0, roots, 1.0).reshape(self.policy.shape)
            ratios = roots[..., None] / roots[:, None]
            blocks = self.inverse * ratios
            coupling = np.where(ratios <= 1, blocks, blocks.transpose(0, 2, 1)).reshape(-1, self.block)
        work, places = np.zeros((2 * self.block + 1, self.longest + 2 * LANES)), np.full(2 * len(self.scale), -1)
        return listed[:, : call_unchecked(_assemble, self.matrix, self.scale, coupling, work, places, band, listed)]

    def _factorise(self, may_decline: bool) -> None:
        size, is_fixed, none = len(self.scale), self.scale == 0, np.zeros((0, 0))
        is_narrow = size * self.width**2 <= _MOST_BAND_WORK + _BAND_WORK_PER_PRODUCT * self.products
        if is_narrow and size * self.width <= _MOST_BAND_ENTRIES:
            from scipy.linalg import lapack  # slow to import

            self._assembled(band := np.zeros((size, self.width + 1)), none)
            diagonal = band[:, 0] = band[:, 0] + is_fixed
            lower, failure = lapack.dpbtrf(band.T, 1, overwrite_ab=1)
            shares = lower[0] ** 2 / diagonal * (not failure)
            self.factor = lambda sources: lapack.dpbtrs(lower, sources.T, 1)[0].T
        elif self.products > _MOST_PRODUCTS:
            raise Undecided
        else:
            import qdldl  # type: ignore[import-not-found]

            *places, terms = self._assembled(none, np.empty((3, self.products)))
            upper = sparse.csc_array((terms, np.array(places, np.int32)), (size, size))
            if may_decline and fills_in(upper):
                return
            upper += sparse.diags_array(is_fixed, dtype=float)
            try:
                solver = in_thread(qdldl.Solver, upper, upper=True)
            except (ValueError, RuntimeError):
                raise Undecided from None
            _, pivots, order = solver.factors()
            shares = pivots / upper.diagonal()[order]
            self.factor = lambda sources: np.array([solver.solve(source) for source in sources])
        self.least_pivot = shares.min()
        if not self.least_pivot > _LEAST_PIVOT:
            raise Undecided


def coupled(blocks: Any, table: Table) -> Table:
    """Apply the states' (S, A, A) blocks, if there are any, to the pairs' part of each row, in place."""
    if blocks is not None:
        own = table[:, : blocks[..., 0].size].reshape(len(table), *blocks.shape[:2])
        own[:] = np.einsum("sab,ksb->ksa", blocks, own)
    return table
