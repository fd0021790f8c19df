"""Rows with their targets, to train or to score a model on."""

from pathlib import Path

import numpy as np

from fedtab.base.arrays import Floats
from fedtab.data.encoding import check_columns, inputs, read_rows
from fedtab.data.inputs import Rows
from fedtab.data.schema import Schema
from fedtab.errors import FedtabError, quote, quote_some
from fedtab.tables.table import Table
from fedtab.tasks import task_of


def labelled_rows(path: Path, schema: Schema) -> Rows:
    """Read a file of rows to score a model on."""
    try:
        table = read_rows(path, schema)
        check_columns(table, schema)
        return labelled(table, schema)
    except FedtabError as error:
        raise FedtabError(f"{quote(path.name)}: {error}") from error


def labelled(table: Table, schema: Schema) -> Rows:
    """Encode the rows that have a usable label, and count the others."""
    y = targets(table, schema)
    rows = np.flatnonzero(~np.isnan(y))
    if not len(rows):
        wanted = f"one of {quote_some(schema.classes)}" if schema.classes else "a number"
        raise FedtabError(f"no row's {quote(schema.label)} is {wanted}. Check that column.")
    return Rows(inputs(table, schema, rows), y[rows], len(table) - len(rows))


def targets(table: Table, schema: Schema) -> Floats:
    """Shape [n]; NaN for a row whose label is missing or unknown."""
    label = table.only(schema.label)
    if label is None:
        raise FedtabError(f"there is no column {quote(schema.label)} to score against. Add it.")
    return task_of(schema).targets(label).astype(np.float32)
