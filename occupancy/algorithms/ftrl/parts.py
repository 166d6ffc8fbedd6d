"""The interchangeable parts of an FTRL learner, and its learning rates. t counts episodes from 1."""

from typing import Any, NamedTuple

from occupancy.errors import one_of, real
from occupancy.estimators.centring import Centring
from occupancy.estimators.losses import Bonus, LossEstimator
from occupancy.jit import Struct, kernel, virtual
from occupancy.values import Value


class LearningRate(Struct):
    """A schedule for eta."""

    @virtual
    def at(self, t: int) -> float:
        """eta in episode t."""
        raise NotImplementedError(f"{type(self).__name__} has no at(t)")


class PowerRate(Value, LearningRate):
    """eta = scale / t ** power. The default power gives a constant rate."""

    scale: float
    power: float

    def __init__(self, scale: float, power: float = 0.0) -> None:
        self.scale, self.power = real("scale", scale, above=0), real("power", power, least=0, most=1)

    @kernel
    def at(self, t: int) -> float:
        return self.scale / t**self.power


class NoBonus(Value, Bonus):
    """A bonus that is 0 for good, so that a learner need not ask it."""


class Parts(NamedTuple):
    """The parts of an FTRL learner."""

    rate: LearningRate
    estimator: LossEstimator
    bonus: Bonus
    centring: Centring


_KINDS = {"rate": (LearningRate, "at"), "estimator": (LossEstimator, "estimate"), "bonus": (Bonus, "at")}


def as_part(name: str, part: Any) -> Any:
    """A "rate", an "estimator" or a "bonus", from one or from a function that stands for its method."""
    base, method = _KINDS[one_of("part", name, tuple(_KINDS))]
    if isinstance(part, base):
        return part
    if not callable(part) or isinstance(part, type):
        raise ValueError(f"expected a {base.__name__} or a function, not {part!r}")
    return base(**{method: part})
