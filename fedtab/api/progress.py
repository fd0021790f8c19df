"""A run's events, for the Python caller: printed, raised as warnings, and passed to `on_round`."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fedtab.errors import printable

_BAR = 20


@dataclass
class Progress:
    verbose: bool
    on_round: Callable[[dict[str, Any]], object] | None
    folder: Path | None = None
    _open_line: int = 0
    """The length of a line that the next round will overwrite."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_line()

    def __call__(self, kind: str, event: dict[str, Any]) -> None:
        if kind == "RoundScored":
            self._round(event)
        elif kind == "Warned":
            self._end_line()
            warnings.warn(printable(event["text"]), stacklevel=4)
        elif kind == "Began":
            self.folder = Path(event["folder"]).absolute()
            self._print(f"Run folder: {event['folder']}")
        elif kind == "Note":
            self._print(event["text"])

    def _round(self, event: dict[str, Any]) -> None:
        number, most = event["number"], event["most_rounds"]
        metrics = event["metrics"] or event["server_metrics"]
        figures = "".join(f" {n} {metrics[n]:.4f}" for n in event["shown"] if n in metrics)
        bar = ("#" * (_BAR * number // max(most, number))).ljust(_BAR, ".")
        self._print(f"round {number}/{most} [{bar}]{figures}", is_passing=True)
        if self.on_round:
            row = {"round": number} | {n: event[n] for n in ("seconds", "sites", "train_loss")}
            server = {f"server_{name}": value for name, value in event["server_metrics"].items()}
            self.on_round(row | event["metrics"] | server)

    def _print(self, text: str, is_passing: bool = False) -> None:
        if not self.verbose:
            return
        in_notebook = "ipykernel" in sys.modules  # There, the error stream is shown in red.
        stream = sys.stdout if in_notebook else sys.stderr
        if is_passing and not self.on_round and (in_notebook or stream.isatty()):
            print(f"\r{text.ljust(self._open_line)}", end="", file=stream, flush=True)
            self._open_line = len(text)
        else:
            start, self._open_line = "\n" if self._open_line else "", 0
            print(start + printable(text), end="\n" if text else "", file=stream, flush=True)

    def _end_line(self) -> None:
        self._print("")
