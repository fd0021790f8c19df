"""Errors that are meant for people: shown without a traceback, and safe to send off a site."""

import json
from collections.abc import Iterable


class FedtabError(Exception):
    """Says who, what, and what to do next. The text never holds a cell's value."""


class UsageError(FedtabError):
    """The command or its options are wrong, so nothing was started. The exit status is 2."""


def quote(name: object) -> str:
    """Put a user's text in quotes, with control characters escaped so that it stays text."""
    quoted = json.dumps(str(name), ensure_ascii=False)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in quoted)


def quote_some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names in quotes, and count the rest."""
    quoted = [quote(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
