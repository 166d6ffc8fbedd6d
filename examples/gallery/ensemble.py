r"""An ensemble for dynamic regret

$$x_t = \sum_i p_{t,i} \, x_{t,i}, \qquad p_{t+1,i} \propto p_{t,i} \, e^{-\epsilon \langle x_{t,i}, \ell_t \rangle},$$

$$x_{t+1,i} = \arg\min_x \eta_i \langle x, \ell_t \rangle + \mathrm{KL}(x \,\|\, (1 - \alpha) x_{t,i} + \alpha u)$$

After Zhao, Li and Zhou. The losses turn over every 200 episodes. Exponential weights find the rate that keeps up.
"""

import numpy as np
from scipy.special import softmax

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4, noise=oc.Gaussian(0.1))
env, uniform = env.with_regime(oc.Phases(200, growth=1)), env.mdp.occupancy(env.mdp.layout.uniform_policy())
RATES, EPSILON, ALPHA = (0.02, 0.2, 2.0), 0.1, 0.002


class Learner:
    information = "full"

    def __init__(self, rates=RATES):
        self.leaders, self.paid = [oc.Leader(env.polytope, oc.Shannon(), rate) for rate in rates], np.zeros(len(rates))

    def policy(self):
        return env.mdp.policy(np.tensordot(softmax(-EPSILON * self.paid), [each.x for each in self.leaders], 1))

    def update(self, states, actions, losses):
        self.paid += [np.vdot(each.x, losses) for each in self.leaders]
        for each in self.leaders:
            each.start_at((1 - ALPHA) * each.x + ALPHA * uniform)
            each.step(losses)


if __name__ == "__main__":
    learners = {"the ensemble": Learner(), "its lowest rate": Learner(RATES[:1])}
    oc.plot_regret({k: oc.run(v, env, 1200, comparator="dynamic") for k, v in learners.items()}, "ensemble.png")
