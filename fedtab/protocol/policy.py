"""What a site agrees to disclose. The site sets it; no message can change it.

A field here is a key of policy.toml, with its help, and of a SuperNode's node config.
"""

from dataclasses import dataclass, replace
from typing import Any

from fedtab.base.settings import setting
from fedtab.data.study import Study
from fedtab.errors import FedtabError
from fedtab.protocol.messages import TableConfig
from fedtab.tables import key


def _count(default: int, description: str) -> Any:
    return setting(default, "a whole number, at least 1", ge=1, description=description)


@dataclass(frozen=True)
class Policy:
    min_count: int = _count(
        5, "a category, a label or a statistic leaves only if at least this many people share it."
    )
    min_rows: int = _count(10, "with fewer training rows than this, the site takes no part.")
    study: str = setting(
        "",
        'the 64 characters of a study\'s digest, or ""',
        pattern=r"^([0-9a-f]{64})?$",
        description="if set, the digest of the only study that may run. `fedtab site pin` sets it.",
    )

    def admitted(self, config: TableConfig) -> TableConfig:
        """Under a pinned study, every request gets the same rows, so that no two answers differ
        by one row. That is why the seed then has no say in which rows are for the test."""
        if not self.study:
            return config
        study = config.study
        if study.digest != self.study:
            given = f"has the study {study.digest[:12]}" if study != Study() else "has no study"
            raise FedtabError(
                f"its policy pins the study {self.study[:12]}, but the run {given}. Give the "
                "pinned one with --study, or ask the site's operator to run `fedtab site pin`."
            )
        differs = {
            "label": key(config.label) != key(study.label or "Label"),
            "task": bool(study.task) and config.task != study.task,
            "group-column": config.group_column != study.person,
            "ignore-columns": bool(config.ignore_columns),
            "categorical-columns": bool(config.categorical_columns),
        }
        if changed := [name for name, is_changed in differs.items() if is_changed]:
            raise FedtabError(
                f"its policy pins the study, but the run config changes {', '.join(changed)}. "
                "Leave that out, or agree on a new study with the site."
            )
        return replace(config, seed=0)
