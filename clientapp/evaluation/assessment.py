"""The end of a run at a site: test the chosen model, and compare it with going alone."""

import logging
import zlib
from dataclasses import replace
from functools import partial

import numpy as np

from clientapp.data.table import Splits
from clientapp.disclosure import grouped, scorable
from clientapp.evaluation.alone import train_alone
from clientapp.evaluation.importance import importance
from fedtab.data.encoding import Rows
from fedtab.errors import FedtabError
from fedtab.networks.learner import learner_for
from fedtab.protocol.assessment import Assessment, Comparison, headline_metric
from fedtab.protocol.messages import Job
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Chosen
from fedtab.scoring import comparison
from fedtab.scoring.ranking import Array
from fedtab.scoring.scores import Scores, decide, score


def assess(
    job: Job,
    chosen: Chosen,
    splits: Splits,
    site: str,
    policy: Policy,
    compare_local: bool,
    seconds: float,
) -> Assessment:
    """Score the chosen model. Training a model alone, if asked for, takes up to `seconds`."""
    schema = job.schema
    predict = partial(learner_for(job.plan, schema).predict, chosen.weights)
    rng = np.random.default_rng([job.table.seed, zlib.crc32(site.encode())])

    def scored(rows: Rows) -> tuple[Array, Scores | None]:
        predicted = predict(rows.x) if len(rows.y) else np.empty((0, 1))
        if not np.isfinite(predicted).all():
            raise FedtabError("the chosen model gives predictions that are not numbers here")
        return predicted, score(schema, rows.y, predicted, policy, chosen.threshold, final=True)

    rows = scorable(splits.test, splits, schema, policy)
    predicted, test = scored(rows)
    _, validation = scored(scorable(splits.validation, splits, schema, policy))
    unknown = splits.train.left_out + splits.validation.left_out + splits.test.left_out
    found = Assessment(policy.min_count, test, validation, None, "off", unknown)
    if test is None:
        return replace(found, not_compared="few rows") if compare_local else found

    rises = importance(predict, chosen.weights.size, schema, rows, predicted, rng)
    found = replace(found, importance=rises)
    if schema.task == "regression":
        guess = predicted[:, 0].astype(np.float64)
        found = replace(
            found,
            by_prediction=grouped(np.column_stack([guess, rows.y]), policy),
            by_error=grouped(np.abs(guess - rows.y)[:, None], policy),
        )
    if not compare_local:
        return found

    fewest = min(np.count_nonzero(rows.y == 1), np.count_nonzero(rows.y == 0))
    if headline_metric(schema) == "auprc" and fewest < policy.min_count:
        return replace(found, not_compared="few positives")
    try:
        weights = train_alone(job, splits, site, seconds)
        alone = learner_for(job.plan, schema).predict(weights, rows.x)
        if not np.isfinite(alone).all():
            raise FedtabError("its training diverged")
    except FedtabError as error:
        logging.getLogger(__name__).warning("no model could be trained alone: %s", error)
        return replace(found, not_compared="failed")
    return replace(found, comparison=_compare(job, rows.y, predicted, alone, rng), not_compared="")


def _compare(
    job: Job, y: Array, together: Array, alone: Array, rng: np.random.Generator
) -> Comparison:
    metric = headline_metric(job.schema)
    if metric == "auprc":
        return comparison.compare_auprc(y == 1, together[:, 1], alone[:, 1], rng)
    if metric == "rmse":
        errors = (np.hstack([together, alone]).astype(np.float64).T - y) * job.schema.target_std
        return comparison.compare_rmse(errors[0], errors[1], rng)
    return comparison.compare_accuracy(decide(together, None) == y, decide(alone, None) == y, rng)
