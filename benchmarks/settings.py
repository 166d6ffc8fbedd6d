"""What an episode costs in each setting, for a learner that does nothing but offer its policy anew."""

import gymnasium
import numpy as np
from timing import main, table, timed

import occupancy as oc


class Compiled(oc.CompiledLearner):
    @oc.kernel
    def observe(self, states, actions, losses):
        pass


class Plain:
    """It alternates between two policies, so that each episode's has to be evaluated."""

    def __init__(self, policy, information):
        self.policies, self.information = [policy, (1 - 1e-9) * policy + 1e-9 / policy.shape[1]], information

    def policy(self):
        return self.policies[0]

    def update(self, *seen):
        self.policies.reverse()


def microseconds(build, env, **options):
    """Of one more episode, without what a run costs to start."""
    episodes, spent = 20, 0.0
    while spent < 0.1:
        episodes *= 2
        spent = timed(oc.run, build(), env, episodes, times=[episodes], progress=False, **options)[0] * (episodes > 40)
    results = [oc.run(build(), env, episodes, times=[episodes], progress=False, **options) for _ in range(5)]
    return 1e6 / max(result.speed for result in results)


def row(stationary, horizon, name):
    env = stationary.unroll(horizon)
    costs, other = np.random.default_rng(0).random((2, *env.mean_loss.shape)), env.with_noise(oc.Gaussian(0.2))
    phases, options = env.with_regime(oc.Phases(100, 1)), {"comparator": "dynamic"} if "dynamic" in name else {}
    env = {
        "phases of 100, static": lambda: phases,
        "phases of 100, dynamic": lambda: phases,
        "chaser, static": lambda: env.with_regime(oc.Chaser()),
        "chaser, dynamic": lambda: env.with_regime(oc.Chaser()),
        "two known costs": lambda: env.subject_to(costs, [horizon] * 2),
        "two noisy costs": lambda: env.subject_to(costs, [horizon] * 2, oc.Gaussian(0.1)),
        "a change in each episode": lambda: oc.ChangingEnvironment([env, other] * 20_000, range(1, 40_000)),
        "until the goal": lambda: stationary,
    }.get(name, lambda: env)()
    layout, information = env.mdp.layout, name if name in ("full", "aggregate") else "bandit"
    first = getattr(env, "environments", [env])[0]
    policy = 0.9 * oc.plan(first.polytope.unconstrained, first.mean_loss).policy + 0.1 * layout.uniform_policy()

    def compiled():
        learner = Compiled(layout)
        learner.policy[:], learner.information = policy, information
        if name == "two noisy costs":
            learner.seen_costs = np.zeros((2, horizon))
        return learner

    return [microseconds(build, env, **options) for build in (compiled, lambda: Plain(policy, information))]


def episodes():
    river, noise = oc.make("riverswim"), oc.Gaussian(0.1)
    small = oc.Environment(river.mdp, 1 + river.mean_loss, noise, goal=[5])
    taxi = oc.from_gymnasium(gymnasium.make("Taxi-v4")).with_noise(noise)
    names = ["bandit", "full", "aggregate", "two known costs", "two noisy costs"]
    names += [f"{regime}, {kind}" for regime in ("phases of 100", "chaser") for kind in ("static", "dynamic")]
    names += ["a change in each episode", "until the goal"]
    header = ["Setting", "RiverSwim, H = 10: compiled", "in Python", "Taxi, H = 20: compiled", "in Python"]
    table("An episode, in µs", header, ([name, *row(small, 10, name), *row(taxi, 20, name)] for name in names))


if __name__ == "__main__":
    main([episodes])
