"""The entry point: registers the commands, and turns errors into messages and exit statuses."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import wraps
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

import fedtab
from deploy.cli.progress import is_for_python, tell
from deploy.flower.unused import left_out
from deploy.services.processes import ending_signals, environment, head_start
from fedtab.errors import FedtabError, UsageError
from serverapp.events import Failed, print_record

_COMMANDS = {
    "demo": ("train", "Make demo data in data/NAME, and train on it."),
    "run": ("train", "Train one model on the sites' tables."),
    "report": ("train", "Make a run's report.html again, also while it runs or after a kill."),
    "up": ("deployment", "Leave a deployment running here, as the connection local-deployment."),
    "status": (
        "deployment",
        "Show which sites are online. Exits with 1 if the deployment is down.",
    ),
    "logs": ("deployment", "Show the end of the coordinator's log, or of a site's."),
    "down": ("deployment", "Stop what `fedtab up` started. Run folders and logs stay."),
    "check": ("data", "Say whether the sites' tables will train together."),
    "split": ("data", "Cut one table into sites, for a rehearsal."),
    "predict": ("model", "Print a prediction for each row, as CSV."),
    "evaluate": ("model", "Score a run's model on a file, or at a deployment's sites."),
    "compare": ("compare", "Show runs' figures side by side, with the settings that differ."),
    "export": ("model", "Write a run's model as one ONNX graph, from raw columns to predictions."),
    "lab": ("lab_commands", "Coordinate a federation across several hosts."),
    "site": ("site_commands", "Join a lab with the kit that its coordinator sent."),
}
typer.core.HAS_RICH = False  # Otherwise plain help has Rich's escapes, as in `\[required]`.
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


def _register(wanted: str) -> None:
    """Only the wanted command's module is imported, so that the others' libraries cost no time."""
    for name, (module, summary) in _COMMANDS.items():
        found = vars(import_module(f"deploy.cli.{module}")) if name == wanted else {}
        if "app" in found:
            app.add_typer(found["app"], name=name, help=summary)
        else:
            app.command(name, help=summary)(_interruptible(found.get(name, lambda: None)))


def _end(message: str, cause: BaseException, status: int) -> NoReturn:
    text = "\n".join([message, *getattr(cause, "__notes__", [])])
    with suppress(OSError):  # The terminal may be gone.
        print_record(Failed(text.removeprefix("error: "))) if is_for_python() else tell(text)
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    # A closing terminal and its shell each send one, and the second would cut the clean-up short.
    # A Python caller both signals and hangs up.
    for number in ending_signals() if is_for_python() else [signal.SIGHUP]:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    os.environ.update(environment())
    # A shell starts background jobs with SIGINT ignored, and `kill` should clean up as Ctrl-C does.
    for number in ending_signals():
        signal.signal(number, _interrupt)
    try:
        wanted = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
        with ExitStack() as hurry:
            if wanted in ("run", "demo"):
                gc.set_threshold(50_000)  # Imports make many objects, and no garbage.
                hurry.enter_context(left_out())
                if not any(word.startswith("--on") for word in sys.argv):
                    hurry.enter_context(head_start())
            _register(wanted)
            app(prog_name="fedtab")
    except FedtabError as error:
        _end(f"error: {error}", error, 2 if isinstance(error, UsageError) else 1)
    except MemoryError as error:
        _end("error: the memory ran out. Free some, or use a smaller table.", error, 1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _end(f"error: {where}{error.strerror or error}", error, 1)
    finally:
        gc.freeze()  # Or Python would walk every object once more as it ends.
