"""Environments from the arrays that MDPtoolbox and QuantEcon take. Their rewards are negated here."""

from typing import Any

import numpy as np
from scipy import sparse

from occupancy.environments.environment import Environment
from occupancy.environments.importers.sources import finished
from occupancy.environments.noise import Noise
from occupancy.environments.outcomes import Listing, Outcomes, assemble, listed, with_ends
from occupancy.mdp.inputs import as_array, numbers
from occupancy.mdp.layout import Ids, Layout, check_size
from occupancy.mdp.stationary import StationaryMDP, pair_major


def from_mdptoolbox(
    P: Any,
    R: Any,
    horizon: int | None = None,
    noise: Noise | None = None,
    initial: Any = None,
    *,
    discount: float | None = None,
    terminal_rewards: Any = None,
    goal: Any = None,
) -> Environment:
    """The environment of pymdptoolbox's arrays. It is stationary unless it is given a `horizon`.

    `P` is (A, S, S), or A matrices. `R` is (S,), (S, A), or shaped like P for a reward on each transition.
    An action that can have a reward of -inf is unavailable. `initial` is an (S,) distribution, and the (S,)
    `terminal_rewards` are the toolbox's `h`. `noise`, `discount` and `goal` are as in `Environment`.
    """
    env = Environment(*toolbox_model(P, R, initial, goal), noise, discount=discount, goal=goal)
    return finished(env, horizon, terminal_rewards)


