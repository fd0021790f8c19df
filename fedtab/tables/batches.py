"""Gathers batches of text cells into columns, in little memory.

Most columns of a large file hold plain numbers. These are converted as they arrive and their text
is dropped. If such a column turns out to hold more than that, it alone is read a second time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedtab.errors import FedtabError
from fedtab.tables import MOST_CELL_LENGTH, key
from fedtab.tables.columns import Plain, Source, interpret, needs_texts
from fedtab.tables.header import Header, Row
from fedtab.tables.limits import check_shape
from fedtab.tables.marks import plain_marks
from fedtab.tables.numerals import EITHER_WAY, MISSING, among, as_floats
from fedtab.tables.rules import Rules
from fedtab.tables.table import EXACT, Indices, Mask, Table, matches, release_memory

_BATCH_CELLS = 200_000


@dataclass(frozen=True)
class Batch:
    columns: Sequence[pa.Array]
    lines: Indices

    def without(self, rows: Mask) -> "Batch":
        if not rows.any():
            return self
        return Batch([column.filter(~rows) for column in self.columns], self.lines[~rows])

    @staticmethod
    def merged(parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        lines = np.concatenate([part.lines for part in parts])
        order, columns = np.argsort(lines), zip(*(part.columns for part in parts), strict=True)
        return Batch([pa.concat_arrays(some).take(order) for some in columns], lines[order])


def grouped(rows: Iterable[tuple[int, Row]], width: int) -> Iterator[tuple[Indices, Sequence[Row]]]:
    """A batch's worth of rows at a time, with their lines."""
    remaining = iter(rows)
    while some := list(islice(remaining, max(1, _BATCH_CELLS // width))):
        lines, cells = zip(*some, strict=True)
        yield np.array(lines), cells


def gather(
    header: Header,
    batches: Callable[[], Iterable[Batch]],
    most_rows: int,
    rules: Rules,
    separator: str,
) -> Table:
    """Build a table. Empty rows are no rows, and rows that repeat the header are counted."""
    check_shape(most_rows, len(header.names))
    gatherers = [
        _Gatherer(most_rows, plain_marks(local.decimal, rules, separator), needs_texts(local, form))
        for local, form in (rules.of(name) for name, _ in header.unique_names())
    ]
    lines, repeats = [np.zeros(0, np.int32)], 0
    for batch in batches():
        _check_lengths(batch)
        data, repeated = _data_rows(batch, header)
        repeats += repeated
        lines.append(data.lines.astype(np.int32))
        for gatherer, cells in zip(gatherers, data.columns, strict=True):
            gatherer.add(cells)
    if late := [place for place, gatherer in enumerate(gatherers) if gatherer.gave_up]:
        for batch in batches():
            data, _ = _data_rows(batch, header)
            for place in late:
                gatherers[place].texts.append(data.columns[place].dictionary_encode())
    sources = [gatherer.result() for gatherer in gatherers]
    table = interpret(header, sources, np.concatenate(lines), rules, separator)
    left_out = {"repeats the header": repeats, "holds units": int(header.has_units)}
    two_rows = (
        "The header has two rows. Each column takes its name from the lower one, if it has one "
        "there. If that is wrong, declare the header's line in a mapping, as `header-row = 1`."
    )
    return replace(
        table,
        left_out={why: rows for why, rows in left_out.items() if rows},
        warnings=(two_rows,) if header.has_two_rows else (),
        remarks=("The lines above the header are skipped.",) if header.index else (),
    )


def too_long(line: int) -> FedtabError:
    return FedtabError(
        f"a cell on line {line} is longer than {MOST_CELL_LENGTH:,} characters, the limit. "
        "Look for a quote that is never closed, or remove that column."
    )


def _check_lengths(batch: Batch) -> None:
    for cells in batch.columns:
        if cells.nbytes > MOST_CELL_LENGTH and (
            pc.max(pc.binary_length(cells)).as_py() > MOST_CELL_LENGTH
        ):
            lengths = pc.utf8_length(cells).to_numpy()
            if lengths.max() > MOST_CELL_LENGTH:
                raise too_long(batch.lines[lengths.argmax()])


def _data_rows(batch: Batch, header: Header) -> tuple[Batch, int]:
    empty = _rows_equal_to(batch, [""] * len(header.names))
    repeated = _rows_equal_to(batch, header.names) & (len(header.names) > 1)
    return batch.without(empty | repeated), int(repeated.sum())


def _rows_equal_to(batch: Batch, row: Row) -> Mask:
    equal = np.ones(len(batch.lines), bool)
    for cells, text in zip(batch.columns, row, strict=True):
        if not key(text)[-1:].isdigit():
            equal &= ~_ends_in_digit(cells)
        bare = pc.utf8_lower(pc.utf8_trim(cells.filter(equal), " \t\r\n\xa0\ufeff\x00\x1a"))
        equal[equal.copy()] = np.asarray(pc.equal(bare, key(text)))
        if not equal.any():
            break
    return equal


class _Gatherer:
    """One column: numbers for as long as they are plain, otherwise texts."""

    def __init__(self, most_rows: int, marks: str, keeps_texts: bool) -> None:
        self._marks, self._keeps_texts = marks, keeps_texts
        self.texts: list[pa.DictionaryArray] = []
        self.gave_up = False
        self._numbers = np.empty(most_rows)
        self._rows = 0
        self._mark = ""
        self._has_gaps = False

    def add(self, cells: pa.Array) -> None:
        if self.gave_up or not len(cells):
            return
        if self.texts or self._keeps_texts or not self._add_numbers(cells):
            self._numbers = np.empty(0)
            self.gave_up = self._rows > 0
            if not self.gave_up:
                self.texts.append(cells.dictionary_encode())

    def result(self) -> Source:
        if not self.texts:
            return Plain(self._numbers[: self._rows], self._mark)
        cells, self.texts = pa.chunked_array(self.texts).combine_chunks(), []
        release_memory()
        return cells

    def _add_numbers(self, cells: pa.Array) -> bool:
        if self._has_gaps:
            cells = pc.ascii_trim_whitespace(cells)
            cells = pc.if_else(among(cells, MISSING), None, cells)
        characters = bytes(cells.buffers()[2] or b"")
        marks = "".join(mark for mark in ".," if mark.encode() in characters)
        try:
            numbers = as_floats(pc.replace_substring(cells, ",", ".") if marks == "," else cells)
        except pa.ArrowInvalid:
            if self._has_gaps:
                return False
            self._has_gaps = True
            return self._add_numbers(cells)
        if marks and marks != self._mark:
            proof = np.asarray(pc.match_substring(cells, marks).fill_null(False))
            is_open = not self._mark and marks in [*self._marks]
            if not (is_open and (proof & ~matches(cells, EITHER_WAY)).any()):
                return False
            self._mark = marks
        # Codes such as 007, and very long ones, would not survive as numbers.
        if not (marks and self._rows) and _has_leading_zeros(cells):
            return False
        if np.isfinite(numbers[np.abs(numbers) >= EXACT]).any():
            return False
        self._numbers[self._rows : self._rows + len(numbers)] = numbers
        self._rows += len(numbers)
        return True


def _bytes(cells: pa.Array) -> tuple[Indices, Indices]:
    """All the cells' bytes, and where each starts. Far quicker to search than texts are."""
    _, starts, data = cells.buffers()
    offsets = np.frombuffer(starts, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.frombuffer(data or b" ", np.uint8), offsets


def _are_digits(characters: Indices) -> Mask:
    return (characters >= ord("0")) & (characters <= ord("9"))


def _ends_in_digit(cells: pa.Array) -> Mask:
    text, offsets = _bytes(cells)
    return _are_digits(text[offsets[1:] - 1]) & (np.diff(offsets) > 0)


def _has_leading_zeros(cells: pa.Array) -> bool:
    text, offsets = _bytes(cells)
    first, second = (text.take(offsets[:-1] + place, mode="clip") for place in (0, 1))
    return bool(((first == ord("0")) & _are_digits(second) & (np.diff(offsets) > 1)).any())
