"""What `flwr-serverapp` does, in a process that is already warm, and without its fixed sleeps."""

import logging
import os
import sys
import threading
from importlib import import_module
from queue import Queue
from typing import Any

from flwr.supercore import logger
from flwr.supercore.retry import http_retry


def run(address: str, ca: bytes, token: str, simulate: bool) -> None:
    if simulate:
        _keep_ray_on_this_machine()
    name = "flwr.simulation.app" if simulate else "flwr.superlink.runtime.run_serverapp"
    module = import_module(name)
    uploaders: list[threading.Thread] = []

    def start_uploader(**arguments: Any) -> threading.Thread:
        uploaders.append(logger.start_log_uploader(**arguments))
        return uploaders[0]

    # Flower sleeps a second in the hope that the last lines got out. Wait for just that instead.
    vars(module)["start_log_uploader"] = start_uploader
    vars(module)["flush_logs"] = lambda queue: logger.stop_log_uploader(queue, uploaders[0])
    vars(logger)["LOG_UPLOAD_INTERVAL"] = 0.1
    vars(http_retry)["MAX_RETRY_DELAY"] = 1
    logging.getLogger("flwr").setLevel(logging.ERROR)
    lines: Queue[str | None] = Queue()
    logger.mirror_output_to_queue(lines)
    start = module.run_simulation_process if simulate else module.run_serverapp
    try:
        start(address, lines, token, False, ca, runtime_dependency_install=False)
    finally:
        if not simulate:  # Tearing TensorFlow down takes a second of a core, to no purpose.
            sys.stdout.flush()
            os._exit(0)


def _keep_ray_on_this_machine() -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too, this means loopback.
    os.environ["RAY_ADDRESS"] = "local"  # Never join a cluster that happens to be running.
    # Even with the dashboard and usage statistics off, this process asks cloud metadata services
    # where it is running. A simulation has no use for it.
    import_module("ray._private.node").Node.start_api_server = lambda *_, **__: None
