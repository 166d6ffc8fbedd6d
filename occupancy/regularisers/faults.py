"""Whether a user's regulariser is one that the solvers can take."""

from collections.abc import Iterator

import numpy as np

from occupancy.regularisers.separable import Regulariser


def faults_of(regulariser: Regulariser) -> Iterator[str]:
    """What is wrong with a separable function, in words."""
    step = 1e-5
    for log_x in (-0.1, -1.0, -5.0):
        x = np.exp(log_x + np.array([-step, step]))
        slope, bend = regulariser.slope(log_x), regulariser.bend(log_x)
        of_value = np.diff(regulariser.value(x))[0] / np.diff(x)[0]
        of_slope = (regulariser.slope(log_x + step) - regulariser.slope(log_x - step)) / (2 * step)
        if not np.isclose(slope, of_value, 1e-5, 1e-7):
            yield f"slope({log_x}) is {slope:.6g}, but the derivative of value at x = exp({log_x}) is {of_value:.6g}"
            return
        if not (bend > 0 and np.isclose(bend, of_slope, 1e-5, 0)):
            yield f"bend({log_x}) is {bend:.6g}, but must be positive and the derivative of slope, {of_slope:.6g}"
            return
    if not regulariser.slope(-600.0) < regulariser.slope(-300.0) - 1e-3 * regulariser.bend(0.0):
        yield "its slope levels off as x falls to 0; it must fall without bound, or the optimum has zeros"
