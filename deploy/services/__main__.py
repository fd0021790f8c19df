"""`python -m deploy.services coordinator LAB` or `site KIT --data FILE`, in the foreground."""

import argparse
import sys
from pathlib import Path

from deploy.kit import Kit
from deploy.lab import Lab
from deploy.services.processes import python
from deploy.services.supervisor import Program, supervise
from fedtab.errors import FedtabError


def coordinator(lab: Lab, host: str, health: str) -> list[Program]:
    launch = lab.launch()
    known_to_serverapp = {
        "FEDTAB_RUNS": launch.runs,
        "FEDTAB_SERVER_DATA": launch.server_data,
        "FEDTAB_ROSTER": str(lab.roster),
        "FEDTAB_SIMULATED_DATA": launch.data if launch.simulation else "",
    }
    return [
        Program("superlink", python("deploy.flower", "flower-superlink", lab.folder, host, health)),
        Program("superexec", python("deploy.flower", "superexec", lab.folder), known_to_serverapp),
    ]


def site(kit: Kit, data: Path, health: str) -> list[Program]:
    from deploy.flower.fleet import sign_off

    sign_off(kit)  # After a power cut, the SuperLink may still count the site as online.
    command = python("deploy.flower", "flower-supernode", kit.folder, data, health)
    return [Program("supernode", command, after_exit=lambda: sign_off(kit))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service", choices=["coordinator", "site"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, help="the site's table")
    parser.add_argument("--host", default="127.0.0.1", help="where the SuperLink listens")
    parser.add_argument("--health", default="", help="HOST:PORT for Flower's gRPC health service")
    parser.add_argument("--owner", type=int, help="end when this parent process is gone")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if options.service == "site":
        programs = site(Kit(folder), options.data.absolute(), options.health)
        supervise(Kit(folder).state, programs, options.owner)
    else:
        programs = coordinator(Lab(folder), options.host, options.health)
        supervise(Lab(folder).state, programs, options.owner)


if __name__ == "__main__":
    try:
        main()
    except FedtabError as error:
        sys.exit(f"error: {error}")
