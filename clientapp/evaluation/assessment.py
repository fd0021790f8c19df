"""The end of a run at a site: test the chosen model, and compare it with going alone."""

import logging
import time
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clientapp.data.table import Source, Splits
from clientapp.evaluation.breakdown import by_subgroup, characteristics, require_allowed
from clientapp.evaluation.importance import importance
from clientapp.release.min_count import grouped, scorable
from clientapp.site import Site
from clientapp.training import train
from fedtab.base.arrays import Array
from fedtab.data.encoding import inputs
from fedtab.data.inputs import Rows
from fedtab.errors import FedtabError
from fedtab.networks.blend import Blend
from fedtab.protocol.messages import Earlier, Finish, Job, Train
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Assessment, Chosen, Instruction
from fedtab.protocol.sums import ClearSum, Sum
from fedtab.scoring.joining import Gains
from fedtab.tasks import task_of
from fedtab.tasks.task import Scoring
from fedtab.training.learning import rounds, scored, start
from fedtab.training.planning import alone


def tested(request: Finish, splits: Splits, site: Site) -> tuple[Assessment, Rows, Array]:
    """The scores of the test rows; the rows that they are of; and the model's outputs for those."""
    task, policy, asked = task_of(request.job.schema), site.policy, request.breakdown
    rows = scorable(splits.test, splits, task, policy)
    predicted, how = _predicted(request, rows, policy)
    unknown = splits.train.left_out + splits.validation.left_out + splits.test.left_out
    test = task.score(rows.y, predicted, how)
    found = Assessment(policy.min_count, test, None, None, "off", unknown)
    if source := splits.source:
        require_allowed(asked, request.job, source, policy)
        own, parts = characteristics(asked, source, policy.min_count)
        subgroups = by_subgroup(asked, source, rows, predicted, task, how) if test else ()
        if request.earlier and test:
            before = _earlier_outputs(request, request.earlier, source, rows)
            at_its_own = replace(how, threshold=request.earlier.chosen.threshold)
            found = replace(found, earlier=task.score(rows.y, before, at_its_own))
        found = replace(found, characteristics=own, parts=parts, subgroups=tuple(subgroups))
    columns = task.error_columns(rows.y, predicted) if test else {}
    groups: dict[str, Any] = {
        name: grouped(some, policy, rows.people) for name, some in columns.items()
    }
    return replace(found, **groups), rows, predicted


def assess(request: Finish, splits: Splits, site: Site, own: Job | None = None) -> Assessment:
    """The site trains alone by its `own` job, or else by the run's."""
    job, chosen, task = request.job, request.chosen, task_of(request.job.schema)
    found, rows, predicted = tested(request, splits, site)
    checks, least = scorable(splits.validation, splits, task, site.policy), site.policy.min_count
    found = replace(
        found, validation=task.score(checks.y, *_predicted(request, checks, site.policy))
    )
    if found.test is None:
        return replace(found, not_compared="few rows") if request.compare_local else found

    rng = np.random.default_rng([job.table.seed, zlib.crc32(site.name.encode())])
    rises = importance(partial(Blend(job).predict, chosen), chosen.size, task, rows, predicted, rng)
    found = replace(found, importance=rises)
    if not request.compare_local:
        return found
    own = own or job
    lone = Blend(own).predict(train_alone(own, splits, site), rows.x)
    if not np.isfinite(lone).all():
        logging.getLogger(__name__).warning("no model could be trained alone: it diverged")
        return replace(found, not_compared="failed")
    falls = task.row_losses(rows.y, lone) - task.row_losses(rows.y, predicted)
    classes = job.schema.class_counts if task.has_classes else ()
    found = replace(found, gains=Gains.of(falls, rows, splits.train, classes, least))
    if not task.can_compare(rows, least):
        return replace(found, not_compared="few positives")
    comparison = task.compare(rows.y, predicted, lone, rng, rows.people)
    return replace(found, comparison=comparison, not_compared="")


def _earlier_outputs(request: Finish, earlier: Earlier, source: Source, rows: Rows) -> Array:
    """It gives no chance to a class that is new."""
    if not {*earlier.schema.input_names} <= {*request.job.schema.input_names}:
        raise FedtabError("the earlier model has inputs that the run's schema lacks.")
    x = inputs(source.table, earlier.schema, rows.places)
    outputs = Blend(earlier.job(request.job)).predict(earlier.chosen, x)
    return np.pad(outputs, [(0, 0), (0, task_of(request.job.schema).outputs - outputs.shape[1])])


def _predicted(request: Finish, rows: Rows, policy: Policy) -> tuple[Array, Scoring]:
    job, chosen = request.job, request.chosen
    predicted = Blend(job).predict(chosen, rows.x)
    if not np.isfinite(predicted).all():
        raise FedtabError("the chosen model gives predictions that are not numbers here")
    return predicted, Scoring(chosen.threshold, policy.min_count, people=rows.people)


def train_alone(job: Job, splits: Splits, site: Site) -> Chosen:
    """Train a federation of one, and return the best round's model by validation.

    No round starts after half of the site's time, but the first always runs.
    """
    deadline, is_late = time.monotonic() + site.seconds / 2, False
    site = replace(site, policy=Policy(min_count=1))  # Nothing leaves.
    job = replace(job, plan=alone(job.plan, job.schema, len(splits.train)))

    def exchange(sent: dict[str, Instruction]) -> Sum:
        nonlocal is_late
        order = sent[site.name]
        if is_late := order.round > 0 and time.monotonic() > deadline:
            order = replace(order, train=False)
        return ClearSum({site.name: train(Train(job, order), splits, site)})

    own = job.schema
    if own.classes:  # Trees that stop early stay near the classes' shares that they start from.
        counts = np.bincount(splits.train.y.astype(np.int64), minlength=len(own.classes))
        own = replace(own, class_counts=tuple(counts.tolist()))
    last = start(job.plan, *Blend(job).initial_weights(), task_of(own))
    with suppress(FedtabError):  # If it diverges, the best round so far counts.
        for learning, _ in rounds(last, job.plan, [site.name], exchange):
            last = learning
            if is_late:
                break
    return last.best or scored(last)
