"""`sweep`, and the folder that it keeps.

runs/ID.json is a finished run, checkpoints/ID.npz an unfinished one, and sweep.json lists the runs of the latest
description. A run's ID changes with its settings and its code. One that read a file which has changed since
moves to outdated/. So no result is ever overwritten or mistaken.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from occupancy.errors import real
from occupancy.files import FilePath, naming, write_csv
from occupancy.progress import progress_bar
from occupancy.running.run import run
from occupancy.solvers.solve import thread_count
from occupancy.storage.documents import Fields, write_document
from occupancy.storage.result import Result
from occupancy.storage.save_load import load, read_items, save
from occupancy.storage.settings import encode_setting
from occupancy.sweeps.outcome import SweepResult as SweepResult
from occupancy.sweeps.outcome import collect
from occupancy.sweeps.planning import plan
from occupancy.sweeps.pools import Cluster, Lost, Processes
from occupancy.sweeps.reads import Disk, file_digest
from occupancy.sweeps.runs import Job, Outcome, advance
from occupancy.sweeps.workspace import Project, workspace_of


def sweep(
    description: FilePath | Mapping[str, Any],
    out: FilePath,
    jobs: int | None = None,
    scheduler: str | None = None,
    *,
    checkpoint_seconds: float = 60.0,
    progress: bool = True,
) -> SweepResult:
    """Carry out each run of `description`, a TOML file or a dict, for which the folder `out` has no current result.

    It uses `jobs` processes (by default one a core), or the Dask `scheduler` at that address. A failed run
    is reported and the rest go on. A learner that offers its state is checkpointed every `checkpoint_seconds`.
    """
    count, seconds = thread_count(jobs), real("checkpoint_seconds", checkpoint_seconds, least=0)
    with contextlib.ExitStack() as stack:
        stack.callback(workspace_of.cache_clear)
        pool: Processes | Cluster = stack.enter_context(processes := Processes(count))
        with _made(Path(out)):
            project, planned = plan(description, processes)
        folder = _Folder(Path(out))
        listing = folder.begin(planned)
        finished = {job.identity: result for job in planned if (result := folder.current_result(job)) is not None}
        errors = {job.identity: job.failure for job in planned if job.failure is not None}
        waiting = {job.identity: job for job in planned if job.identity not in finished and job.failure is None}
        if scheduler is not None:
            processes.close()
            pool = stack.enter_context(Cluster(scheduler))
        elif count > 1:
            _compile_once(project, list(waiting.values()))
        bar = progress_bar(progress, total=len(planned), initial=len(planned) - len(waiting), unit="run")
        stack.enter_context(bar)
        while waiting:
            outcomes = _advance_all(project, list(waiting.values()), pool, folder, seconds)
            for job, (result, checkpoint, error) in outcomes:
                if checkpoint is not None and not (error := folder.contradiction(checkpoint["result"]["settings"])):
                    write_document(folder.checkpoint_path(job.identity), "checkpoint", checkpoint)
                    continue
                if result is not None and not (error := folder.contradiction(result.settings)):
                    finished[job.identity] = folder.store(job, result)
                else:
                    errors[job.identity] = str(error)
                del waiting[job.identity]
                bar.update()
    outcome, records = collect(listing, finished, errors)
    write_csv(folder.path / "summary.csv", records)
    return outcome


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make the folder before users' code can list the one around it, and take it back if the sweep is refused."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for each in new:
                each.rmdir()
        raise


def load_sweep(folder: FilePath) -> SweepResult:
    """The finished runs of the sweep that was last started in `folder`."""
    path = Path(folder) / "sweep.json"
    if not path.exists():
        raise ValueError(f"{folder} holds no sweep: it has no sweep.json")
    with naming(path):
        listing = [Fields("a run", each) for each in read_items(path)[0][1]["runs"]]
        paths = {entry["id"]: _Folder(Path(folder)).result_path(entry["id"]) for entry in listing}
    return collect(listing, {identity: load(each) for identity, each in paths.items() if each.exists()}, {})[0]


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path, self._disk = path, Disk()
        self._resumed: set[str] = set()

    def result_path(self, identity: str) -> Path:
        return self.path / "runs" / f"{identity}.json"

    def checkpoint_path(self, identity: str) -> Path:
        return self.path / "checkpoints" / f"{identity}.npz"

    def begin(self, jobs: list[Job]) -> list[dict[str, Any]]:
        """Write the list of runs, and return it."""
        for part in ("runs", "checkpoints"):
            (self.path / part).mkdir(parents=True, exist_ok=True)
        listing = [
            {"id": job.identity, "environment": job.cell.environment_label, "learner": job.learner_label}
            | {"seed": job.seed}
            for job in jobs
        ]
        write_document(self.path / "sweep.json", "sweep", {"runs": listing})
        return listing

    def current_result(self, job: Job) -> Result | None:
        """The stored result, unless it is damaged or rests on a file that has changed."""
        if (path := self.result_path(job.identity)).exists():
            with contextlib.suppress(ValueError):
                if self._disk.still_holds(_files((result := load(path)).settings)):
                    return result
            self._set_aside(path)
        return None

    def checkpoint(self, job: Job) -> dict[str, Any] | None:
        """The same for a checkpoint. Only those of an earlier sweep are in doubt."""
        is_ours = job.identity in self._resumed
        self._resumed.add(job.identity)
        if (path := self.checkpoint_path(job.identity)).exists():
            with naming(path) if is_ours else contextlib.suppress(ValueError):
                fields = read_items(path)[0][1]
                if is_ours or self._disk.still_holds(_files(fields["result"]["settings"])):
                    return dict(fields)
            self._set_aside(path)
        return None

    def contradiction(self, settings: Mapping[str, Any]) -> str | None:
        """What to say if a run that has just come back read other data than are here."""
        if paths := self._disk.contradicted(_files(settings)):
            return f"{paths[0]} changed during the sweep, or the worker has another copy of it"
        return None

    def store(self, job: Job, result: Result) -> Result:
        """Save a result together with its description, and return that."""
        entries = {"environment": job.cell.environment, "entry": job.cell.learner}
        stored = {
            name: {key: _plain(value) for key, value in entry.parcel.content.items()} for name, entry in entries.items()
        }
        result = dataclasses.replace(result, settings={**result.settings, **stored})
        save(result, self.result_path(job.identity))
        self.checkpoint_path(job.identity).unlink(missing_ok=True)
        return result

    def _set_aside(self, path: Path) -> None:
        (self.path / "outdated").mkdir(exist_ok=True)
        path.replace(self.path / "outdated" / f"{path.stem}-{file_digest(str(path))[:8]}{path.suffix}")


def _files(settings: Mapping[str, Any]) -> dict[str, str]:
    return dict(settings.get("files", ()))


def _plain(value: Any) -> Any:
    """An option as its file gives it back, so that the summary is the same after resuming."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist()) if value.dtype.hasobject else value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else encode_setting(value)


