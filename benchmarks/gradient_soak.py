"""Gradients against finite differences:  python benchmarks/gradient_soak.py [--problems N] [model files]"""

import collections
import functools
from typing import Any, NamedTuple

from timing import table, timed

# isort: split
import click
import gymnasium
import numpy as np
from drawing import COMBINATIONS, draw_regulariser, pick
from scipy import sparse
from structured_problems import FAMILIES, with_budgets

import occupancy as oc
from occupancy.polytope.problem import dense_tables

TOLERANCE = 1e-5
STEPS = (3e-4, 3e-6, 1e-2)  # of an input's own scale; the first whose two sides agree is used
RESOLVED = 1e-10  # a solve's tolerance: a smaller relative change of <weights, x> may be its error
LONGEST_SOLVE = 2.0  # seconds
GYMNASIUM = ("FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1", "Taxi-v4")


class Case(NamedTuple):
    """A problem, the weights on its x, and for each input a direction and the problem after a step along it."""

    label: str
    problem: oc.Problem
    weights: np.ndarray
    moves: dict[str, tuple[Any, Any]]


def model_of(env):
    """A source of models: a function from a generator to a stationary model, its loss and its goal."""
    goal = np.flatnonzero(env.goal) if env.goal is not None and env.goal.any() else [len(env.mean_loss) - 1]
    return lambda rng: (env.mdp, np.array(env.mean_loss), goal)


def families(most_states=150):
    def draw(family, rng):
        return family(rng, round(10 * (most_states / 10) ** rng.random() ** 2))

    return {name: functools.partial(draw, family) for name, family in FAMILIES.items()}


def gymnasium_models(names=GYMNASIUM):
    return {name: model_of(oc.from_gymnasium(gymnasium.make(name).unwrapped)) for name in names}


def draw_polytope(rng, kind, chain, goal):
    """The polytope of this kind, and a known one inside it. Horizons are short, to keep the solves quick."""
    if kind in ("discounted", "goal", "long-run"):
        discount = 1 - 10.0 ** -pick(rng, (0.3, 1, 2, 3, 4, 5, 6))
        options = {"discounted": {"discount": discount}, "goal": {"goal": goal}, "long-run": {}}[kind]
        return (oc.Polytope(chain, **options),) * 2
    (n_states, n_actions), radius = chain.layout.shape, pick(rng, (0.02, 0.1, 0.3))
    if kind == "l1" and n_states > 70:  # a ball joins every state to every other
        kind = "box"
    n_tables = int(rng.integers(1, {"layered": 12, "box": 6, "l1": 4}[kind]))
    layout = chain.initial, n_actions, np.tile(chain.layout.available, (n_tables + 1, 1))
    known = oc.Polytope(oc.LayeredMDP([chain.transitions] * n_tables, *layout))
    if kind == "layered":
        return known, known
    dense = sparse.csr_array(chain.transitions).toarray().reshape(n_states, n_actions, n_states)
    if kind == "l1":
        return oc.Polytope(oc.L1Set([dense] * n_tables, radius, *layout)), known
    width = radius * np.sqrt(dense) + pick(rng, (0, 0.01)) * (dense > 0)
    return oc.Polytope(oc.ConfidenceSet([dense - width] * n_tables, [dense + width] * n_tables, *layout)), known


def move_of_transitions(rng, polytope):
    """A direction like `Gradients.entries` that keeps the support, and the polytope after a step along it."""
    model, (pair, successor, lower, upper), layout = polytope.model, polytope.entries, polytope.layout
    rest = layout.initial, layout.n_actions, layout.available
    if isinstance(model, oc.ConfidenceSet):
        start = np.array([lower, upper])
        along = start * (1 - start) * rng.normal(size=start.shape)
    else:
        start, draws = upper if polytope.is_known else model.centre_values, rng.normal(size=len(pair))
        along = start * (draws - np.bincount(pair, start * draws)[pair])

    def moved(step):
        new = start + step * along
        if not polytope.is_layered:
            rows = sparse.csr_array((new, (pair, successor)), (layout.available.size, len(layout.available)))
            discount = polytope.discount if polytope.kind == "discounted" else None
            chain = oc.StationaryMDP(rows, "sas", layout.initial, layout.available)
            return oc.Polytope(chain, discount=discount, goal=polytope.goal)
        if isinstance(model, oc.ConfidenceSet):
            return oc.Polytope(oc.ConfidenceSet(*(dense_tables(polytope, side) for side in new), *rest))
        tables = dense_tables(polytope, new)
        return oc.Polytope(oc.LayeredMDP(tables, *rest) if polytope.is_known else oc.L1Set(tables, model.radius, *rest))

    return along, moved


