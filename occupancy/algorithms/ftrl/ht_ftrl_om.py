"""HT-FTRL-OM: Algorithm 1 of Chen et al., "Best-of-Both-Worlds for Heavy-Tailed Markov Decision Processes"."""

from occupancy.algorithms.ftrl.core import add_visit, count_episode, start_from_bonus
from occupancy.algorithms.ftrl.ht_settings import HeavyTailedLearner, ScheduleCore, adaptive_parts
from occupancy.algorithms.ftrl.practical import PracticalCore
from occupancy.estimators.centring import centred
from occupancy.jit import Const, Indices, Vector, kernel
from occupancy.mdp.layered import LayeredMDP
from occupancy.polytope.polytope import Polytope
from occupancy.regularisers.separable import Tsallis
from occupancy.solvers.solve import Solver


class Algorithm1(ScheduleCore):
    """The paper's box. Lines 2 and 3 are the leader's, and line 4 is the environment's.

    With the paper's preset every centre is 0, and so is the origin.
    """

    @kernel
    def observe(self, states: Const[Indices], actions: Const[Indices], losses: Const[Vector]) -> None:
        t, x, skipped = self.clock + 1, self.leader.x, 0
        # Line 6: every pair's estimate starts at minus its skipping bonus.
        start_from_bonus(self, t)
        # Line 5, Eq. (3): each visited pair adds its skipped loss, divided by x.
        for h in range(len(states)):
            s, a = states[h], actions[h]
            loss = centred(self.centres, h, s, a, (losses[h] - self.origin) * self.gain)
            skipped += add_visit(self, t, s, a, loss, x[s, a])
        # Line 2, Eq. (2): the next x minimises the sum of the estimates, at the next episode's rate.
        self.leader.add(self.estimate, self.rate.at(t + 1))
        count_episode(self, states, actions, skipped)


class HTFTRLOM(HeavyTailedLearner):
    """FTRL with the Tsallis regulariser over Q(P), for known transitions and heavy-tailed losses.

    `mdp` may be the model's `Polytope` with budgets, which every iterate then keeps.

    Without `sigma` it is `adaptive`: it learns the losses' scale, offset and tails, and `alpha` (by default 2) only
    chooses the regulariser. It plays `x` mixed with some forced exploration, which `exploration` scales. With
    `share_layers` it pools the layers of an unrolled model while their losses agree.

    With `sigma` it follows the fixed schedule, for losses with E|loss - origin| ** alpha <= sigma ** alpha.
    `alpha` is then 1.5 by default. `preset="paper"` is Algorithm 1 with Eqs. (16) and (17), and barely learns.

    `C` scales the threshold for large losses and `beta` the learning rate. `centring` estimates each loss relative
    to the pair's running mean, and `margin` scales the optimism about that mean. None takes the preset's value.
    """

    name = "HT-FTRL-OM"

    def __init__(
        self,
        mdp: LayeredMDP | Polytope,
        alpha: float | None = None,
        sigma: float | None = None,
        *,
        preset: str = "practical",
        C: float | None = None,
        beta: float | None = None,
        centring: bool | None = None,
        margin: float | None = None,
        origin: float | None = None,
        exploration: float | None = None,
        adaptive: bool | None = None,
        share_layers: bool | None = None,
        solver: Solver = "newton",
    ) -> None:
        polytope = self._know(mdp)
        chosen = self._choose(alpha, sigma, adaptive)
        regulariser = Tsallis(chosen["alpha"])
        if chosen["adaptive"]:
            leader = self._new_leader(polytope, regulariser, solver)
            self._follow(PracticalCore(leader, *adaptive_parts(self.layout, chosen)))
        else:
            self._follow(self._schedule(Algorithm1, polytope, regulariser, solver))
