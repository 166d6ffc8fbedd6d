"""One episodic environment as a simulator sees it: what a policy pays in it, and the least that one can pay."""

from typing import Any

import numpy as np

from occupancy.environments.noise import Noise
from occupancy.environments.outcomes import NO_OUTCOMES, Outcomes
from occupancy.environments.regimes import MAX_EPISODE_STEPS, Adversary, Stochastic
from occupancy.errors import SolverError
from occupancy.jit import Const, Flags, Struct, Table, Vector, kernel, virtual
from occupancy.mdp.dynamics import Dynamics, Walk, best_value, walk_policy
from occupancy.planning.plan import plan
from occupancy.planning.stationary.choices import LONGEST_TIME
from occupancy.planning.stationary.plans import require_arrival
from occupancy.planning.stationary.systems import Effort
from occupancy.planning.stationary.visits import total_visits, under_policy
from occupancy.planning.within_budgets import BudgetedPlanner


class Stage(Struct):
    """A layered environment without budgets.

    `base_cost` holds the advantages of the original means. Counting in them leaves every regret as it is, and in the
    stochastic regime makes it a sum of non-negative terms.
    """

    dynamics: Dynamics
    is_goal: Flags
    outcomes: Outcomes
    noise: Noise
    adversary: Adversary
    base_mean: Table
    base_cost: Table
    is_stochastic: bool
    least_base_cost: float
    uniform_x: Table
    action_values: Table
    values: Vector
    walk: Walk
    costs: Table  # the budgets' (S, A) tables, one below the other
    budgets: Vector
    cost_noise: Noise

    def __init__(self, env: Any) -> None:
        mdp, layout = env.mdp, env.mdp.layout
        self.dynamics, self.noise, self.adversary = mdp.dynamics, env.noise or Noise(), env.adversary
        self.outcomes, self.is_stochastic = env.outcomes or NO_OUTCOMES, isinstance(env.regime, Stochastic)
        self.is_goal, self.base_mean = np.zeros(layout.n_states, bool), env.mean_loss
        self.action_values, self.values = np.zeros(layout.shape), np.zeros(layout.n_states)
        self.walk, self.cost_noise = Walk(layout.n_states), env.cost_noise or Noise()
        self._prepare(env)
        if env.has_budgets:
            self.costs, self.budgets = env.costs.reshape(-1, layout.n_actions), env.budgets
            self.planner = BudgetedPlanner(env.polytope)
            self.least_base_cost = self.planner.solve(self.base_cost)[0]

    def _prepare(self, env: Any) -> None:
        mdp, best = env.mdp, plan(env.mdp, env.mean_loss)
        self.base_cost = np.where(mdp.available, best.action_values - best.state_values[:, None], 0.0)
        self.uniform_x = mdp.occupancy(mdp.layout.uniform_policy())

    @virtual
    @kernel
    def expected(self, policy: Const[Table], cost: Const[Table]) -> float:
        """What the policy pays in an episode, on average."""
        return walk_policy(self.dynamics, policy, cost, self.walk)

    @virtual
    @kernel
    def least(self, cost: Const[Table]) -> float:
        """The least that a policy pays which keeps the budgets."""
        return best_value(self.dynamics, cost, self.action_values, self.values)

    @virtual
    def measure(self, policy: Const[Table], over: Vector) -> None:
        """For each budget, by how much the policy's expected cost exceeds it."""


class BudgetedStage(Stage):
    """A layered environment with budgets."""

    @kernel
    def measure(self, policy: Const[Table], over: Vector) -> None:
        walk, size = self.walk, len(policy)
        over[0] = walk_policy(self.dynamics, policy, self.costs[:size], walk) - self.budgets[0]
        for budget in range(1, len(over)):
            cost = 0.0
            for state in walk.visited[: walk.n_visited]:
                for action in range(policy.shape[1]):
                    cost += walk.mass[state] * policy[state, action] * self.costs[budget * size + state, action]
            over[budget] = cost - self.budgets[budget]

    def least(self, cost: Const[Table]) -> float:
        return self.planner.solve(cost)[0]


class GoalStage(Stage):
    """A stationary environment whose episodes last until its goal. A policy's visits take a linear solve."""

    def _prepare(self, env: Any) -> None:
        self.polytope = polytope = env.polytope
        self.is_goal, self.base_cost = polytope.goal, env.mean_loss
        self.policy = self.x = np.zeros((0, 0))  # the last policy, and its visits
        if self.is_stochastic:  # otherwise the advantages' rounding could make a loop that costs nothing look negative
            best, self.base_cost = plan(polytope.unconstrained, env.mean_loss), np.zeros(polytope.shape)
            np.subtract(best.action_values, best.state_values[:, None], out=self.base_cost, where=polytope.support)
            self.base_cost.clip(0, out=self.base_cost)
        x = total_visits(env.mdp, 1.0, self.is_goal, polytope.layout.policy_of(1.0 * polytope.support))
        self.uniform_x = x if x.sum() < LONGEST_TIME else np.full(x.shape, np.nan)

    def _visits(self, policy: Table) -> Table:
        if np.array_equal(policy, self.policy):
            return self.x
        mdp, goal = self.polytope.mdp, self.is_goal
        try:
            x = total_visits(mdp, 1.0, goal, policy, Effort(highest=1))
        except SolverError:  # before more is spent on it, see with a discount whether the policy takes far too long
            require_arrival(under_policy(mdp, policy, policy)[0], goal)
            x = total_visits(mdp, 1 - 0.1 / MAX_EPISODE_STEPS, goal, policy)
            x = x if x.sum() > MAX_EPISODE_STEPS else total_visits(mdp, 1.0, goal, policy)
        if not x.sum() <= MAX_EPISODE_STEPS:
            require_arrival(under_policy(mdp, policy, policy)[0], goal)
            raise ValueError(
                f"the policy takes {x.sum():.3g} steps or more on average to reach the goal; "
                f"an episode may have {MAX_EPISODE_STEPS:,}"
            )
        self.policy, self.x = policy.copy(), x
        return x

    def expected(self, policy: Const[Table], cost: Const[Table]) -> float:
        return float(np.vdot(self._visits(policy), cost))

    def least(self, cost: Const[Table]) -> float:
        return self.planner.solve(cost)[0] if len(self.polytope.budgets) else plan(self.polytope, cost).value

    def measure(self, policy: Const[Table], over: Vector) -> None:
        over[:] = self.costs.reshape(len(over), -1) @ self._visits(policy).ravel() - self.budgets


def stage_of(env: Any) -> Stage:
    """The stage that fits an environment."""
    return (GoalStage if env.goal is not None else BudgetedStage if env.has_budgets else Stage)(env)
