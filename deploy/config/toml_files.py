"""The versioned TOML files in lab folders and site kits."""

import os
import tomllib
from pathlib import Path
from typing import TypeVar

import tomlkit

from fedtab.base import codec, files
from fedtab.errors import FedtabError, UsageError

T = TypeVar("T")
FORMAT_VERSION = 1


def store(path: Path, content: bytes | str, mode: int = 0o666) -> None:
    """Write a file atomically. Root gives it to the folder's owner, who may be a container."""
    with files.replacing(path, mode) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        if os.geteuid() == 0:
            folder = path.parent.stat()
            os.chown(partial, folder.st_uid, folder.st_gid, follow_symlinks=False)


def write_settings(path: Path, settings: object, comment: str = "", mode: int = 0o666) -> None:
    store(path, settings_text(settings, comment), mode)


def settings_text(settings: object, comment: str = "") -> str:
    """A flat dataclass as TOML, with dashes in its keys."""
    values = {key.replace("_", "-"): value for key, value in codec.to_plain(settings).items()}
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + tomlkit.dumps({"format-version": FORMAT_VERSION} | values)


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
