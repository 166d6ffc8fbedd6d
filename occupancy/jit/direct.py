"""Calling a kernel from Python without Numba's look at the types, which takes longer than a small kernel does."""

import functools
from typing import Any

from occupancy.jit.callbacks import cause_of
from occupancy.jit.kernels import Kernel


@functools.cache
def entry_point(function: Any) -> Any:
    """What `call_unchecked` calls. A SystemError from it must be passed through `cause_of`."""
    if not isinstance(function, Kernel):  # a virtual method in plain Python
        return function
    (compiled,) = function.dispatcher.overloads.values()
    return compiled.entry_point


def call_unchecked(function: Any, *arguments: Any) -> Any:
    """`function(*arguments)`, whose types must be exactly those declared. Give a method as `type(struct).name`."""
    try:
        return entry_point(function)(*arguments)
    except SystemError as error:
        raise cause_of(error) from None
