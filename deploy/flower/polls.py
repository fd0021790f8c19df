"""Makes the SuperLink hold a poll open until there is something to fetch.

Flower answers a poll at once, so its callers either sleep or spin. Held polls wake them the moment
a message is whole, and cost nothing in between.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_NODE_SECONDS = 5.0  # Far below the 30 s after which a SuperNode gives up on a request.
_TASK_SECONDS = 1.0
_REPLY_SECONDS = 0.5


class Polls:
    def __init__(self, state: Any) -> None:
        self._state = state
        self._news = asyncio.Event()

    def wake(self) -> None:
        """Have every held poll look again."""
        self._news.set()
        self._news = asyncio.Event()

    async def wait_for_task(self) -> None:
        await self._until(lambda: self._state.get_tasks(statuses=["pending"]), _TASK_SECONDS)

    async def wait_for_message(self, node_id: int) -> None:
        self._forget_lost_messages(node_id)
        await self._until(lambda: self._has_message_for(node_id), _NODE_SECONDS)

    async def wait_for_replies(self, message_ids: list[str]) -> list[str]:
        """The messages whose reply or error is ready. Given a reply that is half uploaded, the
        ServerApp would block on it for minutes."""
        await self._until(lambda: any(map(self._is_settled, message_ids)), _REPLY_SECONDS)
        return list(filter(self._is_settled, message_ids))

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
                self.wake()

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
