"""Reads a table in any supported format. No error here quotes a cell, or the file's path."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from fedtab.errors import FedtabError, failing_to
from fedtab.tables import UNNAMED
from fedtab.tables.delimited import read_delimited
from fedtab.tables.layout import has_query, parts, size
from fedtab.tables.limits import WAY_OUT, check_bytes
from fedtab.tables.mapping import read_mapping
from fedtab.tables.rules import Rules
from fedtab.tables.table import Table, release_memory

_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|gesamt|average|mean):?")


def read(
    path: Path, rules: Rules | None = None, expected: Sequence[str] = ("Label",), label: str = ""
) -> Table:
    """The format is told by the content.

    `expected` names help to find the header and the sheet. The `label` helps only with the sheet.
    """
    form, rules = form_of(path), rules or Rules()
    if form == "database" and not rules.mapping.database:
        rules = replace(rules, mapping=read_mapping(path))
    names = [*expected, *rules.mapping.columns, *rules.mapping.withhold]
    with unless_damaged():
        return _without_totals(_without_margins(_read(path, form, rules, names, label)))


def form_of(path: Path) -> Literal["parquet", "workbook", "text", "database"]:
    if has_query(path):
        return "database"
    with failing_to("open the file"):
        files = parts(path)
        if path.exists() and not (files and files[0].is_file()):
            raise FedtabError(
                "that is neither a file nor a folder of Parquet. Give a table's path."
            )
        check_bytes(size(path))
        with files[0].open("rb") as stream:
            start = stream.read(4)
    if start == b"PAR1" or path.is_dir():
        return "parquet"
    if start == b"\xd0\xcf\x11\xe0":
        raise FedtabError("the file is an old .xls, or has a password. Save it as .xlsx or CSV.")
    return "workbook" if start == b"PK\x03\x04" else "text"


@contextmanager
def unless_damaged() -> Iterator[None]:
    """Parsers fail in many ways on a damaged file, and their messages may quote it."""
    try:
        yield
    except FedtabError:
        raise
    except MemoryError:
        raise FedtabError(f"the table doesn't fit in the available memory. {WAY_OUT}") from None
    except Exception as error:
        raise FedtabError(
            f"the file is damaged, or isn't a table ({type(error).__name__}). Export it again."
        ) from error
    finally:
        release_memory()


def _read(path: Path, form: str, rules: Rules, expected: Sequence[str], label: str) -> Table:
    if form == "parquet":
        from fedtab.tables.parquet import read_parquet

        return read_parquet(path, rules)
    if form == "database":
        from fedtab.tables.database import fetch
        from fedtab.tables.frames import typed_table

        rows = fetch(rules.mapping, path)
        return typed_table(rows.column_names, rows.columns, len(rows), rules)
    if form == "workbook":
        from fedtab.tables.excel import read_excel

        return read_excel(path, rules, expected, label)
    return read_delimited(path, rules, expected)


def _without_margins(table: Table) -> Table:
    """A column with neither a name nor a value is only space."""
    columns = (
        column
        for column in table.columns
        if not column.name.startswith(UNNAMED) or column.cells(table.lines).filled
    )
    return replace(table, columns=tuple(columns))


def _without_totals(table: Table) -> Table:
    """Drop a last row that calls itself a total or a mean, and is one in some column."""
    if len(table) < 3 or not any(
        _TOTAL.fullmatch(column.distinct.texts[column.codes[-1]].as_py() or "")
        and column.codes[-1] not in column.codes[:-1]
        for column in (*table.columns, *table.withheld)
        if column.distinct
    ):
        return table
    for column in table.columns:
        numbers = column.numbers()
        above = numbers[:-1][np.isfinite(numbers[:-1])]
        if above.any() and np.isclose([above.sum(), above.mean()], numbers[-1], rtol=1e-3).any():
            return table.without(np.arange(len(table)) == len(table) - 1, "holds totals")
    return table
