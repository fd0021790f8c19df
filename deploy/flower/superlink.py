"""Flower's SuperLink, with its nodes taken from the lab's roster and its polls held open."""

import logging
import os
import re
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.supercore.corestate import in_memory_corestate
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.superlink import main
from flwr.superlink.servicer.control import control_handlers
from starlette.middleware import Middleware

from deploy.config.lab_folder import Lab
from deploy.flower.fleet import UPLOAD_SECONDS
from deploy.flower.fleet_fast_path import FleetFastPath

_ROUTINE = re.compile(r"Fleet\.Push|Fleet\.Get|ControlServicer\.")


def run(folder: Path, health: str) -> None:
    lab = Lab(folder)
    launch = lab.launch()
    create_app = main.create_app

    def create_our_app(*arguments: Any) -> Any:
        app = create_app(*arguments)
        state = app.state.linkstate_factory.state()
        app.user_middleware.insert(0, Middleware(FleetFastPath, state))
        accept_repeated_pushes(state)
        roster = _Roster(lab, state)
        roster.apply()
        threading.Thread(target=roster.follow, daemon=True).start()
        logging.getLogger("uvicorn.access").addFilter(lambda _: False)
        logging.getLogger("flwr").addFilter(lambda entry: not _ROUTINE.search(str(entry.msg)))
        return app

    vars(main)["create_app"] = create_our_app
    vars(in_memory_corestate)["OBJECT_PUSH_SESSION_TTL_SECONDS"] = UPLOAD_SECONDS
    vars(control_handlers)["LOG_STREAM_INTERVAL"] = 0.05
    # There is nothing to save, and a graceful exit would wait for the held polls.
    setattr(uvicorn.Server, "handle_exit", lambda *_: os._exit(0))  # noqa: B010
    sys.argv = [
        "flower-superlink",
        "--host=127.0.0.1",
        f"--port={launch.port}",
        f"--ssl-ca-certfile={lab.ca_certificate}",
        f"--ssl-certfile={lab.certificate}",
        f"--ssl-keyfile={lab.key}",
        "--enable-supernode-auth",
        "--isolation=process",
        "--disable-runtime-dependency-installation",
        *([f"--health-server-address={health}"] if health else []),
        *(["--simulation"] if launch.simulation else []),
    ]
    import_module("flwr.superlink.cli.flower_superlink").flower_superlink()


def accept_repeated_pushes(state: Any) -> None:
    """Flower's clients push an object again if the answer is lost. Its SuperLink refuses that,
    since the object is no longer awaited, and the refusal ends a run or loses a reply."""
    store = state.store_object
    recent: deque[tuple[int, str, str]] = deque(maxlen=10_000)

    def store_object(run_id: int, session_id: str, object_id: str, content: bytes) -> bool:
        push = run_id, session_id, object_id
        if not store(*push, content):
            return push in recent
        if session_id:
            recent.append(push)
        return True

    state.store_object = store_object


class _Roster:
    """Keeps the SuperLink's nodes equal to the roster's files, so it needs no database."""

    def __init__(self, lab: Lab, state: Any) -> None:
        self._lab = lab
        self._state = state
        self._nodes: dict[tuple[str, bytes], int | None] = {}

    def follow(self) -> None:
        while True:
            time.sleep(0.5)
            with suppress(OSError):
                self.apply()

    def apply(self) -> None:
        folder = self._lab.roster
        wanted = {(site, (folder / f"{site}.pub").read_bytes()) for site in self._lab.sites()}
        for entry in self._nodes.keys() - wanted:
            if (node_id := self._nodes.pop(entry)) is not None:
                with suppress(ValueError):
                    self._state.delete_node(NOOP_FLWR_AID, node_id)
        for site, key in wanted - self._nodes.keys():
            self._nodes[site, key] = self._register(site, key)

    def _register(self, site: str, stored_key: bytes) -> int | None:
        try:
            key = load_ssh_public_key(stored_key)
            if not isinstance(key, ec.EllipticCurvePublicKey):
                raise ValueError("the key is not ECDSA")
            pem = public_key_to_bytes(key)
            node_id: int = self._state.create_node(
                NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, pem, HEARTBEAT_DEFAULT_INTERVAL, name=site
            )
        except ValueError as error:
            print(f"site {site!r} can't be registered: {error}")
            return None
        return node_id
