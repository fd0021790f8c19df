"""Keeps a service's programs running, and leaves no process behind when it ends."""

import json
import os
import shutil
import signal
import stat
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Pipe, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NoReturn

import psutil

from deploy.flower import forks
from deploy.services.processes import LOCK, LOG, PIDS, end_all, ending_signals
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
    title: str
    """What `ps` shows."""
    run: Callable[[], None]
    preload: Sequence[str] = ()
    """Modules that the supervisor imports first, so that every start is a mere fork."""
    env: dict[str, str] = field(default_factory=dict)
    after_exit: Callable[[], None] = lambda: None


@dataclass
class _Child:
    program: Program
    process: BaseProcess | None = None
    start_at: float = 0.0
    pause: float = 0.0
    scratch: str = ""

    def start(self, state: Path) -> None:
        self.scratch = _make_scratch()
        self.start_at = time.monotonic()
        self.process = forks.fork(self.program.title, self._run, state)

    def _run(self, state: Path) -> NoReturn:
        try:
            os.setsid()
            os.chdir(state)
            os.environ.update(self.program.env, FLWR_HOME=str(state / "flwr"), TMPDIR=self.scratch)
            tempfile.tempdir = None
            self.program.run()
        except FedtabError as error:
            print(f"error: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)  # A normal exit would wait for its forks. The supervisor ends those.

    def clear_away(self) -> None:
        """End what the program left running, and plan its next start: later if it keeps failing."""
        if self.process is None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid or 0, signal.SIGKILL)
        self.process.kill()  # It may not have had its own group yet.
        self.process.join()
        status = self.process.exitcode or 0
        self.process.close()
        _say(
            f"{self.program.name} ended" + (f": {signal.strsignal(-status)}" if status < 0 else "")
        )
        self.process = None
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.program.after_exit()
        steady = time.monotonic() - self.start_at > _STEADY_AFTER
        self.pause = 0.0 if steady else min(2 * self.pause + 0.25, _LONGEST_PAUSE)
        self.start_at = time.monotonic() + self.pause


class _Stopped(BaseException):
    pass


def supervise(
    state: Path,
    programs: Sequence[Program],
    is_over: Callable[[], bool],
    once_started: Callable[[], None] = lambda: None,
) -> None:
    """Run the programs until a signal comes, or the service `is_over`."""
    state.mkdir(0o700, parents=True, exist_ok=True)
    children, stop, is_importing = [_Child(program) for program in programs], False, False
    woken, wake = Pipe(duplex=False)

    def on_signal(*_: object) -> None:
        nonlocal stop, is_importing
        stop = True
        wake.send_bytes(b"")
        if is_importing:  # Which takes seconds.
            is_importing = False
            raise _Stopped

    for number in ending_signals():
        signal.signal(number, on_signal)
    with files.locked(state / LOCK, 2, f"the service of {state.parent} is already running") as lock:
        os.register_at_fork(after_in_child=lock.close)
        try:
            for child in children:
                _record(children, state)
                with suppress(_Stopped):
                    is_importing = not stop
                    forks.preload(() if stop else child.program.preload)
                    is_importing = False
                if stop or is_over():
                    return
                child.start(state)
            _record(children, state)
            once_started()
            while not (stop or is_over()):
                _tend(children, state)
                wait([woken], _TICK)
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
            try:
                child.start(state)
            except (FedtabError, OSError) as error:  # Such as a full disk, which may pass.
                _say(f"{child.program.name} can't start: {error}")
                child.start_at = time.monotonic() + _LONGEST_PAUSE
        elif child.process is not None and not child.process.is_alive():
            child.clear_away()
        else:
            continue
        _record(children, state)
    with suppress(OSError):
        _rotate_log(state / LOG)


def _record(children: list[_Child], state: Path) -> None:
    pids = {child.program.name: child.process.pid for child in children if child.process}
    with suppress(FedtabError):  # A full disk must not end the service.
        files.write(state / PIDS, json.dumps({"supervisor": os.getpid()} | pids))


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
