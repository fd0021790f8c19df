"""Files that appear whole or not at all, and locks that end with their process."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fedtab.base.processes import wait_for
from fedtab.errors import FedtabError


def expanded(path: str | os.PathLike[str]) -> Path:
    """With a leading `~` as the home folder. As in a shell, it stays where there is none."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def name_for(text: str) -> str:
    """A file's name for anybody's text."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@contextmanager
def replacing(
    path: Path, mode: int = 0o666, once_written: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Yield an empty file to fill, which then takes the place of `path` in one step.

    The file has the suffix of `path`, which Keras insists on. On any failure, `path` is untouched.
    `once_written` is called when the new content is safe on disk and the old is still there.
    """
    partial = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        partial.touch(mode, exist_ok=False)
        try:
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            once_written()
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


def sync_folder(folder: Path) -> None:
    """So that not even a power cut brings back a file that was replaced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def append(path: Path, content: bytes, sync: bool = False) -> None:
    """All of it or, on a full disk, none, so that the file can go on once there is room."""
    with path.open("ab", 0) as file:
        size = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
            if sync:
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise


@contextmanager
def locked(path: Path, seconds: float, refusal: str) -> Iterator[IO[bytes]]:
    """Hold a lock. If another process keeps it for `seconds`, raise `refusal`."""
    with path.open("ab") as file:
        if not wait_for(lambda: _try_lock(file), seconds, 0.05):
            raise FedtabError(refusal)
        yield file


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(file: IO[bytes], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
