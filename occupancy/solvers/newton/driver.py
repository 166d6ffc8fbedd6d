"""The Newton solver's control flow. All its state is in the struct, so it can pause for Ctrl-C."""

import numpy as np

from occupancy.jit import inline
from occupancy.solvers import settings
from occupancy.solvers.engine import CONVERGED, MASS_TOO_SMALL, OUT_OF_ITERATIONS, STALLED
from occupancy.solvers.newton.anchor import anchor, take_levels
from occupancy.solvers.newton.polish import is_exact, measure, note_solve, polish_step, wants_new_factor
from occupancy.solvers.newton.search import Searching
from occupancy.solvers.newton.state import POLISH, SEARCH, refactorise
from occupancy.solvers.newton.sweeps import sweep_back, sweep_forward
from occupancy.status import FAILED, PAUSED, READY


@inline
def _needs_anchor(newton: Searching) -> bool:
    return not 0 < newton.rounding * newton.most_elastic < settings.DUAL_ROUNDING


@inline
def _enter(newton: Searching, phase: int) -> None:
    newton.phase, newton.residual = phase, np.inf


@inline
def _end(newton: Searching, outcome: int) -> None:
    newton.phase, newton.outcome = READY if outcome == CONVERGED else FAILED, outcome


@inline
def _count_iteration(newton: Searching, residual: float) -> bool:
    newton.error = residual
    if newton.iterations >= min(newton.max_iterations, settings.DUAL_PATIENCE):
        _end(newton, OUT_OF_ITERATIONS)
        return False
    newton.iterations += 1
    return True


@inline
def _search(newton: Searching) -> None:
    if newton.residual == np.inf:
        newton.follow_policy()
        if not newton.merit < np.inf:
            _end(newton, STALLED)
    elif newton.residual > newton.handover:
        if _count_iteration(newton, newton.residual):
            if not newton.search_step():
                _end(newton, STALLED)
            newton.factor_steps = 2  # a polishing step with this factor is no longer a true Newton step
    else:
        newton.handover /= settings.HANDOVER_FALL  # should polishing fail, the search goes further next time
        if newton.is_dense and newton.iterations and not newton.factor_is_usable:
            refactorise(newton)
            newton.factor_steps = 2
        newton.is_sweeping = newton.is_dense and newton.factor_is_usable
        _enter(newton, POLISH)


@inline
def _is_above_source(newton: Searching) -> bool:
    if newton.least_mass > 0:
        for slot in range(len(newton.source)):
            if newton.source[slot] > 0 and newton.inflow[slot] < newton.least_mass:
                return False
    return True


@inline
def _finish(newton: Searching, residual: float) -> None:
    newton.error = residual
    _end(newton, CONVERGED if _is_above_source(newton) else MASS_TOO_SMALL)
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
        _finish(newton, residual)
    elif not residual < settings.SWEEP_RANGE:
        _enter(newton, SEARCH)
    elif not wants_new_factor(newton, residual):
        if _count_iteration(newton, residual) and not sweep_back(newton, residual):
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
        _finish(newton, residual)
    elif not residual < settings.POLISH_RANGE:
        _enter(newton, SEARCH)
    elif _count_iteration(newton, residual) and not polish_step(newton, residual):
        _take_back_step(newton)


@inline
def iterate(newton: Searching) -> int:
    """Returns READY, FAILED or PAUSED."""
    pause_at = newton.iterations + (1 if newton.is_verbose else newton.pause_after)
    while newton.phase >= SEARCH:
        if newton.iterations >= pause_at:
            return PAUSED
        if newton.residual == np.inf and _needs_anchor(newton):
            if newton.rounding < np.inf:
                take_levels(newton, newton.slack)
            anchor(newton)
        if newton.phase == SEARCH:
            _search(newton)
        elif newton.is_sweeping:
            _sweep(newton)
        else:
            _polish(newton)
    return newton.phase
