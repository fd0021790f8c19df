"""Tables whose columns have types: pandas frames, and Arrow's columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedtab.tables.columns import Plain, Source, interpret
from fedtab.tables.header import Header
from fedtab.tables.numerals import EITHER_WAY, among, as_floats, bounded
from fedtab.tables.rules import Rules
from fedtab.tables.table import EXACT, Column, Table, matches

_EITHER_WAY = re.compile(EITHER_WAY)


def from_frame(frame: pd.DataFrame, rules: Rules) -> Table:
    """Every row is kept, an empty one too. An index with a name is a column."""
    return typed_table(*named_columns(frame), len(frame), rules)


def named_columns(frame: pd.DataFrame) -> tuple[list[str], Iterator[pa.ChunkedArray]]:
    levels = [
        (name, frame.index.get_level_values(place).to_series())
        for place, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    named = [*levels, *frame.items()]
    return [str(name) for name, _ in named], (to_arrow(series) for _, series in named)


def typed_table(
    names: Sequence[str], columns: Iterable[pa.ChunkedArray], rows: int, rules: Rules
) -> Table:
    sources = [_source(cells) for cells in columns]
    return interpret(Header(tuple(names)), sources, np.arange(1, rows + 1), rules)


def to_frame(table: Table, to_save: bool = False) -> pd.DataFrame:
    """A column is parsed only if all its cells are of one kind; otherwise it stays text.

    `to_save` keeps as written what a study could still declare to mean something else.
    """
    return pd.DataFrame({c.name: _to_series(c, table, to_save) for c in table.columns})


def cell_text(cell: object) -> str:
    """Write a typed cell so that it reads back as the same value."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, datetime) and cell.tzinfo is None and cell.time() == time():
        return cell.date().isoformat()
    text = f"PT{cell.total_seconds()}S" if isinstance(cell, timedelta) else str(cell)
    return f"{text}0" if _EITHER_WAY.match(text) else text


def to_arrow(series: "pd.Series[Any]") -> pa.ChunkedArray:
    if isinstance(series.dtype, pd.CategoricalDtype):
        kind = series.dtype.categories.dtype
        series = series.astype(kind if isinstance(kind, pd.PeriodDtype) else object)
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype != object and not isinstance(series.dtype, pd.IntervalDtype):
        try:
            cells = pa.array(series)
            return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        except (pa.ArrowException, TypeError):
            pass
    return pa.chunked_array([[cell_text(cell) for cell in series]], pa.large_string())


def decoded(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def _source(cells: pa.ChunkedArray) -> Source:
    cells = decoded(cells)
    if pa.types.is_integer(cells.type):
        numbers = as_floats(cells.cast(pa.float64(), safe=False))
        if not (np.abs(numbers) >= EXACT).any():
            return Plain(numbers)
    return source_by_type(cells)


def source_by_type(cells: pa.ChunkedArray) -> Source:
    if pa.types.is_float32(cells.type) or pa.types.is_decimal(cells.type):
        # By way of text, so that 0.1 is the number that a CSV file of this table would give.
        return Plain(as_floats(cells.cast(pa.string())))
    if pa.types.is_floating(cells.type):
        return Plain(bounded(as_floats(cells)))
    if pa.types.is_duration(cells.type):
        seconds = pa.array(cells.to_numpy() / np.timedelta64(1, "s"), from_pandas=True)
        cells = pa.chunked_array([pc.binary_join_element_wise("PT", seconds.cast("str"), "S", "")])
    try:
        texts = cells.cast(pa.large_string())
    except pa.ArrowException:  # Lists and the like, which no model here can use.
        texts = pa.chunked_array([list(map(cell_text, cells.to_pylist()))], pa.large_string())
    return texts.fill_null("").combine_chunks().dictionary_encode()


def _to_series(column: Column, table: Table, to_save: bool) -> "pd.Series[float]":
    cells = column.certain().cells(table.lines)
    numbers = column.numbers()
    if column.distinct:
        texts = column.distinct.texts
        # A number would lose the zeros of 042, the bound of <5 and the unit of 74 bhp.
        is_measure = column.distinct.verbatim & ~matches(texts, r"^[\d.]+$|^\d+:|^PT")
        is_code = matches(texts, r"^0\d+$|^\d{16,}$").any() or is_measure.any()
        if to_save and (column.warning or column.unit or is_code or cells.kind == "text"):
            assert column.distinct.written is not None
            return pd.Series(column.distinct.written.take(column.codes), dtype="str")
        if cells.dates and not (cells.odd or cells.infinite):
            return pd.Series(np.round(column.days() * 86_400_000).astype("M8[ms]").astype("M8[us]"))
        if cells.numbers and pc.all(among(texts.take(column.codes), ("true", "false"))).as_py():
            return pd.Series(numbers == 1)
        if cells.words or cells.dates or is_code or not (cells.numbers or cells.infinite):
            return pd.Series(texts.take(column.codes), dtype="str")
    whole = (np.abs(numbers) < EXACT).all() and (numbers == np.floor(numbers)).all()
    return pd.Series(numbers.astype(np.int64) if whole else numbers, copy=False)
