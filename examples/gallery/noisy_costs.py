r"""A constrained MDP, with noisy costs

$$x_{t+1} = \arg\min_{x \in Q(P)} \eta \big\langle x, \bar\ell_t + \textstyle\sum_i \lambda_{t,i} \, \bar c_{t,i}
    \big\rangle + \mathrm{KL}(x \,\|\, x_t), \qquad
    \lambda_{t+1} = \big[ \lambda_t + \gamma (\langle x_t, \bar c_t \rangle - b) \big]_+$$

The environment shows each step's costs with noise. The learner keeps each pair's mean loss and costs, started at 0,
and prices both budgets by what its present policy would spend under those means.
"""

import numpy as np

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4, noise=oc.Gaussian(0.1))
costs, RATE, GAMMA = np.random.default_rng(1).random((2, *env.mean_loss.shape)), 0.01, 0.3
best, thrifty = (oc.plan(env.mdp, loss).occupancy for loss in (env.mean_loss, costs.sum(axis=0)))
env = env.subject_to(costs, np.tensordot(costs, (best + thrifty) / 2), noise=oc.Gaussian(0.3))


class Learner:
    def __init__(self):
        self.leader, self.prices = oc.Leader(oc.Polytope(env.mdp), oc.Shannon(), RATE), np.zeros(2)
        self.sums, self.visits = np.zeros((3, *env.mean_loss.shape)), np.ones(env.mean_loss.shape)

    def policy(self):
        return self.leader.policy

    def update(self, states, actions, losses, costs):
        self.sums[:, states, actions] += [losses, *costs]
        self.visits[states, actions] += 1
        x, means = self.leader.x, self.sums / self.visits
        self.leader.step(np.tensordot([1, *self.prices], means, 1))
        self.prices = np.maximum(self.prices + GAMMA * (np.tensordot(means[1:], x) - env.budgets), 0)


if __name__ == "__main__":
    oc.plot_regret({"primal-dual": oc.run(Learner(), env, 20_000)}, "noisy_costs.png", scale="linear")
