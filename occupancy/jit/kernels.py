"""Kernels: functions that Numba compiles on first use, for the one signature that they declare."""

import functools
import inspect
import logging
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast, get_type_hints

import numba

from occupancy.jit.arrays import numba_type
from occupancy.jit.cache import disk_cache, is_ours
from occupancy.jit.callbacks import pending_error

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def declared_signature(function: Callable[..., Any], owner: type | None) -> Any:
    """The Numba signature in a function's annotations. A method without any takes its base class's."""
    inherited = getattr(owner, "_virtuals", {}).get(function.__name__)
    if inherited is not None and not function.__annotations__:
        return inherited.declared.return_type(numba_type(owner), *inherited.declared.args[1:])
    hints = {"self": owner} | get_type_hints(function, include_extras=True)
    kinds = {name: numba_type(hints.get(name)) for name in ("return", *inspect.signature(function).parameters)}
    for name in (name for name, kind in kinds.items() if kind is None):
        raise TypeError(f"{function.__qualname__} needs an annotation that kernels know for {name!r}")
    return kinds.pop("return")(*kinds.values())


@functools.cache
def _announce_compiling() -> None:
    notice = "Compiling kernels for this machine, which are then cached. The very first run takes half a minute."
    logging.getLogger("occupancy").warning(notice)


class Kernel:
    """A compiled function, callable from Python and from other kernels."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        # Our kernels never allocate, so they go without Numba's runtime and its atomic reference counts.
        self.options = _OPTIONS | {"_nrt": not is_ours(function)} | options
        self.owner: type | None = None
        if not options.get("forceinline"):
            # Taken at import, so that the key describes the source that this process loaded.
            self.cache = disk_cache(function)

    @functools.cached_property
    def dispatcher(self) -> Any:
        dispatcher = numba.njit(**self.options)(self.function)
        if hasattr(self, "cache"):
            dispatcher._cache = self.cache
        dispatcher.compile(declared_signature(self.function, self.owner))
        dispatcher.disable_compile()
        if dispatcher.stats.cache_misses and is_ours(self.function):
            _announce_compiling()
        return dispatcher

    @functools.cached_property
    def address(self) -> int:
        """Where the machine code starts."""
        (compiled,) = self.dispatcher.overloads.values()
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner = owner

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.dispatcher(*arguments)
        except SystemError:
            raise pending_error() from None


def kernel(function: Function) -> Function:
    """Compile an annotated function, or a method of a `Struct`, with Numba when it is first needed."""
    return cast(Function, Kernel(function))


def inline(function: Function) -> Function:
    """A small kernel that is pasted into the kernels that call it. Python cannot call it."""
    return cast(Function, Kernel(function, forceinline=True, no_cpython_wrapper=True))
