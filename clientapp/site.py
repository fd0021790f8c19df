"""Who this site is, according to its node config, and the table that it keeps in memory."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import Context

from fedtab.errors import FedtabError
from fedtab.protocol.policy import Policy
from fedtab.tables.layout import site_files

if TYPE_CHECKING:
    from clientapp.data.table import SiteTable

_Version = tuple[int, int, int, int]


@dataclass(frozen=True)
class Loaded:
    table: "SiteTable"
    fingerprint: str
    version: _Version
    policy: Policy


_loaded: dict[Path, Loaded] = {}
"""One entry, except in a simulation, where a process stands in for several sites."""


@dataclass(frozen=True)
class Site:
    name: str
    data: Path
    policy: Policy
    models: Path | None
    """Where the final model of each run is kept."""

    @staticmethod
    def of(context: Context) -> "Site":
        config = context.node_config
        if "data" in config:
            data = Path(str(config["data"]))
            name = str(config.get("name", data.stem))
        elif (folder := os.environ.get("FEDTAB_SIMULATED_DATA")) and "partition-id" in config:
            name, data = list(site_files(Path(folder)).items())[int(config["partition-id"])]
        else:
            raise FedtabError("""its SuperNode needs a table: --node-config 'data="FILE"'.""")
        policy = Policy(
            int(config.get("min-count", Policy.min_count)),
            int(config.get("min-rows", Policy.min_rows)),
        )
        return Site(
            name, data, policy, Path(str(config["models"])) if config.get("models") else None
        )

    def load(self) -> Loaded:
        """The table as the file is now. It is read again only if the file or the policy changed."""
        from clientapp.data.table import SiteTable

        version = self._version()
        known = _loaded.get(self.data)
        if known and (known.version, known.policy) == (version, self.policy):
            return known
        del known
        _loaded.pop(self.data, None)
        table = SiteTable(self.data, self.policy)
        with self.data.open("rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()
        _loaded[self.data] = Loaded(table, fingerprint, version, self.policy)
        return _loaded[self.data]

    def require_unchanged(self, loaded: Loaded) -> None:
        if self._version() != loaded.version:
            raise FedtabError("its file changed while it was in use. Put the old file back.")

    def _version(self) -> _Version:
        try:
            with self.data.open("rb") as file:
                status = os.fstat(file.fileno())
        except OSError as error:
            raise FedtabError(f"its file can't be read: {error.strerror}.") from error
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
