"""A claim, with the multipliers that are being fitted to it."""

import numpy as np

from occupancy.jit import Const, Indices, Table, Vector, kernel
from occupancy.jit.direct import call_unchecked
from occupancy.polytope.problem import Problem
from occupancy.verifying.optimality.derivatives import NEGLIGIBLE, derivatives
from occupancy.verifying.optimality.residuals import add_priced, imbalances, reduced_losses
from occupancy.verifying.optimality.rows import Rows

# Below this a float loses digits, and counts as 0.
LEAST_POSITIVE = 1e-307
# Below this mass a state may feel those whose masses underflow.
LIGHT = 1e-280
# PolicyEntropy has no curvature along a state's mass, so Newton's matrix gets some, which changes no fixed point. The
# lighter amount converges over longer horizons, and the heavier one magnifies rounding less.
LIGHT_DAMPING, HEAVY_DAMPING = 1e-9, 1e-7
# The bounds on a row's step sizes, and the one at which a pair without mass takes its cheapest row.
_STEP_SIZES, _GREEDY = (1e-300, 1e200), 1e100


@kernel
def _by_state(x: Table, temperatures: Table, mass_bend: Table, policy: Table, out: Table) -> None:
    """The policy, and each state's mass and its means of the two tables; without mass, their largest entries."""
    for state in range(len(x)):
        mass, temperature, bend = 0.0, 0.0, 0.0
        for action in range(x.shape[1]):
            mass += x[state, action]
        for action in range(x.shape[1]):
            share = policy[state, action] = x[state, action] / mass if mass > 0 else 0.0
            own, its = temperatures[state, action], mass_bend[state, action]
            temperature = temperature + share * own if mass > 0 else max(temperature, own)
            bend = bend + share * its if mass > 0 else max(bend, its)
        out[0, state], out[1, state], out[2, state] = mass, temperature, bend


class Point:
    """x, the rows p, and the multipliers. Tables over the pairs are flat, unless they are the regulariser's.

    Under `PolicyEntropy` alone the objective is linear along a state's mass, and there may be many optima. With
    `holds_masses`, a proximal term picks the one that is nearest to the claim.
    """

    def __init__(self, problem: Problem, x: Table, p: Vector | None, perturbation: int, damping: float) -> None:
        self.least_damping, self.is_perturbed = damping, bool(perturbation)
        self.problem, self.polytope, self.rows = problem, problem.polytope, Rows(problem)
        polytope = self.polytope
        self.pair, self.successor = polytope.entries.pair, self.rows.successor
        self.initial = np.zeros(len(x))
        # The long run's total mass is a budget that always binds, and the gain is its price.
        self.n_budgets = len(polytope.budgets)
        self.costs, self.limits = polytope.costs.reshape(self.n_budgets, x.size), polytope.budgets.copy()
        if polytope.kind == "long-run":
            self.costs, self.limits = np.vstack([self.costs, -np.ones(x.size)]), np.append(self.limits, -1.0)
        else:
            self.initial[: polytope.layout.widths[0]] = polytope.layout.initial
        self.prices, self.loss = np.zeros((2, len(self.costs))), np.zeros((2, x.size))
        self.loss[0] = problem.loss.ravel()
        self.rows_move, self.prices_move, self.holds_masses = not polytope.is_known, True, False
        if perturbation:
            self._perturb(perturbation)
        if p is not None:
            self.rows.origin[:] = p
        self.move_to(x * (x > LEAST_POSITIVE))
        self.claimed_masses, self.has_mass, is_positive = self.masses, self.masses > 0, self.x > 0
        self.positive_pairs = is_positive.nonzero()[0]
        self.zero_pairs = (polytope.support.ravel() > is_positive).nonzero()[0]
        self.empty_states = (polytope.reachable > self.has_mass).nonzero()[0]

    def _perturb(self, seed: int) -> None:
        """Change the budgets, and the numbers that bound the rows, in their last bits, and hold the rows to them."""
        rows, rng = self.rows, np.random.default_rng(abs(seed))

        def factors(count: int) -> Vector:
            return 1 + np.sign(seed) * 2.0**-52 * rng.choice([-1, 1], count)

        self.limits[: self.n_budgets] *= factors(self.n_budgets) ** 4
        if self.rows_move:
            rows.slack_in_sums, of_bounds = 0.0, factors(len(rows.lower))
            rows.lower, rows.upper = rows.lower * of_bounds, rows.upper * np.where(rows.upper < 1, of_bounds, 1)
            rows.centre, rows.movable = (own * factors(len(own)) for own in (rows.centre, rows.movable))
            rows.given, rows.giving = rows.centre, rows.movable

    def move_to(self, table: Table) -> None:
        """Take the regulariser's derivatives at this x, and at the rows' origin."""
        rows, is_known = self.rows, self.polytope.is_known
        self.table, self.x, self.policy = table, table.ravel(), np.empty(table.shape)
        self.local = local = derivatives(self.problem, table, rows.p if is_known else rows.origin)
        _by_state(table, local.temperatures, local.mass_bend, self.policy, of_states := np.empty((3, len(table))))
        self.masses, self.temperature, self.mass_bend = of_states[0], of_states[1], of_states[2]
        self.damping, self.slope = self.least_damping * self.temperature, local.gradient
        if self.holds_masses:
            weights = self.temperature * (self.mass_bend == 0)
            self.damping += weights
            proximal = np.where(self.has_mass, weights * np.log(self.masses / self.claimed_masses), 0)
            self.slope = self.slope + proximal[:, None]
        self.mass_curvature = self.mass_bend + self.damping + ~self.polytope.reachable
        if rows.is_curved:
            rows.entry_slope = local.entry_slope
            if not is_known:
                least = NEGLIGIBLE / self.x[self.pair] * (rows.origin == 0)
                self.set_step_sizes(np.maximum(rows.origin, least) / local.entry_bend)
        self.sum_gradient()

    def set_step_sizes(self, sizes: Vector) -> None:
        """Set how far each entry of a row with mass moves for a unit of difference in cost."""
        self.rows.step_size = np.where(self.x[self.pair] > 0, sizes.clip(*_STEP_SIZES), _GREEDY)

    def sum_gradient(self) -> None:
        """Set `gradient` to the loss, plus the regulariser's slope and the priced costs."""
        self.gradient = self.loss.copy()
        add_priced(self.gradient, self.slope.ravel(), self.prices, self.costs)

    def reduced(self, pairs: Indices) -> Vector:
        """The reduced loss at these pairs, and 0 at the others."""
        call_unchecked(reduced_losses, self.rows, self.gradient, pairs, out := np.zeros(len(self.x)))
        return out

    def imbalances(self) -> Vector:
        """What enters each state, less what leaves it."""
        out = np.zeros((2, len(self.initial)))
        out[0] = self.initial
        call_unchecked(imbalances, self.rows, self.x, self.positive_pairs, out)
        return out[0] + out[1]


@kernel
def largest_visible(relative: Const[Vector], of: Const[Vector]) -> float:
    """The largest relative change of the positive numbers `of`, less what is too small to matter. NaN counts as inf."""
    largest = 0.0
    for at in range(len(of)):
        size = abs(relative[at])
        if of[at] > 0 and not size <= largest:
            largest = max(largest, size - NEGLIGIBLE / 100 / of[at]) if size == size else np.inf
    return largest
