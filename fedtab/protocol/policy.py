"""What a site agrees to disclose. The site sets it; no message can change it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    min_count: int = 5
    """A category or label is named, and a statistic given, only if this many rows share it."""

    min_rows: int = 10
    """With fewer training rows than this, the site takes no part."""
