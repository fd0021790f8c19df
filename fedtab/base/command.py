"""The `fedtab` command, run for a Python caller in a process of its own.

So the caller's signals, environment and Keras stay its own, and no module of the caller's is
imported again. The command ends and cleans up when its standard input closes, as it does even if
the caller is killed.
"""

import json
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fedtab.base.processes import python
from fedtab.errors import FedtabError, UsageError

RECORD = "fedtab event: "
Listener = Callable[[str, dict[str, Any]], None]
"""Given the kind and the fields of each event."""
_CLEAN_UP_SECONDS = 60


class Command:
    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="fedtab-", ignore_cleanup_errors=True)
        self.scratch = Path(self._scratch.name)
        """For its input. Only this user can read it, and it goes when the command ends."""
        self._process = subprocess.Popen(
            python("deploy.cli.for_python", self.scratch),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C is the caller's to pass on, and just once.
        )
        return self

    def run(
        self,
        *arguments: object,
        listen: Listener = lambda kind, fields: None,
        failure: Callable[[str], FedtabError] = FedtabError,
    ) -> None:
        process, reason, others = self._process, "", deque[str](maxlen=15)
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps([*map(str, arguments)]), file=process.stdin, flush=True)
        for line in process.stdout:
            if event := _event(line):
                reason = event[1]["text"] if event[0] == "Failed" else reason
                listen(*event)
            else:
                others.append(line)
        if status := process.wait(_CLEAN_UP_SECONDS):
            reason = reason or f"fedtab's process ended with status {status}. {''.join(others)}"
            raise (UsageError if status == 2 else failure)(reason.strip())

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if self._process.poll() is None:
                self._process.terminate()
            rest, _ = self._process.communicate(timeout=_CLEAN_UP_SECONDS)
            for kind, fields in filter(None, map(_event, rest.splitlines())):
                if error and kind == "Failed":  # It tells how to resume.
                    error.add_note(fields["text"])
        except subprocess.TimeoutExpired:
            self._process.kill()  # Its services notice, and end.
            self._process.wait()
        finally:
            self._scratch.cleanup()


def _event(line: str) -> tuple[str, dict[str, Any]] | None:
    return tuple(json.loads(line.removeprefix(RECORD))) if line.startswith(RECORD) else None
