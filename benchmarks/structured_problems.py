"""Seeded problems on models with the structure that real ones have, each with its own losses."""

import time

import numpy as np
from drawing import COMBINATIONS, draw_regulariser, pick
from scipy import sparse

import occupancy as oc


def chain_of(moves, start):
    """A stationary model. `moves[a]` holds pairs of each state's successor and its probability under action a."""
    n_states, n_actions = len(moves[0][0][0]), len(moves)
    rows, columns, weights = [], [], []
    for action, outcomes in enumerate(moves):
        for successors, probability in outcomes:
            rows.append(np.arange(n_states) * n_actions + action)
            columns.append(successors)
            weights.append(np.broadcast_to(probability, n_states))
    table = sparse.csr_array(
        (np.concatenate(weights), (np.concatenate(rows), np.concatenate(columns))), (n_states * n_actions, n_states)
    )
    return oc.StationaryMDP(table, "sas", np.arange(n_states) == start)


def birth_and_death(rng, n):
    """Each action has its own drift, and a stronger one costs more. The strongest leads to the goal."""
    state, n_actions, is_rising = np.arange(n), int(rng.integers(2, 5)), rng.random() < 0.5
    lazy, towards = rng.uniform(0, 0.6), np.sort([*rng.uniform(0, 0.9, n_actions - 1), rng.uniform(0.55, 0.95)])
    towards[0] *= rng.random() < 0.7
    ahead, behind = (np.clip(state + step, 0, n - 1) for step in ((1, -1) if is_rising else (-1, 1)))
    moves = [[(ahead, (1 - lazy) * p), (behind, (1 - lazy) * (1 - p)), (state, lazy)] for p in towards]
    goal, distance = (n - 1) * is_rising, np.abs(state - (n - 1) * is_rising)[:, None] / n
    loss = pick(rng, (distance, distance**2, 1.0 * (distance > 0))) + rng.uniform(0, 0.3) * towards**2
    return chain_of(moves, pick(rng, (n - 1 - goal, n // 2))), loss, [goal]


def repair(rng, n):
    """A machine wears out and may break. It can be left, patched or replaced."""
    state, wear, breaks = np.arange(n), rng.uniform(0.1, 0.9), pick(rng, (0, 1e-6, 1e-3, 0.02))
    worse, worst, patch = np.minimum(state + 1, n - 1), np.full(n, n - 1), int(rng.integers(1, 6))
    leave = [(worse, wear * (1 - breaks)), (state, (1 - wear) * (1 - breaks)), (worst, breaks)]
    moves = [leave, [(np.maximum(state - patch, 0), 0.8), (worse, 0.2)], [(0 * state, 0.95), (state, 0.05)]]
    loss = (state[:, None] / n) ** pick(rng, (1, 2)) + [0, rng.uniform(0.1, 0.5), rng.uniform(0.5, 5)]
    return chain_of(moves, pick(rng, (0, n // 2))), loss, [pick(rng, (0, n - 1))]


def tandem(rng, n):
    """Two queues in a row, and a server that works at one of them or rests."""
    side = max(round(n**0.5), 3)
    first, second = np.divmod(state := np.arange(side**2), side)
    arrival, service = rng.uniform(0.05, 0.28), rng.uniform(0.65, 0.72)
    arrive = np.where(first < side - 1, state + side, state)
    served = [np.where((first > 0) & (second < side - 1), state - side + 1, state), state - (second > 0), state]
    moves = [[(arrive, arrival), (done, service), (state, 1 - arrival - service)] for done in served]
    loss = ((first + rng.uniform(0.5, 2) * second) / side)[:, None] + rng.uniform(0, 0.3) * np.array([1, 1, 0])
    return chain_of(moves, side**2 // 2), loss, [0]


def maze(rng, n):
    """A slippery grid with walls. Its first row and last column are open, so the far corner can be reached."""
    side, slip = max(round(n**0.5), 3), pick(rng, (0, 0.05, 0.2, 0.5))
    row, column = np.divmod(state := np.arange(side**2), side)
    is_wall = (rng.random(side**2) < pick(rng, (0, 0.15, 0.3))) & (row > 0) & (column < side - 1)
    steps = [np.clip(row + i, 0, side - 1) * side + np.clip(column + j, 0, side - 1) for i, j in _COMPASS]
    steps = [np.where(is_wall[step], state, step) for step in steps]
    moves = [[(steps[a], 1 - slip), (steps[a - 1], slip / 2), (steps[a - 3], slip / 2)] for a in range(4)]
    loss = np.ones((side**2, 4)) + pick(rng, (0, 5)) * (rng.random((side**2, 1)) < 0.1)
    loss[-1] = 0
    return chain_of(moves, 0), loss, [side**2 - 1]


def inventory(rng, n):
    """Orders arrive at once, demand is binomial, and holding stock or running short costs."""
    stock, most, chance = np.arange(n), int(rng.integers(2, 7)), rng.uniform(0.2, 0.8)
    demand = np.polynomial.polynomial.polypow([1 - chance, chance], most)
    orders = np.unique(np.linspace(0, most + rng.integers(1, 4), rng.integers(2, 7)).astype(int))
    held = np.minimum(stock[:, None] + orders, n - 1)
    moves = [[(np.maximum(own - sold, 0), p) for sold, p in enumerate(demand)] for own in held.T]
    short = sum(p * np.maximum(sold - held, 0) for sold, p in enumerate(demand))
    loss = rng.uniform(0.01, 0.2) * held + rng.uniform(1, 5) * short + rng.uniform(0, 2) * (orders > 0)
    return chain_of(moves, pick(rng, (1, n // 2))), loss, [0]


def tree(rng, n):
    """A noisy descent from the root, to which the leaves lead back. One leaf pays."""
    state, degree, slip = np.arange(n), int(rng.integers(2, 4)), pick(rng, (0, 0.1, 0.3))
    children = [np.where(child < n, child, 0) for child in state * degree + np.arange(1, degree + 1)[:, None]]
    parent = np.maximum(state - 1, 0) // degree
    moves = [[(child, 1 - slip), (parent, slip)] for child in children]
    loss = np.ones((n, degree)) - pick(rng, (0, 0.5)) * rng.random((n, 1))
    loss[-1] = 0
    return chain_of(moves, 0), loss, [n - 1]


def ring(rng, n):
    """Steps to either side, and shortcuts. Losses take a few values, so many cycles tie."""
    state, slip, levels = np.arange(n), pick(rng, (0, 0, 0.1)), pick(rng, (2, 9, 1000))
    targets = (state + 1, state - 1, state + rng.integers(2, 10, n))
    moves = [[(target % n, 1 - slip), (state, slip)] for target in targets]
    return chain_of(moves, 0), rng.integers(1, levels + 1, (n, 3)) / levels, [n // 2]


_COMPASS = ((0, 1), (1, 0), (0, -1), (-1, 0))
FAMILIES = {family.__name__: family for family in (birth_and_death, repair, tandem, maze, inventory, tree, ring)}


def polytope_of(rng, kind, chain, goal):
    """The polytope of this kind, and a known one inside it. A layered one unrolls the chain a few steps."""
    if kind in ("discounted", "goal", "long-run"):
        discount = 1 - 10.0 ** -pick(rng, (0.3, 1, 1, 2, 2, 3, 4, 6))
        options = {"discounted": {"discount": discount}, "goal": {"goal": goal}, "long-run": {}}[kind]
        return (oc.Polytope(chain, **options),) * 2
    (n_states, n_actions), radius = chain.layout.shape, pick(rng, (0.02, 0.1, 0.3))
    tables = [chain.transitions] * int(rng.integers(1, max(min(2000 // n_states, 40), 2)))
    known = oc.Polytope(oc.LayeredMDP(tables, chain.initial, n_actions))
    dense = chain.transitions.toarray().reshape(n_states, n_actions, n_states) if kind != "layered" else None
    if kind == "l1":
        return oc.Polytope(oc.L1Set([dense] * len(tables), radius, chain.initial, n_actions)), known
    if kind == "box":
        bounds = ([dense + sign * radius * np.sqrt(dense)] * len(tables) for sign in (-1, 1))
        return oc.Polytope(oc.ConfidenceSet(*bounds, chain.initial, n_actions)), known
    return known, known


def with_budgets(rng, polytope, inside, count):
    """Random costs, with a little room beyond what the occupancy `inside` spends."""
    costs = rng.random((count, *polytope.shape)) * (rng.random((count, *polytope.shape)) < pick(rng, (0.2, 1)))
    spent = np.tensordot(costs, inside)
    return polytope.subject_to(costs, spent + pick(rng, (0.01, 0.1)) * np.maximum(spent, 0.01 * inside.sum()))


def structured_problem(seed, families=tuple(FAMILIES), most_states=2000, budgets=(0, 0, 0, 0, 0, 1, 2, 5, 20, 100)):
    """10 to 2,000 states, every polytope and regulariser, and eta from 0.01 to 1e6. Returns the problem and a label."""
    rng = np.random.default_rng(seed)
    family, (kind, penalty), n_budgets = pick(rng, families), pick(rng, COMBINATIONS), pick(rng, budgets)
    most = min(most_states, {"l1": 40, "box": 100, "layered": 500}.get(kind, 2000))  # a layered model unrolls them
    chain, loss, goal = FAMILIES[family](rng, round(10 * (most / 10) ** rng.random()))
    polytope, known = polytope_of(rng, kind, chain, goal)
    loss = np.tile(loss, (polytope.shape[0] // len(loss), 1))
    if kind == "goal":
        loss = pick(rng, (loss + 0.01, loss + 1, np.ones(loss.shape)))
    function, rate = draw_regulariser(rng, penalty, polytope.shape, 0.3)
    eta = rate / np.mean(rate) * 10 ** rng.uniform(-2, 6)
    if n_budgets:
        inside = oc.solve(oc.Problem(known, loss, oc.Tsallis(2), 0.3 / np.abs(loss).max())).x
        polytope = with_budgets(rng, polytope, inside, n_budgets)
    label = f"{family}, {kind} {polytope.discount:.6g}, {penalty}, {n_budgets} budgets, {polytope.shape}"
    label += f", eta {np.mean(eta):.0e}"
    return oc.Problem(polytope, loss, function, eta), label


NAMED_CAUSES = ("no lower bound", "too small for float64", "overflow")


def outcome(problem):
    """What becomes of a problem, and the processor time of its solve."""
    start = time.process_time()
    try:
        solution = oc.solve(problem)
    except (oc.SolverError, ValueError) as error:
        return next((cause for cause in NAMED_CAUSES if cause in str(error)), "error"), time.process_time() - start
    seconds = time.process_time() - start
    return "certified" if oc.certify(problem, solution, 1e-9) else "rejected", seconds
