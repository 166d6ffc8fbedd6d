"""A regulariser: 1 / x. Leave out the two `@oc.kernel` lines and it runs as plain Python."""

import math

import occupancy as oc


class Inverse(oc.Regulariser):
    def value(self, x):
        return 1 / x

    @oc.kernel
    def slope(self, log_x):
        return -math.exp(-2 * log_x)

    @oc.kernel
    def bend(self, log_x):
        return 2 * math.exp(-2 * log_x)


assert oc.check(Inverse()) == []
env = oc.make("random", noise=oc.Gaussian(0.2))
print(oc.run(oc.FTRL(env.mdp, oc.Tsallis(2) + 1e-5 * Inverse(), oc.PowerRate(1, 0.5)), env, 5000))
