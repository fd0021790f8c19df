"""A short way through the SuperLink for the requests that make up a round.

A request spends 7 ms in the SuperLink's middleware and thread pools, and a round of two sites has
over thirty. Here they go straight to Flower's own authentication and handlers. Whatever fails
takes the usual way after all, so refusals and errors are Flower's own too.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flwr.supercore.constant import TASK_TOKEN_HEADER
from flwr.supercore.dependencies.task import authenticate_task
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supercore.servicer.runtime import runtime_handlers as core
from flwr.superlink.servicer.fleet import fleet_handlers as fleet
from flwr.superlink.servicer.runtime import runtime_handlers as runtime
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deploy.flower import admission, exchange
from deploy.flower.polls import Polls

_FLEET: dict[str, Callable[[Any, Any], Any]] = {
    "/v1/fleet/pull-messages": lambda asked, state: fleet.pull_messages(
        asked, state, state.object_store
    ),
    "/v1/fleet/confirm-message-received": lambda asked, state: fleet.confirm_message_received(
        asked, state, state.object_store
    ),
    "/v1/fleet/pull-object": fleet.pull_object,
    "/v1/fleet/push-messages": fleet.push_messages,
    "/v1/fleet/push-object": fleet.push_object,
    "/v1/fleet/send-node-heartbeat": fleet.send_node_heartbeat,
}
_RUNTIME: dict[str, Callable[[Any, Any, Any], Any]] = {
    "/v1/runtime/pull-messages": runtime.pull_messages,
    "/v1/runtime/confirm-message-received": runtime.confirm_message_received,
    "/v1/runtime/pull-object": runtime.pull_object,
    "/v1/runtime/push-messages": runtime.push_messages,
    "/v1/runtime/push-object": runtime.push_object,
    "/v1/runtime/get-nodes": runtime.get_nodes,
    "/v1/runtime/push-logs": core.push_logs,
}
_NEWS = ("/push-object", "/start-run", "/stop-run", "/deactivate-node")


class FleetFastPath:
    def __init__(self, app: ASGIApp, state: Any) -> None:
        self._app = app
        self._state = state
        self._polls = Polls(state)
        self._exchanges = exchange.Exchanges(state, self._polls)
        admission.judge_signatures_at_arrival()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] if scope.get("method") == "POST" else ""
        key = None
        if scope.get("path", "").startswith("/v1/fleet/"):
            key = admission.admitted_key(Request(scope), self._state)
            if key is None:
                await admission.REFUSAL(scope, receive, send)
                return
        if path == "/v1/runtime/acquire-task":
            await self._polls.wait_for_task()
        if path in _FLEET or path in _RUNTIME or path == exchange.PATH:
            with suppress(ClientDisconnect):
                await self._serve(Request(scope, receive), key, send)
        else:
            await self._app(scope, receive, send)
        if path.endswith(_NEWS):
            self._polls.wake()

    async def _serve(self, request: Request, key: bytes | None, send: Send) -> None:
        body = await request.body()
        try:
            answer = await self._answer(request, key, body)
        except Exception:
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def again() -> Message:
                return unread.pop() if unread else await request.receive()

            await self._app(request.scope, again, send)
        else:
            response = Response(answer.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)
            await response(request.scope, request.receive, send)

    async def _answer(self, request: Request, key: bytes | None, body: bytes) -> Any:
        path = request.scope["path"]
        if path == exchange.PATH:
            return await self._exchanges.answer(self._state.get_node_id_by_public_key(key), body)
        asked: Any = PROTOBUF_REQUEST_TYPES["POST", path].FromString(body)
        if path in _FLEET:
            if self._state.get_node_id_by_public_key(key) != asked.node.node_id:
                raise PermissionError("the body names another node, or the key was just revoked")
            if path.endswith("/pull-messages"):
                await self._polls.wait_for_message(asked.node.node_id)
            return _FLEET[path](asked, self._state)
        task = authenticate_task(request, request.headers.get(TASK_TOKEN_HEADER), self._state)
        if path.endswith("/pull-messages"):
            asked.message_ids[:] = await self._polls.wait_for_replies(list(asked.message_ids))
        return _RUNTIME[path](asked, self._state, task)
