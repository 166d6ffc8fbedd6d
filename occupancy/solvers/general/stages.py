"""Where Newton's method stalls: easier problems that lead to the true one, by heat or else by an added entropy."""

import math

import numpy as np

from occupancy.jit import inline, kernel
from occupancy.jit.wide import excess, plus, put, times, wide_at
from occupancy.solvers.general.state import Driver, copy_point
from occupancy.solvers.pieces import PAIRS, derivatives, is_scale_free

_HAZE = 0.01
PATIENCE = 30  # iterations, before the loss is taken on in smaller stages


@kernel
def begin(driver: Driver) -> None:
    """Start a solve, from the last one's point unless `is_cold` is set."""
    driver.iterations, driver.solved_stage, driver.growth, driver.is_warm = 0, 0.0, 8.0, not driver.is_cold
    driver.is_hazy, driver.is_last_path, driver.path_start = False, is_scale_free(driver.pieces), 0
    enter_stage(driver, 1.0)


@inline
def _set_discount(driver: Driver, discount: float) -> None:
    """A long view is hard in any heat, so the first stages lengthen it too. The values' common part grows with it."""
    network, heaviest = driver.network, 0
    discount = driver.discount if driver.stage == 1 else discount
    growth, network.discount = (1 - network.discount) / (1 - discount), discount
    for state in range(len(network.live)):
        if not network.live[heaviest] or (network.live[state] and network.log_mass[state] > network.log_mass[heaviest]):
            heaviest = state
    rise = times(wide_at(network.value, heaviest), growth - 1)
    for state in range(len(network.live) if growth != 1 else 0):
        put(network.value, state, plus(wide_at(network.value, state), rise))


@kernel
def enter_stage(driver: Driver, stage: float) -> None:
    """Go on with the easier problem that this number stands for. 1 is the problem itself."""
    driver.stage, driver.pieces.haze = stage, 0.0
    driver.pieces.heat = 1 / (driver.eta * (1.0 if driver.is_hazy else stage))
    if driver.discount < 1:
        _set_discount(driver, min(driver.discount, 1 - 0.1 * driver.first_stage / stage))
    slope, driver.network.toll = _typical_slope(driver) * (1 - stage) if stage < 1 else 0.0, 0.0
    if driver.is_hazy:
        driver.pieces.haze = _HAZE * slope / stage
    elif driver.has_goal:  # heat alone would pay a policy to go round for ever
        driver.network.toll = 2 * slope
    driver.is_evaluated, driver.attempt_iterations, driver.short_steps = False, 0, 0
    driver.size = driver.factor_drift = driver.least_error = np.inf
    driver.jumps, driver.last_jump, driver.idle_steps = 0, 0.0, 0
    driver.residual = 1.0 if driver.is_cold else 0.0


@kernel
def _typical_slope(driver: Driver) -> float:
    """The size of the regulariser's slope at x = 1, over eta."""
    largest = 0.0
    for pair in range(len(driver.network.used)):
        own = 0.0
        for target in range(PAIRS, len(driver.pieces.first) - 1) if driver.network.used[pair] else range(0, 0):
            slope, bend, _ = derivatives(driver.pieces, target, pair, 0.0)
            own += max(abs(slope), bend)
        largest = max(largest, own)
    return largest


@kernel
def _cool(driver: Driver) -> None:
    """Go on from the solved stage. Once it is cold the values are linear in the heat, and a dark cycle needs that."""
    network = driver.network
    enter_stage(driver, min(driver.solved_stage * driver.growth, 1.0))
    change = 1 / driver.stage - 1 / driver.solved_stage
    for table, trend in ((network.value, driver.value_trend), (network.gain, driver.gain_trend)):
        for at in range(len(trend)):
            put(table, at, plus(wide_at(table, at), (trend[at] * change, 0.0)))


@inline
def finish_stage(driver: Driver) -> None:
    """Keep the solved point, and go on to a colder stage."""
    network, last = driver.network, driver.last_stage
    has_trend = driver.solved_stage > 0 and last.discount == network.discount and not network.is_layered
    for table, before, trend in (
        (network.value, last.value, driver.value_trend),
        (network.gain, last.gain, driver.gain_trend),
    ):
        for at in range(len(trend)):
            rise = excess(wide_at(table, at), wide_at(before, at))
            trend[at] = rise / (1 / driver.stage - 1 / driver.solved_stage) if has_trend else 0.0
    copy_point(network, last, True)
    driver.solved_stage = driver.stage
    driver.growth = min(driver.growth ** (1.5 if driver.attempt_iterations <= 5 else 1.0), 1e3)
    _cool(driver)


@inline
def retreat(driver: Driver) -> bool:
    """Go back to the last stage that was solved, or start hot. Returns whether there is still hope."""
    if driver.is_warm:  # a start on the kinks of the last solution can be worse than none
        driver.is_warm, driver.is_cold = False, True
        enter_stage(driver, 1.0)
        return True
    if driver.solved_stage:
        copy_point(driver.network, driver.last_stage, False)
        driver.growth = math.sqrt(driver.stage / driver.solved_stage)
        _cool(driver)
        is_hopeful = driver.growth > 1.0001 and (driver.is_last_path or driver.iterations < driver.max_iterations / 3)
    else:
        _start_hotter(driver)
        is_hopeful = driver.stage > 1e-200 and driver.iterations - driver.path_start < 10 * PATIENCE
    if is_hopeful or driver.is_last_path:
        return is_hopeful
    driver.is_hazy, driver.is_last_path, driver.path_start = True, True, driver.iterations
    driver.solved_stage, driver.growth = 0.0, 8.0
    enter_stage(driver, 1.0)
    _start_hotter(driver)
    return True


@kernel
def _start_hotter(driver: Driver) -> None:
    largest, driver.pieces.haze = 0.0, 0.0
    for pair in range(len(driver.network.used)):
        largest = max(largest, abs(driver.network.loss.flat[pair]) * driver.network.used[pair])
    for loss in driver.network.entry_loss:
        largest = max(largest, abs(loss))
    slope = _typical_slope(driver)
    smooth = _HAZE * slope / (largest + slope) if driver.is_hazy else driver.stage * slope / largest
    driver.is_cold, stage = True, min(driver.stage / 8, smooth)
    driver.first_stage = min(stage, 10 * (1 - driver.discount)) if driver.discount < 1 else stage
    enter_stage(driver, driver.first_stage)
