"""Checks on a site's reply, before anything is computed from it. Each raises its reason."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple
from typing import Any, get_args

import numpy as np

from fedtab.base.arrays import Array
from fedtab.data.profile import ColumnProfile, Numbers, Profile
from fedtab.errors import FedtabError
from fedtab.privacy.masks import WORD
from fedtab.privacy.terms import IMPOSSIBLE, Terms
from fedtab.protocol.masking import Masked
from fedtab.protocol.messages import Finish, MaskedFinish, MaskedTrain, Request, Train, Validate
from fedtab.protocol.population import Breakdown
from fedtab.protocol.rounds import Assessment, Instruction, Prototypes, SiteResult, Update
from fedtab.protocol.trees import Added
from fedtab.scoring.scores import Scores
from fedtab.tables.numerals import LARGEST
from fedtab.tasks import task_of
from fedtab.tasks.task import Task
from fedtab.trees.forest import Trees

_VERSION = "Check that the site runs the same version of the app."
_MOST_ROWS = 2**40
_IMPOSSIBLE = "its scores hold NaN, or have impossible counts or shapes"


def validate_reply(reply: Any, request: Request[Any], profile: Profile | None) -> None:
    if isinstance(reply, Profile):
        _validate_profile(reply)
    elif isinstance(request, Validate):
        if reply.result:
            _validate_result(reply.result, request.request)
        if reply.assessment:
            rows = reply.result.test_rows if reply.result else 0
            _validate_final(reply.assessment, request.request, Profile(rows, ColumnProfile(""), ()))
    elif isinstance(request, MaskedTrain | MaskedFinish):
        validate_masked(reply, Terms(request.request, request.exchange))
        _validate_proposed(reply.proposed, request.request, profile)
    elif profile is None:
        return
    elif isinstance(request, Train):
        validate_update(reply, request.instruction, task_of(request.job.schema), profile)
        _validate_tree_sums(reply, request)
        _validate_proposed(reply.trees.proposed, request, profile)
    elif isinstance(request, Finish):
        _validate_final(reply, request, profile)


def _validate_profile(profile: Profile) -> None:
    columns = profile.label, *profile.columns
    numbers = [part for column in columns for part in column.parts.values()]
    rows = profile.rows
    counts = [profile.validation_rows, profile.test_rows, profile.train_people, profile.test_people]
    counts += [*profile.left_out.values(), *profile.outcomes.values()]
    for one in columns:
        counts += [one.missing, one.distinct, *one.counts.values(), *one.far_off.values()]
        counts += [one.cells.numbers, one.cells.dates, one.cells.words, one.cells.infinite]
    if not (
        0 < profile.train_rows <= rows < _MOST_ROWS
        and all(0 <= count <= rows for count in counts)
        and all(_are_possible_numbers(part, rows) for part in numbers)
        and all(_is_number(code) for one in columns for code in one.far_off)
    ):
        raise FedtabError(f"its profile has impossible counts or statistics. {_VERSION}")


def _are_possible_numbers(part: Numbers, rows: int) -> bool:
    if len(part.sketch) % 8 or part.count < 1 or not part.sum_of_squares >= 0:
        return False
    sizes = np.abs([part.mean, part.remainder, part.std, *part.points])
    weight = part.rows_per_point if part.sketch else 1
    return (
        0 <= part.zeros <= part.count <= rows and 0 < weight <= rows and all(sizes <= 2 * LARGEST)
    )


def _is_number(text: str) -> bool:
    with suppress(ValueError):
        return math.isfinite(float(text))
    return False


def _validate_final(found: Assessment, request: Finish, profile: Profile) -> None:
    task = task_of(request.job.schema)
    validate_assessment(found, task, profile)
    if len(found.subgroups) not in (0, request.breakdown.subgroup_count if found.test else 0):
        raise FedtabError(_IMPOSSIBLE)
    for scores in (*found.subgroups, found.earlier):
        validate_scores(scores, task, profile)
    _validate_additions(found, request.breakdown)


def validate_masked(reply: Masked, terms: Terms) -> None:
    if (words := reply.words) is None:
        return
    is_final, result = isinstance(terms.request, Finish), reply.result
    if (words.shape, words.dtype, result is not None) != ((terms.size,), WORD, is_final):
        raise FedtabError(f"its masked reply has the wrong shape. {_VERSION}")
    if result and isinstance(terms.request, Finish):
        _validate_result(result, terms.request)


def _validate_result(result: SiteResult, request: Finish) -> None:
    task, one = task_of(request.job.schema), result.comparison
    numbers = [
        *result.metrics.values(),
        *(n for e in result.estimates.values() for n in astuple(e)),
    ]
    numbers += [one.together, one.alone, one.low, one.high] if one else []
    if not (
        np.isfinite(numbers).all()
        and {*result.metrics, *result.estimates} <= task.reports.keys()
        and result.test_rows >= bool(numbers or result.gains)
        and (one is None or one.metric == task.headline)
    ):
        raise FedtabError(_IMPOSSIBLE)
    _validate_additions(result, request.breakdown)


def _validate_additions(found: Assessment | SiteResult, asked: Breakdown) -> None:
    tables = [(found.characteristics, 1)]
    tables += [(found.parts, asked.outcomes + 1)] if isinstance(found, Assessment) else []
    if (
        found.gains and not (found.gains.own.is_possible and found.gains.weighted.is_possible)
    ) or any(
        (one.counts.shape, one.sums.shape) != asked.shapes(groups)
        or not (np.isfinite(one.sums).all() and (one.counts >= 0).all())
        for one, groups in tables
        if one
    ):
        raise FedtabError(_IMPOSSIBLE)


def validate_total(totals: Iterable[Scores | None], task: Task, most_rows: int) -> None:
    """Of masked replies. Nobody can be left out for it, so it ends the run."""
    if not all(_are_possible(scores, task, most_rows) for scores in totals):
        raise FedtabError(IMPOSSIBLE)


def validate_update(update: Update, sent: Instruction, task: Task, profile: Profile) -> None:
    if sent.train:
        most = profile.train_rows
        if not 0 < update.rows <= most:
            raise FedtabError(
                f"its row count, {update.rows:,}, is impossible: it has 1 to {most:,} rows."
            )
        _validate_array("weights", update.weights, sent.weights if sent.weights.size else None)
        _validate_array("second moments", update.second_moment, sent.second_moment)
        _validate_array("mean gradients", update.gradient, sent.control_variate)
        _validate_finite("losses", update.train_loss)
        if update.second_moment is not None and (update.second_moment < 0).any():
            raise FedtabError(f"its second moments are negative. {_VERSION}")
        _validate_prototypes(update.prototypes, sent.prototypes, update.rows)
    validate_scores(update.validation, task, profile)


def _validate_tree_sums(update: Update, request: Train) -> None:
    shapes = request.tree_sums(update.validation is not None)
    for part in get_args(Added):
        like = np.empty(shapes[part]) if part in shapes else None
        _validate_array(part.replace("_", " "), getattr(update.trees, part), like)


def _validate_proposed(trees: Trees | None, request: Train | Finish, site: Profile | None) -> None:
    plan, width = request.job.plan.trees, request.job.schema.width
    if trees is not None and not (
        plan
        and site
        and trees.are_sound(plan.leaves, width)
        and len(trees) <= math.ceil(plan.quota(site.train_rows))
    ):
        raise FedtabError(f"its trees are malformed, or more than its share. {_VERSION}")


def validate_assessment(found: Assessment, task: Task, profile: Profile) -> None:
    validate_scores(found.test, task, profile)
    validate_scores(found.validation, task, profile)
    numbers = [*found.importance.values()]
    numbers += [mean for group in found.by_prediction + found.by_error for mean in group.means]
    if one := found.comparison:
        numbers += [one.together, one.alone, one.low, one.high]
    if not (
        all(len(group.means) == 2 and group.rows > 0 for group in found.by_prediction)
        and all(len(group.means) == 1 and group.rows > 0 for group in found.by_error)
        and np.isfinite(numbers).all()
        and found.importance.keys() <= task.schema.groups.keys()
        and (one is None or (one.metric == task.headline and found.test))
    ):
        raise FedtabError(_IMPOSSIBLE)


def validate_scores(scores: Scores | None, task: Task, profile: Profile) -> None:
    if not _are_possible(scores, task, profile.used_rows):
        raise FedtabError(_IMPOSSIBLE)


def _are_possible(scores: Scores | None, task: Task, most: int) -> bool:
    return scores is None or (
        0 < scores.rows <= most
        and np.isfinite(scores.loss)
        and scores.loss >= task.least_loss
        and (scores.spread is None or scores.spread.is_possible)
        and task.validate_scores(scores)
    )


def _validate_prototypes(given: Prototypes | None, sent: Prototypes | None, rows: int) -> None:
    like = sent.means if sent else None
    if given and like is not None:
        if given.counts.shape != (len(like),) or given.counts.dtype != np.int64:
            raise FedtabError(f"its class counts have the wrong shape. {_VERSION}")
        if given.counts.min() < 0 or sum(given.counts.tolist()) > rows:
            raise FedtabError(f"its class counts are impossible for {rows:,} rows.")
        if not like.size and given.means.ndim == 2:  # The first round tells the width.
            like = np.empty((len(like), max(1, given.means.shape[1])), np.float32)
    _validate_array("prototypes", given.means if given else None, like)


def _validate_array(name: str, array: Array | None, like: Array | None) -> None:
    if array is not None and like is not None:
        if array.shape != like.shape or array.dtype != like.dtype:
            shapes = f"{array.dtype} {list(array.shape)}, not {like.dtype} {list(like.shape)}"
            raise FedtabError(f"its {name} have the wrong shape: {shapes}. {_VERSION}")
        _validate_finite(name, array)
    elif array is not like:
        problem = "are missing" if array is None else "were not asked for"
        raise FedtabError(f"its {name} {problem}. {_VERSION}")


def _validate_finite(name: str, values: Array | float) -> None:
    if not np.isfinite(values).all():
        raise FedtabError(
            f"its {name} hold NaN or infinity: training diverged there. Set a lower learning-rate."
        )
