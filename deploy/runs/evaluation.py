"""Has a running deployment score a finished model."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deploy.config.bundle import app_to_submit
from deploy.flower.connections import read_connection
from deploy.runs.destination import stand_in_for
from deploy.runs.submit import submit
from fedtab.base.settings import Value
from fedtab.errors import FedtabError
from serverapp.evaluation import require_evaluable
from serverapp.events import Checked, Event, Events
from serverapp.storage.checkpoint import Checkpoints


def evaluate_on(name: str, run: Path, values: Mapping[str, Value], emit: Events) -> dict[str, Any]:
    record, connection = Checkpoints(run).load(emit), read_connection(name)
    require_evaluable(record, list(values))
    found: dict[str, Any] = {}

    def note(event: Event) -> None:
        found.update(event.findings) if isinstance(event, Checked) else emit(event)

    app = app_to_submit(record.config.own_code)
    stand_in = stand_in_for(run, connection, copy=True)
    try:
        submit(connection, app, {**values, "evaluate": str((stand_in or run).absolute())}, note)
    finally:
        if stand_in:
            shutil.rmtree(stand_in)
    if not found:
        raise FedtabError("the evaluation ended without scores. See `fedtab logs`.")
    return found
