"""Modified policy iteration: a policy is evaluated only roughly until it stops changing, and then down to rounding.

While the chain mixes fast, plain sweeps evaluate it. Otherwise each policy gets a linear solve. The answer stands if no
state then has a residual, and no action an advantage, beyond ROUNDING of that state's own terms.
"""

import numpy as np

from occupancy.jit import Const, Indices, Links, Struct, Vector, inline, kernel
from occupancy.planning.stationary.choices import WORK_IN_A_CALL, Chain, Choices, closed_classes
from occupancy.planning.stationary.pair_values import pair_value, row_mean, signed, unsigned, whole_row_means
from occupancy.planning.stationary.systems import Effort, System

ROUNDING = 1e-14
_UNDERFLOW = 1e-290
_MAX_ROUNDS, _MAX_SWEEPS_IN_A_ROUND = 1000, 100
_MAX_IDLE_ROUNDS = 8  # in which the policy stands still and its values do not reach rounding
# A sweep is slow if it shrinks the changes by less than this factor. A few such show that the chain mixes slowly.
_SLOW_FACTOR, _MAX_SLOW_SWEEPS = 0.8, 2
# What a linear solve costs at least, in sweeps and in single updates. An acyclic or a small model needs no more.
_SOLVE_SWEEPS, _SOLVE_UPDATES = 4, 50_000
# How far an evaluation lowers the residual: by sweeps, by a solve, and by a solve when precision is needed.
_BY_SWEEPS, _ROUGH, _FINE = 0.1, 0.01, 1e-6
_GOING, _SOLVED, _SLOW = range(3)


class Iterate(Struct):
    """A policy and its approximate values.

    Short rows are gathered in one place and swept in place, which takes fewer sweeps. Long ones are read where they
    are, and swept from one array into another, since they average out more in one such sweep.
    """

    choices: Choices
    policy: Indices
    values: Vector
    scratch: Vector
    last_values: Vector  # at the last Bellman sweep
    bound: Vector  # each pair's value when last computed, less `offset` then; with `offset` now it is a lower bound
    offset: float
    begin: Links
    end: Links
    loss: Vector
    successor: Links
    probability: Vector
    is_packed: bool
    is_dense: bool  # every row holds every state
    rounding: float
    rounds: int  # of improvement
    idle_rounds: int
    sweeps: int
    slow_sweeps: int
    largest_gain: float  # of the last new actions
    response: float  # the mean change that a sweep makes, for an error of 1 in all values

    def __init__(self, choices: Choices) -> None:
        size, entries = choices.n_states, len(choices.successor)
        self.choices, self.bound, self.policy = choices, np.empty(len(choices.loss)), np.empty(size, np.int64)
        self.begin, self.end = np.empty((2, size), np.uint32)
        self.values, self.scratch, self.last_values, self.loss = np.zeros((4, size))
        self.is_packed = entries < 16 * len(choices.loss)
        self.is_dense = not self.is_packed and entries == size * len(choices.loss) and choices.loss.max() < np.inf
        # While a large model mixes fast its error is hardly above its residual, and surely below 1e-11.
        self.rounding = ROUNDING if entries < 100_000 else min(max(ROUNDING, 1e-11 * choices.leak), 1e-12)
        if self.is_packed:
            self.successor, self.probability = np.empty(entries, np.uint32), np.empty(entries)
        else:
            self.successor, self.probability = choices.successor, choices.probability
        _begin(self)


def modified_policy_iteration(
    choices: Choices, policy: Indices | None = None, solves: int = _MAX_ROUNDS
) -> tuple[Indices, Vector, bool]:
    """A policy as pairs, its values, and whether they ended in rounding. A state without allowed pairs has -1 and 0.

    Without a discount it needs a first `policy` that surely stops, and returns one that does.
    """
    iterate, status = Iterate(choices), _SLOW
    if policy is None:
        while (status := _by_sweeps(iterate)) == _GOING:
            pass
    else:
        _restart(iterate, policy)
    with np.errstate(all="ignore"):
        is_exact = status == _SOLVED or _by_solves(iterate, solves)
    # Once a value has overflowed, the bounds let no pair be tried.
    return iterate.policy, iterate.values, is_exact and bool(np.isfinite(iterate.offset))


