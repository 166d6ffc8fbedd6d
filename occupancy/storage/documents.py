"""Nested data with arrays in it, stored as JSON or as NPZ. Nothing is ever pickled."""

import collections
import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from occupancy.errors import TooLargeError, one_of
from occupancy.files import FilePath, atomic_write

VERSION = 3
MAX_JSON_BYTES, MAX_NPZ_BYTES = 1_000_000_000, 8_000_000_000
_SPELLINGS = {math.inf: "Infinity", -math.inf: "-Infinity"}


def _is_npz(path: FilePath) -> bool:
    return one_of(f"kind of file for {path}", Path(path).suffix.lower(), (".json", ".npz")) == ".npz"


def write_document(path: FilePath, kind: str, fields: dict[str, Any]) -> None:
    """Write `fields` under a header that names their kind and the format's version."""
    arrays: dict[str, Any] | None = {} if _is_npz(path) else None
    document = _plain({"format": f"occupancy-{kind}", "version": VERSION} | fields, arrays)
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    with atomic_write(path) as file:
        if arrays is None:
            file.write(text + b"\n")
        else:
            np.savez_compressed(file, allow_pickle=False, document=np.frombuffer(text, np.uint8), **arrays)


def _plain(value: Any, arrays: dict[str, Any] | None) -> Any:
    """`value` in JSON's own types. Arrays move into `arrays`, if it is given, and leave their names behind."""
    if isinstance(value, dict):
        return {key: _plain(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, arrays) for item in value]
    if isinstance(value, np.ndarray) and arrays is not None:
        arrays[name := f"array_{len(arrays)}"] = value
        return {"npz": name}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else _plain(value.tolist(), None)
    return _SPELLINGS.get(value, "NaN") if isinstance(value, float) and not math.isfinite(value) else value


def read_document(path: FilePath) -> Any:
    """A file's contents. Raises ValueError if it is cut short or is not what its name says."""
    try:
        if not _is_npz(path):
            _check_bytes(Path(path).stat().st_size, MAX_JSON_BYTES, "a JSON file")
            return json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()), MAX_NPZ_BYTES, "an NPZ file")
        with np.load(path, allow_pickle=False) as arrays:
            if "document" not in arrays:
                raise ValueError("this NPZ file was not written by occupancy")
            return json.loads(
                arrays["document"].tobytes(), object_hook=lambda item: arrays[item["npz"]] if "npz" in item else item
            )
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON, or is cut short: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RecursionError, MemoryError) as error:
        raise ValueError(f"it is damaged or cut short: {error}") from None


def _check_bytes(size: int, limit: int, kind: str) -> None:
    if size > limit:
        raise TooLargeError(f"it holds {size:,} bytes; the limit for {kind} is {limit:,}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in collections.Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the field {key!r} appears twice")
    return dict(pairs)


class Fields(dict[str, Any]):
    """A mapping from a file, in which a missing or an unknown field is a ValueError."""

    def __init__(self, name: str, mapping: Any, known: tuple[str, ...] | None = None) -> None:
        if not isinstance(mapping, dict):
            raise ValueError(f"{name} must be a table of fields, not {type(mapping).__name__}")
        for key in mapping if known is not None else ():
            one_of(f"field in {name}", key, known or ())
        super().__init__(mapping)
        self.name = name

    def __missing__(self, key: str) -> Any:
        raise ValueError(f"{self.name} has no field {key!r}")
