"""Submits the app to a SuperLink and follows the run to its true end."""

import json
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from deploy.config import bundle
from deploy.flower.connections import Connection, read_connection
from deploy.flower.control import Control, Outcome, Unreachable, build_fab
from fedtab.errors import FedtabError
from fedtab.training.config import Value
from serverapp import events as log

_PICK_UP_SECONDS = 180
_STALL_SECONDS = 300


def build(model: str = "auto") -> bytes:
    return build_fab(bundle.app_to_submit(model))


def submit(
    connection: Connection,
    fab: bytes,
    overrides: Mapping[str, Value],
    show: Callable[[str], None],
    simulated: tuple[int, int] | None = None,
) -> None:
    """Return if the run completes, else raise its reason. Ctrl-C stops the run too."""
    control = Control(connection)
    run_id = control.submit(fab, overrides, simulated)
    ask = partial(_outcome, control, run_id, show)
    try:
        deadline = time.monotonic() + _PICK_UP_SECONDS
        while ask().pending:
            if time.monotonic() > deadline:
                raise FedtabError(f"nothing took up the run in {_PICK_UP_SECONDS} s. See its log.")
            time.sleep(0.05)
        error_lines: list[str] = []
        for line in control.lines(run_id, ask):
            if error_lines or line.startswith(log.ERROR):
                error_lines.append(line)
            else:
                show(line)
        outcome = ask()
    except BaseException as error:
        try:
            control.stop(run_id)
        except Unreachable as silence:
            if not (silence.is_down or connection.temporary):
                stop = shlex.join(["flwr", "stop", str(run_id), connection.name])
                error.add_note(f"The run may still be going. When the SuperLink answers: {stop}")
        raise
    if not outcome.completed:
        told = "\n".join(error_lines).removeprefix(log.ERROR).rstrip()
        raise FedtabError(told or f"{outcome.details.rstrip('.')}.")


def _outcome(control: Control, run_id: int, show: Callable[[str], None]) -> Outcome:
    """Wait out a SuperLink that stalls, since its run goes on afterwards."""
    deadline = time.monotonic() + _STALL_SECONDS
    for attempt in count():
        try:
            if outcome := control.outcome(run_id):
                return outcome
            break
        except Unreachable as silence:
            if silence.is_down:
                break
            if time.monotonic() > deadline:
                raise FedtabError(f"the SuperLink gave no answer for {_STALL_SECONDS} s.") from None
            if not attempt:
                show(f"warning: the SuperLink doesn't answer. Waiting up to {_STALL_SECONDS} s")
            time.sleep(0.5)
    raise FedtabError("the SuperLink went away in mid-run, and the run with it.")


def check_on(connection: str, overrides: Mapping[str, Value]) -> dict[str, Any]:
    """The findings of `fedtab check` for the sites of a running deployment."""
    lines: list[str] = []
    submit(read_connection(connection), build(), {**overrides, "check-only": True}, lines.append)
    with suppress(StopIteration):
        found = next(line for line in lines if line.startswith(log.FINDINGS))
        return dict(json.loads(found.removeprefix(log.FINDINGS)))
    raise FedtabError("the check ended without findings. See `fedtab logs`.")
