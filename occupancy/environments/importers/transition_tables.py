"""CSV files with one row for each transition."""

import csv
import itertools
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any, TextIO

import numpy as np

from occupancy.environments.importers.headers import Header, find_header
from occupancy.environments.importers.table_ids import COMMENT, Labels
from occupancy.environments.outcomes import Listing
from occupancy.errors import TooLargeError
from occupancy.files import FilePath
from occupancy.jit import Indices, Vector
from occupancy.mdp.inputs import SUM_TOLERANCE
from occupancy.mdp.layout import Ids, check_size

MAX_ROWS = 10_000_000
MAX_BYTES = 2**30
_ROWS_AT_ONCE = 250  # so few that the garbage collector seldom sees them
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")


def read_table(path: FilePath) -> tuple[Listing, Ids]:
    """The transitions in a CSV file, with rewards negated and rounded rows renormalised, and the file's ids."""
    _check_length(path)
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            header = find_header(file)
            states, actions, numerals = Labels("state"), Labels("action"), _Numerals(header.delimiter)
            readers: list[Any] = [states.codes, actions.codes, states.codes, numerals.values, numerals.values]
            parts = []
            for lines, cells in _batches(file, header):
                columns = zip(readers, header.order, strict=True)
                parts.append([lines, *(read(cells[at], lines, header.names[at]) for read, at in columns)])
    except UnicodeDecodeError:
        raise ValueError('it is not UTF-8 text; save it as "CSV UTF-8"') from None
    if not parts:
        raise ValueError("it has a header but no transitions")
    numerals.check_marks()
    lines, state, action, successor, probability, amount = map(np.concatenate, zip(*parts, strict=True))
    wrong = (probability < 0) | (probability > 1 + SUM_TOLERANCE)
    if wrong.any():
        raise ValueError(f"line {lines[wrong.argmax()]}: the probability is {probability[wrong.argmax()]:g}")
    if 0 in header.order[:3]:  # the first cell of a row holds an id
        labels = actions if header.order[1] == 0 else states
        labels.refuse_comments(successor if header.order[0] == 0 else successor[:0])
    state_ids, state_index = states.numbered(state, action, "." in numerals.is_decimal)
    action_ids, action_index = actions.numbered(action, state, "." in numerals.is_decimal)
    check_size(len(state_ids), len(action_ids))
    pair = state_index[state] * len(action_ids) + action_index[action]
    listing = Listing(pair, state_index[successor], probability, 0.0 - amount if header.is_reward else amount)
    ids = Ids(state_ids, action_ids)
    return _renormalised(listing, ids, lines), ids


def _check_length(path: FilePath) -> None:
    size = os.path.getsize(path)
    if size > MAX_BYTES:
        raise TooLargeError(f"it has {size:,} bytes; the limit is {MAX_BYTES:,}")
    if size > MAX_ROWS:
        with open(path, "rb") as file:
            blocks = iter(lambda: file.read(2**20), b"")
            counts = itertools.accumulate(block.count(b"\n") or block.count(b"\r") for block in blocks)
            if any(count > MAX_ROWS + 1 for count in counts):
                raise TooLargeError(f"it has more than {MAX_ROWS:,} rows, which is the limit")


def _batches(file: TextIO, header: Header) -> Iterator[tuple[Indices, list[tuple[str, ...]]]]:
    """The line numbers and the columns of some rows at a time, so that the file's text is never held whole."""
    reader, width = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True), len(header.names)
    first, unnamed = header.order[0], [at for at in range(width) if at not in header.order and at != header.numbering]
    while True:
        lines, rows, before = [], [], reader.line_num
        try:
            for row in itertools.islice(reader, _ROWS_AT_ONCE):
                is_plain = len(row) == width and row[first] and row[0][:1] not in "#%/" and not unnamed
                if is_plain or (row := _tidied(row, header, unnamed, header.line + reader.line_num)):
                    rows.append(row)
                    lines.append(reader.line_num)
        except csv.Error as error:
            raise ValueError(f"line {header.line + reader.line_num}: {error}") from None
        if reader.line_num == before:
            return
        if rows:
            yield np.array(lines) + header.line, list(zip(*rows, strict=True))


