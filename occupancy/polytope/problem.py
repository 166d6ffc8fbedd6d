"""One FTRL step, and what a solver returns for it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from occupancy.errors import SolverError, real
from occupancy.jit import Table, Vector
from occupancy.mdp.inputs import frozen, numbers
from occupancy.polytope.confidence import ConfidenceSet
from occupancy.polytope.polytope import Polytope
from occupancy.polytope.regularisers import Tsallis


class Problem:
    """Minimise <x, loss> + regulariser(x) / eta over x in `polytope`."""

    def __init__(
        self, polytope: Polytope | ConfidenceSet, loss: ArrayLike, regulariser: Tsallis, eta: float
    ) -> None:
        if isinstance(polytope, ConfidenceSet):
            polytope = Polytope(polytope)
        if not isinstance(polytope, Polytope):
            raise ValueError(f"expected a polytope such as Polytope(mdp), not {type(polytope).__name__}")
        if not isinstance(regulariser, Tsallis):
            raise ValueError(f"expected a regulariser such as Tsallis(1.5), not {regulariser!r}")
        self.polytope = polytope
        self.loss: Table = frozen(polytope.layout.table("loss", loss))
        self.regulariser = regulariser
        self.eta = real("eta", eta, above=0)

    def objective(self, x: Table) -> float:
        """The value of the objective at a non-negative (S, A) array."""
        return float(np.vdot(x, self.loss)) + self.regulariser(x) / self.eta

    def solution(self, x: ArrayLike, iterations: int = 0, q: Vector | None = None) -> "Solution":
        """Wrap a solver's x. Negative entries stay in x, and count as 0 in the policy and the objective."""
        table = numbers("the solver's x", x, self.polytope.shape)
        if not np.isfinite(table).all():
            state, action = np.argwhere(~np.isfinite(table))[0]
            place = self.polytope.layout.place(state, action)
            raise SolverError(f"the solver's x is {table[state, action]} at {place}")
        usable = np.where(self.polytope.support & (table > 0), table, 0.0)
        return Solution(table, self.polytope.layout.policy_of(usable), self.objective(usable), iterations, q)


@dataclass(frozen=True, eq=False)
class Solution:
    """The minimiser `x` and its `policy`, both (S, A), the objective there, and the solver's steps."""

    x: Table
    policy: Table
    objective: float
    iterations: int = 0
    q: Vector | None = None  # over a confidence set, the probability of each of the polytope's `entries`
