"""Unused engines, kept because building one can cost more than a solve."""

import functools
import weakref
from collections.abc import Hashable
from typing import Any

from occupancy.jit import Flags
from occupancy.solvers.linear.choice import is_dense, is_narrow
from occupancy.solvers.settings import MOST_KINDS, MOST_SHAPES, SMALL_PAIRS, WIDEST_SHARED

_of_model: "weakref.WeakKeyDictionary[Any, dict[Hashable, list[Any]]]" = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=MOST_SHAPES)
def idle_of_shape(*shape: Hashable) -> list[Any]:
    """The engines that all small problems with this description share."""
    return []


def idle_of_model(model: Any, kept: Flags, kind: Hashable) -> list[Any]:
    """Where to look for a packed engine of this kind, and to leave it. It must not refer to the model.

    Each model keeps its last ones. Small dense models share theirs with all others of the same shape.
    """
    shape = (model.layout.widths, model.n_actions, model.dynamics.is_layered, kept.tobytes(), kind)
    if is_narrow(model):
        return idle_of_shape(*shape)
    own = _of_model.setdefault(model, {})
    if (idle := own.get(shape)) is not None:
        return idle
    if len(own) >= MOST_KINDS:
        own.clear()
    is_shared = model.available.size <= SMALL_PAIRS and max(shape[0]) <= WIDEST_SHARED and is_dense(model, kept)
    return own.setdefault(shape, idle_of_shape(*shape) if is_shared else [])
