"""The ways to run a service, which `fedtab lab up` and `fedtab site start` share."""

import os
import sys
from typing import Annotated, NoReturn

import typer

from deploy.services.processes import environment
from fedtab.base.processes import python
from fedtab.errors import UsageError

Compose = Annotated[
    bool, typer.Option("--compose", help="Run in a container, which comes back after a reboot.")
]
Foreground = Annotated[
    bool, typer.Option("--foreground", help="Stay attached, as a service manager expects.")
]
Systemd = Annotated[
    bool, typer.Option("--systemd", help="Start nothing, but print a systemd unit that does.")
]


def require_one_way(*chosen: bool) -> None:
    if sum(chosen) > 1:
        raise UsageError("choose at most one of --compose, --foreground and --systemd.")


def become_service(*arguments: object) -> NoReturn:
    """Turn this process into the supervisor, so that a service manager's signals reach it."""
    sys.stdout.flush()
    os.execve(sys.executable, python("deploy.services", *arguments), environment())
