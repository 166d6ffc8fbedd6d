"""Exact planning beside QuantEcon, and the times to read a model and to start a run.

python benchmarks/planning.py [discounted] [others] [start] [reading] [returns] [accuracy] [--files FILE.csv ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.optimize import linprog
from timing import timed

import occupancy as oc
from occupancy import plan, read_model

# Of the values, beside the largest. Ours are within 1e-12 at these discounts.
ACCURACIES = (1e-12, 1e-9)


def scattered(states, actions, successors, seed):
    rng, pairs = np.random.default_rng(seed), states * actions
    places = (np.arange(pairs).repeat(successors), rng.integers(states, size=pairs * successors))
    moves = sparse.coo_array((rng.dirichlet(np.ones(successors), pairs).ravel(), places), (pairs, states))
    return oc.Environment(oc.StationaryMDP(moves), rng.normal(size=(states, actions)))


def dense(states, actions, seed):
    rng = np.random.default_rng(seed)
    return oc.Environment(
        oc.StationaryMDP(rng.dirichlet(np.ones(states), (states, actions))), rng.normal(size=(states, actions))
    )


def grid(side, seed):
    """A move goes where it is meant with probability 0.8, and else to either side. Each cell has its own loss."""
    row, column = np.divmod(np.arange(side * side), side)
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    ends = np.array([np.clip(row + y, 0, side - 1) * side + np.clip(column + x, 0, side - 1) for y, x in steps]).T
    successors = np.stack([np.roll(ends, turn, axis=1) for turn in (0, 1, -1)], axis=2)
    places = (np.arange(ends.size).repeat(3), successors.ravel())
    moves = sparse.coo_array((np.tile([0.8, 0.1, 0.1], ends.size), places))
    return oc.Environment(
        oc.StationaryMDP(moves), 1 + np.random.default_rng(seed).random((side * side, 1)).repeat(4, 1)
    )


def queue(states):
    """Customers arrive with probability 0.35. Each waiting one costs, and so does faster service."""
    waiting, service = np.arange(states).repeat(3), np.tile([0.2, 0.4, 0.6], states)
    successors = np.clip(waiting + np.array([[1], [-1], [0]]), 0, states - 1)
    chances = [0.35 * (1 - service), 0.65 * service, 0.65 - 0.3 * service]
    moves = sparse.coo_array((np.ravel(chances), (np.tile(np.arange(3 * states), 3), successors.ravel())))
    return oc.Environment(oc.StationaryMDP(moves), (waiting / states + service**2).reshape(-1, 3))


def to_a_corner(side):
    """The grid in which each step costs 1, except in the last cell. Many actions are nearly tied."""
    return oc.Environment(grid(side, 0).mdp, np.arange(side * side)[:, None].repeat(4, 1) < side * side - 1)


def taxi():
    return oc.from_gymnasium(gymnasium.make("Taxi-v4"))


def peer_of(env, discount):
    moves, (states, actions) = env.mdp.transitions, np.nonzero(env.mdp.available)
    if moves.nnz == np.prod(moves.shape):
        return DiscreteDP(-env.mean_loss, moves.toarray().reshape(*env.mean_loss.shape, -1), discount)
    moves = moves[env.mdp.available.ravel()]
    moves = sparse.csr_matrix((moves.data, moves.indices.astype(np.int32), moves.indptr.astype(np.int32)), moves.shape)
    return DiscreteDP(-env.mean_loss[states, actions], moves, discount, states, actions)


def fastest_peer(peer, values, accuracy, is_chain):
    """QuantEcon's quickest way to those values, as its name and a function."""
    tolerance, ways = accuracy * np.abs(values).max(), {}
    is_small = len(values) <= 5000  # on the larger models its other two methods take far longer, except on a chain
    for method, k in [
        ("mpi", 5),
        ("mpi", 10),
        ("mpi", 20),
        ("mpi", 50),
        *[("pi", 0)] * (is_small or is_chain),
        *[("vi", 0)] * (len(values) < 1000),
    ]:

        def solve(method=method, k=k):
            return peer.solve(method, epsilon=2 * tolerance, max_iter=10**5 if k or method == "vi" else 99, k=k)

        if np.abs(solve().v + values).max() <= 2 * tolerance:  # its error and ours
            ways[f"{method}, k = {k}" if k else method] = solve
    name = min(ways, key=lambda name: min(timed(ways[name])[0] for _ in range(1 + 2 * is_small)))
    return name, ways[name]


