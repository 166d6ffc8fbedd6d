"""The usual mistakes in an implementation of FTRL over occupancy measures, each as a learner that makes it."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from occupancy.algorithms.ftrl.parts import NoBonus, PowerRate
from occupancy.estimators.losses import Bonus, LossEstimator, Skipping
from occupancy.verifying.backups import BACKUPS, StateByState
from occupancy.verifying.following import Case, Follower, has_parts, with_parts

# How many episodes past the first disagreement a mistake has to explain, and how many if it is slow to follow.
SPAN, _SHORT_SPAN = 2000, 30


class Mistake(NamedTuple):
    """`plant(*values)` builds a learner that makes it. `words` is a format for the values, or a function of them.

    Fitting starts from `start`. If the values act through which losses are skipped, `turning_point(t, loss, x)` is
    the value at which that loss changes sides. `is_smooth` says whether they also act gradually.
    """

    name: str
    words: str | Callable[..., str]
    plant: Callable[..., Follower]
    start: tuple[float, ...] = ()
    turning_point: Callable[..., Any] | None = None
    is_smooth: bool = True
    is_rare: bool = False  # tried only if no other fits
    span: int = SPAN


def _planted(case: Case, **parts: Any) -> Follower:
    return Follower(case, with_parts(case, **parts))


class _OtherBonus(Bonus):
    def __init__(self, right: Bonus, factor: float = 1.0, shift: int = 0) -> None:
        self.right, self.factor, self.shift = right, factor, shift

    def at(self, t: int, x: float) -> float:
        return self.factor * self.right.at(max(t + self.shift, 1), x)

    def known_power(self) -> float:
        return self.right.known_power()


def usual_mistakes(case: Case, learner: Any) -> Iterator[Mistake]:
    """Those that apply to this learner."""
    yield from _signs(case, learner)
    if has_parts(learner):
        for kind in (_rates, _clocks, _thresholds, _bonuses, _weights, _backups):
            yield from kind(case, learner)
    if "keep_loss" in learner.settings:
        keeps = not learner.settings["keep_loss"]
        words = f"the cumulative loss and its clock are {'not ' * keeps}reset when an epoch ends"
        yield Mistake("epochs", words, lambda: Follower(case, case.build(keep_loss=keeps)))


def _signs(case: Case, learner: Any) -> Iterator[Mistake]:
    def mirrored(top: float) -> Follower:
        return Follower(case, case.build(), top - case.trace.losses)

    def maximising() -> Follower:
        return Follower(case, with_parts(case, bonus=_OtherBonus(learner.parts.bonus, -1.0)), -case.trace.losses)

    name, words = "rewards for losses", "rewards are taken for losses: it learns from"
    yield Mistake(name, f"{words} -loss", lambda: mirrored(0.0))
    for top in dict.fromkeys((1.0, float(sum(learner.settings.get("loss_range") or (1,))))):
        yield Mistake(name, f"{words} {top:g} - loss", functools.partial(mirrored, top))
    if has_parts(learner):
        yield Mistake(name, "rewards are taken for losses: it maximises the sum of its estimates", maximising)


def _rates(case: Case, learner: Any) -> Iterator[Mistake]:
    rate, beta = learner.parts.rate, learner.settings.get("beta")
    right = rate.power if isinstance(rate, PowerRate) else 0.0

    def planted(power: float, factor: float = 1.0) -> Follower:
        return _planted(case, rate=lambda t: factor * rate.at(t) / t ** (power - right))

    def constant(factor: float) -> str:
        as_beta = f", as with beta = {factor * beta:.6g}" if beta else ""
        return f"the constant in the learning rate is {factor:.6g} times what it should be{as_beta}"

    words = f"the exponent in the learning rate is wrong: eta falls as 1 / t ** {{:.6g}}, not {right:.6g}"
    words = words if isinstance(rate, PowerRate) else "the learning rate has a further factor of 1 / t ** {:.6g}"
    yield Mistake("rate constant", constant, functools.partial(planted, right), (1.0,))
    yield Mistake("rate exponent", words, planted, (right,))
    both = (lambda power, factor: f"{words.format(power)}; and {constant(factor)}"), planted, (right, 1.0)
    yield Mistake("rate exponent", *both, is_rare=True)


def _clocks(case: Case, learner: Any) -> Iterator[Mistake]:
    parts = learner.parts
    words = {"rate": "the learning rate"}
    words |= {"estimator": "the threshold"} if isinstance(parts.estimator, Skipping) else {}
    words |= {} if isinstance(parts.bonus, NoBonus) else {"bonus": "the bonus"}

    def planted(names: tuple[str, ...], shift: int, first: int) -> Follower:
        shifted = {
            "rate": lambda t: parts.rate.at(max(t + shift, 1)),
            "estimator": lambda t, *rest: parts.estimator.estimate(max(t + shift, first), *rest),
            "bonus": _OtherBonus(parts.bonus, shift=shift),
        }
        return _planted(case, **{name: shifted[name] for name in names})

    for count, (shift, first) in itertools.product(range(len(words), 0, -1), ((1, 1), (-1, 1), (-1, 0))):
        for names in (each for each in itertools.combinations(words, count) if first or "estimator" in each):
            places = " and ".join(words[name] for name in names)
            text = f"time is off by one: t {'+-'[shift < 0]} 1 stands for t in {places}"
            plant = functools.partial(planted, names, shift, first)
            yield Mistake("time off by one", text, plant, is_rare=names == ("estimator",))


def _thresholds(case: Case, learner: Any) -> Iterator[Mistake]:
    if not isinstance(right := learner.parts.estimator, Skipping):
        return
    base, power = right.C * right.sigma, 1 / right.alpha

    def keeping(rule: Callable[[int, float, float], bool], **more: Any) -> Follower:
        return _planted(case, estimator=lambda t, loss, x, u: loss / u if rule(t, loss, x) else 0.0, **more)

    def clipped(t: int, loss: float, x: float, u: float) -> float:
        limit = base * (t * x) ** power
        return min(max(loss, -limit), limit) / u

    def with_constant(C: float, **more: Any) -> Follower:
        return keeping(lambda t, loss, x: abs(loss) <= C * right.sigma * (t * x) ** power, **more)

    def turning_constant(t: Any, loss: Any, x: Any) -> Any:
        return np.abs(loss) / (right.sigma * (t * x) ** power)

    def with_power(other: float) -> Follower:
        return keeping(lambda t, loss, x: abs(loss) <= base * (t * x) ** other)

    def turning_power(t: Any, loss: Any, x: Any) -> Any:
        return np.log(np.abs(loss) / base) / np.log(t * x)

    def with_bonus_too(C: float) -> Follower:
        return with_constant(C, bonus=_OtherBonus(learner.parts.bonus, (max(C, 0) / right.C) ** (1 - right.alpha)))

    yield Mistake("no skipping", "no skipping: every loss is kept", lambda: keeping(lambda *_: True))
    yield Mistake("clipping", "large losses are clipped, and not set to 0", lambda: _planted(case, estimator=clipped))
    rules: dict[str, Callable[[int, float, float], bool]] = {
        "lacks its factor of x": lambda t, loss, x: abs(loss) <= base * t**power,
        "lacks its factor of t": lambda t, loss, x: abs(loss) <= base * x**power,
        "is applied to the loss, and not to its absolute value": lambda t, loss, x: loss <= base * (t * x) ** power,
        "is applied to the weighted loss": lambda t, loss, x: abs(loss) / x <= base * (t * x) ** power,
    }
    for words, rule in rules.items():
        yield Mistake("threshold", f"the skipping threshold {words}", functools.partial(keeping, rule))
    words = f"the skipping threshold has about C = {{:.3g}}, not {right.C:.3g}"
    yield Mistake("threshold", words, with_constant, (right.C,), turning_constant, is_smooth=False)
    words = f"the skipping threshold grows as (t x) ** {{:.3g}}, not {power:.3g}"
    yield Mistake("threshold", words, with_power, (power,), turning_power, is_smooth=False)
    words = f"C is {{:.6g}}, not {right.C:.6g}, in the skipping threshold and in the bonus"
    yield Mistake("threshold", words, with_bonus_too, (right.C,), turning_constant, is_rare=True)
    if learner.settings.get("sigma"):
        words = f"sigma is {{:.6g}}, not {right.sigma:.6g}, wherever it is used"
        fit = (right.sigma,), lambda *seen: turning_constant(*seen) * right.sigma / right.C
        yield Mistake("sigma", words, lambda sigma: Follower(case, case.build(sigma=sigma)), *fit, is_rare=True)


def _bonuses(case: Case, learner: Any) -> Iterator[Mistake]:
    if right := learner.settings.get("D"):
        words = "the exploration bonus, D times the width, is missing"
        yield Mistake("bonus missing", words, lambda: Follower(case, case.build(D=0.0)))
        words = f"the exploration bonus has D = {{:.6g}}, not {right:.6g}"
        yield Mistake("bonus constant", words, lambda D: Follower(case, case.build(D=D)), (right,))
    estimator, bonus = learner.parts.estimator, learner.parts.bonus
    if isinstance(bonus, NoBonus):
        return

    def scaled(factor: float) -> Follower:
        return _planted(case, bonus=_OtherBonus(bonus, factor))

    def at_visits(is_weighted: bool) -> Follower:
        def estimate(t: int, loss: float, x: float, u: float) -> float:
            return estimator.estimate(t, loss, x, u) - bonus.at(t, x) / (u if is_weighted else 1)

        return _planted(case, estimator=estimate, bonus=NoBonus())

    yield Mistake("bonus missing", "the bonus is missing", lambda: scaled(0.0))
    yield Mistake("bonus sign", "the bonus has the wrong sign: it is added to the loss", lambda: scaled(-1.0))
    name, words = "bonus at visited pairs", "the bonus goes to visited pairs only"
    yield Mistake(name, words, lambda: at_visits(False))
    yield Mistake(name, f"{words}, with the importance weight", lambda: at_visits(True))
    yield Mistake("bonus constant", "the bonus is {:.6g} times what it should be", scaled, (1.0,))


class _ByPolicy(Follower):
    """Its estimator is given the policy's probability in place of u and, if `everywhere`, of x too."""

    def __init__(self, case: Case, right: LossEstimator, everywhere: bool) -> None:
        def estimate(t: int, loss: float, x: float, u: float) -> float:
            share = next(self.shares)
            return right.estimate(t, loss, share if everywhere else x, share)

        super().__init__(case, with_parts(case, estimator=estimate))

    def update(self) -> None:
        visited = self.case.trace.states[self.index], self.case.trace.actions[self.index]
        self.shares = iter(self.learner.policy()[visited][self.learner.polytope.support[visited]].tolist())
        super().update()


