"""What all learners share: a name, a preset, the settings that built them, and safety between threads."""

import contextlib
import copy
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from occupancy.algorithms.state import State
from occupancy.algorithms.users_state import UsersParts
from occupancy.errors import one_of, real, whole
from occupancy.jit.cache import is_ours
from occupancy.values import fixed

_BUILT_FROM_SETTINGS = (
    "settings",
    "preset",
    "overrides",
    "layout",
    "known_model",
    "information",
    "core",
    "parts",
    "regulariser",
    "solver",
)
# The arguments that describe the model, and so are no settings.
_MODEL_ARGUMENTS = ("mdp", "layout", "n_states", "n_actions", "available")
# For each learner that is in a run, by its id: the threads that may still update it.
_running: dict[int, list[int]] = {}


class Settings(dict[str, Any]):
    """A learner's arguments, which cannot be changed."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a learner's settings never change; make a new learner")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _fixed_settings, (dict(self),)


def _fixed_settings(settings: dict[str, Any]) -> Settings:
    return Settings({name: _fixed_setting(value) for name, value in settings.items()})


def _fixed_setting(value: Any) -> Any:
    return tuple(map(_fixed_setting, value)) if type(value) in (list, tuple) else fixed(value)


def _locked(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: "Learner", *arguments: Any, **keywords: Any) -> Any:
        with self.lock:
            return method(self, *arguments, **keywords)

    return call


def _sealing(constructor: Callable[..., None]) -> Callable[..., None]:
    """A built-in constructor finds its arguments in `settings`, which are fixed once the outermost has returned."""
    defaults = {name: each.default for name, each in list(inspect.signature(constructor).parameters.items())[1:]}

    @functools.wraps(constructor)
    def call(self: "Learner", *arguments: Any, **keywords: Any) -> None:
        if is_ours(constructor):
            given = defaults | dict(zip(defaults, arguments, strict=False)) | keywords
            self.settings = {name: value for name, value in given.items() if name not in _MODEL_ARGUMENTS}
        constructor(self, *arguments, **keywords)
        if type(self).__init__ is call:
            self.settings, self._users_parts = _fixed_settings(self.settings), UsersParts(self.settings)

    return call


class Learner:
    """Base of every built-in learner. `settings` holds the arguments that would build it again.

    Kernels release the GIL, so every public method and property of a subclass holds `lock`. So does `run`, but for
    a moment between two episodes now and then. A copy, even by `copy.copy`, is a learner of its own.
    """

    name: str
    settings: dict[str, Any]
    core: Any
    lock: Any
    _users_parts: UsersParts
    preset: str | None = None
    overrides: tuple[str, ...] = ()
    accounts: Any = None  # the environment's side of the runs so far, kept here by `run`

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if name == "__init__":
                setattr(cls, name, _sealing(member))
            elif inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _locked(member))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(_locked(member.fget)))

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        learner = super().__new__(cls)
        learner.__dict__.update(lock=threading.RLock(), settings={}, _users_parts=UsersParts({}))
        return learner

    def __setattr__(self, name: str, value: Any) -> None:
        is_taken = name in _BUILT_FROM_SETTINGS or name in self.settings
        if is_taken and isinstance(self.settings, Settings):
            raise AttributeError(f"cannot change {name}: a learner's settings never change; make a new learner")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            state = {name: item for name, item in self.__dict__.items() if name != "lock"}
            # A pickle is written after the lock is released, and a run would go on under it.
            return copy.deepcopy(state, {id(self): self}) if id(self) in _running else state

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = type(self).__new__(type(self))
        with self.lock:
            twin.__dict__.update(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __copy__(self) -> Any:
        return copy.deepcopy(self)

    def _check_idle(self) -> None:
        """Refuse to learn something else in the middle of a run."""
        if id(self) in _running and threading.get_ident() not in _running.get(id(self), ()):
            raise RuntimeError(f"{self.label} is in the middle of a run, so it can only be looked at")

    def _settle(self, presets: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Give each setting that is None its preset's value, and return the settings."""
        settings, self.preset = self.settings, one_of("preset", self.settings["preset"], tuple(presets))
        usual = {name: presets[self.preset][name] for name in settings if name in presets[self.preset]}
        self.overrides = tuple(name for name, value in usual.items() if settings[name] not in (None, value))
        settings.update({name: value for name, value in usual.items() if settings[name] is None})
        return settings

    def _stored(self) -> State:
        """What a checkpoint holds."""
        return self.core.state()

    @property
    def label(self) -> str:
        """The name and the preset, with every constant that departs from it."""
        if self.preset is None:
            return self.name
        changes = (f"{name}={self.settings[name]}" for name in self.overrides)
        return f"{self.name} ({', '.join((self.preset, *changes))})"

    @property
    def has_iterates(self) -> bool:
        """Whether it has an `x`. Reading `x` to find out would start a solve."""
        return hasattr(type(self), "x")

    def adopt_seed(self, seed: int) -> dict[str, int]:
        """Told by `run`. A learner that keys draws of its own on it returns the settings that would repeat them."""
        return {}

    def finish_planning(self) -> None:
        """Finish any solve that is under way, so that the state can be stored."""

    def diagnostics(self) -> dict[str, float]:
        """Counters that describe the learning so far."""
        return {}

    def __repr__(self) -> str:
        return f"<{self.label}>"


@contextlib.contextmanager
def running(agent: object, *, is_stepped: bool) -> Iterator[None]:
    """Hold a learner, ours or a user's, for one run. `is_stepped` says that the run itself calls its `update`."""
    updaters = [threading.get_ident()] if is_stepped else []
    try:
        if _running.setdefault(id(agent), updaters) is not updaters:
            raise RuntimeError("this learner is in another run; each run needs a learner of its own")
        yield
    finally:
        if _running.get(id(agent)) is updaters:
            del _running[id(agent)]


def checked_range(loss_range: tuple[float, float]) -> tuple[float, float]:
    """The least and the greatest mean loss. They may be equal."""
    if not hasattr(loss_range, "__len__") or len(loss_range) != 2:
        raise ValueError(f"loss_range must be a pair (lowest, highest), not {loss_range!r}")
    lowest = real("loss_range[0]", loss_range[0])
    return lowest, real("loss_range[1]", loss_range[1], least=lowest)


def unit_scale(loss_range: tuple[float, float]) -> tuple[float, float]:
    """The origin and the length that take the mean losses into [0, 1]. If all are equal, any length does."""
    lowest, highest = checked_range(loss_range)
    return lowest, highest - lowest or 1.0


def planned_episodes(episodes: int | None, preset: str) -> int:
    """The number of episodes that a learner's constants are set for."""
    if episodes is None and preset == "paper":
        raise ValueError("the paper's constants depend on the number of episodes; pass episodes=")
    return 100_000 if episodes is None else whole("episodes", episodes)