def discounted(options):
    print("| Model | Discount | Ours, ms | QuantEcon to 1e-12, ms | Ratio | To 1e-9, ms | Ratio |\n" + "|---" * 7 + "|")
    models = {
        "Taxi": taxi,
        "dense, 1,000 states, 10 actions": lambda: dense(1000, 10, options.seed),
        "dense, 1,000 states, 4 actions": lambda: dense(1000, 4, options.seed),
        "sparse, 100,000 states, 4 actions, 5 successors": lambda: scattered(100_000, 4, 5, options.seed),
        "grid, 100 by 100": lambda: grid(100, options.seed),
        "grid, 140 by 140, to a corner": lambda: to_a_corner(140),
        "queue, 30,000 states": lambda: queue(30_000),
    }
    for name, build in models.items():
        env = build()
        for discount in (0.95, 0.99):

            def ours(env=env, discount=discount):
                return plan(env.mdp, env.mean_loss, discount=discount)

            peer, values = peer_of(env, discount), ours().state_values
            methods, jobs = zip(
                *(fastest_peer(peer, values, accuracy, "queue" in name) for accuracy in ACCURACIES), strict=True
            )
            rounds = 51 if len(values) < 1000 else 5
            own, *theirs = 1e3 * np.median([[timed(job)[0] for job in (ours, *jobs)] for _ in range(rounds)], axis=0)
            cells = [
                f"{taken:.3g} ({method}) | {taken / own:.1f}" for taken, method in zip(theirs, methods, strict=True)
            ]
            print(f"| {name} | {discount} | {own:.3g} | {' | '.join(cells)} |", flush=True)


def others(options):
    print("| Model | Until a goal, ms | Long run, ms |\n|---|---|---|")
    plan(grid(80, 0).mdp, grid(80, 0).mean_loss)  # loads the kernels
    models = {
        "Taxi, restarting": lambda: taxi().continuing,
        "RiverSwim, 6,000 states": lambda: oc.make("riverswim", states=6000),
        "dense, 1,000 states, 4 actions": lambda: dense(1000, 4, options.seed),
        "grid, 100 by 100": lambda: grid(100, options.seed),
        "grid, 200 by 200, to a corner": lambda: to_a_corner(200),
        "sparse, 100,000 states, 4 actions, 5 successors": lambda: scattered(100_000, 4, 5, options.seed),
    }
    for name, build in models.items():
        env = build()
        mdp, loss, goal = (
            env.mdp,
            env.mean_loss,
            [env.mdp.rows.successor[-1], env.mdp.rows.successor[0]][: 1 + ("Taxi" in name)],
        )
        times = timed(plan, mdp, np.abs(loss) + 0.1, goal=goal)[0], timed(plan, mdp, loss)[0]
        print(f"| {name} | {1e3 * times[0]:,.0f} | {1e3 * times[1]:,.0f} |", flush=True)


_START = """
import time, types, occupancy as oc
began = time.process_time()
learner = types.SimpleNamespace(act=lambda state: 1, update=lambda *step: None)
oc.run(learner, oc.make("riverswim", states=6000), steps=1)
print(f"{time.process_time() - began:.2f} s after the import, and {time.process_time():.2f} s with it")
"""


def start(_):
    for _ in range(2):  # the first may compile
        report = subprocess.check_output([sys.executable, "-c", _START], text=True)
    print(f"RiverSwim with 6,000 states, first step in a new process: {report}", end="")


