"""Sending users' objects to other processes as they are in memory, whatever their files say by now.

cloudpickle does most of it. Structs and kernels are defined again on arrival, since they hold addresses.
"""

import _thread
import contextlib
import functools
import importlib
import inspect
import io
import pickle
import sys
import threading
import types
import uuid
import weakref
from collections.abc import Callable
from typing import Any, get_type_hints

import cloudpickle  # type: ignore[import-untyped]
from numba.core.dispatcher import Dispatcher

from occupancy.fingerprints.code import is_library, library_name
from occupancy.jit import Struct
from occupancy.jit.kernels import Kernel

_at_home: weakref.WeakValueDictionary[str, "Parcel"] = weakref.WeakValueDictionary()
# Defined once for each sweep, so that their kernels are compiled once.
_structs: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_MADE_BY_STRUCT = {"_numba_type_", "_fields", "_defaults", "_annotated", "_virtuals", "_size", "_abc_impl"}
_LAZY_ANNOTATIONS = {"__annotate_func__", "__annotations_cache__", "__classdictcell__"}  # since Python 3.14


class CannotTravel(Exception):
    """A parcel's content could not be put together in another process."""


class Parcel:
    """Something to send. If it cannot be packed, `obstacle` says why, and only this process can open it."""

    def __init__(self, content: Any, sweep_key: str, has_users_code: bool) -> None:
        self.key, self.content, self.packed, self.obstacle = uuid.uuid4().hex, content, b"", ""
        _at_home[self.key] = self
        try:
            self.packed = _by_value(content, sweep_key) if has_users_code else cloudpickle.dumps(content)
        except Exception as error:  # users' objects can raise anything when they are pickled
            self.obstacle = str(error) or type(error).__name__

    def __getstate__(self) -> dict[str, Any]:
        return {"key": self.key, "packed": self.packed, "obstacle": self.obstacle}

    def open(self) -> Any:
        """The content itself in the process that packed it, and a new copy in any other."""
        if (original := _at_home.get(self.key)) is not None:
            return original.content
        try:
            return pickle.loads(self.packed)
        except Exception as error:
            raise CannotTravel(f"{type(error).__name__}: {error}") from None


def forget_structs() -> None:
    """Let the structs in parcels be defined anew when they are next opened."""
    _structs.clear()


def _by_value(content: Any, sweep_key: str) -> bytes:
    loaded = [m for name, m in list(sys.modules.items()) if type(m) is types.ModuleType and m.__name__ == name]
    in_python = [module for module in loaded if (vars(module).get("__file__") or ".py").endswith(".py")]
    modules = [module for module in in_python if not is_library(vars(module))]
    registered, file = cloudpickle.list_registry_pickle_by_value(), io.BytesIO()
    with contextlib.ExitStack() as stack:
        for module in (each for each in modules if each.__name__ not in registered):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file, modules, sweep_key).dump(content)
    return file.getvalue()


class _Call:
    """Arrives as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.recipe = function, arguments

    def __reduce__(self) -> Any:
        return self.recipe


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, modules: list[types.ModuleType], sweep_key: str) -> None:
        super().__init__(file)
        self.sweep_key, self.shells = sweep_key, {}
        for module in modules:
            # A module and its functions must arrive with one namespace, or each would miss the other's assignments.
            whereabouts = {name: vars(module).get(name) for name in ("__name__", "__package__", "__file__")}
            self.shells[id(module)] = shell = _Call(_empty_module, whereabouts)
            self.globals_ref[id(vars(module))] = _Call(vars, shell)

    def reducer_override(self, thing: Any) -> Any:
        if id(thing) in self.shells:
            names = {name: item for name, item in vars(thing).items() if not name.startswith("__")}
            return _itself, (self.shells[id(thing)],), names
        key = f"{self.sweep_key}{id(thing)}"
        if isinstance(thing, type) and issubclass(thing, Struct) and library_name(thing) is None:
            return _struct, (key, type(thing), thing.__name__, thing.__bases__, _class_body(thing))
        if isinstance(thing, Kernel | functools._lru_cache_wrapper) and (name := library_name(thing)):
            return _library_member, name
        if isinstance(thing, Kernel):
            return _kernel, (thing.function, get_type_hints(thing.function, include_extras=True), thing.options)
        if isinstance(thing, functools._lru_cache_wrapper):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        if isinstance(thing, Dispatcher):  # under its own ID, a worker would reuse code compiled for old constants
            return functools.partial(type(thing)._rebuild, **thing._reduce_states() | {"uuid": key}), ()
        if isinstance(thing, _thread.LockType | _thread.RLock):
            return (threading.Lock if isinstance(thing, _thread.LockType) else threading.RLock), ()
        return super().reducer_override(thing)


def _class_body(struct: Any) -> dict[str, Any]:
    hints = get_type_hints(struct, include_extras=True)
    made = _MADE_BY_STRUCT | _LAZY_ANNOTATIONS | struct._fields.keys()
    body = {name: member for name, member in vars(struct).items() if name not in made} | struct._defaults
    own_hints = {name: hints[name] for name in inspect.get_annotations(struct)}
    return body | {"__annotations__": own_hints, "__qualname__": struct.__qualname__}


def _struct(key: str, metaclass: type, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> type:
    return _structs.get(key) or _structs.setdefault(key, metaclass(name, bases, body))


def _kernel(function: Callable[..., Any], hints: dict[str, Any], options: dict[str, Any]) -> Kernel:
    function.__annotations__ = hints
    return Kernel(function, **options)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _library_member(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def _empty_module(whereabouts: dict[str, Any]) -> types.ModuleType:
    module = types.ModuleType(whereabouts["__name__"])
    vars(module).update(whereabouts)
    return module


def _itself(thing: Any) -> Any:
    return thing
