"""One FTRL step, and what a solver returns for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import SolverError, real
from occupancy.jit import Mask, Table, Vector
from occupancy.mdp.inputs import numbers
from occupancy.polytope.confidence import TransitionSet
from occupancy.polytope.polytope import Polytope
from occupancy.regularisers.complement import complements
from occupancy.regularisers.separable import Piece, Regulariser, checked_regulariser
from occupancy.values import Value, frozen


class Attempt(NamedTuple):
    """One method's part in a solve: why it ended, its work, and its last estimate of the relative error in x."""

    method: str
    outcome: str
    iterations: int
    factorisations: int
    residual: float

    def __str__(self) -> str:
        work = f"{self.iterations} iterations, {self.factorisations} factorisations"
        return f"{self.method}: {self.outcome} ({work}, residual {self.residual:.1e})"


class Info(NamedTuple):
    """What a solve did. `attempts` has the methods in the order in which they were tried."""

    attempts: tuple[Attempt, ...]

    @property
    def iterations(self) -> int:
        """Of all the attempts."""
        return sum(attempt.iterations for attempt in self.attempts)

    @property
    def factorisations(self) -> int:
        """Of all the attempts."""
        return sum(attempt.factorisations for attempt in self.attempts)

    @property
    def residual(self) -> float:
        """That of the last attempt."""
        return self.attempts[-1].residual

    def __str__(self) -> str:
        return "\n".join(map(str, self.attempts))


class _OnDemand:
    """A field that may be given a function, which builds its value when that is first read."""

    def __set_name__(self, kind: type, name: str) -> None:
        self.name = name

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        if owner is not None and callable(build := vars(owner)[self.name]):
            vars(owner)[self.name] = build()
        return owner and vars(owner)[self.name]

    def __set__(self, owner: Any, value: Any) -> None:
        vars(owner)[self.name] = value


@dataclass(frozen=True, eq=False)
class Solution:
    """The minimiser `x` and its `policy`, both (S, A), the objective there, and the solver's steps.

    Over a confidence set, `q` holds the probability of each of the polytope's `entries`. Newton's method also gives
    the multipliers: `values` for the states' flows, `prices` for the budgets, and in the long run the `gain`.
    A state that no policy visits has the value NaN, unless the problem defines one. `info` has the `iterations`,
    `factorisations` and last `residual`, and the same for each method in `attempts`.
    """

    x: Table
    policy: Table
    objective: float
    iterations: int = 0
    q: Any = _OnDemand()
    values: Any = _OnDemand()
    prices: Vector | None = None
    gain: float | None = None
    info: Info | None = None


class Problem(Value):
    """Minimise <x, loss> + <q, transition_loss> + regulariser / eta over `polytope`.

    `eta` is a number, or an (S, A) table whose entries divide each pair's terms. `transition_loss` needs an
    `OnTransitions` regulariser. It holds a dense (S_h, A, S_{h+1}) table for each layer but the last, or is a vector
    over the polytope's `entries`. A loss of None is 0.
    """

    how_to_change = "make a new one with Problem(polytope, loss, regulariser, eta)"

    def __init__(
        self,
        polytope: Polytope | TransitionSet,
        loss: ArrayLike | None,
        regulariser: Regulariser,
        eta: ArrayLike,
        transition_loss: Any = None,
    ) -> None:
        if isinstance(polytope, TransitionSet):
            polytope = Polytope(polytope)
        if not isinstance(polytope, Polytope):
            raise ValueError(f"expected a polytope such as Polytope(mdp), not {type(polytope).__name__}")
        self.polytope, self.regulariser = polytope, checked_regulariser(regulariser)
        self.loss: Table = frozen(np.zeros(polytope.shape) if loss is None else polytope.layout.table("loss", loss))
        self.eta: Any = checked_rate(polytope, eta)
        self.is_on_transitions = not regulariser.is_separable and _check_combination(polytope, regulariser)
        self.entry_loss: Vector | None = None
        if self.is_on_transitions:
            self.entry_loss = frozen(_on_entries(polytope, transition_loss))
        elif transition_loss is not None:
            raise ValueError("transition_loss needs a regulariser on transitions, such as OnTransitions(Shannon())")

    @property
    def transition_loss(self) -> list[Any] | None:
        """`entry_loss` as dense tables, with 0 where a transition cannot happen."""
        return None if self.entry_loss is None else dense_tables(self.polytope, self.entry_loss)

    def pieces(self) -> list[Piece]:
        """The regulariser's summands, each with its weight divided by eta."""
        return [piece._replace(weight=piece.weight / self.eta) for piece in self.regulariser.pieces()]

    def objective(self, x: Table, q: Vector | None = None) -> float:
        """The value of the objective at a non-negative x, and q if it is needed, over what can be visited."""
        linear = float(np.vdot(x, self.loss))
        if self.regulariser.is_separable and isinstance(self.eta, float):
            return linear + self.regulariser(x[self.polytope.support]) / self.eta
        if self.entry_loss is not None:
            if q is None and not self.polytope.is_known:
                raise ValueError("this problem is over transitions, so it needs a Solution with its q")
            q = self.polytope.entries.upper * x.ravel()[self.polytope.entries.pair] if q is None else q
            linear += float(q @ self.entry_loss)
        return linear + sum(self._penalty(piece, x, q) for piece in self.pieces())

    def _penalty(self, piece: Piece, x: Table, q: Any) -> float:
        polytope, (target, function, weight) = self.polytope, piece
        weights, counted = np.broadcast_to(weight, x.shape), counted_pairs(polytope, target)
        if target == "policy":
            return float(weights[counted] @ function.value(x)[counted])
        total = weights[counted] @ function.value((complements(x) if target == "complement" else x)[counted])
        if target == "transitions":
            used = polytope.support.ravel()[polytope.entries.pair]
            total += weights.ravel()[polytope.entries.pair[used]] @ function.value(q[used])
        return float(total)

    def solution(self, x: ArrayLike, iterations: int = 0, q: Vector | None = None) -> Solution:
        """Wrap a solver's x. Negative entries stay in x, and count as 0 in the policy and the objective."""
        polytope, table = self.polytope, numbers("the solver's x", x, self.polytope.shape)
        if not np.isfinite(table).all():
            state, action = np.argwhere(~np.isfinite(table))[0]
            raise SolverError(f"the solver's x is {table[state, action]} at {polytope.layout.place(state, action)}")
        q = None if q is None else numbers("the solver's q", q, polytope.entries.pair.shape)
        usable = np.where(polytope.support & (table > 0), table, 0.0)
        objective = self.objective(usable, None if q is None else np.maximum(q, 0))
        return Solution(table, polytope.layout.policy_of(usable), objective, iterations, q)


