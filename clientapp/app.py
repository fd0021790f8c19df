"""The ClientApp: one short handler for each message.

TensorFlow is imported by the handlers that need it, since a stock SuperNode starts a new process
for every message.
"""

import json
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from clientapp.data.table import SiteTable
from clientapp.site import Site
from fedtab.base import files
from fedtab.data.schema import write_schema
from fedtab.errors import FedtabError
from fedtab.networks import isolate_keras
from fedtab.protocol.assessment import Assessment
from fedtab.protocol.messages import Describe, Finish, Greeting, Receipt, Train, pack, unpack
from fedtab.protocol.rounds import Update
from fedtab.protocol.transport import TTL_MARGIN, ErrorCode

T = TypeVar("T")
isolate_keras(os.environ)  # For a stock SuperNode's process.
app = ClientApp()


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    greeting = Greeting(Site.of(context).name)
    return Message(pack(greeting, Receipt(0, 0, "")), reply_to=message)


@app.query("profile")
def profile(message: Message, context: Context) -> Message:
    return _reply(message, context, Describe, lambda asked, _, table: table.profile(asked.table))


@app.train()
def train(message: Message, context: Context) -> Message:
    def handle(asked: Train, site: Site, table: SiteTable) -> Update:
        from clientapp import training

        splits = table.split(asked.job.table, asked.job.schema)
        return training.train(asked.job, asked.instruction, splits, site.name, site.policy)

    return _reply(message, context, Train, handle)


@app.evaluate()
def finish(message: Message, context: Context) -> Message:
    def handle(asked: Finish, site: Site, table: SiteTable) -> Assessment:
        from clientapp.evaluation.assessment import assess

        if site.models:
            _keep_model(asked, site.models / str(context.run_id))
        splits = table.split(asked.job.table, asked.job.schema)
        seconds = (message.metadata.ttl - TTL_MARGIN) / 2
        job, chosen = asked.job, asked.chosen
        return assess(job, chosen, splits, site.name, site.policy, asked.compare_local, seconds)

    return _reply(message, context, Finish, handle)


def _keep_model(asked: Finish, folder: Path) -> None:
    """Leave what `fedtab predict` needs."""
    from fedtab.networks.learner import learner_for

    folder.mkdir(parents=True, exist_ok=True)
    write_schema(asked.job.schema, folder / "schema.json")
    with files.replacing(folder / "model.keras") as partial:
        learner_for(asked.job.plan, asked.job.schema).save(asked.chosen.weights, partial)
    summary = {"format_version": 1, "status": "completed", "threshold": asked.chosen.threshold}
    files.write(folder / "summary.json", json.dumps(summary))


def _reply(
    message: Message,
    context: Context,
    kind: type[T],
    handle: Callable[[T, Site, SiteTable], object],
) -> Message:
    """Answer with the handler's value and a receipt, or with a reason that quotes no cell."""
    began = time.monotonic()
    try:
        site = Site.of(context)
        loaded = site.load()
        value = handle(unpack(kind, message.content), site, loaded.table)
        site.require_unchanged(loaded)
        receipt = Receipt(time.monotonic() - began, _peak_memory(), loaded.fingerprint)
        return Message(pack(value, receipt), reply_to=message)
    except FedtabError as error:
        return Message(Error(ErrorCode.REFUSED.value, str(error)), reply_to=message)
    except Exception as error:
        traceback.print_exc()
        return Message(Error(ErrorCode.RAISED.value, _what_and_where(error)), reply_to=message)


def _what_and_where(error: Exception) -> str:
    """An exception's text may quote a cell, so only its type and place leave the site."""
    root = Path(__file__).parent.parent
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(root)][-1]
    place = f"{Path(last.filename).relative_to(root)}:{last.lineno} in {last.name}"
    kind = type(error).__name__
    full = isinstance(error, MemoryError) or kind == "ResourceExhaustedError"
    what = f"it ran out of memory ({kind})" if full else f"its code raised {kind}"
    return f"{what} at {place}. The site's log has the details."


def _peak_memory() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
