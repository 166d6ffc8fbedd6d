"""The optimal gain and the diameter of a stationary model."""

import numpy as np
from numpy.typing import ArrayLike

from occupancy.jit import Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.mdp.stationary import StationaryMDP, stationary
from occupancy.planning.stationary.long_run import least_gains
from occupancy.planning.stationary.plans import from_start
from occupancy.planning.stationary.total_loss import least_until_goal
from occupancy.planning.stationary.visits import under_policy


def optimal_gain(mdp: StationaryMDP, loss: ArrayLike) -> float:
    """The least average loss per step, from the initial distribution. `plan` gives each state's."""
    return from_start(mdp, optimal_gains(mdp, stationary(mdp).layout.table("loss", loss)))


def optimal_gains(mdp: StationaryMDP, loss: Table) -> Vector:
    """Each state's least average loss per step."""
    return least_gains(Graph(mdp), loss).gains


def uniform_gains(mdp: StationaryMDP, loss: Table) -> Vector:
    """Each state's average loss per step under the uniform policy."""
    return optimal_gains(*under_policy(mdp, mdp.layout.uniform_policy(), loss))


def diameter(mdp: StationaryMDP) -> float:
    """The longest, over pairs of states, of the least expected time from one to the other. May be inf."""
    graph, states, steps = Graph(stationary(mdp)), np.arange(mdp.n_states), np.ones(mdp.layout.shape)
    if graph.end_components()[0].any():
        return np.inf
    return max(float(least_until_goal(graph, steps, states == target, states >= 0)[1].max()) for target in states)
