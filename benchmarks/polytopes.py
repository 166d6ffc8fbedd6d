"""Every polytope and regulariser against its peers, on one thread:  python benchmarks/polytopes.py [PART ...]

Times are processor times, and each row's are taken in turn in one process. Every answer of ours is certified to 1e-9.
"""

import multiprocessing
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor

from timing import main, table, timed

# isort: split
import numpy as np
from scipy.linalg import cho_factor, cho_solve
from speed import om, standard
from structured_problems import FAMILIES

import occupancy as oc
from occupancy.benchmarking.families import STANDARD_SIZES, family_named
from occupancy.benchmarking.nonlinear import Dual, Primal
from occupancy.benchmarking.variants import VARIANTS, Variant, random_chain
from occupancy.solvers.conic import clarabel_solver
from occupancy.solvers.conic_form import formulate

SEED, SIZES = 7001, STANDARD_SIZES[1:3]


def clarabel_seconds(problem):
    """Its solve alone, whether or not it succeeds. Formulating the program and setting up are off the clock."""
    return timed(clarabel_solver(formulate(problem), max_threads=1).solve)[0]


def check(problem, claim):
    certificate = oc.certify(problem, claim, 1e-9)
    assert certificate.ok, certificate


def cases():
    return [(name, size) for size in SIZES for name in VARIANTS]


def cold():
    """The first solve on a new polytope: mean losses, with eta = 3 as in speed.py."""

    def row(name, size):
        problems = [Variant(name, *size).first(SEED + index) for index in range(16 if size[1] < 10 else 6)]
        problems = [oc.Problem(each.polytope, each.loss, each.regulariser, 3 * each.eta) for each in problems]
        ours, solutions = zip(*(timed(oc.solve, problem) for problem in problems), strict=True)
        clarabel = statistics.median(map(clarabel_seconds, problems[1 : 6 if size[1] < 10 else 4]))
        for problem, solution in zip(problems, solutions, strict=True):
            check(problem, solution)
        ours, steps = statistics.median(ours[1:]), statistics.median(each.iterations for each in solutions)
        pairs = zip(problems, solutions, strict=True)
        gradient = statistics.median(timed(oc.gradients, each, own, each.loss)[0] for each, own in pairs)
        return name, size, 1e3 * ours, steps, 1e3 * clarabel, clarabel / ours, gradient / ours

    header = ("family", "H, width, A", "solve, ms", "steps", "Clarabel, ms", "ratio", "a gradient, in solves")
    table("A cold solve from Python", header, (row(*case) for case in cases()))


def replay(leader, steps):
    for estimate, eta in steps:
        leader.add(estimate, eta)
        x = leader.x
    return x


def warm(episodes=1000, stops=4):
    """`Leader.add` and then `x`, replayed from a run; Clarabel solves the leader's problem at each stop."""

    def row(name, size):
        family, ours, clarabel = Variant(name, *size), 0.0, []
        steps, first = [step[:2] for step in family.run(SEED, episodes)], family.first(SEED)
        leader, stretch = oc.Leader(first.polytope, first.regulariser, first.eta), episodes // stops
        for start in range(0, episodes, stretch):
            ours += timed(replay, leader, steps[start : start + stretch])[0] / episodes
            clarabel.append(clarabel_seconds(leader.problem))
            solution = oc.solve(leader.problem)
            check(leader.problem, solution)
            assert np.allclose(leader.x, solution.x, rtol=2e-9, atol=1e-300)
        return name, size, 1e6 * ours, 1e3 * np.mean(clarabel), np.mean(clarabel) / ours

    header = ("family", "H, width, A", "step, us", "Clarabel, ms", "ratio")
    table(f"A warm step, over {episodes:,} episodes", header, (row(*case) for case in cases()))


def dense_newton(problem):
    """For a discounted model: a damped Newton method on the dual, with a dense Cholesky factor."""
    polytope, alpha = problem.polytope, problem.regulariser.alpha
    (n_states, n_actions), k = polytope.shape, alpha / (alpha - 1)
    moves = -polytope.matrices().equalities.T.tocsr()  # sparse, which makes the Hessian's product cheap
    loss, mass = alpha * problem.eta * problem.loss.ravel(), 1 / (1 - polytope.discount) / (n_states * n_actions)
    slack = loss - loss.min() + mass ** (-1 / k)
    for _ in range(500):
        x = slack**-k
        surplus = polytope.layout.initial + moves.T @ x
        if np.abs(surplus / x.reshape(polytope.shape).sum(axis=1)).max() < 1e-11:
            return x.reshape(polytope.shape)
        hessian = (moves.T @ moves.multiply((k * x / slack)[:, None])).toarray()
        change = moves @ cho_solve(cho_factor(hessian, overwrite_a=True, check_finite=False), surplus)
        slack += change * min(1.0, 0.5 / max(-(change / slack).min(), 1e-300))
    raise RuntimeError("no convergence")


def sparse_problem(n_states, seed):
    """Three successors and four actions, with a rate at which a state's best action has about half of its mass."""
    rng = np.random.default_rng(seed)
    polytope = oc.Polytope(random_chain(rng, n_states, 4, 3), discount=0.99)
    return oc.Problem(polytope, rng.random(polytope.shape), oc.Tsallis(2), 0.3 * n_states**0.5)


