"""What a site's operator does with a kit: make a key, start and stop."""

from contextlib import suppress
from pathlib import Path

from deploy.config import pki
from deploy.config.address import parse_address
from deploy.config.bundle import installed_app
from deploy.config.kit import Kit, SiteLaunch
from deploy.config.proxy import Proxy
from deploy.config.toml_files import store
from deploy.containers import compose, docker
from deploy.services import processes
from deploy.site.approval import approve
from deploy.site.budget import begin_ledger
from fedtab.base.processes import wait_for
from fedtab.errors import FedtabError, UsageError, failing_to, quote
from fedtab.protocol.bundle import code_digest
from fedtab.tables.layout import has_query

_ONLINE_SECONDS = 180


def make_key(kit: Kit) -> str:
    """Write site.key and site.pub, and return the fingerprint."""
    if kit.key.exists():
        raise UsageError(f"{quote(kit.folder)} has a key already. Name a new folder.")
    with failing_to(f"make {quote(kit.folder)}", UsageError):
        kit.folder.mkdir(0o700, parents=True, exist_ok=True)
    key = pki.make_site_key()
    store(kit.public_key, key.public)
    store(kit.key, key.private, 0o600)
    return pki.fingerprint(key.public)


def table_of(kit: Kit, data: Path | None) -> Path | None:
    """The table that is given, or the kit's query, or else the one of the last start."""
    if data is not None:
        return data.parent.resolve() / data.name  # A link is followed anew at each read.
    if has_query(kit.own_mapping):
        return kit.own_mapping.absolute()
    return Path(last.data) if (last := kit.launch()) else None


def prepare(kit: Kit, launch: SiteLaunch, proxy: Proxy) -> None:
    """Record how the site is to run, and approve the code that its operator installed."""
    if processes.is_running(kit.state):
        raise UsageError(
            "the site is running already. To change how, use `fedtab site stop` first."
        )
    if launch.compose and parse_address(kit.settings().coordinator).is_loopback:
        raise UsageError(
            f"a container can't reach {kit.settings().coordinator}, which is this machine's "
            "loopback. Leave --compose out, or give the lab another address."
        )
    if launch.compose and proxy.address.is_loopback:
        raise UsageError(
            f"a container can't reach the proxy {proxy}, which is on this machine's loopback. "
            "Leave --compose out, or give the proxy another address."
        )
    if launch.compose:
        docker.compose()
    stop(kit)  # A container may be there that keeps failing.
    approve(kit, code_digest(installed_app()))
    begin_ledger(kit)
    kit.record_launch(launch)
    kit.record_proxy(proxy)


def start(kit: Kit, launch: SiteLaunch) -> None:
    """Return once the site is online. On failure nothing is left running."""
    kit.node_id.unlink(missing_ok=True)
    try:
        if launch.compose:
            compose.start_site(kit, Path(launch.data))
        else:
            processes.start_service(kit.state, "site", kit.folder, "--data", launch.data)
        if not wait_for(kit.node_id.exists, _ONLINE_SECONDS):
            log = compose.log_tail(kit, None) if launch.compose else processes.log_tail(kit.state)
            raise FedtabError(
                f"the site didn't come online in {_ONLINE_SECONDS} s. Its log ends:\n{log}"
            )
    except BaseException:
        with suppress(FedtabError):
            stop(kit)
        raise


def stop(kit: Kit) -> None:
    last = kit.launch()
    if last and last.compose:
        compose.down(kit)
    processes.stop_services([kit.state])
    if processes.is_running(kit.state):
        raise FedtabError(
            "the site runs in a container that fedtab didn't start, or as another user. "
            "Stop it in the way that it was started."
        )
