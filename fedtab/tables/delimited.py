"""CSV and its kin. Arrow reads a regular file; Python's slower reader takes any other."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fedtab.errors import FedtabError, counted
from fedtab.tables import charset
from fedtab.tables.batches import Batch, batched, gather, too_long
from fedtab.tables.header import SAMPLE_ROWS, Header, Row, find_header, is_comment
from fedtab.tables.limits import check_bytes, check_rows
from fedtab.tables.table import Table

_DELIMITERS = "\t;,|"
"""If two fit equally well, the earlier wins: commas also occur in numbers and names."""
_BLOCK = 2**22
_FOOTER = re.compile(r"\(\d+ rows?( affected)?\)")


class _IrregularError(Exception):
    """The file is not one line per row with one number of cells, so Arrow might misread it."""


@dataclass(frozen=True)
class _File:
    path: Path
    compressed: bool
    encoding: str = "utf-8-sig"
    lines: int = 0
    has_padded_quotes: bool = False

    def binary(self) -> BinaryIO:
        return cast(BinaryIO, gzip.open(self.path) if self.compressed else self.path.open("rb"))

    def text(self, newline: str | None = "") -> TextIO:
        return io.TextIOWrapper(self.binary(), self.encoding, newline=newline)


def read_delimited(path: Path, compressed: bool, expected: Sequence[str]) -> Table:
    file = _decoded(_File(path, compressed))
    with file.text() as text:
        start = list(islice(text, SAMPLE_ROWS))
    delimiter = _delimiter(start)
    sample = list(islice(_records(file, delimiter), SAMPLE_ROWS))
    header = find_header([row for _, row in sample], expected)
    body = sample[header.index + 1 + header.has_units :]
    first_line = body[0][0] if body else file.lines + 1
    width = len(sample[header.index][1])
    comments: set[int] = set()
    try:
        quickly = partial(_arrow_batches, file, delimiter, header, first_line, width)
        table = gather(header, quickly, file.lines, delimiter)
    except _IrregularError:
        table = None  # Leaving the handler first frees what was gathered.
    if table is None:
        rows = partial(_data_rows, file, delimiter, header, first_line, width, comments)
        table = gather(header, lambda: batched(rows(), len(header.names)), file.lines, delimiter)
    if comments:
        table = replace(table, left_out={**table.left_out, "is a comment": len(comments)})
    if file.encoding.startswith("utf"):
        return table
    note = f"The file isn't UTF-8, and is read as {file.encoding}."
    if file.encoding == charset.WESTERN:
        return replace(table, remarks=(*table.remarks, note))
    return replace(table, warnings=(f'{note} That is a guess: better save it as "CSV UTF-8".',))


def _decoded(file: _File) -> _File:
    """Find an encoding in which the whole file can be read."""
    with file.binary() as stream:
        start = stream.read(4096)
    file = replace(file, encoding=charset.unicode_encoding(start))
    if file.encoding == "utf-8-sig" and re.search(rb"[\x00-\x08]", start.partition(b"\n")[0]):
        raise charset.unknown_encoding("isn't text, Parquet or .xlsx")
    try:
        return _surveyed(file)
    except UnicodeError:
        if file.encoding != "utf-8-sig" or start.startswith(b"\xef\xbb\xbf"):
            raise charset.unknown_encoding("has bytes that don't fit its encoding") from None
    with file.binary() as stream:
        file = replace(file, encoding=charset.code_page(stream))
    try:
        return _surveyed(file)
    except UnicodeError:
        raise charset.unknown_encoding("has bytes that don't fit its encoding") from None


def _surveyed(file: _File) -> _File:
    """Decode it all once, to count the lines and to apply the limits before memory is spent."""
    lines, size, padded, last = 0, 0, False, "\n"
    with file.text(newline=None) as text:
        while block := text.read(_BLOCK):
            ends = block.count("\n")
            if len(block) == _BLOCK and not ends:
                raise too_long(lines + 1)
            lines, size = lines + ends, size + len(block)
            check_rows(lines - SAMPLE_ROWS)
            check_bytes(size)
            if not padded and '"' in block:
                padded = any(f'{before} "' in last + block for before in f"{_DELIMITERS} \n")
            last = block[-2:]
    return replace(file, lines=lines + (not last.endswith("\n")), has_padded_quotes=padded)


def _delimiter(lines: Sequence[str]) -> str:
    """Choose the delimiter that gives the most lines the same number of cells."""
    if lines and (stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return stated[1] if stated[1] in _DELIMITERS else ","

    def fit(delimiter: str) -> int:
        try:
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return 0
        widths = Counter(len(row) for row in rows if any(row) and not is_comment(row))
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return count if width > 1 else 0

    best = max(_DELIMITERS, key=fit)
    return best if fit(best) else ","


def _arrow_batches(
    file: _File, delimiter: str, header: Header, first_line: int, width: int
) -> Iterator[Batch]:
    if file.has_padded_quotes:
        raise _IrregularError
    names, named, line = [str(place) for place in range(width)], len(header.names), first_line
    reading = arrow_csv.ReadOptions(
        column_names=names,
        skip_rows=first_line - 1,
        block_size=_BLOCK,
        use_threads=False,
        encoding=file.encoding.removesuffix("-sig"),
    )
    parsing = arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
    converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        # Arrow opens the file itself: its read-ahead thread must not call back into Python.
        with pa.input_stream(file.path, "gzip" if file.compressed else None) as stream:
            for batch in arrow_csv.open_csv(stream, reading, parsing, converting):
                columns = batch.columns
                if any(pc.max(pc.binary_length(cells)).as_py() for cells in columns[named:]):
                    raise _IrregularError
                if any(b"\n" in (text := bytes(c.buffers()[2])) or b"\r" in text for c in columns):
                    raise _IrregularError
                yield Batch(columns[:named], np.arange(line, line + len(batch)))
                line += len(batch)
    except pa.ArrowInvalid:
        raise _IrregularError from None
    if line != file.lines + 1:
        raise _IrregularError


def _records(file: _File, delimiter: str) -> Iterator[tuple[int, Row]]:
    """Yield each row with the line on which it starts."""
    gap = re.escape(delimiter)
    cell = rf'(?: *+"(?:[^"]++|"")*+" *+| *+(?!")[^{gap}\r\n]*+)'
    well_quoted = re.compile(rf"{cell}(?:{gap}{cell})*+[\r\n]*")
    taken: list[str] = []

    def remembered(text: TextIO) -> Iterator[str]:
        for physical in text:
            taken.append(physical)
            yield physical

    line = 1
    with file.text() as text:
        try:
            for row in csv.reader(remembered(text), delimiter=delimiter, skipinitialspace=True):
                # A stray quote would swallow the rows that follow it.
                if len(taken) > 1 and not well_quoted.fullmatch("".join(taken)):
                    raise FedtabError(
                        f"a quote on line {line} opens a cell but doesn't close it. Remove it, "
                        "or put the cell in quotes and double those inside it."
                    )
                yield line, row
                line += len(taken)
                taken.clear()
        except csv.Error:
            raise too_long(line) from None


def _data_rows(
    file: _File, delimiter: str, header: Header, first_line: int, width: int, comments: set[int]
) -> Iterator[tuple[int, Row]]:
    """Yield the rows below the header, cut to its names. The lines of comments are noted."""
    named = len(header.names)
    for line, row in _records(file, delimiter):
        if line < first_line or row == ["```"]:
            continue
        if len(row) >= named and not any(map(str.strip, row[named:])):
            yield line, row[:named]
        elif is_comment(row) or (len(row) == 1 and _FOOTER.fullmatch(row[0].strip())):
            comments.add(line)
        elif len(row) == width:
            raise FedtabError(
                f"line {line} has a cell to the right of the header's last name. Name that "
                "column, or if the cells have shifted, put those that hold a separator in quotes."
            )
        elif any(cell.strip(" \t\xa0\x00\x1a") for cell in row):
            advice = (
                "Put cells that hold the separator in quotes, and give every column a name."
                if len(row) > named
                else "Complete the line, or remove it. If it is the last, the file may be cut off."
            )
            raise FedtabError(
                f"line {line} has {counted(len(row), 'cell')}, but the header has {named}. {advice}"
            )
