"""Options that several commands share."""

from typing import Annotated

import typer

from fedtab.base.settings import Value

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


def overrides(options: list[str] | None) -> dict[str, Value]:
    """Read and validate the `-c` options."""
    import re
    import tomllib

    from fedtab.base.files import expanded
    from fedtab.errors import UsageError, quote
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
            except tomllib.TOMLDecodeError:
                values[key] = text  # The shell has usually eaten the quotes of model="mlp".
    parse_config(values)
    return values
