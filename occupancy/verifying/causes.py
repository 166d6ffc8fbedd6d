"""Which of the usual mistakes explain a log that disagrees, and with which values."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from occupancy.jit import Vector
from occupancy.verifying.following import BREAKDOWNS, TINY, Case, Follower, with_parts
from occupancy.verifying.mistakes import SPAN, Mistake, usual_mistakes

# A mistake that stops fitting is still named if it lasts this many episodes longer than the right learner.
_CONVINCING = 20
# It must fit this many times better than the right learner, or a solver's noise could pass for a mistake.
_CLOSER = 3.0
# A fit looks so many episodes past the first that fails. A learner that breaks down has the misfit `_FAR`.
_WINDOW, _FAR = 8, 1e3
# A disagreement is sudden if it is this many times any before it.
_SUDDEN = 100.0
_EPSILON = np.finfo(float).eps
_FIT = {"method": "lm", "ftol": 1e-4, "xtol": 1e-10, "diff_step": 1e-5, "max_nfev": 20}
# The loosest tolerances at which a fit still means something, and the tighter shares of them that are tried first.
_LOOSEST = {"tol": 0.25, "atol": 0.05}
_SHARES = (1 / 64, 1 / 8, 1.0)
# An entry this near to 0 or 1 is taken for that, as a linear program's solver leaves it.
_AT_A_VERTEX = 1e-4


class Cause(NamedTuple):
    """A mistake with which a learner agrees with a log's first `episodes`, at the tolerances `tol` and `atol`.

    `value` is the fitted one, if the mistake has one.
    """

    name: str
    message: str
    value: float | None
    episodes: int
    tol: float
    atol: float

    def __str__(self) -> str:
        return self.message


class _Fit(NamedTuple):
    reach: int  # the number of episodes that agree
    excess: float  # the largest among them
    values: tuple[float, ...]


def likely_causes(case: Case, first: int) -> tuple[Cause, ...]:
    """The mistakes that explain a log whose first `first` episodes agree and whose next does not; the best first.

    The log's own solves may be inexact too. So if none fits, they are tried at tolerances that the right learner fails.
    """
    if causes := _fitting_causes(case, first) or _missing_regulariser(case, first):
        return causes
    for name, loosest in _LOOSEST.items():
        needed = needed_tolerances(Follower(case, case.build()), name, first + SPAN)
        for size in min(needed.max(initial=0) / _CLOSER, loosest) * np.array(_SHARES):
            looser = case._replace(**{name: size})
            if size > getattr(case, name) and (causes := _fitting_causes(looser, int((needed > size).argmax()), name)):
                return causes
    return ()


def needed_tolerances(follower: Follower, name: str, episodes: int) -> Vector:
    """For each of the first episodes, the least `name`, "tol" or "atol", at which the log agrees with the follower."""
    needed = []
    with contextlib.suppress(*BREAKDOWNS):
        for _ in range(min(episodes, len(follower.losses))):
            needed.append(follower.needed(name))
            follower.advance()
    return np.array(needed)


def rounded_up(tolerance: float) -> float:
    """To two digits, with room for another machine's rounding."""
    return float(f"{1.06 * tolerance:.2g}")


def _missing_regulariser(case: Case, first: int) -> tuple[Cause, ...]:
    """Without one the objective is linear, and its minimiser is a vertex of the polytope unless losses are tied."""
    right, (name, log) = Follower(case, case.build()), next(iter(case.logs.items()))

    def is_vertex(x: Any) -> Any:
        is_sure = (x.sum(axis=-1) - x.max(axis=-1) <= _AT_A_VERTEX * x.max(axis=(-2, -1))[..., None]).all(axis=-1)
        is_binary = (np.minimum(np.abs(x), np.abs(x - 1)) <= _AT_A_VERTEX).all(axis=(-2, -1))
        return (is_sure | is_binary) & (x.max(axis=(-2, -1)) > _AT_A_VERTEX)

    for _ in range(first):
        right.advance()
    with np.errstate(invalid="ignore"):
        count = int(is_vertex(log).sum())
    if not right.learner.has_iterates or 2 * count <= len(log) or is_vertex(right.expected()[name]):
        return ()
    words = f"the regulariser is missing: in {count:,} of {len(log):,} episodes each action has all the mass or none"
    return (Cause("regulariser missing", words, None, count, case.tol, case.atol),)


