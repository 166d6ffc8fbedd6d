"""Errors, and the checks on single numbers that every layer of the package needs."""

import difflib
import math
from numbers import Integral, Real

import numpy as np


class SolverError(RuntimeError):
    """A solver stopped without an answer that meets its tolerance."""


class TooLargeError(ValueError):
    """The input is past one of the package's size limits."""


def real(
    name: str, value: object, *, above: float = -math.inf, least: float = -math.inf, most: float = math.inf
) -> float:
    """Return `value` as a float if it is finite and within the given bounds."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and number > above and least <= number <= most:
            return number
    bounds = {"above": above, "at least": least, "at most": most}
    wanted = " and".join(f" {word} {bound:g}" for word, bound in bounds.items() if math.isfinite(bound))
    raise ValueError(f"{name} must be a finite number{wanted}, not {value!r}")


def whole(name: str, value: object, *, least: int = 1, most: int = 2**62) -> int:
    """Return `value` as an int if it is a whole number within the bounds. 1e6 counts as one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise TooLargeError(f"{name} must be at most {most:,}, not {int(value):,}")
    return int(value)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    """Return `value` if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        lowered = {choice.lower(): choice for choice in choices}
        nearest = difflib.get_close_matches(str(value).lower(), lowered, 1, 0.5)
        hint = f" did you mean {lowered[nearest[0]]!r}? Otherwise" if nearest else ""
        raise ValueError(f"unknown {name}: {value!r};{hint} choose from {', '.join(choices) or 'nothing'}")
    return value


def flag(name: str, value: object) -> bool:
    """Return `value` if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)
