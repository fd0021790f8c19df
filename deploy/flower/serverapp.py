"""What `flwr-serverapp` does, in a process that is already warm, and without its fixed sleeps."""

import hashlib
import io
import logging
import os
import sys
import threading
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from queue import Queue
from tempfile import TemporaryDirectory
from typing import Any

from flwr.cli.config_utils import get_fab_metadata
from flwr.cli.install import install_from_fab
from flwr.common.config import get_project_dir
from flwr.supercore import logger
from flwr.supercore.retry import http_retry

from deploy.config.bundle import lend_bytecode
from deploy.config.proxy import Proxy
from deploy.flower.routing import connect_through
from serverapp.events import as_text

_RUNNER = import_module("flwr.superlink.runtime.run_serverapp")  # A function hides this name.
REPORTED = 200
"""The exit status of a process that has told the SuperLink how its run ended."""


def run(_pipe: object, address: str, ca: bytes, token: str, simulate: bool) -> None:
    connect_through(Proxy())
    if simulate:
        _keep_ray_on_this_machine()
    module = import_module("flwr.simulation.app") if simulate else _RUNNER
    uploaders: list[threading.Thread] = []

    def start_uploader(**arguments: Any) -> threading.Thread:
        uploaders.append(logger.start_log_uploader(**arguments))
        return uploaders[0]

    # Flower sleeps a second in the hope that the last lines got out. Wait for just that instead.
    vars(module)["start_log_uploader"] = start_uploader
    vars(module)["flush_logs"] = lambda queue: logger.stop_log_uploader(queue, uploaders[0])
    vars(logger)["LOG_UPLOAD_INTERVAL"] = 0.05
    vars(http_retry)["MAX_RETRY_DELAY"] = 1
    logging.getLogger("flwr").setLevel(logging.ERROR)
    vars(module)["install_from_fab"] = install
    lines: Queue[str | None] = Queue()
    write = sys.stdout.write  # The coordinator's own log gets the text of each event's record.
    vars(sys.stdout)["write"] = lambda piece: write(as_text(piece))
    logger.mirror_output_to_queue(lines)
    start = module.run_simulation_process if simulate else module.run_serverapp
    try:
        start(address, lines, token, False, ca, runtime_dependency_install=False)
    except SystemExit:
        if simulate:
            raise
        os._exit(REPORTED)  # Tearing TensorFlow down would take a second, to no purpose.


def install(fab: bytes, skip_prompt: bool = True) -> None:
    """Flower unpacks the app for every run, and takes a folder that is half filled as installed."""
    folder = get_project_dir(*get_fab_metadata(fab), hashlib.sha256(fab).hexdigest())
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch, redirect_stdout(io.StringIO()):
        lend_bytecode(unpacked := install_from_fab(fab, Path(scratch), skip_prompt))
        with suppress(OSError):  # Another run was quicker.
            unpacked.rename(folder)


def _keep_ray_on_this_machine() -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too, this means loopback.
    os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"  # Or Ray warns of this coming default.
    os.environ["RAY_ADDRESS"] = "local"  # Never join a cluster that happens to be running.
    # Even with the dashboard and usage statistics off, this process asks cloud metadata services
    # where it is running. A simulation has no use for it.
    import_module("ray._private.node").Node.start_api_server = lambda *_, **__: None
