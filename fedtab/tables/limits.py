"""Refuses a table that is too large, before its memory is spent."""

from fedtab.base.resources import require_memory, room_in_process
from fedtab.errors import FedtabError
from fedtab.tables import MOST_BYTES, MOST_ROWS

WAY_OUT = "Use fewer rows or columns, or a machine with more memory."
_BYTES_PER_CELL = 8


def check_rows(rows: int) -> None:
    if rows > MOST_ROWS:
        raise FedtabError(f"the table has more than {MOST_ROWS:,} rows, the limit. Use a sample.")


def check_bytes(unpacked: int) -> None:
    if unpacked > MOST_BYTES:
        raise FedtabError(
            f"the file holds more than {MOST_BYTES >> 30} GB, the limit. Use a sample."
        )


def check_shape(rows: int, columns: int) -> None:
    """An empty cell counts too, since it takes as much room as a number."""
    check_rows(rows)
    what = f"reading {rows:,} rows of {columns:,} columns"
    require_memory(rows * columns * _BYTES_PER_CELL, room_in_process(), what, WAY_OUT)
