"""The engines that take any polytope without budgets and any regulariser, in parts: network, rows, response, step."""

from occupancy.polytope.problem import Problem
from occupancy.solvers.general.descent import Descent
from occupancy.solvers.general.engine import GeneralEngine
from occupancy.solvers.general.layered import MassNewton, SoftBackups
from occupancy.solvers.pieces import is_homogeneous


def general_engine(problem: Problem) -> type[GeneralEngine]:
    """The one for this problem, its budgets apart."""
    if problem.polytope.is_layered and is_homogeneous(problem.regulariser):
        return SoftBackups
    return Descent if problem.polytope.is_known and not problem.is_on_transitions else MassNewton
