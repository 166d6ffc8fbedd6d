"""The walk over a thing and all that it reaches."""

import _thread
import copyreg
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import types
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher

from occupancy.fingerprints.code import is_installed, is_library, library_name, outside_names
from occupancy.jit import Struct
from occupancy.jit.kernels import Kernel
from occupancy.values import Value

_UNKNOWN = "unknown: "
_ATOMS = frozenset({int, float, complex, bool, type(None), type(...), type(NotImplemented), range})
_WITHOUT_CONTENTS = (_thread.LockType, _thread.RLock, types.GetSetDescriptorType, types.MemberDescriptorType)
_CODE_FIELDS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
)
# What Python, or Struct, derives from the rest of a class or a module, or notes about where it stands.
_DERIVED = frozenset(
    {"__module__", "__doc__", "__firstlineno__", "__slotnames__", "__annotations__", "_abc_impl", "_virtuals"}
    | {"__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__", "__conditional_annotations__"}
    | {"__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__warningregistry__"}
)
_HEAP_TYPE = 1 << 9


def fingerprint(*things: Any) -> str:
    """A text that is equal for things with equal contents, in any process, and different for different things.

    Users' code counts with its defaults, closures, and the globals and modules that it reaches, as they are in
    memory now; a library's code counts by its name. What code will read from files is no part of it. If some
    content cannot be seen, as in a generator, the text equals no other, and `doubt` says why.
    """
    return Survey(*things).fingerprint


def doubt(text: str) -> str | None:
    """Why a fingerprint says nothing about contents, or None if it does."""
    return text.removeprefix(_UNKNOWN).rpartition(" #")[0] if text.startswith(_UNKNOWN) else None


