"""The header of a CSV transition table."""

import csv
import itertools
import re
from typing import NamedTuple, TextIO

COLUMNS = ("idstatefrom", "idaction", "idstateto", "probability", "reward")
_SPELLINGS = (
    ("idstatefrom", "state", "statefrom", "fromstate", "from", "currentstate", "s"),
    ("idaction", "action", "a"),
    ("idstateto", "nextstate", "stateto", "tostate", "to", "next", "successor", "snext", "sprime"),
    ("probability", "prob", "p"),
    ("reward", "r", "cost", "loss"),
)
_ROLES = {name: role for role, names in enumerate(_SPELLINGS) for name in names}
_WANTED = f"{','.join(COLUMNS)}, or state,action,next_state,probability and one of reward, cost and loss"
_LINES_SEARCHED = 100


class Header(NamedTuple):
    """Where a table's five columns are: `order` lists them as COLUMNS does."""

    line: int
    delimiter: str
    names: list[str]
    order: list[int]
    numbering: int | None  # a first column without a name, in which pandas and R number the rows
    is_reward: bool


def _plain(name: str) -> str:
    return re.sub(r"^[#%]|[\s_.-]", "", name.casefold())


def find_header(file: TextIO) -> Header:
    """Read up to and including the first line that names most of the columns."""
    for line, text in enumerate(itertools.islice(file, _LINES_SEARCHED), 1):
        text = text[:10_000].removeprefix("# ")  # as NumPy's savetxt writes it
        for delimiter in ",;\t| ":
            names = [name.strip() for name in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]
            known = len({_ROLES.get(_plain(name)) for name in names} - {None})
            if known >= 3 and (delimiter != " " or known == len(text.split())):  # a title may have such words
                return _header(line, delimiter, names)
    raise ValueError(f"it has no header that names the columns {_WANTED}")


def _header(line: int, delimiter: str, names: list[str]) -> Header:
    found: dict[int, int] = {}
    for at, name in enumerate(names):
        if not name:
            continue
        role = _ROLES.get(_plain(name))
        if role is None:
            raise ValueError(
                f"line {line}: the column {name!r} has no meaning here, and to ignore it might change the model; "
                f"keep only {_WANTED}"
            )
        if found.setdefault(role, at) != at:
            raise ValueError(f"line {line}: the columns {names[found[role]]!r} and {name!r} say the same; keep one")
    for role, column in enumerate(COLUMNS):
        if role not in found:
            raise ValueError(f"line {line}: the column {column} is missing; the columns are {_WANTED}")
    order = [found[role] for role in range(len(COLUMNS))]
    return Header(line, delimiter, names, order, None if names[0] else 0, _plain(names[order[-1]]) in ("reward", "r"))
