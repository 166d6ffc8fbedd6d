"""Which flow system a model gets."""

from typing import Any

import numpy as np

from occupancy.jit import Flags
from occupancy.jit.lanes import padded
from occupancy.mdp.dynamics import count_entries
from occupancy.solvers import settings
from occupancy.solvers.linear.cyclic import DenseCycles, SparseCycles
from occupancy.solvers.linear.dense import DenseSystem
from occupancy.solvers.linear.packing import Packing
from occupancy.solvers.linear.sparse import SparseSystem
from occupancy.solvers.linear.system import FlowSystem


def is_narrow(model: Any) -> bool:
    """Whether it is so small that dense blocks win whatever its entries."""
    widest = settings.NARROW if model.dynamics.is_layered else settings.NARROW_WITH_CYCLES
    return model.available.size <= settings.SMALL_PAIRS and max(model.layout.widths) <= widest


def is_dense(model: Any, kept: Flags) -> bool:
    """Whether dense blocks win."""
    is_layered, layout = model.dynamics.is_layered, model.layout
    if is_narrow(model):
        return True
    counts = np.add.reduceat(kept, layout.offsets[:-1], dtype=np.int64)
    dense_entries = int(counts @ counts) + layout.n_actions * int(counts[:-1] @ counts[1:])
    n_pairs = int(padded(counts).sum()) * layout.n_actions
    return is_layered and dense_entries <= settings.DENSE_ADVANTAGE * (count_entries(model.dynamics, kept) + n_pairs)


def system_for(model: Any, kept: Flags, is_coupled: bool = False) -> FlowSystem:
    """Dense or sparse, as the structure of a known model suggests. Its `load` must follow."""
    packing = Packing(model.layout, kept, model.dynamics.is_layered)
    if is_dense(model, kept):
        return (DenseSystem if packing.is_layered else DenseCycles)(packing, is_coupled)
    return (SparseSystem if packing.is_layered else SparseCycles)(packing, is_coupled, model.dynamics)