class Survey:
    """The `fingerprint` of some things, and the modules that they reach.

    `libraries` and `modules`, which are the user's, hold names. So does `imports`: the user's modules that
    functions import when they are called. Those are imported now, unless `importing` is False.
    """

    def __init__(self, *things: Any, importing: bool = True) -> None:
        self.libraries: set[str] = set()
        self.modules: set[str] = set()
        self.imports: set[str] = set()
        self._importing, self._reads_environment = importing, False
        self._texts: set[str] = set()
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each thing too, so that its id is not used again
        self._digest = hashlib.sha256()
        try:
            self._add(things)
            if self._reads_environment:
                named = (self._texts - {"_"}) & os.environ.keys()  # `_` is a local's name, and the shell's
                self._add(sorted((name, os.environ[name]) for name in named))
            self.fingerprint = self._digest.hexdigest()
        except Exception as error:  # users' objects can raise anything when they are asked for their state
            self.fingerprint = f"{_UNKNOWN}{error} #{uuid.uuid4().hex}"

    def _mark(self, kind: str, detail: object = "") -> None:
        text = str(detail)
        self._digest.update(f"{kind} {len(text)} {text}".encode(errors="surrogatepass"))

    def _add_all(self, kind: str, things: Iterable[Any]) -> None:
        self._mark(kind)
        for thing in things:
            self._add(thing)
        self._mark("end")

    def _add_named(self, kind: str, things: Mapping[str, Any]) -> None:
        self._mark(kind, len(things))
        for name in sorted(things):
            self._mark("name", name)
            self._add(things[name])

    def _add(self, thing: Any) -> None:
        kind = type(thing)
        if kind in _ATOMS:
            self._mark("atom", hex(thing) if kind is int else repr(thing))
        elif kind is str:
            self._texts.add(thing)
            self._mark("text", thing)
        elif kind is np.ndarray or isinstance(thing, np.generic):
            self._add_array(thing)
        elif kind is tuple:
            self._add_all("tuple", thing)
        elif kind is bytes:
            self._mark("bytes", len(thing))
            self._digest.update(thing)
        elif kind is frozenset:
            self._add_set(thing)
        elif kind is types.CodeType:
            flags = thing.co_flags & 0x3AC  # stars, generators and coroutines, but not where it was defined
            self._add_all("code", (flags, *(getattr(thing, field) for field in _CODE_FIELDS)))
        elif isinstance(thing, Struct | Value):
            self._add(kind)
            state = thing.__getstate__() if isinstance(thing, Struct) else vars(thing)
            self._add_named("fields", _without_caches(kind, state))
        elif isinstance(thing, tuple) and hasattr(kind, "_fields") and not hasattr(thing, "__dict__"):
            self._add_all("record", (kind, *thing))
        elif id(thing) in self._seen:
            self._mark("again", self._seen[id(thing)][0])
        else:
            self._seen[id(thing)] = len(self._seen), thing
            self._add_changeable(thing)

    def _add_array(self, array: Any) -> None:
        dtype = array.dtype
        self._mark(type(array).__name__, (dtype.descr if dtype.names else dtype.str, array.shape))
        if dtype.hasobject or dtype.kind == "T":
            self._add(array.tolist())
        else:
            self._digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _add_set(self, members: Any) -> None:
        """Each member on its own, since their order differs from one process to the next."""
        digest, seen, parts = self._digest, self._seen, []
        for member in members:
            self._digest, self._seen = hashlib.sha256(), seen if type(member) in (str, int) else dict(seen)
            self._add(member)
            parts.append(self._digest.hexdigest())
        self._digest, self._seen = digest, seen
        self._mark(type(members).__name__, sorted(parts))

    def _add_changeable(self, thing: Any) -> None:
        kind = type(thing)
        if kind is list:
            self._add_all("list", thing)
        elif kind in (dict, types.MappingProxyType):
            self._add_all("dict", thing.items())
        elif kind is set:
            self._add_set(thing)
        elif thing is os.environ or thing is os.getenv:
            self._reads_environment = True
            self._mark("environment")
        elif isinstance(thing, types.ModuleType):
            self._add_module(thing)
        elif isinstance(thing, numba.types.Type):
            self._mark("numba", thing.name)
        elif callable(thing) and (name := library_name(thing)):
            self.libraries.add(name[0])
            # Ours go without their module, so that stored fingerprints outlive a move.
            self._mark("library", name[1] if name[0].startswith("occupancy.") else name)
        elif isinstance(thing, type):
            self._add_class(thing)
        elif kind is types.FunctionType:
            self._add_function(thing)
        else:
            self._add_all("object", _parts(thing))

    def _add_module(self, module: types.ModuleType) -> None:
        if is_library(vars(module)):
            self.libraries.add(module.__name__)
            self._mark("library", module.__name__)
        else:
            self.modules.add(module.__name__)
            self._add_named("module", _written(vars(module)))

    def _add_class(self, kind: type) -> None:
        self._mark("class", kind.__name__)
        if kind.__flags__ & _HEAP_TYPE:
            self.modules.add(kind.__module__)
            self._add((type(kind), kind.__bases__, _annotations(kind)))
            self._add_named("members", _written(vars(kind)))

    def _add_function(self, function: types.FunctionType) -> None:
        cells = (_contents(cell) for cell in function.__closure__ or ())
        self._add_all("function", (function.__name__, function.__code__, function.__defaults__, *cells))
        self._add((function.__kwdefaults__, _annotations(function)))
        self._add_named("attributes", vars(function))
        namespace = function.__globals__
        if is_library(namespace):
            self._add(sys.modules.get(namespace["__name__"]))
            return
        self.modules.add(namespace.get("__name__", ""))
        chains, imports = outside_names(function.__code__)
        for first, *attributes in chains:
            self._mark("global", first)
            if first in namespace:
                self._add_reached(namespace[first], attributes)
            elif first in ("globals", "eval", "exec"):
                self._add_named("module", _written(namespace))
        for name, members, level in imports:
            self._add_import(importlib.util.resolve_name("." * level + name, namespace.get("__package__")), members)

    def _add_reached(self, thing: Any, attributes: list[str]) -> None:
        """Of a module, only the attribute that is taken."""
        for name in attributes:
            if not isinstance(thing, types.ModuleType) or name not in vars(thing):
                break
            if thing is sys and name == "modules":
                raise ValueError("its code looks into sys.modules")
            if not is_library(vars(thing)):
                self.modules.add(thing.__name__)
            elif (thing.__name__, name) not in (("os", "environ"), ("os", "getenv"), ("sys", "argv")):
                break
            thing = vars(thing)[name]
        self._add(thing)

    def _add_import(self, name: str, members: tuple[str, ...]) -> None:
        top = name.partition(".")[0]
        self._reads_environment |= top == "os"
        if top in sys.modules:
            is_users = not is_library(vars(sys.modules[top]))
        else:
            spec = None if top in sys.stdlib_module_names else importlib.util.find_spec(top)
            places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
            is_users = not all(map(is_installed, places))
        if is_users:
            self.imports.update((name, *(f"{name}.{member}" for member in members)))
            if self._importing:
                self._add(__import__(name, fromlist=members))


