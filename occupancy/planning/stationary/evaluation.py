"""A policy's values in twice the working precision, with bounds on their errors, and the step to a better policy.

An action replaces another only if it is better by more than those bounds. Ties therefore never close a loop that
earns nothing, and no tolerance depends on the largest loss in the model.
"""

import numpy as np

from occupancy.errors import SolverError
from occupancy.jit import Const, Flags, Indices, Struct, Table, Vector, inline, kernel
from occupancy.jit.exact import exact_fma, two_sum
from occupancy.planning.stationary.choices import LEAST_LEAK, Chain, Choices
from occupancy.planning.stationary.systems import Effort, System

_MAX_REFINEMENTS = 3
_INPUT_ROUNDING = 1e-15  # actions that differ by less, beside their own terms, are tied
_LEAK_ROUNDING = 10 * LEAST_LEAK  # or else to wait for the leak would count as a way to stop


class Evaluation(Struct):
    """V = loss + discount * P V under `policy`, with V given by `boundary` where the policy is -1.

    With `root_of`, it is the long run: V = loss - gain + P V, with V = 0 at each state's root, which is recurrent.
    The rows of `values` and `gains` are a float, the rest that it could not hold, and a bound on the error.
    """

    choices: Choices
    policy: Indices
    values: Table
    gains: Table
    advantage: Vector  # of each pair over the policy, and worse by what rounding of the input could explain
    advantage_error: Vector  # a bound

    def __init__(
        self,
        choices: Choices,
        policy: Indices,
        effort: Effort,
        boundary: Vector | None = None,
        root_of: Indices | None = None,
    ) -> None:
        self.choices, self.policy, self.root_of = choices, policy, root_of
        self.values, self.gains = np.zeros((2, 3, len(policy)))
        self.advantage, self.advantage_error = np.empty((2, len(choices.loss)))
        self.stops, self.rounds = policy < 0, 0
        if boundary is not None:
            self.values[0] = np.where(self.stops, boundary, 0.0)
        if root_of is not None:
            self.stops = self.stops | (root_of == np.arange(len(policy)))
        self.system = System(Chain(choices, policy, self.stops), effort)
        if root_of is not None:
            steps = np.where(self.stops, 0.0, 1.0)
            self.times = self.system.times * steps
            self.time_error = self.system.error(steps, self.times)
            self.return_times = (1 + self.after_step(self.times))[root_of]

    def after_step(self, values: Vector) -> Vector:
        """The mean of `values` at the state that follows each."""
        _after_step(self.choices, self.policy, values, means := np.zeros(len(values)))
        return means

    def average(self, right: Vector, sums: Vector | None = None) -> Vector:
        """The long-run mean of `right` in each state's class. `sums` are its totals until the root."""
        sums = self.system.solve(right * ~self.stops) if sums is None else sums
        return (right + self.after_step(sums))[self.root_of] / self.return_times

    def refine(self) -> None:
        """Solve for what the values still lack. The first call finds them."""
        residual, sizes = np.zeros((2, len(self.policy)))
        _residuals(self, residual, sizes)
        sizes = np.abs(residual) + 1e-18 * sizes  # the residual's own rounding, as if it were the solver's
        with np.errstate(over="ignore", invalid="ignore"):
            step = self.system.solve(residual * ~self.stops)
            error = self.system.error(sizes * ~self.stops, step)
            if self.root_of is not None:
                gain = self.average(residual, step)
                error += np.abs(gain) * self.time_error
                gain_error = self.average(1e-14 * sizes, error) + 1e-15 * np.abs(gain)
                step, error = step - gain * self.times, error + gain_error * self.times
                _accept(self.gains, gain, gain_error, self.rounds == 0)
        if not self.rounds and not np.isfinite(error).all():
            raise SolverError("a policy's values are too large for a float; scale the losses down")
        _accept(self.values, step, error, self.rounds == 0)
        self.rounds += 1

    def better_policy(self) -> Indices | None:
        """A policy that is surely better, or None. By then the values are as exact as they can be made."""
        if not self.rounds:
            self.refine()
        while True:
            _compare(self)
            margins = self.advantage + self.advantage_error
            if margins.min() < 0:
                policy, saved = self.policy.copy(), np.zeros(len(self.policy))
                for sweep in range(self._sweeps()):
                    _look_ahead(self.choices, margins, policy, saved, sweep % 2 == 0)
                return policy
            is_exact = self.rounds > 1 and (self.values[2] <= 1e-14 * np.abs(self.values[0])).all()
            if self.rounds > _MAX_REFINEMENTS or (is_exact and not self.possible_savings().any()):
                return None
            self.refine()

    def possible_savings(self) -> Vector:
        """For each state, the most that another action could still save in one step, for all that we know."""
        return np.maximum(np.maximum.reduceat(self.advantage_error - self.advantage, self.choices.first_pair[:-1]), 0.0)

    def _sweeps(self) -> int:
        """About as many as cost what the solve did."""
        work = getattr(self.system.factors, "work", 100 * len(self.system.chain.successor))
        return int(np.clip(work // (len(self.choices.successor) + 1), 6, 200))


@inline
def _advantage(evaluation: Evaluation, state: int, pair: int) -> tuple[float, float, float]:
    """loss - gain + discount * E[V] - V; the size of its terms; and the error that it inherits from V and the gain.

    It is summed from the differences of V, so a large part that the states have in common drops out.
    """
    choices, high, low, errors = evaluation.choices, evaluation.values[0], evaluation.values[1], evaluation.values[2]
    total = rest = size = error = 0.0
    for entry in range(choices.row_start[pair], choices.row_start[pair + 1]):
        successor, probability = choices.successor[entry], choices.probability[entry]
        if successor != state:
            gap, gap_rest = two_sum(high[successor], -high[state])
            term = probability * gap
            total, lost = two_sum(total, term)
            rest += lost + exact_fma(probability, gap, -term) + probability * (gap_rest + (low[successor] - low[state]))
            size += abs(term)
            error += probability * (errors[successor] + errors[state])
    discount, leak, gains = choices.discount, choices.leak, evaluation.gains
    moved, leaked = discount * total, leak * high[state]
    rest = discount * rest + exact_fma(discount, total, -moved) - exact_fma(leak, high[state], -leaked)
    rest -= leak * low[state] + gains[1, state]
    total = moved
    for term in (-leaked, -gains[0, state], choices.loss[pair]):
        total, lost = two_sum(total, term)
        rest += lost
        size += abs(term)
    return total + rest, size, error + leak * errors[state] + gains[2, state]


@kernel
def _residuals(evaluation: Evaluation, residuals: Vector, sizes: Vector) -> None:
    for state, pair in enumerate(evaluation.policy):
        if pair >= 0:
            residuals[state], sizes[state], _ = _advantage(evaluation, state, pair)


@kernel
def _compare(evaluation: Evaluation) -> None:
    choices = evaluation.choices
    for state, own in enumerate(evaluation.policy):
        for pair in range(choices.first_pair[state], choices.first_pair[state + 1]):
            advantage, error = 0.0 if pair == own else np.inf, 0.0
            if own >= 0 and pair != own and choices.loss[pair] < np.inf:
                advantage, size, error = _advantage(evaluation, state, pair)
                advantage += _INPUT_ROUNDING * size + _LEAK_ROUNDING * abs(evaluation.values[0, state]) + 1e-290
            evaluation.advantage[pair], evaluation.advantage_error[pair] = advantage, error


@kernel
def _accept(estimate: Table, step: Vector, error: Vector, is_first: bool) -> None:
    for state in range(len(step)):
        if is_first or error[state] < estimate[2, state]:
            total, lost = two_sum(estimate[0, state], step[state])
            estimate[0, state], estimate[1, state] = two_sum(total, lost + estimate[1, state])
            estimate[2, state] = error[state] + 1e-31 * abs(total)


@kernel
def _look_ahead(choices: Choices, margins: Vector, policy: Indices, saved: Vector, is_backwards: bool) -> None:
    """A Bellman sweep on the advantages. Several let one round carry a saving far, and not just one state on."""
    for turn in range(len(policy)):
        state = len(policy) - 1 - turn if is_backwards else turn
        for pair in range(choices.first_pair[state], choices.first_pair[state + 1]):
            if margins[pair] < np.inf:
                ahead = 0.0
                for entry in range(choices.row_start[pair], choices.row_start[pair + 1]):
                    ahead += choices.probability[entry] * saved[choices.successor[entry]]
                value = margins[pair] + choices.discount * ahead
                if value + 1e-12 * (abs(margins[pair]) - ahead) < saved[state]:
                    saved[state], policy[state] = value, pair


@kernel
def _after_step(choices: Choices, policy: Const[Indices], values: Const[Vector], means: Vector) -> None:
    for state, pair in enumerate(policy):
        if pair >= 0:
            for entry in range(choices.row_start[pair], choices.row_start[pair + 1]):
                means[state] += choices.probability[entry] * values[choices.successor[entry]]


def require_resolved(unresolved: Flags) -> None:
    """Refuse to give an answer that rounding may have decided."""
    if unresolved.any():
        raise SolverError("the model mixes too slowly for floats to tell its policies apart")
