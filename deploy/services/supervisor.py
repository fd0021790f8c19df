"""Keeps a service's programs running, and leaves no process behind when it ends."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from deploy.services.processes import LOCK, LOG, PIDS, end_all, ending_signals, environment
from fedtab.base import files
from fedtab.errors import FedtabError

_TICK = 0.1
_LONGEST_PAUSE = 10.0
_STEADY_AFTER = 15.0
_LOG_BYTES = 10 * 2**20
_LONGEST_TMPDIR = 20


@dataclass
class Program:
    name: str
    command: Sequence[str]
    env: dict[str, str] = field(default_factory=dict)
    after_exit: Callable[[], None] = lambda: None


@dataclass
class _Child:
    program: Program
    process: subprocess.Popen[bytes] | None = None
    start_at: float = 0.0
    pause: float = 0.0
    scratch: str = ""

    def start(self, state: Path) -> None:
        self.scratch = _make_scratch()
        places = {"FLWR_HOME": str(state / "flwr"), "TMPDIR": self.scratch}
        env = environment() | places | self.program.env
        self.start_at = time.monotonic()
        self.process = subprocess.Popen(
            self.program.command,
            env=env,
            cwd=state,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def clear_away(self) -> None:
        """End what the program left running, and plan its next start: later if it keeps failing."""
        if self.process is None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        status = self.process.wait()
        _say(
            f"{self.program.name} ended" + (f": {signal.strsignal(-status)}" if status < 0 else "")
        )
        self.process = None
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.program.after_exit()
        steady = time.monotonic() - self.start_at > _STEADY_AFTER
        self.pause = 0.0 if steady else min(2 * self.pause + 0.25, _LONGEST_PAUSE)
        self.start_at = time.monotonic() + self.pause


def supervise(state: Path, programs: Sequence[Program], owner: int | None = None) -> None:
    """Run the programs until a signal comes, or until `owner`, the parent process, is gone."""
    state.mkdir(0o700, parents=True, exist_ok=True)
    stop: list[int] = []
    for number in ending_signals():
        signal.signal(number, lambda received, _: stop.append(received))
    children = [_Child(program) for program in programs]
    with files.locked(state / LOCK, 2, f"the service of {state.parent} is already running"):
        try:
            while not stop and owner in (None, os.getppid()):
                _tend(children, state)
                time.sleep(_TICK)
        finally:
            end_all(psutil.Process().children(), patience=4)
            for child in children:
                child.clear_away()


def _make_scratch() -> str:
    """A program's own TMPDIR. Its sockets go deep into it, and their paths end at 107 bytes."""
    is_short = len(tempfile.gettempdirb()) <= _LONGEST_TMPDIR
    try:
        return tempfile.mkdtemp(prefix="ft", dir=None if is_short else "/tmp")
    except OSError as error:
        raise FedtabError(
            f"can't make a folder for sockets: {error}. "
            f"Set TMPDIR to a writable folder whose path has up to {_LONGEST_TMPDIR} characters."
        ) from error


def _tend(children: list[_Child], state: Path) -> None:
    for child in children:
        if child.process is None and time.monotonic() >= child.start_at:
            child.start(state)
        elif child.process is not None and child.process.poll() is not None:
            child.clear_away()
        else:
            continue
        pids = {c.program.name: c.process.pid for c in children if c.process}
        with suppress(FedtabError):  # A full disk must not end the service.
            files.write(state / PIDS, json.dumps({"supervisor": os.getpid()} | pids))
    with suppress(OSError):
        _rotate_log(state / LOG)


def _rotate_log(log: Path) -> None:
    """Children share the open file, so it is copied and emptied in place."""
    output = os.fstat(sys.stdout.fileno())
    large = stat.S_ISREG(output.st_mode) and output.st_size > _LOG_BYTES
    if large and os.path.samestat(output, log.stat()):
        shutil.copyfile(log, log.with_suffix(".old.log"))
        os.truncate(log, 0)


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"{time.strftime('%F %T')} supervisor: {text}", flush=True)
