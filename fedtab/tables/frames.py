"""Tables whose columns have types: Parquet files and pandas frames."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from fedtab.tables import MOST_ROWS
from fedtab.tables.columns import Plain, Written, interpret
from fedtab.tables.header import Header
from fedtab.tables.limits import check_bytes, check_shape
from fedtab.tables.numerals import EITHER_WAY, among, as_floats, bounded
from fedtab.tables.table import EXACT, Column, Indices, Table, matches

_BATCH_ROWS = 1024
_EITHER_WAY = re.compile(EITHER_WAY)


def read_parquet(path: Path) -> Table:
    with parquet.ParquetFile(path) as file:
        rows = file.metadata.num_rows
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        header = Header(tuple(names))
        check_shape(rows, len(names))
        for unpacked in accumulate(_unpacked_sizes(file)):
            check_bytes(unpacked)
        # One column at a time, to save memory. A repeated name brings all its columns.
        places = [names[:place].count(name) for place, name in enumerate(names)]
        columns = (file.read([n]).column(p) for n, p in zip(names, places, strict=True))
        return _table(header, columns, np.arange(1, rows + 1))


def _unpacked_sizes(file: parquet.ParquetFile) -> Iterator[int]:
    """Of the texts, a few rows at a time. The file's own figures count a repeated text once."""
    for field in file.schema_arrow:
        if pa.types.is_primitive(field.type):
            continue
        # Each batch of codes would bring a copy of its dictionary.
        rows = MOST_ROWS if pa.types.is_dictionary(field.type) else _BATCH_ROWS
        for batch in file.iter_batches(rows, columns=[field.name], use_threads=False):
            for start in range(0, len(batch), _BATCH_ROWS):
                yield _decoded(batch.column(0).slice(start, _BATCH_ROWS)).nbytes


def from_frame(frame: pd.DataFrame) -> Table:
    """Every row is kept, an empty one too."""
    header = Header(tuple(map(str, frame.columns)))
    columns = (_to_arrow(series) for _, series in frame.items())
    return _table(header, columns, np.arange(1, len(frame) + 1))


def to_frame(table: Table) -> pd.DataFrame:
    """A column is parsed only if all its cells are of one kind; otherwise it stays text."""
    return pd.DataFrame({column.name: _to_series(column, table) for column in table.columns})


def cell_text(cell: object) -> str:
    """Write a typed cell so that it reads back as the same value."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, datetime) and cell.tzinfo is None and cell.time() == time():
        return cell.date().isoformat()
    text = str(cell)
    return f"{text}0" if _EITHER_WAY.match(text) else text


def _table(header: Header, columns: Iterable[pa.ChunkedArray], lines: Indices) -> Table:
    return Table(interpret(header, [_source(cells) for cells in columns], lines), lines)


def _to_arrow(series: "pd.Series[float]") -> pa.ChunkedArray:
    if series.dtype != object:
        try:
            cells = pa.array(series)
            return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        except (pa.ArrowException, TypeError):
            pass
    return pa.chunked_array([[cell_text(cell) for cell in series]], pa.large_string())


def _decoded(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def _source(cells: pa.ChunkedArray) -> Plain | Written:
    cells = _decoded(cells)
    if pa.types.is_float32(cells.type) or pa.types.is_decimal(cells.type):
        # By way of text, so that 0.1 is the number that a CSV file of this table would give.
        return Plain(as_floats(cells.cast(pa.string())))
    if pa.types.is_floating(cells.type):
        return Plain(bounded(as_floats(cells)))
    if pa.types.is_integer(cells.type):
        numbers = as_floats(cells.cast(pa.float64(), safe=False))
        if not (np.abs(numbers) >= EXACT).any():
            return Plain(numbers)
    if pa.types.is_duration(cells.type):
        return Plain(cells.to_numpy() / np.timedelta64(1, "s"))
    try:
        texts = cells.cast(pa.large_string())
    except pa.ArrowException:  # Lists and the like, which no model here can use.
        texts = pa.chunked_array([list(map(cell_text, cells.to_pylist()))], pa.large_string())
    return Written(texts.fill_null("").combine_chunks().dictionary_encode())


def _to_series(column: Column, table: Table) -> "pd.Series[float]":
    cells = column.certain().cells(table.lines)
    numbers = column.numbers()
    if column.distinct:
        texts = column.distinct.texts
        is_code = matches(texts, r"^0\d+$|^\d{16,}$").any()
        if cells.dates and not (cells.odd or cells.infinite):
            return pd.Series(np.round(column.days() * 86_400_000).astype("M8[ms]").astype("M8[us]"))
        if cells.numbers and pc.all(among(texts.take(column.codes), ("true", "false"))).as_py():
            return pd.Series(numbers == 1)
        if cells.words or cells.dates or is_code or not (cells.numbers or cells.infinite):
            return pd.Series(texts.take(column.codes), dtype="str")
    whole = (np.abs(numbers) < EXACT).all() and (numbers == np.floor(numbers)).all()
    return pd.Series(numbers.astype(np.int64) if whole else numbers)
