"""A systemd unit that brings a service of plain processes back after a reboot."""

import getpass
import os
import sys
from pathlib import Path

from deploy.address import PROXY_VARIABLES
from deploy.connections import flower_home
from fedtab.errors import UsageError, quote

_UNIT = """\
[Unit]
Description=fedtab {role}
Wants=network-online.target
After=network-online.target

[Service]
User={user}
Environment={environment}
ExecStart={command}
Restart=on-failure
RestartSec=10
KillMode=mixed
NoNewPrivileges=true

[Install]
WantedBy=multi-user.target
"""


def unit(role: str, *arguments: object) -> str:
    """A unit that runs `fedtab` with these arguments, as the present user."""
    words = [str(word).replace("$", "$$") for word in arguments]
    proxies = [f"{name}={os.environ[name]}" for name in PROXY_VARIABLES if name in os.environ]
    return _UNIT.format(
        role=role,
        user=getpass.getuser(),
        environment=" ".join(map(_word, [f"FLWR_HOME={flower_home()}", *proxies])),
        command=" ".join(map(_word, [str(Path(sys.argv[0]).absolute()), *words])),
    )


def _word(text: str) -> str:
    if not text.isprintable():
        raise UsageError(f"{quote(text)} has a control character, which a unit can't hold.")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
