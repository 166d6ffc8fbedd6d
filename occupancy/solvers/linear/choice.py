"""Which flow system a model gets, and which models may share one."""

import functools
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from occupancy.jit import Flags
from occupancy.jit.lanes import padded
from occupancy.mdp.dynamics import count_entries
from occupancy.solvers.linear.cyclic import DenseCycles, SparseCycles
from occupancy.solvers.linear.dense import DenseSystem
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.linear.sparse import SparseSystem
from occupancy.solvers.linear.system import FlowSystem

# Dense blocks win until they hold this many times the entries of compressed rows.
_DENSE_ADVANTAGE = 8
_NARROW, _NARROW_WITH_CYCLES, _WIDEST_SHARED, _SMALL_PAIRS = 12, 64, 24, 2000
_MOST_KINDS = 2


def _is_dense(model: Any, kept: Flags) -> bool:
    is_layered, layout = model.dynamics.is_layered, model.layout
    if model.available.size <= _SMALL_PAIRS and max(layout.widths) <= (_NARROW if is_layered else _NARROW_WITH_CYCLES):
        return True
    counts = np.add.reduceat(kept, layout.offsets[:-1], dtype=np.int64)
    dense_entries = int(counts @ counts) + layout.n_actions * int(counts[:-1] @ counts[1:])
    n_pairs = int(padded(counts).sum()) * layout.n_actions
    return is_layered and dense_entries <= _DENSE_ADVANTAGE * (count_entries(model.dynamics, kept) + n_pairs)


def system_for(model: Any, kept: Flags, is_coupled: bool = False) -> FlowSystem:
    """Dense or sparse, as the structure of a known model suggests. Its `load` must follow."""
    packing = Packing(model.layout, kept, model.dynamics.is_layered)
    if _is_dense(model, kept):
        return (DenseSystem if packing.is_layered else DenseCycles)(packing, is_coupled)
    return (SparseSystem if packing.is_layered else SparseCycles)(packing, is_coupled, model.dynamics)


# Setting up a workspace can cost more than a solve, so each model keeps its last ones. Small models share theirs
# with all others of the same shape.
_idle: "weakref.WeakKeyDictionary[Any, dict[Hashable, list[Any]]]" = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=16)
def idle_of_shape(*shape: Hashable) -> list[Any]:
    """The workspaces that all small problems with this description share."""
    return []


def idle_workspaces(model: Any, kept: Flags, kind: Hashable) -> list[Any]:
    """Where to look for a workspace of this kind, and to leave it. It must not refer to the model."""
    is_layered, widths = model.dynamics.is_layered, model.layout.widths
    is_small, shape = model.available.size <= _SMALL_PAIRS, (widths, model.n_actions, is_layered, kept.tobytes(), kind)
    if is_small and (not is_layered or max(widths) <= _NARROW):
        return idle_of_shape(*shape)
    own = _idle.setdefault(model, {})
    if (idle := own.get(shape)) is not None:
        return idle
    if len(own) >= _MOST_KINDS:
        own.clear()
    is_shared = is_small and max(widths) <= _WIDEST_SHARED and _is_dense(model, kept)
    return own.setdefault(shape, idle_of_shape(*shape) if is_shared else [])
