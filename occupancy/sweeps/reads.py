"""What users' code learns from the disk. A stored run is current only while it would learn the same.

An input is a file's content, the names in a folder (whose key ends in a separator), or whether a path exists (whose
key starts with "exists: ").
"""

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from occupancy.fingerprints.code import is_installed, is_library
from occupancy.jit.cache import PACKAGE

# In place of a digest, for a file that the code changed after reading it. It matches no file.
REWRITTEN = "rewritten"
_MISSING, _EXISTS = "missing", "exists: "
_MACHINERY = (f"{PACKAGE}{os.sep}", "/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
# Tracebacks and Numba quote source lines, the importer has its own account, and metadata is no input.
_NOT_READERS = ("tokenize", "importlib._bootstrap_external", "zipimport", "importlib.metadata", "importlib_metadata")
_PATH_HELPERS = ("os", "genericpath", "posixpath", "ntpath", "pathlib", "glob")
_watchers: list["Reads"] = []
_noting = threading.local()


def file_digest(key: str) -> str:
    """A hash of what an input is now."""
    try:
        if key.startswith(_EXISTS):
            return "yes" if os.path.exists(key.removeprefix(_EXISTS)) else _MISSING
        if key.endswith(os.sep):
            return hashlib.sha256(ascii(sorted(set(os.listdir(key)) - {"__pycache__"})).encode()).hexdigest()
        with open(key, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return _MISSING


class Reads:
    """Digests by path, as the code spelled it, each taken when the code first came to it."""

    def __init__(self) -> None:
        self._read: dict[str, str] = {}
        self._touched: dict[str, str] = {}  # those that are no input if the code goes on to write them
        self._written: set[str] = set()

    @property
    def digests(self) -> dict[str, str]:
        """All that a result may depend on."""
        touched = {key: digest for key, digest in self._touched.copy().items() if not self._is_written(key)}
        return touched | {key: REWRITTEN if self._is_written(key) else each for key, each in self._read.copy().items()}

    def _is_written(self, key: str) -> bool:
        return os.path.abspath(key.removeprefix(_EXISTS)) in self._written

    def _note(self, digests: dict[str, str], key: str) -> None:
        if key not in digests and not self._is_written(key):
            with _unwatched():
                digests[key] = file_digest(key)

    def note_read(self, path: str) -> None:
        """A file is about to be read. One that the code wrote itself is no input."""
        self._note(self._read, path)

    def note_named(self, value: Any) -> None:
        """An option or a command's argument may name a file, which compiled code could read unseen."""
        if isinstance(value, str | os.PathLike) and os.path.isfile(value):
            self._note(self._touched, os.fsdecode(value))

    def hear(self, event: str, target: Any, *details: Any) -> None:
        """Python is about to open, list or look for a path, or to start a program."""
        if event == "subprocess.Popen":
            for argument in details[0][os.path.isabs(target) :]:  # an installed program differs between machines
                self.note_named(argument)
            return
        whole = os.path.abspath(path := os.fsdecode(target or "."))
        is_cache = os.path.splitext(path)[1] in (".pyc", ".nbc", ".nbi") or ".dist-info" in path or ".egg-info" in path
        if is_cache or whole.startswith(_MACHINERY) or is_installed(whole):
            return
        if event == "open":
            is_plain = os.path.isfile(path) or not os.path.exists(path)
            if is_plain and not details[1] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self.note_read(path)
            if details[1] & (os.O_WRONLY | os.O_RDWR):
                self._written.add(whole)
        elif event == "sqlite3.connect":
            self.note_named(path)
        else:
            self._note(self._touched, _EXISTS + path if event == "os.stat" else os.path.join(path, ""))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Within this, what any thread of the process reads is noted."""
        _listen()
        plain = os.stat, os.lstat
        os.stat, os.lstat = map(_heard, plain)
        _watchers.append(self)
        try:
            yield
        finally:
            _watchers.pop()
            os.stat, os.lstat = plain


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    earlier, _noting.is_on = getattr(_noting, "is_on", False), True
    try:
        yield
    finally:
        _noting.is_on = earlier


def _tell(event: str, arguments: tuple[Any, ...]) -> None:
    if not getattr(_noting, "is_on", False) and not isinstance(arguments[0], int):
        with _unwatched():
            for reads in _watchers[-1:]:
                reads.hear(event, *arguments)


def _heard(stat: Callable[..., Any]) -> Any:
    """Python has no audit event for `os.path.exists` and its like. They count where the user's own code asks."""

    @functools.wraps(stat)
    def heard(path: Any, **options: Any) -> Any:
        caller: Any = sys._getframe(1)
        while caller.f_back and str(caller.f_globals.get("__name__")).partition(".")[0] in _PATH_HELPERS:
            caller = caller.f_back
        if not is_library(caller.f_globals):
            _tell("os.stat", (path,))
        return stat(path, **options)

    return heard


@functools.cache
def _listen() -> None:
    events = frozenset(("open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"))

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events and _watchers and sys._getframe(1).f_globals.get("__name__") not in _NOT_READERS:
            _tell(event, arguments)

    sys.addaudithook(hear)


class Disk:
    """Compares recorded digests with the files here, reading each again only if it seems to have changed."""

    def __init__(self) -> None:
        self._digest = functools.cache(lambda path, *status: file_digest(path))

    def digest(self, path: str) -> str:
        """As `file_digest`."""
        if not _is_content(path):
            return file_digest(path)
        try:
            status = os.stat(path)
        except OSError:
            return _MISSING
        return self._digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def still_holds(self, digests: dict[str, str]) -> bool:
        """Whether every file is as recorded."""
        return all(self.digest(path) == digest for path, digest in digests.items())

    def contradicted(self, digests: dict[str, str]) -> list[str]:
        """The files that a run read, and that are here with another content."""
        read = (item for item in digests.items() if _is_content(item[0]) and item[1] not in (REWRITTEN, _MISSING))
        return [path for path, digest in read if self.digest(path) not in (digest, _MISSING)]


def _is_content(key: str) -> bool:
    return not key.startswith(_EXISTS) and not key.endswith(os.sep)
