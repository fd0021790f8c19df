"""Experiment trackers, as subscribers to a run's events.

Each is a process of its own, so it can neither slow a round nor fail the run. Its address and its
tokens come from the coordinator's environment, and never from the run config, which sites see.
"""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fedtab.base.extras import require_extra
from fedtab.base.processes import python
from fedtab.training.config import config_values
from serverapp.events import Began, Ended, Event, Events, Note, RoundScored, Warned
from serverapp.record import Record, Round

_END_SECONDS, _STOP_SECONDS = 90, 2
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "WANDB_ERROR_REPORTING": "false",
}


def require_trackers(names: Iterable[str]) -> None:
    for name in names:
        require_extra(name, f'track="{name}" needs a coordinator without --compose. It', name)


class Tracking:
    """Passes each event on to `emit`, and to the trackers that the run names."""

    def __init__(self, record: Record, emit: Events) -> None:
        self._record, self._emit = record, emit
        self._trackers: list[_Tracker] = []

    def __call__(self, event: Event, /) -> None:
        if isinstance(event, Ended):
            self._end(_STOP_SECONDS if event.is_stopped else _END_SECONDS)
            return
        self._emit(event)
        if isinstance(event, Began):
            self._begin(event.folder)
        elif isinstance(event, RoundScored):
            self._send_rounds(self._record.rounds[-1:])

    def _begin(self, folder: str) -> None:
        record = self._record
        for name in dict.fromkeys(record.config.track):
            try:
                self._trackers.append(_Tracker(name))
            except OSError as error:
                self._emit(Warned(f"{name} is not tracking this run: {error.strerror}."))
        self._send({"folder": folder, "id": record.run_id, "config": config_values(record.config)})
        scored = record.learning.observed if record.learning and not record.privacy else None
        self._send_rounds(record.rounds[:scored])  # A tracker that was down catches up.

    def _send_rounds(self, rounds: list[Round]) -> None:
        for past in rounds:
            figures = {"train_loss": past.train_loss, "seconds": past.seconds}
            figures |= {"sites": len(past.sites)}
            figures |= {f"val_{name}": value for name, value in past.metrics.items()}
            figures |= {f"server_{name}": value for name, value in past.server_metrics.items()}
            self._send({"round": past.number, "figures": figures})

    def _send(self, message: dict[str, Any]) -> None:
        for tracker in self._trackers:
            tracker.lines.put(json.dumps(message) + "\n")

    def _end(self, seconds: float) -> None:
        self._send({"end": True})
        deadline = time.monotonic() + seconds
        for tracker in self._trackers:
            tracker.lines.put("")
        while self._trackers:
            self._emit(self._trackers.pop(0).outcome(deadline))


class _Tracker:
    def __init__(self, name: str) -> None:
        self._name, self.lines = name, SimpleQueue[str]()
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        # Relative places, such as MLflow's default, start from where the deployment was started.
        home = Path(os.environ.get("FEDTAB_RUNS", "runs")).absolute().parent
        self._process = subprocess.Popen(
            python("serverapp.tracking.subscriber", name),
            cwd=home,
            env=_DEFAULTS | os.environ,
            stdin=subprocess.PIPE,
            stdout=self._said,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=self._feed, daemon=True).start()

    def outcome(self, deadline: float) -> Note:
        with self._said:
            try:
                self._process.wait(max(0.0, deadline - time.monotonic()))
                self._said.seek(0)
                said = self._said.read().decode(errors="replace")
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
                said = "it took too long"
        if self._process.returncode == 0:
            return Note(f"Tracked in {self._name}: {said}")
        return Warned(
            f"{self._name} has no whole record of this run ({said or 'its process ended'}). The "
            "run's folder has all of it, and --resume sends it again."
        )

    def _feed(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as pipe:
            for line in iter(self.lines.get, ""):
                pipe.write(line.encode())
                pipe.flush()
