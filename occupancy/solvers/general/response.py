"""A state's response to its mass and its pairs' costs: the best policy, and the value of one more unit of mass."""

import math

import numpy as np

from occupancy.jit import Table, Vector, inline, kernel
from occupancy.jit.wide import Wide, excess, minus, plus, put, wide_at
from occupancy.solvers.general.network import Network, pairs_of, set_policy, span
from occupancy.solvers.general.rows import Rows
from occupancy.solvers.general.shares import Shares, equalise, normalise, take_last_step
from occupancy.solvers.pieces import COMPLEMENT, PAIRS, POLICY, TRANSITIONS, Pieces, derivatives

_MOST_BEND, _LEAST_REST = 1e307, 1e-304


class Response(Shares):
    """At a fixed mass every regulariser is a sum over the actions, so the policy is one sharing out."""

    network: Network
    rows: Rows
    pieces: Pieces
    has_complement: bool
    finest: float  # the tolerance at which the response is exact
    log_mass: float
    top: int  # the heaviest item, from whose cost the others are measured
    # For each item: the slope and bend of its terms in x and in the rest of the mass, and its weight in PolicyEntropy.
    # The slope lacks the entropy's constant, whose rounding would hide the little by which two tied cycles differ.
    own_slope: Vector
    own_bend: Vector
    rest: Vector
    rest_slope: Vector
    rest_bend: Vector
    entropy: Vector
    own_bend_decay: Vector

    def __init__(self, network: Network, rows: Rows, pieces: Pieces) -> None:
        self.has_complement = pieces.has(COMPLEMENT)
        super().__init__(network.n_actions, pieces.are_entropies(PAIRS, TRANSITIONS) and not self.has_complement)
        self.network, self.rows, self.pieces = network, rows, pieces
        names = ("own_slope", "own_bend", "own_bend_decay", "rest", "rest_slope", "rest_bend", "entropy")
        self.allocate(dict.fromkeys(names, network.n_actions))
        # Rows that depend on x are those from before the last step, so that step must be negligible.
        self.finest = self.tolerance if pieces.are_entropies(TRANSITIONS, TRANSITIONS) else 1e-11

    @kernel
    def evaluate(self) -> None:
        network, rows = self.network, self.rows
        _evaluate_terms(self)
        if rows.depends_on_x:
            for at in span(0, self.count):
                pair = self.item[at]
                if network.row_start[pair] < network.row_start[pair + 1]:
                    worked = rows.follow(pair, self.log_mass + self.log_share[at])
                    self.own_bend[at] += rows.bend if worked else np.inf
                    self.own_bend_decay[at] += rows.bend_decay
        top_cost = wide_at(rows.cost, self.item[self.top])
        for at in span(0, self.count):
            self.own_slope[at] += excess(wide_at(rows.cost, self.item[at]), top_cost)
            self.slope[at], self.bend_decay[at] = self.own_slope[at] - self.rest_slope[at], self.own_bend_decay[at]
            self.slope[at] += self.entropy[at] - self.entropy[self.top]
            self.bend[at] = self.own_bend[at] + self.entropy[at]
            if self.rest_bend[at] > 0:
                self.bend[at] += min(self.rest_bend[at] * (self.share[at] / self.rest[at]), _MOST_BEND)


@kernel
def _evaluate_terms(response: Response) -> None:
    network, pieces, share = response.network, response.pieces, response.share
    top, others = 0, 0.0
    for at in range(response.count):
        top = at if share[at] > share[top] else top
    for at in range(response.count):
        others += 0.0 if at == top else share[at]
    response.top = top
    for at in span(0, response.count):
        pair, log_x = response.item[at], response.log_mass + response.log_share[at]
        slope, bend, bend_decay = derivatives(pieces, PAIRS, pair, log_x)
        if network.row_start[pair] == network.row_start[pair + 1]:
            more = derivatives(pieces, TRANSITIONS, pair, log_x)
            slope, bend, bend_decay = slope + more[0], bend + more[1], bend_decay + more[2]
        response.entropy[at] = derivatives(pieces, POLICY, pair, 0.0)[1]
        response.own_slope[at] = slope + response.entropy[at] * response.log_share[at]
        response.own_bend[at] = bend
        response.own_bend_decay[at] = bend_decay
        response.rest[at] = rest = others if np.int64(at) == top else 1 - share[at]
        response.rest_slope[at] = response.rest_bend[at] = 0.0
        if response.has_complement and response.count > 1:
            # Past the least rest, all the other pairs have underflowed, and the slope may as well stay put.
            log_rest = response.log_mass + math.log(max(rest, _LEAST_REST))
            response.rest_slope[at], rest_bend, _ = derivatives(pieces, COMPLEMENT, pair, log_rest)
            response.rest_bend[at] = rest_bend if rest > _LEAST_REST else 0.0


