"""Raw rows to the model's inputs and targets: the same code at a site and in prediction."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedtab.data.inputs import Inputs, Matrix
from fedtab.data.schema import Feature, Schema
from fedtab.errors import FedtabError, quote, quote_some
from fedtab.tables import key
from fedtab.tables.table import Column, Floats, Indices, Table

FARTHEST = 1e6
"""Standardised numbers are clipped here, so that no cell can overflow the network."""
_BLOCK_CELLS = 2**19


@dataclass(frozen=True)
class Rows:
    x: Matrix
    """Shape [n, width]."""
    y: NDArray[np.float32]
    """Shape [n]: the class index, or the standardised target."""
    left_out: int = 0
    """Further rows, which have no label or one that the schema doesn't know."""

    def __len__(self) -> int:
        return len(self.y)


def labelled_rows(path: Path, schema: Schema) -> Rows:
    """Read a file of rows to score a model on."""
    try:
        table = read_rows(path, schema)
        check_columns(table, schema)
        return labelled(table, schema)
    except FedtabError as error:
        raise FedtabError(f"{quote(path.name)}: {error}") from error


def read_rows(path: Path, schema: Schema) -> Table:
    from fedtab.tables.reading import read

    return read(path, [schema.label, *(feature.name for feature in schema.features)])


def labelled(table: Table, schema: Schema) -> Rows:
    """Encode the rows that have a usable label, and count the others."""
    y = targets(table, schema)
    rows = np.flatnonzero(~np.isnan(y))
    if not len(rows):
        wanted = f"one of {quote_some(schema.classes)}" if schema.classes else "a number"
        raise FedtabError(f"no row's {quote(schema.label)} is {wanted}. Check that column.")
    return Rows(inputs(table, schema, rows), y[rows], len(table) - len(rows))


def targets(table: Table, schema: Schema) -> NDArray[np.float32]:
    """Shape [n]; NaN for a row whose label is missing or unknown."""
    label = table.only(schema.label)
    if label is None:
        raise FedtabError(f"there is no column {quote(schema.label)} to score against. Add it.")
    if schema.task == "regression":
        y = _standardised(label.certain().numbers(), schema.target_mean, schema.target_std)
    else:
        index = label.categories().lookup(schema.class_keys)
        y = np.where(index < 0, np.nan, index)
    return y.astype(np.float32)


