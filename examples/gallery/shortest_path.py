r"""Online shortest paths

$$x_{t+1} = \arg\min_{x \in Q_\text{goal}(P)} \eta \langle x, \ell_t \rangle + \mathrm{KL}(x \,\|\, x_t)$$

x counts the expected visits before the goal, so a path may have any length and may loop. A walker crosses a slippery
grid, and after each trip sees that day's delay on every move.
"""

import numpy as np

import occupancy as oc

SIDE, RATE = 6, 0.3
cells = np.array(list(np.ndindex(SIDE, SIDE)))
ahead = (cells[:, None] + [(0, 1), (1, 0), (0, -1), (-1, 0)]).clip(0, SIDE - 1) @ [SIDE, 1]
moves, delays = np.eye(SIDE**2)[ahead], np.random.default_rng(0).uniform(0.1, 1, ahead.shape)
grid = oc.StationaryMDP(0.8 * moves + 0.2 * moves.mean(axis=1, keepdims=True), initial=np.eye(SIDE**2)[0])
env = oc.Environment(grid, delays, oc.Proportional(oc.Weibull(1, 1)), goal=[SIDE**2 - 1])


def make_learner():
    return oc.FTRL(env.polytope, oc.Shannon(), RATE, mirror=True, information="full")


if __name__ == "__main__":
    oc.plot_regret({"mirror descent": oc.run(make_learner(), env, 500)}, "shortest_path.png")
