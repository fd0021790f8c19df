"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedtab.errors import FedtabError


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty file to fill, which then takes the place of `path` in one step.

    The file has the suffix of `path`, which Keras insists on. On any failure, `path` is untouched.
    """
    partial = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        partial.touch(mode, exist_ok=False)
        try:
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FedtabError(
            f"can't write {path}: {error.strerror or error}. "
            "Check the free space and the permissions there."
        ) from error


def write(path: Path, content: bytes | str, mode: int = 0o666) -> None:
    """Write a whole file atomically. Text is stored as UTF-8."""
    with replacing(path, mode) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
