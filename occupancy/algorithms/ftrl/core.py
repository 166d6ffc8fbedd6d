"""What the compiled side of every FTRL learner shares: a leader, the parts, and one episode's estimate."""

from typing import Any

import numpy as np

from occupancy.algorithms.episodic import EpisodicCore
from occupancy.algorithms.ftrl.parts import LearningRate, NoBonus, Parts
from occupancy.algorithms.state import Field, State, plain
from occupancy.estimators.centring import Centres, derive_centres, move_centres
from occupancy.estimators.losses import Bonus, LossEstimator
from occupancy.jit import Const, Indices, Mask, Table, inline, kernel
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.leader import Leader
from occupancy.solvers.leader_core import LeaderCore


class FollowingCore(EpisodicCore):
    """`x` and `policy` are the leader's. A subclass's `observe` fills `estimate` and gives it to the leader."""

    leader: LeaderCore
    skipped: int
    estimate: Table
    plays_x: bool  # the leader's solver is exact, and its model is the one that the learner was told

    def __init__(self, leader: Leader) -> None:
        layout = leader.polytope.layout
        super().__init__(layout)
        self.estimate = np.zeros(layout.shape)
        self.follow(leader.core)

    def follow(self, leader: LeaderCore) -> None:
        """Play this leader's iterates from now on."""
        self.leader, self.x, self.policy = leader, leader.x, leader.policy

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.follow(self.leader)  # process pools copy each reference apart

    def state(self) -> State:
        """What a checkpoint holds, besides the leader's state."""
        yield from plain(self, "episodes", "skipped")

    def diagnostics(self) -> dict[str, float]:
        """What a rule has learned about the losses."""
        return {}

    @kernel
    def prepare(self) -> int:
        self.policy_version += 1
        self.is_x_exact = self.plays_x and not self.leader.is_adopted
        return self.leader.solve()


class FTRLCore(FollowingCore):
    """A core made of parts. Its `observe` asks every part before it changes anything, in case one of them raises."""

    rate: LearningRate
    estimator: LossEstimator
    bonus: Bonus
    centres: Centres
    clock: int  # episodes in the leader's sum
    support: Mask  # the pairs that can be visited in the leader's model
    has_bonus: bool
    top_slope: float  # the regulariser's slope at 1 if the bonus is a multiple of the slope, and otherwise 0

    def __init__(self, leader: Leader, parts: Parts) -> None:
        layout = leader.polytope.layout
        super().__init__(leader)
        self.centres = Centres(layout, parts.centring)
        self.support = layout.available & leader.core.reachable[:, None]
        self.take_parts(parts, leader.regulariser)

    def take_parts(self, parts: Parts, regulariser: Regulariser) -> None:
        """Use this rate, estimator and bonus."""
        self.rate, self.estimator, self.bonus = parts.rate, parts.estimator, parts.bonus
        self.has_bonus = type(parts.bonus) is not NoBonus
        self.top_slope = regulariser.slope(0.0) if parts.bonus.known_power() == regulariser.power_law != 0 else 0.0

    def state(self) -> State:
        yield from super().state()
        yield from plain(self, "clock")
        yield Field("centring_visits", self.centres, "visits")
        yield Field("running_mean", self.centres, "mean")
        yield lambda: derive_centres(self.centres)


@kernel
def start_from_bonus(core: FTRLCore, t: int) -> None:
    """Set `estimate` to what every pair gets, visited or not: its centre less its bonus. It is 0 off the support."""
    estimate, centre, support, pairs = core.estimate, core.centres.centre, core.support, np.uint64(core.x.size)
    if core.top_slope:  # the leader has the powers of x already, and they stay finite where x underflows
        core.leader.slopes(estimate)
        per_slope = core.bonus.at(t, 1.0) / core.top_slope
        for pair in range(pairs):
            estimate.flat[pair] = (centre.flat[pair] - per_slope * estimate.flat[pair]) * support.flat[pair]
        return
    for pair in range(pairs):
        estimate.flat[pair] = centre.flat[pair] * support.flat[pair]
    for pair in range(pairs * np.uint64(core.has_bonus)):
        if support.flat[pair]:
            estimate.flat[pair] -= core.bonus.at(t, core.x.flat[pair])


@inline
def add_visit(core: FTRLCore, t: int, state: int, action: int, loss: float, u: float) -> bool:
    """Add the estimator's term for a visited pair to `estimate`. Returns whether it skipped the loss."""
    if not core.support[state, action]:
        return False
    term = core.estimator.estimate(t, loss, core.x[state, action], u)
    core.estimate[state, action] += term
    return term == 0 and loss != 0


@inline
def count_episode(core: FTRLCore, states: Const[Indices], actions: Const[Indices], skipped: int) -> None:
    """Move the clock and the centres on, once the leader has taken the estimate."""
    move_centres(core.centres, states, actions)
    core.clock += 1
    core.skipped += skipped


@kernel
def follow_support(core: FTRLCore) -> None:
    """Bring `support` up to date after the leader was given new rows."""
    for state in range(len(core.support)):
        for action in range(core.support.shape[1]):
            core.support[state, action] = core.leader.reachable[state] and core.available[state, action]
