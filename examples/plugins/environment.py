"""An environment of your own: a noise law and an adversary."""

import math

import occupancy as oc
from occupancy.jit.stream import uniform


class Laplace(oc.Noise):
    scale: float

    @oc.kernel
    def draw(self, stream):
        return self.scale * math.log(uniform(stream) / uniform(stream))

    def moment(self, alpha, mean=0.0):
        return (mean**2 + 2 * self.scale**2) ** (alpha / 2)  # Jensen's bound


class Congestion(oc.Adversary):
    """A pair's mean is the share of the past episodes that visited it."""

    @oc.kernel
    def choose(self, history, policy, mean):
        mean[:] = history.visits / max(history.episodes, 1)
        return True


noise, adversary = Laplace(scale=0.3), Congestion(lowest=0.0, highest=1.0)
assert oc.check(noise) == oc.check(adversary) == []
env = oc.make("random", noise=noise, regime=adversary)
print(oc.run(oc.HTFTRLOM(env.mdp, 2.0, env.sigma(2.0)), env, 10_000))
