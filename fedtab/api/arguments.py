"""Python's values as a command's arguments and files."""

from collections.abc import Iterable, Mapping
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tomlkit
from pyarrow import parquet

from fedtab.base.files import expanded
from fedtab.base.settings import Value
from fedtab.errors import UsageError, failing_to, quote
from fedtab.prediction import Model
from fedtab.tables.frames import cell_text, named_columns
from fedtab.tables.layout import checked_site_name
from fedtab.training.config import parse_config

PathName = str | PathLike[str]
Data = PathName | Mapping[Any, pd.DataFrame]


def place(name: str, path: object) -> str:
    path = path.folder if isinstance(path, Model) else path
    if not isinstance(path, str | PathLike):
        raise UsageError(f"{name.replace('-', '_')} must be a path, not {type(path).__name__}.")
    return f"--{name}={expanded(path)}"


def arguments(data: object, on: str | None, config: object, scratch: Path) -> list[str]:
    """The last ones of a command line, since they end with `--`."""
    if (data is None) == (on is None):
        raise UsageError("give either data, or the name of a connection as `on`.")
    with failing_to(f"write to {quote(scratch)}"):
        (scratch / "config.toml").write_text(tomlkit.dumps(run_config(config)), "utf-8")
        if isinstance(data, Mapping):
            _write_sites(data, scratch / "client_data")
            data = scratch
    options = ["-c", str(scratch / "config.toml")]
    if data is None:
        return [*options, f"--on={on}"]
    if not isinstance(data, str | PathLike):
        raise UsageError(
            f"data must be a folder, or a dict of site names to DataFrames, not "
            f'{type(data).__name__}. To cut one into sites: dict(list(table.groupby("site"))).'
        )
    return [*options, "--", str(expanded(data))]


def run_config(config: object) -> dict[str, Value]:
    """None leaves a key at its default."""
    if not isinstance(config, Mapping | None):
        raise UsageError(f"config must be a dict, not {type(config).__name__}.")
    values: dict[str, Value] = {}
    for given, value in (config or {}).items():
        if (key := str(given).replace("_", "-")) in values:
            raise UsageError(f"config has {key} twice, with dashes and with underscores. Keep one.")
        if value is not None:
            values[key] = _value(key, value)
    parse_config(values)
    return values


def _value(key: str, value: Any) -> Value:
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, np.generic):
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, str | PathLike | date):
        return cell_text(value)
    if callable(value) or not isinstance(value, Iterable):
        advice = 'Put it in a file here, and give "module:name".' if callable(value) else ""
        raise UsageError(f"config's {key} can't be a {type(value).__name__}. {advice}".rstrip())
    items = [f"{k}={v}" for k, v in value.items()] if isinstance(value, Mapping) else value
    texts = [str(_value(key, item)) for item in items]
    if with_comma := [text for text in texts if "," in text]:
        raise UsageError(
            f"config's {key} can't list {quote(with_comma[0])}, since commas part its items. "
            "Rename that, or declare it in a study."
        )
    return ",".join(sorted(texts) if isinstance(value, set | frozenset) else texts)


def _write_sites(frames: Mapping[Any, Any], folder: Path) -> None:
    if not frames:
        raise UsageError("data has no sites. Give a DataFrame for each.")
    folder.mkdir()
    for site, frame in frames.items():
        path = folder / f"{checked_site_name(str(site))}.parquet"
        if not isinstance(frame, pd.DataFrame):
            raise UsageError(f"site {quote(site)} needs a DataFrame, not {type(frame).__name__}.")
        if path.exists() or path.name.startswith("~$"):
            raise UsageError(f"{quote(site)} is another site's name, or can't be a file's.")
        names, columns = named_columns(frame)
        parquet.write_table(pa.Table.from_arrays([*columns], names), path)
