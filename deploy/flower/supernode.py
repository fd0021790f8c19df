"""Flower's SuperNode loop, with each message handed straight to the site's warm worker.

A stock SuperNode offers messages on a Runtime port, where a SuperExec polls for them and starts a
process for each. Here they go down a pipe instead, so a site listens on no port at all.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import httpx
from flwr.app import Message
from flwr.supercore import heartbeat
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.protobuf.client import ProtobufClient
from flwr.supercore.retry import http_retry
from flwr.supercore.run import RunNotRunningException
from flwr.supernode import fleet_http_connection
from flwr.supernode import start_client_internal as loop
from flwr.supernode.nodestate import NodeStateFactory

from deploy.config.kit import Kit
from deploy.flower.dispatcher import Dispatcher
from deploy.flower.exchange import ExchangingClient
from deploy.flower.fleet import HEARTBEAT_SECONDS, UPLOAD_SECONDS, site_keys
from deploy.flower.forks import Template
from deploy.flower.routing import connect_through
from fedtab.base import files

_BUSY_PAUSE, _IDLE_PAUSE, _IDLE_AFTER = 0.02, 1.0, 30.0
_KEEP_CONNECTED = 60.0  # Through a long round. A new connection costs two round trips.


def run(kit: Kit, data: Path, health: str, template: Template) -> None:
    dispatcher = Dispatcher(kit, data, template)
    warm_up = cache(dispatcher.warm_up)
    pull = loop._pull_and_store_message

    def pull_and_answer(**connection: Any) -> int:
        state = connection["state"]
        if not kit.node_id.exists():
            files.write(kit.node_id, str(state.get_node_id()))
            print(f"{time.strftime('%F %T')} online at {kit.settings().coordinator}")
            logging.getLogger("flwr").setLevel(logging.WARNING)  # The audit log has the messages.
        warm_up()  # Only now, since a run is not submitted until its sites are online.
        run_id = _next_run_id(lambda: pull(**connection))
        _answer(state, run_id, dispatcher, connection["get_run"])
        return run_id

    vars(loop)["_pull_and_store_message"] = pull_and_answer
    stores = ObjectStoreFactory()
    ExchangingClient.store = stores.store()
    vars(fleet_http_connection)["FleetHttpClient"] = ExchangingClient
    connect_through(kit.proxy(), limits=httpx.Limits(keepalive_expiry=_KEEP_CONNECTED))
    vars(http_retry)["MAX_RETRY_DELAY"] = 2
    # While the coordinator is away, a proxy answers with an error of its own.
    vars(http_retry)["_RETRYABLE_TRANSPORT_ERRORS"] += (httpx.ProxyError,)
    client_defaults: Any = ProtobufClient.__init__.__kwdefaults__
    client_defaults["timeout"] = httpx.Timeout(client_defaults["timeout"], write=UPLOAD_SECONDS)
    for module in (heartbeat, fleet_http_connection):
        vars(module)["HEARTBEAT_DEFAULT_INTERVAL"] = HEARTBEAT_SECONDS
    loop.start_client_internal(
        state_factory=NodeStateFactory(objectstore_factory=stores),
        server_address=kit.settings().coordinator,
        root_certificates=kit.ca_certificate.read_bytes(),
        authentication_keys=site_keys(kit),
        node_config={},
        isolation="process",
        health_server_address=health or None,
    )


def _next_run_id(pull: Callable[[], int | None]) -> int:
    """Wait for a message. Our SuperLink holds a poll open; a stock one needs pauses between."""
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        if (run_id := pull()) is not None:
            return run_id
        pause = _BUSY_PAUSE if asked - began < _IDLE_AFTER else _IDLE_PAUSE
        time.sleep(max(0.0, asked + pause - time.monotonic()))


def _answer(state: Any, run_id: int, dispatcher: Dispatcher, get_run: Callable[[int], Any]) -> None:
    """Take the message that the loop has just stored, and store the reply for it to send."""
    state.task_store.clear()  # Tasks are for a SuperExec, and would pile up.
    message = _take_message(state, run_id)
    run = state.get_run(run_id)
    state.record_message_processing_start(message.metadata.message_id)
    with _RunWatch(lambda: get_run(run_id)) as watch:
        reply = dispatcher.answer(
            message,
            state.get_run_series_context(run.series_id),
            state.get_fab(run.fab_hash).content,
            run.primary_task_type == TaskType.SERVER_APP,
            watch.is_running,
        )
    state.record_message_processing_end(message.metadata.message_id)
    loop._insert_message(reply, state, state.object_store)


def _take_message(state: Any, run_id: int) -> Message:
    store = state.object_store
    (stub,) = state.get_messages_legacy(run_ids=[run_id], is_reply=False, limit=1)
    message_id = stub.metadata.message_id
    tree = iterate_object_tree(store.get_object_tree(message_id))
    message = inflate_object_from_contents(
        message_id, {part.object_id: store.get(part.object_id) for part in tree}
    )
    store.delete(message_id)
    assert isinstance(message, Message)
    vars(message.metadata)["_message_id"] = message_id
    return message


class _RunWatch:
    """Asks whether the run is still on, in a thread, since a cut network blocks the question."""

    def __init__(self, get_run: Callable[[], object]) -> None:
        self._get_run = get_run
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "_RunWatch":
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def is_running(self) -> bool:
        if self._thread.ident is None:  # Quick rounds never get here.
            self._thread.start()
        return not self._over.is_set()

    def _watch(self) -> None:
        while not self._over.wait(1.0):
            try:
                self._get_run()
            except RunNotRunningException:
                self._over.set()
