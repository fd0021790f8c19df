"""Where `fedtab run` wants a run's files, and how they get there from the coordinator."""

import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from deploy.flower.connections import Connection
from fedtab.base.settings import Value
from fedtab.data.study import Study
from fedtab.errors import FedtabError, UsageError
from fedtab.training.config import RunConfig
from fedtab.training.continuing import inherited_config, resumed_config
from fedtab.training.design import require_same_study, with_study
from serverapp.events import Began, Event, Events, Warned
from serverapp.record import Record
from serverapp.storage.checkpoint import Checkpoints, finished_run, require_unused

_STOPPED = "the run was stopped before its end."


@dataclass
class Destination:
    folder: Path | None
    """Unless the user chose it, this is known once the coordinator has named it."""
    resumed: Path | None = None
    _before: Record | None = None
    """Of the run that is resumed."""
    _start: Path | None = None
    """The run whose model this one starts from."""

    @staticmethod
    def of(
        values: dict[str, Value], out: Path | None, resume: Path | None, start: Path | None = None
    ) -> "Destination":
        """Refuse what the coordinator would refuse, before anything is started."""
        places = "out", "resume", "init-from"
        given = {key: Path(str(path)) for key in places if (path := values.pop(key, ""))}
        start = start or given.get("init-from")
        out, resume = out or given.get("out"), resume or given.get("resume")
        if values.get("server-data"):
            values["server-data"] = str(Path(str(values["server-data"])).absolute())
        if out and not (resume and out.resolve() == resume.resolve()):
            require_unused(out)
        if resume is None:
            return Destination(out, _start=start)
        if start:
            raise UsageError("a resumed run knows what it started from. Leave --init-from out.")
        record = Checkpoints(resume).load()
        resumed_config(record.config, values, record.has_begun)
        return Destination(out or resume, resume, record)

    @property
    def has_trained(self) -> bool:
        return bool(self._before and self._before.has_begun)

    def require_study(self, study: Study) -> None:
        if self._before and self.has_trained:
            require_same_study(self._before.study, study)

    def config(self, values: Mapping[str, Value], study: Study) -> RunConfig:
        if self._start:
            earlier, values = finished_run(self._start), {**values, "init-from": str(self._start)}
            return inherited_config(earlier.config, earlier.study, study, values)[0]
        before = self._before.config if self._before else RunConfig()
        return with_study(resumed_config(before, values, False), study, values)

    @contextmanager
    def through(
        self, connection: Connection, emit: Events
    ) -> Iterator[tuple[dict[str, Value], Events]]:
        """Yield the run config that sends the files here, and a subscriber for the run."""
        if self.resumed and self.folder and self.folder.resolve() != self.resumed.resolve():
            shutil.copytree(self.resumed, self.folder, dirs_exist_ok=True)
        stand_in = stand_in_for(self.folder, connection, copy=bool(self.resumed))
        began = False

        def note_folder(event: Event) -> None:
            nonlocal began
            if isinstance(event, Began):
                began, self.folder = True, self.folder or _shortest(Path(event.folder))
                event = Began(str(self.folder))
            emit(event)

        target = stand_in or self.folder
        key = "resume" if self.resumed else "out"
        start_copy = stand_in_for(self._start, connection, copy=True)
        places = {key: target, "init-from": start_copy or self._start}
        try:
            yield {key: str(path.absolute()) for key, path in places.items() if path}, note_folder
        except (FedtabError, KeyboardInterrupt) as error:
            written, reason = stand_in or self.folder, str(error) or _STOPPED
            record = _close(written, reason) if began and written else None
            if not (isinstance(error, FedtabError) and self._is_newly_completed(record)):
                raise
            emit(Warned(f"{error} The run had reached its end, and its results are whole."))
        finally:
            if start_copy:
                shutil.rmtree(start_copy)
            if stand_in and self.folder and stand_in.exists():
                shutil.copytree(stand_in, self.folder, dirs_exist_ok=True)
                shutil.rmtree(stand_in)

    def can_resume(self) -> bool:
        with suppress(FedtabError):
            record = Checkpoints(self.folder).load() if self.folder else None
            return record is not None and record.has_begun and record.status != "completed"
        return False

    def _is_newly_completed(self, record: Record | None) -> bool:
        untouched = record and self._before and record.seconds == self._before.seconds
        return record is not None and record.status == "completed" and not untouched


def stand_in_for(folder: Path | None, connection: Connection, copy: bool) -> Path | None:
    """A coordinator in a container sees only its runs folder, so it works there."""
    launch = connection.lab.launch() if connection.lab else None
    if not (launch and launch.compose and folder):
        return None
    stand_in = Path(launch.runs, f"for-{folder.name}-{secrets.token_hex(4)}")
    if copy:
        shutil.copytree(folder, stand_in)
        for path in (stand_in, *stand_in.rglob("*")):
            with suppress(PermissionError):
                owner = stand_in.parent.stat()
                shutil.chown(path, owner.st_uid, owner.st_gid)
    return stand_in


def _close(path: Path, reason: str) -> Record | None:
    from serverapp.storage.folder import RunFolder

    folder = RunFolder(path)
    with suppress(FedtabError):
        folder.checkpoints.require()
        return folder.close(reason)
    return None


def _shortest(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
