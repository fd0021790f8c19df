"""Submits the app to a SuperLink and follows the run to its true end."""

import shlex
import time
from collections.abc import Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from deploy.config import bundle
from deploy.flower.connections import Connection, read_connection
from fedtab.base.processes import wait_for
from fedtab.base.settings import Value
from fedtab.errors import FedtabError, printable
from serverapp.events import Checked, Event, Events, Failed, Warned, read_record

if TYPE_CHECKING:  # Flower is imported late, so that a deployment can start meanwhile.
    from deploy.flower.control import Control, Outcome

_PICK_UP_SECONDS = 180
_STALL_SECONDS = 300


def submit(
    connection: Connection,
    app: Mapping[str, bytes],
    overrides: Mapping[str, Value],
    emit: Events,
    simulated: tuple[int, int] | None = None,
) -> None:
    """Return if the run completes, else raise its reason. Ctrl-C stops the run too."""
    from deploy.flower.control import Control, Unreachable, build_fab

    control = Control(connection)
    run_id = control.submit(build_fab(app), overrides, simulated)
    ask = partial(_outcome, control, run_id, emit)
    try:
        if not wait_for(lambda: not ask().pending, _PICK_UP_SECONDS, 0.02):
            raise FedtabError(f"nothing took up the run in {_PICK_UP_SECONDS} s. See its log.")
        reason = ""
        for event in map(read_record, control.lines(run_id, ask)):
            if isinstance(event, Failed):
                reason = printable(event.text)
            elif not reason:
                emit(event)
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
        raise FedtabError(reason or f"{outcome.details.rstrip('.')}.")


def _outcome(control: "Control", run_id: int, emit: Events) -> "Outcome":
    """Wait out a SuperLink that stalls, since its run goes on afterwards."""
    from deploy.flower.control import Unreachable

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
                emit(Warned(f"the SuperLink doesn't answer. Waiting up to {_STALL_SECONDS} s"))
            time.sleep(0.5)
    raise FedtabError("the SuperLink went away in mid-run, and the run with it.")


def usual_study(connection: str) -> Path | None:
    """Of a deployment on this host. It is read anew, since a container has only a copy."""
    lab = read_connection(connection).lab
    return lab.usual_study() if lab else None


def check_on(connection: str, overrides: Mapping[str, Value], study: str) -> Checked:
    """The findings of `fedtab check` for the sites of a running deployment."""
    events: list[Event] = []
    link, app = read_connection(connection), bundle.app_to_submit({}, study)
    submit(link, app, {**overrides, "check-only": True}, events.append)
    for event in events:
        if isinstance(event, Checked):
            return event
    raise FedtabError("the check ended without findings. See `fedtab logs`.")
