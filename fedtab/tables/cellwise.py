"""Reads a table for a private run, so that no row has a say in how another is read.

The file's form follows from the mapping and from the lines down to the header. A cell's meaning
follows from that cell and the rules. A row that doesn't fit is dropped without a word.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedtab.errors import FedtabError, public, quote_some
from fedtab.tables import key
from fedtab.tables.batches import grouped
from fedtab.tables.columns import Source, interpret
from fedtab.tables.delimited import SEPARATORS, guess_encoding, opened
from fedtab.tables.header import SAMPLE_ROWS, Header, Row, find_header
from fedtab.tables.marks import WORKBOOK
from fedtab.tables.reading import form_of, unless_damaged
from fedtab.tables.rules import Rules
from fedtab.tables.table import Table

_Fetch = Callable[[list[int]], list[Source]]
"""The columns at these places of the header."""


def read_cellwise(
    path: Path, rules: Rules, needed: Collection[str], optional: Collection[str] = ()
) -> Table:
    """Only the named columns, and those that the mapping withholds as identifiers."""
    rules = replace(rules, styles=(), is_cellwise=True)
    with unless_damaged(), ExitStack() as stack:
        with public(), unless_damaged():
            header, fetch, separator = _OPENERS[form_of(path)](path, rules, stack)
            chosen = _chosen(header, rules, needed, optional)
        sources = fetch(list(chosen))
        rows = len(sources[0] if isinstance(sources[0], pa.Array) else sources[0].numbers)
        table = interpret(Header((*chosen.values(),)), sources, np.arange(rows), rules, separator)
    return replace(table, columns=tuple(replace(c, doubt="") for c in table.columns))


def _chosen(
    header: Header, rules: Rules, needed: Collection[str], optional: Collection[str]
) -> dict[int, str]:
    names, mapping = header.unique_names(), rules.mapping
    mapping.check_names([name for name, _ in names])
    wanted, chosen, found = {*map(key, needed), *map(key, optional)}, {}, set()
    for place, (name, repeats) in enumerate(names):
        local = mapping.column(name)
        if mapping.withholds(name) and local.identifier:
            chosen[place] = name
        elif not mapping.withholds(name, repeats):
            found.add(shared := key(local.rename or name))
            if shared in wanted:
                chosen[place], _ = name, rules.of(name)
    if lacking := [name for name in needed if key(name) not in found]:
        raise FedtabError(
            f"its header has no column {quote_some(lacking)}. Correct the study, or have the site "
            "declare the names, or its header-row, separator, encoding or sheet, in a mapping."
        )
    return chosen


def _open_text(path: Path, rules: Rules, stack: ExitStack) -> tuple[Header, _Fetch, str]:
    mapping, binary = rules.mapping, stack.enter_context(opened(path))
    first = re.split(rb"[\r\n]", binary.read(2**16))[0]
    binary.seek(0)
    encoding = mapping.encoding or guess_encoding(io.BytesIO(first)).replace("ascii", "utf-8")
    lines = io.TextIOWrapper(binary, encoding, errors="replace", newline="")
    separator = mapping.separator

    def candidates() -> Iterator[Row]:
        nonlocal separator
        for line in lines:
            ways = {s: _cells(line.lstrip("\ufeff"), s) for s in mapping.separator or SEPARATORS}
            separator = max(ways, key=lambda s: len(ways[s]))
            yield ways[separator]

    header = _header(candidates(), rules)
    width = len(header.names)
    rows = _records(lines, separator, width)
    return header, lambda places: _texts(rows, width, places), separator


def _open_workbook(path: Path, rules: Rules, stack: ExitStack) -> tuple[Header, _Fetch, str]:
    from fedtab.tables.excel import candidate_sheets, opened_workbook, sheet_rows

    book, _ = stack.enter_context(opened_workbook(path))
    rows = sheet_rows(candidate_sheets(book, rules.mapping)[0])
    header = _header(rows, rules)
    padded = ([*row, *[""] * (len(header.names) - len(row))] for row in rows)
    return header, lambda places: _texts(padded, len(header.names), places), WORKBOOK


def _open_parquet(path: Path, rules: Rules, _: ExitStack) -> tuple[Header, _Fetch, str]:
    from fedtab.tables.frames import source_by_type
    from fedtab.tables.parquet import Dataset

    data = Dataset(path)
    return data.header, lambda places: [source_by_type(data.column(p)) for p in places], ","


def _open_database(path: Path, rules: Rules, _: ExitStack) -> tuple[Header, _Fetch, str]:
    from fedtab.tables.database import fetch
    from fedtab.tables.frames import source_by_type

    data = fetch(rules.mapping, path)
    header = Header(tuple(data.column_names))
    return header, lambda places: [source_by_type(data.column(p)) for p in places], ","


_OPENERS = {
    "text": _open_text,
    "workbook": _open_workbook,
    "parquet": _open_parquet,
    "database": _open_database,
}


def _header(rows: Iterator[Row], rules: Rules) -> Header:
    """The declared row, or else the first with two names. No row below it is looked at."""
    stated = rules.mapping.header_row
    some = islice(rows, stated - 1, stated) if stated else islice(rows, SAMPLE_ROWS)
    row = next((row for row in some if stated or sum(map(bool, map(str.strip, row))) > 1), [])
    return find_header([row], (), stated=bool(stated))


def _records(lines: Iterable[str], separator: str, width: int) -> Iterator[Row]:
    """A line that is a whole row is always one, so a stray quote can't swallow it."""
    unclosed: list[str] = []
    for line in lines:
        row = _cells(line, separator)
        if not _fits(row, width):
            if line.count('"') % 2 == 0:
                unclosed += [line] if unclosed else []
                continue
            row = _cells("".join([*unclosed, line]), separator, strict=True)
            if not _fits(row, width):
                unclosed = [line]
                continue
        unclosed = []
        yield row


def _cells(text: str, separator: str, strict: bool = False) -> Row:
    with suppress(csv.Error):
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=strict))
    return []


def _fits(row: Row, width: int) -> bool:
    return len(row) == width or (len(row) > width and not "".join(row[width:]).strip())


def _texts(rows: Iterable[Row], width: int, places: list[int]) -> list[Source]:
    parts: list[list[pa.Array]] = [[] for _ in places]
    for _, some in grouped(enumerate(row for row in rows if _fits(row, width)), width):
        for part, place in zip(parts, places, strict=True):
            texts = [row[place].encode(errors="replace") for row in some]
            part.append(pa.array(texts, pa.large_string()).dictionary_encode())
    kind = pa.dictionary(pa.int32(), pa.large_string())
    return [pa.chunked_array(part, kind).combine_chunks() for part in parts]
