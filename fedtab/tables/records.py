"""A text's rows, parsed by Arrow a block at a time. A row that doesn't fit is never passed over."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fedtab.errors import FedtabError, counted
from fedtab.tables import MOST_CELL_LENGTH
from fedtab.tables.batches import Batch
from fedtab.tables.table import Indices, matches

BLOCK = 2**22
_LINE_END = r"\r\n?|\n"
_COMMENT = re.compile(r'[\s"]*(#|```)|\s*\(\d+ rows?( affected)?\)\s*$')


class Records:
    def __init__(self, separator: str, named: int, width: int) -> None:
        """Most rows have `width` cells. Any after the `named` ones must be blank."""
        self.comments: set[int] = set()
        self._separator, self._named, self._width = separator, named, width
        gap = re.escape(separator)
        pad = "" if separator == " " else " *+"
        quoted, ends = r'"[^"]*+(?:""[^"]*+)*+"', rf"{gap}\r\n"
        # A cell may go on after its closing quote, but not if it has taken in a line end: that is
        # how a stray quote swallows rows.
        in_one_line = quoted.replace('[^"]', r'[^"\r\n]')
        cell = rf'{pad}(?:{quoted}{pad}(?![^{ends}])|(?:{in_one_line}|(?!"))[^{ends}]*+)'
        self._whole_rows = re.compile(rf"(?:{cell}(?:{gap}{cell})*+(?:{_LINE_END}))*+")
        self._padded_cell = re.compile(rf"(?<![^{ends}]){pad}({quoted})")
        plain = rf'(?:"(?:[^"\r\n]|"")*"|[^" {ends}][^"{ends}]*|)'
        self._simple = rf"^(?:{plain}[{ends}])*$"

    def batches(self, text: Callable[[], TextIO], line: int) -> Iterator[Batch]:
        """Yield the rows from this line on."""
        with text() as stream:
            for _ in islice(stream, line - 1):
                pass
            rest = ""
            while read := stream.read(BLOCK) + stream.readline():
                block, rest = rest + read + ("" if read[-1] in "\r\n" else "\n"), ""
                simple = '"' not in block or matches(pa.array([block]), self._simple)[0]
                if not simple:
                    whole = self._whole_rows.match(block)
                    end = whole.end() if whole else 0
                    block, rest = self._padded_cell.sub(r"\1", block[:end]), block[end:]
                if block:
                    batch, line = self._batch(block, line, simple)
                    yield batch
                if len(rest) > BLOCK + MOST_CELL_LENGTH:
                    break
        if rest:
            raise FedtabError(
                f"a quote on line {line} opens a cell but doesn't close it. Remove it, "
                "or put the cell in quotes and double those inside it."
            )

    def _batch(self, block: str, line: int, simple: bool) -> tuple[Batch, int]:
        """Also gives the next block's first line. In a `simple` block, each row is one line."""
        columns, odd = self._parse(block, self._width)
        fits = np.ones(len(columns[0]) + len(odd), bool)
        fits[[row.number - 1 for row in odd]] = False
        spans = np.ones(len(fits), np.int64)
        if not simple:
            spans[fits] += sum(pc.count_substring_regex(c, _LINE_END).to_numpy() for c in columns)
            spans[~fits] += np.array([len(re.findall(_LINE_END, row.text)) for row in odd], int)
        lines = line + np.cumsum(spans) - spans
        by_width: dict[int, list[Any]] = defaultdict(list)
        for row in odd:
            if row.text.strip(f' \t\xa0\x00\x1a"{self._separator}') and row.text != "```":
                by_width[row.actual_columns].append(row)
        parts, faults = [self._cut(columns, lines[fits])], []
        for width, rows in by_width.items():
            at = lines[[row.number - 1 for row in rows]]
            if width >= self._named:
                again, _ = self._parse("".join(f"{row.text}\n" for row in rows), width)
                parts.append(self._cut(again, at))
            else:
                comments = np.array([bool(_COMMENT.match(row.text)) for row in rows])
                self.comments.update(at[comments].tolist())
                faults += [(int(n), width) for n in at[~comments][:1]]
        if faults := faults + [fault for _, some in parts for fault in some]:
            raise self._misfit(*min(faults))
        return Batch.merged([batch for batch, _ in parts]), line + int(spans.sum())

    def _parse(self, block: str, width: int) -> tuple[list[pa.Array], list[Any]]:
        """The rows that have this many cells, by column, and the other rows."""
        names, odd, data = [str(place) for place in range(width)], [], block.encode()

        def set_aside(row: Any) -> str:
            odd.append(row)
            return "skip"

        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns], odd

    def _cut(self, columns: list[pa.Array], lines: Indices) -> tuple[Batch, list[tuple[int, int]]]:
        """Drop the cells that have no name. Give the first row that needs them, and its width."""
        overflows = np.zeros(len(lines), bool)
        for cells in columns[self._named :]:
            overflows |= matches(cells, r"\S")
        faults = []
        if overflows.any():
            comments = overflows & matches(columns[0], r"^\s*#")
            self.comments.update(lines[comments].tolist())
            faults = [(int(line), len(columns)) for line in lines[overflows & ~comments][:1]]
        return Batch(columns[: self._named], lines).without(overflows), faults

    def _misfit(self, line: int, cells: int) -> FedtabError:
        start = f"line {line} has {counted(cells, 'cell')}, but the header has {self._named}."
        if cells < self._named:
            advice = "Complete the line, or remove it. If it is the last, the file may be cut off."
        elif cells == self._width:
            start = f"line {line} has a cell to the right of the header's last name."
            advice = (
                "Name that column, or put cells that hold the separator in quotes. If each row "
                "starts with a row name, as R writes them, save it with row.names = FALSE."
            )
        else:
            advice = "Put cells that hold the separator in quotes, and give every column a name."
        return FedtabError(f"{start} {advice}")
