"""What `init-from` made of the earlier model, and how that one does on this run's test rows."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from fedtab.protocol.rounds import Assessment
from fedtab.report import figures
from fedtab.scoring.scores import merge
from fedtab.tasks import task_of
from serverapp.record import Record


def summarise(
    record: Record, assessments: Sequence[Assessment] = (), least: int = 1
) -> dict[str, Any] | None:
    if (found := record.retraining) is None:
        return None
    recalls = {site: profile.recall for site, profile in record.profiles.items() if profile.recall}
    earlier = None
    if record.job and (scores := merge(one.earlier for one in assessments)):
        task = task_of(record.job.schema)
        estimates = figures.plain(task.estimates(scores, least))
        earlier = {"rows": scores.rows, "metrics": task.metrics(scores, least)}
        earlier["estimates"] = estimates
    return {
        "run_id": found.run_id,
        "new": asdict(found.novelties),
        "drift": [asdict(one) for one in found.drift],
        "sites": {s: {"seen": r.seen, "new": r.new, "lost": r.lost} for s, r in recalls.items()},
        "warnings": found.warnings,
        "earlier": earlier,
    }
