"""Processes that are forked from one that has imported TensorFlow, and so share its memory.

The import takes five seconds and a fork takes milliseconds. Only a process with no threads of its
own forks, before it has run any TensorFlow operation, loaded an app or read a table.
"""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

import psutil

from deploy.flower.unused import left_out
from fedtab.base.own_code import APP_PACKAGES

_FORK_SECONDS = 30


def preload(modules: Iterable[str]) -> None:
    gc.disable()
    try:
        for module in modules:
            with left_out(), suppress(ImportError):  # The fork that needs it will tell.
                import_module(module)
    finally:
        gc.freeze()  # Else each fork's collections walk, and so copy, a million objects.
        gc.enable()


def fork(name: str, function: Callable[..., object], *arguments: object) -> BaseProcess:
    """`name` is what `ps` and `top` show."""
    os.environ["SPT_NOENV"] = "1"  # Or the name would overwrite /proc/PID/environ.
    from setproctitle import setproctitle

    def enter() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
        setproctitle(name)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=enter, name=name)
    process.start()
    return process


class AppProcess:
    """One of a template's forks. It talks through `pipe`, and the template tells of its end."""

    def __init__(self, pid: int, pipe: Connection, news: Connection) -> None:
        self.pipe, self._news = pipe, news
        self.exitcode: int | None = None
        self._process: psutil.Process | None = None
        with suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid)

    def is_alive(self) -> bool:
        return not self.join(0)

    def join(self, timeout: float) -> bool:
        if self.exitcode is None and self._news.poll(timeout):
            self.exitcode = -signal.SIGKILL  # If the template is gone, its program follows.
            with self._news, suppress(EOFError, OSError):
                self.exitcode = self._news.recv()
        return self.exitcode is not None

    def send_signal(self, number: int) -> None:
        with suppress(psutil.NoSuchProcess):
            if self._process:
                self._process.send_signal(number)

    def private_memory(self) -> int:
        with suppress(psutil.Error):
            return int(self._process.memory_full_info().uss) if self._process else 0
        return 0

    def how_it_ended(self) -> str:
        status = self.exitcode or 0
        if status == -signal.SIGKILL:
            return "was killed (SIGKILL), which often means that the machine ran out of memory"
        if status < 0:
            return f"crashed ({signal.strsignal(-status)})"
        return f"exited with status {status}"


class Template:
    """A copy of a program from before it had threads, which forks its processes for app code."""

    def __init__(self) -> None:
        self._requests, their_end = multiprocessing.Pipe()
        self._process = fork("fedtab-template", self._serve, their_end)
        their_end.close()

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def fork(self, name: str, function: Callable[..., object], *arguments: object) -> AppProcess:
        """`function` gets its end of the pipe, then the arguments."""
        (pipe, their_pipe), (news, their_news) = multiprocessing.Pipe(), multiprocessing.Pipe()
        with suppress(EOFError, OSError), their_pipe, their_news:
            self._requests.send((name, function, arguments))
            for end in (their_pipe, their_news):
                send_handle(self._requests, end.fileno(), self._process.pid or 0)
            if news.poll(_FORK_SECONDS):
                return AppProcess(news.recv(), pipe, news)
        raise RuntimeError(f"{name} can't be started, since the template has ended or stalls")

    def _serve(self, requests: Connection) -> None:
        self._requests.close()
        running: dict[BaseProcess, Connection] = {}
        while True:
            ready = wait([requests, *(process.sentinel for process in running)], 1)
            for process in [p for p in running if p.sentinel in ready or not p.is_alive()]:
                process.join()
                with running.pop(process) as news, suppress(OSError):
                    news.send(process.exitcode)
                process.close()
            if requests in ready:
                try:
                    name, function, arguments = requests.recv()
                except EOFError:
                    os._exit(0)
                pipe, news = Connection(recv_handle(requests)), Connection(recv_handle(requests))
                others = [requests, news, *running.values()]
                with pipe:
                    process = fork(name, _run_app_code, others, function, pipe, *arguments)
                running[process] = news
                news.send(process.pid)


def _run_app_code(others: list[Connection], function: Callable[..., object], *given: Any) -> None:
    for connection in others:
        connection.close()
    # The submitted app must be imported afresh, in place of the installed one.
    for module in [m for m in sys.modules if m.partition(".")[0] in APP_PACKAGES]:
        del sys.modules[module]
    function(*given)
