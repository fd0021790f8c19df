"""Who this site is, according to its node config, and the table that it keeps in memory."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clientapp.data.table import SiteTable
from clientapp.release import ClearRelease, Release
from fedtab.base.settings import keys, parse
from fedtab.errors import FedtabError
from fedtab.protocol.policy import Policy
from fedtab.tables.layout import site_files

_Version = tuple[int, int, int, int]


@dataclass(frozen=True)
class Loaded:
    table: SiteTable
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
    model_folder: Path | None = None
    """Where this run's final model is kept."""
    seconds: float = 600
    """For answering the present request."""

    @property
    def release(self) -> Release:
        return ClearRelease(self.policy)

    @staticmethod
    def of(config: Mapping[str, Any], run_id: int, seconds: float) -> "Site":
        if "data" in config:
            data = Path(str(config["data"]))
            name = str(config.get("name", data.stem))
        elif (folder := os.environ.get("FEDTAB_SIMULATED_DATA")) and "partition-id" in config:
            name, data = list(site_files(Path(folder)).items())[int(config["partition-id"])]
        else:
            raise FedtabError("""its SuperNode needs a table: --node-config 'data="FILE"'.""")
        rules = {key: config[key] for key in keys(Policy) if key in config}
        models = Path(str(config["models"]), str(run_id)) if config.get("models") else None
        return Site(name, data, parse(Policy, rules, "its node config"), models, seconds)

    def load(self) -> Loaded:
        """The table as the file is now. It is read again only if the file or the policy changed."""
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