def draw_case(seed, sources):
    """Every polytope and regulariser, a model's own loss or a random one, and eta from 0.1 to 100 over the loss."""
    rng = np.random.default_rng(seed)
    name, (kind, penalty), n_budgets = pick(rng, list(sources)), pick(rng, COMBINATIONS), pick(rng, (0, 0, 0, 1, 3))
    chain, loss, goal = sources[name](rng)
    polytope, known = draw_polytope(rng, kind, chain, goal)
    loss, is_own = np.tile(loss, (polytope.shape[0] // len(loss), 1)), rng.random() < 0.6
    loss = loss / (np.abs(loss).max() or 1.0) if is_own else rng.random(loss.shape)
    if kind == "goal":  # or going round for ever might pay
        loss = loss - min(loss.min(), 0) + pick(rng, (0.1, 1))
    regulariser, rate = draw_regulariser(rng, penalty, polytope.shape, 0.3)
    eta = rate / np.mean(rate) * 10 ** rng.uniform(-1, 2)
    if n_budgets:
        polytope = with_budgets(rng, polytope, oc.solve(oc.Problem(known, loss, oc.Tsallis(2), 0.3)).x, n_budgets)

    def problem(polytope=polytope, loss=loss, eta=eta):
        return oc.Problem(polytope, loss, regulariser, eta)

    def limited(free, budgets=polytope.budgets):
        return problem(free.subject_to(polytope.costs, budgets) if n_budgets else free)

    weights, losses = rng.normal(size=(2, *loss.shape))
    losses, rates = losses / np.mean(eta), eta * rng.uniform(0.5, 1.5, np.shape(eta))
    moves = {
        "loss": (losses, lambda step: problem(loss=loss + step * losses)),
        "eta": (rates, lambda step: problem(eta=eta + step * rates)),
    }
    if n_budgets:
        room = polytope.budgets * rng.normal(size=n_budgets)
        moves["budgets"] = room, lambda step: limited(polytope.unconstrained, polytope.budgets + step * room)
    if len(chain.initial) <= 40:
        along, moved = move_of_transitions(rng, polytope)
        moves["entries"] = along, lambda step: limited(moved(step))
    label = f"{name}, {kind} {polytope.discount:.6g}, {penalty}, {n_budgets} budgets, {polytope.shape}"
    return Case(f"{label}, {'own' if is_own else 'random'} loss, eta {np.mean(eta):.2g}", problem(), weights, moves)


def difference(build, weights, solution):
    """The derivative of <weights, x> by the five-point rule, or None if the one-sided rules do not agree with it.

    Each solve is cold. A warm one may stop after a step, with an error that is smooth and so passes for a slope.
    """
    for step in STEPS:
        try:
            changes = [oc.solve(build(k * step)).x - solution.x for k in (-2, -1, 1, 2)]
        except (oc.SolverError, ValueError):
            return None
        rules = np.array([[1, -8, 8, -1], [6, -24, 0, 0], [0, 0, 24, -6]]) / 12
        both, *sides = rules @ np.tensordot(changes, weights)
        is_resolved = abs(both) > RESOLVED * np.vdot(np.abs(weights), solution.x)
        if is_resolved and np.abs(np.subtract(sides, both)).max() <= TOLERANCE / 2 * abs(both):
            return both / step
    return None


def outcomes(case, longest_solve=np.inf):
    """For each input, what became of its gradient, and the relative error if that was judged."""
    try:
        seconds, solution = timed(oc.solve, case.problem)
    except (oc.SolverError, ValueError):
        seconds = np.nan
    if not seconds <= longest_solve:
        return dict.fromkeys(case.moves, ("not solved", 0.0))
    try:
        gradients, found = oc.gradients(case.problem, solution, case.weights), {}
    except oc.SolverError:
        return dict.fromkeys(case.moves, ("raised", 0.0))
    for name, (along, build) in case.moves.items():
        if name == "budgets" and not (solution.prices.any() or gradients.budgets.any()):
            continue  # none binds, and a derivative of 0 has no relative error
        if not np.isfinite(ours := np.vdot(getattr(gradients, name), along)):
            found[name] = "not finite", np.inf
        elif (expected := difference(build, case.weights, solution)) is None:
            found[name] = "not judged", 0.0
        else:
            error = abs(ours / expected - 1)
            found[name] = "right" if error <= TOLERANCE else "wrong", error
    return found


def soak(sources, seeds):
    """Print each failure, and then the counts."""
    counts, worst = collections.defaultdict(collections.Counter), collections.defaultdict(float)
    for seed in seeds:
        try:
            case = draw_case(seed, sources)
        except (oc.SolverError, ValueError):  # such as a goal that no policy is sure to reach
            continue
        for name, (outcome, error) in outcomes(case, LONGEST_SOLVE).items():
            counts[name][outcome] += 1
            worst[name] = max(worst[name], error)
            if outcome in ("wrong", "not finite", "raised"):
                print(f"seed {seed}, {name}: {outcome} ({error:.1e}); {case.label}", flush=True)
    columns = ("right", "wrong", "not finite", "raised", "not judged", "not solved")
    rows = ((name, *(own[column] for column in columns), worst[name]) for name, own in counts.items())
    table("Gradients against finite differences", ("input", *columns, "worst error"), rows)


@click.command()
@click.option("--problems", default=2500)
@click.option("--first-seed", default=0)
@click.argument("files", nargs=-1, type=click.Path(exists=True))
def main(problems, first_seed, files):
    sources = families() | gymnasium_models() | {file: model_of(oc.read_model(file)) for file in files}
    soak(sources, range(first_seed, first_seed + problems))


if __name__ == "__main__":
    main()
