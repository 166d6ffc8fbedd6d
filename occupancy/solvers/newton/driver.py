"""The Newton solver's control flow. All its state is in the struct, so it can pause for Ctrl-C."""

import numpy as np

from occupancy.jit import inline, kernel, virtual
from occupancy.solvers.newton.anchor import anchor, take_levels
from occupancy.solvers.newton.polish import is_exact, measure, note_solve, polish_step, wants_new_factor
from occupancy.solvers.newton.rescue import solve_generally
from occupancy.solvers.newton.search import Searching
from occupancy.solvers.newton.state import POLISH, SEARCH, refactorise
from occupancy.solvers.newton.sweeps import sweep_back, sweep_forward
from occupancy.status import FAILED, READY

# x inherits k times the slack's relative error. This bound on their product keeps that under 1e-11.
_MOST_ROUNDING = 5e4
_PATIENCE = 150  # iterations
_RESTARTS, _GROWTH = 3, 8.0
_STALLED = 3  # one more phase
_POLISH_RANGE = 1.2
_SWEEP_RANGE = 8.0


@inline
def _needs_anchor(newton: Searching) -> bool:
    return not 0 < newton.rounding * newton.most_elastic < _MOST_ROUNDING


@inline
def _enter(newton: Searching, phase: int) -> None:
    newton.phase, newton.residual = phase, np.inf


@inline
def _stall(newton: Searching) -> None:
    """Search again, with exact linear solves: from other masses, then from a sliver of the loss that grows in stages.

    In the end the general solver takes over.
    """
    newton.stalls, newton.rounding, newton.is_local = newton.stalls + 1, np.inf, False
    newton.last_stall, newton.stage = newton.iterations, 1.0
    newton.level[:] = 1.0 if newton.stalls == 1 else np.nan
    if 1 < newton.stalls <= _RESTARTS:
        for loss in newton.loss.flat:
            newton.stage = min(newton.stage, 1 / (abs(loss) * newton.rate * newton.most_elastic))
    _enter(newton, _STALLED if newton.stalls > _RESTARTS else SEARCH)


@inline
def _grow_loss(newton: Searching) -> None:
    """Scaling the slack with the loss keeps the policy."""
    stage = min(1.0, newton.stage * _GROWTH ** (1 / (newton.stalls - 1)))
    take_levels(newton, newton.slack)
    for slot in range(len(newton.level)):
        newton.level[slot] *= stage / newton.stage
    newton.stage, newton.rounding, newton.residual, newton.last_stall = stage, np.inf, np.inf, newton.iterations


@inline
def _count_iteration(newton: Searching) -> bool:
    if newton.iterations >= newton.max_iterations:
        newton.phase = FAILED
        return False
    newton.iterations += 1
    newton.total_iterations += 1
    is_patient = newton.iterations < newton.last_stall + _PATIENCE
    if not is_patient:
        _stall(newton)
    return is_patient


@inline
def _search(newton: Searching) -> None:
    if newton.residual == np.inf:
        newton.follow_policy()
        if not newton.merit < np.inf:
            _stall(newton)
    elif newton.residual > newton.handover:
        if _count_iteration(newton):
            if not newton.search_step():
                _stall(newton)
            newton.factor_steps = 2  # a polishing step with this factor is no longer a true Newton step
    elif newton.stage < 1:
        _grow_loss(newton)
    else:
        newton.handover /= 8  # should polishing fail, the search goes further next time
        if newton.is_dense and newton.iterations and not newton.factor_is_usable:
            refactorise(newton)
            newton.factor_steps = 2
        newton.is_sweeping = newton.is_dense and newton.factor_is_usable
        _enter(newton, POLISH)


@inline
def _is_above_trickle(newton: Searching) -> bool:
    if newton.least_mass > 0:
        for slot in range(len(newton.source)):
            if newton.source[slot] > 0 and newton.inflow[slot] < newton.least_mass:
                return False
    return True


@inline
def _finish(newton: Searching) -> None:
    newton.phase = READY if _is_above_trickle(newton) else FAILED
    note_solve(newton)


@inline
def _take_back_step(newton: Searching) -> None:
    take_levels(newton, newton.previous)
    newton.rounding = np.inf
    _enter(newton, SEARCH)


@inline
def _sweep(newton: Searching) -> None:
    residual = sweep_forward(newton)
    if is_exact(newton, residual):
        _finish(newton)
    elif not residual < _SWEEP_RANGE:
        _enter(newton, SEARCH)
    elif not wants_new_factor(newton, residual):
        if _count_iteration(newton) and not sweep_back(newton, residual):
            _take_back_step(newton)
    else:
        # Where a fresh factor would not help the sweeps, plain Newton steps finish the solve.
        newton.is_sweeping = newton.factor_is_usable = newton.factor_age > 0
        if newton.is_sweeping:
            refactorise(newton)
        _enter(newton, POLISH)


@inline
def _polish(newton: Searching) -> None:
    residual = measure(newton)
    if is_exact(newton, residual):
        _finish(newton)
    elif not residual < _POLISH_RANGE or (residual > max(newton.residual, 1e-3) and newton.factor_steps == 1):
        _enter(newton, SEARCH)
    elif _count_iteration(newton) and not polish_step(newton, residual):
        _take_back_step(newton)


class Newton(Searching):
    """The solver."""

    @virtual
    def rescue(self) -> bool:
        """See `solve_generally`."""
        return solve_generally(self)

    @virtual
    @kernel
    def advance(self) -> int:
        """Iterate until the solve ends or the budget is spent, and return the phase."""
        for _ in range(self.budget):
            if self.phase < SEARCH:
                break
            if self.phase == _STALLED:
                self.phase, self.factor_is_usable = READY if self.rescue() else FAILED, False
                break
            if self.residual == np.inf and _needs_anchor(self):
                if self.rounding < np.inf:
                    take_levels(self, self.slack)
                anchor(self)
            if self.phase == SEARCH:
                _search(self)
            elif self.is_sweeping:
                _sweep(self)
            else:
                _polish(self)
        return self.phase
