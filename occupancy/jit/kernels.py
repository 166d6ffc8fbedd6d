"""Kernels: functions that Numba compiles on first use, for the one signature that they declare."""

import functools
import inspect
import logging
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast, get_type_hints

import numba

from occupancy.jit.arrays import numba_type
from occupancy.jit.cache import disk_cache
from occupancy.jit.callbacks import pending_error

Function = TypeVar("Function", bound=Callable[..., Any])
logger = logging.getLogger("occupancy.compile")

# Kernels never allocate, so they go without Numba's runtime and its atomic reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def declared_signature(function: Callable[..., Any], owner: type | None) -> Any:
    """The Numba signature in a function's annotations. `owner` is the class of `self`."""
    hints = {"self": owner} | get_type_hints(function, include_extras=True)
    arguments = [numba_type(hints[name]) for name in inspect.signature(function).parameters]
    return numba_type(hints["return"])(*arguments)


class Kernel:
    """A compiled function, callable from Python and from other kernels."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = _OPTIONS | options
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
        if dispatcher.stats.cache_misses:
            logger.info("compiled %s", self.function.__qualname__)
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
        except SystemError as error:
            raise pending_error() or error from None


def kernel(function: Function) -> Function:
    """Compile a fully annotated function or `Struct` method. It must not allocate arrays."""
    return cast(Function, Kernel(function))


def inline(function: Function) -> Function:
    """A small kernel that is pasted into the kernels that call it. Python cannot call it."""
    return cast(Function, Kernel(function, forceinline=True, no_cpython_wrapper=True))
