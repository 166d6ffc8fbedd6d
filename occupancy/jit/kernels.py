"""Kernels: functions that Numba compiles on first use, for the one signature that they declare."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast, get_type_hints, overload

import numba

from occupancy.jit.arrays import numba_type
from occupancy.jit.cache import disk_cache, is_ours, replace_private, source_digest
from occupancy.jit.callbacks import cause_of
from occupancy.jit.pipeline import Pipeline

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
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    logging.getLogger("occupancy").log(logging.WARNING if is_watched else logging.INFO, notice)


class Kernel:
    """A compiled function, callable from Python and from other kernels."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        # Our kernels never allocate, so they go without Numba's runtime and its atomic reference counts.
        self.options = _OPTIONS | dict.fromkeys(("_nrt", "boundscheck"), not is_ours(function)) | options
        self.options |= {"pipeline_class": Pipeline} if is_ours(function) else {}
        self.owner: type | None = None
        self.name = function.__name__
        # A user's kernel is never cached, as we cannot tell when it is stale. The stamp is taken at import,
        # so that it describes the source that this process loaded.
        self.stamp = source_digest(function.__module__) if is_ours(function) else b""

    @functools.cached_property
    def dispatcher(self) -> Any:
        dispatcher = numba.njit(**self.options)(self.function)
        if self.stamp:
            replace_private(dispatcher, "_cache", disk_cache(self.function, self.stamp))
        dispatcher.compile(declared_signature(self.function, self.owner))
        dispatcher.disable_compile()
        if dispatcher.stats.cache_misses and self.stamp:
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
        self.owner, self.name = owner, name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        replacement = instance.__dict__.get(self.name)
        return MethodType(self, instance) if replacement is None else replacement

    def __set__(self, struct: Any, function: Callable[..., Any]) -> None:
        """Assigning to a method of one instance reaches the kernels that call it, too."""
        struct._call_through_python(self.name)
        struct.__dict__[self.name] = function

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.dispatcher(*arguments)
        except SystemError as error:
            raise cause_of(error) from None


@overload
def kernel(function: Function) -> Function: ...
@overload
def kernel(*, check_indices: bool) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, *, check_indices: bool | None = None) -> Any:
    """Compile an annotated function, or a method of a `Struct`, with Numba when it is first needed.

    In a user's kernel an index out of bounds raises IndexError, unless it is `@kernel(check_indices=False)`.
    """
    options: dict[str, Any] = {} if check_indices is None else {"boundscheck": check_indices}
    return functools.partial(Kernel, **options) if function is None else Kernel(function, **options)


def inline(function: Function) -> Function:
    """A small kernel that is pasted into the kernels that call it. Python cannot call it."""
    return cast(Function, Kernel(function, forceinline=True, no_cpython_wrapper=True))
