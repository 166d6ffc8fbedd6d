"""The disk cache of compiled kernels.

Numba keys a function's cache on its own file, and so serves stale code once a callee in another file
changes. Ours is keyed on all the source that the function can reach.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching

PACKAGE = Path(__file__).resolve().parent.parent
# Imports only ever point to the left.
IMPORT_ORDER = ("jit", "mdp", "polytope", "solvers", "algorithms", "environments", "experiments")


@functools.cache
def _source_digest(subpackage: str) -> bytes:
    position = IMPORT_ORDER.index(subpackage)
    digest = hashlib.sha256(_source_digest(IMPORT_ORDER[position - 1]) if position else b"")
    for path in sorted((PACKAGE / subpackage).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def is_ours(function: Callable[..., Any]) -> bool:
    """Whether a function belongs to this package."""
    return (function.__module__ or "").startswith("occupancy.")


def disk_cache(function: Callable[..., Any]) -> Any:
    """A cache for one of our own kernels. A user's kernel gets none, as we cannot tell when it is stale."""
    if not is_ours(function):
        return caching.NullCache()
    try:
        cache = caching.FunctionCache(function)
    except RuntimeError:  # no folder is writable
        return caching.NullCache()
    cache._cache_file._source_stamp = _source_digest(function.__module__.split(".")[1])
    return cache
