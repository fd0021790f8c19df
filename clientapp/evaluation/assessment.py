"""The end of a run at a site: test the chosen model, and compare it with going alone."""

import logging
import zlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clientapp.data.table import Splits
from clientapp.evaluation.alone import train_alone
from clientapp.evaluation.importance import importance
from clientapp.release.min_count import grouped, scorable
from fedtab.base.arrays import Array
from fedtab.data.inputs import Rows
from fedtab.errors import FedtabError
from fedtab.networks.learner import learner_for
from fedtab.protocol.messages import Finish
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Assessment
from fedtab.scoring.scores import Scores
from fedtab.tasks import task_of
from fedtab.tasks.task import Scoring


def assess(
    request: Finish, splits: Splits, site: str, policy: Policy, seconds: float
) -> Assessment:
    """Score the chosen model. Training a model alone, if asked for, takes up to `seconds`."""
    job, chosen, task = request.job, request.chosen, task_of(request.job.schema)
    learner = learner_for(job.plan, job.schema)
    predict = partial(learner.predict, chosen.weights)
    rng = np.random.default_rng([job.table.seed, zlib.crc32(site.encode())])

    def scored(rows: Rows) -> tuple[Array, Scores | None]:
        if not np.isfinite(predicted := predict(rows.x)).all():
            raise FedtabError("the chosen model gives predictions that are not numbers here")
        return predicted, task.score(rows.y, predicted, Scoring(chosen.threshold, policy.min_count))

    rows = scorable(splits.test, splits, task, policy)
    predicted, test = scored(rows)
    _, validation = scored(scorable(splits.validation, splits, task, policy))
    unknown = splits.train.left_out + splits.validation.left_out + splits.test.left_out
    found = Assessment(policy.min_count, test, validation, None, "off", unknown)
    if test is None:
        return replace(found, not_compared="few rows") if request.compare_local else found

    rises = importance(predict, chosen.weights.size, task, rows, predicted, rng)
    columns = task.error_columns(rows.y, predicted)
    groups: dict[str, Any] = {name: grouped(some, policy) for name, some in columns.items()}
    found = replace(found, importance=rises, **groups)
    if not request.compare_local:
        return found
    if not task.can_compare(rows.y, policy.min_count):
        return replace(found, not_compared="few positives")
    alone = learner.predict(train_alone(learner, job, splits, site, seconds), rows.x)
    if not np.isfinite(alone).all():
        logging.getLogger(__name__).warning("no model could be trained alone: it diverged")
        return replace(found, not_compared="failed")
    return replace(found, comparison=task.compare(rows.y, predicted, alone, rng), not_compared="")
