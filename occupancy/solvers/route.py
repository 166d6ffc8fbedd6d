"""Which engines try a problem, and in what order."""

from occupancy.polytope.problem import Problem
from occupancy.solvers.budgets.engine import Budgets
from occupancy.solvers.engine import Engine
from occupancy.solvers.general import general_engine
from occupancy.solvers.newton.engine import DualNewton
from occupancy.solvers.primal_dual.engine import PrimalDualNewton, suits_primal_dual

Route = tuple[type[Engine], ...]


def is_plain(problem: Problem) -> bool:
    """Whether it is one separable function with one rate, on a known, layered model without budgets."""
    polytope = problem.polytope
    is_simple = problem.regulariser.is_separable and type(problem.eta) is float
    return is_simple and polytope.is_known and polytope.is_layered and not len(polytope.budgets)


def route(problem: Problem) -> Route:
    """A quick engine if one suits, and then the one that takes any problem of the kind."""
    last = Budgets if len(problem.polytope.budgets) else general_engine(problem)
    if is_plain(problem):
        return DualNewton, last
    return (PrimalDualNewton, last) if suits_primal_dual(problem) else (last,)
