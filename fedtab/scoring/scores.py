"""Metrics as statistics that merge: sites send `Scores`, and metrics come from their sum."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedtab.data.schema import Schema
from fedtab.protocol.policy import Policy
from fedtab.scoring import ranking
from fedtab.scoring.ranking import Array, Tally

RARE = 0.15
"""Below this share of positives, accuracy and a threshold of one half say little."""

_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)
_MOST_SCORES_A_ROUND = 4096
_LEAST_POSITIVES_FOR_THRESHOLD = 5


@dataclass(frozen=True)
class Errors:
    """Sums over the rows of a regression, in standardised units."""

    absolute: float
    target: float
    target_squared: float
    scale: float
    """The target's standard deviation, which turns these into its own units."""


@dataclass(frozen=True)
class Scores:
    rows: int
    loss: float
    """Summed over the rows: cross-entropy, or the standardised squared error."""
    classes: int = 0
    confusion: Tally | None = None
    """Rows under the key `true class * classes + predicted class`."""
    histogram: Tally | None = None
    """See `fedtab.ranking`. With two classes, the one question is "is it positive?". With more,
    there is one for each class and then "is the model's first choice right?"."""
    errors: Errors | None = None


def score(
    schema: Schema,
    y: Array,
    predicted: Array,
    policy: Policy | None = None,
    threshold: float | None = None,
    *,
    final: bool = False,
) -> Scores | None:
    """Sum up predictions [rows, outputs] against targets [rows], if the policy allows.

    AUROC and AUPRC are exact to 0.001 if the scores are `final`, or stay here (no policy). What a
    site sends in every round has wide bands instead: sharp scores under many models would add up to
    a fingerprint of each row. A large multi-class histogram is then left out, to keep rounds light.
    """
    least = policy.min_count if policy else 1
    if len(y) < max(1, least):
        return None
    loss = float(row_losses(y, predicted).sum())
    if schema.task == "regression":
        if not hides_each(y, least):
            return None
        target = y.astype(np.float64)
        absolute = float(np.abs(predicted[:, 0] - target).sum())
        errors = Errors(absolute, float(target.sum()), float(target @ target), schema.target_std)
        return Scores(len(y), loss, errors=errors)

    classes, true = len(schema.classes), y.astype(np.int64)
    decided = decide(predicted, threshold)
    sharp = final or policy is None
    if classes == 2:
        questions = [(true == 1, predicted[:, 1])]
    elif sharp or predicted.size <= _MOST_SCORES_A_ROUND:
        questions = [(true == index, predicted[:, index]) for index in range(classes)]
        questions.append((true == decided, predicted.max(axis=1)))
    else:
        questions = []
    # When the model reads a single column, a row's score would give its cell away.
    pool = least if len(schema.groups) == 1 else 1
    histogram = ranking.histogram(questions, not sharp, pool) if questions else None
    return Scores(len(y), loss, classes, ranking.tally(true * classes + decided), histogram)


def row_losses(y: Array, predicted: Array) -> Array:
    """Each row's loss [rows]: squared error for one output, else cross-entropy."""
    if predicted.shape[1] == 1:
        return np.square(predicted[:, 0].astype(np.float64) - y)
    of_truth = predicted[np.arange(len(y)), y.astype(np.int64)].astype(np.float64)
    losses: Array = -np.log(np.clip(of_truth, _LEAST_PROBABILITY, 1))
    return losses


def decide(predicted: Array, threshold: float | None) -> Array:
    """Each row's predicted class [rows]. A threshold applies to two classes only."""
    if threshold is not None and predicted.shape[1] == 2:
        return (predicted[:, 1].astype(np.float64) >= threshold).astype(np.int64)
    return np.asarray(predicted.argmax(axis=1))


