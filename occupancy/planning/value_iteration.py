"""Extended value iteration: planning in the most favourable model of a confidence set."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occupancy.errors import SolverError, real, whole
from occupancy.jit import Const, Counts, Indices, Mask, Struct, Table, Vector, inline, kernel, virtual
from occupancy.mdp.inputs import Rows, as_array, numbers, stochastic_rows, to_sparse
from occupancy.mdp.layered import place_of_row
from occupancy.mdp.layout import Layout, check_size
from occupancy.mdp.stationary import StationaryMDP, pair_major
from occupancy.planning.row_sets import RowSets, dense_balls, least_expectations, row_sets
from occupancy.status import FAILED, PAUSED, READY

MAX_SWEEPS = 1_000_000
_ENTRIES_BETWEEN_SIGNALS = 100_000_000
# Once the span stops falling briskly, a sweep moves only this far. That makes periodic chains converge.
_DAMPING = 0.75
_ROUNDING = 2.0**-50


class Planner(Struct):
    """Values and greedy actions for all states of a layout, given a loss. A subclass knows the transitions."""

    offsets: Indices
    available: Mask
    loss: Table
    tie_breaker: Counts  # of equally good actions, the one with the least count is chosen
    tie: float  # actions this close count as equally good
    values: Vector
    backed_up: Vector
    actions: Indices
    tolerance: float
    leeway: float  # the share of a negative gain that is added to the tolerance
    max_sweeps: int
    entries: int  # that a sweep reads, which sets how often it pauses for Ctrl-C
    sweeps: int
    span: float
    stride: float
    gain: float

    def __init__(self, layout: Layout) -> None:
        self.offsets, self.available = layout.offsets, layout.available
        self.loss, self.tie_breaker = np.zeros(layout.shape), np.zeros(layout.shape, np.int64)
        self.values, self.backed_up = np.zeros((2, layout.n_states))
        self.actions = layout.available.argmax(axis=1)
        self.max_sweeps = MAX_SWEEPS

    @virtual
    def back_up(self, layer: int, ahead: Vector) -> None:
        """One Bellman step into `backed_up` and `actions`, for a layer whose successors have values `ahead`."""
        raise NotImplementedError

    def failure(self) -> SolverError:
        """The error for an iteration that reached its cap."""
        return SolverError(
            f"value iteration did not converge in {self.sweeps:,} sweeps: the span is still {self.span:.3g}. "
            "The best average loss may depend on the starting state"
        )


class SetPlanner(Planner):
    """Plans in the most favourable of one table's sets."""

    sets: RowSets

    def __init__(self, layout: Layout, sets: RowSets) -> None:
        super().__init__(layout)
        self.sets, self.entries = sets, len(sets.room)

    @kernel
    def back_up(self, layer: int, ahead: Vector) -> None:
        least_expectations(self.sets, 0, ahead)
        choose_actions(self, layer, self.sets.least)


@kernel
def choose_actions(planner: Planner, layer: int, expected: Const[Vector]) -> None:
    """End a Bellman step, given the expected value ahead of each of the layer's pairs; none in the last layer."""
    first, loss, available = planner.offsets[layer], planner.loss, planner.available
    visits, n_actions, tie, has_successors = planner.tie_breaker, loss.shape[1], planner.tie, len(expected) > 0
    for state in range(first, planner.offsets[layer + 1]):
        best, choice = np.inf, 0
        for action in range(n_actions):
            if available[state, action]:
                value = loss[state, action] + (
                    expected[(state - first) * n_actions + action] if has_successors else 0.0
                )
                if value < best - tie or (value <= best + tie and visits[state, action] < visits[state, choice]):
                    choice = action
                best = min(best, value)
        planner.backed_up[state], planner.actions[state] = best, choice


@inline
def plan_layers(planner: Planner) -> None:
    """Backward induction over a layered model."""
    offsets = planner.offsets
    choose_actions(planner, len(offsets) - 2, planner.values[:0])
    for layer in range(len(offsets) - 3, -1, -1):
        planner.back_up(layer, planner.backed_up[offsets[layer + 1] : offsets[layer + 2]])


