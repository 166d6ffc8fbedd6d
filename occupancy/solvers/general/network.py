"""A polytope's states, pairs and transitions, with the solver's present point on them."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numba import types

from occupancy.jit import Flags, Indices, Links, Struct, Table, Vector, inline
from occupancy.mdp.graph import Graph
from occupancy.polytope.polytope import Polytope

# Masses are held in units of 2 ** -850, so that a tiny mass over a huge bend is still a float64.
UNIT = 2.0**850
LOG_UNIT = math.log(UNIT)
BOOST = 2.0**300  # of a policy's chances, so that a flow from a heavy state reaches below the trickle
_UNSEEN = -745.0  # the logarithm of a mass
GROUND = -1  # the node of a state whose value does not move
if TYPE_CHECKING:
    Span = range
else:

    class Span:
        """Annotates a range of unsigned numbers."""

        _numba_type_ = types.unsigned_range_state64_type


_ON_STATES = ("log_mass", "mass", "mismatch", "residue", "stiffness", "temperature", "curve", "shift")
_ON_PAIRS = ("log_policy", "policy", "chance", "flow", "bend", "elasticity", "push")


class Network(Struct):
    """Pairs are numbered s * A + a, and entries as in `Polytope.entries`. Losses and values are in the user's units."""

    n_actions: int
    offsets: Indices
    live: Flags  # the states of the support
    used: Flags  # its pairs
    row_start: Indices
    successor: Links
    initial: Vector
    discount: float
    is_layered: bool
    is_long_run: bool
    component: Indices  # each state's closed class in the long run, and otherwise 0
    anchor: Indices  # each class's grounded state
    class_mass: Vector
    log_scale: Vector  # of each class's masses, which are held as shares of their class
    home: Indices  # each live state's place in the linear system
    node: Indices  # the place that it uses now: another's if their values are tied, or GROUND
    n_nodes: int
    follows: Indices  # the far softer state whose value a tied one takes, or -1
    has_new_followers: bool

    loss: Table
    loss_error: Table
    entry_loss: Vector
    toll: float  # added to every loss
    trickle: float  # in units; it enters every live state, so that no mass underflows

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

    log_policy: Vector
    policy: Vector
    chance: Vector  # the policy, boosted
    flow: Vector  # x, in units
    bend: Vector  # d slope / d ln x, at a fixed mass
    elasticity: Vector  # d ln x / d log_mass
    push: Vector  # what a pair's row costs beyond its best one

    probability: Vector
    lean: Vector  # d q / d x
    give: Vector  # -d ln q / d value where q is free to move; negated for the entries that an L1 ball drains

    def __init__(self, polytope: Polytope) -> None:
        layout, entries = polytope.layout, polytope.entries
        n_states, self.n_actions = layout.shape
        self.offsets, self.live, self.used = layout.offsets, polytope.reachable, polytope.support.ravel()
        self.row_start = np.searchsorted(entries.pair, np.arange(len(self.used) + 1))
        self.successor, self.probability = entries.successor.astype(np.uint32), entries.upper.copy()
        self.lean, self.give = self.probability, np.zeros(0)
        self.discount, self.is_layered = polytope.discount, polytope.is_layered
        self.is_long_run = polytope.kind == "long-run"
        self.initial, self.component = np.zeros(n_states), np.zeros(n_states, np.int64)
        if self.is_long_run:
            labels = Graph(polytope.mdp).end_components(polytope.support)[0]
            self.component[self.live] = np.unique(labels[self.live], return_inverse=True)[1]
        else:
            self.initial[: layout.widths[0]] = layout.initial
        self.anchor = np.zeros(self.component.max() + 1, np.int64)
        self.class_mass, self.log_scale = np.zeros(len(self.anchor)), np.zeros(len(self.anchor))
        self.home = np.where(self.live, self.live.cumsum() - 1, GROUND)
        self.node, self.n_nodes = self.home.copy(), int(np.count_nonzero(self.live))
        self.value, self.gain = np.zeros((n_states, 2)), np.zeros((len(self.anchor), 2))
        self.follows = np.full(n_states, -1)
        self.allocate(dict.fromkeys(_ON_STATES, n_states) | dict.fromkeys(_ON_PAIRS, len(self.used)))

    def ground_anchors(self) -> None:
        """In the long run, values matter only up to a constant in each class."""
        if self.is_long_run:
            self.anchor[self.component[self.live]] = np.flatnonzero(self.live)
            self.node[self.anchor] = GROUND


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
def visible_mismatch(network: Network, state: int) -> float:
    """The mismatch, faded in as the state comes into view, so that a merit has no jump."""
    larger = network.log_mass[state] - network.log_scale[network.component[state]] + max(network.mismatch[state], 0.0)
    return network.mismatch[state] * min((larger - _UNSEEN) / 20, 1.0)


@inline
def release(network: Network, state: int) -> None:
    """Share a state's true mass among its pairs."""
    assumed = network.log_mass[state] - network.log_scale[network.component[state]]
    true = log_of(network.mass[state])
    # Far below all that shows, a mismatch is as harmless as the trickle, and Newton's method would stumble over it.
    network.mismatch[state] = 0.0 if max(true, assumed) < _UNSEEN else true - assumed
    for pair in pairs_of(network, state):
        network.flow[pair] = network.mass[state] * (1 / BOOST) * network.chance[pair]
