"""The ids in a CSV transition table. They are whole numbers if all of them plainly are, and else text as typed."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from occupancy.jit import Indices

COMMENT = re.compile(r"#|%|//")
# 7; 7.0, from a column of floats; 7.000000e+00 from NumPy, and 1e+05 from R. A leading zero makes a label.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,17})(\.0*)?|\d(\.\d+)?[eE]\+(0\d|1[0-7]))", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' _]\d{3})+", re.ASCII)
_PADDED = re.compile(r"([-+]?\d{1,30})([.,]0*)?", re.ASCII)
_DECIMAL = re.compile(r"\d[.,]\d")
_ESCAPED = re.compile(r"^'(?=\s*([-=+@#%]|//))")  # how text that looks like a formula or a comment is written
_MISSING = ("NA", "N/A", "#N/A", "NAN", "NULL")


class Labels:
    """The ids of states, or of actions. Each spelling gets a code when it is first met."""

    def __init__(self, kind: str) -> None:
        self.kind, self.code, self._seen = kind, dict[str, int](), list[tuple[Indices, Indices]]()

    def codes(self, cells: tuple[str, ...], lines: Indices, column: str) -> Indices:
        """The code of each cell in a stretch of one column."""
        code = self.code
        for cell in dict.fromkeys(cells):
            if cell not in code:
                if not cell.strip():
                    raise ValueError(f"line {lines[cells.index(cell)]}: {column} is empty")
                code[cell] = len(code)
        self._seen.append((np.fromiter(map(code.__getitem__, cells), np.int64, len(cells)), lines))
        return self._seen[-1][0]

    def _line(self, code: int) -> int:
        """The first one that holds a spelling."""
        codes, lines = map(np.concatenate, zip(*self._seen, strict=True))
        return int(lines[codes == code].min())

    def refuse_comments(self, entered: Indices) -> None:
        """A row that starts like a comment counts only if its state is among the codes `entered`, as "#1" may be."""
        marks = {code: mark for cell, code in self.code.items() if (mark := COMMENT.match(cell))}
        for mark, code, is_entered in zip(marks.values(), marks, np.isin(list(marks), entered), strict=True):
            if not is_entered or mark.string[mark.end() :][:1].isspace():
                raise ValueError(
                    f"line {self._line(code)}: {mark.string!r} could start a comment or be an id; "
                    f"put a space after {mark[0]} in a comment, and an apostrophe before an id"
                )

    def numbered(self, defining: Indices, partners: Indices, has_decimal_point: bool) -> tuple[Any, Indices]:
        """The ids, and each code's index among them. Numbers are sorted; text keeps the order of the rows.

        `defining` holds each row's code in the column of states or of actions, and `partners` that in the other.
        """
        texts = [cell.strip() for cell in self.code]
        # 1.000 may be a thousand, unless every id is written so in a file whose numbers have a decimal point.
        is_decimal = has_decimal_point and all(text.endswith(".000") for text in texts)
        numbers = [None if not is_decimal and _GROUPED.fullmatch(text) else _whole(text) for text in texts]
        if None not in numbers:
            return np.unique(np.array(numbers, np.int64), return_inverse=True)
        if not any(number is None and _DECIMAL.search(text) for text, number in zip(texts, numbers, strict=True)):
            typed = set(texts)  # 1.0 is the 1 beside it, unless a label such as 1.1 casts doubt on that
            texts = [
                str(n) if n is not None and str(n) in typed else text for text, n in zip(texts, numbers, strict=True)
            ]
        texts = [unicodedata.normalize("NFC", _ESCAPED.sub("", text)) for text in texts]
        defined = dict.fromkeys(texts[code] for code in dict.fromkeys(defining.tolist()))
        for text in (text for text in texts if text not in defined and text.upper() in _MISSING):
            raise ValueError(f"line {self._line(texts.index(text))}: the next state is missing: it reads {text!r}")
        index = {text: position for position, text in enumerate(defined | dict.fromkeys(texts))}
        indices = np.array([index[text] for text in texts])
        uses = sparse.csr_array(
            (np.ones(len(partners)), (indices[defining], partners)), (len(index), partners.max() + 1)
        )
        self._refuse_look_alikes(list(index), texts, uses)
        return np.array(list(index), object), indices

    def _refuse_look_alikes(self, labels: list[str], texts: list[str], uses: Any) -> None:
        """Two spellings, such as 01 and 1, surely differ only if they have rows with the same partner.

        As one id, those rows would have probabilities that sum to 2. `texts` holds each code's label, and `uses` counts
        the rows by label and partner.
        """
        first: dict[object, int] = {}
        pairs = [(first.setdefault(each, at), at) for at, text in enumerate(labels) for each in _readings(text)]
        earlier, later = np.array([pair for pair in pairs if pair[0] != pair[1]], np.int64).reshape(-1, 2).T
        for at in np.flatnonzero((uses[earlier] * uses[later]).sum(axis=1) == 0)[:1]:
            one, other = labels[earlier[at]], labels[later[at]]
            lines = {label: self._line(texts.index(label)) for label in (one, other)}
            raise ValueError(
                f"line {lines[other]}: {other!r} could be another spelling of the {self.kind} {one!r} on line "
                f"{lines[one]}; spell them alike if they are one, and else rename one of them"
            )


def _whole(text: str) -> int | None:
    if _NUMBER.fullmatch(text) and (number := Decimal(text)) == int(number):
        return int(number)
    return None


def _readings(text: str) -> list[object]:
    """What a reader might take a label for: its letters in any case, and the whole numbers that it may spell."""
    plain = unicodedata.normalize("NFKC", text).casefold().strip(".*\0").replace("\N{MINUS SIGN}", "-")
    readings: list[object] = [plain, _whole(plain)]
    if _GROUPED.fullmatch(plain):
        readings.append(int(re.sub(r"[^-\d]", "", plain)))
    if padded := _PADDED.fullmatch(plain):
        readings.append(int(padded[1]))
    return [each for each in readings if each is not None]
