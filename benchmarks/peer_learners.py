"""Times the public UCRL2 and OptQL on RiverSwim-6. `optimistic.py` runs it in the peers' own environment."""

import json
import sys
import time

import numpy as np
from rlberry.agents.optql import OptQLAgent
from rlberry.envs.finite import FiniteMDP
from statisticalrl_learners.MDPs_discrete.UCRL2 import UCRL2

P, rewards = map(np.array, json.load(sys.stdin))
cumulative, draws = P.cumsum(axis=2).tolist(), np.random.default_rng(0).random(100_000).tolist()

learner, state = UCRL2(6, 2, 0.05), 0
learner.reset(state)
began = time.perf_counter()
for draw in draws:  # a bare simulator, so that the time is the learner's
    action = learner.play(state)
    successor = sum(draw > edge for edge in cumulative[state][action][:-1])
    learner.update(state, action, rewards[state, action], successor)
    state = successor
steps_per_second = len(draws) / (time.perf_counter() - began)

agent = OptQLAgent(FiniteMDP(rewards, P), horizon=20)
began = time.perf_counter()
agent.fit(3000)
print(json.dumps([steps_per_second, 3000 / (time.perf_counter() - began)]))
