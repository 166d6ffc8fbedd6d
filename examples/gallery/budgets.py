r"""A constrained MDP, with known costs

$$x_t = \arg\min_{x \in Q(P)} \Big\langle x, \sum_{k<t} \hat\ell_k \Big\rangle
    - \frac{1}{\eta_t} \sum_{s,a} \sqrt{x(s,a)} \quad \text{subject to} \quad \langle c_i, x \rangle \le b_i$$

Every iterate is within both budgets, and regret is against the best policy that is. The same learner without the
budgets loses less than that policy, and pays in violation.
"""

import numpy as np

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4, noise=oc.Gaussian(0.1))
costs = np.random.default_rng(1).random((2, *env.mean_loss.shape))
best, thrifty = (oc.plan(env.mdp, loss).occupancy for loss in (env.mean_loss, costs.sum(axis=0)))
env = env.subject_to(costs, np.tensordot(costs, (best + thrifty) / 2))


def make_learner(polytope=env.polytope):
    return oc.FTRL(polytope, oc.Tsallis(2), oc.PowerRate(1.0, 0.5))


if __name__ == "__main__":
    learners = {"within the budgets": make_learner(), "heedless of them": make_learner(env.mdp)}
    oc.plot_regret({name: oc.run(learners[name], env, 20_000) for name in learners}, "budgets.png", scale="linear")
