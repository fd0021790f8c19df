"""One tracker's process. Events come as lines of JSON, and its output says how it went."""

import json
import os
import re
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fedtab.base import files
from serverapp.tracking.trackers import TRACKERS, Figures, Tracker

FORMAT_VERSION = 1
_PAUSE_SECONDS, _LAST_SECONDS = 15, 120
_ARTIFACTS = ("model.keras", "schema.json", "study.toml", "summary.json", "report.html")


class Subscriber:
    """`tracking/NAME.json` in the run's folder says how far the tracker's record has got."""

    def __init__(self, name: str, about: dict[str, Any]) -> None:
        self._name, self._about, self._folder = name, about, Path(about["folder"])
        self._path = self._folder / "tracking" / f"{name}.json"
        self._state: dict[str, Any] = {"format_version": FORMAT_VERSION, "id": "", "round": 0}
        with suppress(OSError, ValueError):
            self._state |= json.loads(self._path.read_bytes())
        self._tracker: Tracker | None = None
        self.rounds: dict[int, Figures] = {}

    def send(self) -> Tracker:
        if self._tracker is None:
            kind, about = TRACKERS[self._name], self._about
            self._tracker = kind(self._folder, about["id"], about["config"], self._state["id"])
            if self._tracker.id != self._state["id"]:
                self._note(id=self._tracker.id, round=0)
        if due := {n: figures for n, figures in self.rounds.items() if n > self._state["round"]}:
            self._tracker.log(due)
            self._note(round=max(due))
        return self._tracker

    def end(self, has_results: bool) -> str:
        summary = json.loads((self._folder / "summary.json").read_bytes()) if has_results else {}
        final = {name: summary.get(name) for name in ("rounds", "best_round", "threshold")}
        for rows, metrics in summary.get("metrics", {}).items():
            prefix = {"validation": "best_val", "server": "best_server"}.get(rows, rows)
            final |= {f"{prefix}_{name}": value for name, value in metrics.items()}
        paths = [self._folder / name for name in (*_ARTIFACTS, "history.csv") if has_results]
        is_completed = summary.get("status") == "completed"
        return self.send().end(_known(final), [p for p in paths if p.exists()], is_completed)

    def _note(self, **news: object) -> None:
        self._state |= news
        self._path.parent.mkdir(exist_ok=True)
        files.write(self._path, json.dumps(self._state))


def follow(name: str) -> str:
    """Rounds pile up while the tracker is busy or down, and then go together."""
    subscriber = Subscriber(name, json.loads(sys.stdin.readline()))
    events, next_try = SimpleQueue[dict[str, Any]](), 0.0

    def read() -> None:
        for line in sys.stdin:
            events.put(json.loads(line))
        events.put({"end": False})
        signal.alarm(_LAST_SECONDS)  # The run may have been killed, and nobody else would end us.

    threading.Thread(target=read, daemon=True).start()
    while True:
        if events.empty() and time.monotonic() > next_try:
            try:
                subscriber.send()
            except Exception:
                next_try = time.monotonic() + _PAUSE_SECONDS
        if "end" in (event := events.get()):
            return subscriber.end(event["end"])
        subscriber.rounds[event["round"]] = _known(event["figures"])


def _known(figures: dict[str, Any]) -> Figures:
    return {name: float(value) for name, value in figures.items() if value is not None}


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) > 3 and re.search("TOKEN|PASSWORD|SECRET|KEY", name):
            text = text.replace(value, "***")
    return re.sub(r"//\S*@", "//***@", " ".join(text.split()))[:300]


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as outcome:
        os.dup2(2, 1)  # Trackers print lines of their own.
        try:
            outcome.write(without_secrets(follow(sys.argv[1])))
        except Exception as error:
            outcome.write(without_secrets(f"{type(error).__name__}: {error}"))
            sys.exit(1)
