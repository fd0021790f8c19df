"""Who this site is, according to its node config, and the table that it keeps in memory."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from clientapp.data.snapshots import snapshot
from clientapp.data.table import SiteTable
from clientapp.release import ClearRelease, MaskedRelease, PrivateRelease, Release
from clientapp.release.masker import Masker
from clientapp.release.vault import Vault
from fedtab.base.settings import keys, parse
from fedtab.errors import FedtabError
from fedtab.protocol.bundle import code_digest, read_folder
from fedtab.protocol.messages import Origin
from fedtab.protocol.policy import Policy
from fedtab.tables.layout import KEPT, has_query, site_files

_tables: dict[Path, SiteTable] = {}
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
    mapping: Path | None = None
    state: Path | None = None
    """A folder that lasts, for what masks and noise need."""
    code: str = ""
    """The app's digest, if the SuperNode gives it."""
    run: str = ""
    seed: bytes = b""
    """A secret that takes the place of the run's seed in a masked round."""
    is_private: bool = False
    """Whether the present request is of a run under epsilon."""
    origin: Origin = field(default_factory=Origin)

    @property
    def release(self) -> Release:
        if self.is_private or self.policy.has_budget:
            return PrivateRelease(self.policy)
        return (MaskedRelease if self.policy.secure_aggregation else ClearRelease)(self.policy)

    @property
    def masker(self) -> Masker:
        if self.state is None:
            raise FedtabError(
                "its SuperNode has no folder for the secrets of secure-aggregation and epsilon. "
                "Upgrade the site's fedtab, or give a stock SuperNode "
                """--node-config 'state="FOLDER"'."""
            )
        return Masker(self.name, self.policy, Vault(self.state), self.code or _own_digest())

    @staticmethod
    def of(config: Mapping[str, Any], run_id: int, seconds: float) -> "Site":
        state = Path(str(config["state"])) if config.get("state") else None
        if "data" in config:
            data = Path(str(config["data"]))
            name = str(config.get("name", data.stem))
        elif (folder := os.environ.get("FEDTAB_SIMULATED_DATA")) and "partition-id" in config:
            name, data = list(site_files(Path(folder)).items())[int(config["partition-id"])]
            if kits := os.environ.get("FEDTAB_SIMULATED_KITS"):
                state = Path(kits, name, "state")
        else:
            raise FedtabError("""its SuperNode needs a table: --node-config 'data="FILE"'.""")
        rules = {key: config[key] for key in keys(Policy) if key in config}
        # A stock SuperNode may give a count as text, or as 0 for no limit.
        rules |= {key: max(1, int(rules[key])) for key in rules.keys() & {"min-count", "min-rows"}}
        models = Path(str(config["models"]), str(run_id)) if config.get("models") else None
        mapping = Path(str(config["mapping"])) if config.get("mapping") else None
        policy, code = parse(Policy, rules, "its node config"), str(config.get("code", ""))
        return Site(name, data, policy, models, seconds, mapping, state, code, str(run_id))

    def table(self) -> SiteTable:
        """As the file is now. It is read again only if it, its mapping or the policy changed."""
        kept = self.state / KEPT if self.state else None
        path, mapping = self.data, self.mapping
        if has_query(self.data):
            path, mapping = snapshot(self.data, kept, self.origin), self.data
        known, wanted = _tables.get(self.data), (path, self.policy, mapping, kept)
        if not (known and known.arguments == wanted and known.is_current()):
            _tables[self.data] = SiteTable(*wanted)
        return _tables[self.data]


@cache
def _own_digest() -> str:
    """A stock SuperNode runs the app from its unpacked bundle."""
    return code_digest(read_folder(Path(__file__).parents[1]))
