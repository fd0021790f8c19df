"""A deployment of plain processes on this machine: a lab and a kit for each file, on loopback."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from deploy import resources
from deploy.connections import LOCAL, Connection, connection_to, flower_home
from deploy.kit import Kit, SitePolicy, SiteSettings
from deploy.lab import Lab, Launch, checked_site_name
from deploy.proxy import Proxy
from deploy.services import processes
from fedtab.errors import FedtabError, quote, quote_some
from fedtab.layout import site_files
from fedtab.resources import available_cpus


def standing_lab() -> Lab:
    """Where `fedtab up` keeps its deployment."""
    return Lab(flower_home() / "fedtab" / LOCAL)


def kit_of(lab: Lab, site: str) -> Kit:
    return Kit(lab.folder / "sites" / site)


def launch_for(data: Path, compose: bool = False, simulation: bool = False) -> Launch:
    data = data.resolve()
    server_data = data / "server_data"
    return Launch(
        port=processes.free_port(),
        runs=str(Path.cwd() / "runs"),
        data=str(data),
        server_data=str(server_data) if server_data.is_dir() else "",
        compose=compose,
        simulation=simulation,
    )


def prepare(lab: Lab, launch: Launch, coordinator: str) -> dict[str, Path]:
    """Make the keys and kits of the data folder's sites, and return their tables."""
    from deploy import pki

    tables = site_files(Path(launch.data))
    for site in tables:
        checked_site_name(site)
    if not launch.simulation:
        resources.require_memory_for_sites(list(tables.values()))
    lab.create([coordinator.rpartition(":")[0]])
    lab.record_launch(launch)
    for site in tables:
        key = pki.make_site_key()
        lab.admit(site, key.public)
        kit_of(lab, site).create(
            SiteSettings(site, coordinator, shares_host=True),
            SitePolicy(code="any"),
            lab.ca_certificate.read_bytes(),
            key.private,
        )
        kit_of(lab, site).record_proxy(Proxy())  # Docker may put one in a container's environment.
    return tables


def start(lab: Lab, launch: Launch, temporary: bool = False) -> Connection:
    """Start everything, and return once every site is online. On failure nothing is left."""
    tables = prepare(lab, launch, f"127.0.0.1:{launch.port}")
    if launch.simulation:
        tables = {}
    scratch = lab.folder if temporary else None
    try:
        processes.start_service(lab.state, "coordinator", lab.folder, temporary=scratch)
        for site, table in tables.items():
            _start_site(kit_of(lab, site), table, scratch)
        connection = replace(connection_to(lab, LOCAL), temporary=temporary)
        wait_until_online(connection, list(tables), lambda site: _log_tail(lab, site))
    except BaseException:
        stop(lab)
        raise
    return connection


def revive(lab: Lab) -> None:
    """Start those sites of a running deployment whose service has ended, and wait for all."""
    from deploy.flower.fleet import sign_off

    tables = site_files(Path(lab.launch().data))
    for site, table in tables.items():
        if not processes.is_running((kit := kit_of(lab, site)).state):
            sign_off(kit)  # Or the SuperNode that is gone would pass for the new one.
            _start_site(kit, table)
    wait_until_online(connection_to(lab, LOCAL), list(tables), lambda site: _log_tail(lab, site))


def stop(lab: Lab) -> None:
    """Sites go first, so that they can sign off."""
    processes.stop_services(kit_of(lab, site).state for site in lab.sites())
    processes.stop_services([lab.state])


def keep_logs(lab: Lab) -> Path:
    """Copy the logs out of a temporary deployment, in place of those that were kept before.

    They may quote cells, so they don't go in the run folder, which gets passed around.
    """
    kept = flower_home() / "fedtab" / "last-failure"
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(0o700, parents=True)
    states = {f"site-{site}": kit_of(lab, site).state for site in lab.sites()}
    for name, state in (states | {"coordinator": lab.state}).items():
        with suppress(FileNotFoundError):
            shutil.copyfile(state / processes.LOG, kept / f"{name}.log")
    return kept


def wait_until_online(
    connection: Connection, sites: list[str], log_of: Callable[[str | None], str]
) -> None:
    """Wait for the SuperLink and the sites. `log_of` a site, or of `None`, explains a failure."""
    from deploy.flower.control import Control, Unreachable

    seconds = 120 + 20 * len(sites) // available_cpus()
    deadline = time.monotonic() + seconds
    control = Control(connection, timeout=5)
    missing = None
    while time.monotonic() < deadline:
        with suppress(Unreachable):
            online = control.sites()
            if not (missing := [site for site in sites if not online.get(site)]):
                return
        time.sleep(0.1)
    if not missing:
        raise FedtabError(
            f"the SuperLink didn't start in {seconds} s. Its log ends:\n{log_of(None)}"
        )
    raise FedtabError(
        f"{quote_some(missing)} didn't come online in {seconds} s. "
        f"The log of {quote(missing[0])} ends:\n{log_of(missing[0])}"
    )


def _start_site(kit: Kit, table: Path, scratch: Path | None = None) -> None:
    processes.start_service(kit.state, "site", kit.folder, "--data", table, temporary=scratch)


def _log_tail(lab: Lab, site: str | None) -> str:
    return processes.log_tail(lab.state if site is None else kit_of(lab, site).state, 15)
