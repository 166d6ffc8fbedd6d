"""The linear algebra that Newton's method needs from a model, dense or sparse."""

from occupancy.errors import TooLargeError
from occupancy.jit import Flags, Struct, Vector, inline, virtual
from occupancy.jit.lanes import LANES, Lanes, fma, load, splat, store
from occupancy.mdp.dynamics import Dynamics
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.settings import MAX_FACTOR_ENTRIES

TINY = 1e-300  # added to a mass, so that a slot without one can be divided by


def check_factor_size(entries: float) -> None:
    """Refuse a Hessian factor past the size limit, before it is allocated."""
    if entries > MAX_FACTOR_ENTRIES:
        raise TooLargeError(
            f"the Newton factor of this model needs over {MAX_FACTOR_ENTRIES:,} entries, which is the limit"
        )


class FlowSystem(Struct):
    """Products with P and solves with the dual Hessian E W E^T, all in the order of `packing`. P holds the discount.

    W is diag(w), or where a regulariser couples a state's pairs, diag(w) + u u^T - v v^T at each state, with
    v = w / sqrt(sum w). A vector of weights holds w, followed in that case by u and v.
    """

    packing: Packing
    discount: float
    is_closed: bool  # no flow leaves, so that V matters only up to a constant
    is_coupled: bool
    work: float  # the time of an iteration with a factorisation, in scalar multiply-adds
    refactor_cost: float  # the time of a factorisation, in iterations; 0 if it is always worth it
    # An iterative solve may stop once the worst imbalance, as a share of `mass`, has fallen by `reduction`.
    mass: Vector  # the solver's own array of inflows
    reduction: float
    leftover: float  # the worst imbalance that it left
    has_given_up: bool
    changed: Flags  # if it is set, `load` may pass over the rows of the dynamics that it does not flag

    def __init__(self, packing: Packing, is_coupled: bool) -> None:
        self.packing, self.is_coupled, self.discount = packing, is_coupled, 1.0

    @virtual
    def load(self, dynamics: Dynamics) -> None:
        """Take new probabilities for the entries that it was built with."""
        raise NotImplementedError

    @virtual
    def expect(self, first: int, last: int, values: Vector, ahead: Vector) -> None:
        """ahead = P values, for the pairs of layers first <= h < last. No step leaves the last layer."""
        raise NotImplementedError

    @virtual
    def spread(self, first: int, last: int, flow: Vector, inflow: Vector) -> None:
        """inflow += P^T flow, from the pairs of layers first <= h < last."""
        raise NotImplementedError

    @virtual
    def factorise(self, weight: Vector, scale: Vector) -> None:
        """Factorise D E W E^T D, where D = diag(scale) makes each state's own weights sum to 1."""
        raise NotImplementedError

    @virtual
    def solve(self, vector: Vector) -> None:
        """Apply the inverse of the factorised matrix in place."""
        raise NotImplementedError


@inline
def project(system: FlowSystem, weight: Vector, slot: int, vector: Vector, at: int) -> tuple[Lanes, Lanes]:
    """u . vector and v . vector at some states, whose first pairs' entries are at `at`."""
    packing, along, across = system.packing, splat(0.0), splat(0.0)
    for action in range(packing.n_actions):
        offset = action * packing.stride[slot]
        pair, own = packing.n_pairs + packing.first_pair[slot] + offset, load(vector, at + offset)
        along, across = fma(load(weight, pair), own, along), fma(load(weight, packing.n_pairs + pair), own, across)
    return along, across


@inline
def weigh(system: FlowSystem, weight: Vector, slot: int, vector: Vector, at: int) -> None:
    """Multiply those entries by W."""
    packing, pair = system.packing, system.packing.first_pair[slot]
    along, across = project(system, weight, slot, vector, at) if system.is_coupled else (splat(0.0), splat(0.0))
    for _ in range(packing.n_actions):
        product = load(vector, at) * load(weight, pair)
        if system.is_coupled:
            product += along * load(weight, packing.n_pairs + pair) - across * load(weight, 2 * packing.n_pairs + pair)
        store(vector, at, product)
        pair, at = pair + packing.stride[slot], at + packing.stride[slot]


@inline
def state_sums(packing: Packing, slot: int, vector: Vector, at: int) -> Lanes:
    """The sums of those entries over the actions."""
    sums = load(vector, at)
    for action in range(1, packing.n_actions):
        sums += load(vector, at + action * packing.stride[slot])
    return sums


@inline
def solve_scaled(system: FlowSystem, vector: Vector, scale: Vector) -> None:
    """Turn a flow imbalance into the change of V that removes it to first order."""
    for slot in range(0, len(vector), LANES):
        store(vector, slot, load(vector, slot) * load(scale, slot))
    system.solve(vector)
    for slot in range(0, len(vector), LANES):
        store(vector, slot, load(vector, slot) * load(scale, slot))
