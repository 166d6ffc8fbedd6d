"""What a learner has learned, as named arrays and numbers. These names are the checkpoint format.

Tables are (S, A) and counts are by pair and successor, whatever order the kernels keep them in. Nothing
that can be derived is stored: a factor, for one, is rebuilt from the weights that it was built at.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from occupancy.algorithms.ftrl_core import FTRLCore
from occupancy.algorithms.ht_ftrl_uob import UOBCore, adopt_model
from occupancy.algorithms.learned_model import LearnedModel, estimate_rows
from occupancy.algorithms.model_based import Beliefs, ContinuingPlannerCore, EpisodicPlannerCore, relist
from occupancy.algorithms.psrl import Posterior
from occupancy.algorithms.q_learning import QCore
from occupancy.algorithms.uob_reps import REPSCore, adopt_bounds
from occupancy.mdp.inputs import as_array
from occupancy.solvers.newton.state import factorise_weights


class _Field(NamedTuple):
    name: str
    owner: Any
    attribute: str
    index: Any = None  # into the attribute, if it is stored in another order
    below: int | None = None  # for indices, which kernels use unchecked

    def read(self) -> Any:
        value = getattr(self.owner, self.attribute)
        return value if self.index is None else value[self.index]

    def write(self, saved: Any) -> None:
        value, current = as_array(self.name, saved), self.read()
        if value.size != np.size(current) or (value.size and value.shape != np.shape(current)):
            raise ValueError(f"{self.name} has shape {value.shape}, but {np.shape(current)} is needed")
        if np.isnan(value).any() or (self.below is not None and not ((value >= 0) & (value < self.below)).all()):
            raise ValueError(f"{self.name} holds a value that is out of range")
        if isinstance(current, np.ndarray):
            getattr(self.owner, self.attribute)[... if self.index is None else self.index] = value.reshape(
                current.shape
            )
        else:
            setattr(self.owner, self.attribute, type(current)(value))


# A callable among the fields rebuilds what follows from those before it.
_Plan = Iterator[_Field | Callable[[], None]]


def _plain(owner: Any, *names: str) -> _Plan:
    return (_Field(name, owner, name) for name in names)


def _model(model: LearnedModel) -> _Plan:
    yield from _plain(model, "epoch", "visits", "frozen_visits", "counts", "frozen_counts")
    yield lambda: estimate_rows(model, True)


def _ftrl(core: FTRLCore) -> _Plan:
    newton, packing = core.newton, core.newton.packing
    if isinstance(core, UOBCore):
        yield from _model(core.model)
        yield lambda: adopt_model(core)
    slots = packing.slot_of[packing.slot_of >= 0]
    pairs = packing.first_pair[slots, None] + packing.stride[slots, None] * np.arange(packing.n_actions)
    yield from _plain(core, "episodes", "clock", "eta", "skipped", "is_prepared", "x", "policy")
    for name, attribute in {"centring_visits": "visits", "running_mean": "mean", "centre": "centre"}.items():
        yield _Field(name, core, attribute, pairs)
    for name in ("loss", "loss_error", "slack", "flow", "weight"):
        yield _Field(name, newton, name, pairs)
    yield from _plain(newton, "rate", "wear", "total_iterations", "factorisations")
    yield from _plain(newton, "factor_is_usable", "factor_age", "factor_steps", "factor_total", "recent_steps")
    yield lambda: factorise_weights(newton)


def _reps(core: REPSCore) -> _Plan:
    yield from _model(core.model)
    yield lambda: adopt_bounds(core)
    yield from _plain(core, "episodes")
    yield from _plain(core.newton.rows, "pair_loss", "entry_loss")


def _beliefs(beliefs: Beliefs) -> _Plan:
    planner, sets = beliefs.planner, beliefs.planner.sets
    yield from _plain(beliefs, "epochs", "visits", "summaries")
    yield _Field("frozen_visits", planner, "visits")
    for table, width in enumerate(np.diff(planner.offsets)[: len(sets.first_row) - 1]):
        columns = sets.column_start[sets.first_column[table] : sets.first_column[table + 1]]
        yield _Field(f"counts_{table}", beliefs, "counts", np.arange(width * planner.loss.shape[1])[:, None] + columns)
    yield lambda: relist(beliefs)
    yield from _plain(planner, "values")
    yield _Field("actions", planner, "actions", below=planner.loss.shape[1])
    yield from (
        _plain(beliefs.stream, "seed") if isinstance(beliefs, Posterior) else _plain(beliefs, "log_term", "estimates")
    )


def _plan(core: Any) -> _Plan:
    if isinstance(core, FTRLCore):
        yield from _ftrl(core)
    elif isinstance(core, REPSCore):
        yield from _reps(core)
    elif isinstance(core, QCore):
        yield from _plain(core, "episodes", "policy", "Q", "V", "visits", "loss_sum", "ahead")
        yield from _plain(core, "next_mean", "next_squares", "last_beta")
        yield _Field("greedy", core, "greedy", below=core.Q.shape[1])
    elif isinstance(core, EpisodicPlannerCore):
        yield from _plain(core, "episodes", "policy", "is_prepared")
        yield from _beliefs(core.beliefs)
    else:
        yield from _plain(core, "steps", "origin", "restart", "committed_until")
        yield from _beliefs(core.beliefs)


def remember(learner: Any) -> dict[str, Any]:
    """A built-in learner's state. A solve that is under way is finished first, which changes no result."""
    if isinstance(learner.core, FTRLCore):
        learner.prepare()
    elif isinstance(learner.core, ContinuingPlannerCore) and learner.core.is_planning:
        learner.act(0)
    return {field.name: field.read() for field in _plan(learner.core) if isinstance(field, _Field)}


def recall(learner: Any, state: dict[str, Any]) -> None:
    """Give a new learner the state of one that was built in the same way."""
    for step in _plan(learner.core):
        if not isinstance(step, _Field):
            step()
        elif step.name not in state:
            raise ValueError(f"the state has no field {step.name!r}")
        else:
            step.write(state[step.name])
