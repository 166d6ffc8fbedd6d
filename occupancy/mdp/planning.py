"""A policy with its values, and the best policy of a layered model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from occupancy.jit import Flags, Table, Vector
from occupancy.mdp.dynamics import best_value
from occupancy.mdp.layered import LayeredMDP, layered
from occupancy.mdp.layout import Layout


@dataclass(frozen=True, eq=False)
class Plan:
    """An (S, A) `policy`, its expected loss `value` from the start, and its (S,) `state_values`, the losses to go.

    In the long run the values are losses per step, and the (S,) `bias` holds what the policy pays in all beyond them.
    """

    policy: Table
    value: float
    state_values: Vector
    _action_values: Table | Callable[[], Table] = field(repr=False)
    _occupancy: Table | Callable[[], Table] = field(repr=False)
    bias: Vector | None = None

    @functools.cached_property
    def action_values(self) -> Table:
        """The (S, A) losses to go from each pair, with inf at an unavailable one."""
        return self._action_values() if callable(self._action_values) else self._action_values

    @functools.cached_property
    def occupancy(self) -> Table:
        """The policy's (S, A) visits x from the start, counted so that `value` is <x, loss>."""
        return self._occupancy() if callable(self._occupancy) else self._occupancy


def plan(mdp: LayeredMDP, loss: ArrayLike) -> Plan:
    """Minimise the expected total loss by backward induction."""
    layout = layered(mdp).layout
    action_values, state_values = np.empty(layout.shape), np.empty(layout.n_states)
    value = best_value(mdp.dynamics, layout.table("loss", loss), action_values, state_values)
    policy = greedy_policy(layout, action_values, mdp.reachable)
    return Plan(policy.copy(), value, state_values, action_values, functools.partial(mdp.occupancy, policy))


def greedy_policy(layout: Layout, action_values: Table, reachable: Flags) -> Table:
    """It takes the first of the best actions, and is uniform at unreachable states."""
    greedy = np.arange(layout.n_actions) == action_values.argmin(axis=1)[:, None]
    return np.where(reachable[:, None], greedy, layout.uniform_policy())
