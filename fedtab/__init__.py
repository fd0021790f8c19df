"""The library under both apps: tables, schema, model, metrics, messages and prediction.

What `__all__` names is the public API. Its libraries are imported when it is first used.
"""

import warnings
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from fedtab.errors import FedtabError, RunError, UsageError

if TYPE_CHECKING:
    from pandas import DataFrame

    from fedtab.api import Findings, check, train
    from fedtab.prediction import Model

__all__ = [
    "FedtabError",
    "Findings",
    "Model",
    "RunError",
    "UsageError",
    "__version__",
    "check",
    "load",
    "read_table",
    "train",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'fedtab' has no attribute {name!r}")
    return getattr(import_module("fedtab.api"), name)


def __dir__() -> list[str]:
    return __all__


def read_table(
    path: str | PathLike[str],
    *,
    study: str | PathLike[str] | None = None,
    mapping: str | PathLike[str] | None = None,
) -> "DataFrame":
    """Read a CSV, Parquet or Excel file as a site reads it, with numbers and dates parsed.

    `study` and `mapping` are the paths of those files. The study selects no rows here.
    """
    from fedtab.base.document import read_text
    from fedtab.base.files import expanded
    from fedtab.data.study import parse_study
    from fedtab.tables.frames import to_frame
    from fedtab.tables.mapping import read_mapping
    from fedtab.tables.reading import read
    from fedtab.tables.rules import Rules

    declared = parse_study(read_text(expanded(study)) if study else "", "the study", None)
    rules = Rules(read_mapping(expanded(mapping) if mapping else None), declared.formats())
    table = read(expanded(path), rules, [declared.label or "Label"])
    for warning in table.all_warnings():
        warnings.warn(warning, stacklevel=2)
    return to_frame(table)


def load(run: str | PathLike[str]) -> "Model":
    """Open a run folder, to predict from raw rows."""
    from fedtab import prediction

    return prediction.load(Path(run))
