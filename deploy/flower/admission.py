"""Authenticates a site's request by its headers, before any of its body is read.

Flower does it afterwards. Then a stranger's body is in memory by the time it is refused, and a
slow upload outlives its signature.
"""

from base64 import b64decode
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from fastapi import HTTPException
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.superlink.routers.fleet import node_auth
from starlette.requests import Request
from starlette.responses import JSONResponse

REFUSAL = JSONResponse({"detail": "Invalid SuperNode authentication"}, 401)
"""As Flower words it."""

_JOINING = ("/v1/fleet/activate-node", "/v1/fleet/register-node")
_JOINING_BYTES = 1024
_arrival: ContextVar[datetime] = ContextVar("arrival")


def judge_signatures_at_arrival() -> None:
    """Flower's own check, where it follows the body, then takes the same time for now as ours."""
    vars(node_auth)["now"] = lambda: _arrival.get(datetime.now(UTC))


def admitted_key(request: Request, state: Any) -> bytes | None:
    """The key that signed the request, if its body may be read.

    A key that isn't on the roster may only ask to join, to which Flower has answers of its own.
    """
    _arrival.set(datetime.now(UTC))
    with suppress(HTTPException, KeyError, ValueError):
        key = b64decode(request.headers[FLEET_HTTP_PUBLIC_KEY_HEADER], validate=True)
        # Flower's check also compares the sender with the one in the body, so give it a stand-in.
        request.state.protobuf_request = ActivateNodeRequest(public_key=key)
        try:
            node_auth.authenticate_node(request)
        finally:
            del request.state.protobuf_request
        if state.get_node_id_by_public_key(key) is not None:
            return key
        if request.scope["path"] in _JOINING and "transfer-encoding" not in request.headers:
            return key if int(request.headers["content-length"]) <= _JOINING_BYTES else None
    return None
