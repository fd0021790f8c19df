"""One request in which a SuperNode hands in a reply and fetches its next message.

Flower needs five in a row for that, and between distant hosts each is a round trip. The exchange
holds those very requests, and Flower's handlers serve them. Whatever is too large for it, or fails
in it, goes Flower's usual way, as everything does with a SuperLink that lacks the route.

A request lists a poll, a random name and, if there is a reply, its envelope and its objects. An
answer lists whether the reply was taken, the poll's answer and, if they fit, the message's objects.
"""

import asyncio
import secrets
from contextlib import suppress
from typing import Any

import httpx
from flwr.proto import fleet_pb2 as routes
from flwr.proto import message_pb2 as objects
from flwr.proto.recorddict_pb2 import BytesList
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.superlink.servicer.fleet import fleet_handlers as handlers
from flwr.supernode.fleet_http_client import FleetHttpClient

from deploy.flower.polls import Polls

PATH = "/v1/fleet/exchange"
MOST_BYTES = 3_500_000  # The gateway takes 4 MB.
_TAKEN = b"taken"
_NO_SUCH_ROUTE = httpx.codes.NOT_FOUND, httpx.codes.REQUEST_ENTITY_TOO_LARGE


def _object_ids(tree: objects.ObjectTree) -> list[str]:
    return [part.object_id for part in iterate_object_tree(tree)]


class ExchangingClient(FleetHttpClient):
    """The SuperNode's half. Flower's loop makes its usual calls, and most are answered here."""

    store: Any
    """The SuperNode's objects."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._has_route, self._name = True, secrets.token_bytes(16)
        self._polled: routes.PullMessagesResponse | None = None
        self._objects: dict[str, bytes] = {}

    def PushMessages(self, request: routes.PushMessagesRequest) -> routes.PushMessagesResponse:
        contents = list(map(self.store.get, _object_ids(request.message_object_trees[0])))
        fits = self._polled is None and sum(map(len, contents)) <= MOST_BYTES
        if fits and self._exchange(request.node, request.SerializeToString(), *contents):
            return routes.PushMessagesResponse()
        return super().PushMessages(request)

    def PullMessages(self, request: routes.PullMessagesRequest) -> routes.PullMessagesResponse:
        if self._polled is None:
            self._exchange(request.node)
        polled, self._polled = self._polled, None
        return super().PullMessages(request) if polled is None else polled

    def PullObject(self, request: objects.PullObjectRequest) -> objects.PullObjectResponse:
        if (content := self._objects.get(request.object_id)) is None:
            return super().PullObject(request)
        return objects.PullObjectResponse(
            object_found=True, object_available=True, object_content=content
        )

    def ConfirmMessageReceived(
        self, request: objects.ConfirmMessageReceivedRequest
    ) -> objects.ConfirmMessageReceivedResponse:
        if request.message_object_id not in self._objects:
            return super().ConfirmMessageReceived(request)
        self._objects = {}
        return objects.ConfirmMessageReceivedResponse()

    def _exchange(self, node: Any, *reply: bytes) -> bool:
        """Whether the reply was taken. After a lost answer, the next try has the same name."""
        if not self._has_route:
            return False
        poll = routes.PullMessagesRequest(node=node).SerializeToString()
        request = BytesList(vals=[poll, self._name, *reply])
        try:
            answer = self._unary_unary(
                path=PATH, rpc_method="Exchange", request=request, response_type=BytesList
            )
        except httpx.HTTPStatusError as error:
            if error.response.status_code not in _NO_SUCH_ROUTE:
                raise
            self._has_route = False
            return False
        self._name = secrets.token_bytes(16)
        taken, polled, *contents = answer.vals
        if reply and taken != _TAKEN:
            return False
        self._polled = routes.PullMessagesResponse.FromString(polled)
        ids = _object_ids(self._polled.message_object_trees[0]) if contents else []
        self._objects = dict(zip(ids, contents, strict=True))
        return True


class Exchanges:
    """The SuperLink's half."""

    def __init__(self, state: Any, polls: Polls) -> None:
        self._state, self._polls = state, polls
        self._last: dict[int, tuple[bytes, asyncio.Task[BytesList]]] = {}

    async def answer(self, node_id: int, body: bytes) -> BytesList:
        """For the node that signed the request. One that asks again gets the same answer."""
        poll, name, *reply = BytesList.FromString(body).vals
        asked = routes.PullMessagesRequest.FromString(poll)
        if asked.node.node_id != node_id:
            raise PermissionError("the body names another node")
        if node_id not in self._last or self._last[node_id][0] != name:
            self._last[node_id] = name, asyncio.create_task(self._serve(asked, reply))
        return await asyncio.shield(self._last[node_id][1])

    async def _serve(self, poll: routes.PullMessagesRequest, reply: list[bytes]) -> BytesList:
        if reply:
            try:
                self._take(poll.node, *reply)
            except Exception:
                return BytesList(vals=[b"", b""])
            self._polls.wake()
        await self._polls.wait_for_message(poll.node.node_id)
        if self._last[poll.node.node_id][1] is not asyncio.current_task():
            return BytesList(vals=[_TAKEN, b""])  # Its SuperNode has ended, and a new one asks.
        polled = handlers.pull_messages(poll, self._state, self._state.object_store)
        contents = []
        with suppress(Exception):
            contents = self._hand_out(poll.node, polled) if polled.messages_list else []
        return BytesList(vals=[_TAKEN, polled.SerializeToString(), *contents])

    def _take(self, node: Any, envelope: bytes, *contents: bytes) -> None:
        push = routes.PushMessagesRequest.FromString(envelope)
        if push.node != node:
            raise PermissionError("the reply names another node")
        by_id = dict(zip(_object_ids(push.message_object_trees[0]), contents, strict=True))
        opened = handlers.push_messages(push, self._state)
        for object_id in opened.objects_to_push:
            request = objects.PushObjectRequest(
                node=node,
                run_id=push.messages_list[0].metadata.run_id,
                session_id=opened.session_id,
                object_id=object_id,
                object_content=by_id[object_id],
            )
            handlers.push_object(request, self._state)

    def _hand_out(self, node: Any, polled: routes.PullMessagesResponse) -> list[bytes]:
        ids, store = _object_ids(polled.message_object_trees[0]), self._state.object_store
        about = polled.messages_list[0].metadata
        if not all(stored := list(map(store.get, ids))) or sum(map(len, stored)) > MOST_BYTES:
            return []
        where = {"node": node, "run_id": about.run_id}
        requests = [objects.PullObjectRequest(**where, object_id=one) for one in ids]
        contents = [handlers.pull_object(one, self._state).object_content for one in requests]
        if not all(contents):
            return []
        receipt = objects.ConfirmMessageReceivedRequest(**where, message_object_id=about.message_id)
        handlers.confirm_message_received(receipt, self._state, store)
        return contents
