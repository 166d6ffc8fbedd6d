"""Policy iteration for a total loss: discounted, or until a goal."""

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Flags, Indices, Mask, Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.planning.stationary.choices import Choices, closed_classes, pairs_of
from occupancy.planning.stationary.evaluation import Evaluation, require_resolved
from occupancy.planning.stationary.modified import ROUNDING, modified_policy_iteration
from occupancy.planning.stationary.systems import Effort

MAX_ROUNDS = 10_000
# Modified policy iteration is enough where its residuals bound the values' relative error by this.
_DISCOUNTED_ERROR, _GOAL_ERROR = 1.001e-11, 1e-10


class NoLowerBoundError(ValueError):
    """The policy that takes these `pairs` returns to `state` for ever, at a negative loss."""

    state: int
    pairs: Indices


def iterate_policies(choices: Choices, policy: Indices, boundary: Vector | None = None) -> tuple[Evaluation, Indices]:
    """Improve a policy that surely stops, until none is better or a better one never stops.

    Returns the last that stops, and the pairs on the loops of the one that does not, with -1 at all other states.
    """
    effort = Effort()
    for _ in range(MAX_ROUNDS):
        evaluation = Evaluation(choices, policy, effort, boundary)
        better = evaluation.better_policy()
        if better is None:
            return evaluation, np.full(len(policy), -1)
        if choices.discount == 1 and (is_looping := closed_classes(choices, better) >= 0).any():
            return evaluation, np.where(is_looping, better, -1)
        policy = better
    raise SolverError(f"policy iteration has not ended after {MAX_ROUNDS:,} rounds")


def require_exact(evaluation: Evaluation) -> None:
    """Raise unless the values are right, and the comparisons that rounding left open cannot add up to much."""
    system, savings = evaluation.system, evaluation.possible_savings()
    require_resolved(system.beyond_floats())
    if savings.any():
        losses = np.where(evaluation.stops, 0.0, np.abs(evaluation.choices.loss[evaluation.policy]))
        require_resolved(system.solve(savings) > 1e-10 * system.solve(losses) + 1e-250)


def least_discounted(choices: Choices) -> tuple[Indices, Vector]:
    """The best policy as pairs, and its values. A state without allowed pairs has -1 and 0."""
    policy, values, is_exact = modified_policy_iteration(choices)
    if is_exact and ROUNDING / choices.leak <= _DISCOUNTED_ERROR:
        return policy, values
    evaluation, _ = iterate_policies(choices, policy)
    require_exact(evaluation)
    return evaluation.policy, evaluation.values[0]


def least_until_goal(
    graph: Graph, loss: Table, goal: Flags, starts: Flags, allowed: Mask | None = None
) -> tuple[Indices, Vector]:
    """The pairs and the values of the best policy among those that surely reach the goal.

    The pair is -1 at the goal, and where no policy is sure to reach it. There the value is inf.
    """
    mdp = graph.chain
    sure, safe = graph.almost_sure(goal, allowed)
    if (starts & ~sure).any():
        is_cut_off = graph.reachable(start=starts) & (graph.hops(goal) < 0)
        stuck, trap = (starts & ~sure).argmax(), is_cut_off.argmax()
        if is_cut_off[stuck]:
            raise ValueError(f"the goal cannot be reached from {mdp.layout.place(stuck)}, which is a start")
        raise ValueError(
            f"no policy is sure to reach the goal from {mdp.layout.place(stuck)}, which is a start; "
            f"it cannot be reached at all from {mdp.layout.place(trap)}"
        )
    policy = pairs_of(graph.approach(goal, safe), mdp.n_actions)
    choices = Choices.of(mdp, loss, safe)
    # Where a loop may cost nothing, the errors of rough values could close it, or nearly so.
    if (choices.loss[graph.moves @ goal == 0] > 0).all():
        policy, values, is_exact = modified_policy_iteration(choices, policy)
        # A residual of r times each step's loss changes the total by that share.
        if is_exact and (ROUNDING * np.abs(values[:, None]) < _GOAL_ERROR * choices.loss.reshape(loss.shape)).all():
            return policy, np.where(sure, values, np.inf)
    evaluation, looping = iterate_policies(choices, policy)
    if looping.max() >= 0:  # losses that cancel on a loop can look negative, by the rounding of its probabilities
        evaluation, looping = iterate_policies(Choices.of(mdp, loss + ROUNDING * abs(loss), safe), evaluation.policy)
    for state in np.flatnonzero(looping >= 0)[:1]:
        error = NoLowerBoundError(
            f"the total loss has no lower bound: a policy can return to {mdp.layout.place(state)} "
            "for ever, at a negative loss; give a discount"
        )
        error.state, error.pairs = state, looping
        raise error
    require_exact(evaluation)
    return evaluation.policy, np.where(sure, evaluation.values[0], np.inf)
