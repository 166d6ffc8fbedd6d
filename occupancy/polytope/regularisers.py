"""Regularisers of the FTRL step."""

from dataclasses import dataclass

import numpy as np

from occupancy.errors import real
from occupancy.jit import Table


@dataclass(frozen=True)
class Tsallis:
    """The 1/alpha-Tsallis regulariser -sum(x ** (1 / alpha)), for alpha in (1, 2]."""

    alpha: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", real("alpha", self.alpha, above=1, most=2))

    @property
    def exponent(self) -> float:
        """k = alpha / (alpha - 1). At the optimum, x = slack ** -k."""
        return self.alpha / (self.alpha - 1)

    def __call__(self, x: Table) -> float:
        return -float(np.sum(x ** (1 / self.alpha)))
