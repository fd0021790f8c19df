"""A deployment on this machine, in processes or containers: a lab, and a kit for each file."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from deploy.config import pki
from deploy.config.address import GATEWAY_PORT, parse_listen
from deploy.config.kit import Kit, SitePolicy, SiteSettings
from deploy.config.lab_folder import Lab, Launch
from deploy.config.proxy import Proxy
from deploy.config.toml_files import store
from deploy.containers import compose
from deploy.flower.connections import LOCAL, Connection, connection_to, flower_home
from deploy.services import capacity, processes
from deploy.services.readiness import wait_for_gateway, wait_until_online
from fedtab.data.study import Study
from fedtab.errors import FedtabError
from fedtab.tables.layout import KEPT, checked_site_name, site_files


def standing_lab() -> Lab:
    """Where `fedtab up` keeps its deployment."""
    return Lab(flower_home() / "fedtab" / LOCAL)


def kit_of(lab: Lab, site: str) -> Kit:
    return Kit(lab.folder / "sites" / site)


def launch_for(data: Path, in_compose: bool = False, simulation: bool = False) -> Launch:
    data = data.resolve()
    server_data = data / "server_data"
    return Launch(
        port=processes.free_port(),
        runs=str(Path.cwd() / "runs"),
        data=str(data),
        server_data=str(server_data) if server_data.is_dir() else "",
        compose=in_compose,
        simulation=simulation,
    )


def _prepare(lab: Lab, launch: Launch, pinned: Study | None) -> dict[str, Path]:
    """Make the keys and kits of the data folder's sites, and return their tables."""
    tables = site_files(Path(launch.data))
    if launch.compose:
        compose.require_usable(tables.values())
    for site in tables:
        checked_site_name(site)
    if not launch.simulation:
        capacity.require_memory_for_sites(list(tables.values()), launch.compose)
    coordinator = f"coordinator:{GATEWAY_PORT}" if launch.compose else f"127.0.0.1:{launch.port}"
    lab.create([coordinator.rpartition(":")[0]])
    lab.record_launch(launch)
    if pinned:
        store(lab.study, pinned.text)
    for site in tables:
        key = pki.make_site_key()
        lab.admit(site, key.public)
        kit_of(lab, site).create(
            SiteSettings(site, coordinator, shares_host=True),
            SitePolicy(code="any", retraining=True),
            lab.ca_certificate.read_bytes(),
            key.private,
        )
        if pinned:
            kit_of(lab, site).pin(pinned)
        if not launch.compose:
            _keep_in_home(kit_of(lab, site), site)
        kit_of(lab, site).record_proxy(Proxy())  # Docker may put one in a container's environment.
    return tables


def _keep_in_home(kit: Kit, site: str) -> None:
    """What a site keeps between runs must outlast this deployment."""
    with suppress(FedtabError, OSError):
        (kept := flower_home() / "fedtab" / KEPT / site).mkdir(0o700, parents=True, exist_ok=True)
        kit.state.mkdir(0o700, exist_ok=True)
        (kit.state / KEPT).symlink_to(kept)


def start(
    lab: Lab, launch: Launch, temporary: bool = False, pinned: Study | None = None
) -> Connection:
    """Start everything, and return once every site is online."""
    tables = _prepare(lab, launch, pinned)
    sites = {} if launch.simulation else {s: (kit_of(lab, s), tables[s]) for s in tables}
    connection = replace(connection_to(lab, LOCAL), temporary=temporary)
    start_services(lab, connection, sites)
    return connection


def start_services(lab: Lab, connection: Connection, sites: dict[str, tuple[Kit, Path]]) -> None:
    """Start the coordinator, and these sites with their tables. On failure nothing is left."""
    launch, scratch = lab.launch(), lab.folder if connection.temporary else None
    try:
        if launch.compose:
            compose.start_coordinator(lab, launch, sites)
        else:
            beside = [x for kit, table in sites.values() for x in ("--site", kit.folder, table)]
            processes.start_service(
                lab.state, "coordinator", lab.folder, *beside, temporary=scratch
            )
        signs = [] if launch.compose else [kit.node_id for kit, _ in sites.values()]
        wait_until_online(connection, list(sites), partial(_log_tail, lab), signs)
        if launch.gateway and not launch.compose:
            wait_for_gateway(lab, parse_listen(launch.gateway))
    except BaseException:
        with suppress(FedtabError):
            stop(lab)
        raise


def revive(lab: Lab) -> None:
    """Start those sites of a running deployment that have ended, and wait for all."""
    from deploy.flower.fleet import sign_off

    if lab.launch().compose:
        compose.revive(lab)
    else:
        for site, table in site_files(Path(lab.launch().data)).items():
            if not processes.is_running((kit := kit_of(lab, site)).state):
                sign_off(kit)  # Or the SuperNode that is gone would pass for the new one.
                processes.start_service(kit.state, "site", kit.folder, "--data", table)
    wait_until_online(connection_to(lab, LOCAL), lab.sites(), partial(_log_tail, lab))


def stop(lab: Lab) -> None:
    """Sites go first, so that they can sign off, and last, since the coordinator starts them."""
    if (last := lab.last_launch()) and last.compose:
        compose.down(lab)
    sites = [kit_of(lab, site).state for site in lab.sites()]
    for states in (sites, [lab.state], sites):
        processes.stop_services(states)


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


def keep_reports(lab: Lab) -> Path | None:
    """Copy the sites' own reports out of a temporary deployment, like `keep_logs`."""
    kept = flower_home() / "fedtab" / "last-site-reports"
    found = {site: run for site in lab.sites() for run in kit_of(lab, site).reports.glob("*")}
    if not found:
        return None
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(0o700, parents=True)
    for site, run in found.items():
        shutil.copytree(run, kept / site)
    return kept


def _log_tail(lab: Lab, site: str | None) -> str:
    if lab.launch().compose:
        return compose.log_tail(lab, site)
    return processes.log_tail(lab.state if site is None else kit_of(lab, site).state)
