"""Families for the other polytopes and regularisers: the problems of a plain FTRL run with bandit feedback."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.environments.catalogue import make
from occupancy.jit import Table
from occupancy.mdp.stationary import StationaryMDP
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem
from occupancy.regularisers.complement import Complement
from occupancy.regularisers.on_transitions import OnTransitions
from occupancy.regularisers.policy_entropy import PolicyEntropy
from occupancy.regularisers.separable import LogBarrier, Regulariser, Tsallis
from occupancy.solvers.leader import Leader


def _root() -> Regulariser:
    return Tsallis(2)


# Each name's polytope, and what builds its regulariser. Building one loads kernels, which an import must not wait for.
VARIANTS: dict[str, tuple[str, Callable[[], Regulariser]]] = {
    "box": ("box", _root),
    "box-barrier": ("box", LogBarrier),
    "l1": ("l1", _root),
    "transitions": ("l1", lambda: OnTransitions(_root())),
    "discounted": ("discounted", _root),
    "goal": ("goal", _root),
    "long-run": ("long-run", _root),
    "budgets": ("budgets", _root),
    "sum": ("layered", lambda: _root() + 0.1 * LogBarrier()),
    "complement": ("layered", lambda: _root() + 0.5 * Complement(_root())),
    "policy-entropy": ("layered", PolicyEntropy),
    "rates": ("layered", _root),
}


@functools.cache
def _regulariser(name: str) -> Regulariser:
    return VARIANTS[name][1]()


def random_chain(rng: np.random.Generator, n_states: int, n_actions: int, successors: int, exit: float = 0.0) -> Any:
    """A stationary model whose rows have so many random successors, and lead to state 0 with probability `exit` too."""
    n_pairs = n_states * n_actions
    probabilities = np.column_stack([(1 - exit) * rng.dirichlet(np.ones(successors), n_pairs), np.full(n_pairs, exit)])
    columns = rng.integers(n_states, size=probabilities.shape) * (np.arange(successors + 1) < successors)
    places = np.arange(n_pairs).repeat(successors + 1), columns.ravel()
    return StationaryMDP(sparse.csr_array((probabilities.ravel(), places), (n_pairs, n_states)))


@dataclass(frozen=True)
class Variant:
    """One of `VARIANTS` on random models, after `episodes`. A stationary model has horizon * width states."""

    name: str
    horizon: int = 5
    width: int = 8
    actions: int = 4
    episodes: int = 200

    def first(self, seed: int) -> Problem:
        """The problem whose loss is the mean loss of an episode, with the first episode's rate."""
        rng, kind, regulariser = np.random.default_rng(seed), VARIANTS[self.name][0], _regulariser(self.name)
        env = make("random", self.horizon, width=self.width, actions=self.actions, seed=seed)
        polytope, loss = Polytope(env.mdp), env.mean_loss
        if kind in ("box", "l1"):  # about as wide as after 100 visits to each pair
            tables = [table.toarray().reshape(-1, self.actions, table.shape[1]) for table in env.mdp.transitions]
            lower, upper = ([table + sign * (0.1 * np.sqrt(table) + 0.01) for table in tables] for sign in (-1, 1))
            rest = (env.mdp.initial, self.actions)
            polytope = Polytope(ConfidenceSet(lower, upper, *rest) if kind == "box" else L1Set(tables, 0.3, *rest))
        elif kind == "budgets":  # each cost is high where the loss is low, and the uniform policy just meets it
            costs = (loss.max() - loss) / np.ptp(loss) + rng.random((3, *loss.shape))
            uniform = env.mdp.occupancy(env.mdp.layout.uniform_policy())
            polytope = polytope.subject_to(costs, np.tensordot(costs, uniform, 2))
        elif kind != "layered":
            chain = random_chain(rng, self.horizon * self.width, self.actions, self.width, 0.05 * (kind == "goal"))
            discount, goal = 0.95 if kind == "discounted" else None, [0] if kind == "goal" else None
            polytope = Polytope(chain, discount=discount, goal=goal)
            loss = rng.random(polytope.shape)
        return Problem(polytope, loss, regulariser, rng.uniform(0.3, 1, loss.shape) if self.name == "rates" else 1.0)

    def run(self, seed: int, count: int) -> Iterator[tuple[Table, Any, Leader]]:
        """For `count` episodes: the estimate of the loss, the new rate, and the leader that has been given both."""
        first, rng = self.first(seed), np.random.default_rng([seed, 1])
        leader = Leader(first.polytope, first.regulariser, first.eta)
        for episode in range(1, count + 1):
            x, estimate, rate = leader.x.ravel(), np.zeros(first.loss.size), episode**-0.5
            seen = rng.choice(len(x), self.horizon, p=x / x.sum())
            chances = self.horizon * x[seen] / x.sum() + rate / 100
            np.add.at(estimate, seen, first.loss.flat[seen] * rng.uniform(0.5, 1.5, len(seen)) / chances)
            leader.add(estimate.reshape(first.loss.shape), first.eta * rate)
            yield estimate.reshape(first.loss.shape), first.eta * rate, leader

    def __call__(self, seed: int, count: int) -> list[Problem]:
        """The problems of `count` consecutive episodes on the model with this seed."""
        steps = enumerate(self.run(seed, self.episodes + count - 1), 1)
        return [leader.problem for episode, (_, _, leader) in steps if episode >= self.episodes]
