"""Ready-made environments."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.environments.environment import Environment
from occupancy.environments.noise import Noise, RareLoss
from occupancy.environments.regimes import Regime
from occupancy.errors import TooLargeError, one_of, real, whole
from occupancy.mdp.layered import LayeredMDP
from occupancy.mdp.layout import check_size
from occupancy.mdp.stationary import StationaryMDP

_MAX_RANDOM_ENTRIES = 100_000_000


def riverswim(states: int = 6) -> Environment:
    """A chain. Left (action 0) is sure and pays 0.005 at the start; right pays 1 at the far end.

    Right moves on with probability 0.4, back with 0.05, and otherwise stays.
    """
    size = whole("states", states, least=2)
    check_size(size, 2)
    here = np.arange(size)
    back, on = np.maximum(here - 1, 0), np.minimum(here + 1, size - 1)
    places = (np.concatenate([2 * here, *[2 * here + 1] * 3]), np.concatenate([back, back, here, on]))
    moves = sparse.coo_array((np.repeat([1, 0.05, 0.55, 0.4], size), places), (2 * size, size))
    loss = np.zeros((size, 2))
    loss[0, 0], loss[-1, 1] = -0.005, -1.0
    return Environment(StationaryMDP(moves, initial=here == 0), loss)


def double_chain(length: int = 3) -> Environment:
    """A hub that pays 0, between two RiverSwim chains. Action i at the hub enters chain i.

    Both far ends pay 0.5. The states before them pay 0.1 in chain 0 and -0.5 in chain 1. In a chain,
    action 0 goes back, and action 1 moves on with probability 0.4, back with 0.05, and otherwise stays.
    """
    length = whole("length", length, most=1000)
    moves, rewards = np.zeros((2 * length + 1, 2, 2 * length + 1)), np.zeros(2 * length + 1)
    for side, inner_reward in enumerate((0.1, -0.5)):
        chain = np.concatenate([[0], side * length + 1 + np.arange(length)])
        moves[np.ix_(chain[1:], np.arange(2), chain)] = (
            riverswim(length + 1).mdp.transitions.toarray().reshape(-1, 2, length + 1)[1:]
        )
        moves[0, side, chain[1]], rewards[chain[1:]], rewards[chain[-1]] = 1, inner_reward, 0.5
    return _paid_by_state(moves, rewards)


def six_arms() -> Environment:
    """A hub that pays 1.2, and six rooms that pay 1, 1.2, ..., 2 and are ever harder to enter.

    At the hub, action i enters room i with probability 1, .15, .10, .05, .03 or .01, and otherwise stays.
    In room i, action i stays and all others return to the hub.
    """
    arms, chances = np.arange(6), np.array([1, 0.15, 0.10, 0.05, 0.03, 0.01])
    moves = np.zeros((7, 6, 7))
    moves[0, arms, arms + 1], moves[arms + 1, arms, arms + 1] = chances, 1
    moves[..., 0] = 1 - moves.sum(axis=2)
    return _paid_by_state(moves, np.concatenate([[1.2], 1 + arms / 5]))


def _paid_by_state(moves: Any, rewards: Any) -> Environment:
    mdp = StationaryMDP(moves, initial=np.arange(len(moves)) == 0)
    return Environment(mdp, np.broadcast_to(0.0 - rewards[:, None], mdp.layout.shape))


def random_mdp(
    horizon: int = 4,
    width: int = 3,
    actions: int = 3,
    seed: int = 0,
    rewards: bool = False,
    successors: int | None = None,
) -> Environment:
    """Dirichlet(0.5) rows, and means uniform on [0, 1], or on [-1, 0] with `rewards`.

    With `successors`, each row is spread over at most that many random states.
    """
    horizon, width, actions = whole("horizon", horizon), whole("width", width), whole("actions", actions)
    spread = width if successors is None else whole("successors", successors)
    check_size(horizon * width, actions)
    if horizon * width * actions * spread > _MAX_RANDOM_ENTRIES:
        raise TooLargeError(f"a random model may have at most {_MAX_RANDOM_ENTRIES:,} transition probabilities")
    rng = np.random.default_rng(whole("seed", seed, least=0))
    tables: list[Any] = list(rng.dirichlet(np.full(spread, 0.5), (horizon - 1, width, actions)))
    if successors is not None:
        rows = np.arange(width * actions).repeat(spread)
        shape = (width * actions, width)
        tables = [sparse.coo_array((t.ravel(), (rows, rng.integers(width, size=t.size))), shape) for t in tables]
    mdp = LayeredMDP(tables, np.full(width, 1 / width), actions)
    return Environment(mdp, rng.random(mdp.layout.shape) - bool(rewards))


def combination_lock(horizon: int = 10, seed: int = 0) -> Environment:
    """Two states a layer. One action, drawn by `seed`, keeps the good state; the last such pair pays 1."""
    horizon = whole("horizon", horizon)
    check_size(2 * horizon, 2)
    code = np.random.default_rng(whole("seed", seed, least=0)).integers(2, size=horizon)
    tables = np.zeros((2, 2, 2, 2))
    tables[..., 1] = 1
    tables[[0, 1], 0, [0, 1]] = 1, 0
    choices = list(tables)
    loss = np.zeros((2 * horizon, 2))
    loss[-2, code[-1]] = -1
    return Environment(LayeredMDP([choices[action] for action in code[:-1]], [1, 0], 2), loss)


def rare_loss(horizon: int = 2, actions: int = 2, gap: float = 0.1, alpha: float = 1.5, seed: int = 0) -> Environment:
    """The hard heavy-tailed instance: one state a layer, and sigma(alpha) = 1.

    One action a layer always costs 0. The others show -gap nearly always, so they look better, but a rare
    and large loss raises their mean to +gap.
    """
    from scipy.optimize import brentq  # slow to import

    horizon, actions = whole("horizon", horizon), whole("actions", actions, least=2)
    gap, alpha = real("gap", gap, above=0, most=0.5), real("alpha", alpha, above=1, most=2)
    check_size(horizon, actions)

    def excess(log_probability: float) -> float:
        return RareLoss(10**log_probability).moment(alpha, gap) - 1

    if excess(-11.9) < 0:
        raise ValueError(f"a gap of {gap:g} at alpha = {alpha:g} needs a loss rarer than 1e-12")
    loss = np.full((horizon, actions), gap)
    loss[np.arange(horizon), np.random.default_rng(whole("seed", seed, least=0)).integers(actions, size=horizon)] = 0
    mdp = LayeredMDP([np.ones((1, actions, 1))] * (horizon - 1), n_actions=actions)
    return Environment(mdp, loss, RareLoss(10 ** brentq(excess, -11.9, 0)))


CATALOGUE: dict[str, Callable[..., Environment]] = {
    "riverswim": riverswim,
    "doublechain": double_chain,
    "sixarms": six_arms,
    "random": random_mdp,
    "lock": combination_lock,
    "rare-loss": rare_loss,
}


def make(
    name: str, horizon: int | None = None, noise: Noise | None = None, regime: Regime | None = None, **options: Any
) -> Environment:
    """An environment from the catalogue, with `noise` added to its mean losses and a `regime` that may move them.

    `name` is "riverswim", "doublechain" or "sixarms", which stay stationary unless they are given a `horizon`, or
    "random", "lock" or "rare-loss". `options` are that environment's own, such as `width` and `actions` for "random".
    """
    build = CATALOGUE[one_of("environment", name, tuple(CATALOGUE))]
    parameters = inspect.signature(build).parameters
    for option in options:
        one_of(f"option of {name}", option, tuple(parameters))
    if horizon is None:
        env = build(**options)
    else:
        env = build(horizon, **options) if "horizon" in parameters else build(**options).unroll(horizon)
    if noise is not None and env.noise is not None:
        raise ValueError(f"{name} has its own noise and takes no other")
    env = env if noise is None else env.with_noise(noise)
    return env if regime is None else env.with_regime(regime)