def _fitting_causes(case: Case, first: int, loosened: str | None = None) -> tuple[Cause, ...]:
    """Those that fit at the case's tolerances. The one that was `loosened` is reported as tight as each allows."""
    search, ranked = _Search(case, first), list[tuple[Any, ...]]()
    if search.length <= first:
        return ()

    def stage(mistake: Mistake) -> int:
        return 2 if mistake.is_rare else len(mistake.start)

    for _, mistakes in itertools.groupby(sorted(usual_mistakes(case, case.build()), key=stage), stage):
        for mistake in mistakes:
            end, fit = search.end(mistake), search.fit(mistake)
            if fit.reach >= min(end, first + _CONVINCING) and search.right_excess(fit.reach) > _CLOSER * fit.excess:
                cause = search.cause(mistake, fit)
                if loosened:
                    needed = needed_tolerances(mistake.plant(*fit.values), loosened, fit.reach).max()
                    cause = cause._replace(**{loosened: rounded_up(needed)})  # type: ignore[arg-type]
                is_partial = fit.reach < end
                ranked.append((is_partial, -fit.reach * is_partial, round(fit.excess, 2), len(ranked), cause))
        if whole := [entry for entry in ranked if not entry[0]]:
            ranked = whole
            break
    best: dict[str, Cause] = {}
    for *_, cause in sorted(ranked):
        best.setdefault(cause.name, cause)
    return tuple(best.values())


