"""The Newton solver: exact to 1e-9, relative, in every entry."""

from occupancy.errors import SolverError
from occupancy.mdp.layered import LayeredMDP
from occupancy.regularisers.separable import Regulariser
from occupancy.solvers.linear.choice import system_for
from occupancy.solvers.newton.driver import Newton
from occupancy.solvers.newton.links import link_of


def workspace(mdp: LayeredMDP, regulariser: Regulariser) -> Newton:
    """A solver for `mdp` with zero loss, dense or sparse as the model's structure suggests."""
    system = system_for(mdp, mdp.reachable)
    system.load(mdp.dynamics)
    return Newton(mdp, system, link_of(regulariser))


def failure(newton: Newton) -> SolverError:
    """The error for a solve that has failed."""
    if newton.iterations >= newton.max_iterations:
        return SolverError(f"Newton's method did not converge in {newton.iterations} iterations")
    # Short of that, it fails by itself only where it sees the trickle.
    return SolverError(newton.cause or "some state's mass is too small for float64 under this regulariser")
