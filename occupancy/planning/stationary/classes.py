"""The recurrent class with the least gain in each end component, by policy iteration."""

from typing import NamedTuple

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Flags, Indices, Mask, Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.planning.stationary.choices import Chain, Choices, closed_classes, least_in_groups, pairs_of
from occupancy.planning.stationary.evaluation import Evaluation, require_resolved
from occupancy.planning.stationary.modified import modified_policy_iteration
from occupancy.planning.stationary.systems import Effort
from occupancy.planning.stationary.total_loss import MAX_ROUNDS

# Above so many states, it pays to start from a policy that a few cheap rounds find for a discount near 1.
_LARGE, _FIRST_ROUNDS, _FIRST_DISCOUNT = 2000, 20, 0.9999


class BestClasses(NamedTuple):
    """Each component's least gain, and the pairs of a class that attains it, with -1 at all other states."""

    gains: Vector
    policy: Indices


def best_classes(graph: Graph, loss: Table, component: Indices, inside: Mask) -> BestClasses:
    """Search each component, and then again wherever large biases may have hidden a better class.

    States that must pay a penalty of 1e30 to reach the present class have a bias of 1e30, beside which their own
    cycles are invisible. The next search therefore keeps only their choices, and sends all other states to them.
    """
    best = BestClasses(np.full(component.max() + 1, np.inf), np.full(len(component), -1))
    pending = [(component, inside)]
    while pending:
        part, allowed = pending.pop()
        evaluation, is_recurrent = _search(graph, loss, part, allowed)
        gains = evaluation.gains[0]
        winners = least_in_groups(gains, np.where(is_recurrent, component, -1))
        winners = winners[gains[winners] < best.gains[component[winners]]]
        best.gains[component[winners]] = gains[winners]
        best.policy[np.isin(component, component[winners])] = -1
        in_winner = is_recurrent & np.isin(part, part[winners])
        best.policy[in_winner] = evaluation.policy[in_winner]

        lowest = np.where(allowed, loss, np.inf).min(axis=1)
        lowest = lowest[least_in_groups(lowest, part)][part]
        tolerance = 1e-11 * (np.abs(gains) + (gains - lowest))
        is_open = (part >= 0) & (evaluation.possible_savings() > tolerance) & (lowest < best.gains[component])
        is_free = is_open | (np.isin(part, part[is_open]) & (evaluation.values[2] > tolerance / 10))
        while is_open.any():  # those that the search would no longer come back to get a search of their own
            leading = graph.approach(is_free, allowed)[:, None] == np.arange(loss.shape[1])
            fewer = allowed & np.isin(part, part[is_open])[:, None] & (is_free[:, None] | leading)
            require_resolved(is_open & np.array_equal(fewer, allowed))
            pending.append(graph.end_components(fewer))
            is_free, is_open = is_free & (pending[-1][0] < 0), is_open & (pending[-1][0] < 0)
    return best


def _search(graph: Graph, loss: Table, part: Indices, allowed: Mask) -> tuple[Evaluation, Flags]:
    """Policy iteration in all the components at once, with one recurrent class in each."""
    n_actions, choices, effort = loss.shape[1], Choices.of(graph.chain, loss, allowed), Effort()
    losses, n_parts = choices.loss.reshape(loss.shape), part.max() + 1

    def led_to(states: Flags, policy: Indices) -> Indices:
        return np.where(states, policy, pairs_of(graph.approach(states, allowed), n_actions))

    is_cheapest = np.isin(np.arange(len(part)), least_in_groups(losses.min(axis=1), part))
    if allowed.sum() > len(part) > _LARGE:
        discounted = Choices.of(graph.chain, loss, allowed, _FIRST_DISCOUNT)
        policy = modified_policy_iteration(discounted, solves=_FIRST_ROUNDS)[0]
    else:
        policy = led_to(is_cheapest, pairs_of(losses.argmin(axis=1), n_actions))
    has_changed = part >= 0
    for _ in range(MAX_ROUNDS):
        classes = closed_classes(choices, policy)
        if classes.max() >= n_parts:
            # A class in which an action has changed is new, and better than the old one.
            classes = np.where(np.isin(classes, classes[has_changed]) | ~_has_rivals(part, classes), classes, -1)
            gains = evaluate_classes(choices, np.where(classes >= 0, policy, -1), classes, effort).gains[0]
            is_kept = np.isin(classes, classes[least_in_groups(gains, np.where(classes >= 0, part, -1))])
            is_rerouted = np.isin(part, part[(closed_classes(choices, policy) >= 0) & ~is_kept])
            policy, classes = np.where(is_rerouted, led_to(is_kept, policy), policy), np.where(is_kept, classes, -1)
        evaluation = evaluate_classes(choices, policy, part, effort, classes >= 0)
        better = evaluation.better_policy()
        if better is None:
            require_resolved(evaluation.system.beyond_floats() & (classes >= 0))
            return evaluation, classes >= 0
        policy, has_changed = better, better != policy
    raise SolverError(f"policy iteration has not ended after {MAX_ROUNDS:,} rounds")


def _has_rivals(part: Indices, classes: Indices) -> Flags:
    """For each state, whether its component holds more than one class."""
    members = least_in_groups(np.zeros(len(part)), classes)
    return (np.bincount(part[members]) > 1)[part]


def evaluate_classes(
    choices: Choices, policy: Indices, groups: Indices, effort: Effort, is_recurrent: Flags | None = None
) -> Evaluation:
    """The gains and the biases of a policy that has one recurrent class in each group of states.

    Biases are measured from a root, and are exact only if it is visited often. A few steps of the chain suggest one,
    and if the return to it takes long, the state that is visited most on the way takes its place.
    """
    states, candidates = np.arange(len(policy)), groups if is_recurrent is None else np.where(is_recurrent, groups, -1)
    moves = Chain(choices, policy, candidates < 0).matrix.T
    weights, staying = np.where(candidates >= 0, 1.0, 0.0), 1 - moves.sum(axis=0) / 2
    for _ in range(8):
        weights = staying * weights + moves @ weights / 2
    sizes, roots = np.bincount(groups + 1)[groups + 1], np.zeros(groups.max() + 1, np.int64)
    for _ in range(20):
        heaviest = least_in_groups(-weights, candidates)
        if _ and np.array_equal(roots[groups[heaviest]], heaviest):
            break
        roots[groups[heaviest]] = heaviest
        evaluation = Evaluation(choices, policy, effort, root_of=np.where(groups >= 0, roots[groups], states))
        if (evaluation.return_times <= 100 * sizes).all():
            break
        is_root = 1.0 * np.isin(states, heaviest)
        weights = np.maximum(evaluation.system.visits(moves @ is_root * ~evaluation.stops), is_root)
    evaluation.refine()
    return evaluation
