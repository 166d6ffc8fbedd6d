"""Which of our leaders takes a problem."""

from contextlib import AbstractContextManager, nullcontext

from occupancy.polytope.problem import Problem
from occupancy.solvers.budgets.leader import BudgetLeader
from occupancy.solvers.general.leader import GeneralLeader
from occupancy.solvers.general.single import borrowed_leader
from occupancy.solvers.leader_core import LeaderCore
from occupancy.solvers.newton.leader import NewtonLeader, RespondingLeader
from occupancy.solvers.primal_dual.leader import PrimalDualLeader
from occupancy.solvers.primal_dual.single import suits_primal_dual


def _has_link(problem: Problem) -> bool:
    """Whether its budgets apart, it is one separable function with one rate on a known, layered model."""
    polytope = problem.polytope
    return polytope.is_known and polytope.is_layered and problem.regulariser.is_separable and type(problem.eta) is float


def is_plain(problem: Problem) -> bool:
    """Whether the dual method takes all of it."""
    return _has_link(problem) and not len(problem.polytope.budgets)


def careful_core(problem: Problem) -> LeaderCore:
    """An unsolved leader whose sum is the problem's loss, and which also answers `sensitivity_to`."""
    core = (RespondingLeader if _has_link(problem) else GeneralLeader)(problem)
    return BudgetLeader(problem, core) if len(problem.polytope.budgets) else core


def borrowed_core(problem: Problem) -> AbstractContextManager[LeaderCore]:
    """`careful_core`, for one solve. Its arrays are not to be kept."""
    is_general = not (_has_link(problem) or len(problem.polytope.budgets))
    return borrowed_leader(problem) if is_general else nullcontext(careful_core(problem))


def core_for(problem: Problem) -> LeaderCore:
    """The quickest unsolved leader whose sum is the problem's loss."""
    if is_plain(problem):
        return NewtonLeader(problem)
    return PrimalDualLeader(problem, careful_core) if suits_primal_dual(problem) else careful_core(problem)
