"""Routing problems from networkx graphs, and models as graphs."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from occupancy.environments.environment import Environment
from occupancy.environments.noise import Noise, Pareto, Proportional
from occupancy.errors import real, whole
from occupancy.mdp.layered import LayeredMDP, checked_policy
from occupancy.mdp.layout import check_size
from occupancy.mdp.stationary import StationaryMDP


class Routing(Environment):
    """State h * len(nodes) + i is nodes[i] after h hops, and its action a leads to next_nodes[i][a]."""

    def __init__(
        self, mdp: LayeredMDP, delays: Any, noise: Noise | None, ways: dict[Hashable, list[tuple[Hashable, float]]]
    ) -> None:
        super().__init__(mdp, delays, noise)
        self.nodes = tuple(ways)
        self.next_nodes = tuple(tuple(head for head, _ in options) for options in ways.values())

    def route(self, policy: ArrayLike) -> list[Hashable]:
        """The nodes passed by always taking the policy's likeliest action, from the source to the target."""
        actions = checked_policy(self.mdp.layout, policy).argmax(axis=1).reshape(self.mdp.horizon, -1)
        path = [self.nodes[0]]
        for choices in actions:
            if path[-1] != self.nodes[-1]:
                index = self.nodes.index(path[-1])
                path.append(self.next_nodes[index][choices[index]])
        return path


def from_graph(
    graph: Any,
    source: Hashable,
    target: Hashable,
    horizon: int | None = None,
    weight: str | None = "weight",
    tail: float | None = 1.7,
    noise: Noise | None = None,
) -> Routing:
    """Route from `source` to `target` of a networkx `graph` in at most `horizon` hops, at the least total delay.

    An edge's mean delay is its attribute `weight`, or 1 if that is None. Delays are Pareto with shape `tail`,
    or exact if that is None; `noise` replaces them with any other law. Nodes and edges from which the target
    cannot be reached in time are left out. The default horizon has two hops to spare on the quickest route.
    """
    import networkx as nx

    for name, node in (("source", source), ("target", target)):
        if node not in graph:
            raise ValueError(f"the {name} {node!r} is not in the graph")
    if source == target:
        raise ValueError(f"the source and the target are both {source!r}")
    directed = graph.to_directed(as_view=True)
    edges = [(node, head, _delay(node, head, data, weight)) for node, head, data in directed.edges(data=True)]
    hops = nx.shortest_path_length(directed, target=target)
    if source not in hops:
        raise ValueError(f"no path leads from {source!r} to {target!r}")
    if horizon is None:
        horizon = len(nx.shortest_path(directed, source, target, weight)) + 1
    horizon = whole(f"the horizon from {source!r} to {target!r}", horizon, least=hops[source])
    nodes = [source, *(node for node in graph if node in hops and node not in (source, target)), target]
    ways: dict[Hashable, list[tuple[Hashable, float]]] = {node: [] for node in nodes} | {target: [(target, 0.0)]}
    for tail_node, head, delay in edges:
        if tail_node in hops and head in hops and tail_node != target:
            ways[tail_node].append((head, delay))
    index, n_actions = {node: number for number, node in enumerate(nodes)}, max(map(len, ways.values()))
    check_size(horizon * len(nodes), n_actions)
    heads, delays = np.zeros((len(nodes), n_actions), int), np.zeros((len(nodes), n_actions))
    hops_after = np.full(heads.shape, np.inf)
    for node, options in ways.items():
        for action, (head, delay) in enumerate(options):
            pair = index[node], action
            heads[pair], delays[pair], hops_after[pair] = index[head], delay, hops[head]
    # A node that is too far away at some step is never visited then, but still needs an action.
    allowed = np.maximum(np.arange(horizon)[::-1, None], hops_after.min(axis=1))
    available = (hops_after <= allowed[:, :, None]).reshape(-1, n_actions)
    moves = sparse.csr_array((np.ones(heads.size), heads.ravel(), np.arange(heads.size + 1)), (heads.size, len(nodes)))
    mdp = LayeredMDP([moves] * (horizon - 1), np.arange(len(nodes)) == 0, n_actions, available)
    if noise is None and tail is not None:
        noise = Proportional(Pareto(tail, 1 - 1 / real("tail", tail, above=1)))
    return Routing(mdp, np.tile(delays, (horizon, 1)), noise, ways)


def _delay(tail: Hashable, head: Hashable, data: dict[str, Any], weight: str | None) -> float:
    if weight is None:
        return 1.0
    if weight not in data:
        raise ValueError(f"the edge ({tail!r}, {head!r}) has no {weight!r}; pass weight=None to count hops")
    return real(f"the {weight} of the edge ({tail!r}, {head!r})", data[weight], least=0)


def to_graph(model: LayeredMDP | StationaryMDP | Environment) -> Any:
    """A `networkx.MultiDiGraph` over the states. Each edge's key is its action, and it has a `probability`.

    Nodes have their `layer` and `initial` probability. From an environment, each node also has
    `mean_loss_0`, `mean_loss_1` and so on for its available actions, and `goal`; each edge has the mean `loss` of its
    transition; and the graph has any `discount` and `time_limit`. All are numbers, so every file format takes them.
    """
    import networkx as nx

    mdp: Any = model.mdp if isinstance(model, Environment) else model
    layout, graph, is_layered = mdp.layout, nx.MultiDiGraph(), isinstance(mdp, LayeredMDP)
    for state, layer in enumerate(np.arange(layout.horizon).repeat(layout.widths).tolist()):
        graph.add_node(state, layer=layer, initial=0.0 if layer else float(layout.initial[state]))
        if isinstance(model, Environment):
            actions = np.flatnonzero(layout.available[state]).tolist()
            graph.nodes[state].update({f"mean_loss_{each}": float(model.mean_loss[state, each]) for each in actions})
    for layer, table in enumerate(mdp.transitions if is_layered else [mdp.transitions]):
        entries = table.tocoo()
        states, actions = np.divmod(entries.row, layout.n_actions)
        first, following = layout.offsets[[layer, layer + is_layered]]
        columns = (first + states, following + entries.col, actions, entries.data)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        graph.add_edges_from((state, successor, action, {"probability": p}) for state, successor, action, p in rows)
    if isinstance(model, Environment):
        _add_losses(graph, model)
    return graph


def _add_losses(graph: Any, env: Environment) -> None:
    layout, is_layered = env.mdp.layout, isinstance(env.mdp, LayeredMDP)
    settings = {"discount": env.discount, "time_limit": env.time_limit}
    graph.graph.update({name: value for name, value in settings.items() if value is not None})
    for state, is_goal in enumerate(layout.flags("goal", [] if env.goal is None else env.goal).tolist()):
        graph.nodes[state]["goal"] = is_goal
    for state, _, action, edge in graph.edges(keys=True, data=True):
        edge["loss"] = float(env.mean_loss[state, action]) if env.outcomes is None else 0.0
    for layer in range(layout.horizon - is_layered) if env.outcomes is not None else ():
        first, following = layout.offsets[[layer, layer + is_layered]].tolist()
        for pair, successor, probability, loss in np.array(env.outcomes.listing(layer), object).T:  # type: ignore[union-attr]
            state, action = divmod(pair, layout.n_actions)
            edge = graph.edges[first + state, following + successor, action]
            edge["loss"] += probability / edge["probability"] * loss
