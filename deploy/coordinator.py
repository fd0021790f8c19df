"""Starting and stopping the coordinator of a lab of several hosts."""

import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from deploy import compose, docker, gateway
from deploy.address import Address, parse_listen
from deploy.connections import Connection, connection_to
from deploy.lab import Lab, Launch
from deploy.local import wait_until_online
from deploy.membership import connection_name
from deploy.services import processes
from fedtab.errors import FedtabError, UsageError, quote

_SECONDS = 30


def is_running(lab: Lab) -> bool:
    return processes.is_running(lab.state)


def launch_for(lab: Lab, runs: Path | None, server_data: Path | None, in_compose: bool) -> Launch:
    """Folders that aren't given, and the SuperLink's port, stay as they were the last time."""
    if server_data and not server_data.is_dir():
        raise UsageError(f"--server-data takes a folder, but {quote(server_data)} is not one.")
    last = _last_launch(lab) or Launch(processes.free_port(), str(Path.cwd() / "runs"))
    return Launch(
        port=last.port,
        runs=str(runs.resolve()) if runs else last.runs,
        server_data=str(server_data.resolve()) if server_data else last.server_data,
        compose=in_compose,
        gateway=str(parse_listen(lab.settings().listen)),
    )


def prepare(lab: Lab, launch: Launch) -> Connection:
    """Make sure that a start can work, and record how it is to be done."""
    if is_running(lab):
        raise UsageError(
            "the lab is up already. To change how it runs, use `fedtab lab down` first."
        )
    if launch.server_data and not Path(launch.server_data).is_dir():
        raise UsageError(
            f"{quote(launch.server_data)}, the last --server-data, is gone. Name another folder."
        )
    down(lab)  # Containers may be there that keep failing.
    if launch.compose:
        docker.compose()
    else:
        gateway.require_nginx()
        gateway.require_free(parse_listen(launch.gateway))
    try:
        gateway.require_free(Address("127.0.0.1", launch.port))
    except FedtabError:
        launch = replace(launch, port=processes.free_port())
    lab.state.mkdir(0o700, exist_ok=True)
    lab.record_launch(launch)
    return connection_to(lab, connection_name(lab))


def up(lab: Lab, launch: Launch) -> Connection:
    """Return once the SuperLink and its gateway answer. On failure nothing is left running."""
    if is_running(lab) and launch == _last_launch(lab):
        return connection_to(lab, connection_name(lab))
    connection = prepare(lab, launch)
    try:
        if launch.compose:
            compose.start_coordinator(lab, lab.launch(), {})
            wait_until_online(connection, [], lambda _: compose.log_tail(lab, None))
        else:
            processes.start_service(lab.state, "coordinator", lab.folder)
            wait_until_online(connection, [], lambda _: processes.log_tail(lab.state, 15))
            _wait_for_gateway(lab, parse_listen(launch.gateway))
    except BaseException:
        with suppress(FedtabError):
            down(lab)
        raise
    return connection


def down(lab: Lab) -> None:
    if (last := _last_launch(lab)) and last.compose:
        compose.down(lab)
    processes.stop_services([lab.state])


def wait_for_roster(lab: Lab, site: str) -> None:
    """A running SuperLink follows the roster by itself. Return once it has, for this site."""
    if not is_running(lab):
        return
    from deploy.flower.control import Control, Unreachable

    control = Control(connection_to(lab, connection_name(lab)), timeout=5)
    deadline = time.monotonic() + _SECONDS
    while time.monotonic() < deadline:
        with suppress(Unreachable):
            if (site in control.sites()) == (site in lab.sites()):
                return
        time.sleep(0.1)
    raise FedtabError(
        "the change is recorded, but the SuperLink's list of sites doesn't match the roster. "
        "Restart it with `fedtab lab down` and `fedtab lab up`."
    )


def _last_launch(lab: Lab) -> Launch | None:
    with suppress(UsageError):
        return lab.launch()
    return None


def _wait_for_gateway(lab: Lab, listen: Address) -> None:
    deadline = time.monotonic() + _SECONDS
    while time.monotonic() < deadline:
        with (
            suppress(OSError),
            socket.create_connection((listen.host or "127.0.0.1", listen.port), 2),
        ):
            return
        time.sleep(0.1)
    raise FedtabError(
        f"the gateway didn't start. The log ends:\n{processes.log_tail(lab.state, 15)}"
    )
