r"""A convex objective

$$\min_{x \in Q(P)} f(x) = \langle x, \ell \rangle + \sum_s x(s) \ln x(s), \qquad
    x_{t+1} = \arg\min_{x \in Q(P)} \langle x, \nabla f(x_t) \rangle + \mathrm{KL}(x \,\|\, x_t)$$

The entropy of the states rewards a policy for spreading out. CVXPY finds the minimum under the polytope's
constraints. Mirror steps of length 1 come to the same value, since f curves no more than the divergence does.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import entr

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4)
z = cp.Variable(env.polytope.shape)
objective = cp.sum(cp.multiply(env.mean_loss, z)) - cp.sum(cp.entr(cp.sum(z, axis=1)[env.mdp.reachable]))
least = cp.Problem(cp.Minimize(objective), env.polytope.constraints(z)).solve(cp.CLARABEL)


def learn(rounds):
    leader = oc.Leader(env.polytope, oc.Shannon())
    for _ in range(rounds):
        x = leader.x
        yield x, np.vdot(x, env.mean_loss) - entr(x.sum(axis=1)).sum()
        leader.step(env.mean_loss + np.log(np.where(env.mdp.reachable, x.sum(axis=1), 1))[:, None])


if __name__ == "__main__":
    gaps = [value - least for _, value in learn(200)]
    figure, axes = plt.subplots(figsize=(5, 3), layout="constrained")
    axes.semilogy(gaps)
    axes.set(xlabel="mirror steps", ylabel="f less CVXPY's minimum")
    figure.savefig("convex_objective.png", dpi=130)