def _weights(case: Case, learner: Any) -> Iterator[Mistake]:
    right, words = learner.parts.estimator, "the loss is divided by the policy, and not by the occupancy"
    yield Mistake("policy for occupancy", words, lambda: _ByPolicy(case, right, False))
    yield Mistake("policy for occupancy", f"{words}; the threshold uses it too", lambda: _ByPolicy(case, right, True))

    def divided_by(weight: Callable[[float], float]) -> Follower:
        return _planted(case, estimator=lambda t, loss, x, u: right.estimate(t, loss, x, weight(x)))

    yield Mistake("no importance weight", "the loss is not divided by the occupancy", lambda: divided_by(lambda x: 1.0))
    if hasattr(learner, "confidence_set"):
        yield Mistake("x for u", "the loss is divided by x, and not by its upper bound u", lambda: divided_by(float))


def _backups(case: Case, learner: Any) -> Iterator[Mistake]:
    name, words = "state-by-state backup", "the backup is done state by state, and not over the whole polytope:"
    for backup, how in BACKUPS.items() if learner.layout.horizon > 1 else ():
        plant = functools.partial(StateByState, case, backup)
        yield Mistake(name, f"{words} {how}", plant, span=_SHORT_SPAN)
        yield Mistake(name, f"{words} {how}, at {{:.6g}} times the rate", plant, (1.0,), is_rare=True, span=_SHORT_SPAN)
