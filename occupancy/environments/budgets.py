"""The accounts of an environment's budgets."""

import numpy as np

from occupancy.jit import Const, Struct, Table, Vector, kernel, virtual
from occupancy.mdp.dynamics import Dynamics, Walk, walk_policy
from occupancy.planning.within_budgets import BudgetedPlanner
from occupancy.polytope.polytope import Polytope


class Limits(Struct):
    """What a simulator asks of the budgets. This base has none, and is asked nothing, so it compiles nothing."""

    over: Vector  # for each budget, by how much the expected cost of the coming episode exceeds it

    @virtual
    def measure(self, policy: Const[Table]) -> None:
        """Set `over` for this policy."""

    @virtual
    def least(self, loss: Const[Table]) -> float:
        """The least expected loss of a policy that keeps the budgets."""
        raise NotImplementedError


class Budgets(Limits):
    """The budgets of a polytope."""

    dynamics: Dynamics
    costs: Table  # the (S, A) tables, one below the other
    budgets: Vector
    walk: Walk

    def __init__(self, polytope: Polytope) -> None:
        self.dynamics, self.walk, self.planner = (
            polytope.mdp.dynamics,
            Walk(polytope.shape[0]),
            BudgetedPlanner(polytope),
        )
        self.costs, self.budgets = polytope.costs.reshape(-1, polytope.shape[1]), polytope.budgets
        self.over = np.zeros(len(self.budgets))

    @kernel
    def measure(self, policy: Const[Table]) -> None:
        walk, size = self.walk, len(policy)
        self.over[0] = walk_policy(self.dynamics, policy, self.costs[:size], walk) - self.budgets[0]
        for budget in range(1, len(self.budgets)):
            cost = 0.0
            for state in walk.visited[: walk.n_visited]:
                for action in range(policy.shape[1]):
                    cost += walk.mass[state] * policy[state, action] * self.costs[budget * size + state, action]
            self.over[budget] = cost - self.budgets[budget]

    def least(self, loss: Const[Table]) -> float:
        return self.planner.solve(loss)[0]
