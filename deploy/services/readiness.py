"""Waiting for a SuperLink that has just been started, and for its sites."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from deploy.config.address import Address
from deploy.config.lab_folder import Lab
from deploy.flower.connections import Connection
from deploy.services.processes import log_tail
from fedtab.base.processes import wait_for
from fedtab.base.resources import available_cpus
from fedtab.errors import FedtabError, quote, quote_some

_SIGN_SECONDS = 20


def sites_once(
    connection: Connection,
    ready: Callable[[dict[str, bool]], bool],
    seconds: float,
    signs: Sequence[Path] = (),
) -> dict[str, bool] | None:
    """Whether each site is online, once that is `ready` or the time is up. None if no answer.

    Asking takes processor time from those that are starting, so it first waits for the `signs`.
    """
    from deploy.flower.control import Control, Unreachable

    control, online = Control(connection, timeout=5), None

    def ask() -> bool:
        nonlocal online
        with suppress(Unreachable):
            return ready(online := control.sites())
        return False

    wait_for(lambda: all(sign.exists() for sign in signs), _SIGN_SECONDS, 0.02)
    wait_for(ask, seconds)
    return online


def wait_until_online(
    connection: Connection,
    sites: list[str],
    log_of: Callable[[str | None], str],
    signs: Sequence[Path] = (),
) -> None:
    """`log_of` a site, or of `None` for the coordinator, explains a failure."""
    # Generous, since Linux may give all containers together the share of one busy process.
    seconds = 300 + 20 * len(sites) // available_cpus()
    online = sites_once(connection, lambda online: all(map(online.get, sites)), seconds, signs)
    if online is None:
        raise FedtabError(
            f"the SuperLink didn't start in {seconds} s. Its log ends:\n{log_of(None)}"
        )
    if missing := [site for site in sites if not online.get(site)]:
        raise FedtabError(
            f"{quote_some(missing)} didn't come online in {seconds} s. "
            f"The log of {quote(missing[0])} ends:\n{log_of(missing[0])}"
        )


def wait_for_gateway(lab: Lab, listen: Address) -> None:
    def answers() -> bool:
        address = listen.host or "127.0.0.1", listen.port
        with suppress(OSError), socket.create_connection(address, 2):
            return True
        return False

    if not wait_for(answers, 30):
        raise FedtabError(f"the gateway didn't start. The log ends:\n{log_tail(lab.state)}")
