"""The versioned TOML files in lab folders and site kits."""

import os
import tomllib
from pathlib import Path
from typing import TypeVar

import tomlkit

from fedtab.base import files
from fedtab.base.settings import keys, parse, written
from fedtab.errors import UsageError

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
    """A flat dataclass as TOML, under the comment and what its fields say of themselves."""
    described = {key: one.metadata.get("description") for key, one in keys(settings).items()}
    lines = [*comment.splitlines(), *(f"{key}: {text}" for key, text in described.items() if text)]
    header = "".join(f"# {line}\n" for line in lines)
    return header + tomlkit.dumps({"format-version": FORMAT_VERSION} | written(settings))


def read_settings(path: Path, kind: type[T]) -> T:
    """Read what `write_settings` stored. An unknown key is refused, since it is usually a typo."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
        if values.pop("format-version", FORMAT_VERSION) != FORMAT_VERSION:
            raise UsageError("it was written by a newer fedtab. Upgrade fedtab.")
        return parse(kind, {key.replace("_", "-"): value for key, value in values.items()}, "it")
    except (OSError, ValueError, UsageError) as error:
        reason = f"{error.strerror}." if isinstance(error, OSError) else error
        raise UsageError(f"can't read {path.name}: {reason}") from error
