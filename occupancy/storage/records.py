"""The shapes of the records inside documents, which msgspec checks."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from occupancy.errors import one_of

Count = Annotated[int, msgspec.Meta(ge=0)]


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """Base of the records. Arrays are `Any`, since their shapes depend on the model."""


class Described(Record):
    """A learner or a part: a class and its arguments, or the `name` of a user's own."""

    type: str
    settings: dict[str, Any] = {}
    name: str = ""


class AccountsRecord(Record):
    """The environment's side of a learner's runs."""

    fingerprint: str
    progress: dict[str, Any]


class ResultRecord(Record):
    """The fields of a `Result`."""

    label: str
    preset: str | None
    seed: int
    unit: Literal["episode", "step"]
    start: Count
    times: Any
    regret: Any
    uniform_regret: Any
    seconds: Annotated[float, msgspec.Meta(ge=0)]
    diagnostics: dict[str, Any]
    settings: dict[str, Any]
    violation: Any = None
    comparator: Literal["static", "dynamic"] = "static"


Shape = TypeVar("Shape", bound=msgspec.Struct)


def checked(place: str, mapping: Any, shape: type[Shape]) -> Shape:
    """`mapping` as a record. Raises a ValueError that names the place and the field."""
    try:
        return msgspec.convert(dict(mapping) if isinstance(mapping, dict) else mapping, shape)
    except msgspec.ValidationError as error:
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", str(error)):
            one_of(f"field in {place}", unknown[1], shape.__struct_fields__)  # which suggests the nearest
        raise ValueError(f"{place}: {error}") from None
