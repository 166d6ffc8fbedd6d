"""Path following: from an easy problem to the true one, through stages that each start from the last."""

from collections.abc import Callable
from typing import Any

import numpy as np

from occupancy.jit import Vector
from occupancy.solvers.engine import STALLED, Engine
from occupancy.solvers.settings import EASY_STAGE, FIRST_STRIDE, HARD_STAGE, LEAST_STRIDE


def follow_path(engine: Engine, length: float, solve_stage: Callable[[float], bool], corner: float = 0.0) -> bool:
    """Solve the stages from the distance `length` down to 0, which is the true problem. Returns whether it got there.

    A stage's solution moves continuously with its distance, so a short enough stride starts the next stage within
    the reach of Newton's method. The stride grows after an easy stage, and a failed one is tried again from nearer.
    The path may turn at the distance `corner`. If a stride fails across it, the path stops there and begins anew.
    """
    if not solve_stage(length):
        return False
    stride, end = FIRST_STRIDE, 0.0
    while length > 0:
        kept, before, distance = snapshot(engine), engine.iterations, max(length - stride, end)
        if solve_stage(distance):
            used = engine.iterations - before
            growth = 8 if used == 0 else 2 if used <= EASY_STAGE else 1 if used <= HARD_STAGE else 0.5
            stride, end = (FIRST_STRIDE, 0.0) if distance == end else ((length - distance) * growth, end)
            length = distance
        elif engine.outcome != STALLED or length - distance < LEAST_STRIDE:
            return False
        else:
            go_back(kept)
            stride, end = (stride, corner) if distance < corner < length else ((length - distance) / 4, end)
    return True


class Secant:
    """Predicts a stage's point from the last two. A kink can mislead it, so it skips the try after a failed one."""

    def __init__(self, point: Vector) -> None:
        self.point, self.has_failed, self.solved = point, False, list[tuple[bool, float, Vector]]()

    def predict(self, leg: bool, along: float) -> None:
        """Move the point to this value of a leg's parameter, if the last two stages lie on that leg."""
        is_trusted, self.has_failed = not self.has_failed, not self.has_failed
        if is_trusted and [stage[0] for stage in self.solved] == [leg, leg]:
            (_, first, earlier), (_, second, later) = self.solved
            self.point[:] = later + (later - earlier) * ((along - second) / (second - first))

    def add(self, leg: bool, along: float) -> None:
        """Note a solved stage."""
        self.solved, self.has_failed = [*self.solved[-1:], (leg, along, self.point.copy())], False


def snapshot(engine: Engine) -> list[tuple[Any, str, Any]]:
    """A copy of all that the engine carries."""
    return [(owner, name, np.array(getattr(owner, name))) for owner, name in engine.carried()]


def go_back(kept: list[tuple[Any, str, Any]]) -> None:
    """Put a `snapshot` back in place."""
    for owner, name, saved in kept:
        if saved.ndim:
            getattr(owner, name)[...] = saved
        else:
            setattr(owner, name, type(getattr(owner, name))(saved))
