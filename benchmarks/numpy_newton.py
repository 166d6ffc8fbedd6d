"""What a strong researcher writes in an afternoon: a warm-started, damped dual Newton in NumPy and SciPy.

It has dense blocks, a block Cholesky factor, and stops on the relative flow error, so it is a fair peer.
Run it in the benchmark with:  cd benchmarks && occupancy bench --solver numpy_newton:solver --family dense
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs


class NumpyNewton:
    def __init__(self, problem):
        mdp = problem.polytope.mdp
        if not problem.polytope.support.all():
            raise ValueError("it needs every pair to be reachable")
        self.tables = [table.toarray() for table in mdp.transitions]
        self.layers = [slice(*ends) for ends in zip(mdp.layout.offsets, mdp.layout.offsets[1:], strict=False)]
        self.initial, self.n_actions = mdp.initial, mdp.n_actions
        self.levels = np.full(mdp.n_states, 3.0)

    def ahead(self, layer, values):
        if layer == len(self.tables):
            return 0.0
        return (self.tables[layer] @ values[self.layers[layer + 1]]).reshape(-1, self.n_actions)

    def __call__(self, problem):
        alpha = problem.regulariser.alpha
        k, loss = alpha / (alpha - 1), alpha * problem.eta * problem.loss
        g, values = np.empty_like(loss), np.empty(len(loss))
        for layer, own in reversed(list(enumerate(self.layers))):
            action_values = loss[own] + self.ahead(layer, values)
            values[own] = action_values.min(axis=1) - self.levels[own]
            g[own] = action_values - values[own, None]
        for _ in range(500):
            x = g**-k
            outflow = x.sum(axis=1)
            inflow = np.concatenate(
                [self.initial, *(x[own].ravel() @ P for own, P in zip(self.layers, self.tables, strict=False))]
            )
            if np.abs(inflow / outflow - 1).max() < 1e-10:
                self.levels = g.min(axis=1)
                return x
            step = self.newton_step(k * x / g, inflow - outflow)
            change = np.concatenate(
                [self.ahead(h, step) - step[own, None] + 0 * g[own] for h, own in enumerate(self.layers)]
            )
            g += change * min(1.0, 0.5 / k / max(-(change / g).min(), 1e-300))
        raise RuntimeError("no convergence")

    def newton_step(self, weights, right):
        diagonal, block, factors, gains = weights.sum(axis=1), 0.0, [], []
        for layer, own in enumerate(self.layers):
            factors.append(dpotrf(block + np.diag(diagonal[own]))[0])
            if layer < len(self.tables):
                weighted = weights[own].reshape(-1, 1) * self.tables[layer]
                coupling = weighted.reshape(-1, self.n_actions, weighted.shape[1]).sum(axis=1)
                gains.append(dpotrs(factors[-1], coupling)[0])
                block = self.tables[layer].T @ weighted - coupling.T @ gains[-1]
                right[self.layers[layer + 1]] += right[own] @ gains[-1]
        for layer, own in reversed(list(enumerate(self.layers))):
            right[own] = dpotrs(factors[layer], right[own])[0]
            if layer < len(gains):
                right[own] += gains[layer] @ right[self.layers[layer + 1]]
        return right


class Contender:
    prepare = NumpyNewton


solver = Contender()