@kernel
def iterate(planner: Planner) -> int:
    """Sweep a stationary model until the span of the change is below the tolerance. Set sweeps = 0 to begin."""
    values, backed_up = planner.values, planner.backed_up
    if planner.sweeps == 0:
        planner.span, planner.stride = np.inf, 1.0
    for _ in range(1 + _ENTRIES_BETWEEN_SIGNALS // (planner.entries + 20 * planner.loss.size)):
        planner.back_up(0, values)
        planner.sweeps += 1
        low, high = np.inf, -np.inf
        for state in range(len(values)):
            # Each state is allowed its own rounding, so that one vast value does not excuse the others.
            rounding = _ROUNDING * (abs(backed_up[state]) + 2 * abs(planner.loss[state, planner.actions[state]]))
            change = backed_up[state] - values[state]
            low, high = min(low, change + rounding), max(high, change - rounding)
        if high - low > 0.9 * planner.span:
            planner.stride = _DAMPING
        planner.span, planner.gain = high - low, (low + high) / 2
        if planner.span < planner.tolerance - planner.leeway * min(high, 0.0) or planner.span <= 0:
            return READY
        if planner.sweeps >= planner.max_sweeps:
            return FAILED
        least = np.inf
        for state in range(len(values)):
            values[state] += planner.stride * (backed_up[state] - values[state] - low)
            least = min(least, values[state])
        for state in range(len(values)):
            values[state] -= least
    return PAUSED


@dataclass(frozen=True, eq=False)
class OptimisticPlan:
    """The best `policy` in the best model, and its average loss per step, `gain`.

    `bias` is each state's loss to go relative to the best state's. With a horizon it is the whole loss to
    go, both have a row for each state at each step, and `gain` is from the initial distribution.
    """

    gain: float
    bias: Vector
    policy: Table
    iterations: int


def extended_value_iteration(
    P: Any,
    radius: ArrayLike,
    loss: ArrayLike,
    tol: float | None = None,
    *,
    horizon: int | None = None,
    max_iter: int = MAX_SWEEPS,
) -> OptimisticPlan:
    """Minimise the average loss over all policies and all models within `radius` of `P`.

    `P` is a `StationaryMDP`, an (S, A, S) array or a sparse (S * A, S) matrix. `radius` is a number or an
    (S, A) table of L1 radii, or else is shaped like `P` and bounds each entry. A row of zeros with a
    positive radius stands for a pair never tried, which may lead anywhere. The gain is within tol / 2.
    By default `tol` is a millionth of the step from the lowest loss to the next.
    With a `horizon`, it minimises the total loss of that many steps instead.
    """
    layout, sets = _confidence_sets(P, radius)
    planner = SetPlanner(layout, sets)
    planner.loss[:] = layout.table("loss", loss)
    planner.tolerance = _default_tolerance(planner) if tol is None else real("tol", tol, above=0)
    planner.max_sweeps = whole("max_iter", max_iter)
    one_hot = np.eye(layout.n_actions)
    if horizon is not None:
        horizon = whole("horizon", horizon)
        check_size(horizon * layout.n_states, layout.n_actions)
        values, actions = np.zeros((horizon + 1, layout.n_states)), np.zeros((horizon, layout.n_states), int)
        for step in reversed(range(horizon)):
            planner.back_up(0, values[step + 1])
            values[step], actions[step] = planner.backed_up, planner.actions
        gain = float(layout.initial @ values[0]) / horizon
        return OptimisticPlan(gain, values[:-1].ravel(), one_hot[actions.ravel()], horizon)
    while (status := iterate(planner)) != READY:
        if status == FAILED:
            raise planner.failure()
    bias = planner.values - planner.values.min()
    return OptimisticPlan(planner.gain, bias, one_hot[planner.actions], planner.sweeps)


def _default_tolerance(planner: Planner) -> float:
    levels = np.unique(planner.loss[planner.available])
    return 1e-6 * float(np.ptp(levels[:2]))


def _confidence_sets(P: Any, radius: ArrayLike) -> tuple[Layout, RowSets]:
    matrix = P.transitions if isinstance(P, StationaryMDP) else pair_major("P", P, "sas")
    n_states = matrix.shape[1]
    layout = P.layout if isinstance(P, StationaryMDP) else Layout([n_states], matrix.shape[0] // n_states)
    widths = as_array("radius", radius)
    is_box = widths.ndim == 3 or sparse.issparse(widths)
    if is_box:
        widths = pair_major("radius", widths, "sas")
        if widths.shape != matrix.shape:
            raise ValueError(f"radius has shape {np.shape(radius)}, which is not the shape of P")
    else:
        widths = numbers("radius", np.full(layout.shape, widths) if widths.ndim == 0 else widths, layout.shape)
        widths = widths.reshape(-1, 1)
    smallest, largest = _row_extremes(widths)
    if not (smallest >= 0).all():
        row = int((smallest >= 0).argmin())
        raise ValueError(f"radius is {smallest[row]} at {place_of_row(layout, 0, row)}")
    if not is_box and not isinstance(P, StationaryMDP) and not sparse.issparse(matrix):
        sets = dense_balls(np.ascontiguousarray(matrix, np.float64), np.minimum(widths[:, 0] / 2, 1))
        if sets is not None:
            return layout, sets
    untried = (abs(matrix).sum(axis=1) == 0) & (largest > 0)
    rows = stochastic_rows(matrix, layout.available.ravel() & ~untried, functools.partial(place_of_row, layout, 0))
    if not is_box:
        free = np.where(untried, 1.0, np.minimum(widths[:, 0] / 2, 1))
        return layout, row_sets([rows], [np.zeros(len(rows.probability))], [n_states], free)
    centre, widths = to_sparse(rows, n_states), sparse.csr_array(widths)
    upper = sparse.csr_array((centre + widths).minimum(1))
    at = upper.tocoo().coords
    lower = np.maximum(centre[at] - widths[at], 0)
    return layout, row_sets([Rows(upper.indptr, upper.indices, upper.data)], [lower], [n_states], 1.0 * untried)


def _row_extremes(table: Any) -> tuple[Vector, Vector]:
    extremes = table.min(axis=1), table.max(axis=1)
    return tuple(part.toarray().ravel() if sparse.issparse(part) else part for part in extremes)
