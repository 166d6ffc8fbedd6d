"""A learner, in plain Python and compiled: each state plays the action with the least mean loss so far."""

import numpy as np

import occupancy as oc
from occupancy.jit import Table


class Myopic:
    def __init__(self, layout):
        self.sums, self.visits = np.zeros(layout.shape), np.full(layout.shape, 1e-9)

    def policy(self):
        return np.eye(self.sums.shape[1])[(self.sums / self.visits).argmin(axis=1)]

    def update(self, states, actions, losses):
        self.sums[states, actions] += losses
        self.visits[states, actions] += 1


class CompiledMyopic(oc.CompiledLearner):
    sums: Table
    visits: Table

    def __init__(self, layout):
        super().__init__(layout)
        self.sums, self.visits = np.zeros(layout.shape), np.full(layout.shape, 1e-9)
        self.policy[:] = np.arange(layout.n_actions) == 0

    @oc.kernel
    def observe(self, states, actions, losses):
        for step, state in enumerate(states):
            self.sums[state, actions[step]] += losses[step]
            self.visits[state, actions[step]] += 1
            self.policy[state] = 0.0
            self.policy[state, np.argmin(self.sums[state] / self.visits[state])] = 1.0


if __name__ == "__main__":
    env = oc.make("random", noise=oc.Gaussian(0.1))
    for kind in (Myopic, CompiledMyopic):
        assert oc.check(kind(env.mdp.layout), env) == []
        result = oc.run(kind(env.mdp.layout), env, 10_000)
        print(result, f"{result.speed:,.0f} episodes a second")
