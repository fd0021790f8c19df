"""The rows of a mapping's SQL query: one statement, in a transaction that can only read."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote as url_quoted

import pyarrow as pa
import sqlalchemy
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from fedtab.base.document import read_text
from fedtab.base.extras import require_extra
from fedtab.base.files import expanded
from fedtab.errors import DatabaseError, FedtabError, printable, quote
from fedtab.tables.frames import cell_text
from fedtab.tables.limits import check_bytes, check_rows
from fedtab.tables.mapping import Database, Mapping
from fedtab.tables.table import EXACT

_BATCH_ROWS, _CONNECT_SECONDS = 5000, 15
_POSTGRES = "postgresql+psycopg"


def fetch(mapping: Mapping, path: Path, is_trial: bool = False) -> pa.Table:
    """`path` is the mapping's. A trial stops after the first batch."""
    assert mapping.database is not None
    timeout, result = mapping.database.timeout, Future[pa.Table]()
    reader = _Reader(mapping, mapping.database, path.parent, time.monotonic() + timeout)

    def read() -> None:
        try:
            result.set_result(reader.rows(is_trial))
        except Exception as error:
            result.set_exception(DatabaseError(f"{quote(path.name)}: {reader.explained(error)}"))

    # A driver can hang where no setting of its own reaches, as on a server that is paused.
    threading.Thread(target=read, daemon=True).start()
    with suppress(TimeoutError):
        return result.result(timeout)
    raise DatabaseError(f"{quote(path.name)}: {reader.explained(TimeoutError())}")


class _Reader:
    def __init__(self, mapping: Mapping, database: Database, folder: Path, deadline: float) -> None:
        self._mapping, self._database, self._folder = mapping, database, folder
        self._deadline, self._is_connected = deadline, False
        self._secrets: list[str] = []

    def rows(self, is_trial: bool) -> pa.Table:
        url = self._url()
        is_postgres = url.get_backend_name() == "postgresql"
        patience = {"connect_timeout": _CONNECT_SECONDS} if url.drivername == _POSTGRES else {}
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=patience)
        with engine.connect() as connection:  # It is never committed.
            self._is_connected = True
            if is_postgres:
                connection.exec_driver_sql("SET TRANSACTION READ ONLY")
                milliseconds = int(1000 * self._database.timeout) + 1000
                connection.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")
            elif url.get_backend_name() == "sqlite":
                driver: Any = connection.connection.driver_connection
                driver.set_progress_handler(self._is_late, 100_000)
            options = {"stream_results": True, "no_parameters": True}
            result = connection.exec_driver_sql(self._database.query, execution_options=options)
            if not result.returns_rows:
                raise FedtabError("the query gives no table. Write one SELECT.")
            names, batches = list(result.keys()), result.partitions(_BATCH_ROWS)
            return self._gathered(names, iter([next(batches, [])]) if is_trial else batches)

    def explained(self, error: Exception) -> str:
        if isinstance(error, TimeoutError) or self._is_late():
            return (
                f"the database gave no whole answer in {self._database.timeout:g} s. Check that "
                "it is up, or raise timeout under [database]."
            )
        if isinstance(error, FedtabError):
            return str(error)
        if isinstance(error, ImportError | NoSuchModuleError):
            return "the driver for url isn't installed. SQLAlchemy's manual names its package."
        said = str(getattr(error, "orig", None) or error)
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            said = said.replace(secret, "***").replace(url_quoted(secret, ""), "***")
        said = printable(said.strip().partition("\n")[0])
        if not self._is_connected:
            return f"can't connect to the database ({said}). Check url and the password."
        if getattr(error, "connection_invalidated", False):
            return f"the connection was lost while reading ({said}). No row was used; try again."
        return f"the database refused the query ({said}). It must be one SELECT that only reads."

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _url(self) -> sqlalchemy.URL:
        """No error here quotes it."""
        try:
            url = sqlalchemy.make_url(self._database.url.strip())
            if "@" in (url.host or "") or (url.password and "@" in (url.database or "")):
                raise ValueError
        except (ArgumentError, ValueError):
            raise FedtabError(
                'url must be like "postgresql://USER:PASSWORD@HOST:PORT/NAME" or "sqlite:///FILE". '
                "Write an @ in the password as %40, or use password-file."
            ) from None
        if name := self._database.password_file:
            url = url.set(password=read_text(self._folder / expanded(name)).rstrip("\r\n"))
        hidden = (v for k, v in url.query.items() if re.search("(?i)pass|pwd|token|key|odbc", k))
        self._secrets = [url.password or "", *map(str, hidden)]
        if url.drivername in ("postgres", "postgresql", _POSTGRES):
            require_extra("postgres", "PostgreSQL", "psycopg")
            return url.set(drivername=_POSTGRES)
        if url.get_backend_name() != "sqlite":
            return url
        if not (file := self._folder / expanded(url.database or "")).is_file():
            raise FedtabError(f"there is no SQLite file {quote(file)}. Correct url.")
        return url.set(database=file.absolute().as_uri(), query={"mode": "ro", "uri": "true"})

    def _gathered(self, names: list[str], batches: Iterator[Sequence[Any]]) -> pa.Table:
        columns: list[list[pa.Array]] = [[] for _ in names]
        marks, rows, size = [self._mapping.column(name).decimal or "." for name in names], 0, 0
        for batch in batches:
            for parts, mark, cells in zip(columns, marks, zip(*batch, strict=True), strict=False):
                parts.append(_typed(cells, mark))
                size += parts[-1].nbytes
            check_rows(rows := rows + len(batch))
            check_bytes(size)
            if self._is_late():
                raise TimeoutError
        if not rows:
            raise FedtabError("the query gives no rows. Check its conditions.")
        return pa.Table.from_arrays([*map(_joined, columns, marks)], names)


def _typed(cells: Sequence[Any], mark: str) -> pa.Array:
    """Numbers, if all cells are. A column of SQLite's can hold anything."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {int, float, Decimal}:
        numbers = [None if c is None else float(c) for c in cells] if kinds - {float} else cells
        if not (kinds - {float} and any(abs(n) >= EXACT for n in numbers if n)):
            return pa.array(numbers, pa.float64())
    return _texts(cells, mark)


def _texts(cells: Sequence[Any], mark: str) -> pa.Array:
    def written(cell: object) -> str:
        is_fraction = isinstance(cell, float | Decimal)
        return (
            cell_text(cell).removesuffix(".0").replace(".", mark)
            if is_fraction
            else cell_text(cell)
        )

    return pa.array(map(written, cells), pa.large_string())


def _joined(parts: list[pa.Array], mark: str) -> pa.ChunkedArray:
    if len({part.type for part in parts}) > 1:
        parts = [_texts(part.to_pylist(), mark) for part in parts]
    return pa.chunked_array(parts)
