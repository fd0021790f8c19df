"""The versioned TOML files in lab folders and site kits."""

import tomllib
from pathlib import Path
from typing import TypeVar

import tomlkit

from fedtab import codec, files
from fedtab.errors import FedtabError, UsageError

T = TypeVar("T")
FORMAT_VERSION = 1


def write_settings(path: Path, settings: object, comment: str = "") -> None:
    """Store a flat dataclass, with dashes in its keys."""
    values = {key.replace("_", "-"): value for key, value in codec.to_plain(settings).items()}
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    files.write(path, header + tomlkit.dumps({"format-version": FORMAT_VERSION} | values))


def read_settings(path: Path, kind: type[T]) -> T:
    """Read what `write_settings` stored. An unknown key is refused, since it is usually a typo."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
        if values.pop("format-version", FORMAT_VERSION) != FORMAT_VERSION:
            raise FedtabError("it was written by a newer fedtab. Upgrade fedtab")
        plain = {key.replace("-", "_"): value for key, value in values.items()}
        settings = codec.from_plain(kind, plain)
        if unknown := [key for key in values if key.replace("-", "_") not in vars(settings)]:
            raise FedtabError(f"it has the unknown key {unknown[0]}")
    except (OSError, ValueError, FedtabError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"can't read {path.name}: {reason}.") from error
    return settings
