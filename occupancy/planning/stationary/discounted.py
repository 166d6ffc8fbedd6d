"""Discounted policy iteration whose linear systems are solved by sweeps, while those converge fast.

A policy is evaluated only roughly until it stops changing, and then down to rounding. The answer stands if no
action then has an advantage beyond rounding at its own state. Otherwise direct solves take over from that policy.
"""

import numpy as np

from occupancy.jit import Indices, Links, Struct, Vector, inline, kernel
from occupancy.mdp.inputs import Rows
from occupancy.planning.stationary.choices import Choices
from occupancy.planning.stationary.pair_values import pair_value, row_mean, signed, unsigned, whole_row_means
from occupancy.planning.stationary.total_loss import iterate_policies, require_exact

_ROUNDING = 1e-14  # of a state's own terms; the values' error is at most this over 1 - discount
_LEAST_LEAK = 0.999e-3
_SWEEPS_IN_A_ROUND = 100
_SHIFTS_TRIED = 2  # after more failures, the chain is taken not to mix
_WORK_IN_A_CALL = 30_000_000
GOING, SOLVED, SLOW = range(3)


class Sweeps(Struct):
    """A policy and its approximate values.

    Short rows are gathered in one place and swept in place, which takes fewer sweeps. Long ones are read where they
    are, and swept from one array into another, since they average out more in one such sweep.
    """

    choices: Choices
    policy: Indices
    values: Vector
    spare: Vector
    seen: Vector  # the values in the last Bellman sweep
    floor: Vector  # each pair's value when last computed, less `sunk` then; with `sunk` now it is a lower bound
    sunk: float
    begin: Links
    end: Links
    loss: Vector
    successor: Links
    probability: Vector
    is_packed: bool
    is_dense: bool  # every row holds every state
    rounding: float
    rounds: int
    idle_rounds: int  # in which the policy stood still
    size: float  # of the largest change that the last new actions made
    response: float  # the mean change that a sweep makes, for an error of 1 in all values
    failed_shifts: int

    def __init__(self, choices: Choices) -> None:
        size, entries = choices.n_states, len(choices.successor)
        self.choices, self.floor, self.policy = choices, np.empty(len(choices.loss)), np.empty(size, np.int64)
        self.begin, self.end = np.empty((2, size), np.uint32)
        self.values, self.spare, self.seen, self.loss = np.zeros((4, size))
        self.is_packed = entries < 16 * len(choices.loss)
        self.is_dense = not self.is_packed and entries == size * len(choices.loss) and choices.loss.max() < np.inf
        # While a large model mixes fast its error is hardly above its residual, and surely below 1e-11.
        self.rounding = _ROUNDING if entries < 100_000 else min(max(_ROUNDING, 1e-11 * choices.leak), 1e-12)
        if self.is_packed:
            self.successor, self.probability = np.empty(entries, np.uint32), np.empty(entries)
        else:
            self.successor, self.probability = choices.successor, choices.probability


def least_discounted(choices: Choices) -> tuple[Indices, Vector]:
    """The best policy as pairs, and its values. A state without allowed pairs has -1 and 0."""
    sweeps = Sweeps(choices)
    while (status := _advance(sweeps)) == GOING:
        pass
    if status == SOLVED and choices.leak >= _LEAST_LEAK:
        return sweeps.policy, sweeps.values
    evaluation, _ = iterate_policies(choices, sweeps.policy)
    require_exact(evaluation)
    return evaluation.policy, evaluation.values[0]


def guess_for_the_long_run(choices: Choices) -> Indices | None:
    """A policy that is best with hardly any discount, if the model mixes so fast that a few sweeps find it."""
    rows = Rows(choices.row_start, choices.successor, choices.probability)
    sweeps = Sweeps(Choices(choices.first_pair, rows, choices.loss, 0.9999))
    while _advance(sweeps) == GOING and sweeps.failed_shifts <= _SHIFTS_TRIED and not sweeps.idle_rounds:
        pass
    return sweeps.policy if sweeps.failed_shifts <= _SHIFTS_TRIED else None


