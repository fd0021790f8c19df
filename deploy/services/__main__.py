"""`python -m deploy.services coordinator LAB` or `site KIT --data FILE`, in the foreground."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from deploy.config.kit import Kit
from deploy.config.lab_folder import Lab
from deploy.flower import forks, programs
from deploy.services import gateway, processes
from deploy.services.supervisor import Program, supervise
from fedtab.base.processes import python, wait_for
from fedtab.errors import FedtabError


class Owner:
    """The command that a temporary deployment ends with, even if that is killed."""

    def __init__(self, pid: int | None, folder: Path | None) -> None:
        self._folder, self._is_needed = folder, pid is not None
        self._process = psutil.Process().parent() if pid == os.getppid() else None

    def is_gone(self) -> bool:
        return self._is_needed and not (self._process and processes.is_alive(self._process))

    def clean_up(self) -> None:
        if self._folder and self.is_gone():
            shutil.rmtree(self._folder, ignore_errors=True)


def coordinator(lab: Lab, health: str, owner: Owner, sites: list[tuple[Kit, Path]]) -> None:
    launch = lab.launch()
    known_to_serverapp = {
        "FEDTAB_RUNS": launch.runs,
        "FEDTAB_SERVER_DATA": launch.server_data,
        "FEDTAB_STUDY": str(lab.study_in_container() if launch.compose else lab.usual_study()),
        "FEDTAB_ROSTER": str(lab.roster),
        "FEDTAB_SIMULATED_DATA": launch.data if launch.simulation else "",
        "FEDTAB_SIMULATED_KITS": str(lab.folder / "sites"),
        "FEDTAB_SECURE_AGGREGATION": "1" if launch.secure_aggregation else "",
    }
    link = partial(programs.run_superlink, lab.folder, health)
    wanted = [Program("superlink", "flower-superlink", link, programs.SHARED)]
    if launch.gateway or launch.compose:
        wanted.append(Program("gateway", "fedtab-gateway", partial(gateway.run, lab)))
    run = partial(programs.run_superexec, lab.folder)
    modules = programs.SUPEREXEC + (programs.SUPERNODE if sites else ())
    wanted.append(Program("superexec", "fedtab-superexec", run, modules, known_to_serverapp))
    supervise(lab.state, wanted, owner.is_gone, partial(_start_beside, sites, owner))
    owner.clean_up()


def site(kit: Kit, data: Path, health: str, owner: Owner, is_mounted: bool = False) -> None:
    from deploy.flower.fleet import sign_off

    if not processes.is_running(kit.state):
        sign_off(kit)  # After a power cut, the SuperLink may still count the site as online.
    run, at_end = partial(programs.run_supernode, kit, data, health), partial(sign_off, kit)
    program = Program("supernode", "flower-supernode", run, programs.SUPERNODE, after_exit=at_end)
    supervise(kit.state, [program], _replacement_of(data) if is_mounted else owner.is_gone)
    owner.clean_up()


def _start_beside(sites: list[tuple[Kit, Path]], owner: Owner) -> None:
    """Fork the services of sites on this machine, so that all share one import of TensorFlow.

    Each is detached and then on its own. The process that they come from reads no key or table.
    """

    def detach(kit: Kit, table: Path) -> None:
        os.setsid()
        kit.state.mkdir(0o700, exist_ok=True)
        processes.log_to(kit.state / processes.LOG)
        forks.fork(f"{processes.SERVICES} site {kit.folder}", site, kit, table, "", owner)
        os._exit(0)

    def have_started() -> bool:
        """Whoever has stopped the coordinator must then be able to find them."""
        return not any(process.is_alive() for process in passing) and all(
            processes.service_pids(kit.state) for kit, _ in sites
        )

    passing = [forks.fork("detaching", detach, *one) for one in sites]
    wait_for(have_started, 30, 0.02)


def _replacement_of(data: Path) -> Callable[[], bool]:
    """Tells when the host's file is no longer the one that is mounted at `data`.

    A mount holds on to the old file when an editor or an export replaces it. Once the service has
    ended, Docker restarts the container, which mounts the new one.
    """

    def mount() -> list[bytes]:
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
        return [line for line in lines if line.split()[4].startswith(bytes(data.parent) + b"/")]

    def is_replaced() -> bool:
        with suppress(OSError):
            if mount() == first and all(path.stat().st_nlink for path in data.parent.iterdir()):
                return False
        print("the table or its mapping was replaced on the host, so the container restarts")
        return True

    first = mount()
    return is_replaced


def main() -> None:
    if (wanted := processes.environment()) != os.environ:  # Libraries read it as they load.
        os.execve(sys.executable, python(processes.SERVICES, *sys.argv[1:]), wanted)
    if sys.argv[1:] == [processes.WAITING]:
        forks.preload(programs.SHARED)
        if not (given := sys.stdin.read()):
            return
        log, *sys.argv[1:] = map(str, json.loads(given))
        processes.log_to(Path(log))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service", choices=["coordinator", "site"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, help="the site's table")
    parser.add_argument("--mounted", action="store_true", help="the table is a bind mount")
    parser.add_argument("--health", default="", help="HOST:PORT for Flower's gRPC health service")
    parser.add_argument("--owner", type=int, help="end when this parent process is gone")
    parser.add_argument("--temporary", type=Path, help="a folder to remove once the owner is gone")
    beside = "a kit and its table, to start beside the coordinator"
    parser.add_argument("--site", type=Path, nargs=2, action="append", default=[], help=beside)
    options = parser.parse_args()
    if options.service == "site" and options.data is None:
        parser.error("a site needs --data FILE")
    folder, owner = options.folder.absolute(), Owner(options.owner, options.temporary)
    if options.service == "site":
        site(Kit(folder), options.data.absolute(), options.health, owner, options.mounted)
    else:
        sites = [(Kit(kit.absolute()), table.absolute()) for kit, table in options.site]
        coordinator(Lab(folder), options.health, owner, sites)


if __name__ == "__main__":
    try:
        main()
    except FedtabError as error:
        sys.exit(f"error: {error}")
    os._exit(0)  # Tearing TensorFlow down would only keep the caller waiting.
