"""What a site does for each request.

TensorFlow is imported by the handlers that need it, since a stock SuperNode starts a new process
for every message.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from clientapp.data.table import SiteTable
from clientapp.site import Site
from fedtab.base import files
from fedtab.data.new_rows import reading, write_study
from fedtab.data.schema import write_schema
from fedtab.errors import FedtabError
from fedtab.protocol.messages import Describe, Finish, Greeting, Hello, Receipt, Request, Train
from fedtab.protocol.rounds import Assessment, Update


def respond(site: Site, request: Request[Any]) -> tuple[object, Receipt]:
    if isinstance(request, Hello):  # A site has a name even if its table is unreadable.
        return site.release.answer(Greeting(site.name), Receipt(0, 0, ""))
    began, table = time.monotonic(), site.table()
    value, fingerprint = HANDLERS[type(request)](request, site, table), table.fingerprint
    if not table.is_current():
        raise FedtabError("its file changed while it was in use. Put the old file back.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return site.release.answer(value, Receipt(time.monotonic() - began, peak, fingerprint))


def _train(request: Train, site: Site, table: SiteTable) -> Update:
    from clientapp.training import train
    from fedtab.networks.learner import learner_for

    job = request.job
    splits = table.split(job.table, job.schema)
    return train(learner_for(job.plan, job.schema), request, splits, site)


def _finish(request: Finish, site: Site, table: SiteTable) -> Assessment:
    from clientapp.evaluation.assessment import assess
    from fedtab.networks.learner import learner_for

    job, chosen = request.job, request.chosen
    splits = table.split(job.table, job.schema)
    if folder := site.model_folder:  # It gets what `fedtab predict` needs.
        folder.mkdir(parents=True, exist_ok=True)
        write_schema(job.schema, folder / "schema.json")
        learner_for(job.plan, job.schema).save(chosen.weights, folder / "model.keras")
        summary = {"format_version": 1, "status": "completed", "threshold": chosen.threshold}
        study = replace(job.table.study, text=request.study_text)
        write_study(study, folder)
        files.write(folder / "summary.json", json.dumps(summary | reading(study, request.habits)))
    return assess(request, splits, site)


HANDLERS: dict[type[Request[Any]], Callable[[Any, Site, SiteTable], object]] = {
    Describe: lambda request, _, table: table.profile(request.table),
    Train: _train,
    Finish: _finish,
}
