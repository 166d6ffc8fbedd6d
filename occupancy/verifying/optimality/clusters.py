"""Groups of states that hardly exchange mass with the rest, as under a discount near 1 or in the long run.

Their states' equations nearly cancel. So one of them is replaced by the balance of the whole group, which is stated
without the flows inside it. The groups come from single-linkage clustering.
"""

import math
from typing import NamedTuple

import numpy as np

from occupancy.jit import Const, Counts, Flags, Indices, Vector, inline, kernel
from occupancy.verifying.optimality.linear import Differences

# A group is a cluster if its links to the rest are this many bits weaker than its strongest own one.
_LEAST_GAP = 17
# Each cluster costs a solve and a table over the pairs.
_MOST_CLUSTERS, _MOST_ENTRIES = 300, 20_000_000


class Clusters(NamedTuple):
    """Each cluster's `members`, as 0 and 1, and its `root`; and one state of each group that nothing leaves."""

    members: np.ndarray
    roots: Indices
    closed: Indices


@kernel
def _list_links(matrix: Differences, masses: Vector, curvature: Vector, reachable: Const[Flags], out: Counts) -> int:
    """Each link's ends, and minus log2 of its share of Newton's matrix. The last state is the way out."""
    count, start = 0, matrix.start
    for pair in range(len(matrix.flow)):
        x, state = matrix.flow[pair], matrix.state[pair]
        if x > 0:  # a link counts through its own pair, or through its state's mass
            of_mass = math.log2(x / masses[state] / curvature[state])
            own = math.log2(x) + max(math.log2(matrix.inverse_curvature[pair]), of_mass)
            for at in range(start[pair], start[pair + 1] + 1):
                is_leak = at == start[pair + 1]
                end = len(masses) if is_leak or not reachable[matrix.successor[at]] else matrix.successor[at]
                share = 1 - matrix.discount if is_leak else matrix.discount * matrix.p[at]
                if share > 0 and end != state and (end == len(masses) or masses[end] > 0):
                    out[0, count], out[1, count], out[2, count] = state, end, -int(own + 2 * math.log2(share))
                    count += 1
    return count


@inline
def _find(parent: Indices, state: int) -> int:
    while parent[state] != state:
        parent[state] = parent[parent[state]]
        state = parent[state]
    return state


@kernel
def _merge(links: Counts, order: Indices, out: Counts) -> None:
    """Join the ends of each link, strongest first. A group's root is that of its part with the strongest link."""
    parent, host, gaps, inner = out[0], out[1], out[2], out[3]
    for state in range(len(parent)):
        parent[state], host[state], gaps[state], inner[state] = state, state, 0, 2**30
    inner[-1] = -(2**30)
    for link in order:
        light, heavy = _find(parent, links[0, link]), _find(parent, links[1, link])
        if light != heavy:
            light, heavy = (light, heavy) if inner[light] >= inner[heavy] else (heavy, light)
            parent[light], host[light], gaps[light] = heavy, heavy, links[2, link] - inner[light]
            inner[heavy] = min(inner[heavy], links[2, link])


def find_clusters(matrix: Differences, masses: Vector, curvature: Vector, reachable: Flags) -> Clusters:
    """For a known model, from the states' masses and the curvature along them."""
    size, n_pairs = len(masses), len(matrix.flow)
    links, forest = np.empty((3, len(matrix.successor) + n_pairs), np.int64), np.empty((4, size + 1), np.int64)
    count = _list_links(matrix, masses, curvature, reachable, links)
    _merge(links, links[2, :count].astype(np.int16).argsort(kind="stable"), forest)  # a radix sort
    host, gaps = forest[1], forest[2]
    roots = (gaps >= _LEAST_GAP).nonzero()[0]
    roots = roots[(-gaps[roots]).argsort()[: min(max(_MOST_ENTRIES // n_pairs, 1), _MOST_CLUSTERS)]]
    members = np.zeros((len(roots), size))
    for own, root in zip(members, roots, strict=True):
        up = host.copy()
        up[root] = root
        while not np.array_equal(up, up[up]):
            up = up[up]
        own[:] = up[:size] == root
    return Clusters(members, roots, ((host[:size] == np.arange(size)) & (masses > 0)).nonzero()[0])
