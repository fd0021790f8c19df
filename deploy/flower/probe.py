"""Asks the SuperLink about a site's key, without disturbing a SuperNode that uses it."""

from enum import Enum, auto

import httpx
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes

from deploy.config.kit import Kit
from deploy.config.proxy import Proxy
from deploy.flower.fleet import HEARTBEAT_SECONDS, fleet_client, site_keys


class Standing(Enum):
    FREE = auto()
    ONLINE = auto()
    UNKNOWN = auto()
    BAD_TIMESTAMP = auto()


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
                return Standing.BAD_TIMESTAMP
            if status == httpx.codes.PRECONDITION_FAILED:
                return Standing.UNKNOWN
            if status != httpx.codes.BAD_REQUEST:
                raise
        if not may_take:
            return Standing.FREE
        try:
            request = ActivateNodeRequest(public_key=key, heartbeat_interval=HEARTBEAT_SECONDS)
            node_id = client.ActivateNode(request).node_id
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.PRECONDITION_FAILED:
                return Standing.ONLINE
            raise
        client.DeactivateNode(DeactivateNodeRequest(node_id=node_id))
    return Standing.FREE