def discounted():
    def row(n_states):
        times = []
        for seed in range(SEED, SEED + 6):
            (ours, solution), (peer, x) = (
                timed(job, sparse_problem(n_states, seed)) for job in (oc.solve, dense_newton)
            )
            check(sparse_problem(n_states, seed), solution)
            assert np.allclose(x, solution.x, rtol=1e-7, atol=0)
            times.append((ours, peer))
        ours, peer = np.median(times[1:], axis=0)
        return n_states, 1e3 * ours, 1e3 * peer, peer / ours

    table("Discount 0.99, sparse", ("states", "solve, ms", "dense NumPy Newton, ms", "ratio"), map(row, (100, 1000)))


def _solve_large(n_states):
    oc.solve(sparse_problem(2000, SEED))
    problem = sparse_problem(n_states, SEED)
    seconds, solution = timed(oc.solve, problem)
    mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return n_states, seconds, solution.iterations, mib, timed(check, problem, solution)[0]


def large():
    """In a process of its own, whose peak memory includes Python's and the model's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        header = ("states", "solve, s", "steps", "peak MiB", "certify, s")
        table("Discount 0.99, sparse and large", header, pool.map(_solve_large, [100_000]))


STRUCTURED = (
    *(("maze", 10_000, "goal", 30.0), ("maze", 100_000, "goal", 30.0), ("tandem", 25_000, "discount", 1.0)),
    *(("repair", 30_000, "discount", 100.0), ("inventory", 12_000, "goal", 3.0), ("tree", 50_000, "goal", 1.0)),
    *(("ring", 40_000, "discount", 3.0), ("birth_and_death", 12_000, "discount", 30.0)),
)


def structured_model(family, n_states, kind):
    """The model, its own loss plus 1, and the options of its polytope."""
    chain, loss, goal = FAMILIES[family](np.random.default_rng(SEED), n_states)
    return chain, loss + 1, {"goal": goal} if kind == "goal" else {"discount": 0.99}


def structured():
    def row(family, n_states, kind, eta):
        (chain, loss, options), times = structured_model(family, n_states, kind), []
        for regulariser in (oc.Tsallis(2), oc.PolicyEntropy()):
            seconds, solution = timed(
                oc.solve, problem := oc.Problem(oc.Polytope(chain, **options), loss, regulariser, eta)
            )
            check(problem, solution)
            times.append(seconds)
        return family, n_states, kind, eta, *times

    row("maze", 2000, "goal", 1.0)  # loads the kernels
    header = ("family", "states", "polytope", "eta", "Tsallis(2), s", "PolicyEntropy, s")
    table("Large structured models", header, (row(*case) for case in STRUCTURED))


def call_in_turn(peer, inputs):
    """fatrop's calls again, with no NumPy between them to push its code out of the caches."""
    for peer.slack[:] in inputs:
        peer.call()


def _against_fatrop(size, episodes=100_000, stops=10, stretch=40):
    """At each stop in a run of HT-FTRL-OM, all solve the next episodes' problems. fatrop's time is its own call."""
    env = standard(size, SEED)
    learner, times, errors = om(env), [], []
    oc.run(learner, env, 1, SEED, progress=False)
    peer = Dual(learner.problem)
    for _ in range(stops):
        count, problems, inputs = episodes // stops - stretch, [], []
        episode = timed(oc.run, learner, env, count, SEED, progress=False)[0] / count
        for _ in range(stretch):
            problems.append(learner.problem)
            oc.run(learner, env, 1, SEED, progress=False)
        for problem in problems:
            x = peer(problem)
            inputs.append(peer.slack.copy())
        theirs = timed(call_in_turn, peer, inputs[1:])[0] / (stretch - 1)
        errors.append(oc.certify(problems[-1], x).relative_error)
        leader = oc.Leader(problems[0].polytope, problems[0].regulariser)
        losses = np.diff([problem.loss for problem in problems], axis=0, prepend=0)
        steps = [(loss, problem.eta) for loss, problem in zip(losses, problems, strict=True)]
        replay(leader, steps[:5])
        step, x = timed(replay, leader, steps[5:])
        check(problems[-1], x)
        warm_solve, solution = timed(solve_in_turn, problems[1:], oc.solve(problems[0]))
        check(problems[-1], solution)
        cold_solve = timed(list, map(oc.solve, problems[1:]))[0]
        times.append((theirs, episode, step / (stretch - 5), cold_solve / warm_solve))
    theirs, episode, step, gain = np.mean(times, axis=0)
    return size, 1e6 * theirs, max(errors), 1e6 * episode, theirs / episode, 1e6 * step, theirs / step, gain


def fatrop():
    """Each size has a new process: in a used one, fatrop can be four times slower."""
    header = ("H, width, A", "fatrop, us", "its error", "episode, us", "ratio", "Leader, us", "ratio", "cold / warm")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        table("Against warm fatrop, generated whole as C", header, pool.map(_against_fatrop, STANDARD_SIZES[:3]))


def ipopt():
    """Ipopt on the primal form, along the problems of a run."""

    def row(name):
        problems, found = family_named(name)(SEED, 8), []
        peer = Primal(problems[0])
        for problem in problems:
            answer = peer(problem)
            found.append((peer.iterations, 1e3 * peer.own_seconds, oc.certify(problem, answer).relative_error))
        iterations, ms, error = np.median(found[1:], axis=0)
        return name, found[0][0], iterations, ms, error

    header = ("family", "cold iterations", "warm iterations", "warm, ms", "its error")
    table("Ipopt at size (5, 8, 4)", header, map(row, ("dense", "late", *VARIANTS)))


def solve_in_turn(problems, solution):
    for problem in problems:
        solution = oc.solve(problem, warm_start=solution)
    return solution


if __name__ == "__main__":
    main([cold, warm, discounted, large, structured, fatrop, ipopt])
