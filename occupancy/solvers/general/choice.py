"""Whether the general engines factorise or iterate."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Indices
from occupancy.solvers import settings
from occupancy.solvers.general.chains import Chain, FactoredChain, IterativeChain
from occupancy.solvers.general.direct import BandHessian, SparseHessian, find_band
from occupancy.solvers.general.hessian import Hessian
from occupancy.solvers.general.iterative import IterativeHessian
from occupancy.solvers.general.network import Network
from occupancy.solvers.linear.pattern import Pattern


def hessian_for(network: Network, has_ties: bool, prefers_factor: bool) -> Hessian:
    """Tied states share a node, and so need a band over whole layers."""
    if network.is_layered:
        find_band(network, has_ties, end := np.zeros(network.n_nodes, np.int64))
        widths = end - np.arange(network.n_nodes, dtype=float)
        fits = widths.sum() < settings.MAX_FACTOR_ENTRIES
        work = widths @ widths + _size(network) * widths.max(initial=0) if fits else np.inf
        if _pays(network, work, prefers_factor and has_ties):
            return BandHessian(network, end)
    if not has_ties and (prefers_factor or (not network.is_layered and _may_pay(network))):
        links = network.links
        clique_work = np.diff(links.indptr) @ np.diff(links.indptr).astype(float)
        if clique_work < settings.MAX_FACTOR_ENTRIES:
            pattern = Pattern(links.T @ links)
            if _pays(network, pattern.work + clique_work * network.n_actions, prefers_factor or _is_deep(network)):
                return SparseHessian(network, links, pattern.allocate_factor())
    return IterativeHessian(network, _patience(prefers_factor))


def chain_for(network: Network, prefers_factor: bool) -> Chain:
    """The same choice for the policy's chain."""
    if network.is_layered:
        return Chain(network=network)
    if prefers_factor or _may_pay(network):
        block, links = _strong_components(network.links)
        pattern = Pattern(links + links.T, block)
        if _pays(network, pattern.work, prefers_factor or _is_deep(network)):
            return FactoredChain(network, pattern.allocate_factor(), block)
    return IterativeChain(network, _patience(prefers_factor))


def _patience(prefers_factor: bool) -> int:
    return settings.PATIENCE_WITHOUT_FACTOR if prefers_factor else settings.PATIENCE_BEFORE_FACTOR


def _strong_components(links: Any) -> tuple[Indices, Any]:
    """Each node's, numbered so that no link leads back, and the links within them."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    count, labels = connected_components(links, connection="strong")
    block, (origin, target) = count - 1 - labels.astype(np.int64), links.tocoo().coords
    if (block[origin] > block[target]).any():  # SciPy numbers them backwards, but does not promise to
        block[:] = 0
    within = block[origin] == block[target]
    return block, sparse.csr_array((within[within], (origin[within], target[within])), links.shape)


def _size(network: Network) -> int:
    return len(network.successor) + len(network.used)


def _pays(network: Network, work: Any, is_preferred: bool) -> bool:
    return bool(
        work <= settings.MOST_FACTOR_WORK and (is_preferred or work <= settings.FACTOR_ADVANTAGE * _size(network))
    )


def _may_pay(network: Network) -> bool:
    """Even the ordering is slow for a large graph in which all states are near one another."""
    return 0 < network.n_nodes <= settings.FEW_NODES or _is_deep(network)


def _is_deep(network: Network) -> bool:
    """An iteration carries news one step, so it is slow where some states are many steps apart."""
    from scipy.sparse.csgraph import dijkstra  # slow to import

    if network.n_nodes <= settings.FEW_NODES:
        return False
    hops = dijkstra(network.links, directed=True, indices=0, unweighted=True)
    return bool(hops[hops < np.inf].max() > 2 * math.log2(network.n_nodes))