def toolbox_model(P: Any, R: Any, initial: Any, goal: Any, ids: Ids | None = None) -> tuple[StationaryMDP, Outcomes]:
    """The model and the outcomes of the arrays that `from_mdptoolbox` takes."""
    moves, rewards = pair_major("P", _stacked(P), "ass"), as_array("R", _stacked(R))
    shape = (moves.shape[1], moves.shape[0] // moves.shape[1])
    if rewards.ndim < 3:
        is_by_state = rewards.shape == shape[:1]
        table = numbers("R", np.broadcast_to(rewards[:, None], shape) if is_by_state else rewards, shape)
        return _rewarded(moves, table, initial, goal, ids)
    rewards, entries = pair_major("R", rewards, "ass"), sparse.coo_array(moves)
    if rewards.shape != moves.shape:
        raise ValueError(f"R has {rewards.shape[1]} states and {rewards.shape[0]} pairs, which P does not")
    rewards = sparse.csr_array(rewards) if sparse.issparse(rewards) else rewards
    forbidden = (rewards[entries.row, entries.col] == -np.inf) & (entries.data != 0)
    marks = np.where(np.bincount(entries.row[forbidden], minlength=moves.shape[0]), -np.inf, 0.0)
    mdp, outcomes = _rewarded(moves, marks.reshape(shape), initial, goal, ids)
    listing = outcomes.listing()
    is_paid = (marks[listing.pair] == 0) & ~_goal_flags(shape, goal)[listing.pair // shape[1]]
    loss = np.where(is_paid, 0.0 - rewards[listing.pair, listing.successor], 0.0)
    return mdp, Outcomes.of(listing._replace(loss=loss), shape)


def _goal_flags(shape: tuple[int, int], goal: Any) -> Any:
    return Layout([shape[0]], 1).flags("goal", [] if goal is None else goal)


def _rewarded(moves: Any, rewards: Any, initial: Any, goal: Any, ids: Ids | None = None) -> tuple[Any, Outcomes]:
    """From a matrix over pairs and (S, A) rewards. The rows of the goal's states play no part."""
    shape = rewards.shape
    ends, available = _goal_flags(shape, goal), rewards != -np.inf
    stuck = ~available.any(axis=1) & ~ends
    if stuck.any():
        place = Layout([shape[0]], shape[1], ids=ids).place(stuck.argmax())
        raise ValueError(f"{place} has no available action; if episodes end there, name it in goal=")
    if ends.any():
        entries = sparse.coo_array(moves)
        pair = entries.row.astype(np.int64)
        listing = Listing(pair, entries.col, entries.data.astype(np.float64), 0.0 - rewards.ravel()[pair])
        used = np.flatnonzero(available & ~ends[:, None])
        placeholders = Listing(used, 0 * used, *np.zeros((2, len(used))))  # so that an empty row is an error
        listing = with_ends(listing.where(np.isin(pair, used)).joined(placeholders), shape)[0]
        return assemble(listing, shape, initial, ids)
    table = moves if sparse.issparse(moves) else moves.reshape(*shape, -1)
    mdp = StationaryMDP(table, "sas", initial, available, ids=ids)
    return mdp, Outcomes.of(listed(mdp, 0.0 - rewards), shape)


def _stacked(table: Any) -> Any:
    """One sparse (A, S, S) array from a sequence that holds sparse matrices, and anything else as it is."""
    if not (isinstance(table, list | tuple) or getattr(table, "dtype", None) == np.dtype(object)):
        return table
    if not any(sparse.issparse(part) for part in table):
        return list(table)
    parts = [sparse.coo_array(part) for part in table]
    if len({part.shape for part in parts}) > 1:
        raise ValueError("the matrices of the actions differ in shape")
    return sparse.coo_array(sparse.vstack(parts)).reshape((len(parts), *parts[0].shape))


def from_quantecon(
    R: Any,
    Q: Any = None,
    s_indices: Any = None,
    a_indices: Any = None,
    *,
    horizon: int | None = None,
    noise: Noise | None = None,
    initial: Any = None,
    discount: float | None = None,
    terminal_rewards: Any = None,
    goal: Any = None,
) -> Environment:
    """From a `DiscreteDP`, whose beta is the `discount` unless you give another, or its arrays in either formulation.

    `R` is (S, A) and `Q` is (S, A, S), or they are (L,) and (L, S) for the L pairs in `s_indices` and `a_indices`.
    An action with reward -inf, or one that the indices leave out, is unavailable. A state that they leave out
    altogether joins the `goal`. `terminal_rewards` is QuantEcon's `v_term`, and the rest is as in `from_mdptoolbox`.
    """
    if Q is None:
        if not all(hasattr(R, name) for name in ("R", "Q", "beta")):
            raise ValueError(f"expected a DiscreteDP, or both R and Q, not {type(R).__name__} alone")
        discount = R.beta if discount is None else discount
        R, Q, s_indices, a_indices = R.R, R.Q, R.s_indices, R.a_indices
    rewards, moves = as_array("R", R), as_array("Q", Q)
    if s_indices is not None or a_indices is not None:
        rewards, moves = _from_pairs(rewards, moves, s_indices, a_indices)
        goal = _goal_flags(rewards.shape, goal) | ~np.isin(np.arange(len(rewards)), s_indices)
    moves = pair_major("Q", moves, "sas")
    rewards = numbers("R", rewards, (moves.shape[1], moves.shape[0] // moves.shape[1]))
    env = Environment(*_rewarded(moves, rewards, initial, goal), noise, discount=discount, goal=goal)
    return finished(env, horizon, terminal_rewards)


def _from_pairs(rewards: Any, moves: Any, s_indices: Any, a_indices: Any) -> tuple[Any, Any]:
    if moves.ndim != 2:
        raise ValueError(f"with indices, Q must have one row for each listed pair, not shape {moves.shape}")
    n_pairs, n_states = moves.shape
    states, actions = numbers("s_indices", s_indices, (n_pairs,)), numbers("a_indices", a_indices, (n_pairs,))
    valid = (states >= 0) & (states < n_states) & (actions >= 0) & (states % 1 == 0) & (actions % 1 == 0)
    for pair in np.flatnonzero(~valid)[:1]:
        raise ValueError(f"pair {pair} has state {states[pair]:g} and action {actions[pair]:g}")
    n_actions = int(actions.max()) + 1
    check_size(n_states, n_actions)
    rows = (states * n_actions + actions).astype(np.int64)
    repeats = np.bincount(rows)
    if repeats.max() > 1:
        raise ValueError("state {}, action {} is listed twice".format(*divmod(repeats.argmax(), n_actions)))
    table = np.full(n_states * n_actions, -np.inf)
    table[rows] = numbers("R", rewards, (n_pairs,))
    entries = sparse.coo_array(moves)
    spread = sparse.coo_array((entries.data, (rows[entries.row], entries.col)), (table.size, n_states))
    return table.reshape(n_states, n_actions), spread
