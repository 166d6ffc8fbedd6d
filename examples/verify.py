"""Check someone's iterates against the paper's. This log is of a learner that forgot to skip large losses."""

import occupancy as oc

env = oc.make("random", noise=oc.Pareto(1.7, 0.2))
meant = oc.HTFTRLOM(env.mdp, alpha=1.5, sigma=1.0, preset="paper", C=1.0, beta=0.5)
theirs = oc.FTRL(env.mdp, oc.Tsallis(1.5), oc.PowerRate(0.5, 1 / 1.5), bonus=oc.SkippingBonus(1.5, 1.0, 1.0))
log = oc.run(theirs, env, episodes=100, record="iterates").trace

print(oc.verify(oc.Trace(meant, log.states, log.actions, log.losses, log.iterates)))