@inline
def _adopt(sweeps: Sweeps, state: int, pair: int) -> None:
    choices = sweeps.choices
    begin, end = choices.row_start[pair], choices.row_start[pair + 1]
    sweeps.policy[state], sweeps.loss[state], sweeps.floor[pair] = pair, choices.loss[pair], np.inf
    if sweeps.is_packed:
        at, staying = unsigned(sweeps.begin[state]), 0.0
        for entry in range(unsigned(begin), unsigned(end)):
            if choices.successor[entry] == state:
                staying = choices.probability[entry]
            else:
                sweeps.successor[at], sweeps.probability[at] = choices.successor[entry], choices.probability[entry]
                at += unsigned(1)
        begin, end = sweeps.begin[state], signed(at)
        if staying > 0:  # solve for the whole stay at once
            leaving = choices.leak + choices.discount * (1 - staying)
            sweeps.loss[state] /= leaving
            for entry in range(begin, end):
                sweeps.probability[entry] /= leaving
    sweeps.begin[state], sweeps.end[state] = begin, end


@inline
def _begin(sweeps: Sweeps) -> None:
    """Take each state's cheapest pair, and values that no policy of such pairs exceeds."""
    choices, highest, used = sweeps.choices, -np.inf, 0
    for state in range(len(sweeps.policy)):
        best, least, longest = -1, np.inf, 0
        for pair in range(choices.first_pair[state], choices.first_pair[state + 1]):
            loss, longest = choices.loss[pair], max(longest, choices.row_start[pair + 1] - choices.row_start[pair])
            sweeps.floor[pair] = loss  # its value when all states have 0
            best, least = pair if loss < least else best, min(least, loss)
        sweeps.policy[state], sweeps.loss[state], sweeps.begin[state], sweeps.end[state] = -1, 0.0, used, used
        if best >= 0:
            _adopt(sweeps, state, best)
        highest, used = max(highest, least if best >= 0 else 0.0), used + longest
    sweeps.response = choices.leak / choices.discount
    if sweeps.is_packed:
        errors, left = sweeps.spare, 0.0
        errors[:] = 1.0
        for state in range(len(errors)):
            begin, end = sweeps.begin[state], sweeps.end[state]
            errors[state] = choices.discount * row_mean(sweeps.successor, sweeps.probability, begin, end, errors)
            left += errors[state]
        sweeps.response = max(sweeps.response, len(errors) / left - 1)
    for state, pair in enumerate(sweeps.policy):
        begin, end = sweeps.begin[state], sweeps.end[state]
        if begin == end or (end - begin == 1 and sweeps.successor[begin] == state):
            # It stops or stays, so its value is known, and the chain does not mix.
            sweeps.values[state] = choices.loss[pair] / choices.leak if pair >= 0 else 0.0
            sweeps.failed_shifts = _SHIFTS_TRIED + 1
        else:
            sweeps.values[state] = choices.loss[pair] + choices.discount * highest / choices.leak


@inline
def _improve(sweeps: Sweeps) -> int:
    """One Bellman sweep in place, over the pairs that may have caught up. Returns the number of changes."""
    choices, values, floor, first_pair = sweeps.choices, sweeps.values, sweeps.floor, sweeps.choices.first_pair
    least_change, changes, fall, size = np.inf, 0, 0.0, 0.0
    for state in range(len(values)):
        least_change, sweeps.seen[state] = min(least_change, values[state] - sweeps.seen[state]), values[state]
    sunk = sweeps.sunk + choices.discount * least_change - 1e-12 * (abs(sweeps.sunk) + abs(least_change))
    for turn in range(len(values)):
        state = unsigned(turn if sweeps.rounds % 2 else len(values) - 1 - turn)
        own = best = sweeps.policy[state]
        least = values[state] - _ROUNDING * abs(values[state])
        bar = least - (sunk + fall)
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + unsigned(1)])):
            if floor[pair] < bar:
                value = pair_value(choices, pair, values)
                floor[pair] = value - sunk
                best, least = signed(pair) if value < least else best, min(least, value)
        if best != own:
            kept = pair_value(choices, own, values)
            if least < kept - _ROUNDING * abs(kept):
                _adopt(sweeps, state, best)
                floor[own] = kept - sunk
                changes, size = changes + 1, max(size, kept - least)
                values[state], fall = least, min(fall, least - values[state])
    sweeps.sunk, sweeps.size = sunk, size
    return changes