def reading(options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.csv"
        for states in (5000, 50_000):
            listing = scattered(states, 4, 5, options.seed).listing()
            columns = np.transpose([*np.divmod(listing.pair, 4), *listing[1:]])
            header = "state,action,next_state,probability,cost"
            np.savetxt(path, columns, "%d,%d,%d,%.17g,%.17g", header=header, comments="")
            taken = timed(read_model, path)[0]
            tracemalloc.start()
            read_model(path)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{len(columns):,} rows: {taken:.2f} s, {peak / len(columns):.0f} bytes a row at the peak")
        path.write_text(header + "\n" + "0,0,0,1,0\n" * 10_000_001)
        began = time.process_time()
        try:
            read_model(path)
        except oc.TooLargeError:
            print(f"10,000,001 rows: refused after {time.process_time() - began:.2f} s")


TOY_TEXT = [
    ("FrozenLake-v1", {}),
    ("FrozenLake-v1", {"is_slippery": False}),
    ("FrozenLake8x8-v1", {}),
    ("CliffWalking-v1", {}),
    ("CliffWalking-v1", {"is_slippery": True}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
]


def both_returns(name, settings, horizon, episodes, seed):
    """The returns of one mostly good policy, in our simulator and in the real environment."""
    real, rng = gymnasium.make(name, **settings), np.random.default_rng(seed)
    env = oc.from_gymnasium(real, horizon)
    policy = 0.85 * plan(env.mdp, env.mean_loss).policy + 0.15 / env.mdp.n_actions
    ours = oc.run(Fixed(policy), env, episodes, seed, record=True, progress=False).trace.losses
    thresholds, theirs = policy.cumsum(axis=1).reshape(horizon, -1, env.mdp.n_actions), np.zeros(episodes)
    real.reset(seed=seed)
    for episode in range(episodes):
        state = real.reset()[0]
        for step, draw in enumerate(rng.random(horizon)):
            state, reward, has_ended, _, _ = real.step(int(thresholds[step, state, :-1].searchsorted(draw)))
            theirs[episode] += reward
            if has_ended:
                break
    return -ours.sum(axis=1), theirs


class Fixed:
    def __init__(self, policy):
        self.policy = lambda: policy

    def update(self, *episode):
        pass


def standard_errors_apart(ours, theirs):
    """For the means and for the variances."""
    pairs = [(ours, theirs), ((ours - ours.mean()) ** 2, (theirs - theirs.mean()) ** 2)]
    return [abs(a.mean() - b.mean()) / (np.sqrt((a.var() + b.var()) / len(a)) or 1) for a, b in pairs]


def returns(options):
    print("| Environment | Mean, ours and real | Variance | Standard errors apart |\n|---|---|---|---|")
    for name, settings in TOY_TEXT:
        ours, theirs = both_returns(name, settings, 60, 5000, options.seed)
        moments = f"{ours.mean():.4g}, {theirs.mean():.4g} | {ours.var():.4g}, {theirs.var():.4g}"
        print(f"| {name} {settings or ''} | {moments} | {np.round(standard_errors_apart(ours, theirs), 1)} |")


def differences(env, penalised):
    """The largest relative differences from QuantEcon and from HiGHS: discounted, until a goal, and in the long run.

    The `penalised` pairs cost 1e30 for us. The others cannot hold that, so they are told 1e5, which no best policy
    pays either, unless once on the way to a better gain. The goal is each absorbing state, or else the last state.
    """
    mdp, loss, (S, A) = env.mdp, env.mean_loss, env.mean_loss.shape
    used, own = mdp.available.ravel(), sparse.csr_array(sparse.kron(sparse.eye(S), np.ones((A, 1))))
    drift, exact = (own - mdp.transitions)[used], {"primal_feasibility_tolerance": 1e-10}

    def told(table, penalty):
        return np.where(penalised, penalty, table)

    def program(objective, rows, limits, bounds):
        return linprog(objective, rows, limits, bounds=bounds, options=exact).x[:S]

    rows, limits = sparse.bmat([[drift, None], [own[used], drift]]), told(loss, 1e5).ravel()[used]
    gains = program(np.repeat([-1.0, 0.0], S), rows, np.append(0 * limits, limits), (None, None))
    is_absorbing = own[used].T @ abs(drift).sum(axis=1) < 1e-12
    goal, costs = is_absorbing if is_absorbing.any() else np.arange(S) == S - 1, loss - loss.min() + 1
    away, bounds = ~goal.repeat(A)[used], [(0, 0) if ends else (None, None) for ends in goal]
    totals = program(-np.ones(S), drift[away], told(costs, 1e5).ravel()[used][away], bounds)
    pairs = [
        (plan(mdp, told(loss, 1e30), discount=0.9), -peer_of(oc.Environment(mdp, told(loss, 1e5)), 0.9).solve("pi").v),
        (plan(mdp, told(costs, 1e30), goal=goal), totals),
        (plan(mdp, told(loss, 1e30)), gains),
    ]
    return [np.abs(ours.state_values - theirs).max() / (np.abs(theirs).max() or 1) for ours, theirs in pairs]


def with_traps(states, seed):
    """Three actions that lead to near states, and some absorbing states, so the gain depends on the start."""
    rng, pairs = np.random.default_rng(seed), np.arange(3 * states).repeat(2)
    successors = np.clip(pairs // 3 + rng.integers(-4, 5, len(pairs)), 0, states - 1)
    successors[::6] = np.minimum(np.arange(states) + 1, states - 1)  # action 0 can always go on
    is_trap = (rng.random(states) < 0.04) | (np.arange(states) == states - 1)
    successors = np.where(is_trap[pairs // 3], pairs // 3, successors)
    moves = sparse.coo_array((rng.dirichlet([3, 3], 3 * states).ravel(), (pairs, successors)))
    return oc.Environment(oc.StationaryMDP(moves), rng.normal(size=(states, 3)))


def accuracy(options):
    print("| Models | Discount 0.9 | Until a goal | Long run |\n|---|---|---|---|")
    cases = {Path(path).name: [(read_model(path), False)] for path in options.files}
    seeds = range(100 * options.seed, 100 * options.seed + 20)
    for name, build in (
        ("unichain", lambda seed: scattered(150, 3, 4, seed)),
        ("multichain", lambda seed: with_traps(150, seed)),
    ):
        for share in (0, 0.4):
            masks = [np.random.default_rng(seed).random((150, 3)) < [0, share, share] for seed in seeds]
            cases[f"20 {name}" + ", with penalties" * bool(share)] = list(zip(map(build, seeds), masks, strict=True))
    for name, models in cases.items():
        worst = np.max([differences(*model) for model in models], axis=0)
        print(f"| {name} | " + " | ".join(f"{error:.0e}" for error in worst) + " |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (discounted, others, start, reading, returns, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--files", nargs="+", default=[])
    chosen = parser.parse_args()
    for part in chosen.parts or parts:
        parts[part](chosen)
