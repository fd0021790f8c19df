"""What a site agrees to disclose. The site sets it; no message can change it.

A field here is a key of policy.toml, with its help, and of a SuperNode's node config.
"""

from dataclasses import dataclass
from typing import Any

from fedtab.base.settings import setting


def _count(default: int, description: str) -> Any:
    return setting(default, "a whole number, at least 1", ge=1, description=description)


@dataclass(frozen=True)
class Policy:
    min_count: int = _count(
        5, "a category, a label or a statistic leaves only if at least this many rows share it."
    )
    min_rows: int = _count(10, "with fewer training rows than this, the site takes no part.")
