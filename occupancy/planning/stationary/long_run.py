"""The least average loss from each state, in a model that may be periodic and may have many recurrent classes.

Every policy ends up in an end component, and within one it can reach any state. So each component has one least
gain, and what remains is to choose where to end up.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from occupancy.jit import Indices, Mask, Table, Vector
from occupancy.mdp.graph import Graph
from occupancy.mdp.inputs import Rows
from occupancy.planning.stationary.choices import Choices, closed_classes, pairs_of
from occupancy.planning.stationary.classes import best_classes, evaluate_classes
from occupancy.planning.stationary.systems import Effort
from occupancy.planning.stationary.total_loss import iterate_policies, require_exact


class Gains(NamedTuple):
    """Each state's least gain, and how to attain it."""

    gains: Vector
    recurrent: Indices  # the pairs of the classes in which to end up, and -1 elsewhere
    routes: Mask  # pairs by which each other state reaches those, and keeps its gain
    ties: Mask  # more pairs that keep the gain


def least_gains(graph: Graph, loss: Table) -> Gains:
    """Each state's least average loss."""
    component, inside = graph.end_components()
    best, available = best_classes(graph, loss, component, inside), graph.chain.available
    if np.ptp(best.gains) == 0:
        return Gains(np.full(len(component), best.gains[0]), best.policy, available, available)
    choices, node, origins = _collapsed(graph, component, inside, best.gains)
    # A component's first choice is to stay. No policy of the collapsed model can go on for ever.
    evaluation, _ = iterate_policies(choices, np.append(choices.first_pair[:-2], -1))
    require_exact(evaluation)
    chosen, values = origins[evaluation.policy[:-1]], evaluation.values[0]
    routes, ties = inside.copy(), inside.copy()
    routes.ravel()[chosen[chosen >= 0]] = True
    scale = np.abs(values).repeat(np.diff(choices.first_pair))
    ties.ravel()[origins[(origins >= 0) & _keeps_gain(choices, values, scale)]] = True
    return Gains(values[node], np.where(chosen[node] < 0, best.policy, -1), routes, ties | routes)


def _keeps_gain(choices: Choices, values: Vector, scale: Vector) -> Mask:
    moves = sparse.csr_array((choices.probability, choices.successor, choices.row_start), (len(scale), len(values)))
    own = values.repeat(np.diff(choices.first_pair))
    gaps = moves.data * (values[moves.indices] - own.repeat(np.diff(moves.indptr)))
    pair = np.arange(len(own)).repeat(np.diff(moves.indptr))
    leaving = np.bincount(pair, moves.data * (gaps != 0), len(own))
    return np.bincount(pair, gaps, len(own)) <= 1e-15 * scale * leaving


def _collapsed(graph: Graph, component: Indices, inside: Mask, gains: Vector) -> tuple[Choices, Indices, Indices]:
    """The model with each component as one node, whose choices are its ways out, and to stop at its gain.

    Also returns each state's node, and each choice's pair in the model or -1. Stopping leads to one more, last node.
    """
    mdp, node, n_components = graph.chain, component.copy(), len(gains)
    node[component < 0] = n_components + np.arange((component < 0).sum())
    last, exits = node.max() + 1, np.flatnonzero(mdp.available & ~inside)
    merging = sparse.csr_array((np.ones(len(node)), node, np.arange(len(node) + 1)), (len(node), last + 1))
    stopping = sparse.csr_array(np.ones((n_components + 1, 1))) @ sparse.eye_array(1, last + 1, k=last)
    owners = np.concatenate([np.arange(n_components), [last], node[exits // mdp.n_actions]])
    order = np.argsort(owners, kind="stable")
    moves = sparse.vstack([stopping, graph.moves[exits] @ merging], "csr")[order]
    rows = Rows(moves.indptr.astype(np.int64), moves.indices.astype(np.uint32), moves.data)
    loss = np.concatenate([gains, [np.inf], np.zeros(len(exits))])[order]
    origins = np.concatenate([np.full(n_components + 1, -1), exits])[order]
    return Choices(np.searchsorted(owners[order], np.arange(last + 2)), rows, loss), node, origins


def attaining_policy(graph: Graph, loss: Table, least: Gains) -> tuple[Indices, Vector]:
    """The pairs and the bias of a policy that has the least gains, and takes the cheapest way to its classes.

    The gain alone would not tell it from one that pays a penalty on the way.
    """
    mdp, is_recurrent = graph.chain, least.recurrent >= 0
    on_classes = Choices.of(mdp, loss, mdp.available)
    classes = closed_classes(on_classes, least.recurrent)
    evaluation = evaluate_classes(on_classes, least.recurrent, classes, Effort())
    evaluation.refine()
    bias = evaluation.values[0] - evaluation.average(evaluation.values[0])
    if is_recurrent.all():
        return least.recurrent, bias
    policy = pairs_of(graph.approach(is_recurrent, least.routes), mdp.n_actions)
    excess = Choices.of(mdp, loss - least.gains[:, None], least.ties)
    # A loop that seems to pay can only be another class with the same gain, but for rounding.
    evaluation, _ = iterate_policies(excess, policy, bias)
    return np.where(is_recurrent, least.recurrent, evaluation.policy), evaluation.values[0]
