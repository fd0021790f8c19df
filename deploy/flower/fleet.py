"""Calls to the SuperLink's Fleet routes with a site's key, from outside its SuperNode."""

from contextlib import suppress
from typing import cast

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.proto.fleet_pb2 import DeactivateNodeRequest
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from deploy.config.kit import Kit
from deploy.config.proxy import Proxy
from deploy.flower.control import trusting
from deploy.flower.routing import connect_through
from fedtab.errors import FedtabError

HEARTBEAT_SECONDS = 10
"""The shortest that Flower allows. A site that is silent for twice as long is offline."""

UPLOAD_SECONDS = 600
"""For one reply. Flower's own 30 s would shut a large model out from any slow uplink."""


def site_keys(kit: Kit) -> tuple[ec.EllipticCurvePrivateKey, ec.EllipticCurvePublicKey]:
    key = cast(ec.EllipticCurvePrivateKey, load_ssh_private_key(kit.key.read_bytes(), None))
    return key, key.public_key()


def fleet_client(kit: Kit, proxy: Proxy, timeout: float) -> FleetHttpClient:
    connect_through(proxy)
    return FleetHttpClient(
        f"https://{kit.settings().coordinator}",
        interceptors=[NodeAuthHttpInterceptor(*site_keys(kit))],
        verify=trusting(kit.ca_certificate),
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
