"""The disk cache of compiled kernels.

Numba keys a function's cache on its own file, and so serves stale code once a callee in another file
changes. Ours is keyed on all the source that the function can reach, and a damaged file counts as none.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from occupancy.jit.lanes import LANES

PACKAGE = Path(__file__).resolve().parent.parent
_IMPORT = re.compile(rb"^from (occupancy[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def source_digest(module: str) -> bytes:
    """A hash of one of our modules and of all that it imports, directly or not. Empty for any other name."""
    stem = os.path.join(PACKAGE.parent, *module.split("."))
    for path in filter(os.path.isfile, (f"{stem}.py", os.path.join(stem, "__init__.py"))):
        source = Path(path).read_bytes()
        digest = hashlib.sha256(source)
        for origin, names in _IMPORT.findall(source):
            parent = origin.decode()
            if parent != "occupancy":
                digest.update(source_digest(parent))
            for name in re.findall(r"\w+", names.decode()) if parent in _packages() else ():
                digest.update(source_digest(f"{parent}.{name}"))
        return digest.digest()
    return b""


@functools.cache
def _packages() -> set[str]:
    return {".".join(path.parent.relative_to(PACKAGE.parent).parts) for path in PACKAGE.rglob("__init__.py")}


def is_ours(function: Callable[..., Any]) -> bool:
    """Whether a function belongs to this package."""
    return (function.__module__ or "").startswith("occupancy.")


def replace_private(owner: Any, name: str, value: Any) -> None:
    """Set one of Numba's private attributes. If Numba had dropped it, a plain assignment would do nothing."""
    if not hasattr(owner, name):
        raise RuntimeError(f"Numba {numba.__version__} is not supported: its {type(owner).__name__} has no {name}")
    setattr(owner, name, value)


class _CheckedFile:
    """Stands in for Numba's index and data files: one file for each kernel and processor, led by a checksum."""

    def __init__(self, stem: str, stamp: bytes) -> None:
        self.stem, self.stamp = stem, stamp + numba.__version__.encode()

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{hashlib.sha256(repr((key, LANES)).encode()).hexdigest()[:12]}.nbc")

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.stamp + payload).digest()

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        return pickle.loads(content[32:]) if content[:32] == self._checksum(content[32:]) else None

    def save(self, key: Any, compiled: Any) -> None:
        payload, draft = serialize.dumps(compiled), Path(f"{self.stem}.{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):  # a full disk only means compiling again
            try:
                draft.write_bytes(self._checksum(payload) + payload)
                draft.replace(self._path(key))
            finally:
                draft.unlink(missing_ok=True)


def disk_cache(function: Callable[..., Any], stamp: bytes) -> Any:
    """A cache for one of our own kernels, good for as long as its module's `source_digest` is `stamp`."""
    try:
        cache = caching.FunctionCache(function)
    except RuntimeError:  # no folder is writable
        return caching.NullCache()
    stem = os.path.join(cache.cache_path, f"{function.__module__}.{function.__qualname__}".replace("<locals>", ""))
    replace_private(cache, "_cache_file", _CheckedFile(f"{stem}.{sys.implementation.cache_tag}", stamp))
    return cache
