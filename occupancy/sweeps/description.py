"""A sweep's description, checked and expanded into cells: an environment with a learner, for all seeds."""

import itertools
import math
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from occupancy.algorithms.adapters import as_learner
from occupancy.algorithms.continuing import ContinuingLearner
from occupancy.environments.environment import Environment
from occupancy.errors import TooLargeError, one_of, whole
from occupancy.files import FilePath, naming
from occupancy.fingerprints import Survey, doubt, fingerprint
from occupancy.options import check_keys, imported, is_users
from occupancy.running.named_environments import build_environment, environment_factory, is_model_file
from occupancy.running.named_learners import build_learner
from occupancy.storage.documents import Fields
from occupancy.sweeps.parcels import Parcel
from occupancy.sweeps.reads import file_digest
from occupancy.sweeps.sources import Snapshot

MAX_RUNS = 1_000_000
_SHARED = ("episodes", "steps", "alpha", "comparator")
_ENVIRONMENT_KEYS = ("name", "label", "horizon", "noise", "regime", *_SHARED)


class Entry(NamedTuple):
    """One point in the grid of an environment or a learner."""

    place: str
    label: str | None
    name: str
    varying: dict[str, str]
    parcel: Parcel  # its settings
    contents: str  # a fingerprint of those, and of the user's code that they name or hold
    has_users_code: bool
    import_name: str | None  # "module:attribute"
    told: dict[str, Any]  # episodes or steps, alpha and the comparator
    varies_with_seed: bool
    built: Parcel | None = None  # an environment from a file, which workers may not have


class Cell(NamedTuple):
    """The runs that differ only in their seed."""

    environment: Entry
    learner: Entry

    @property
    def unit(self) -> str:
        """What it counts: episodes or steps."""
        return "steps" if "steps" in self.environment.told else "episodes"

    @property
    def has_users_code(self) -> bool:
        """Whether it runs any code but ours and that of libraries."""
        return self.environment.has_users_code or self.learner.has_users_code

    @property
    def environment_label(self) -> str:
        """The entry's label or name, with what varies."""
        entry = self.environment
        notes = [f"{key}={text}" for key, text in entry.varying.items() if key != "name" or entry.label]
        return labelled(entry.label or entry.name, notes)

    @property
    def learner_place(self) -> str:
        """Words that locate the cell in the description."""
        return f"{self.learner.place}, in {self.environment_label}"


def read_sweep(path: FilePath) -> dict[str, Any]:
    """The contents of a TOML file. Modules beside it become importable."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text, which TOML must be; save it as UTF-8 ({error})") from None
    folder = str(Path(path).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None


def environment_of(entry: dict[str, Any], seed: int) -> Environment:
    """The environment that an entry describes. With seed = "run", each seed has its own."""
    check_keys(entry, environment_factory(entry["name"]), _ENVIRONMENT_KEYS)
    options = {key: value for key, value in entry.items() if key not in _ENVIRONMENT_KEYS}
    if _varies_with_seed(entry):
        options["seed"] = seed
    if entry["name"] == "rare-loss" and "alpha" in entry:
        options["alpha"] = entry["alpha"]
    horizon, noise, regime = (entry.get(key) for key in ("horizon", "noise", "regime"))
    return build_environment(entry["name"], "steps" not in entry, horizon, noise, regime, options)


def learner_in(env: Environment, told: dict[str, Any], entry: dict[str, Any]) -> Any:
    """The learner that an entry describes. `told` holds the environment's episodes or steps, and its alpha."""
    options, rounds, alpha = dict(entry), told.get("steps") or told["episodes"], told.get("alpha", 1.5)
    agent = as_learner(build_learner(options.pop("name"), env, rounds, options, alpha), env.mdp.layout)
    if isinstance(agent, ContinuingLearner) != ("steps" in told):
        raise ValueError(f"{agent.name} counts {'episodes' if 'steps' in told else 'steps'}")
    return agent


def build(environment: dict[str, Any], learner: dict[str, Any], seed: int) -> tuple[Any, Environment]:
    """A run's learner and environment."""
    env = environment_of(environment, seed)
    return learner_in(env, environment, learner), env


def labelled(name: str, notes: list[str]) -> str:
    """A name, with any notes in brackets."""
    return f"{name} ({', '.join(notes)})" if notes else name


def as_text(value: Any) -> str:
    """An option's value, for a label."""
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"array {fingerprint(value)[:6]}"
    return str(value) if isinstance(value, str | Path) else getattr(value, "__qualname__", None) or repr(value)


def with_libraries(survey: Survey, *more: Any) -> str:
    """A survey's fingerprint, with the versions of the libraries that it reached and with `more`."""
    if doubt(survey.fingerprint):
        return survey.fingerprint
    releases = []
    for name in sorted(survey.libraries):
        if (top := name.partition(".")[0]) != "occupancy" and top not in sys.stdlib_module_names:
            path = getattr(sys.modules.get(name), "__file__", None) or ""  # one's own package seldom has a new version
            version = getattr(sys.modules.get(top), "__dict__", {}).get("__version__")
            releases.append((name, str(version), file_digest(path) if path.endswith(".py") else ""))
    return fingerprint(survey.fingerprint, releases, *more)


