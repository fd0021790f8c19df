"""Starting a service in the background, finding it again and stopping it."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from fedtab import files
from fedtab.networks import QUIET

LOCK, LOG, PIDS = "supervisor.lock", "service.log", "pids.json"
_SERVICES = "deploy.services"


def environment() -> dict[str, str]:
    """For every process that we start: nothing calls out, and loopback bypasses any proxy."""
    no_proxy = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    quiet = {**QUIET, "OPENBLAS_NUM_THREADS": "1"}
    fixed = {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "KERAS_BACKEND": "tensorflow",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "no_proxy": ",".join(dict.fromkeys(["127.0.0.1", *filter(None, no_proxy.split(","))])),
    }
    return quiet | dict(os.environ) | fixed


def python(module: str, *arguments: object) -> list[str]:
    """The command that runs one of our modules, whatever the current folder holds."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def start_service(state: Path, *arguments: object, temporary: bool = False) -> None:
    """Start `python -m deploy.services`. A temporary one ends with this process, even if killed."""
    state.mkdir(0o700, parents=True, exist_ok=True)
    owner = ("--owner", os.getpid()) if temporary else ()
    with (state / LOG).open("ab") as log:
        subprocess.Popen(
            python(_SERVICES, *arguments, *owner),
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def service_pids(state: Path) -> dict[str, int]:
    """Process ids by program name, with "supervisor". Empty unless the service runs here."""
    with suppress(OSError, ValueError, psutil.Error):
        pids: dict[str, int] = json.loads((state / PIDS).read_text())
        # The id alone proves nothing: it may be from before a reboot, or from a container.
        command = psutil.Process(pids["supervisor"]).cmdline()
        if files.is_locked(state / LOCK) and _SERVICES in command:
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
    _wait_for(processes, patience)
    for process in everyone:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    _wait_for(everyone, 5)


def _wait_for(processes: list[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def log_tail(state: Path, lines: int) -> str:
    with suppress(FileNotFoundError):
        return "\n".join((state / LOG).read_text("utf-8", "replace").splitlines()[-lines:])
    return ""
