"""`fedtab up`, `status`, `logs` and `down`."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.request import getproxies

import typer

from deploy.cli.options import Json, PinnedStudy, study_file
from deploy.cli.progress import tell
from deploy.cli.train import demo_folder, inspect_folder
from deploy.config.lab_folder import Lab, certificate_warning
from deploy.containers import compose
from deploy.flower.connections import LOCAL, connection_to, read_connection, save_connection
from deploy.runs import local
from deploy.services import processes
from deploy.services.processes import is_running, service_pids
from fedtab.base import files
from fedtab.errors import FedtabError, UsageError, quote, quote_some
from fedtab.tables.layout import site_files

On = Annotated[str | None, typer.Option(help="A lab's connection, in place of local-deployment.")]
_NOT_UP = "no deployment is up. Start one with `fedtab up DATA`."


def up(
    data: Annotated[Path | None, typer.Argument(help="By default, the digits demo.")] = None,
    in_compose: Annotated[bool, typer.Option("--compose", help="Run in containers.")] = False,
    study: PinnedStudy = None,
) -> None:
    from fedtab.training.design import load_study

    data = data or demo_folder()
    sites = list(site_files(data))
    inspect_folder(data)
    usual = load_study(study_file(study, {}, data / "study.toml"))
    pinned = usual if study else None
    lab, launch = local.standing_lab(), local.launch_for(data, in_compose)
    lab.folder.parent.mkdir(parents=True, exist_ok=True)
    with files.locked(lab.folder.with_suffix(".lock"), 0, "another `fedtab up` is at work."):
        if _status(None)["up"]:
            running = lab.launch()
            if (running.data, running.compose, lab.sites()) != (launch.data, in_compose, sites):
                raise FedtabError(f"a deployment of {running.data} is up. First run `fedtab down`.")
            if pinned and not (lab.study.exists() and load_study(lab.study) == pinned):
                raise FedtabError(
                    "the deployment is up without that study. First run `fedtab down`."
                )
            local.revive(lab)
        else:
            local.stop(lab)
            shutil.rmtree(lab.folder, ignore_errors=True)
            tell(f"Starting a SuperLink and {quote_some(sites)}, with TLS")
            local.start(lab, launch, pinned=pinned)
        if kept_as := save_connection(connection_to(lab, LOCAL)):
            tell(f"Your earlier connection {LOCAL} is now named {kept_as}.")
    tell(f"All {len(sites)} sites are online. Runs go to {lab.launch().runs}.")
    direct = "no_proxy='*' " if getproxies() else ""  # Flower's command would go through it.
    tell(f"To train: {direct}flwr run . {LOCAL} --stream, or fedtab run --on {LOCAL}")


def down() -> None:
    local.stop(local.standing_lab())
    tell("The deployment is down.")


def status(on: On = None, as_json: Json = False) -> None:
    found = _status(on)
    if as_json:
        print(json.dumps(found, indent=2))
    elif found["up"]:
        print(f"{found['connection']} is up at {found['address']}")
        width = max((len(site["name"]) for site in found["sites"]), default=0)
        for site in found["sites"]:
            pid = f"  pid {site['pid']}" if site["pid"] else ""
            print(f"  {site['name']:{width}}  {'online ' if site['online'] else 'OFFLINE'}{pid}")
    for warning in found["warnings"]:
        tell(f"warning: {warning}")
    if not found["up"]:
        raise FedtabError(f"the SuperLink of {quote(on)} doesn't answer." if on else _NOT_UP)


def logs(
    site: Annotated[str | None, typer.Argument(help="By default, the coordinator.")] = None,
    on: On = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="Show so many.")] = 200,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing.")] = False,
) -> None:
    lab = _lab(on)
    if lab is None or not lab.state.is_dir():
        raise FedtabError(f"{quote(on)} is not a deployment on this host." if on else _NOT_UP)
    if site is not None and site not in lab.sites():
        raise UsageError(
            f"there is no site {quote(site)}. There are {quote_some(lab.sites(), 20)}."
        )
    if site is not None and not local.kit_of(lab, site).folder.is_dir():
        raise FedtabError(
            f"the log of {quote(site)} is on its own host, in its kit's state folder."
        )
    state = lab.state if site is None else local.kit_of(lab, site).state
    if lab.launch().compose:
        compose.logs(lab, site, lines, follow)
    else:
        processes.show_log(state, lines, follow)


def _lab(on: str | None) -> Lab | None:
    return read_connection(on).lab if on else local.standing_lab()


def _status(on: str | None) -> dict[str, Any]:
    from deploy.flower.control import Control, Unreachable

    found: dict[str, Any] = {"connection": on or LOCAL, "up": False, "sites": [], "warnings": []}
    lab = _lab(on)
    try:
        connection = connection_to(lab, LOCAL) if lab and not on else read_connection(str(on))
    except UsageError:
        return found
    online = dict.fromkeys(lab.sites(), False) if lab else {}
    with suppress(Unreachable):
        online |= Control(connection, timeout=5).sites()
        found["up"] = True
    # The SuperLink misses a site only after 20 s, and outlives its own supervisor for a moment.
    own = lab if lab and lab.launch().data and not lab.launch().compose else None
    if own and not is_running(own.state):
        found["up"] = False
    for site in sorted(online):
        state = local.kit_of(own, site).state if own else None
        pid = service_pids(state).get("supernode") if state else None
        is_online = online[site] and (state is None or is_running(state))
        found["sites"].append({"name": site, "online": is_online, "pid": pid})
    return found | {
        "address": connection.address,
        "superlink_pid": service_pids(lab.state).get("superlink") if lab else None,
        "warnings": [warning] if lab and (warning := certificate_warning(lab)) else [],
    }