def _varies_with_seed(entry: dict[str, Any]) -> bool:
    return isinstance(entry.get("seed"), str) and entry["seed"] == "run"


def _points(spec: Fields, kind: str) -> Iterator[tuple[str, dict[str, Any], str | None, dict[str, Any]]]:
    """Each point of each entry's grid: its place in the file, its settings, its label and what varies."""
    if not isinstance(spec[kind], list) or not spec[kind]:
        raise ValueError(f"{kind} must be a list of tables; write [[{kind}]] before each")
    for number, table in enumerate(spec[kind], 1):
        place = f"entry {number} of {kind}"
        entry = dict(Fields(place, table))
        if "name" not in entry:
            raise ValueError(f"{place} has no name, only {', '.join(entry) or 'nothing'}")
        label = entry.pop("label", None)
        grid = {key: value for key, value in entry.items() if isinstance(value, list) and key != "only"}
        if "loss_range" in grid and not any(isinstance(item, list) for item in grid["loss_range"]):
            del grid["loss_range"]
        for key in (key for key, values in grid.items() if not values):
            raise ValueError(f"{place}: {key} is an empty list")
        if math.prod(map(len, grid.values())) > MAX_RUNS:
            raise TooLargeError(f"{place}: a sweep may have at most {MAX_RUNS:,} runs")
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            yield place, entry | point, None if label is None else str(label), point


def _entry(
    place: str, settings: dict[str, Any], label: str | None, point: dict[str, Any], snapshot: Snapshot, key: str
) -> Entry:
    """Takes note of the code that the settings hold or name, before any of it has run."""
    name, import_name, modules = settings["name"], None, []
    if isinstance(name, str) and is_users(name) and not is_model_file(name):
        snapshot.claim(module := name.partition(":")[0])
        if snapshot.source(module) is None and module in sys.modules:  # such as a notebook's own __main__
            settings = settings | {"name": imported(name)}
        else:
            import_name, modules = name, [module]
    survey = Survey(sorted(settings.items(), key=lambda item: str(item[0])), importing=False)
    contents = with_libraries(survey, snapshot.reached_from([*modules, *survey.imports]))
    holds_code = bool(survey.modules or doubt(contents))
    return Entry(
        place,
        label,
        as_text(name),
        {option: as_text(value) for option, value in point.items()},
        Parcel(settings, key, holds_code),
        contents,
        holds_code or import_name is not None or callable(settings["name"]),
        import_name,
        {option: settings[option] for option in _SHARED if option in settings},
        _varies_with_seed(settings),
    )


def _seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, list):
        return list(range(whole("seeds", seeds, most=MAX_RUNS)))
    chosen = [whole("each seed", seed, least=0) for seed in seeds]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError("seeds must be a count, or a list of different numbers")
    return chosen


def expand(description: dict[str, Any], snapshot: Snapshot, key: str) -> tuple[list[Cell], list[int]]:
    """The cells and the seeds of a sweep. The user's modules that it names go into `snapshot`."""
    spec = Fields("the sweep", description, ("seeds", "environments", "learners", *_SHARED))
    seeds, environments = _seeds(spec.get("seeds", 1)), list(_points(spec, "environments"))
    points = list(_points(spec, "learners"))
    if len(seeds) * len(points) * len(environments) > MAX_RUNS:
        raise TooLargeError(f"a sweep may have at most {MAX_RUNS:,} runs")
    short_labels = tuple(dict.fromkeys(label or as_text(entry["name"]) for _, entry, label, _ in environments))
    learners, cells = [], []
    for place, settings, label, point in points:
        with naming(place):
            only = settings.pop("only", list(short_labels))
            only = only if isinstance(only, list) else [only]
            wanted = [one_of("environment", each, short_labels) for each in only]
            learners.append((_entry(place, settings, label, point, snapshot, key), wanted))
    for place, settings, label, point in environments:
        with naming(place):
            inherited = ("alpha", "comparator") if settings.keys() & {"episodes", "steps"} else _SHARED
            settings = {option: spec[option] for option in inherited if option in spec} | settings
            if len(units := settings.keys() & {"episodes", "steps"}) != 1:
                raise ValueError("give either episodes or steps, here or at the top of the file")
            settings |= {unit: whole(unit, settings[unit]) for unit in units}
            entry = _entry(place, settings, label, point, snapshot, key)
            if is_model_file(name := settings["name"]):
                beside = Path(snapshot.folder or "", name)
                env = environment_of(settings | {"name": beside if beside.exists() else name}, 0)
                entry = entry._replace(built=Parcel(env, key, False))
        cells += [Cell(entry, learner) for learner, wanted in learners if (label or entry.name) in wanted]
    return cells, seeds
