"""The general solver's iteration: Newton's step, a line search, and the test for exactness."""

import math

import numpy as np

from occupancy.jit import inline, kernel
from occupancy.jit.wide import excess, plus, put, wide_at
from occupancy.solvers.general.classes import plan_shares, take_shares
from occupancy.solvers.general.masses import follow_cycles, follow_layers
from occupancy.solvers.general.network import LOG_UNIT, Network, entries_of, pairs_of, set_policy, visible_mismatch
from occupancy.solvers.general.response import respond
from occupancy.solvers.general.stages import PATIENCE, finish_stage, retreat
from occupancy.solvers.general.state import Driver, copy_point
from occupancy.solvers.general.step import factorise, find_step
from occupancy.solvers.leader_core import TOLERANCE
from occupancy.solvers.pieces import is_scale_free
from occupancy.status import FAILED, PAUSED, READY

_STAGE_TOLERANCE = 0.05


@kernel
def _follow(driver: Driver) -> None:
    if driver.network.is_layered:
        follow_layers(driver.rows, True)
        return
    driver.mass_tolerance = min(max(1e-3 * driver.residual**2, 1e-13), 1e-3)
    for _ in range(2):
        follow_cycles(driver.step.hessian, driver.step.nodes, driver.mass_tolerance)
        if not (driver.step.hessian.has_given_up and driver.eliminate_instead()):
            break


@kernel
def _start_cold(driver: Driver) -> None:
    """From the uniform policy's masses, with a common part of the losses already in the values."""
    network, least = driver.network, np.inf
    network.value[:] = network.gain[:] = 0.0
    network.log_mass[:] = network.log_policy[:] = 0.0
    network.follows[:], network.log_scale[:] = -1, -math.log(len(network.log_scale))
    for state in range(len(network.live)):
        count = 0
        for pair in pairs_of(network, state):
            count += network.used[pair]
            least = min(least, network.loss.flat[pair]) if network.used[pair] else least
        for pair in pairs_of(network, state):
            set_policy(network, pair, 1 / count if network.used[pair] else 0.0)
    if network.is_layered:
        driver.rows.centre()
        follow_layers(driver.rows, False)
    else:
        _follow(driver)
    _assume_true_masses(network)
    if network.is_long_run:
        network.gain[:, 0] = least
    for state in range(len(network.live) if network.discount < 1 else 0):
        network.value[state, 0] = least / (1 - network.discount)
    driver.is_cold = False


@inline
def _assume_true_masses(network: Network) -> None:
    for state in range(len(network.live)):
        network.log_mass[state] += network.mismatch[state]
        network.mismatch[state] = 0.0


@kernel
def _evaluate(driver: Driver, keeps_units: bool) -> None:
    """Go back for the values and the policy, and forward for the true masses. The merit is inf if that fails."""
    network, worked, driver.merit = driver.network, True, np.inf
    # While Newton's steps are long and go well, the response need not be better than they are.
    is_going_well = driver.attempt_iterations < 6 and not (driver.short_steps or is_scale_free(driver.pieces))
    rough = min(driver.size**2 / 30, 1e-3) if is_going_well else 0.0
    driver.response.tolerance = max(rough, driver.response.finest)
    for _ in range(3):
        for layer in range(len(network.offsets) - 2, -1, -1):
            worked = worked and driver.rows.expect(layer)
            for state in range(network.offsets[layer], network.offsets[layer + 1]):
                worked = worked and (not network.live[state] or respond(driver.response, state))
        if not worked:
            return
        network.has_new_followers = False
        _follow(driver)
        if not network.has_new_followers:
            break
    if is_scale_free(driver.pieces):
        _assume_true_masses(network)
    _measure(driver, keeps_units)


@kernel
def _measure(driver: Driver, keeps_units: bool) -> None:
    network, merit, residual = driver.network, 0.0, 0.0
    for state in range(len(network.live)):
        if network.live[state]:
            driver.unit[state] = driver.unit[state] if keeps_units else network.temperature[state]
            mismatch, residue = visible_mismatch(network, state), network.residue[state] / driver.unit[state]
            merit += mismatch * mismatch + residue * residue
            residual = max(residual, abs(mismatch), abs(residue))
    driver.merit, driver.residual = merit if merit < np.inf else np.inf, residual


