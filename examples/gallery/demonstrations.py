r"""Learning a loss from demonstrations

$$\min_\ell \; - \langle \hat x, \ln x(\ell) \rangle, \qquad
    x(\ell) = \arg\min_{x \in Q(P)} \langle x, \ell \rangle - \sum_{s,a} \sqrt{x(s,a)}$$

The expert's visit frequencies come from 2,000 trajectories. Gradient descent goes through the solver, to the loss
under which those visits are likeliest.
"""

import matplotlib.pyplot as plt
import numpy as np

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4)
polytope, regulariser, STEP = oc.Polytope(env.mdp), oc.Tsallis(2), 2.0
expert = oc.solve(oc.Problem(polytope, 10 * env.mean_loss, regulariser, 1.0))
simulator, visits = env.simulator(), np.zeros(polytope.shape)
for _ in range(2000):
    visits[simulator.play(expert.policy)[:2]] += 1 / 2000


def learn(rounds):
    loss, solution = np.zeros(polytope.shape), None
    for _ in range(rounds):
        problem = oc.Problem(polytope, loss, regulariser, 1.0)
        solution = oc.solve(problem, warm_start=solution)
        yield solution.x, loss
        loss = loss - STEP * oc.gradients(problem, solution, -visits / np.maximum(solution.x, 1e-300)).loss


if __name__ == "__main__":
    iterates = np.array([x for x, _ in learn(1000)])
    figure, (left, right) = plt.subplots(1, 2, figsize=(7, 2.8), layout="constrained")
    left.semilogy(np.abs(iterates - expert.x).sum(axis=(1, 2)))
    left.set(xlabel="gradient steps", ylabel="L1 distance to the expert")
    right.loglog(expert.x.ravel(), iterates[-1].ravel(), ".")
    right.set(xlabel="the expert's x", ylabel="the fitted x")
    figure.savefig("demonstrations.png", dpi=130)
