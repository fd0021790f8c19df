"""Starts each submitted run at once, in a warm process, in place of Flower's SuperExec."""

import signal
import ssl
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PushTaskOutputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from deploy.config.lab_folder import Lab
from deploy.config.proxy import Proxy
from deploy.flower import serverapp
from deploy.flower.forks import AppProcess, Template
from deploy.flower.routing import connect_through

_WANTED = AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP, TaskType.SIMULATION])


def run(folder: Path, template: Template) -> None:
    lab = Lab(folder)
    address = f"127.0.0.1:{lab.launch().port}"
    ca = lab.ca_certificate.read_bytes()
    connect_through(Proxy())
    client = RuntimeHttpClient(
        f"https://{address}", verify=ssl.create_default_context(cafile=lab.ca_certificate)
    )
    # Tokens are on disk so that runs which died with an earlier SuperExec get their verdict too.
    tokens = lab.state / "tokens"
    tokens.mkdir(0o700, exist_ok=True)
    for stored in tokens.iterdir():
        _close_task(address, ca, stored, "was killed together with the coordinator's service")
        stored.unlink()
    running: dict[Path, AppProcess] = {}

    def stop_runs(*_: object) -> None:
        """A ServerApp that is told to end writes its summary first."""
        for process in running.values():
            process.send_signal(signal.SIGTERM)
        for process in running.values():
            process.join(timeout=3)
        sys.exit()

    signal.signal(signal.SIGTERM, stop_runs)
    while True:
        for stored in [stored for stored, process in running.items() if not process.is_alive()]:
            if (process := running.pop(stored)).exitcode != serverapp.REPORTED:
                _close_task(address, ca, stored, process.how_it_ended())
            stored.unlink(missing_ok=True)
        try:
            offer = client.AcquireTask(_WANTED)
        except httpx.HTTPError:
            time.sleep(0.2)  # The SuperLink is starting.
            continue
        if offer.token:
            stored = tokens / str(offer.task.task_id)
            simulate = offer.task.type == TaskType.SIMULATION
            with suppress(OSError):
                stored.write_text(offer.token)
            running[stored] = template.fork(
                "flwr-serverapp", serverapp.run, address, ca, offer.token, simulate
            )


def _close_task(address: str, ca: bytes, stored: Path, how: str) -> None:
    """Mark the run as failed now, not in a minute. One that has ended refuses its old token."""
    verdict = PushTaskOutputRequest(sub_status=SubStatus.FAILED, details=f"the ServerApp {how}")
    with suppress(OSError, ValueError, httpx.HTTPError):
        token = RuntimeTokenHttpInterceptor(stored.read_text())
        with RuntimeHttpClient.from_server_address(address, False, ca, [token]) as client:
            client.PushTaskOutput(verdict)