@inline
def _load(response: Response, state: int) -> None:
    network, count = response.network, 0
    for pair in pairs_of(network, state):
        if network.used[pair]:
            response.item[count], response.log_share[count] = pair, network.log_policy[pair]
            count += 1
    response.count, response.log_mass = count, network.log_mass[state]


@kernel
def respond(response: Response, state: int, sets_value: bool) -> bool:
    """Set a state's best policy, and if asked its value and their derivatives. Returns success."""
    network = response.network
    _load(response, state)
    if not equalise(response):
        return False
    worked = True
    if sets_value:
        value = _differentiate(response, state)
        put(network.value, state, value)
        network.residue[state], worked = 0.0, abs(value[0]) < np.inf and network.stiffness[state] < np.inf
    take_last_step(response)
    for at in span(0, response.count):
        network.log_policy[response.item[at]] = response.log_share[at]
        set_policy(network, response.item[at], response.share[at])
    return worked


@kernel
def linearise(response: Response, state: int) -> None:
    """Keep a state's policy, set its derivatives, and set `cause` to the objective's gradient less the multipliers."""
    network, mean = response.network, 0.0
    _load(response, state)
    for at in span(0, response.count):
        response.share[at] = network.policy[response.item[at]]
    response.evaluate()
    value = minus(_differentiate(response, state), wide_at(network.gain, network.component[state]))
    top, residue = response.slope[response.top], excess(value, wide_at(network.value, state))
    for at in span(0, response.count):  # from the heaviest pair's slope, whose rounding would move the whole mass
        mean += response.share[at] * network.elasticity[response.item[at]] * (response.slope[at] - top)
    for at in span(0, response.count):
        network.cause[response.item[at]] = (response.slope[at] - top) - mean + residue


@kernel
def _differentiate(response: Response, state: int) -> Wide:
    """Set how the policy and the value answer a change of mass, and return the value."""
    network, share, bend = response.network, response.share, response.bend
    items, softness, lift = span(0, response.count), 0.0, 0.0
    for at in items:
        softness += share[at] / bend[at]
        lift += share[at] * ((response.own_bend[at] - response.rest_bend[at]) / bend[at])
    lift, below_top = lift / softness, 0.0
    for at in items:
        pair = response.item[at]
        network.bend[pair], network.pair_curve[pair] = bend[at], response.bend_decay[at] / bend[at]
        if response.rest_bend[at] > 0:
            network.elasticity[pair] = 1 + _above_one(response, at, lift)
        else:
            network.elasticity[pair] = (lift + response.entropy[at]) / bend[at]
        below_top += 0.0 if np.int64(at) == response.top else share[at] * network.elasticity[pair]
    # Along the direction in which more mass would go, the slope is right to second order in the policy's error.
    value = stiffness = bend_decay = 0.0
    for at in items:
        elasticity = network.elasticity[response.item[at]]
        taken = share[at] * elasticity
        left = below_top if np.int64(at) == response.top else 1 - taken
        value += taken * response.own_slope[at] + left * response.rest_slope[at]
        value += share[at] * response.entropy[at] * _above_one(response, at, lift)
        stiffness += taken * elasticity * response.own_bend[at]
        stiffness += share[at] * (elasticity - 1) * (elasticity - 1) * response.entropy[at]
        bend_decay += taken * elasticity * response.own_bend_decay[at]
        if response.rest[at] > 0:
            stiffness += response.rest_bend[at] * left * (left / response.rest[at])
    temperature = _mean_bend(response) if response.has_complement else 1 / softness
    network.temperature[state] = temperature + 1e-4 * abs(value)  # a residue is known to no more than that
    network.stiffness[state] = stiffness
    network.curve[state] = min(max(bend_decay / stiffness, -4.0), 4.0) if bend_decay else 0.0
    return plus(wide_at(response.rows.cost, response.item[response.top]), (value, 0.0))


@inline
def _above_one(response: Response, at: int, lift: float) -> float:
    """An item's elasticity less 1, without the rounding of 1."""
    return (lift - response.own_bend[at] + response.rest_bend[at]) / response.bend[at]


@inline
def _mean_bend(response: Response) -> float:
    """The harmonic mean, without the complement's, which is huge at a pair that has nearly all the mass."""
    softness = 0.0
    for at in span(0, response.count):
        softness += response.share[at] / (response.own_bend[at] + response.entropy[at])
    return 1 / softness


@kernel
def write_slopes(response: Response, out: Table) -> None:
    """The derivative in each x of the regulariser's terms in x, over eta."""
    network, out[:] = response.network, 0.0
    for state in range(len(network.live)):
        if network.live[state]:
            _load(response, state)
            normalise(response)
            _evaluate_terms(response)
            for at in range(response.count):
                slope = response.own_slope[at] + response.entropy[at]
                for other in range(response.count):
                    slope -= response.share[other] * response.entropy[other]
                    slope += 0.0 if other == at else response.rest_slope[other]
                out.flat[response.item[at]] = slope
