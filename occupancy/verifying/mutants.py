"""Mutation testing of a log: learners that are wrong on purpose follow it beside the right one."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from occupancy.algorithms.ftrl.parts import NoBonus, PowerRate
from occupancy.estimators.losses import ImportanceWeighted, Skipping
from occupancy.jit import Table
from occupancy.verifying.following import BREAKDOWNS, Case, Follower, has_parts, relative_errors, with_parts

ANY_UPDATE, LOSSES = "updating", "the use of the losses"
# No table is within the tolerance of two that are twice the tolerance apart.
APART = 2.0
_PARTS_BY_SETTING = {
    "centring": "centring",
    "D": "the exploration bonus",
    "bonus_scale": "the size of the bonus",
    "width_scale": "the confidence widths",
    "log_scale": "the confidence widths",
}


def other_settings(case: Case, learner: Any) -> Iterator[tuple[str, Any]]:
    """Learners that differ from this one in the setting of one part."""
    for name, part in _PARTS_BY_SETTING.items():
        if isinstance(value := learner.settings.get(name), int | float) and value:
            with contextlib.suppress(ValueError):
                yield part, case.build(**{name: False if value is True else value / 2})


def _variants(case: Case, learner: Any) -> Iterator[tuple[str, Any]]:
    yield from other_settings(case, learner)
    if isinstance(keeps := learner.settings.get("keep_loss"), bool):
        with contextlib.suppress(ValueError):
            yield "the change of epoch", case.build(keep_loss=not keeps)
    if not has_parts(learner):
        return
    rate, estimator, bonus = learner.parts.rate, learner.parts.estimator, learner.parts.bonus
    changes: dict[str, dict[str, Any]] = {}
    if isinstance(estimator, Skipping):
        changes["skipping"] = {"estimator": ImportanceWeighted()}
    if not isinstance(bonus, NoBonus):
        changes["the bonus"] = {"bonus": NoBonus()}
    if isinstance(rate, PowerRate) and rate.power:
        changes["the decay of the learning rate"] = {"rate": PowerRate(rate.scale)}
    if hasattr(learner, "confidence_set"):
        changes["the upper occupancy bound"] = {"estimator": lambda t, loss, x, u: estimator.estimate(t, loss, x, x)}
    for part, change in changes.items():
        with contextlib.suppress(ValueError):
            yield part, with_parts(case, **change)


class _Idle(Follower):
    def advance(self) -> None:
        self.index += 1


class Mutants:
    """Wrong learners, by the part that each gets wrong, for as long as the log cannot tell them from the right one.

    `gaps` holds the furthest that each has been from it, as a relative error.
    """

    def __init__(self, case: Case, learner: Any) -> None:
        self.case, self.surviving, self.gaps = case, dict[str, Follower](), dict[str, float]()
        if case.logs:
            self.surviving[ANY_UPDATE] = _Idle(case, case.build())
            self.surviving[LOSSES] = Follower(case, case.build(), np.zeros_like(case.trace.losses))
            self.surviving |= {part: Follower(case, variant) for part, variant in _variants(case, learner)}

    def follow(self, expected: dict[str, Table]) -> None:
        """Go through one episode, for which the right learner has these tables."""
        for part, wrong in list(self.surviving.items()):
            try:
                pairs = [(table, expected[name]) for name, table in wrong.expected().items()]
                if any(self.case.excess(*pair).max() > APART for pair in pairs):
                    del self.surviving[part]
                    continue
                gap = max(relative_errors(*pair)[pair[1] > 0].max() for pair in pairs)
                self.gaps[part] = max(self.gaps.get(part, 0.0), gap)
                wrong.advance()
            except BREAKDOWNS:
                del self.surviving[part]