def inputs(table: Table, schema: Schema, rows: Indices | None = None) -> Inputs:
    """Encode `rows` of the table, or all. Every value is finite."""
    rows = np.arange(len(table)) if rows is None else rows
    sources = [_source(c, f) for f, c in zip(schema.features, _columns(table, schema), strict=True)]
    flagged = sum(bool(feature.categories) or feature.indicator for feature in schema.features)
    numbers = np.empty((len(rows), schema.numeric_width), np.float32)
    ones = np.empty((len(rows), flagged), np.int32)
    # A block is filled by column and then turned, while it is still in the processor's cache.
    step = max(1024, _BLOCK_CELLS // (schema.numeric_width + flagged))
    for start in range(0, len(rows), step):
        block, number_columns, one_columns = slice(start, start + step), [], []
        for feature, source in zip(schema.features, sources, strict=True):
            cells = source[rows[block]]
            number_columns += _numbers(cells, feature, schema)
            if feature.categories or feature.indicator:
                one_columns.append(_place_of_one(cells, feature, schema))
        numbers[block] = np.array(number_columns, np.float32).T if number_columns else 0
        ones[block] = np.array(one_columns).T if one_columns else 0
    return Inputs(numbers, ones, schema.width)


def date_part(days: Floats, part: str) -> Floats:
    """Days since 1970, the month from 1, the weekday from 0 for Monday, or the hour."""
    if part == "month":
        months = np.floor(np.nan_to_num(days)).astype("M8[D]").astype("M8[M]").astype(np.int64)
        return np.where(np.isnan(days), np.nan, months % 12 + 1)
    if part == "weekday":
        return np.asarray((np.floor(days) + 3) % 7)
    return np.round(days % 1 * 86_400) / 3_600 if part == "hour" else days


def check_columns(table: Table, schema: Schema) -> list[str]:
    """Refuse rows that don't fit the schema, and warn of cells that the model can't use."""
    names = {key(feature.name) for feature in schema.features}
    warnings = []
    for feature, column in zip(schema.features, _columns(table, schema), strict=True):
        name = f"column {quote(feature.name)}"
        if f"{key(feature.name)}.1" not in names:
            table.only(feature.name)
        if feature.kind == "category":
            if unseen := int((column.categories().lookup(feature.categories) == -2).sum()):
                warnings.append(f'{name}: rare or new values count as "other" ({_rows(unseen)}).')
            continue
        cells = column.certain().cells(table.lines)
        if cells.kind == "number" and feature.kind == "date":
            raise FedtabError(
                f"{name} holds numbers, but held dates in training. If they are a spreadsheet's "
                "serial numbers, format them as dates, like 2024-01-31."
            )
        odd = cells.filled - (cells.dates if feature.kind == "date" else cells.numbers)
        where = f"first on line {cells.first_odd_line or table.lines[0]}" if odd else ""
        if cells.kind not in (feature.kind, "empty"):
            raise FedtabError(
                f"{name} held {feature.kind}s in training, but {odd:,} of its {cells.filled:,} "
                f"cells don't parse as such, {where}. Correct them, or empty them."
            )
        if odd:
            warnings.append(
                f"{name}: cells that aren't {feature.kind}s count as missing "
                f"({_rows(odd)}, {where})."
            )
        if cells.infinite:
            warnings.append(f"{name}: infinite values count as missing ({_rows(cells.infinite)}).")
        if cells.kind == "empty" and len(table) > 1:
            warnings.append(f"{name} is empty, so every row gets the training mean.")
    return warnings


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _columns(table: Table, schema: Schema) -> list[Column]:
    found = {feature.name: table.get(feature.name) for feature in schema.features}
    if missing := [name for name, column in found.items() if column is None]:
        raise FedtabError(
            f"the model needs columns that the table lacks: {quote_some(missing)}. "
            "Add or rename them; their cells may be empty."
        )
    return [column for column in found.values() if column]


def _source(column: Column, feature: Feature) -> Floats | Indices:
    if feature.kind == "category":
        return column.categories().lookup(feature.categories)
    return column.days() if feature.kind == "date" else column.numbers()


def _numbers(cells: NDArray[np.number], feature: Feature, schema: Schema) -> list[Floats]:
    """Each of the feature's parts, standardised. A missing cell gets the mean."""
    parts = []
    for place, part in zip(schema.groups[feature.name], feature.parts, strict=False):
        numbers = np.asarray(cells, np.float64)
        values = date_part(numbers, part) if feature.kind == "date" else numbers
        parts.append(_standardised(values, schema.global_mean[place], schema.global_std[place]))
        parts[-1][~np.isfinite(numbers)] = 0
    return parts


def _place_of_one(cells: NDArray[np.number], feature: Feature, schema: Schema) -> Indices:
    """Which of the feature's 0/1 inputs each cell sets: its category's, the indicator, or -1."""
    places = schema.groups[feature.name]
    if_missing = places[-1] if feature.indicator else -1
    if feature.kind != "category":
        return np.where(np.isfinite(cells), -1, if_missing)
    return np.where(cells >= 0, cells + places[0], np.where(cells == -1, if_missing, -1))


def _standardised(values: Floats, mean: float, std: float) -> Floats:
    with np.errstate(over="ignore"):
        scaled: Floats = ((values - mean) / std).clip(-FARTHEST, FARTHEST)
    scaled[np.isinf(values)] = np.nan
    return scaled
