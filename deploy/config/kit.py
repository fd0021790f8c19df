"""A site's folder: its key, its settings and policy, and the record of what it did."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tomlkit

from deploy.config.address import parse_address
from deploy.config.proxy import Proxy, proxy_for
from deploy.config.toml_files import read_settings, store, write_settings
from fedtab.base.settings import setting
from fedtab.data.study import Study
from fedtab.errors import FedtabError
from fedtab.protocol.policy import Policy
from fedtab.tables.layout import has_query, mapping_beside


@dataclass(frozen=True)
class SiteSettings:
    name: str
    coordinator: str
    """As HOST:PORT."""
    shares_host: bool = False
    """Part of a one-machine deployment, so it needs no copy of the final model."""


@dataclass(frozen=True)
class SitePolicy(Policy):
    """With the rules that the SuperNode applies itself, before any app code runs."""

    code: Literal["approved", "any"] = setting(
        "approved",
        '"approved" or "any"',
        description='"approved" runs only app code whose digest is listed in `approved`; '
        '"any" runs all code.',
    )
    approved: tuple[str, ...] = setting((), "a list of digests")

    def admits(self, digest: str) -> bool:
        return self.code == "any" or digest in self.approved


POLICY_HELP = (
    "This site's rules. The coordinator can't change them. An edit holds from the next message on."
)


@dataclass(frozen=True)
class SiteLaunch:
    """How the site was last started."""

    data: str
    compose: bool = False


class Kit:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key, self.ca_certificate = folder / "site.key", folder / "ca.crt"
        self.public_key = folder / "site.pub"
        """Exists only at a site that made its own key."""
        self.study = folder / "study.toml"
        """For the operator to read. It is the digest in the policy that binds."""
        self.own_mapping = folder / "mapping.toml"
        self.state = folder / "state"
        """All that the running site writes."""
        self.audit_log = self.state / "audit.jsonl"
        self.models = self.state / "models"
        """Holds the final model of each run, in a folder named after the run."""
        self.refused = self.state / "refused"
        """Holds the code that was last refused, unpacked for review under its digest."""
        self.approved_code = folder / "approved"
        """Holds the code that was last approved, under its digest, to compare the next with."""
        self.reports = self.state / "reports"
        """Holds the site's own report on each masked or private run."""
        self.ledger, self.ledger_mark = self.state / "ledger.json", folder / "ledger-begun.json"
        """What private runs have spent, and the sign that there should be such a record."""
        self.node_id = self.state / "node-id"
        """Exists while the SuperLink believes that this site's SuperNode is online."""

    def create(self, settings: SiteSettings, policy: SitePolicy, ca: bytes, key: bytes) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        write_settings(self.folder / "site.toml", settings)
        write_settings(self.folder / "policy.toml", policy, POLICY_HELP)
        store(self.ca_certificate, ca)
        store(self.key, key, 0o600)

    def settings(self) -> SiteSettings:
        return read_settings(self.folder / "site.toml", SiteSettings)

    def policy(self) -> SitePolicy:
        return read_settings(self.folder / "policy.toml", SitePolicy)

    def approve(self, digest: str) -> bool:
        """Add a digest to the policy, and keep the operator's comments. False if it was there."""
        approved = self.policy().approved
        if digest in approved:
            return False
        with self._policy_document() as document:
            document.setdefault("approved", tomlkit.array()).multiline(True).append(digest)
        return True

    def pin(self, study: Study) -> None:
        store(self.study, study.text)
        with self._policy_document() as document:
            document["study"] = study.digest

    def pin_roster(self, roster: Iterable[str]) -> None:
        lines = tomlkit.array().multiline(True)
        lines.extend(roster)
        with self._policy_document() as document:
            document["roster"] = lines

    def mapping(self, table: Path) -> Path | None:
        """The kit's own, or the one beside a table in a data folder. A container is told of it."""
        own, told = self.own_mapping, os.environ.get("FEDTAB_MAPPING")
        if has_query(own):
            if table.resolve() != own.resolve():
                raise FedtabError(
                    "its mapping has a [database], but it was started with a file. Start it "
                    "without --data, or remove that section."
                )
            return own
        beside = Path(told) if told else mapping_beside(table)
        if beside and os.path.lexists(own):
            raise FedtabError("it has a mapping in its kit and one beside its table. Remove one.")
        return own if os.path.lexists(own) else beside

    @contextmanager
    def _policy_document(self) -> Iterator[Any]:
        path = self.folder / "policy.toml"
        document = tomlkit.parse(path.read_text("utf-8-sig"))
        yield document
        store(path, tomlkit.dumps(document))

    def proxy(self) -> Proxy:
        """The service's way to the coordinator: as recorded, or else as its environment has it."""
        path = self.folder / "proxy.toml"
        return read_settings(path, Proxy) if path.exists() else self.proxy_from_environment()

    def proxy_from_environment(self) -> Proxy:
        return proxy_for(parse_address(self.settings().coordinator))

    def record_proxy(self, proxy: Proxy) -> None:
        comment = "Written at each `fedtab site start`, from https_proxy, all_proxy and no_proxy."
        write_settings(self.folder / "proxy.toml", proxy, comment, 0o600)

    def launch(self) -> SiteLaunch | None:
        path = self.folder / "launch.toml"
        return read_settings(path, SiteLaunch) if path.exists() else None

    def record_launch(self, launch: SiteLaunch) -> None:
        """Not in `state`, where a container could choose what it is given the next time."""
        write_settings(self.folder / "launch.toml", launch)
