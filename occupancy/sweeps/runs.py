"""Carrying out one run, here or elsewhere. Workers write no files: all that they make comes back to the caller."""

import dataclasses
import math
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from occupancy.jit.cache import source_digest
from occupancy.running.report import usual_times
from occupancy.running.run import run
from occupancy.storage.checkpoints import can_checkpoint, encode_checkpoint, restore_checkpoint
from occupancy.storage.documents import Fields
from occupancy.storage.result import Result, curves_of
from occupancy.storage.save_load import decode_result, encode_result
from occupancy.sweeps.description import Cell
from occupancy.sweeps.reads import REWRITTEN
from occupancy.sweeps.workspace import Project, Workspace, workspace_of

# Of all our code that a run uses. Taken at import, so that it describes what this process loaded.
PACKAGE_DIGEST = source_digest(__name__)
# A run is played in pieces, between which it looks at the clock. Each piece's length follows from the last one's
# pace, which a short piece shows only roughly.
_MOST_GROWTH, _LEAST_SECONDS = 32, 0.1


class Job(NamedTuple):
    """One run. `identity` is a hash of all that its result is known to depend on before it starts."""

    identity: str
    cell: Cell
    learner_label: str
    seed: int
    stays_here: bool
    failure: str | None  # if building it failed already


class Outcome(NamedTuple):
    """Exactly one of a finished result, a checkpoint and an error."""

    result: Result | None = None
    checkpoint: dict[str, Any] | None = None
    error: str | None = None


def in_words(error: BaseException) -> str:
    """An exception, and the line that raised it."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(where.filename).name}:{where.lineno})"


def advance(project: Project, job: Job, checkpoint: dict[str, Any] | None, seconds: float) -> Outcome:
    """Take a run from its start or its `checkpoint` to its end, or to a new checkpoint after `seconds`."""
    if project.package != PACKAGE_DIGEST:
        return Outcome(error="its worker has loaded another version of occupancy; install this one, and restart both")
    workspace = workspace_of(project)
    try:
        with workspace.entered(job.cell):
            return _advance(workspace, job, checkpoint, seconds)
    except (Exception, SystemExit) as error:  # one failed run must not stop the others
        return Outcome(error=in_words(error))


def _advance(workspace: Workspace, job: Job, checkpoint: dict[str, Any] | None, seconds: float) -> Outcome:
    cell, left = job.cell, max(seconds, _LEAST_SECONDS)
    env = workspace.environment(cell, job.seed)
    learner, total, result = workspace.learner(cell, env), cell.environment.told[cell.unit], None
    if checkpoint is not None:
        fields = Fields("the checkpoint", checkpoint)
        learner, result = (restore_checkpoint(learner, fields), decode_result(Fields("result", fields["result"])))
    files = {} if result is None else dict(result.settings.get("files", ()))
    times, piece = np.array(usual_times(0, total)), 1 if can_checkpoint(learner) else total
    while True:
        done = getattr(learner, cell.unit)
        if done >= total:
            raise ValueError(f"the learner has played {done:,} {cell.unit} already; each run needs a new one")
        end = min(done + piece, total)
        rounds: dict[str, Any] = {cell.unit: end - done, "comparator": cell.environment.told.get("comparator")}
        latest = run(learner, env, seed=job.seed, times=times[(times > done) & (times < end)], progress=False, **rounds)
        result = _joined(result, latest, times)
        for path, digest in workspace.reads.digests.items() if cell.has_users_code else ():
            files[path] = digest if files.get(path, digest) == digest else REWRITTEN
        if files:
            settings = result.settings | {"files": sorted(map(list, files.items()))}
            result = dataclasses.replace(result, settings=settings)
        if end == total:
            return Outcome(result)
        if (left := left - latest.seconds) <= 0:
            if workspace.is_as_new(cell):
                return Outcome(checkpoint=encode_checkpoint(learner) | {"result": encode_result(result)})
            piece = total  # a checkpoint cannot hold state that users' code keeps outside the learner
        else:
            planned = max(left / 2, _LEAST_SECONDS)
            piece = math.ceil(piece * min(planned / max(latest.seconds, 1e-9), _MOST_GROWTH))


def _joined(earlier: Result | None, later: Result, times: Any) -> Result:
    """Both as one. The end of the earlier is kept only if it is among `times`, so that no trace of the clock stays."""
    if earlier is None:
        return later
    names = ("times", *curves_of(later))
    kept = np.isin(earlier.times, times)
    curves: dict[str, Any] = {name: np.append(getattr(earlier, name)[kept], getattr(later, name)) for name in names}
    return dataclasses.replace(later, start=earlier.start, seconds=earlier.seconds + later.seconds, **curves)
