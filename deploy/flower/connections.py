"""Named SuperLink connections in the user's Flower config."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from deploy.config.lab_folder import Lab
from fedtab.base import files
from fedtab.errors import FedtabError, UsageError, quote, quote_some

LOCAL = "local-deployment"


@dataclass(frozen=True)
class Connection:
    name: str
    address: str
    ca_certificate: Path | None
    insecure: bool = False
    temporary: bool = False
    """Its deployment ends with the command that started it."""

    @property
    def lab(self) -> Lab | None:
        """The folder of the deployment, if fedtab made it: that is where its CA lives."""
        lab = Lab(self.ca_certificate.parent) if self.ca_certificate else None
        return lab if lab and (lab.state / "launch.toml").exists() else None


def connection_to(lab: Lab, name: str) -> Connection:
    return Connection(name, f"127.0.0.1:{lab.launch().port}", lab.ca_certificate.absolute())


def flower_home() -> Path:
    chosen = os.environ.get("FLWR_HOME")
    if not (chosen or files.expanded("~").is_dir()):
        raise FedtabError("this user has no home folder. Set FLWR_HOME to a folder of your own.")
    return files.expanded(chosen or "~/.flwr").absolute()


def read_connection(name: str) -> Connection:
    path = flower_home() / "config.toml"
    known = _parse(path).unwrap().get("superlink", {}) if path.exists() else {}
    known = {key: entry for key, entry in known.items() if isinstance(entry, dict)}
    if "address" not in known.get(name, {}):
        others = f" It has {quote_some(known)}." if known else ""
        raise UsageError(
            f"{path} has no connection {quote(name)}.{others} "
            "`fedtab up` and `fedtab lab up` add theirs."
        )
    entry = known[name]
    ca = Path(entry["root-certificates"]) if "root-certificates" in entry else None
    return Connection(name, entry["address"], ca, entry.get("insecure", False))


def save_connection(connection: Connection) -> str | None:
    """Add or update one entry, and keep the rest of the file as it is, comments included.

    An entry of that name that leads elsewhere is kept under another name, which is returned.
    """
    from flwr.cli.constant import DEFAULT_FLOWER_CONFIG_TOML

    path = (flower_home() / "config.toml").resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    config = _parse(path) if path.exists() else tomlkit.parse(DEFAULT_FLOWER_CONFIG_TOML)
    entries: Any = config.setdefault("superlink", tomlkit.table(is_super_table=True))
    ours = {"address": connection.address, "root-certificates": str(connection.ca_certificate)}
    kept_as = None
    old = entries.get(connection.name)
    if old is not None and old.get("root-certificates") != ours["root-certificates"]:
        kept_as = f"{connection.name}-before"
        while kept_as in entries:
            kept_as += "-that"
        entries[kept_as] = old.unwrap()
    entries[connection.name] = ours
    mode = path.stat().st_mode & 0o777 if path.exists() else 0o666
    files.write(path, tomlkit.dumps(config), mode)
    return kept_as


def _parse(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(path.read_bytes().decode())
    except (OSError, ValueError) as error:
        raise FedtabError(f"can't read the Flower config {path}: {error}. Mend it.") from error
