r"""A constrained MDP, with unknown costs

$$x_t = \arg\min_{x \in Q(P)} \Big\langle x, \sum_{k<t} \big( \hat\ell_k + \lambda_k \hat c_k \big) \Big\rangle
    - \frac{1}{\eta_t} \sum_{s,a} \sqrt{x(s,a)},$$

$$\lambda_{t+1} = \big[ \lambda_t + \gamma_t (C_t - b) \big]_+$$

Costs are seen only along the trajectory, where they sum to C. Their price rises while the budget is overspent.
"""

import numpy as np

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4, noise=oc.Gaussian(0.1))
cost = np.random.default_rng(1).random(env.mean_loss.shape)
budget = np.vdot(cost, oc.plan(env.mdp, env.mean_loss).occupancy + oc.plan(env.mdp, cost).occupancy) / 2
env = env.subject_to(cost, budget)


class Learner:
    def __init__(self):
        self.leader, self.price, self.t = oc.Leader(oc.Polytope(env.mdp), oc.Tsallis(2)), 0.0, 1

    def policy(self):
        return self.leader.policy

    def update(self, states, actions, losses):
        x, costs = self.leader.x, cost[states, actions]
        estimate = np.zeros(x.shape)
        estimate[states, actions] = (losses + self.price * costs) / x[states, actions]
        self.price, self.t = max(self.price + 0.05 * self.t**-0.5 * (costs.sum() - budget), 0.0), self.t + 1
        self.leader.add(estimate, eta=self.t**-0.5)


if __name__ == "__main__":
    oc.plot_regret({"primal-dual": oc.run(Learner(), env, 30_000)}, "primal_dual.png", scale="linear")
