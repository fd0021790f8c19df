"""Deployments in containers: a whole federation, a lab's coordinator, or one site."""

import hashlib
import ipaddress
import os
import stat
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from deploy.config.address import parse_address
from deploy.config.kit import Kit
from deploy.config.lab_folder import Lab, Launch
from deploy.config.toml_files import store
from deploy.containers import compose_file, docker
from fedtab.base import files
from fedtab.base.document import read_text
from fedtab.errors import FedtabError, UsageError, failing_to, quote
from fedtab.tables.layout import has_query, mapping_beside

STAND_IN_FOR_ROOT = 10001
"""The uid and gid of the containers when the user is root."""
_HOSTS = Path("/etc/hosts")


def require_usable(tables: Collection[Path]) -> None:
    if queries := [table for table in tables if has_query(table)]:
        raise UsageError(
            f"--compose doesn't work with the [database] in {quote(queries[0].name)}, since the "
            "image has no drivers. Leave --compose out, or export the table to a file."
        )
    docker.compose()
    for table in tables:
        for path in filter(None, (table, mapping_beside(table))):
            _require_readable(path)


def revive(lab: Lab) -> None:
    """Start those containers of a running deployment that are stopped or gone."""
    _copy_study(lab)
    _up(lab, "--no-recreate")


def down(where: Lab | Kit) -> None:
    """Remove the containers and their networks, whatever has become of the files."""
    if containers := _find("container", where):
        docker.call(["docker", "stop", *containers], "stop the containers")
        docker.call(["docker", "rm", *containers], "remove the containers")
    if networks := _find("network", where):
        docker.call(["docker", "network", "rm", *networks], "remove the containers' networks")


def logs(where: Lab | Kit, site: str | None, lines: int, follow: bool) -> None:
    """Print the log of a site of a one-machine deployment; without `site`, the folder's own."""
    command = _log_command(where, site, lines, follow)
    if subprocess.run(command, stderr=subprocess.STDOUT).returncode:
        raise FedtabError("can't read the container's log, as Docker says above.")


def log_tail(where: Lab | Kit, site: str | None) -> str:
    command = _log_command(where, site, 15, follow=False)
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout.decode(errors="replace")


def start_coordinator(lab: Lab, launch: Launch, sites: Mapping[str, tuple[Kit, Path]]) -> None:
    runs = Path(launch.runs)
    kept_out = [lab.ca_key, *(table for _, table in sites.values())]
    for folder in filter(None, (launch.runs, launch.server_data)):
        for path in kept_out:
            if path.resolve().is_relative_to(Path(folder).resolve()):
                raise UsageError(
                    f"{quote(folder)} would be mounted in the coordinator's container, but it "
                    f"holds {quote(path.name)}, which doesn't belong there. Use another folder."
                )
    if launch.server_data:
        for path in (Path(launch.server_data), *Path(launch.server_data).glob("[!.]*")):
            _require_readable(path)
    runtime = _runtime("coordinator")
    _copy_study(lab)
    if not (runs.is_dir() and runs.stat().st_mode & stat.S_IWOTH):
        _hand_over(runs, deep=False)
    for path in (lab.ca_certificate, lab.certificate.parent, lab.roster, lab.state):
        _hand_over(path)
    for kit, _ in sites.values():
        _hand_over_kit(kit)
    _start(lab, compose_file.for_coordinator(lab, launch, runtime, sites))


def start_site(kit: Kit, table: Path) -> None:
    """The kit's compose file is replaced, since the coordinator could have put anything in it."""
    require_usable([table])
    runtime = _runtime("site")
    _hand_over_kit(kit)
    _start(kit, compose_file.for_site(kit, table, runtime, _hosts_entries(kit)))


def _copy_study(lab: Lab) -> None:
    """For `flwr run`. The container sees neither the data folder nor the top of the lab's."""
    lab.study_in_container().unlink(missing_ok=True)
    if (study := lab.usual_study()).exists():
        store(lab.study_in_container(), read_text(study))


