"""A polytope's states, pairs and transitions, with the solver's present point on them."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import types
from scipy import sparse

from occupancy.jit import Flags, Indices, Links, Struct, Table, Vector, inline
from occupancy.mdp.graph import Graph
from occupancy.polytope.polytope import Polytope
from occupancy.solvers.settings import LOG_NEGLIGIBLE, STEEPEST_RISE

# Masses are held in units of 2 ** -850, so that a tiny mass over a huge bend is still a float64.
UNIT = 2.0**850
LOG_UNIT = math.log(UNIT)
BOOST = 2.0**300  # of a policy's chances, so that a flow from a heavy state reaches below the source
GROUND = -1  # the node of a state whose value does not move
if TYPE_CHECKING:
    Span = range
else:

    class Span:
        """Annotates a range of unsigned numbers."""

        _numba_type_ = types.unsigned_range_state64_type


_ON_STATES = ("log_mass", "mass", "mismatch", "residue", "stiffness", "temperature", "curve", "shift")
_ON_PAIRS = ("log_policy", "policy", "chance", "flow", "bend", "elasticity", "excess_cost", "pair_curve")
_STEP_ON_STATES, _STEP_ON_PAIRS = ("rise", "mass_growth", "imbalance"), ("cause", "advantage", "growth", "amount")


class Network(Struct):
    """Pairs are numbered s * A + a, and entries as in a `Listing`. Losses and values are in the user's units."""

    n_actions: int
    offsets: Indices
    live: Flags  # the states of the support
    used: Flags  # its pairs
    row_start: Indices
    successor: Links
    initial: Vector
    discount: float
    is_coupled: bool  # a state's pairs do not respond one by one
    is_layered: bool
    is_long_run: bool
    component: Indices  # each state's closed class in the long run, and otherwise 0
    anchor: Indices  # each class's grounded state
    log_scale: Vector  # of each class's masses, which are held as shares of their class
    home: Indices  # each live state's place in the linear system
    node: Indices  # the place that it uses now: another's if their values are tied, or GROUND
    n_nodes: int
    follows: Indices  # the far softer state whose value a tied one takes, or -1
    has_new_followers: bool

    loss: Table
    loss_error: Table
    entry_loss: Vector
    # So that no mass underflows, a source feeds every live state. With cycles, as much is lost to restarts.
    source: float  # in units
    least_log_x: float  # below it an entry is negligible beside the source
    restart: float  # the share of a flow that the discount would have kept
    leak: float  # the share that the discount and the restarts take, boosted

    value: Table  # wide
    gain: Table  # wide, for each class
    log_mass: Vector  # what each state's response assumes
    mass: Vector  # what the policy gives it, in units
    mismatch: Vector  # the logarithm of their ratio
    residue: Vector  # the value that the response gives a state, less `value`
    stiffness: Vector  # d value / d log_mass
    temperature: Vector  # the difference in loss that turns a state's policy
    curve: Vector  # -d ln stiffness / d log_mass
    shift: Vector  # what a state's value must gain to equal that of its node

    uniform: Vector  # the policy at the states that are not live
    log_policy: Vector
    policy: Vector
    chance: Vector  # the policy, boosted
    flow: Vector  # x, in units
    bend: Vector  # d slope / d ln x, at a fixed mass
    pair_curve: Vector  # -d ln bend / d ln x
    elasticity: Vector  # d ln x / d log_mass
    excess_cost: Vector  # what a pair's row costs beyond its best one

    probability: Vector
    marginal: Vector  # d q / d x
    inverse_bend: Vector  # -d ln q / d value where q is free to move; negated for the entries that an L1 ball drains

    # A linear step: the response to `cause`, a change in each pair's loss.
    cause: Vector
    rise: Vector  # of each state's value
    gain_rise: Vector
    advantage: Vector  # `cause`, and what the rises add to it
    growth: Vector  # of ln x, at the mass that the response assumes
    mass_growth: Vector
    amount: Vector  # the change of each flow
    imbalance: Vector  # of each state

    def __init__(self, polytope: Polytope, entries: Any, is_coupled: bool) -> None:
        self.is_coupled, layout = is_coupled, polytope.layout
        n_states, self.n_actions = layout.shape
        self.offsets, self.live, self.used = layout.offsets, polytope.reachable, polytope.support.ravel()
        self.row_start = np.searchsorted(entries.pair, np.arange(len(self.used) + 1))
        self.successor, self.probability = entries.successor.astype(np.uint32), entries.upper.copy()
        self.marginal, self.inverse_bend = self.probability, np.zeros(0)
        self.discount, self.is_layered = polytope.discount, polytope.is_layered
        self.is_long_run = polytope.kind == "long-run"
        self.initial, self.component = np.zeros(n_states), np.zeros(n_states, np.int64)
        if self.is_long_run:
            labels = Graph(polytope.mdp).end_components(polytope.support)[0]
            self.component[self.live] = np.unique(labels[self.live], return_inverse=True)[1]
        else:
            self.initial[: layout.widths[0]] = layout.initial
        self.anchor = np.zeros(self.component.max() + 1, np.int64)
        self.gain_rise, self.log_scale = np.zeros(len(self.anchor)), np.zeros(len(self.anchor))
        self.home = np.where(self.live, self.live.cumsum() - 1, GROUND)
        self.node, self.n_nodes = self.home.copy(), int(np.count_nonzero(self.live))
        self.value, self.gain = np.zeros((n_states, 2)), np.zeros((len(self.anchor), 2))
        self.uniform = layout.uniform_policy().ravel()
        self.follows = np.full(n_states, -1)
        self.allocate(dict.fromkeys(_ON_STATES + _STEP_ON_STATES, n_states))
        self.allocate(dict.fromkeys(_ON_PAIRS + _STEP_ON_PAIRS, len(self.used)))

    def set_source(self, log_source: float) -> None:
        """Give each live state so much mass."""
        log_restart = -np.inf if self.is_layered else log_source + math.log(max(self.n_nodes, 1))
        self.source, self.restart = math.exp(log_source + LOG_UNIT), self.discount * math.exp(log_restart)
        self.least_log_x = log_source + LOG_NEGLIGIBLE
        self.leak = (1 - self.discount) * BOOST + self.discount * math.exp(log_restart + math.log(BOOST))

    @functools.cached_property
    def links(self) -> Any:
        """A sparse matrix over the nodes that joins each to itself and to its successors."""
        pair = np.arange(len(self.used)).repeat(np.diff(self.row_start))
        kept, nodes = self.used[pair] & self.live[self.successor], np.arange(self.n_nodes)
        ends = (np.append(self.home[side[kept]], nodes) for side in (pair // self.n_actions, self.successor))
        return sparse.csr_array((np.ones(kept.sum() + len(nodes), bool), tuple(ends)), (len(nodes),) * 2)


@inline
def span(begin: int, end: int) -> Span:
    """range(begin, end) over unsigned numbers, which index without a test for their sign."""
    return range(np.uint64(begin), np.uint64(end))


@inline
def pairs_of(network: Network, state: int) -> Span:
    """A state's pairs."""
    return span(state * network.n_actions, (state + 1) * network.n_actions)


@inline
def entries_of(network: Network, pair: int) -> Span:
    """A pair's entries."""
    return span(network.row_start[pair], network.row_start[pair + 1])


@inline
def log_of(mass: float) -> float:
    """The logarithm of a mass that is given in units."""
    return math.log(mass / UNIT) if mass > 1e-300 * UNIT else math.log(mass) - LOG_UNIT


@inline
def set_policy(network: Network, pair: int, share: float) -> None:
    """Given `log_policy`, and its exponential as far as a float holds that."""
    is_tiny = share < 1e-300 and network.used[pair]
    network.policy[pair] = share
    network.chance[pair] = math.exp(network.log_policy[pair] + math.log(BOOST)) if is_tiny else share * BOOST


@inline
def leaked(network: Network, pair: int, amount: float) -> float:
    """The part of an amount of a pair's flow that reaches no state."""
    return amount * (1 / BOOST) * network.leak if network.row_start[pair] < network.row_start[pair + 1] else amount


@inline
def release(network: Network, state: int) -> None:
    """Share a state's true mass among its pairs."""
    for pair in pairs_of(network, state):
        network.flow[pair] = network.mass[state] * (1 / BOOST) * network.chance[pair]


@inline
def predicted_move(growth: float, curve: float) -> float:
    """The change of a log mass at which its value, taken as a power of the mass, has changed as the linear step meant.

    A falling mass would overshoot that by far. A rising one would run off to infinity, so it goes on in a line.
    """
    share = growth * curve
    return (
        (max(share - STEEPEST_RISE, 0.0) - math.log1p(-min(share, STEEPEST_RISE))) / curve
        if abs(share) > 1e-9
        else growth
    )


@inline
def matters(network: Network, pair: int, log_x: float, growth: float) -> bool:
    """Whether an entry is not negligible, or would cease to be once its slope had changed as this growth means.

    If a power must shed most of its slope, only the last digits of the growth tell how far the entry will rise. Nor do
    they tell where it lands from an ln x of -1e26, so the rise counts twice.
    """
    share = max(growth, 0.0) * network.pair_curve[pair]
    reach = max(growth, 0.0) if share < 1e-9 else -math.log1p(-share) / network.pair_curve[pair]
    return network.used[pair] and not (share < 0.5 and log_x + 2 * reach < network.least_log_x)
