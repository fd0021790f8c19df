"""Calls to the SuperLink's Fleet routes with a site's key, from outside its SuperNode."""

import ssl
from contextlib import suppress
from typing import Literal, cast

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from deploy.config.kit import Kit
from deploy.config.proxy import Proxy
from deploy.flower.routing import connect_through
from fedtab.errors import FedtabError

HEARTBEAT_SECONDS = 10
"""The shortest that Flower allows. A site that is silent for twice as long is offline."""

UPLOAD_SECONDS = 600
"""For one reply. Flower's own 30 s would shut a large model out from any slow uplink."""
Standing = Literal["free", "online", "unknown", "bad timestamp"]


def site_keys(kit: Kit) -> tuple[ec.EllipticCurvePrivateKey, ec.EllipticCurvePublicKey]:
    key = cast(ec.EllipticCurvePrivateKey, load_ssh_private_key(kit.key.read_bytes(), None))
    return key, key.public_key()


def fleet_client(kit: Kit, proxy: Proxy, timeout: float) -> FleetHttpClient:
    connect_through(proxy)
    return FleetHttpClient(
        f"https://{kit.settings().coordinator}",
        interceptors=[NodeAuthHttpInterceptor(*site_keys(kit))],
        verify=ssl.create_default_context(cafile=kit.ca_certificate),
        timeout=timeout,
    )


def sign_off(kit: Kit) -> None:
    """Tell the SuperLink that this site's SuperNode is gone.

    The coordinator then stops waiting for it, and the next SuperNode can use the key at once.
    """
    with suppress(OSError, ValueError, FedtabError, httpx.HTTPError):
        node_id = int(kit.node_id.read_text())
        kit.node_id.unlink()
        with fleet_client(kit, kit.proxy(), timeout=2) as client:
            client.DeactivateNode(DeactivateNodeRequest(node_id=node_id))


def standing(kit: Kit, proxy: Proxy, timeout: float, may_take: bool) -> Standing:
    """Flower has one refusal for a key that is unknown and for one that is online.

    But it looks the key up before it checks the heartbeat interval, so a request with an impossible
    interval tells whether the key is known, and changes nothing. To learn whether it is free, the
    key must be taken for a moment; without `may_take`, a known key counts as free.
    """
    key = public_key_to_bytes(site_keys(kit)[1])
    with fleet_client(kit, proxy, timeout) as client:
        try:
            client.ActivateNode(ActivateNodeRequest(public_key=key, heartbeat_interval=0))
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            if status == httpx.codes.UNAUTHORIZED:  # The signature is checked before the roster.
                return "bad timestamp"
            if status == httpx.codes.PRECONDITION_FAILED:
                return "unknown"
            if status != httpx.codes.BAD_REQUEST:
                raise
        if not may_take:
            return "free"
        try:
            request = ActivateNodeRequest(public_key=key, heartbeat_interval=HEARTBEAT_SECONDS)
            node_id = client.ActivateNode(request).node_id
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.PRECONDITION_FAILED:
                return "online"
            raise
        client.DeactivateNode(DeactivateNodeRequest(node_id=node_id))
    return "free"
