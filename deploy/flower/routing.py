"""Tells Flower's HTTP clients which way to take, since theirs would come from the environment."""

from functools import partial
from types import SimpleNamespace

import httpx
from flwr.supercore.protobuf import client

from deploy.config.proxy import Proxy


def connect_through(proxy: Proxy, **options: object) -> None:
    """Holds for the clients that this process makes from now on. `Proxy()` is the direct way."""
    vars(client)["httpx"] = SimpleNamespace(
        **vars(httpx) | {"Client": partial(proxy.client, **options)}
    )
