"""Handing a problem on which the search has stalled to the general solver."""

import math

import numpy as np

from occupancy.polytope.polytope import Polytope
from occupancy.polytope.problem import Problem
from occupancy.regularisers.link import elasticity_at, slack_at
from occupancy.solvers.flows import UNIT
from occupancy.solvers.general.leader import GeneralLeader
from occupancy.solvers.newton.anchor import take_levels
from occupancy.solvers.newton.state import NewtonState
from occupancy.solvers.own_model import model_of


def solve_generally(newton: NewtonState) -> bool:
    """Set the flow and the slack to the general solver's answer. Returns whether it found one."""
    link, mdp = newton.link, model_of(newton.layout, newton.dynamics)
    general = GeneralLeader(Problem(Polytope(mdp), newton.loss, link.regulariser, newton.rate / link.gain))
    general.loss_error[:] = newton.loss_error
    general.limit_iterations(newton.max_iterations - newton.iterations)
    has_worked = general.finish()
    newton.iterations += general.driver.iterations
    newton.total_iterations += general.driver.iterations
    if not has_worked:
        newton.cause = str(general.failure())
        return False
    network = general.driver.network
    places, logs = (
        newton.packing.packed_place[network.used],
        network.log_mass.repeat(mdp.n_actions) + network.log_policy,
    )
    logs = logs[network.used].tolist()
    newton.slack[places] = slacks = [slack_at(link, log_x) for log_x in logs]
    newton.elasticity[places] = [elasticity_at(link, *point) for point in zip(logs, slacks, strict=True)]
    if len(newton.log_x):
        newton.log_x[places] = logs
    take_levels(newton, newton.slack)
    newton.flow[:] = 0.0
    newton.flow[places] = np.exp(np.add(logs, math.log(UNIT)))
    newton.inflow[newton.packing.slot_of[network.live]] = np.exp(network.log_mass[network.live] + math.log(UNIT))
    return True
