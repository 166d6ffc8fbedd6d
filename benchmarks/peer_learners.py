"""Times a public learner on RiverSwim-6. `optimistic.py` runs it in the peers' own environment."""

import json
import sys
import time

import numpy as np

P, rewards = map(np.array, json.load(sys.stdin))


def steps_per_second(learner, steps):
    cumulative, draws, state = P.cumsum(axis=2).tolist(), np.random.default_rng(0).random(steps).tolist(), 0
    learner.reset(state)
    began = time.process_time()
    for draw in draws:  # a bare simulator, so that the time is the learner's
        action = learner.play(state)
        successor = sum(draw > edge for edge in cumulative[state][action][:-1])
        learner.update(state, action, rewards[state, action], successor)
        state = successor
    return steps / (time.process_time() - began)


def ucrl2():
    from statisticalrl_learners.MDPs_discrete.UCRL2 import UCRL2

    return steps_per_second(UCRL2(6, 2, 0.05), 100_000)


def opt_ql():
    from rlberry.agents.optql import OptQLAgent
    from rlberry.envs.finite import FiniteMDP

    agent = OptQLAgent(FiniteMDP(rewards, P), horizon=20)
    began = time.process_time()
    agent.fit(3000)
    return 3000 / (time.process_time() - began)


print({"ucrl2": ucrl2, "optql": opt_ql}[sys.argv[1]]())
