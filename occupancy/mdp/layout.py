"""The shape of a layered MDP: which states and actions exist, and no probabilities."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import TooLargeError, flag, whole
from occupancy.jit import Flags, Mask, Table, Vector
from occupancy.mdp.inputs import distribution, numbers
from occupancy.values import Value, frozen

MAX_PAIRS = 20_000_000


def check_size(n_states: int, n_actions: int) -> None:
    """Refuse a model past the size limit, before anything of its size is allocated."""
    if n_states * n_actions > MAX_PAIRS:
        raise TooLargeError(f"the model has {n_states * n_actions:,} state-action pairs; the limit is {MAX_PAIRS:,}")


class Ids(NamedTuple):
    """What a file calls the states and the actions, in the order of our indices."""

    states: Any
    actions: Any


class Layout(Value):
    """Layer widths, actions and the initial distribution. States are numbered layer after layer.

    `initial` covers the first layer and is uniform by default. `available` is an (S, A) mask.
    `unrolled` promises that all layers are the same states with the same transitions. Their losses may differ.
    `ids` holds a file's own names for one layer's states and for the actions, which messages then use.
    """

    how_to_change = "make a new one with Layout(widths, n_actions, initial, available)"

    def __init__(
        self,
        widths: Sequence[int],
        n_actions: int,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        *,
        unrolled: bool = False,
        ids: Ids | None = None,
    ) -> None:
        self.widths = tuple(whole(f"the width of layer {h}", width) for h, width in enumerate(widths))
        self.horizon = whole("the number of layers", len(self.widths))
        self.n_actions = whole("n_actions", n_actions)
        self.n_states = sum(self.widths)
        check_size(self.n_states, self.n_actions)
        self.shape = (self.n_states, self.n_actions)
        self.offsets = frozen(np.cumsum((0, *self.widths), dtype=np.int64))
        self.initial: Vector = frozen(distribution(initial, self.widths[0]))
        self.ids = None if ids is None else Ids(frozen(np.array(ids[0])), frozen(np.array(ids[1])))
        if self.ids and {((width,), (self.n_actions,)) for width in self.widths} != {tuple(map(np.shape, self.ids))}:
            raise ValueError("ids must name each state of a layer, and each action")
        self.available: Mask = frozen(self._mask(available))
        self.unrolled = flag("unrolled", unrolled)
        if self.unrolled and not self._has_equal_layers():
            raise ValueError("the layers of an unrolled layout must have the same states and available actions")

    def _has_equal_layers(self) -> bool:
        first = self.available[: self.widths[0]]
        return len(set(self.widths)) == 1 and bool((self.available.reshape(-1, *first.shape) == first).all())

    def _mask(self, available: ArrayLike | None) -> Mask:
        if available is None:
            return np.ones(self.shape, bool)
        values = numbers("available", available, self.shape)
        if not ((values == 0) | (values == 1)).all():
            raise ValueError("available must hold only True and False")
        stuck = np.flatnonzero(~values.any(axis=1))
        if stuck.size:
            raise ValueError(f"{self.place(stuck[0])} has no available action")
        return values == 1

    def place(self, state: Any, action: Any = None) -> str:
        """Words that locate a state or a pair, for error messages."""
        layer = int(np.searchsorted(self.offsets, state, side="right")) - 1
        within = state - self.offsets[layer]
        words = f"state {within if self.ids is None else repr(self.ids.states.item(within))}"
        if self.horizon > 1:
            words = f"layer {layer}, {words} (number {state} overall)"
        if action is None:
            return words
        return f"{words}, action {action if self.ids is None else repr(self.ids.actions.item(action))}"

    def flags(self, name: str, states: Any) -> Flags:
        """For each state, whether it is among `states`, which are indices or a mask."""
        chosen = np.atleast_1d(sorted(states) if isinstance(states, set | frozenset) else states)
        if chosen.dtype == bool and chosen.shape == (self.n_states,):
            return chosen.copy()
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise ValueError(f"{name} must list the indices of states, not {states!r}")
        outside = chosen[(chosen < 0) | (chosen >= self.n_states)]
        if outside.size:
            raise ValueError(f"{name} holds {outside[0]}, but the states' indices run from 0 to {self.n_states - 1}")
        flags = np.zeros(self.n_states, bool)
        flags[chosen.astype(np.int64)] = True
        return flags

    def table(self, name: str, values: Any) -> Table:
        """A checked (S, A) float64 copy of `values`, with 0 at unavailable actions."""
        table = numbers(name, values, self.shape)
        table[~self.available] = 0.0
        if not np.isfinite(table).all():
            state, action = np.argwhere(~np.isfinite(table))[0]
            hint = "; to forbid an action, use available=" if table[state, action] == np.inf else ""
            raise ValueError(f"{name} is {table[state, action]} at {self.place(state, action)}{hint}")
        return table

    def table_shapes(self) -> list[tuple[int, int]]:
        """The pairs and the successors of each layer but the last."""
        return [(width * self.n_actions, following) for width, following in itertools.pairwise(self.widths)]

    def uniform_policy(self) -> Table:
        """The policy that picks among each state's available actions with equal probability."""
        return self.available / self.available.sum(axis=1, keepdims=True)

    def policy_of(self, x: Table) -> Table:
        """The rows of a non-negative table, normalised. Empty rows become uniform."""
        mass = x.sum(axis=1, keepdims=True)
        return np.divide(x, mass, out=self.uniform_policy(), where=mass > 0)

    def same_pairs(self, other: "Layout") -> bool:
        """Whether both layouts have the same layers and the same available actions."""
        return self.widths == other.widths and np.array_equal(self.available, other.available)

    def __repr__(self) -> str:
        return f"Layout({self.horizon} layers, {self.n_states} states, {self.n_actions} actions)"


def just_layout(layout: object) -> Layout:
    """Return `layout` if it is one. Learners that must learn the transitions never get to hold them."""
    if not isinstance(layout, Layout):
        raise ValueError(f"expected a Layout, such as mdp.layout, not {type(layout).__name__}")
    return layout
