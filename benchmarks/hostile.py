"""Seeded problems chosen to be hard, over every polytope and regulariser. Each has a solution."""

import itertools

import numpy as np
from drawing import (
    chain_masses,
    chain_polytope,
    draw_available,
    draw_chain,
    draw_initial,
    draw_kinds,
    draw_regulariser,
    pick,
)

import occupancy as oc


def hostile_problem(seed, polytope=None, regulariser=None, budgets=None):
    """Losses and offsets up to 1e12, probabilities down to 1e-12, H up to 50, discounts up to 1 - 1e-6.

    What is left as None is drawn; the kinds are those of `drawing.COMBINATIONS`. Returns the problem and a label.
    """
    rng = np.random.default_rng(seed)
    kind, penalty = draw_kinds(rng, polytope, regulariser)
    n_budgets, n_actions = pick(rng, (0, 0, 1, 3)) if budgets is None else budgets, int(rng.integers(1, 5))
    if kind in ("layered", "box", "l1"):
        centre = _layered_model(rng, n_actions, deepest=50 if kind == "layered" else 20)
        domain = oc.Polytope({"layered": lambda _, mdp: mdp, "box": _boxes, "l1": _balls}[kind](rng, centre))
        feasible = centre.occupancy(_policy(rng, centre.available))
    else:
        chain = draw_chain(rng, kind, int(pick(rng, (3, 6, 12, 30))), n_actions, 1.0, -12)
        domain = chain_polytope(chain, kind, 1 - 10 ** -pick(rng, (0.05, 0.3, 1, 2, 3, 6)))
        policy, shares = _policy(rng, domain.support), rng.dirichlet(np.full(len(chain.classes), 3))
        feasible = policy * chain_masses(domain, chain, policy, shares)[:, None]
    function, eta = draw_regulariser(rng, penalty, domain.shape, 1.0)
    scale = 10 ** rng.uniform(-2, pick(rng, (3, 12)))
    loss, transition_loss = _loss(rng, domain.shape, scale), None
    if kind == "goal":  # every cycle must cost more than the regulariser can pay back
        loss = np.abs(loss) + 10 / np.min(eta) * 10 ** rng.uniform(0, 1)
    if rng.random() < 0.3:
        loss += _offsets(rng, domain)
    if penalty.startswith("transitions") and rng.random() < 0.6:
        transition_loss = _loss(rng, domain.entries.pair.shape, scale ** rng.random())
    if n_budgets:  # a policy that plays every action meets them with room to spare
        costs = rng.random((n_budgets, *domain.shape)) * (rng.random((n_budgets, *domain.shape)) < pick(rng, (0.3, 1)))
        costs *= 10 ** rng.uniform(-3, 3, (n_budgets, 1, 1))
        spent = np.tensordot(costs, feasible, 2)
        room = (spent + 1e-3 * costs.max(axis=(1, 2)) + 1e-6) * 10 ** rng.uniform(-4, -0.5, n_budgets)
        domain = domain.subject_to(costs, spent + room)
    label = f"{kind}, {penalty}, {n_budgets} budgets, shape {domain.shape}, losses {np.abs(loss).max():.0e}"
    return oc.Problem(domain, loss, function, eta, transition_loss), label


def outcomes(seed):
    """What becomes of a hostile problem: cold, and warm from the solution under other losses."""
    problem, _ = hostile_problem(seed)
    factors = np.random.default_rng(seed).uniform(1, 1.2, problem.loss.shape)
    other = oc.Problem(problem.polytope, problem.loss * factors, problem.regulariser, problem.eta, problem.entry_loss)
    try:
        start = oc.solve(other)
    except (oc.SolverError, ValueError):
        start = np.ones(problem.loss.shape)
    return _outcome(problem, None), _outcome(problem, start)


def _outcome(problem, start):
    try:
        solution = oc.solve(problem, warm_start=start)
    except (oc.SolverError, ValueError):
        return "error"
    certificate = oc.certify(problem, solution, 1e-9)
    if certificate.ok:
        return "certified"
    if certificate.action is not None and 0 < solution.x[certificate.state, certificate.action] < 1e-280:
        return "rejected at an entry below 1e-280"
    return "rejected by less than 1e-6" if certificate.relative_error < 1e-6 else "rejected"


def _policy(rng, allowed):
    weights = rng.uniform(0.3, 1, allowed.shape) * allowed
    return weights / weights.sum(axis=1, keepdims=True).clip(1e-300)


def _layered_model(rng, n_actions, deepest):
    horizon, most = pick(rng, (1, 2, 2, 3, 4, 4, 8, 8, deepest)), int(rng.integers(1, 8))
    widths = rng.integers(1, most + 1, horizon) if rng.random() < 0.5 else np.full(horizon, most)
    kind, tables = pick(rng, ("dense", "deterministic", "rare", "sparse")), []
    for width, following in itertools.pairwise(widths):
        shape = (width, n_actions, following)
        table = np.eye(following)[rng.integers(following, size=shape[:2])]
        if kind == "dense":
            table = rng.dirichlet(np.full(following, 0.5), shape[:2])
        elif kind != "deterministic":
            table += 10 ** rng.uniform(-12 if kind == "rare" else -1, 0, shape) * (rng.random(shape) < 0.35)
        tables.append(table / table.sum(axis=2, keepdims=True))
    available = draw_available(rng, (widths.sum(), n_actions), 0.3)
    return oc.LayeredMDP(tables, draw_initial(rng, widths[0]), n_actions, available)


def _dense(mdp):
    return [table.toarray().reshape(-1, mdp.n_actions, table.shape[1]) for table in mdp.transitions]


def _radii(rng, shape):
    """Equal or ragged, from a sliver to the whole simplex."""
    typical = pick(rng, (1e-9, 1e-4, 0.01, 0.1, 0.1, 0.25, 1.0))
    return typical * pick(rng, (np.ones(shape), rng.uniform(0, 2, shape), rng.random(shape) < 0.7))


def _boxes(rng, mdp):
    tables, keeps_zeros = _dense(mdp), rng.random() < 0.3
    radii = [_radii(rng, table.shape) * ((table > 0) | (not keeps_zeros)) for table in tables]
    lower, upper = ([table + sign * own for table, own in zip(tables, radii, strict=True)] for sign in (-1, 1))
    return oc.ConfidenceSet(lower, upper, mdp.initial, mdp.n_actions, mdp.available)


def _balls(rng, mdp):
    return oc.L1Set(_dense(mdp), _radii(rng, mdp.layout.shape), mdp.initial, mdp.n_actions, mdp.available)


def _loss(rng, shape, scale):
    normal = rng.normal(size=shape)
    return [
        normal * scale / 4,
        normal + scale * rng.choice([-1, 0, 1], shape, p=[0.05, 0.9, 0.05]),
        np.clip(rng.standard_cauchy(shape) * scale**0.5, -1e12, 1e12),
        np.sign(normal) * scale ** rng.random(shape),
        np.round(normal) * scale / 4,  # with exact ties
        -scale * (np.arange(normal.size) == normal.size - 1).reshape(shape),
    ][rng.integers(6)]


def _offsets(rng, domain):
    """Up to 1e12 that every policy pays alike: for each layer, for all, or by differences of a potential."""
    size, layout = 10 ** rng.uniform(3, 12), domain.layout
    if domain.kind != "goal":
        return size * rng.choice([-1.0, 1.0], layout.horizon).repeat(layout.widths)[:, None]
    pair, successor, probability, _ = domain.entries
    ahead = np.bincount(pair, probability * domain.reachable[successor], layout.available.size)
    return size * (1 - ahead.reshape(layout.shape))
