"""The Events seam: what a run tells as it goes.

Flower carries the ServerApp's output to whoever submitted the run. For `flwr run` that is each
event's text. fedtab's commands ask for records, and so get the same events on their side.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from fedtab.base.command import RECORD
from fedtab.errors import printable


@dataclass(frozen=True)
class Note:
    text: str
    lead = ""

    def __str__(self) -> str:
        return self.lead + self.text


class Warned(Note):
    lead = "warning: "


class Failed(Note):
    lead = "error: "


@dataclass(frozen=True)
class Began:
    folder: str

    def __str__(self) -> str:
        return f"Run folder: {self.folder}"


@dataclass(frozen=True)
class Ended:
    """The run's folder has its results. It is for trackers, and goes no further."""

    is_stopped: bool = False


@dataclass(frozen=True)
class Checked:
    findings: dict[str, Any]
    draft: str = ""
    """Of a study, if there are no problems."""

    def __str__(self) -> str:
        return f"Findings: {json.dumps(self.findings)}"


@dataclass(frozen=True)
class RoundScored:
    number: int
    most_rounds: int
    sites: int
    all_sites: int
    seconds: float
    metrics: dict[str, float]
    server_metrics: dict[str, float]
    shown: Sequence[str]
    train_loss: float | None = None

    def __str__(self) -> str:
        parts = [f"{self.sites} of {self.all_sites} sites, {self.seconds:.2f} s"]
        for rows, found in (("validation", self.metrics), ("val.csv", self.server_metrics)):
            if figures := [f"{name} {found[name]:.4f}" for name in self.shown if name in found]:
                parts.append(f"{rows} {' '.join(figures)}")
        return f"round {self.number}/{self.most_rounds}: {' | '.join(parts)}"


Event = Note | Began | Ended | Checked | RoundScored
_KINDS = {kind.__name__: kind for kind in (Note, Warned, Failed, Began, Checked, RoundScored)}


class Events(Protocol):
    def __call__(self, event: Event, /) -> None: ...


def print_text(event: Event) -> None:
    """Some of the text comes from sites, so control characters are escaped."""
    print(printable(str(event)) + "\n", end="", flush=True)


def print_record(event: Event) -> None:
    print(f"{RECORD}{json.dumps([type(event).__name__, vars(event)])}\n", end="", flush=True)


def read_record(line: str) -> Event:
    """Any other line, such as one that a user's model printed, is a note."""
    if line.startswith(RECORD):
        with suppress(ValueError, KeyError, TypeError):
            kind, values = json.loads(line.removeprefix(RECORD))
            return _KINDS[kind](**values)
    return Note(line)


def as_text(piece: str) -> str:
    return printable(f"{read_record(piece)}\n") if piece.startswith(RECORD) else piece
