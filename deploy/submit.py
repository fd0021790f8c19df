"""Submits the app to a SuperLink and follows the run to its true end."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from deploy import bundle
from deploy.connections import Connection, read_connection
from deploy.flower.control import Control, Unreachable, build_fab
from fedtab.config import Value
from fedtab.errors import FedtabError
from serverapp import log

_PICK_UP_SECONDS = 180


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
    try:
        deadline = time.monotonic() + _PICK_UP_SECONDS
        while control.outcome(run_id).pending:
            if time.monotonic() > deadline:
                raise FedtabError(f"nothing took up the run in {_PICK_UP_SECONDS} s. See its log.")
            time.sleep(0.05)
        error_lines: list[str] = []
        for line in control.lines(run_id):
            if error_lines or line.startswith(log.ERROR):
                error_lines.append(line)
            else:
                show(line)
        outcome = control.outcome(run_id)
    except Unreachable as error:
        raise FedtabError("the SuperLink went away in mid-run, and the run with it.") from error
    except BaseException:
        control.stop(run_id)
        raise
    if not outcome.completed:
        told = "\n".join(error_lines).removeprefix(log.ERROR).rstrip()
        raise FedtabError(told or f"{outcome.details.rstrip('.')}.")


def check_on(connection: str, overrides: Mapping[str, Value]) -> dict[str, Any]:
    """The findings of `fedtab check` for the sites of a running deployment."""
    lines: list[str] = []
    submit(read_connection(connection), build(), {**overrides, "check-only": True}, lines.append)
    with suppress(StopIteration):
        found = next(line for line in lines if line.startswith(log.FINDINGS))
        return dict(json.loads(found.removeprefix(log.FINDINGS)))
    raise FedtabError("the check ended without findings. See `fedtab logs`.")