def hides_each(values: Array, min_count: int) -> bool:
    """Whether sums over these values keep each one hidden.

    Enough rows is not enough: the sum of forty zeros and one other value is that value.
    """
    if len(values) < min_count:
        return False
    commonest = np.sort(values)[len(values) // 2]  # If most rows share a value, it is this one.
    others = int(np.count_nonzero(values != commonest))
    return not 0 < others < min(min_count, len(values) / 2)


def merge(many: Iterable[Scores | None]) -> Scores | None:
    """The scores of all the rows together. None stands for no rows."""
    parts = [scores for scores in many if scores is not None]
    if len(parts) < 2:
        return parts[0] if parts else None

    def added(tallies: list[Tally | None]) -> Tally | None:
        present = [one for one in tallies if one is not None]
        return ranking.add(present) if len(present) == len(parts) else None

    errors = None
    if sums := [part.errors for part in parts if part.errors]:
        errors = Errors(
            sum(one.absolute for one in sums),
            sum(one.target for one in sums),
            sum(one.target_squared for one in sums),
            sums[0].scale,
        )
    return Scores(
        sum(part.rows for part in parts),
        sum(part.loss for part in parts),
        parts[0].classes,
        added([part.confusion for part in parts]),
        added([part.histogram for part in parts]),
        errors,
    )


def mean_loss(scores: Scores) -> float:
    return scores.loss / scores.rows


def metrics(scores: Scores) -> dict[str, float]:
    """The metrics that these scores define, as scikit-learn computes them on the same rows.

    With two classes, F1, AUROC and AUPRC are the positive class's. With more, they are plain means
    over the classes for which they are defined, each class against the rest.
    """
    found = {"loss": mean_loss(scores)}
    if errors := scores.errors:
        found["rmse"] = found["loss"] ** 0.5 * errors.scale
        found["mae"] = errors.absolute / scores.rows * errors.scale
        spread = errors.target_squared - errors.target * errors.target / scores.rows
        if spread > 1e-12 * errors.target_squared:
            found["r2"] = 1 - scores.loss / spread
        return found
    by_class = class_metrics(scores)
    found["accuracy"] = float(by_class["right"].sum() / scores.rows)
    for name in ("f1", "auroc", "auprc"):
        values = by_class[name][1:] if scores.classes == 2 else by_class[name]
        if (defined := values[~np.isnan(values)]).size:
            found[name] = float(defined.mean())
    return found


def class_metrics(scores: Scores) -> dict[str, Array]:
    """Rows, right answers, precision, recall, F1, AUROC and AUPRC [classes]; NaN if undefined."""
    assert scores.confusion is not None, "a regression has no classes"
    classes, counts = scores.classes, scores.confusion.counts.astype(np.float64)
    true, decided = np.divmod(scores.confusion.keys.astype(np.int64), classes)
    rows, named = np.bincount(true, counts, classes), np.bincount(decided, counts, classes)
    right = np.bincount(true, counts * (true == decided), classes)
    auroc, auprc = np.full((2, classes), np.nan)
    if scores.histogram is not None:
        first = 1 if classes == 2 else 0
        auroc[first:], auprc[first:] = ranking.areas(scores.histogram, classes - first)
    with np.errstate(invalid="ignore"):
        return {
            "rows": rows,
            "right": right,
            "precision": right / named,
            "recall": right / rows,
            "f1": 2 * right / (rows + named),
            "auroc": auroc,
            "auprc": auprc,
        }


def best_threshold(scores: Scores | None) -> float | None:
    """The probability from which to answer "positive", or None unless there are two classes.

    One half makes the fewest mistakes if the model is calibrated, and tuning it on a few rows only
    adds noise. With rare positives it misses most of them, so the threshold with the best F1 is
    taken, halfway between the scores on either side.
    """
    if scores is None or scores.classes != 2:
        return None
    if scores.histogram is None:
        return 0.5
    probability, yes, no = ranking.sweep(scores.histogram, 0)
    if not _LEAST_POSITIVES_FOR_THRESHOLD <= yes.sum() < RARE * scores.rows or len(yes) < 2:
        return 0.5
    f1 = 2 * np.cumsum(yes) / (np.cumsum(yes + no) + yes.sum())
    best = int(f1[:-1].argmax())
    return float(probability[best : best + 2].mean())


def plausible(scores: Scores, schema: Schema, most_rows: int) -> bool:
    """Whether a site's scores have the shapes and counts that `score` could have given."""
    rows, classes = scores.rows, len(schema.classes)
    if not (0 < rows <= most_rows and 0 <= scores.loss < np.inf):
        return False
    if schema.task == "regression":
        errors = scores.errors
        return (
            errors is not None
            and (scores.classes, scores.confusion, scores.histogram) == (0, None, None)
            and bool(np.isfinite([errors.absolute, errors.target, errors.target_squared]).all())
            and min(errors.absolute, errors.target_squared) >= 0
            and errors.scale == schema.target_std
        )
    questions = 1 if classes == 2 else classes + 1
    return (
        scores.errors is None
        and scores.classes == classes
        and scores.confusion is not None
        and scores.confusion.fits(classes * classes, rows)
        and (
            scores.histogram is None
            or scores.histogram.fits(2 * questions * ranking.BANDS, rows * questions)
        )
    )
