"""Errors that are meant for people: shown without a traceback, and safe to send off a site."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class FedtabError(Exception):
    """Says who, what, and what to do next. The text never holds a cell's value."""


class UsageError(FedtabError):
    """The command or its options are wrong, so nothing was started. The exit status is 2."""


class MappingError(UsageError):
    """A fault in a site's mapping. Its text may name a withheld column, so it stays at the site."""


class DatabaseError(MappingError):
    """Its text may quote the query or a cell, so it stays at the site too."""


class RunError(FedtabError):
    """A run that Python started has failed. `folder` has its report, if it got so far."""

    folder: Path | None = None


class PublicError(FedtabError):
    """Neither its text nor its coming depends on a row. No other error leaves a private run."""


@contextmanager
def public() -> Iterator[None]:
    """Vouch that these steps look at no row."""
    try:
        yield
    except MappingError:
        raise
    except FedtabError as error:
        raise PublicError(str(error)) from error


def quote(name: object) -> str:
    """Put a user's text in quotes, with control characters escaped so that it stays text."""
    quoted = json.dumps(str(name), ensure_ascii=False)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in quoted)


def quote_some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names in quotes, and count the rest."""
    quoted = [quote(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def printable(text: str) -> str:
    """Spell out control codes, but for line ends, so that nobody's text can act on a screen."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\xa0" else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def named_sites(names: Collection[str], most: int = 5) -> str:
    return f"{'sites' if len(names) > 1 else 'site'} {quote_some(names, most)}"


@contextmanager
def failing_to(action: str, kind: type[FedtabError] = FedtabError) -> Iterator[None]:
    """Turn an `OSError` into "can't `action`", with the system's reason."""
    try:
        yield
    except OSError as error:
        raise kind(f"can't {action}: {error.strerror or error}.") from error