def _hosts_entries(kit: Kit) -> list[str]:
    """The proxy's or coordinator's NAME:IP, if in /etc/hosts, which containers don't inherit."""
    name = kit.proxy().host or parse_address(kit.settings().coordinator).host
    with suppress(OSError, ValueError):
        lines = [line.partition("#")[0].lower().split() for line in _HOSTS.read_text().splitlines()]
        addresses = [ipaddress.ip_address(line[0]) for line in lines if name in line[1:]]
        return [f"{name}:{address}" for address in addresses if not address.is_loopback][:1]
    return []


def _start(where: Lab | Kit, text: str) -> None:
    files.write(where.folder / compose_file.NAME, text)
    _up(where, "--force-recreate")


def _up(where: Lab | Kit, option: str) -> None:
    path = where.folder / compose_file.NAME
    command = [*docker.compose(), "--project-name", _project(where), "--file", path]
    docker.call([*command, "up", "--detach", option], "start the containers")


def _project(where: Lab | Kit) -> str:
    return f"fedtab-{hashlib.sha256(bytes(where.folder.resolve())).hexdigest()[:8]}"


def _find(kind: str, where: Lab | Kit, service: str = "") -> list[str]:
    """The ids of a deployment's containers or networks, by the labels that Compose gives them."""
    command = ["docker", kind, "ls", "--quiet", *(["--all"] if kind == "container" else [])]
    command.append(f"--filter=label=com.docker.compose.project={_project(where)}")
    if service:
        command.append(f"--filter=label=com.docker.compose.service={service}")
    return docker.call(command, "reach the Docker daemon").split()


def _log_command(where: Lab | Kit, site: str | None, lines: int, follow: bool) -> list[str]:
    own = "coordinator" if isinstance(where, Lab) else "site"
    found = _find("container", where, own if site is None else compose_file.service_of(site))
    if not found:
        raise FedtabError("the container is gone, and its log with it.")
    return ["docker", "logs", f"--tail={lines}", f"--follow={follow}", found[0]]


def _runtime(role: docker.Role) -> compose_file.Runtime:
    uid, gid = (os.geteuid(), os.getegid()) if os.geteuid() else (STAND_IN_FOR_ROOT,) * 2
    in_vm = docker.engine() == "Docker Desktop"
    return compose_file.Runtime(docker.image(role), f"{uid}:{gid}", in_vm)


def _hand_over_kit(kit: Kit) -> None:
    _hand_over(kit.folder, deep=False)  # The operator may keep other things there.
    settings = kit.folder.glob("*.toml")
    for path in (kit.state, kit.key, kit.ca_certificate, *settings):
        _hand_over(path)


def _hand_over(path: Path, deep: bool = True) -> None:
    """Make a folder before Docker does so as root, and let the containers' user own it."""
    with failing_to(f"prepare {quote(path)} for a container"):
        if not path.exists():
            path.mkdir(parents=True)
        if os.geteuid() == 0:
            os.chown(path, STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT)
            for folder, folders, names in os.walk(path) if deep else ():
                for name in (*folders, *names):
                    os.lchown(Path(folder, name), STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT)


def _require_readable(path: Path) -> None:
    """Root reads anything, but its containers don't, and a user's data isn't ours to chown."""
    if os.geteuid() or not path.exists():
        return
    status = path.stat()
    if not (
        status.st_mode & stat.S_IROTH
        or (status.st_mode & stat.S_IRGRP and status.st_gid == STAND_IN_FOR_ROOT)
        or status.st_uid == STAND_IN_FOR_ROOT
    ):
        raise UsageError(
            f"root's containers run as user {STAND_IN_FOR_ROOT}, who can't read {quote(path)}. "
            f"Use `chgrp {STAND_IN_FOR_ROOT}` and `chmod g+rX` on it, or start as its owner."
        )