def _by_solves(iterate: Iterate, rounds: int) -> bool:
    choices, policy, effort, residual = iterate.choices, iterate.policy, Effort(0), iterate.scratch
    idle_rounds, reduction, least_gain = 0, _ROUGH, np.inf
    for _ in range(rounds):
        is_exact = _residuals(iterate, residual)
        if (is_exact and idle_rounds) or idle_rounds == _MAX_IDLE_ROUNDS:
            return is_exact
        if not idle_rounds:
            system = System(Chain(choices, policy, policy < 0), effort)
        if system.factors is None or idle_rounds:
            iterate.values += system.roughly(residual, _FINE if idle_rounds else reduction)
        else:  # a correction would leave rounding of the old values' size
            iterate.values[:] = system.solve(np.where(policy < 0, 0.0, choices.loss[policy]))
        last, changes, gain = policy.copy(), _improve(iterate, False), iterate.largest_gain
        if not changes:
            idle_rounds += 1
            continue
        for _ in range(2):  # once in each direction, which saves a third of the rounds on a grid
            _improve(iterate, True)
        if choices.discount == 1 and closed_classes(choices, policy).max() >= 0:
            _restart(iterate, last)
            if reduction == _FINE or system.factors is not None:
                return False
            gain = np.inf
        # Gains that no longer shrink may be the evaluation's own errors.
        reduction = _ROUGH if gain < least_gain else max(reduction / 10, _FINE)
        idle_rounds, least_gain = 0, min(least_gain, gain)
    return False


@inline
def _adopt(iterate: Iterate, state: int, pair: int) -> None:
    choices = iterate.choices
    begin, end = choices.row_start[pair], choices.row_start[pair + 1]
    iterate.policy[state], iterate.loss[state], iterate.bound[pair] = pair, choices.loss[pair], np.inf
    if iterate.is_packed:
        at, staying = unsigned(iterate.begin[state]), 0.0
        for entry in range(unsigned(begin), unsigned(end)):
            if choices.successor[entry] == state:
                staying = choices.probability[entry]
            else:
                iterate.successor[at], iterate.probability[at] = choices.successor[entry], choices.probability[entry]
                at += unsigned(1)
        begin, end = iterate.begin[state], signed(at)
        if staying > 0:  # solve for the whole stay at once
            leaving = choices.leak + choices.discount * (1 - staying)
            iterate.loss[state] /= leaving
            for entry in range(begin, end):
                iterate.probability[entry] /= leaving
    iterate.begin[state], iterate.end[state] = begin, end


@inline
def _ahead(iterate: Iterate, state: int, values: Vector) -> float:
    """The mean of `values` after the policy's step."""
    return row_mean(iterate.successor, iterate.probability, iterate.begin[state], iterate.end[state], values)


@kernel
def _begin(iterate: Iterate) -> None:
    """Take each state's cheapest pair, and values that no policy of such pairs exceeds."""
    choices, highest, used = iterate.choices, -np.inf, 0
    for state in range(len(iterate.policy)):
        best, least, longest = -1, np.inf, 0
        for pair in range(choices.first_pair[state], choices.first_pair[state + 1]):
            loss, longest = choices.loss[pair], max(longest, choices.row_start[pair + 1] - choices.row_start[pair])
            iterate.bound[pair] = loss  # its value when all states have 0
            best, least = pair if loss < least else best, min(least, loss)
        iterate.policy[state], iterate.loss[state], iterate.begin[state], iterate.end[state] = -1, 0.0, used, used
        if best >= 0:
            _adopt(iterate, state, best)
        highest, used = max(highest, least if best >= 0 else 0.0), used + longest
    iterate.response = choices.leak / choices.discount
    if iterate.is_packed:
        errors, left = iterate.scratch, 0.0
        errors[:] = 1.0
        for state in range(len(errors)):
            errors[state] = choices.discount * _ahead(iterate, state, errors)
            left += errors[state]
        iterate.response = max(iterate.response, len(errors) / left - 1)
    for state, pair in enumerate(iterate.policy):
        begin, end = iterate.begin[state], iterate.end[state]
        if begin == end or (end - begin == 1 and iterate.successor[begin] == state):
            # It stops or stays, so its value is known, and the chain does not mix.
            iterate.values[state] = choices.loss[pair] / choices.leak if pair >= 0 else 0.0
            iterate.slow_sweeps = _MAX_SLOW_SWEEPS + 1
        else:
            iterate.values[state] = choices.loss[pair] + choices.discount * highest / choices.leak


