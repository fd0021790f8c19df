"""Options that several commands share."""

import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from deploy.services.processes import environment
from fedtab.base.files import expanded
from fedtab.base.processes import python
from fedtab.base.settings import Value
from fedtab.errors import FedtabError, UsageError, quote

Config = Annotated[
    list[str] | None,
    typer.Option(
        "--run-config",
        "-c",
        help="Run config as for `flwr run`: 'seed=1 model=\"mlp\"', or a .toml file.",
        show_default=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StudyFile = Annotated[
    Path | None,
    typer.Option(
        "--study", metavar="FILE", help="By default DATA/study.toml, or the deployment's, if any."
    ),
]
PinnedStudy = Annotated[
    Path | None,
    typer.Option("--study", metavar="FILE", help="The study, which each site's policy then pins."),
]


File = Annotated[Path, typer.Argument(help="A CSV, Parquet or Excel file.", show_default=False)]
MappingFile = Annotated[
    Path | None,
    typer.Option("--mapping", metavar="FILE", help="How this file's columns become the study's."),
]


@contextmanager
def about_file(file: Path) -> Iterator[None]:
    """Name the file in errors, which the reader leaves out for a site's sake."""
    if not file.exists():
        raise UsageError(f"there is no file {quote(file)}.")
    try:
        yield
    except FedtabError as error:
        raise type(error)(f"{quote(file.name)}: {error}") from error


def epsilon_option(help: str) -> Any:
    def checked(value: float | None) -> float | None:
        if value is not None and not 0 <= value <= 1000:
            raise typer.BadParameter("it must be a number from 0 to 1,000.")
        return value

    return typer.Option(metavar="EPSILON", callback=checked, help=help)


def study_file(given: Path | None, values: dict[str, Value], usual: Path | None) -> Path | None:
    """`--study`, or else the run config's key, which is taken out, or else the `usual` file."""
    named = str(values.pop("study", ""))
    if given or named:
        return given or expanded(named)
    return usual if usual and usual.exists() else None


def overrides(options: list[str] | None) -> dict[str, Value]:
    """Read and validate the `-c` options."""
    from fedtab.training.config import parse_config

    values: dict[str, Value] = {}
    pair = re.compile(r"""([^\s=]+)=('[^']*'|"(?:[^"\\]|\\.)*"|\S+)""")
    for option in options or []:
        if option.endswith(".toml") and "=" not in option:
            try:
                values |= tomllib.loads(expanded(option).read_text("utf-8-sig"))
            except (OSError, ValueError) as error:
                raise UsageError(f"can't read the run config {quote(option)}: {error}") from error
            continue
        if rest := pair.sub("", option).strip():
            raise UsageError(f"-c takes key=value pairs, but {quote(rest)} is not one.")
        for key, text in pair.findall(option):
            try:
                values[key] = tomllib.loads(f"value = {text}")["value"]
            except (ValueError, RecursionError):
                values[key] = text  # The shell has usually eaten the quotes of model="mlp".
    values = {key: str(v) if isinstance(v, date) else v for key, v in values.items()}
    parse_config(values)
    return values


Compose = Annotated[
    bool, typer.Option("--compose", help="Run in a container, which comes back after a reboot.")
]
Foreground = Annotated[
    bool, typer.Option("--foreground", help="Stay attached, as a service manager expects.")
]
Systemd = Annotated[
    bool, typer.Option("--systemd", help="Start nothing, but print a systemd unit that does.")
]


def require_one_way(*chosen: bool) -> None:
    if sum(chosen) > 1:
        raise UsageError("choose at most one of --compose, --foreground and --systemd.")


def become_service(*arguments: object) -> NoReturn:
    """Turn this process into the supervisor, so that a service manager's signals reach it."""
    sys.stdout.flush()
    os.execve(sys.executable, python("deploy.services", *arguments), environment())
