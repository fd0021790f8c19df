"""Runs exported models in a child process, which serves all of its parent's models.

Keras reads its backend and precision once, when it is imported. In the caller's process, either
the caller's settings would govern our model, or ours would govern the caller's.
"""

import atexit
import io
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache, lru_cache
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import numpy as np

from fedtab.base import codec
from fedtab.base.arrays import Floats
from fedtab.base.processes import python
from fedtab.errors import FedtabError
from fedtab.networks import isolate_keras

_SECONDS = 600


def apply(model: bytes, name: str, x: Floats) -> Floats:
    """What the content of a model.keras makes of the rows. Empty if it takes another width."""
    error, outputs = _child_of(os.getpid()).ask(model, codec.to_npy(x))
    if error:
        advice = "If it is damaged, copy the run folder again."
        raise FedtabError(f"can't load {name} ({error.decode()}). {advice}")
    return np.asarray(np.load(io.BytesIO(outputs)), np.float32)


class _Child:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._end)

    def ask(self, *parts: bytes) -> tuple[bytes, bytes]:
        with self._lock:
            try:
                if self._process is None or self._process.poll() is not None:
                    self._start()
                for part in parts:
                    self._pipe.send_bytes(part)
                if not self._pipe.poll(_SECONDS):
                    raise TimeoutError
                return self._pipe.recv_bytes(), self._pipe.recv_bytes()
            except BaseException as error:
                self._end()  # Its late answer must not be taken for that of the next question.
                if not isinstance(error, EOFError | OSError):
                    raise
                raise FedtabError(
                    "the process that runs the model gave no answer. It needs about 600 MB of "
                    "memory; any other cause is on the standard error stream."
                ) from error

    def _start(self) -> None:
        environment = dict(os.environ, PYTHONPATH=os.pathsep.join(filter(None, map(str, sys.path))))
        isolate_keras(environment)
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                python(__name__, theirs.fileno()),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is the caller's to handle.
            )

    def _end(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()


@cache
def _child_of(pid: int) -> _Child:
    """By process id, so that a fork doesn't talk on its parent's pipe."""
    return _Child()


def _serve(pipe: Connection) -> None:
    import keras

    @lru_cache(maxsize=8)
    def load(model: bytes) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.keras")).write_bytes(model)
            return keras.saving.load_model(path, compile=False, safe_mode=True)

    while True:
        model, x = pipe.recv_bytes(), np.load(io.BytesIO(pipe.recv_bytes()))
        try:
            network = load(model)
        except Exception as error:  # Keras raises whatever its zip, JSON and HDF5 readers do.
            answer = type(error).__name__.encode(), b""
        else:
            fits = network.input_shape[-1] == x.shape[1]
            answer = b"", codec.to_npy(np.asarray(network(x, training=False) if fits else []))
        for part in answer:
            pipe.send_bytes(part)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # The caller has ended.
        _serve(Connection(int(sys.argv[1])))
