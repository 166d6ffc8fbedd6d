"""What a process keeps for one sweep: the user's modules, the environments, and the files that were read."""

import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from occupancy.environments.environment import Environment
from occupancy.fingerprints import Survey, fingerprint
from occupancy.options import imported, is_users
from occupancy.sweeps.description import Cell, environment_of, learner_in
from occupancy.sweeps.parcels import forget_structs
from occupancy.sweeps.reads import Reads
from occupancy.sweeps.sources import Importer, Source

_KEPT_ENVIRONMENTS = 4
# All threads share one sys.modules.
_imports_lock = threading.RLock()


@dataclasses.dataclass(frozen=True)
class Project:
    """The code of one call of `sweep`: a digest of ours, and the user's modules."""

    key: str
    package: bytes = dataclasses.field(compare=False)
    folder: str | None = dataclasses.field(compare=False)
    sources: dict[str, Source] = dataclasses.field(compare=False)


class Workspace:
    """Builds a sweep's runs, each from the state that a new process would have."""

    def __init__(self, project: Project) -> None:
        self.reads = Reads()
        self._importer = Importer(project.sources, project.folder, self.reads.note_read)
        self._environments: dict[tuple[str, int | None], tuple[Environment, str]] = {}
        self._surveys: dict[str, Survey] = {}
        self._in_use: list[tuple[Any, str]] = []  # each with its fingerprint before the run

    @contextlib.contextmanager
    def entered(self, cell: Cell) -> Iterator[None]:
        """All use of a cell's code takes place within this."""
        if not cell.has_users_code:
            yield
            return
        with _imports_lock, self._importer.in_effect(), self.reads.watching():
            try:
                yield
            finally:
                if not self.is_as_new(cell):
                    self._start_afresh()
                self._in_use.clear()

    def survey(self, name: str) -> Survey:
        """Of "module:attribute", as it is just after its import."""
        if name not in self._surveys:
            self._surveys[name] = Survey(imported(name))
        return self._surveys[name]

    def environment(self, cell: Cell, seed: int) -> Environment:
        """The environment of one of a cell's runs."""
        entry = cell.environment
        key = entry.parcel.key, seed if entry.varies_with_seed else None
        if (kept := self._environments.get(key)) is None:
            if entry.built is not None:
                env = entry.built.open()
            else:
                env = environment_of(self._opened(cell, entry.parcel.open()), seed)
            kept = env, fingerprint(env) if entry.has_users_code else ""
            self._environments = dict(list(self._environments.items())[1 - _KEPT_ENVIRONMENTS :]) | {key: kept}
        if entry.has_users_code:
            self._in_use.append(kept)
        return kept[0]

    def learner(self, cell: Cell, env: Environment) -> Any:
        """A new learner for one of a cell's runs."""
        return learner_in(env, cell.environment.told, self._opened(cell, cell.learner.parcel.open()))

    def _opened(self, cell: Cell, settings: dict[str, Any]) -> dict[str, Any]:
        if cell.has_users_code:
            self._in_use.append((settings, fingerprint(settings)))
            for value in settings.values():
                self.reads.note_named(value)
        if isinstance(name := settings["name"], str) and is_users(name):
            self.survey(name)
        return settings

    def is_as_new(self, cell: Cell) -> bool:
        """Whether the user's code that a cell runs has kept no state of its own since it was loaded."""
        if not cell.has_users_code:
            return True
        names = {entry.import_name for entry in cell} & self._surveys.keys()
        named = [(imported(name), self._surveys[name].fingerprint) for name in filter(None, names)]
        return all(fingerprint(thing) == before for thing, before in (*named, *self._in_use))

    def _start_afresh(self) -> None:
        """State that one run leaves in a module or an adversary would make the next depend on who ran it."""
        for module in self._importer.sources:
            sys.modules.pop(module, None)
        self._surveys.clear()
        self._environments = {key: kept for key, kept in self._environments.items() if not kept[1]}
        forget_structs()


@functools.lru_cache(maxsize=2)
def workspace_of(project: Project) -> Workspace:
    """This process's workspace for a sweep."""
    return Workspace(project)