@inline
def renew_factor(driver: Driver, drift: float) -> None:
    """Factorise, unless the last factor has the same nodes and has drifted by no more than this."""
    is_stale = not driver.factor_drift <= drift
    for state in range(len(driver.factored_node)):
        is_stale |= driver.factored_node[state] != driver.network.node[state]
        driver.factored_node[state] = driver.network.node[state]
    if is_stale:
        factorise(driver.step)
        driver.factor_drift = 0.0
        driver.factorisations += 1


@kernel
def _find_direction(driver: Driver) -> float:
    network, step = driver.network, driver.step
    share = 0.1 if driver.residual > 1e-2 or driver.residual < 1e-9 else 1e-2  # the first and last steps can be rough
    step.reduction = share * (1 - network.discount if network.discount < 1 else 1e-3)
    for _ in range(2):
        step.hessian.has_given_up, step.hessian.is_rough = False, driver.residual > 1
        # A factor from the other side of a kink gives short steps that gain little, and look like rounding.
        is_suspect = driver.idle_steps > 0 or (driver.short_steps > 0 and driver.size <= 1e-7)
        renew_factor(driver, 0.0 if is_suspect else 1e-3 if driver.size > 1e-7 else 1e-2)
        for state in range(len(network.live)):
            for pair in pairs_of(network, state):
                step.cause[pair] = network.push[pair] + network.residue[state] - network.shift[state]
        size = find_step(step, 1.0)
        if not (step.hessian.has_given_up and driver.eliminate_instead()):
            break
        driver.factor_drift = np.inf
    for state in range(len(network.live)):
        driver.mass_step[state], driver.value_step[state] = step.hessian.mass_growth[state], step.hessian.rise[state]
        driver.curve[state] = network.curve[state]
        for pair in pairs_of(network, state):
            driver.policy_step[pair] = step.hessian.growth[pair] - step.hessian.mass_growth[state]
    for at in range(len(network.gain)):
        driver.gain_step[at] = step.gain_rise[at]
    return size


@kernel
def _move(driver: Driver, length: float) -> None:
    network = driver.network
    copy_point(network, driver.base, False)
    lowest = math.log(network.trickle) - LOG_UNIT - 1
    highest = 90.0 if driver.has_goal else 1 - math.log1p(-network.discount * (network.discount < 1))
    for state in range(len(network.live)):
        if not network.live[state]:
            continue
        move, curve = length * driver.mass_step[state], driver.curve[state]
        # A falling mass follows the value that the step meant, which the mass itself would overshoot by far.
        if move * curve < -1e-9:
            move = -math.log1p(-move * curve) / curve
        elif move * curve > 1e-9:
            move = -math.log1p(-min(move * curve, 0.4)) / curve + max(move * curve - 0.4, 0.0) / curve
        scale = network.log_scale[network.component[state]]
        network.log_mass[state] = min(max(network.log_mass[state] + move, scale + lowest), scale + highest)
        if not network.is_layered:
            put(network.value, state, plus(wide_at(network.value, state), (length * driver.value_step[state], 0.0)))
        for pair in pairs_of(network, state):
            network.log_policy[pair] += min(max(length * driver.policy_step[pair], -0.5), 0.5)
    for at in range(len(network.gain)):
        put(network.gain, at, plus(wide_at(network.gain, at), (length * driver.gain_step[at], 0.0)))


@inline
def _follow_values(network: Network) -> None:
    """Give each state the mass that its value asks for. Even a small residue can turn the policy's rare actions."""
    for state in range(len(network.live)):
        if network.live[state]:
            network.log_mass[state] -= min(max(network.residue[state] / network.stiffness[state], -0.5), 0.5)


@inline
def _search(driver: Driver, size: float) -> bool:
    """Halve the step until the merit falls. A few short steps may raise it, to cross a kink."""
    merit, length = driver.merit, 1.0
    copy_point(driver.network, driver.base, True)
    for halvings in range(12):
        _move(driver, length)
        _evaluate(driver, True)
        for _ in range(0 if driver.network.is_layered or is_scale_free(driver.pieces) else 2):
            if merit < driver.merit < np.inf:
                _follow_values(driver.network)
                _evaluate(driver, True)
        is_forced = halvings >= 5 and driver.merit < 2 * merit and driver.short_steps < 4
        # With free masses, whole steps are policy iteration, which converges though its residues may rise.
        is_forced |= is_scale_free(driver.pieces) and driver.network.discount < 1 and driver.merit < np.inf
        # Near the end the merit may be noise. But whole steps that gain nothing may be going to and fro over a kink.
        is_circling = driver.idle_steps > 0 and 1e-22 < merit < 1e-6 and halvings < 4
        is_trusted = size < 1e-4 and driver.merit < 1e-6 and not is_circling
        if driver.merit < merit * (1 - (0.3 if is_circling else 1e-4) * length) or is_forced or is_trusted:
            driver.short_steps += halvings >= 5
            driver.factor_drift += size * length
            _measure(driver, False)
            return True
        length /= 2
    return False


