"""Which flow system a model gets, and which models may share one."""

import functools
import weakref
from collections.abc import Hashable
from typing import Any

from occupancy.jit import Flags
from occupancy.mdp.dynamics import count_entries
from occupancy.solvers.linear.cyclic import DenseCycles, SparseCycles
from occupancy.solvers.linear.dense import DenseSystem
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.linear.sparse import SparseSystem
from occupancy.solvers.linear.system import FlowSystem

# Dense blocks win until they hold this many times the entries of compressed rows.
_DENSE_ADVANTAGE = 8
_NARROW, _NARROW_WITH_CYCLES, _SMALL_PAIRS = 24, 64, 2000
_MOST_KINDS = 2


def _is_small(model: Any) -> bool:
    """Whether it is solved as a dense model whatever its probabilities."""
    narrow = _NARROW if model.dynamics.is_layered else _NARROW_WITH_CYCLES
    return model.n_states * model.n_actions <= _SMALL_PAIRS and max(model.layout.widths) <= narrow


def system_for(model: Any, kept: Flags, is_coupled: bool = False) -> FlowSystem:
    """Dense or sparse, as the structure of a known model suggests. Its `load` must follow."""
    packing = Packing(model.layout, kept, model.dynamics.is_layered)
    if not packing.is_layered:
        return (
            DenseCycles(packing, is_coupled) if _is_small(model) else SparseCycles(packing, is_coupled, model.dynamics)
        )
    counts = packing.counts
    dense_entries = int(counts @ counts) + model.n_actions * int(counts[:-1] @ counts[1:])
    if _is_small(model) or dense_entries <= _DENSE_ADVANTAGE * (count_entries(model.dynamics, kept) + packing.n_pairs):
        return DenseSystem(packing, is_coupled)
    return SparseSystem(packing, is_coupled, model.dynamics)


# Setting up a workspace can cost more than a solve, so each model keeps its last ones. Small models share theirs
# with all others of the same shape.
_idle: "weakref.WeakKeyDictionary[Any, dict[Hashable, list[Any]]]" = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=16)
def idle_of_shape(*shape: Hashable) -> list[Any]:
    """The workspaces that all small problems with this description share."""
    return []


def idle_workspaces(model: Any, kept: Flags, kind: Hashable) -> list[Any]:
    """Where to look for a workspace of this kind, and to leave it. It must not refer to the model."""
    is_layered = model.dynamics.is_layered
    if _is_small(model) if is_layered else model.available.size <= _SMALL_PAIRS:
        return idle_of_shape(model.layout.widths, model.n_actions, is_layered, kept.tobytes(), kind)
    key, own = (kept.tobytes(), kind), _idle.setdefault(model, {})
    if key not in own and len(own) >= _MOST_KINDS:
        own.clear()
    return own.setdefault(key, [])
