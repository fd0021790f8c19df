"""Starting a service in the background, finding it again and stopping it."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from fedtab.base import files
from fedtab.base.processes import python, wait_for
from fedtab.networks import isolate_keras

LOCK, LOG, PIDS = "supervisor.lock", "service.log", "pids.json"
SERVICES = "deploy.services"
WAITING = "--from-stdin"
"""In place of a service's arguments, which then come as a JSON list, after the path of its log."""
_waiting: list["subprocess.Popen[bytes]"] = []


def environment() -> dict[str, str]:
    """For every process that we start: nothing calls out, and the user's Keras has no say."""
    fixed = {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
    }
    variables = {"OPENBLAS_NUM_THREADS": "1", **os.environ, **fixed}
    isolate_keras(variables)
    return variables


def ending_signals() -> list[signal.Signals]:
    """A closed terminal ends us too, unless `nohup` has said otherwise."""
    hangup = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGTERM, signal.SIGINT, *hangup]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def head_start() -> Iterator[None]:
    """Let the next service that is started in here begin its imports now, beside our own."""
    _waiting.append(_spawn([WAITING], subprocess.PIPE, subprocess.DEVNULL))
    try:
        yield
    finally:
        while _waiting:
            with _waiting.pop() as unused:
                unused.kill()


def start_service(state: Path, *arguments: object, temporary: Path | None = None) -> None:
    """Start `python -m deploy.services`.

    One in a `temporary` folder ends with this process, even if that is killed, and removes it.
    """
    state.mkdir(0o700, parents=True, exist_ok=True)
    owner = ("--owner", os.getpid(), "--temporary", temporary) if temporary else ()
    with (state / LOG).open("ab") as log:
        if _waiting and _waiting[0].poll() is None and (pipe := _waiting.pop().stdin):
            with pipe:
                pipe.write(json.dumps([log.name, *arguments, *owner], default=str).encode())
        else:
            _spawn([*arguments, *owner], subprocess.DEVNULL, log.fileno())


def _spawn(arguments: list[object], stdin: int, output: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        python(SERVICES, *arguments),
        env=environment(),
        stdin=stdin,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def log_to(path: Path) -> None:
    with path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())


def is_running(state: Path) -> bool:
    return files.is_locked(state / LOCK)


def service_pids(state: Path) -> dict[str, int]:
    """Process ids by program name, with "supervisor". Empty unless the service runs here."""
    with suppress(OSError, ValueError, psutil.Error):
        pids: dict[str, int] = json.loads((state / PIDS).read_text())
        # The id alone proves nothing: it may be from before a reboot, or from a container.
        command = psutil.Process(pids["supervisor"]).cmdline()
        if is_running(state) and SERVICES in " ".join(command):
            return pids
    return {}


def stop_services(states: Iterable[Path]) -> None:
    supervisors = []
    for state in states:
        with suppress(KeyError, psutil.NoSuchProcess):
            supervisors.append(psutil.Process(service_pids(state)["supervisor"]))
    end_all(supervisors, patience=8)


def end_all(processes: list[psutil.Process], patience: float) -> None:
    """Ask the processes to end, then kill what is left of them and their descendants."""
    everyone = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            everyone += process.children(recursive=True)
            process.terminate()
    wait_for(lambda: not any(map(is_alive, processes)), patience, 0.01)
    for process in everyone:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(is_alive, everyone)), 5, 0.01)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def log_tail(state: Path) -> str:
    with suppress(FileNotFoundError):
        return "\n".join((state / LOG).read_text("utf-8", "replace").splitlines()[-15:])
    return ""


def show_log(state: Path, lines: int, follow: bool) -> None:
    following = ["-F"] if follow else []
    subprocess.run(["tail", "-n", str(lines), *following, state / LOG], check=False)
