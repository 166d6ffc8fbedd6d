"""An environment that changes at given episodes or steps."""

import functools
from collections.abc import Sequence
from typing import Any

from occupancy.environments.environment import Environment
from occupancy.environments.simulators import simulator_of
from occupancy.errors import whole
from occupancy.fingerprints import fingerprint
from occupancy.polytope.polytope import Polytope
from occupancy.values import Value


class ChangingEnvironment(Value):
    """Environments with the same states and actions, one after another. They are all layered or all stationary.

    `environments[i + 1]` takes over after `changes[i]` episodes in all, or steps if there are no episodes; the agent
    then keeps its state. Regret is dynamic: against each episode's best policy, or each environment's own gain.
    `mdp` and `polytope` are the first environment's.
    """

    how_to_change = "make a new one with ChangingEnvironment(environments, changes)"

    def __init__(self, environments: Sequence[Environment], changes: Sequence[int] = ()) -> None:
        self.environments, self.changes = tuple(environments), tuple(whole("each change", step) for step in changes)
        if len(self.environments) != len(self.changes) + 1 or list(self.changes) != sorted(set(self.changes)):
            raise ValueError("changes must be increasing, and one fewer than the environments")
        for index, env in enumerate(self.environments):
            if not isinstance(env, Environment):
                raise ValueError(f"environments[{index}] is a {type(env).__name__}, not an Environment")
            first = self.environments[0]
            if type(env.mdp) is not type(first.mdp) or not env.mdp.layout.same_pairs(first.mdp.layout):
                raise ValueError(f"environments[{index}] has other layers, states or actions than the first")
            if (len(env.budgets), env.cost_noise is None) != (len(first.budgets), first.cost_noise is None):
                raise ValueError(f"environments[{index}] must have as many budgets as the first, noisy if those are")
        self.mdp, self.has_budgets = first.mdp, first.has_budgets

    @property
    def polytope(self) -> Polytope:
        """The first environment's."""
        return self.environments[0].polytope

    def sigma(self, alpha: float) -> float:
        """An upper bound on (E|loss| ** alpha) ** (1 / alpha), over all pairs and environments."""
        return max(env.sigma(alpha) for env in set(self.environments))

    @property
    def loss_range(self) -> tuple[float, float]:
        """The lowest and the highest loss before noise."""
        lows, highs = zip(*(env.loss_range for env in self.environments), strict=True)
        return min(lows), max(highs)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for environments with equal contents, in any process."""
        return fingerprint(*(env.fingerprint for env in self.environments), self.changes)

    def __repr__(self) -> str:
        return f"ChangingEnvironment({self.environments[0]}, and {len(self.changes):,} changes)"

    def simulator(self, seed: int = 0, *, information: str = "bandit", comparator: str | None = None) -> Any:
        """As `Environment.simulator`."""
        return simulator_of(self, seed, information, comparator)