@kernel
def _effect_of_rounding(driver: Driver) -> float:
    """How far x moves if each term of each optimality condition moves in its last bit."""
    network, step = driver.network, driver.step
    for pair in range(len(network.used)):
        size = network.bend[pair]
        for entry in entries_of(network, pair):
            ahead, pivot = wide_at(network.value, network.successor[entry]), driver.rows.pivot[pair]
            size += network.probability[entry] * abs(excess(ahead, wide_at(network.value, pivot)))
        # Larger terms are summed in twice the precision.
        size = min(size, 1e3 * network.temperature[pair // network.n_actions]) + 1e-15 * abs(driver.rows.cost[pair, 0])
        step.cause[pair] = size * (2.0**-53 if math.sin(pair * pair + 1.0) > 0 else -(2.0**-53))
    return find_step(step, 0.0)


@inline
def _is_exact(driver: Driver, size: float) -> bool:
    if driver.stage < 1:
        return size < _STAGE_TOLERANCE and driver.residual < _STAGE_TOLERANCE
    if (
        driver.mass_tolerance > 1e-12
        or driver.response.tolerance > driver.response.finest
        or driver.step.hessian.has_given_up
    ):
        return False
    if size <= driver.tolerance and driver.residual <= 10 * TOLERANCE:
        return True
    error = max(size, driver.residual)
    driver.idle_steps = driver.idle_steps + 1 if error > driver.least_error / 2 else 0
    driver.least_error = min(driver.least_error, error)
    if not (driver.idle_steps >= 2 and error < 1e-4 and driver.factor_drift < 1e-2):
        return False
    # Newton's method gains no more, so what is left may come from rounding.
    allowed = max(5 * TOLERANCE, 20 * _effect_of_rounding(driver))
    return size <= allowed and driver.residual <= 10 * allowed


@inline
def _share_anew(driver: Driver, size: float, change: float) -> bool:
    """Move mass among the closed classes, if that matters more than the errors within them. Returns whether."""
    errors = 0.0 if size <= driver.tolerance and driver.jumps < 100 else max(size, driver.residual)
    # A light entry can move far more than its class does, so go well below the tolerance unless that is rounding.
    least = driver.tolerance * (1.0 if 0 < driver.last_jump < 1e-8 else 1e-3) if driver.stage == 1 else _STAGE_TOLERANCE
    if not max(errors, least) < change:
        return False
    driver.last_jump = change
    copy_point(driver.network, driver.base, True)
    _move(driver, 1.0)
    take_shares(driver.classes, is_scale_free(driver.pieces))
    driver.is_evaluated, driver.jumps, driver.attempt_iterations = False, driver.jumps + 1, 0
    driver.size, driver.least_error, driver.factor_drift = np.inf, np.inf, driver.factor_drift + change
    return True


@kernel
def advance(driver: Driver) -> int:
    """Iterate until the solve ends or the budget is spent. Returns READY, FAILED or PAUSED."""
    for _ in range(driver.budget):
        if not driver.is_evaluated:
            if driver.is_cold:
                _start_cold(driver)
            _evaluate(driver, False)
            driver.is_evaluated = True
        size = _find_direction(driver) if driver.merit < np.inf else np.inf
        if driver.has_classes and max(size, driver.residual) < 0.01:
            change = plan_shares(driver.classes, driver.step, is_scale_free(driver.pieces))
            if not (change < np.inf and driver.jumps < 300):
                size = np.inf
            elif _share_anew(driver, size, change):
                continue
        if size < np.inf and _is_exact(driver, size):
            if driver.stage == 1:
                return READY
            finish_stage(driver)
            continue
        if driver.iterations >= driver.max_iterations:
            return FAILED
        driver.iterations, driver.total_iterations = driver.iterations + 1, driver.total_iterations + 1
        driver.attempt_iterations, driver.size = driver.attempt_iterations + 1, size
        is_hopeful = size < np.inf and driver.attempt_iterations <= PATIENCE + 2 * PATIENCE * (not driver.solved_stage)
        if not (is_hopeful and _search(driver, size)) and not retreat(driver):
            return FAILED
    return PAUSED