@kernel
def _restart(iterate: Iterate, policy: Const[Indices]) -> None:
    """Take this policy, and values of 0."""
    iterate.offset = 0.0
    for pair in range(len(iterate.bound)):
        iterate.bound[pair] = iterate.choices.loss[pair]
    for state, pair in enumerate(policy):
        iterate.values[state] = iterate.last_values[state] = 0.0
        if pair >= 0:
            _adopt(iterate, state, pair)


@kernel
def _improve(iterate: Iterate, updates_all: bool) -> int:
    """One Bellman sweep in place, over the pairs whose bounds allow a gain. Returns the number of new actions.

    Unless it `updates_all`, only the states that take a new action get a new value.
    """
    choices, values, bound, first_pair = iterate.choices, iterate.values, iterate.bound, iterate.choices.first_pair
    least_change, changes, fall, largest_gain = np.inf, 0, 0.0, 0.0
    for state in range(len(values)):
        least_change = min(least_change, values[state] - iterate.last_values[state])
        iterate.last_values[state] = values[state]
    offset = iterate.offset + choices.discount * least_change - 1e-12 * (abs(iterate.offset) + abs(least_change))
    iterate.rounds += 1
    for turn in range(len(values)):
        state = unsigned(turn if iterate.rounds % 2 else len(values) - 1 - turn)
        own = best = iterate.policy[state]
        if updates_all and iterate.is_packed:
            value = iterate.loss[state] + choices.discount * _ahead(iterate, state, values)
            values[state], fall = value, min(fall, value - values[state])
        least = values[state] - ROUNDING * abs(values[state])
        threshold = least - (offset + fall)
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + unsigned(1)])):
            if bound[pair] < threshold:
                value = pair_value(choices, pair, values)
                bound[pair] = value - offset
                best, least = signed(pair) if value < least else best, min(least, value)
        if best != own:
            kept = pair_value(choices, own, values)
            if least < kept - ROUNDING * abs(kept):
                _adopt(iterate, state, best)
                bound[own], changes, largest_gain = kept - offset, changes + 1, max(largest_gain, kept - least)
                if iterate.is_packed:  # with the whole stay, so that a gain travels far along a chain that lingers
                    least = iterate.loss[state] + choices.discount * _ahead(iterate, state, values)
                values[state], fall = least, min(fall, least - values[state])
    iterate.offset, iterate.largest_gain = offset, largest_gain
    return changes


@kernel
def _residuals(iterate: Iterate, residuals: Vector) -> bool:
    """Returns whether all are rounding. The least are set to 0, so that rounding at 1e30 hides nothing at 1."""
    choices, values, is_exact = iterate.choices, iterate.values, True
    for state, pair in enumerate(iterate.policy):
        loss, value = (choices.loss[pair], pair_value(choices, pair, values)) if pair >= 0 else (0.0, 0.0)
        residual, rounding = value - values[state], ROUNDING * (abs(loss) + abs(value - loss)) + _UNDERFLOW
        residuals[state] = residual if abs(residual) > rounding / 10 else 0.0
        is_exact &= abs(residual) < rounding
    return is_exact


