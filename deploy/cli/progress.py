"""Shows a run's events on stderr: with a live bar on a terminal, and as plain lines elsewhere."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from fedtab.errors import printable
from serverapp.events import Event, Events, Note, RoundScored, Warned, print_record

FOR_PYTHON = "FEDTAB_FOR_PYTHON"


def is_for_python() -> bool:
    """If so, events go to the standard output as records. See `deploy.cli.for_python`."""
    return os.environ.get(FOR_PYTHON) == str(os.getpid())


def record(event: Event) -> None:
    with suppress(OSError):  # The caller may be gone, and the clean-up must go on.
        print_record(event)


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def display() -> Iterator[Events]:
    if is_for_python():
        yield record
        return
    if not sys.stderr.isatty():
        yield lambda event: tell(printable(str(event)))
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def show(event: Event) -> None:
            style = "yellow" if isinstance(event, Warned) else None
            if isinstance(event, RoundScored):
                style, done, most = "dim", event.number, event.most_rounds
                bar.update(task, description=f"round {done}/{most}", completed=done, total=most + 1)
            console.print(printable(str(event)), style=style, soft_wrap=True)

        yield show


def say(kind: str, lines: Iterable[str]) -> None:
    for line in lines:
        if is_for_python():
            record(Warned(line) if kind == "warning" else Note(line))
        else:
            tell(f"{kind}: {line}")
