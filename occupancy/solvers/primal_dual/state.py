"""What the primal-dual solver carries from one iteration, and one episode, to the next."""

import numpy as np

from occupancy.jit import Const, Flags, Mask, Struct, Table, Vector, inline, kernel
from occupancy.jit.lanes import LANES, gather, if_less, load, splat, store
from occupancy.polytope.problem import Problem
from occupancy.solvers import settings
from occupancy.solvers.budgets.prices import Prices
from occupancy.solvers.flows import Flows, set_sources
from occupancy.solvers.linear.system import state_sums
from occupancy.solvers.pieces import COMPLEMENT, POLICY, Pieces

_ON_PAIRS = ("used", "bits", "slope", "inverse_bend", "curve", "cause", "growth", "rounding_bound")
_ON_COUPLED_PAIRS = ("along", "rest", "rest_slope", "rest_bend", "entropy")


class Border(Struct):
    """The budgets, and in the long run a last one that holds the total mass at 1. Prices are times eta."""

    n_budgets: int
    costs: Table  # packed, one in each row
    limits: Vector
    prices: Prices
    spent_size: Vector  # the sum of |cost| x
    moves: Vector  # of the prices, in this step
    # What a unit of each price does, to the slack and to V, and to the ln x that it moves most.
    has_effect: Flags
    changes: Table
    rises: Table
    steepest: Vector
    leftover: Vector

    def __init__(self, n_budgets: int, count: int, n_pairs: int, n_slots: int) -> None:
        self.n_budgets, self.prices, self.has_effect = n_budgets, Prices(count), np.zeros(count, bool)
        self.allocate({"costs": (count, n_pairs), "changes": (count, n_pairs), "rises": (count, n_slots)})
        self.allocate(dict.fromkeys(("limits", "spent_size", "moves", "steepest", "leftover"), count))


class PrimalDual(Flows):
    """The slack is eta * (L + prices . costs + E[V(s')] - V(s)). At the solution it is minus the slope."""

    pieces: Pieces
    border: Border
    given: Table  # each piece's packed weights
    coefficients: Table  # divided by each pair's rate
    depth: float  # how far an imbalance at every state is magnified in x
    measures_depth: bool

    used: Vector  # 1 or 0
    bits: Vector  # log2 x
    slope: Vector
    inverse_bend: Vector  # 1 / (d slope / d ln x), at a fixed mass
    curve: Vector  # of the slope, as `Pieces` defines it
    cause: Vector
    growth: Vector  # of ln x
    factored: Vector  # the weights of the last factorisation
    rounding_bound: Vector  # a bound on the slack's accumulated error, in roundings of 1
    rises: Table  # packed V, as the sum of two rows
    # Where pairs are coupled: u / x and v / w, in the system's terms, and what the complement and the policy add.
    along: Vector
    across: Vector
    rest: Vector
    rest_slope: Vector
    rest_bend: Vector
    entropy: Vector

    penalty: float  # the regulariser's value, with the rates
    noise: float  # the largest change of an ln x that the rounding of its slope can cause, in roundings
    size: float  # the last step's largest change of an ln x
    imbalance: float  # the worst relative one, in the last linear solve
    drift: float  # the steps taken since the weights were last renewed
    is_anchored: bool  # the slack was rebuilt after the last step
    has_depth: bool
    is_cold: bool
    has_start: bool  # x is a guess that was made for the present loss
    is_begun: bool

    def __init__(self, problem: Problem) -> None:
        polytope, self.regulariser = problem.polytope, problem.regulariser
        pieces = Pieces(problem.regulariser.pieces(), polytope.shape)
        super().__init__(problem, is_coupled := pieces.has(COMPLEMENT) or pieces.has(POLICY))
        system = self.system
        n_pairs, n_slots, n_budgets = self.packing.n_pairs, self.packing.n_slots, len(polytope.budgets)
        system.is_closed, self.measures_depth = polytope.kind == "long-run", polytope.kind in ("goal", "long-run")
        self.pieces, self.border = pieces, Border(n_budgets, n_budgets + system.is_closed, n_pairs, n_slots)
        self.allocate(
            dict.fromkeys(_ON_PAIRS, n_pairs)
            | dict.fromkeys(_ON_COUPLED_PAIRS, n_pairs * is_coupled)
            | dict.fromkeys(("given", "coefficients"), (len(pieces.kind), n_pairs))
            | {"rises": (2, n_slots), "across": n_slots, "factored": len(self.weight)}
        )


@kernel
def pose(
    newton: PrimalDual,
    support: Const[Mask],
    costs: Const[Table],
    budgets: Const[Vector],
    loss: Const[Table],
    rates: Const[Table],
    eta: float,
) -> None:
    """Take on all of a problem that has the shape of the first one, but its model and its regulariser."""
    packing, pieces, border, system = newton.packing, newton.pieces, newton.border, newton.system
    newton.eta, newton.is_cold, newton.is_begun = eta, True, False
    newton.depth = 1 / (1 - system.discount) if system.discount < 1 else len(packing.counts)
    set_sources(newton, 1.0 - system.is_closed, settings.PRIMAL_DUAL_SOURCE)
    for pair in range(np.uint64(support.size)):
        newton.loss.flat[pair] = loss.flat[pair]
        if packing.packed_place[pair] < packing.n_pairs:
            newton.used[packing.packed_place[pair]] = support.flat[pair]
    for piece in range(len(pieces.kind)):
        _pack(newton, pieces.given_weight[piece], newton.given[piece])
    for piece in range(pieces.first[COMPLEMENT], pieces.first[COMPLEMENT + 1]):
        _drop_lone_pairs(newton, newton.given[piece])
    for index in range(len(budgets)):
        _pack(newton, costs[index], border.costs[index])
        border.limits[index] = budgets[index]
    for pair in range(0, packing.n_pairs * system.is_closed, LANES):
        store(border.costs[-1], pair, load(newton.used, pair))
        border.limits[-1] = 1.0
    divide_by_rates(newton, rates)


@kernel
def _pack(newton: PrimalDual, table: Const[Vector], out: Vector) -> None:
    """A flat (S, A) table in packed order, with 0 at the pairs that are not used."""
    for pair in range(0, len(out), LANES):
        store(out, pair, if_less(0.0, load(newton.used, pair), gather(table, newton.packing.table_place, pair), 0.0))


@inline
def _drop_lone_pairs(newton: PrimalDual, weights: Vector) -> None:
    packing = newton.packing
    for slot in range(0, packing.n_slots, LANES):
        count = state_sums(packing, slot, newton.used, packing.first_pair[slot])
        for action in range(packing.n_actions):
            pair = packing.first_pair[slot] + action * packing.stride[slot]
            store(weights, pair, if_less(1.0, count, load(weights, pair), 0.0))


@kernel
def divide_by_rates(newton: PrimalDual, rates: Const[Table]) -> None:
    """Set `coefficients`. An empty table stands for rates of 1."""
    for pair in range(0, len(newton.used), LANES):
        own = gather(rates, newton.packing.table_place, pair) if rates.size else splat(1.0)
        for piece in range(len(newton.given)):
            store(newton.coefficients[piece], pair, load(newton.given[piece], pair) / own)