def _annotations(thing: Any) -> str:
    """As text. Since Python 3.14 they are evaluated only now, and may name what a type checker alone imports."""
    try:
        return repr(inspect.get_annotations(thing))
    except (NameError, AttributeError, TypeError):
        lazy = importlib.import_module("annotationlib")
        return repr(lazy.get_annotations(thing, format=lazy.Format.STRING))


def _written(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: member for name, member in namespace.items() if name not in _DERIVED}


def _contents(cell: types.CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:  # its variable has no value yet
        return ()


@functools.lru_cache(maxsize=256)
def _caches(kind: type) -> set[str]:
    """A library class's cached properties, which only say whether anyone has asked yet."""
    members = (item for base in kind.__mro__ if library_name(base) for item in vars(base).items())
    return {name for name, member in members if isinstance(member, functools.cached_property)} | {"_is_sealed"}


def _without_caches(kind: type, state: Any) -> dict[str, Any]:
    caches = _caches(kind)
    return {name: item for name, item in state.items() if name not in caches}


def _parts(thing: Any) -> tuple[Any, ...]:
    """What an object consists of. For most, that is what pickle would store."""
    kind = type(thing)
    if isinstance(thing, _WITHOUT_CONTENTS):
        return (kind,)
    if isinstance(thing, Kernel):
        return kind, thing.function, sorted(thing.options.items())
    if isinstance(thing, Dispatcher):
        return kind, thing.py_func, sorted(thing.targetoptions.items()), thing.locals
    if isinstance(thing, types.MethodType):
        return kind, thing.__func__, thing.__self__
    if isinstance(thing, property):
        return kind, thing.fget, thing.fset, thing.fdel
    if isinstance(thing, functools.cached_property):
        return kind, thing.func
    if isinstance(thing, staticmethod | classmethod | functools._lru_cache_wrapper):
        return kind, thing.__wrapped__
    try:
        recipe = thing.__reduce_ex__(4)
    except TypeError:
        if kind not in copyreg.dispatch_table:  # where regular expressions and unions of types have their recipes
            raise ValueError(f"the contents of a {kind.__name__} cannot be seen") from None
        recipe = copyreg.dispatch_table[kind](thing)
    if isinstance(recipe, str):  # a name in its module
        if library_name(kind) is None and kind.__flags__ & _HEAP_TYPE:
            return kind, recipe, vars(thing)
        if hasattr(thing, "__wrapped__") or is_library(vars(sys.modules[getattr(thing, "__module__", "builtins")])):
            return kind, recipe, getattr(thing, "__wrapped__", None)
        raise ValueError(f"the contents of {recipe} cannot be seen")
    build, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if type(state) is dict and all(type(name) is str for name in state):
        state = sorted(_without_caches(kind, state).items())
    # A user's class may leave things out of its pickle that still decide what it does.
    own = sorted(getattr(thing, "__dict__", {}).items()) if library_name(kind) is None else None
    return kind, build, arguments, state, list(items or ()), list(pairs or ()), own
