"""The coordinator's folder: its CA, its certificate and the public keys of its sites."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from deploy.settings import read_settings, write_settings
from fedtab import files
from fedtab.errors import UsageError, quote


@dataclass(frozen=True)
class Launch:
    """How the coordinator was last started."""

    port: int
    """The SuperLink's own port, which is never exposed."""
    runs: str
    """Where run folders go, as an absolute path."""
    data: str = ""
    """The data folder of a one-machine deployment."""
    server_data: str = ""
    compose: bool = False
    """In containers, where `runs` is mounted at the same path and no other folder is writable."""
    simulation: bool = False


@dataclass(frozen=True)
class Lab:
    folder: Path

    @property
    def ca_certificate(self) -> Path:
        return self.folder / "ca.crt"

    @property
    def ca_key(self) -> Path:
        return self.folder / "ca.key"

    @property
    def certificate(self) -> Path:
        return self.folder / "tls" / "server.crt"

    @property
    def key(self) -> Path:
        return self.folder / "tls" / "server.key"

    @property
    def roster(self) -> Path:
        """Holds `<site>.pub` for each admitted site. A running SuperLink follows it."""
        return self.folder / "roster"

    @property
    def state(self) -> Path:
        """What running services write. It can be deleted while they are down."""
        return self.folder / "state"

    def create(self, hosts: Iterable[str] = ()) -> None:
        from deploy import pki

        for folder in (self.folder, self.certificate.parent, self.roster, self.state):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        ca = pki.make_ca()
        server = pki.make_server_certificate(ca, hosts)
        files.write(self.ca_key, ca.private, 0o600)
        files.write(self.ca_certificate, ca.public)
        files.write(self.key, server.private, 0o600)
        files.write(self.certificate, server.public)

    def sites(self) -> list[str]:
        return sorted(path.stem for path in self.roster.glob("[!.]*.pub"))

    def admit(self, site: str, public_key: bytes) -> None:
        files.write(self.roster / f"{checked_site_name(site)}.pub", public_key)

    def launch(self) -> Launch:
        return read_settings(self.state / "launch.toml", Launch)

    def record_launch(self, launch: Launch) -> None:
        write_settings(self.state / "launch.toml", launch)


def checked_site_name(name: str) -> str:
    """A site's name becomes a file's name, and an item in the comma-separated `sites`."""
    plain = name.isprintable() and name == name.strip() and not set(name) & set("/\\,")
    if not plain or not 0 < len(name.encode()) <= 200 or name[0] in ".-":
        raise UsageError(
            f"{quote(name)} can't be a site's name. Use up to 200 bytes without commas, slashes "
            "or control characters, with no dot or dash in front and no space at either end."
        )
    return name
