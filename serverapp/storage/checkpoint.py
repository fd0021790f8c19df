"""A run's record on disk. The checkpoint before the last is kept, in case the last is damaged."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fedtab.base import codec, files
from fedtab.data.profile import Profile
from fedtab.errors import FedtabError, UsageError
from fedtab.protocol.messages import Job
from fedtab.training.config import THRESHOLDS, in_use
from serverapp.events import Events, Warned, print_text
from serverapp.record import Record

_PLAIN, _MASKED, _PRIVATE, _WITH_TREES, _TUNED = _VERSIONS = b"1", b"2", b"3", b"4", b"5"
"""They are read alike. The later ones keep an older fedtab from resuming a run unprotected,
without its trees, or without the settings of `_TUNING`."""
_TUNING = ("init-from", "strategy-options", "class-weights", *THRESHOLDS)
LATEST, PREVIOUS, LOCK = "checkpoint.zip", "checkpoint-previous.zip", ".lock"
_VERSION, _SETUP = "format_version", "setup.zip"


@dataclass(frozen=True)
class _Setup:
    """The large part of a record that never changes, and so is encoded once."""

    profiles: dict[str, Profile]
    job: Job | None


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._latest, self._previous = folder / LATEST, folder / PREVIOUS
        self._setup: tuple[Job | None, bytes] = (None, b"")
        self._latest_is_damaged = False

    def exist(self) -> bool:
        return self._latest.exists() or self._previous.exists()

    def require(self) -> None:
        if not self.exist():
            raise UsageError(f"{self._latest.parent} has no {LATEST}, so it is not a run folder.")

    def save(self, record: Record) -> None:
        if record.job is None or record.job is not self._setup[0]:
            self._setup = (
                record.job,
                codec.zipped(codec.encode(_Setup(record.profiles, record.job))),
            )
        parts = codec.encode(replace(record, profiles={}, job=None))
        version = _MASKED if record.config.secure_aggregation else _PLAIN
        version = _PRIVATE if record.config.is_private else version
        version = _WITH_TREES if record.job and record.job.plan.trees else version
        version = _TUNED if in_use(record.config, _TUNING) else version
        content = codec.zipped({_VERSION: version, _SETUP: self._setup[1], **parts})

        def keep_the_old_one() -> None:
            if not self._latest_is_damaged:
                with suppress(FileNotFoundError):
                    self._latest.replace(self._previous)

        with files.replacing(self._latest, once_written=keep_the_old_one) as partial:
            partial.write_bytes(content)
        self._latest_is_damaged = False

    def load(self, emit: Events = print_text) -> Record:
        self.require()
        for path in (self._latest, self._previous):
            if (record := _read(path)) is not None:
                if path == self._previous and self._latest.exists():
                    emit(Warned(f"{self._latest} is damaged. Using {PREVIOUS} in its place."))
                    self._latest_is_damaged = True
                return record
        raise FedtabError(
            f"the checkpoint {self._latest} is damaged, and there is no whole one before it. "
            "Restore it from a copy, or start a new run."
        )


def _read(path: Path) -> Record | None:
    """None if the file is missing or damaged. Each part of a zip file has a checksum."""
    try:
        parts = codec.unzipped(path.read_bytes())
        version = parts[_VERSION]
        if version in _VERSIONS:
            setup = codec.decode(_Setup, codec.unzipped(parts[_SETUP]))
            return replace(codec.decode(Record, parts), profiles=setup.profiles, job=setup.job)
    except PermissionError as error:
        raise FedtabError(f"can't read {path}: {error.strerror}.") from error
    except Exception:  # What zipfile raises depends on which byte is wrong.
        return None
    raise FedtabError(f"{path} was written by a newer fedtab. Upgrade fedtab to read it.")


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(p.name != LOCK for p in path.iterdir())):
        raise UsageError(
            f"{path} already exists, and a run never overwrites anything. "
            "Choose another folder with --out, or go on with that run with --resume."
        )


def finished_run(folder: Path, emit: Events = print_text) -> Record:
    """The record of a run to start from."""
    record = Checkpoints(folder).load(emit)
    if record.status != "completed":
        raise UsageError(f"the run in {folder} didn't finish, so it has no model. Resume it first.")
    return record