@inline
def _sweep(iterate: Iterate, old: Vector, new: Vector, is_backwards: bool) -> tuple[float, float, bool]:
    """new = loss + discount * P old. Returns the span and the mean of the changes, and whether all are rounding."""
    successor, probability, begin, end = iterate.successor, iterate.probability, iterate.begin, iterate.end
    loss, discount, is_dense = iterate.loss, iterate.choices.discount, iterate.is_dense
    lowest, highest, summed, is_exact = np.inf, -np.inf, 0.0, True
    rounding = iterate.rounding if _mixes_fast(iterate) else ROUNDING
    if is_dense:
        whole_row_means(probability, begin, old, new, is_backwards)
    for turn in range(len(old)):
        state = unsigned(len(old) - 1 - turn if is_backwards else turn)
        ahead = discount * (new[state] if is_dense else row_mean(successor, probability, begin[state], end[state], old))
        change = loss[state] + ahead - old[state]
        new[state] = loss[state] + ahead
        lowest, highest, summed = min(lowest, change), max(highest, change), summed + change
        is_exact &= abs(change) < rounding * (abs(loss[state]) + abs(ahead)) + _UNDERFLOW
    return highest - lowest, summed / len(old), is_exact


@inline
def _mixes_fast(iterate: Iterate) -> bool:
    return iterate.slow_sweeps <= _MAX_SLOW_SWEEPS


@inline
def _needs_solves(iterate: Iterate) -> bool:
    return not _mixes_fast(iterate) and (iterate.sweeps - _SOLVE_SWEEPS) * len(iterate.values) > _SOLVE_UPDATES


@inline
def _evaluate(iterate: Iterate, reduction: float, last_sweep: int) -> bool:
    """Sweep until the changes have shrunk by that factor. Returns whether they ended in rounding."""
    values, before, is_exact, first_sweep = iterate.values, np.inf, False, iterate.sweeps
    wanted, new = reduction * iterate.largest_gain, values if iterate.is_packed else iterate.scratch
    while not (is_exact or before < wanted or iterate.sweeps == last_sweep or _needs_solves(iterate)):
        is_backwards = (iterate.sweeps - first_sweep) % 2 == 1 and not (_mixes_fast(iterate) and iterate.is_packed)
        span, mean, is_exact = _sweep(iterate, values, new, is_backwards)
        if iterate.sweeps == 0:
            wanted = reduction * span
        iterate.sweeps, iterate.slow_sweeps = iterate.sweeps + 1, iterate.slow_sweeps + (span > _SLOW_FACTOR * before)
        # An error that all states share would shrink by the discount alone. In a chain that mixes fast, the mean
        # change shows it, so it is taken out now.
        if _mixes_fast(iterate) and iterate.rounding > ROUNDING:
            is_exact &= abs(mean) <= iterate.response * iterate.rounding / 2 * abs(values[0])
        shift, before = mean / iterate.response if _mixes_fast(iterate) and not is_exact else 0.0, span
        if shift != 0 or not iterate.is_packed:
            for state in range(len(values)):
                values[state] = new[state] + shift
    return is_exact


@kernel
def _by_sweeps(iterate: Iterate) -> int:
    entries, first_round, first_sweep = len(iterate.choices.successor), iterate.rounds, iterate.sweeps
    in_a_sweep = 1 + entries * len(iterate.values) // len(iterate.bound)
    while (iterate.rounds - first_round) * entries + (iterate.sweeps - first_sweep) * in_a_sweep < WORK_IN_A_CALL:
        last_sweep = iterate.sweeps + min(_MAX_SWEEPS_IN_A_ROUND, 10 + WORK_IN_A_CALL // in_a_sweep)
        is_exact = _evaluate(iterate, 0.0 if iterate.idle_rounds else _BY_SWEEPS, last_sweep)
        iterate.idle_rounds = 0 if _improve(iterate, False) else iterate.idle_rounds + 1
        if is_exact and iterate.idle_rounds:
            return _SOLVED
        if iterate.idle_rounds == _MAX_IDLE_ROUNDS or iterate.rounds == _MAX_ROUNDS or _needs_solves(iterate):
            return _SLOW
    return _GOING
