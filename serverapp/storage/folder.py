"""A run's folder: who may write to it, and its history, summary and report."""

import csv
import io
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedtab.base import files
from fedtab.data.new_rows import write_study
from fedtab.errors import failing_to
from fedtab.report import paper, render
from serverapp.record import Record, Round
from serverapp.storage.checkpoint import LOCK, Checkpoints, require_unused
from serverapp.summary import summarise

_LOCK_SECONDS = 20  # Time for the ServerApp of an interrupted run to notice, and let go.


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self._resumed_after: int | None = None

    @contextmanager
    def claimed(self, new: bool) -> Iterator[None]:
        """Be the folder's only writer. A `new` folder must be absent or empty."""
        if new:
            require_unused(self.path)
        with failing_to(f"write to {self.path}"):
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / LOCK).touch()
        busy = f"another run is writing to {self.path}. Stop it, or choose another folder."
        with files.locked(self.path / LOCK, 0 if new else _LOCK_SECONDS, busy):
            if new:
                require_unused(self.path)
            for leftover in self.path.glob(".partial-*"):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            yield

    def is_in_use(self) -> bool:
        return files.is_locked(self.path / LOCK)

    def save_progress(self, record: Record) -> None:
        """The checkpoint goes first, so that the history never shows a round that can be lost."""
        self.checkpoints.save(record)
        if self._resumed_after is None:
            self._resumed_after = len(record.rounds)
        # The last round's metrics are still to come, but an earlier attempt may have shown it.
        self._write_history(record.rounds[: max(self._resumed_after, len(record.rounds) - 1)])

    def write_results(self, record: Record) -> dict[str, Any]:
        """The summary goes last: once it is there, all else is."""
        summary = summarise(record)
        self._write_history(record.rounds)
        write_study(record.study, self.path)
        self.write_report(summary)
        if summary["status"] == "completed":
            paper.write(summary, self.path / "paper")
        files.write(self.path / "summary.json", json.dumps(summary, indent=2) + "\n")
        return summary

    def write_report(self, summary: dict[str, Any]) -> Path:
        files.write(self.path / "report.html", render(summary))
        return self.path / "report.html"

    def close(self, reason: str) -> Record:
        """Give a run that has ended its results, which a ServerApp that is killed can't.

        Even a checkpoint that tells the end may be without them, or beside an earlier attempt's.
        """
        with self.claimed(new=False):
            record = self.checkpoints.load()
            if record.status == "running":
                record.status, record.error = "failed", reason
                self.checkpoints.save(record)
            self.write_results(record)
            return record

    def _write_history(self, rounds: list[Round]) -> None:
        rows = [
            {"round": r.number, "seconds": round(r.seconds, 4), "sites": len(r.sites)}
            | {"train_loss": r.train_loss}
            | r.metrics
            | {f"server_{name}": value for name, value in r.server_metrics.items()}
            for r in rounds
        ]
        columns = dict.fromkeys(["round", "seconds", *(name for row in rows for name in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        files.write(self.path / "history.csv", text.getvalue())
