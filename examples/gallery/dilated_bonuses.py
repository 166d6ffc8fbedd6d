r"""Policy optimisation with dilated bonuses

$$\pi_{t+1}(a|s) \propto \pi_t(a|s) \, e^{-\eta (\hat Q_t(s,a) - B_t(s,a))}, \qquad
    B_t(s,a) = b_t(s) + \big(1 + \tfrac1H\big) \, \mathbb E \, B_t(s',a')$$

After Luo, Wei and Lee. No polytope is solved: each state runs exponential weights. Its estimate is the loss to go
over x + GAMMA. The bonus b, the mean of H GAMMA / (x + GAMMA), draws the policy to states that it seldom visits.
"""

import numpy as np
from scipy.special import softmax

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4, noise=oc.Gaussian(0.1))
RATE, GAMMA, H = 0.006, 0.0006, env.mdp.horizon
dilation = (1 + 1 / H) ** np.arange(H).repeat(env.mdp.layout.widths)[:, None]


class Learner:
    def __init__(self):
        self.logits = np.where(env.mdp.available, 0.0, -np.inf)

    def policy(self):
        return softmax(self.logits, axis=1)

    def update(self, states, actions, losses):
        x = env.mdp.occupancy(policy := self.policy())
        bonus = (policy * GAMMA * H / (x + GAMMA)).sum(axis=1, keepdims=True) * env.mdp.available
        dilated = oc.policy_values(env.mdp, policy, dilation * bonus).action_values / dilation
        self.logits += RATE * np.where(env.mdp.available, dilated, 0.0)
        self.logits[states, actions] -= RATE * losses[::-1].cumsum()[::-1] / (x[states, actions] + GAMMA)


if __name__ == "__main__":
    oc.plot_regret({"dilated bonuses": oc.run(Learner(), env, 3000)}, "dilated_bonuses.png")
