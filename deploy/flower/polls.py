"""Makes the SuperLink hold a poll open until there is something to fetch.

Flower answers a poll at once, so its callers either sleep or spin. Held polls wake them the moment
a message is whole, and cost nothing in between. The routes and replies remain Flower's.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

_NODE_SECONDS = 5.0  # Far below the 30 s after which a SuperNode gives up on a request.
_COORDINATOR_SECONDS = 0.5
_NEWS = ("/push-object", "/start-run", "/stop-run", "/deactivate-node")


class HeldPolls:
    def __init__(self, app: ASGIApp, state: Any) -> None:
        self._app = app
        self._state = state
        self._news = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if (request := scope.get("state", {}).get("protobuf_request")) is not None:
            await self.hold(path, request)
        await self._app(scope, receive, send)
        if path.endswith(_NEWS):
            self._announce()

    async def hold(self, path: str, request: Any) -> None:
        if path == "/v1/fleet/pull-messages":
            node_id = request.node.node_id
            self._forget_lost_messages(node_id)
            await self._until(lambda: self._has_message_for(node_id), _NODE_SECONDS)
        elif path == "/v1/runtime/pull-messages":
            asked = list(request.message_ids)
            await self._until(lambda: any(map(self._is_settled, asked)), _COORDINATOR_SECONDS)
            # Given a reply that is half uploaded, the ServerApp would block on it for minutes.
            request.message_ids[:] = filter(self._is_settled, asked)
        elif path == "/v1/runtime/acquire-task":
            await self._until(lambda: self._state.get_tasks(statuses=["pending"]), 1.0)

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def _until(self, ready: Callable[[], object], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not ready():
                    await self._news.wait()

    def _messages_for(self, node_id: int) -> list[Any]:
        messages = list(self._state.message_ins_store.values())
        return [m.metadata for m in messages if m.metadata.dst_node_id == node_id]

    def _has_message_for(self, node_id: int) -> bool:
        waiting = [m for m in self._messages_for(node_id) if not m.delivered_at]
        return bool(waiting) and self._is_whole(waiting[0].message_id)

    def _forget_lost_messages(self, node_id: int) -> None:
        """A node answers each message before it polls again, so any that it hasn't are lost.

        Flower then gives the ServerApp an error for them, instead of silence.
        """
        for message in self._messages_for(node_id):
            if message.delivered_at and not self._is_answered(message.message_id):
                self._state.delete_messages({message.message_id})
                self._state.object_store.delete(message.message_id)
                self._announce()

    def _is_settled(self, message_id: str) -> bool:
        message = self._state.message_ins_store.get(message_id)
        if message is None or self._is_answered(message_id):
            return True
        node = self._state.nodes.get(message.metadata.dst_node_id)
        expiry = message.metadata.created_at + message.metadata.ttl
        return node is None or bool(min(node.online_until, expiry) < time.time())

    def _is_answered(self, message_id: str) -> bool:
        reply_id = self._state.message_ins_id_to_message_res_id.get(message_id)
        return reply_id is not None and self._is_whole(reply_id)

    def _is_whole(self, object_id: str) -> bool:
        entry = self._state.object_store.store.get(object_id)
        return bool(
            entry and entry.is_available and all(map(self._is_whole, entry.child_object_ids))
        )
