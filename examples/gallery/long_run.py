r"""Mirror descent in the long run

$$x_{t+1} = \arg\min_{x \text{ stationary}} \eta \langle x, \ell_t \rangle + \mathrm{KL}(x \,\|\, x_t)$$

There are no episodes: the chain is never reset, and each step follows the policy of that step's x. Every pair's
loss is seen. While the policy moves slowly, the losses along the path stay close to those that x predicts.
"""

import matplotlib.pyplot as plt
import numpy as np

import occupancy as oc

RATE, rng = 0.02, np.random.default_rng(0)
env = oc.Environment(oc.StationaryMDP(rng.dirichlet(np.full(33, 0.2), (33, 4))), rng.random((33, 4)))
polytope, mean, best = oc.Polytope(env.mdp), env.mean_loss, oc.optimal_gain(env.mdp, env.mean_loss)


def learn(rounds):
    leader = oc.Leader(polytope, oc.Shannon(), RATE)
    for _ in range(rounds):
        loss = mean + rng.normal(0, 0.5, mean.shape)
        yield leader.x, loss
        leader.step(loss)


if __name__ == "__main__":
    simulator, gaps, path = env.simulator(), [], []
    for x, _ in learn(3000):
        policy = polytope.layout.policy_of(x)[simulator.state]
        simulator.step(rng.choice(len(policy), p=policy))
        gaps.append(np.vdot(x, mean) - best)
        path.append(simulator.regret)
    figure, axes = plt.subplots(figsize=(5, 3), layout="constrained")
    axes.plot(np.cumsum(gaps), label="of x")
    axes.plot(path, "--", label="along the path")
    axes.set(xlabel="steps", ylabel="regret")
    axes.legend(frameon=False)
    figure.savefig("long_run.png", dpi=130)
