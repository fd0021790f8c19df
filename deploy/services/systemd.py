"""A systemd unit that brings a service of plain processes back after a reboot."""

import re
import sys
from pathlib import Path

import psutil

from deploy.flower.connections import flower_home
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
SyslogIdentifier=fedtab
Restart=on-failure
RestartSec=10
KillMode=mixed
NoNewPrivileges=true

[Install]
WantedBy=multi-user.target
"""


def unit(role: str, *arguments: object) -> str:
    """A unit that runs `fedtab` with these arguments, as the present user."""
    command = [str(Path(sys.argv[0]).absolute()), *map(str, arguments)]
    if re.search(r"""['"\\$*?[]""", command[0]):  # systemd takes these only in an argument.
        command = ["/bin/sh", "-c", 'exec "$0" "$@"', *command]
    return _UNIT.format(
        role=role,
        user=psutil.Process().username(),
        environment=_word(f"FLWR_HOME={flower_home()}"),
        command=" ".join(_word(word.replace("$", "$$")) for word in command),
    )


def _word(text: str) -> str:
    if not text.isprintable():
        raise UsageError(f"{quote(text)} has a control character, which a unit can't hold.")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
