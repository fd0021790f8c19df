"""The coordinator's folder: its CA, its certificate and the public keys of its sites."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from deploy.config import pki
from deploy.config.toml_files import read_settings, store, write_settings
from fedtab.errors import FedtabError, UsageError, quote
from fedtab.tables.layout import checked_site_name

_WARNING_DAYS = 30


@dataclass(frozen=True)
class LabSettings:
    """Only a lab of several hosts has these."""

    address: str
    """HOST:PORT, as the kits have it."""
    listen: str
    """Where the gateway listens: IP:PORT, or :PORT for all of the machine's addresses."""
    aliases: tuple[str, ...] = ()
    """Other names and IP addresses that the certificate holds."""
    secure_aggregation: bool = False
    """Whether runs are masked unless they say otherwise, and new kits require that."""
    epsilon_budget: float | Literal["none"] = "none"
    """That new kits get in their policy."""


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
    gateway: str = ""
    """Where other hosts reach the Fleet routes, as in `LabSettings.listen`. Empty for none."""
    secure_aggregation: bool = False


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings_file = folder / "lab.toml"
        self.ca_certificate, self.ca_key = folder / "ca.crt", folder / "ca.key"
        self.certificate, self.key = folder / "tls" / "server.crt", folder / "tls" / "server.key"
        """The SuperLink's own. It is for loopback only, and lasts as long as the CA."""
        self.gateway_identity = folder / "tls" / "gateway.pem"
        """The certificate that sites see, and its key. In one file, both change in one step."""
        self.roster = folder / "roster"
        """Holds `<site>.pub` for each admitted site. A running SuperLink follows it."""
        self.revoked = folder / "revoked"
        """Holds the public keys that were revoked, so that none is admitted again."""
        self.study = folder / "study.toml"
        """The study that its kits pin, if they pin one."""
        self.state = folder / "state"
        """What running services write. It can be deleted while they are down."""

    def create(self, hosts: Iterable[str] = ()) -> None:

        for folder in (self.folder, self.certificate.parent, self.roster, self.state):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        ca = pki.make_ca()
        server = pki.make_server_certificate(ca, (), pki.CA_DAYS)
        store(self.ca_key, ca.private, 0o600)
        store(self.ca_certificate, ca.public)
        store(self.key, server.private, 0o600)
        store(self.certificate, server.public)
        self.certify(hosts, pki.SERVER_DAYS)

    def certify(self, hosts: Iterable[str], days: int) -> None:
        """Give the gateway a new key and certificate. A running one takes them up by itself."""

        try:
            ca = pki.Pair(self.ca_key.read_bytes(), self.ca_certificate.read_bytes())
            gateway = pki.make_server_certificate(ca, hosts, days)
        except (OSError, ValueError) as error:
            raise FedtabError(
                f"can't sign a certificate with ca.key and ca.crt in {quote(self.folder)}: {error}"
            ) from error
        store(self.gateway_identity, gateway.public + gateway.private, 0o600)

    def settings(self) -> LabSettings:
        return read_settings(self.settings_file, LabSettings)

    def usual_study(self) -> Path:
        """The file that a run takes, if it names none and this one exists."""
        data = last.data if (last := self.last_launch()) else ""
        return Path(data, self.study.name) if data and not self.study.exists() else self.study

    def study_in_container(self) -> Path:
        return self.state / self.study.name

    def kit_zip(self, site: str) -> Path:
        return self.folder / "kits" / f"{site}.zip"

    def sites(self) -> list[str]:
        return sorted(path.stem for path in self.roster.glob("[!.]*.pub"))

    def admit(self, site: str, public_key: bytes) -> None:
        store(self.roster / f"{checked_site_name(site)}.pub", public_key)

    def launch(self) -> Launch:
        return read_settings(self.state / "launch.toml", Launch)

    def last_launch(self) -> Launch | None:
        with suppress(UsageError):
            return self.launch()
        return None

    def record_launch(self, launch: Launch) -> None:
        write_settings(self.state / "launch.toml", launch)


def certificate_warning(lab: Lab) -> str | None:
    """What to tell the operator if sites will refuse the gateway within a month, or do already."""
    if not lab.settings_file.exists():
        return None  # A one-machine deployment gets new certificates whenever it starts.

    renew = f"Run `fedtab lab renew {shlex.quote(str(lab.folder))}`. Sites keep their kits."
    for path, what, advice in (
        (lab.ca_certificate, "the lab's CA", "Make a new lab, and send out its kits."),
        (lab.gateway_identity, "the server certificate", renew),
    ):
        try:
            end = pki.expiry(path.read_bytes())
        except (OSError, ValueError):
            return f"{what} can't be read from {path.name}. {advice}"
        days = (end - datetime.now(UTC)).days
        if days < _WARNING_DAYS:
            return f"{what} {'expired' if days < 0 else 'expires'} on {end:%F}. {advice}"
    return None
