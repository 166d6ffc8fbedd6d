"""A leader for one solve. Building one costs more than a small solve does, so problems of one pattern share it."""

import contextlib
from collections.abc import Hashable, Iterator

import numpy as np

from occupancy.polytope.l1_set import L1Set
from occupancy.polytope.problem import Problem
from occupancy.solvers.general.leader import GeneralLeader
from occupancy.solvers.general.rows import find_pivots
from occupancy.solvers.general.state import MAX_ITERATIONS
from occupancy.solvers.linear.choice import idle_of_shape

_MOST_SHARED = 20_000  # pairs and entries


class _Workspace:
    def __init__(self, problem: Problem) -> None:
        self.core = GeneralLeader(problem)
        self.hessian = self.core.driver.step.hessian
        self.blank = [(owner, name, np.array(getattr(owner, name))) for owner, name in self.core.carried()]

    def take_on(self, problem: Problem) -> None:
        """Become what a new leader for this problem would be."""
        core, polytope, network = self.core, problem.polytope, self.core.driver.network
        for owner, name, blank in self.blank:  # as `Struct.restore` does, without the time of its checks
            if blank.ndim:
                getattr(owner, name)[...] = blank
            else:
                setattr(owner, name, blank.item())
        core.loss[:], core.loss_error[:], core.driver.max_iterations = problem.loss, 0.0, MAX_ITERATIONS
        if problem.entry_loss is not None:
            core.entry_loss[:] = problem.entry_loss
        if core.rates.size:
            core.rates[:] = problem.eta
        else:
            core.eta = problem.eta
        if not network.is_long_run:
            network.initial[: polytope.layout.widths[0]] = polytope.layout.initial
        if isinstance(polytope.model, L1Set):
            core.set_balls(polytope.model.centre_values, polytope.model.radius)
        elif core.has_sets:
            core.set_box(polytope.entries.lower, polytope.entries.upper)
        network.probability[:] = polytope.entries.upper
        find_pivots(core.driver.rows)
        core.start_afresh()


def _pattern(problem: Problem) -> tuple[Hashable, ...] | None:
    """All that a leader's construction fixes, or None if it is not to be shared."""
    polytope, (pair, successor, _, _) = problem.polytope, problem.polytope.entries
    pieces = []
    for target, function, weight in problem.regulariser.pieces():
        terms = () if target == "policy" else function.built_in_terms()
        if terms is None or not isinstance(weight, float):
            return None
        pieces.append((target, *terms, weight))
    if len(pair) + problem.loss.size > _MOST_SHARED:
        return None
    masks = (mask.tobytes() for mask in (polytope.layout.available, polytope.support, pair, successor))
    kind = (type(polytope.model), polytope.kind, polytope.discount, type(problem.eta))
    return (polytope.layout.widths, *kind, *masks, *pieces)


@contextlib.contextmanager
def borrowed_leader(problem: Problem) -> Iterator[GeneralLeader]:
    """An unsolved leader whose sum is the problem's loss. Its arrays are not to be kept."""
    if (pattern := _pattern(problem)) is None:
        yield GeneralLeader(problem)
        return
    idle = idle_of_shape(*pattern)
    try:
        used = idle.pop()  # taken out, so that two threads never share one
    except IndexError:
        used = _Workspace(problem)
    else:
        used.take_on(problem)
    yield used.core
    if used.core.driver.step.hessian is used.hessian:
        idle.append(used)