def _tidied(row: list[str], header: Header, unnamed: list[int], line: int) -> list[str]:
    """A row with one cell for each column, or nothing for a blank line or a comment."""
    width, filled = len(header.names), [at for at, cell in enumerate(row) if cell.strip()]
    if not filled:
        return []
    if mark := COMMENT.match(row[0]):
        is_spaced = row[0][mark.end() :][:1].isspace() or (header.delimiter == " " and mark[0] == row[0])
        if is_spaced or len(filled) < len(header.order) or 0 not in header.order[:3]:
            return []
    if len(row) <= max(header.order) or filled[-1] >= width or set(filled) & set(unnamed):
        raise ValueError(
            f"line {line} fills {len(filled)} of its cells, but the header names {len(header.order)} columns"
        )
    return (row + [""] * width)[:width]


class _Numerals:
    """Numbers as people and spreadsheets write them. One file has one decimal mark."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self.first: dict[str, str] = {}  # where each mark was first seen
        self.is_decimal: set[str] = set()  # the marks seen where they cannot separate thousands

    def values(self, cells: tuple[str, ...], lines: Indices, column: str) -> Vector:
        text = "".join(cells)
        for mark in (mark for mark in ".," if mark in text and mark not in self.is_decimal):
            for cell, line in zip(cells, lines, strict=True):
                if mark in cell:
                    self.first.setdefault(mark, f"line {line} has the {column} {cell!r}")
                    if not _THOUSANDS.fullmatch(cell.strip()):
                        self.is_decimal.add(mark)
                        break
        try:
            values = np.fromiter(map(float, cells), np.float64, len(cells))
        except ValueError:
            values = np.array([_number(cell) for cell in cells])
        if not np.isfinite(values).all():
            at = np.isfinite(values).argmin()
            hint = "; to forbid an action, leave its rows out" if np.isinf(values[at]) else " in plain digits"
            raise ValueError(f"line {lines[at]}: the {column} is {cells[at]!r}, which is not a finite number{hint}")
        return values

    def check_marks(self) -> None:
        advice = "write every number with the same decimal mark, and without separators of thousands"
        if len(self.first) == 2:
            raise ValueError(f"{self.first['.']}, and {self.first[',']}; {advice}")
        for mark, place in self.first.items():
            if mark not in self.is_decimal and (mark == "," or self.delimiter == ";"):
                raise ValueError(f"{place}, which could be thousands or decimals; {advice}")


def _number(cell: str) -> float:
    text = cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        if text.endswith("%"):
            return float(Decimal(text[:-1]) / 100)  # to the bit as if it were written without %
        return float(Fraction(text)) if "/" in text else float(text)
    except (ValueError, ArithmeticError):
        return np.nan


def _renormalised(listing: Listing, ids: Ids, lines: Indices) -> Listing:
    """The entries with each pair's probabilities summing to 1, if rounding explains why they do not."""
    sums = np.bincount(listing.pair, listing.probability)[listing.pair]
    off = np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE)
    pair, probability = np.unique(listing.pair[off], return_inverse=True)[1], listing.probability[off]
    digits = np.full(len(off), 17)
    for count in range(12, 1, -1):
        digits[np.round(probability, count) == probability] = count
    # 0.25 may be 0.250, if another entry of its row shows three digits. A row of short numbers is taken as exact.
    shown = np.zeros(len(off), int)
    np.maximum.at(shown, pair, digits)
    digits = np.where(digits < 3, shown[pair], digits)
    slack = np.bincount(pair, np.where(digits < 3, 0.0, 0.5 * 10.0**-digits))[pair]
    wrong = off[np.abs(sums[off] - 1) > slack + 1e-12]
    if len(wrong):
        state, action = divmod(int(listing.pair[wrong[0]]), len(ids.actions))
        raise ValueError(
            f"state {ids.states.item(state)!r}, action {ids.actions.item(action)!r} (from line {lines[wrong[0]]}): "
            f"the probabilities sum to {sums[wrong[0]]:.10g}, not 1, and rounding to three digits does not explain it"
        )
    return listing._replace(probability=listing.probability / sums)
