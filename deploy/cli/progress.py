"""Shows a run's log on stderr: with a live bar on a terminal, and as plain lines elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from serverapp.events import ROUND_LINE


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def display() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield tell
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

        def show(line: str) -> None:
            if match := ROUND_LINE.match(line):
                done, most = int(match[1]), int(match[2])
                bar.update(task, description=f"round {done}/{most}", completed=done, total=most + 1)
            style = "dim" if match else "yellow" if line.startswith("warning") else None
            console.print(line, style=style, soft_wrap=True)

        yield show
