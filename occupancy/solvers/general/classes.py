"""The closed classes of a long-run polytope. Each is solved at a fixed mass, and then the masses are shared anew."""

import math

import numpy as np

from occupancy.jit import Const, Vector, kernel
from occupancy.jit.wide import excess, plus, put, wide_at
from occupancy.solvers import settings
from occupancy.solvers.general.network import LOG_UNIT, UNIT, Network, span
from occupancy.solvers.general.shares import Shares, equalise, normalise, take_last_step


class Classes(Shares):
    """A class's slope is its gain, modelled as a power of its mass."""

    network: Network
    gain: Vector  # over that of the heaviest class
    stiffness: Vector
    curve: Vector

    def __init__(self, network: Network) -> None:
        super().__init__(len(network.log_scale), False)
        self.network, self.count = network, len(network.log_scale)
        self.allocate(dict.fromkeys(("gain", "stiffness", "curve"), self.count))

    @kernel
    def evaluate(self) -> None:
        for at in span(0, self.count):
            change, curve = self.log_share[at] - self.network.log_scale[at], self.curve[at]
            self.slope[at] = self.gain[at] - self.stiffness[at] * math.expm1(-curve * change) / curve
            self.bend[at] = self.stiffness[at] * math.exp(-curve * change)
            self.bend_decay[at] = self.bend[at] * curve


@kernel
def plan_shares(classes: Classes, gain_effect: Const[Vector], is_homogeneous: bool) -> float:
    """Find the next `log_share`. Returns the largest change in one, beyond rounding."""
    network, log_share, log_scale = classes.network, classes.log_share, classes.network.log_scale
    heaviest, best, floor = 0, 0, math.log(network.source) - LOG_UNIT
    for at in range(classes.count):
        heaviest = at if log_scale[at] > log_scale[heaviest] else heaviest
    for at in range(classes.count):
        classes.gain[at] = excess(wide_at(network.gain, at), wide_at(network.gain, heaviest))
        classes.stiffness[at], classes.curve[at], log_share[at] = 1 / gain_effect[at], 1e-300, log_scale[at]
        best = at if classes.gain[at] < classes.gain[best] else best
    for state in range(len(network.live)):
        classes.curve[network.component[state]] += (
            network.live[state] * network.mass[state] / UNIT * network.curve[state]
        )
    if is_homogeneous:  # the best class takes all
        rounding = settings.SUM_ROUNDING * network.temperature[network.anchor[best]]
        is_tie = classes.gain[heaviest] - classes.gain[best] <= rounding
        log_share[:] = floor
        log_share[heaviest if is_tie else best] = 0.0
    elif equalise(classes):
        take_last_step(classes)
        for at in range(classes.count):
            log_share[at] = max(log_share[at], 2 * log_scale[at] - 10, floor)
        normalise(classes)
    else:
        return np.inf
    change = 0.0
    for at in range(classes.count):
        if max(log_share[at], log_scale[at]) > floor + 5:
            rounding = 4e-16 * (network.temperature[network.anchor[at]] / classes.stiffness[at] - 4 * log_scale[at])
            change = max(change, abs(log_share[at] - log_scale[at]) - (0.0 if is_homogeneous else min(rounding, 1e-10)))
    return change


@kernel
def take_shares(classes: Classes, is_homogeneous: bool) -> None:
    """Move the masses, and with them the gains, to the planned shares."""
    network = classes.network
    classes.evaluate()
    for state in range(len(network.live)):
        network.log_mass[state] += (
            classes.log_share[network.component[state]] - network.log_scale[network.component[state]]
        )
    for at in range(classes.count):
        rise = 0.0 if is_homogeneous else classes.slope[at] - classes.gain[at]
        put(network.gain, at, plus(wide_at(network.gain, at), (rise, 0.0)))
        network.log_scale[at] = classes.log_share[at]
