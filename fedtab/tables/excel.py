"""Excel workbooks. Their cells are written as text, and then read like those of a CSV file."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa

from fedtab.errors import FedtabError
from fedtab.tables.batches import Batch, gather, grouped
from fedtab.tables.frames import cell_text
from fedtab.tables.header import SAMPLE_ROWS, Header, Row, find_header
from fedtab.tables.limits import check_bytes, check_rows, check_shape
from fedtab.tables.table import Indices, Table

MOST_UNPACKED_BYTES = 2**30


def read_excel(path: Path, expected: Sequence[str]) -> Table:
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles, and some quote cells.
        if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MOST_UNPACKED_BYTES:
            raise FedtabError("the workbook unpacks to more than 1 GB, the limit. Save it as CSV.")
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        sheet, header = _choose(sheets, expected)
        parts = list(_packed(_data_rows(sheet, header), len(header.names)))
    batches = partial(_padded, parts, len(header.names))
    table = gather(header, batches, sum(len(lines) for lines, _ in parts))
    if len(sheets) == 1:
        return table
    remark = f"Only sheet {sheets.index(sheet) + 1} of {len(sheets)} is read."
    return replace(table, remarks=(remark, *table.remarks))


def _choose(sheets: Sequence[Any], expected: Sequence[str]) -> tuple[Any, Header]:
    """Take the sheet with the most expected names, or else with the most cells."""
    found, errors = [], []
    for sheet in sheets:
        sample = list(islice(_rows(sheet), SAMPLE_ROWS))
        try:
            header = find_header(sample, expected)
        except FedtabError as error:
            errors.append(error)
        else:
            found.append((header, len(sample) * len(header.names), sheet))
    if not found:
        raise errors[0] if errors else FedtabError("the workbook has no visible sheet. Unhide it.")
    header, _, sheet = max(found, key=lambda one: (one[0].known, one[1]))
    alike = [other for other, _, _ in found if other.known == header.known]
    if sum(2 * len(other.names) > len(header.names) for other in alike) > 1:
        raise FedtabError(
            "several sheets of the workbook could be the table. "
            "Hide the others, or save the right one as CSV."
        )
    return sheet, header


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else cell_text(cell) for cell in row]


def _data_rows(sheet: Any, header: Header) -> Iterator[tuple[int, Row]]:
    named = len(header.names)
    for line, row in islice(enumerate(_rows(sheet), 1), header.index + 1 + header.has_units, None):
        check_rows(line - SAMPLE_ROWS)
        if any(map(str.strip, row[named:])):
            raise FedtabError(
                f"row {line} has a cell to the right of the header's last name. "
                "Name that column, or clear it."
            )
        if any(row):
            yield line, row[:named]


def _packed(rows: Iterator[tuple[int, Row]], width: int) -> Iterator[tuple[Indices, pa.ListArray]]:
    """Short rows stay short for now, so that a sheet which is too large is soon found out."""
    count = size = 0
    for lines, cells in grouped(rows, width):
        count, size = count + len(lines), size + sum(sum(map(len, row)) for row in cells)
        check_shape(count, width)
        check_bytes(size)  # A workbook stores a repeated text once.
        yield lines, pa.array(cells, pa.list_(pa.large_string()))


def _padded(parts: Sequence[tuple[Indices, pa.ListArray]], width: int) -> Iterator[Batch]:
    for lines, rows in parts:
        ends = rows.offsets.to_numpy()
        places = (ends[:-1] + column for column in range(width))
        columns = [rows.values.take(pa.array(at, mask=at >= ends[1:])) for at in places]
        yield Batch([cells.fill_null("").cast(pa.string()) for cells in columns], lines)
