"""From a description to runs, each with a label and an ID. Every cell is built once, so that any mistake shows now."""

import contextlib
import functools
import hashlib
import logging
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from occupancy.environments.simulators import comparator_for
from occupancy.errors import SolverError
from occupancy.files import FilePath, naming
from occupancy.fingerprints import doubt, fingerprint
from occupancy.running.named_learners import takes_budgets
from occupancy.sweeps.description import Cell, as_text, expand, labelled, read_sweep, with_libraries
from occupancy.sweeps.parcels import CannotTravel
from occupancy.sweeps.pools import Lost, Processes
from occupancy.sweeps.runs import PACKAGE_DIGEST, Job, in_words
from occupancy.sweeps.sources import Snapshot
from occupancy.sweeps.workspace import Project, workspace_of


class _Built(NamedTuple):
    """What building a cell shows. `contents` is a fingerprint of all that its results depend on, but the seed."""

    name: str
    preset: str | None
    overrides: dict[str, str]
    contents: str
    failure: str | None = None
    lacks_budgets: bool = False  # it is the user's own, and has no parameter for the environment's budgets


def plan(description: FilePath | Mapping[str, Any], processes: Processes) -> tuple[Project, list[Job]]:
    """The code and the runs of a sweep. The user's code is tried in one of `processes`, and not in this one."""
    with contextlib.nullcontext() if isinstance(description, Mapping) else naming(description):
        if isinstance(description, Mapping):
            spec, snapshot = dict(description), Snapshot(None)
        else:
            spec, snapshot = read_sweep(description), Snapshot(str(Path(description).resolve().parent))
        cells, seeds = expand(spec, snapshot, key := uuid.uuid4().hex)
        project = Project(key, PACKAGE_DIGEST, snapshot.folder, snapshot.sources)
        jobs, labels, notices = [], set(), {}
        for cell in cells:
            built, obstacle = _try(project, cell, seeds[0], processes)
            label = _learner_label(cell, built)
            if (cell.environment_label, label) in labels:
                raise ValueError(f"{cell.learner_place}: two entries are both called {label!r} here; give one a label")
            labels.add((cell.environment_label, label))
            if obstacle:
                notices[obstacle] = f"{label} runs in this process, since it cannot be sent to another: {obstacle}"
            if built.lacks_budgets:
                notices[label] = (
                    f"{label} is not told the budgets of {cell.environment_label}, since it has no parameter "
                    "polytope or budgets; if that is meant, set ignore_budgets to true"
                )
            if reason := doubt(built.contents):
                notices[reason] = f"{label} in {cell.environment_label} runs anew in every sweep, since {reason}"
            for seed in seeds:
                identity = hashlib.sha256(f"{built.contents} {seed}".encode()).hexdigest()[:20]
                jobs.append(Job(identity, cell, label, seed, bool(obstacle), built.failure))
    for notice in notices.values():
        logging.getLogger("occupancy").warning(notice)
    return project, jobs


def _try(project: Project, cell: Cell, seed: int, processes: Processes) -> tuple[_Built, str]:
    """What building shows, and what keeps the cell in this process, if anything does."""
    building = functools.partial(_build, project, cell, seed)
    obstacle = cell.environment.parcel.obstacle or cell.learner.parcel.obstacle
    if cell.has_users_code and not obstacle:
        try:
            ((_, built),) = processes.carry_out([building])
            return _failed(cell, built.reason) if isinstance(built, Lost) else built, ""
        except CannotTravel as error:
            obstacle = str(error)
    return building(), obstacle


def _failed(cell: Cell, reason: str) -> _Built:
    return _Built(cell.learner.name, None, {}, uuid.uuid4().hex, reason)


def _build(project: Project, cell: Cell, seed: int) -> _Built:
    workspace, place = workspace_of(project), cell.environment.place
    try:
        with workspace.entered(cell):
            with naming(place):
                env = workspace.environment(cell, seed)
                comparator_for(env, cell.environment.told.get("comparator"))
                parts = [cell.environment.contents, "" if cell.environment.varies_with_seed else env.fingerprint]
            with naming(place := cell.learner_place):
                agent, settings = workspace.learner(cell, env), cell.learner.parcel.open()
                is_blind = env.has_budgets and settings.get("ignore_budgets", False)
                lacks_budgets = env.has_budgets and not is_blind and not takes_budgets(settings["name"], env)
            names = filter(None, (cell.environment.import_name, cell.learner.import_name))
            parts += [cell.learner.contents, *(with_libraries(workspace.survey(name)) for name in names)]
    except SystemExit as error:
        return _failed(cell, in_words(error))
    except Exception as error:
        if not cell.has_users_code or isinstance(error, CannotTravel | ValueError | SolverError | OSError):
            raise
        raise ValueError(f"{place}: {in_words(error)}") from error
    overrides = {key: as_text(agent.settings[key]) for key in agent.overrides}
    overrides |= {"ignore_budgets": "True"} if is_blind else {}
    contents = next(filter(doubt, parts), None) or fingerprint(project.package, *parts)
    contents += uuid.uuid4().hex * bool(doubt(contents))
    return _Built(agent.name, agent.preset, overrides, contents, lacks_budgets=lacks_budgets)


def _learner_label(cell: Cell, built: _Built) -> str:
    entry = cell.learner
    shown = built.overrides | entry.varying
    notes = [f"{key}={text}" for key, text in shown.items() if key not in ("name", "preset")]
    title = built.name if entry.label is None else entry.label + f": {built.name}" * ("name" in entry.varying)
    return labelled(title, [built.preset, *notes] if built.preset else notes)
