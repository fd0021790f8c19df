"""A site's worker: a process that keeps one ClientApp loaded, and the SuperNode's handle on it."""

import ctypes
import pkgutil
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.common import serde
from flwr.proto.message_pb2 import Context as ContextProto
from flwr.proto.message_pb2 import Message as MessageProto

from deploy.config.bundle import lend_bytecode
from deploy.flower.forks import Template
from fedtab.protocol.messages import ErrorCode
from fedtab.protocol.transport import TTL_MARGIN

_CHECK_EVERY = _LONG_SECONDS = 0.5


class WorkerLost(Exception):
    def __init__(self, code: ErrorCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Worker:
    def __init__(self, template: Template, app_folder: Path, entry_point: str) -> None:
        self._process = template.fork("fedtab-worker", _serve, app_folder, entry_point)
        self._pipe = self._process.pipe
        self.has_answered = False
        self._courier = ThreadPoolExecutor(1)

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def private_memory(self) -> int:
        return self._process.private_memory()

    def answer(self, message: Message, context: Context, is_wanted: Callable[[], bool]) -> Message:
        """Have the ClientApp answer. After `WorkerLost`, the worker must be ended."""
        allowed = max(message.metadata.ttl - TTL_MARGIN, 0) or message.metadata.ttl
        deadline = time.monotonic() + allowed
        # In a thread, since a frozen worker can block the pipe in either direction.
        exchange = self._courier.submit(self._exchange, message, context)
        try:
            while not wait([exchange], min(_CHECK_EVERY, deadline - time.monotonic())).done:
                if time.monotonic() >= deadline:
                    reason = f"it was cut off after round-timeout = {allowed:g} s"
                    raise WorkerLost(ErrorCode.TIMED_OUT, reason)
                if not is_wanted():
                    raise WorkerLost(ErrorCode.TIMED_OUT, "the run was stopped")
                if not self.is_alive():
                    raise EOFError
            reply, changed = exchange.result()
        except (EOFError, OSError):
            self._process.join(timeout=2)
            reason = f"its worker {self._process.how_it_ended()}"
            raise WorkerLost(ErrorCode.WORKER_DIED, reason) from None
        context.state, self.has_answered = changed.state, True
        return reply

    def end(self) -> None:
        self._process.send_signal(signal.SIGKILL)
        self._process.join(timeout=5)
        self._courier.submit(self._pipe.close)
        self._courier.shutdown(wait=False)

    def _exchange(self, message: Message, context: Context) -> tuple[Message, Context]:
        _send(self._pipe, message, context)
        return _receive(self._pipe)


def _serve(pipe: Connection, app_folder: Path, entry_point: str) -> None:
    lend_bytecode(app_folder)
    sys.path.insert(0, str(app_folder))
    with suppress(Exception):  # A message will get the error.
        pkgutil.resolve_name(entry_point)
    with suppress(EOFError, ConnectionError):
        while True:
            message, context = _receive(pipe)
            began = time.monotonic()
            try:
                reply = pkgutil.resolve_name(entry_point)(message=message, context=context)
            except Exception as error:
                traceback.print_exc()
                # The text of an exception may quote a cell, so it stays in the site's log.
                reason = f"its app raised {type(error).__name__}; the site's log has the details"
                reply = Message(Error(ErrorCode.RAISED.value, reason), reply_to=message)
            _send(pipe, reply, context)
            if time.monotonic() - began > _LONG_SECONDS:
                with suppress(AttributeError):  # glibc keeps what compiling and reading have freed.
                    ctypes.CDLL(None).malloc_trim(0)


def _send(pipe: Connection, message: Message, context: Context) -> None:
    pipe.send_bytes(serde.context_to_proto(context).SerializeToString())
    pipe.send_bytes(serde.message_to_proto(message).SerializeToString())


def _receive(pipe: Connection) -> tuple[Message, Context]:
    context = serde.context_from_proto(ContextProto.FromString(pipe.recv_bytes()))
    return serde.message_from_proto(MessageProto.FromString(pipe.recv_bytes())), context
