"""The negative entropy of the policy, weighted by the states' masses."""

from typing import Any

import numpy as np

from occupancy.regularisers.separable import Piece, Regulariser


class PolicyEntropy(Regulariser):
    """The sum of x(s, a) ln(x(s, a) / x(s)). Alone, it makes the step a soft Bellman equation."""

    def __init__(self) -> None:
        self.is_separable = False

    def value(self, x: Any) -> Any:
        shares = np.divide(x, x.sum(axis=1, keepdims=True), out=np.zeros(x.shape), where=x > 0)
        return x * np.log(shares, out=np.zeros(x.shape), where=shares > 0)  # a share can underflow before its x does

    def pieces(self) -> list[Piece]:
        return [Piece("policy", self, 1.0)]
