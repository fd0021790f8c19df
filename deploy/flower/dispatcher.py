"""Decides whether submitted code runs at a site, runs it, and logs what came in and went out."""

import hashlib
import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from flwr.app import Context, Error, Message

from clientapp.release.ledger import now, require_ledger
from deploy.config import bundle
from deploy.config.kit import Kit, SitePolicy
from deploy.flower.forks import Template
from deploy.flower.worker import Worker, WorkerLost
from fedtab.base.files import append
from fedtab.base.settings import Value, keys
from fedtab.errors import FedtabError
from fedtab.protocol.bundle import PROJECT_FILE, code_digest, components
from fedtab.protocol.messages import ErrorCode
from fedtab.protocol.policy import Policy

_MOST_GROWTH = 64 * 2**20


class Dispatcher:
    def __init__(self, kit: Kit, data: Path, template: Template) -> None:
        self._template = template
        self._kit = kit
        self._data = data
        self._settings = kit.settings()
        self._worker: Worker | None = None
        self._loaded = ""
        self._last_run = 0
        self._first_size = 0

    def warm_up(self) -> None:
        """Load the app that is installed here, which most runs submit, if the policy admits it."""
        with suppress(FedtabError, OSError):
            digest = code_digest(files := bundle.installed_app())
            if self._kit.policy().admits(digest):
                self._worker_for(files, digest)

    def answer(
        self,
        message: Message,
        context: Context,
        fab: bytes,
        from_serverapp: bool,
        is_wanted: Callable[[], bool],
    ) -> Message:
        """Always returns a reply, and none that the audit log doesn't hold."""
        digest = ""
        try:
            if not from_serverapp:
                raise FedtabError("it runs ClientApp tasks only")
            files, digest = _opened(fab)
            policy = self._kit.policy()
            self._admit(files, digest, policy)
            context.node_config = config = self._node_config(policy, digest)
            if (policy.study or config["mapping"]) and bundle.STUDY_MODULE not in files:
                raise FedtabError(
                    "it has a mapping or pins a study, and this app is too old for them."
                )
            limits = policy.secure_aggregation or policy.min_batch > 1 or policy.strategies
            if (limits and bundle.MASKING_MODULE not in files) or (
                policy.has_budget and bundle.PRIVACY_MODULE not in files
            ):
                raise FedtabError("its policy limits training, and this app is too old to obey it.")
            if policy.has_budget and self._kit.ledger_mark.exists():
                require_ledger(self._kit.state)  # In an empty folder, the app would begin one.
            if context.run_id != self._last_run:
                self._retire_if_grown()
            reply = self._worker_for(files, digest).answer(message, context, is_wanted)
        except WorkerLost as lost:
            reply = _error(lost.code, str(lost), message)
        except FedtabError as refusal:
            reply = _error(ErrorCode.REFUSED, str(refusal), message)
        except OSError as error:
            reply = _error(ErrorCode.REFUSED, f"it can't unpack the app: {error.strerror}", message)
        if reply.has_error() and reply.error.code != ErrorCode.REFUSED:
            self._end_worker()
        try:
            self._log(message, context, digest, reply)
        except OSError as error:
            reason = f"it can't write its audit log: {error.strerror}"
            return _error(ErrorCode.REFUSED, reason, message)
        return reply

    def _admit(self, files: dict[str, bytes], digest: str, policy: SitePolicy) -> None:
        if policy.admits(digest):
            return
        shutil.rmtree(self._kit.refused, ignore_errors=True)
        bundle.unpack(files, self._kit.refused / digest)
        raise FedtabError(
            f"it has not approved the app code with digest {digest}. Its operator can read the "
            "code in the kit's state/refused folder, or what is new in it with `fedtab site "
            f"approve KIT --diff`, then run `fedtab site approve KIT {digest}`."
        )

    def _node_config(self, policy: SitePolicy, digest: str) -> dict[str, Value]:
        rules = {key: getattr(policy, one.name) for key, one in keys(Policy).items()}
        return {
            "name": self._settings.name,
            "data": str(self._data),
            "mapping": str(self._kit.mapping(self._data) or ""),
            **{key: ",".join(v) if isinstance(v, tuple) else v for key, v in rules.items()},
            "state": str(self._kit.state),
            "code": digest,
            # On a one-machine deployment the coordinator's copy is enough.
            "models": "" if self._settings.shares_host else str(self._kit.models),
        }

    def _worker_for(self, files: dict[str, bytes], digest: str) -> Worker:
        if self._worker is None or digest != self._loaded or not self._worker.is_alive():
            self._end_worker()
            folder = self._kit.state / "app"
            shutil.rmtree(folder, ignore_errors=True)
            bundle.unpack({path: files[path] for path in files if path != PROJECT_FILE}, folder)
            self._worker = Worker(self._template, folder, components(files)["clientapp"])
            self._loaded = digest
        return self._worker

    def _retire_if_grown(self) -> None:
        """TensorFlow never frees what it has compiled, so a worker grows with each new model."""
        if self._worker and self._worker.has_answered:
            size = self._worker.private_memory()
            self._first_size = self._first_size or size
            if size > self._first_size + _MOST_GROWTH:
                self._end_worker()

    def _end_worker(self) -> None:
        self._first_size = 0
        if self._worker is not None:
            self._worker.end()
            self._worker = None

    def _log(self, message: Message, context: Context, digest: str, reply: Message) -> None:
        entry: dict[str, Any] = {
            "format_version": 1,
            "time": now(),
            "run": str(context.run_id),
            "round": message.metadata.group_id,
            "asked": message.metadata.message_type,
            "code": digest,
        }
        if context.run_id != self._last_run:
            entry["coordinator"] = self._settings.coordinator
            entry["run_config"] = dict(context.run_config)
            print(f"{now()} run {context.run_id} begins, with code {digest[:12]}")
        if reply.has_error():
            print(f"{now()} run {context.run_id}: {reply.error.reason}")
        entry |= {"error": reply.error.reason} if reply.has_error() else {"sent": _listed(reply)}
        append(self._kit.audit_log, json.dumps(entry).encode() + b"\n")
        self._last_run = context.run_id


@lru_cache(maxsize=2)
def _opened(fab: bytes) -> tuple[dict[str, bytes], str]:
    """The digest comes from the content, because a node never checks the hash that is claimed."""
    with suppress(BadZipFile, KeyError, TypeError, ValueError):
        if "clientapp" in components(files := bundle.read_fab(fab)):
            return files, code_digest(files)
    raise FedtabError("the app is damaged, or has no ClientApp")


def _listed(reply: Message) -> dict[str, Any]:
    """Structured parts of a reply in full, and arrays by size and hash."""

    def shown(name: str, part: object) -> Any:
        if not isinstance(part, bytes):
            return str(part)
        if name.endswith(".json"):
            with suppress(ValueError):
                return json.loads(part)
        return {"bytes": len(part), "sha256": hashlib.sha256(part).hexdigest()}

    records = reply.content.values()
    return {name: shown(name, part) for record in records for name, part in record.items()}


def _error(code: ErrorCode, reason: str, message: Message) -> Message:
    return Message(Error(code.value, reason), reply_to=message)