def _advance_all(
    project: Project, jobs: list[Job], pool: Processes | Cluster, folder: _Folder, seconds: float
) -> Iterator[tuple[Job, Outcome]]:
    """Take each run to its end or its next checkpoint. With one job, only users' code needs another process."""
    is_alone = isinstance(pool, Processes) and pool.count == 1
    here: list[Job] = []
    away: list[Job] = []
    for job in jobs:
        (here if job.stays_here or (is_alone and not job.cell.has_users_code) else away).append(job)

    def work(job: Job) -> functools.partial[Outcome]:
        return functools.partial(advance, project, job, folder.checkpoint(job), seconds)

    sent = ((away[index], outcome) for index, outcome in pool.carry_out([work(job) for job in away])) if away else ()
    for job, outcome in itertools.chain(sent, ((job, work(job)()) for job in here)):
        yield job, Outcome(error=outcome.reason) if isinstance(outcome, Lost) else outcome


def _compile_once(project: Project, jobs: list[Job]) -> None:
    """Fill the disk cache here, so that the workers do not all compile the same kernels."""
    workspace = workspace_of(project)
    for job in {(job.cell.learner.name, job.cell.unit): job for job in jobs if not job.cell.has_users_code}.values():
        rounds: dict[str, Any] = {job.cell.unit: 1}
        with contextlib.suppress(Exception):  # the run itself will report it
            env = workspace.environment(job.cell, job.seed)
            run(workspace.learner(job.cell, env), env, **rounds, progress=False)