@inline
def _sweep(sweeps: Sweeps, old: Vector, new: Vector, is_backwards: bool) -> tuple[float, float, float, bool]:
    """new = loss + discount * P old. Returns the least, the greatest and the mean change, and if all are rounding."""
    successor, probability, begin, end, loss = (
        sweeps.successor,
        sweeps.probability,
        sweeps.begin,
        sweeps.end,
        sweeps.loss,
    )
    discount, lowest, highest, summed, is_exact = sweeps.choices.discount, np.inf, -np.inf, 0.0, True
    rounding, is_dense = sweeps.rounding if sweeps.failed_shifts <= _SHIFTS_TRIED else _ROUNDING, sweeps.is_dense
    if is_dense:
        whole_row_means(probability, begin, old, new, is_backwards)
    for turn in range(len(old)):
        state = unsigned(len(old) - 1 - turn if is_backwards else turn)
        ahead = discount * (new[state] if is_dense else row_mean(successor, probability, begin[state], end[state], old))
        change = loss[state] + ahead - old[state]
        new[state] = loss[state] + ahead
        lowest, highest, summed = min(lowest, change), max(highest, change), summed + change
        is_exact &= abs(change) < rounding * (abs(loss[state]) + abs(ahead)) + 1e-290
    return lowest, highest, summed / len(old), is_exact


@inline
def _evaluate(sweeps: Sweeps, reduction: float) -> tuple[int, bool]:
    """Sweep until the changes have shrunk by that factor. Returns the sweeps, and if they ended in rounding."""
    values, before, shift, is_bold = sweeps.values, np.inf, 0.0, False
    wanted, new = reduction * sweeps.size, values if sweeps.is_packed else sweeps.spare
    for count in range(1, _SWEEPS_IN_A_ROUND + 1):
        lowest, highest, mean, is_exact = _sweep(
            sweeps, values, new, count % 2 == 0 and (sweeps.failed_shifts > _SHIFTS_TRIED or not sweeps.is_packed)
        )
        size = highest - lowest
        sweeps.failed_shifts += size > before if is_bold else size > 0.9 * before
        # An error that all states share would shrink by the discount alone, so take it out now: all that the mean
        # change shows of it while the chain seems to mix fast, and otherwise what every state shows.
        is_bold = sweeps.failed_shifts <= _SHIFTS_TRIED
        if is_bold and sweeps.rounding > _ROUNDING:
            is_exact &= abs(mean) <= sweeps.response * sweeps.rounding / 2 * abs(values[0])
        shift = 0.0 if is_exact else (mean if is_bold else min(max(0.0, lowest), highest)) / sweeps.response
        if shift != 0 or not sweeps.is_packed:
            for state in range(len(values)):
                values[state] = new[state] + shift
        if sweeps.rounds == 0 and count == 1:
            wanted = reduction * size
        if is_exact or size < wanted:
            break
        before = size
    return count, is_exact


@kernel
def _advance(sweeps: Sweeps) -> int:
    choices, work = sweeps.choices, 0
    if sweeps.rounds == 0:
        _begin(sweeps)
    while work < _WORK_IN_A_CALL:
        count, is_exact = _evaluate(sweeps, 0.0 if sweeps.idle_rounds else 0.1)
        sweeps.rounds += 1
        sweeps.idle_rounds = 0 if _improve(sweeps) else sweeps.idle_rounds + 1
        if is_exact and sweeps.idle_rounds:
            return SOLVED
        if sweeps.idle_rounds == 4 or sweeps.rounds == 1000:
            return SLOW
        work += len(choices.successor) + count * (len(choices.successor) * len(sweeps.policy) // len(choices.loss))
    return GOING
