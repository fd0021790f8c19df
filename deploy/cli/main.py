"""The entry point: registers the commands, and turns errors into messages and exit statuses."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer

import fedtab
from deploy.cli import data, deployment, lab_commands, site_commands, train
from deploy.services.processes import ending_signals, environment
from fedtab.errors import FedtabError, UsageError

app = typer.Typer(
    help="Train one Keras model on tables that stay at their sites.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fedtab {fedtab.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _interruptible(command: Callable[..., None]) -> Callable[..., None]:
    """Typer would swallow Ctrl-C together with its notes, such as how to resume."""

    @wraps(command)
    def wrapped(**arguments: Any) -> None:
        try:
            command(**arguments)
        except KeyboardInterrupt as interrupt:
            _end("Interrupted.", interrupt, 130)

    return wrapped


for _command in (
    *(train.demo, train.run, train.report),
    *(deployment.up, deployment.status, deployment.logs, deployment.down),
    *(data.check, data.split, data.predict, data.evaluate),
):
    app.command()(_interruptible(_command))
app.add_typer(lab_commands.app, name="lab")
app.add_typer(site_commands.app, name="site")


def _end(message: str, cause: BaseException, status: int) -> NoReturn:
    with suppress(OSError):  # The terminal may be gone.
        print(message, *getattr(cause, "__notes__", []), sep="\n", file=sys.stderr)
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    # A closing terminal and its shell each send one, and the second would cut the clean-up short.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    os.environ.update(environment())
    # A shell starts background jobs with SIGINT ignored, and `kill` should clean up as Ctrl-C does.
    for number in ending_signals():
        signal.signal(number, _interrupt)
    try:
        app(prog_name="fedtab")
    except FedtabError as error:
        _end(f"error: {error}", error, 2 if isinstance(error, UsageError) else 1)
    except MemoryError as error:
        _end("error: the memory ran out. Free some, or use a smaller table.", error, 1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _end(f"error: {where}{error.strerror or error}", error, 1)
