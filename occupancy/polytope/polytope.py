"""Sets of occupancy measures: of a known model, or of all the models in a confidence set."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import real
from occupancy.jit import Flags, Indices, Mask, Vector
from occupancy.mdp.graph import Graph
from occupancy.mdp.inputs import Rows, as_array
from occupancy.mdp.layered import LayeredMDP, layered
from occupancy.mdp.stationary import StationaryMDP
from occupancy.polytope.confidence import TransitionSet
from occupancy.polytope.matrices import Matrices, constraints_of, matrices_of
from occupancy.values import Value, frozen

MAX_BUDGETS = 100


class Entries(NamedTuple):
    """The transitions that can happen: from `pair` (s * A + a) to the state `successor`, with their bounds."""

    pair: Indices
    successor: Indices
    lower: Vector
    upper: Vector


class Polytope(Value):
    """The (S, A) occupancies x that some policy has in `model`.

    In a `LayeredMDP`, x is the probability of a visit. A `ConfidenceSet` or an `L1Set` allows any of its models, and
    q(s, a, s'), the probability of a whole transition, has one component for each of `entries`. In a
    `StationaryMDP`, x counts the visits with a `discount`, or before one of the `goal` states; with neither, it is
    a stationary distribution. `kind` is "layered", "discounted", "goal" or "long-run".
    """

    how_to_change = "make a new one with Polytope(model) or polytope.subject_to(costs, budgets)"

    def __init__(
        self, model: LayeredMDP | TransitionSet | StationaryMDP, *, discount: float | None = None, goal: Any = None
    ) -> None:
        if not isinstance(model, LayeredMDP | TransitionSet | StationaryMDP):
            raise ValueError(f"expected a model or a confidence set, not {type(model).__name__}")
        self.model: Any = model
        self.layout, self.shape = model.layout, model.layout.shape
        self.is_known, self.is_layered = not isinstance(model, TransitionSet), not isinstance(model, StationaryMDP)
        if (discount is not None) + (goal is not None) > (not self.is_layered):
            raise ValueError("a StationaryMDP may have a discount or a goal; a layered model has neither")
        self.kind = "layered" if self.is_layered else "long-run"
        self.discount, self.goal = 1.0, None
        self.costs, self.budgets = frozen(np.zeros((0, *self.shape))), frozen(np.zeros(0))
        if discount is not None:
            self.kind, self.discount = "discounted", real("discount", discount, least=0, most=1)
            if self.discount == 1:
                raise ValueError("discount must be below 1; for a total loss pass goal=, and for the long run neither")
        if isinstance(model, StationaryMDP) and goal is not None:
            self.kind, self.goal = "goal", frozen(self.layout.flags("goal", goal))
            self.__dict__["support"] = frozen(_pairs_before_goal(model, self.goal))

    def subject_to(self, costs: ArrayLike, budgets: ArrayLike) -> "Polytope":
        """The part of it in which <costs[k], x> <= budgets[k] too. `costs` is (K, S, A), or one (S, A) table.

        A budget of inf limits nothing. It keeps its place, as a budget of 1 on costs of 0, and its price is 0.
        """
        tables, limits = as_array("costs", costs), np.array(as_array("budgets", budgets), np.float64, ndmin=1)
        tables = tables[None] if tables.ndim == 2 else tables
        if tables.ndim != 3 or limits.shape != tables.shape[:1]:
            raise ValueError(
                f"costs has shape {tables.shape} and budgets {limits.shape}, but they must be (K, S, A) and (K,)"
            )
        if len(self.budgets) + len(limits) > MAX_BUDGETS:
            raise ValueError(f"a polytope may have at most {MAX_BUDGETS} budgets")
        for index, limit in enumerate(limits.tolist()):
            real(f"budgets[{index}]", 0.0 if limit == np.inf else limit)
        checked = [self.layout.table(f"costs[{k}]", table) * (limits[k] < np.inf) for k, table in enumerate(tables)]
        limits[limits == np.inf] = 1.0
        all_costs = np.array([*self.costs, *checked]).reshape(-1, *self.shape)
        return self._with(costs=frozen(all_costs), budgets=frozen(np.append(self.budgets, limits)))

    @functools.cached_property
    def unconstrained(self) -> "Polytope":
        """The same without budgets."""
        return self._with(costs=self.costs[:0], budgets=self.budgets[:0])

    def on_model(self, model: LayeredMDP | TransitionSet) -> "Polytope":
        """A layered model's polytope, with these budgets."""
        return Polytope(model)._with(costs=self.costs, budgets=self.budgets)

    def on_support(self, pairs: Mask) -> "Polytope":
        """The same, as if a start could be anywhere among these pairs."""
        return self._with(support=frozen(np.array(pairs)), reachable=frozen(np.asarray(pairs.any(axis=1))))

    def _with(self, **changes: Any) -> "Polytope":
        other = Polytope.__new__(Polytope)
        other.__dict__.update(self.__dict__, **changes)
        return other

    @property
    def mdp(self) -> Any:
        """The model, if it is known."""
        return self.model if self.is_known else layered(self.model)

    @functools.cached_property
    def support(self) -> Mask:
        """The pairs that some policy visits, whatever the budgets."""
        reachable = self.layout.available & self.model.reachable[:, None]
        return frozen(Graph(self.model).end_components(reachable)[1] if self.kind == "long-run" else reachable)

    @functools.cached_property
    def reachable(self) -> Flags:
        """The states that have a pair in the `support`."""
        is_all_reached = self.kind in ("layered", "discounted")
        return self.model.reachable if is_all_reached else frozen(np.asarray(self.support.any(axis=1)))

    @functools.cached_property
    def entries(self) -> Entries:
        """The possible transitions, ordered by pair and then by successor."""
        model, offsets = self.model, self.layout.offsets
        if isinstance(model, TransitionSet):
            tables, lowers = model.upper_rows, model.lower_values
        else:
            tables = (model.rows,) if isinstance(model, StationaryMDP) else _rows_of(model)
            lowers = tuple(rows.probability for rows in tables)
        parts = [(np.zeros(0, np.int64),) * 2 + (np.zeros(0),) * 2]
        for layer, (lower, rows) in enumerate(zip(lowers, tables, strict=True)):
            pairs = np.arange(len(rows.start) - 1).repeat(np.diff(rows.start)) + offsets[layer] * self.shape[1]
            parts.append((pairs, rows.successor + offsets[layer + self.is_layered], lower, rows.probability))
        return Entries(*(frozen(np.concatenate(column)) for column in zip(*parts, strict=True)))

    def matrices(self) -> Matrices:
        """The polytope as sparse matrices over z, which is x.ravel() followed, for a confidence set, by q.

        The first S equalities say that the mass which leaves a state, less what enters it, starts there. The
        budgets are the last inequalities. Over an `L1Set`, z ends with one more variable for each entry that may move.
        """
        return matrices_of(self)

    def constraints(self, x: Any, q: Any = None) -> list[Any]:
        """CVXPY constraints that keep `x`, an expression of shape (S, A) or (S * A,), in the polytope.

        For a confidence set, pass `q` with one component for each of `entries` if you need it too.
        """
        return constraints_of(self, x, q)

    def __repr__(self) -> str:
        extent = "" if self.is_layered else f", {self.kind}"
        return f"Polytope({self.model}{extent}{f', {len(self.budgets)} budgets' * bool(len(self.budgets))})"


def _pairs_before_goal(mdp: StationaryMDP, goal: Flags) -> Mask:
    """The pairs that some policy visits on a sure way to the goal."""
    graph = Graph(mdp)
    arrives, safe = graph.almost_sure(goal)
    for state in np.flatnonzero((mdp.initial > 0) & ~arrives)[:1]:
        raise ValueError(f"no policy is sure to reach the goal from {mdp.layout.place(state)}")
    return safe & graph.reachable(safe)[:, None]


def _rows_of(mdp: LayeredMDP) -> tuple[Rows, ...]:
    dynamics, widths = mdp.dynamics, mdp.layout.widths
    starts = (
        dynamics.row_start[first : first + width * mdp.n_actions + 1]
        for first, width in zip(dynamics.first_row, widths, strict=False)
    )
    return tuple(
        Rows(start - start[0], dynamics.successor[start[0] : start[-1]], dynamics.probability[start[0] : start[-1]])
        for start in starts
    )
