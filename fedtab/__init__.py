"""The library under both apps: tables, schema, model, metrics, messages and prediction.

`read_table` and `load` are the public API. They import their libraries when first called.
"""

import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

    from fedtab.prediction import Model

__all__ = ["__version__", "load", "read_table"]
__version__ = "0.1.0"


def read_table(path: str | PathLike[str]) -> "DataFrame":
    """Read a CSV, Parquet or Excel file as a site reads it, with numbers and dates parsed."""
    from fedtab.base.files import expanded
    from fedtab.tables.frames import to_frame
    from fedtab.tables.reading import read

    table = read(expanded(path))
    for warning in table.all_warnings():
        warnings.warn(warning, stacklevel=2)
    return to_frame(table)


def load(run: str | PathLike[str]) -> "Model":
    """Open a run folder, to predict from raw rows."""
    from fedtab import prediction

    return prediction.load(Path(run))
