"""Prints, as JSON, a round's processor time for each case on standard input. It also runs on earlier versions."""

import json
import sys
import time

import gymnasium

import occupancy as oc

EPISODIC = {"ucrl2": "EpisodicUCRL2", "psrl": "EpisodicPSRL", "q-learning": "QLearning", "ucbvi": "UCBVI"}
CONTINUING = {"ucrl2": "UCRL2", "psrl": "PSRL", "imed-rl": "IMEDRL"}


def environment(name, horizon, options):
    if name[0].isupper():
        return oc.from_gymnasium(gymnasium.make(name, max_episode_steps=10**6, **options), horizon)
    return oc.make(name, horizon, oc.Pareto(1.7, 0.2), **options)


def seconds(learner, model, horizon, options, rounds):
    env = environment(model, horizon, options)
    kind = getattr(oc, (EPISODIC if horizon else CONTINUING)[learner])
    shape = (env.mdp.layout,) if horizon else env.mdp.layout.shape
    for count in (1, rounds):  # the first loads the kernels
        began = time.process_time()
        oc.run(kind(*shape), env, **{"episodes" if horizon else "steps": count}, progress=False)
    return (time.process_time() - began) / rounds


print(json.dumps([seconds(*case) for case in json.load(sys.stdin)]))