def counted_pairs(polytope: Polytope, target: str) -> Mask:
    """The pairs at which a piece with this target has a term in x."""
    support = polytope.support
    if target == "complement":
        return support & (support.sum(axis=1, keepdims=True) > 1)
    if target == "transitions":
        return support & (np.arange(len(support)) >= polytope.layout.offsets[-2])[:, None]
    return support


def checked_rate(polytope: Polytope, eta: Any) -> float | Table:
    """A positive number, or a table of them with 1 at the pairs that no policy visits."""
    if isinstance(eta, float) or np.ndim(eta) == 0:
        return real("eta", eta.item() if isinstance(eta, np.ndarray) else eta, above=0)
    return frozen(_positive_table(polytope, "eta", eta))


def _positive_table(polytope: Polytope, name: str, values: Any, zero_allowed: bool = False) -> Table:
    table = numbers(name, values, polytope.shape)
    table[~polytope.support] = 1.0
    valid = ((table >= 0) if zero_allowed else (table > 0)) & (table < np.inf)
    if not valid.all():
        state, action = np.argwhere(~valid)[0]
        raise ValueError(f"{name} is {table[state, action]} at {polytope.layout.place(state, action)}")
    return table


def _check_combination(polytope: Polytope, regulariser: Regulariser) -> bool:
    """Refuse what has no one positive minimiser. Returns whether the regulariser is on transitions."""
    weights = dict.fromkeys(("pairs", "complement", "policy", "transitions"), np.zeros(polytope.shape))
    for target, _, weight in regulariser.pieces():
        own = _positive_table(polytope, "the regulariser's weight", weight, True) if np.ndim(weight) else weight
        weights[target] = weights[target] + own
    if not (weights["pairs"] + weights["policy"] + weights["transitions"]).all():
        raise ValueError(
            "nothing keeps every x positive: give each pair a weight above 0 in a term other than Complement, "
            "as in Tsallis(2) + Complement(Tsallis(2))"
        )
    is_on_transitions = bool(weights["transitions"].any())
    if is_on_transitions and not polytope.is_layered:
        raise ValueError("OnTransitions needs a layered model or a confidence set")
    if is_on_transitions and not weights["transitions"].all():
        raise ValueError("OnTransitions needs a weight above 0 at every pair")
    return is_on_transitions


def _layers_of_entries(polytope: Polytope) -> Iterator[tuple[slice, tuple[int, ...], Any]]:
    """For each layer but the last: its entries, the shape of its dense table, and their places in that."""
    layout, (pair, successor, _, _) = polytope.layout, polytope.entries
    ends = np.searchsorted(pair, layout.offsets * layout.n_actions)
    for layer in range(layout.horizon - 1):
        span, (first, following) = slice(ends[layer], ends[layer + 1]), layout.offsets[layer : layer + 2]
        state, action = np.divmod(pair[span], layout.n_actions)
        shape = (layout.widths[layer], layout.n_actions, layout.widths[layer + 1])
        yield span, shape, (state - first, action, successor[span] - following)


def dense_tables(polytope: Polytope, on_entries: Vector) -> list[Any]:
    """One number for each of a layered polytope's entries, as an (S_h, A, S_{h+1}) table for each layer."""
    tables = []
    for span, shape, place in _layers_of_entries(polytope):
        tables.append(np.zeros(shape))
        tables[-1][place] = on_entries[span]
    return tables


def _on_entries(polytope: Polytope, tables: Any) -> Vector:
    losses, n_tables = np.zeros(len(polytope.entries.pair)), polytope.layout.horizon - 1
    if isinstance(tables, np.ndarray) and tables.ndim == 1:
        losses = numbers("transition_loss", tables, losses.shape)
    elif tables is not None:
        if len(tables) != n_tables:
            raise ValueError(f"transition_loss must hold {n_tables} tables, not {len(tables)}")
        for layer, (span, shape, place) in enumerate(_layers_of_entries(polytope)):
            losses[span] = numbers(f"transition_loss[{layer}]", tables[layer], shape)[place]
    for entry in np.flatnonzero(~np.isfinite(losses))[:1]:
        place = polytope.layout.place(*divmod(polytope.entries.pair[entry], polytope.shape[1]))
        raise ValueError(f"transition_loss must be finite wherever a transition is possible, but not so at {place}")
    return losses
