"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import csv
import io
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from occupancy.errors import TooLargeError

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once it is complete and on disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)


def csv_text(records: Sequence[dict[str, Any]]) -> str:
    """A table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text, header = io.StringIO(), list(dict.fromkeys(name for record in records for name in record))
    writer = csv.writer(text)
    rows: list[list[Any]] = [header, *([record.get(name) for name in header] for record in records)]
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell for cell in row
        )
    return text.getvalue()


def write_csv(path: FilePath, records: Sequence[dict[str, Any]]) -> None:
    """Write a table, as `csv_text` has it."""
    with atomic_write(path) as file:
        file.write(csv_text(records).encode())


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file's name, or a place in it, before the message of any ValueError raised within."""
    try:
        yield
    except ValueError as error:
        raise (TooLargeError if isinstance(error, TooLargeError) else ValueError)(f"{place}: {error}") from None