class _Search:
    def __init__(self, case: Case, first: int) -> None:
        self.case, self.first = case, first
        is_finite = np.logical_and.reduce([np.isfinite(log).all(axis=(1, 2)) for log in case.logs.values()])
        self.length = int(np.append(is_finite, False).argmin())
        self._right, self._right_excesses = Follower(case, case.build()), list[float]()
        self._losses: Any = None

    def end(self, mistake: Mistake) -> int:
        return min(self.length, self.first + mistake.span)

    def right_excess(self, episodes: int) -> float:
        """The right learner's largest excess in the first episodes, as far as it matters."""
        excesses = self._right_excesses
        with contextlib.suppress(*BREAKDOWNS):
            while len(excesses) < episodes and (not excesses or excesses[-1] <= _CLOSER):
                excesses.append(self._right.excess())
                self._right.advance()
        return max(excesses[:episodes])

    def fit(self, mistake: Mistake) -> _Fit:
        """Adjust the values to the episode at which they fail, for as long as that takes them further."""
        if not mistake.start:
            return self._trial(mistake, ())
        best = _Fit(self.first, 0.0, mistake.start)
        if mistake.is_smooth and self._is_ruled_out(mistake):
            return best
        while best.reach < self.end(mistake):
            trials = [self._trial(mistake, values) for values in self._proposals(mistake, best)]
            better = max(trials, key=lambda trial: (trial.reach, -trial.excess), default=best)
            if better.reach <= best.reach + (_WINDOW // 2 if mistake.is_smooth else 0):
                return max(best, better)
            best = better
        return best

    def _is_ruled_out(self, mistake: Mistake) -> bool:
        """Whether the log went wrong all at once, long after a slightly other value would have shown."""
        if self.first < _CONVINCING or self.right_excess(self.first + 1) < _SUDDEN * self.right_excess(self.first):
            return False
        return self._trial(mistake, tuple(1.01 * value for value in mistake.start)).reach < self.first - _WINDOW

    def cause(self, mistake: Mistake, fit: _Fit) -> Cause:
        """In words. A value that only decides which losses are skipped is known to lie between two of them."""
        words = (mistake.words if callable(mistake.words) else mistake.words.format)(*fit.values)
        if not mistake.is_smooth:
            edges = np.concatenate([[-np.inf], np.unique(self._turning_points(mistake, fit.reach - 1)[1]), [np.inf]])
            place = np.searchsorted(edges, fit.values[0])
            words += f" (any value from {edges[place - 1]:.3g} to {edges[place]:.3g} fits)"
        return Cause(mistake.name, words, (*fit.values, None)[0], fit.reach, self.case.tol, self.case.atol)

    def _trial(self, mistake: Mistake, values: tuple[float, ...]) -> _Fit:
        reach, largest = 0, 0.0
        with contextlib.suppress(*BREAKDOWNS):
            follower = mistake.plant(*values)
            while reach < self.end(mistake) and (excess := follower.excess()) <= 1:
                reach, largest = reach + 1, max(largest, excess)
                follower.advance()
        return _Fit(reach, largest, values)

    def _proposals(self, mistake: Mistake, fit: _Fit) -> list[tuple[float, ...]]:
        if mistake.turning_point is None:
            return [_least_squares(self._misfit(mistake, fit.reach + _WINDOW), fit.values)]
        if not mistake.is_smooth:
            return self._across_turning_points(mistake, fit.values[0], range(fit.reach - 3, fit.reach))
        proposals = []
        for end in range(fit.reach + 1, fit.reach + 4):  # the longer, the more jumps stand in the way
            misfit = self._misfit(mistake, end)
            starts = self._across_turning_points(mistake, fit.values[0], range(fit.reach - 2, end - 1))
            distances = {values: np.linalg.norm(misfit(values)) for values in starts}
            nearest = sorted(starts, key=distances.__getitem__)[: 12 if end == fit.reach + 1 else 2]
            proposals += [_least_squares(misfit, values) for values in (fit.values, *nearest)]
        return proposals

    def _misfit(self, mistake: Mistake, end: int) -> Callable[[Any], Vector]:
        """Logarithms of expected over logged entries, in the last episodes before `end`, by the values."""
        (name, log), end, case = next(iter(self.case.logs.items())), min(end, self.length), self.case
        begin = max(0, end - 4 * _WINDOW)
        logged = log[begin:end]
        usable = logged > 0
        weights = 1 / (1 + case.atol / np.maximum(max(case.tol, _EPSILON) * logged[usable], TINY))

        def misfit(values: Any) -> Vector:
            expected = np.empty_like(logged)
            try:
                follower = mistake.plant(*map(float, values))
                for index in range(end):
                    if index >= begin:
                        expected[index - begin] = follower.expected()[name]
                    if index + 1 < end:
                        follower.advance()
            except BREAKDOWNS:
                return _FAR * weights
            return weights * (np.log(np.maximum(expected[usable], TINY)) - np.log(logged[usable]))

        return misfit

    def _across_turning_points(self, mistake: Mistake, value: float, episodes: range) -> list[tuple[float, ...]]:
        """For each loss of these episodes, a value just far enough from `value` to change whether it is skipped."""
        index, points = self._turning_points(mistake, self.end(mistake))
        edges = np.unique(points)
        if not edges.size:
            return []
        between = np.concatenate([[edges[0] - abs(edges[0]) / 2], (edges[1:] + edges[:-1]) / 2, [edges[-1] + 1]])
        chosen = np.unique(points[np.isin(index, episodes)])
        return [(float(each),) for each in between[np.searchsorted(edges, chosen) + (chosen > value)]]

    def _turning_points(self, mistake: Mistake, end: int) -> tuple[Vector, Vector]:
        """The episode's index and the turning point of each loss before episode `end`."""
        if self._losses is None:
            self._losses = self._seen_losses(self.end(mistake))
        with np.errstate(all="ignore"):
            points = mistake.turning_point(*self._losses[1:])  # type: ignore[misc]
        chosen = np.isfinite(points) & (self._losses[0] < end)
        return self._losses[0][chosen], points[chosen]

    def _seen_losses(self, end: int) -> Any:
        """The episode's index, t, loss and x, for each call of the estimator. They do not depend on what it skips."""
        right, calls = self.case.build().parts.estimator, []

        def estimate(t: int, loss: float, x: float, u: float) -> float:
            calls.append((follower.index, t, loss, x))
            return right.estimate(t, loss, x, u)

        with contextlib.suppress(*BREAKDOWNS):
            follower = Follower(self.case, with_parts(self.case, estimator=estimate))
            for _ in range(end):
                follower.advance()
        return np.reshape(calls, (-1, 4)).T


def _least_squares(misfit: Callable[[Any], Vector], start: tuple[float, ...]) -> tuple[float, ...]:
    from scipy.optimize import least_squares  # slow to import

    with contextlib.suppress(ValueError):  # fewer entries than values
        return tuple(least_squares(misfit, start, **_FIT).x.tolist())
    return start
