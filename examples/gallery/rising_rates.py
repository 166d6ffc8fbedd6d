r"""Log-barrier mirror descent with rising rates, over a confidence set

$$q_{t+1} = \arg\min_{q \in Q(\mathcal P_{t+1})} \langle q, \hat\ell_t \rangle + D_{\psi_t}(q, q_t), \qquad
    \psi_t(q) = - \sum_{s,a,s'} \frac{\ln q(s,a,s')}{\eta_t(s,a)}$$

After Lee, Luo, Wei and Zhang. The learner is given only the layout, and learns a box around each row. A pair's rate
rises each time that its probability has halved again, which lets a pair that was written off come back.
"""

import numpy as np

import occupancy as oc

env = oc.make("random", horizon=5, width=8, actions=4, noise=oc.Gaussian(0.1))
EPISODES, FIRST_RATE, RISE, LOG_SCALE = 3000, 1.5, 1.05, 0.005


def rise(t, x, eta):
    return np.maximum(eta, FIRST_RATE * RISE ** np.round(-np.log2(np.where(x > 0, x, 1))))


def make_learner():
    barrier, rates = oc.OnTransitions(oc.LogBarrier()), oc.PairRates(FIRST_RATE, rise)
    return oc.FTRL(env.mdp.layout, barrier, rates, mirror=True, episodes=EPISODES, log_scale=LOG_SCALE)


if __name__ == "__main__":
    results = {"rising rates": oc.run(make_learner(), env, EPISODES)}
    oc.plot_regret(results, "rising_rates.png")
