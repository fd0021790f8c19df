"""Predicting a class, by cross-entropy. Of two classes, the second is the positive one."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.random import Generator

from fedtab.base.arrays import Array
from fedtab.data.inputs import Rows, row_weights
from fedtab.scoring import diagnostics, ranking
from fedtab.scoring.classes import RARE, class_metrics
from fedtab.scoring.comparison import Comparison, compare_accuracy, compare_auprc
from fedtab.scoring.diagnostics import LEAST_PROBABILITY
from fedtab.scoring.intervals import Estimate, wilson
from fedtab.scoring.scores import Scores
from fedtab.tasks.task import EXACT, LOSS, Metric, Scoring, Task

if TYPE_CHECKING:
    from fedtab.tables.table import Column

_MOST_SCORES_A_ROUND = 4096
"""Beyond this a round has no multi-class histogram, to keep it light."""
_POSITIVE = ("1", "yes", "y", "t", "positive", "pos")  # The key of "true" is "1".
_NEGATIVE = ("0", "-1", "no", "n", "f", "negative", "neg")


def positivity(class_key: str) -> int:
    """Sorts the positive one of two classes last, if their names tell."""
    name = str(int(class_key)) if class_key.isdecimal() else class_key
    return (name in _POSITIVE) - (name in _NEGATIVE)


class Multiclass(Task):
    reports: ClassVar = {
        "loss": LOSS,
        "accuracy": Metric(
            "Accuracy",
            "the share of right answers",
            "share",
            "Always giving the commonest answer",
            1,
        ),
        "recall": Metric("Sensitivity", "the share of a class that the model finds", "share"),
        "precision": Metric("Precision (PPV)", "how often it is right to name a class", "share"),
        "f1": Metric("F1", "the balance of misses and false alarms, where 1 is perfect"),
        "auroc": Metric(
            "AUROC",
            "how well it ranks rows, where 0.5 is chance and 1 is perfect",
            baseline="Picking at random",
        ),
        "auprc": Metric(
            "AUPRC", "its average precision, where 1 is perfect", "score", "Picking at random"
        ),
        "sensitivity": Metric("Sensitivity", "the share of positives that it finds", "share"),
        "specificity": Metric("Specificity", "the share of negatives that it clears", "share"),
        "ppv": Metric("PPV", "how often a positive answer is right", "share"),
        "npv": Metric("NPV", "how often a negative answer is right", "share"),
        "brier": Metric("Brier score", "the mean squared error of its probabilities", "error"),
        "calibration_intercept": Metric(
            "Calibration intercept", "ideally 0, and above that if its risks are too low"
        ),
        "calibration_slope": Metric(
            "Calibration slope", "ideally 1, and below that if it is too sure of itself"
        ),
    }
    basic_metric = "accuracy"
    logged = ("loss", "accuracy", "auroc")
    disclosure = (
        "the total loss, counts of rows by true and predicted class, and counts by "
        "class in bands of the model's score, which are very narrow at the end. A count "
        "can be 1: it doesn't name the row, but in a table of few columns can hint at it."
    )
    loss_name = "log loss"
    has_classes = True

    @property
    def outputs(self) -> int:
        return len(self.schema.classes)

    @property
    def leaf_width(self) -> int:
        return 1 if self.has_positive_class else self.outputs

    @property
    def first_logits(self) -> Array:
        return np.log1p(self.schema.weighted_counts or np.zeros(self.outputs))

    def targets(self, label: "Column") -> Array:
        index = label.categories().lookup(self.schema.class_keys)
        return np.where(index < 0, np.nan, index)

    @staticmethod
    def link() -> Any:
        import keras

        return keras.layers.Softmax(name="fedtab_probabilities")

    @staticmethod
    def training_losses(logits: Any, y: Any) -> Any:
        import tensorflow as tf

        labels = tf.one_hot(tf.cast(y, tf.int32), logits.shape[-1])
        return -tf.reduce_sum(labels * tf.nn.log_softmax(logits), axis=1)

    def linked(self, logits: Array) -> Array:
        logits = np.asfortranarray(logits)  # NumPy is slow to reduce along a short last axis.
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def derivatives(self, y: Array, logits: Array) -> tuple[Array, Array]:
        p = self.linked(logits)
        first, second = p - (y[:, None] == np.arange(self.outputs)), p * (1 - p)
        if not self.schema.class_weights:
            return first, second
        weights = row_weights(y, self.schema.class_weights)[:, None]
        return first * weights, second * weights

    def row_losses(self, y: Array, predicted: Array) -> Array:
        of_truth = predicted[np.arange(len(y)), y.astype(np.int64)].astype(np.float64)
        return np.asarray(-np.log(np.clip(of_truth, LEAST_PROBABILITY, 1)))

    def predictions(self, predicted: Array, threshold: float | None) -> Array:
        if threshold is not None and self.outputs == 2:
            return (predicted[:, 1].astype(np.float64) >= threshold).astype(np.int64)
        return np.asarray(predicted.argmax(axis=1))

    def responses(self, predicted: Array) -> dict[str, Array]:
        first = int(self.outputs == 2)
        return dict(zip(self.schema.classes[first:], predicted.T[first:], strict=True))

    def contrasts(self, predicted: Array) -> Array:
        """Each class's log-odds."""
        p = predicted.astype(np.float64)
        others = p.sum(axis=1, keepdims=True) - p
        top = p.argmax(axis=1)  # Its odds would lose their digits in that subtraction.
        others[np.arange(len(p)), top] = np.sort(p, axis=1)[:, :-1].sum(axis=1)
        return np.asarray(np.log(np.maximum(p, 1e-38) / np.maximum(others, 1e-38)))

    def score(self, y: Array, predicted: Array, how: Scoring = EXACT) -> Scores | None:
        if not (scores := super().score(y, predicted, how)):
            return None
        classes, true = self.outputs, y.astype(np.int64)
        decided = self.predictions(predicted, how.threshold)
        questions = []
        if classes == 2:
            questions = [(true == 1, predicted[:, 1])]
        elif how.sharp or predicted.size <= _MOST_SCORES_A_ROUND:
            questions = [(true == index, predicted[:, index]) for index in range(classes)]
            questions.append((true == decided, predicted.max(axis=1)))
        # When the model reads a single column, a row's score would give its cell away.
        pool = how.min_count if len(self.schema.groups) == 1 else 1
        if pool > 1 and how.people is not None:
            pool = int(np.sort(np.bincount(how.people))[1 - pool :].sum()) + 1
        histogram = ranking.histogram(questions, not how.sharp, pool) if questions else None
        confusion = ranking.tally(true * classes + decided)
        return replace(scores, classes=classes, confusion=confusion, histogram=histogram)

    def validate_scores(self, scores: Scores) -> bool:
        classes, histogram = self.outputs, scores.histogram
        questions = 1 if classes == 2 else classes + 1
        return (
            (scores.errors, scores.classes) == (None, classes)
            and scores.confusion is not None
            and scores.confusion.fits(classes * classes, scores.rows)
            and (
                not histogram
                or histogram.fits(2 * questions * ranking.BANDS, scores.rows * questions)
            )
        )

    def metrics(self, scores: Scores, min_count: int = 0) -> dict[str, float]:
        """With two classes, F1, AUROC and AUPRC are the positive class's, and need `min_count`
        rows of each. With more, they are means over the classes for which they are defined."""
        by_class = class_metrics(scores)
        found = {"loss": scores.mean_loss, "accuracy": float(by_class["right"].sum() / scores.rows)}
        if self.outputs == 2 and by_class["rows"].min() < min_count:
            return found
        for name in ("f1", "auroc", "auprc"):
            values = by_class[name][1:] if self.outputs == 2 else by_class[name]
            if (defined := values[~np.isnan(values)]).size:
                found[name] = float(defined.mean())
        return found

    def estimates(self, scores: Scores, min_count: int = 0) -> dict[str, Estimate]:
        accuracy = class_metrics(scores)["right"].sum() / scores.rows
        found = {"accuracy": wilson(accuracy, scores.rows / scores.design_effect)}
        if self.outputs == 2 and self.outcomes(scores).min() >= max(1, min_count):
            found |= diagnostics.at_threshold(scores, scores.design_effect)
            if scores.histogram:
                found |= diagnostics.of_probabilities(scores.histogram, scores.design_effect)
        return found | super().estimates(scores)

    def outcomes(self, scores: Scores) -> Array:
        return class_metrics(scores)["rows"] if self.outputs == 2 else super().outcomes(scores)

    def baseline(self, scores: Scores, metric: str) -> float:
        given = 1 if metric == "auprc" else np.argmax(self.schema.class_counts)
        return float(class_metrics(scores)["rows"][given] / scores.rows)

    def compare(
        self, y: Array, together: Array, alone: Array, rng: Generator, people: Array | None = None
    ) -> Comparison:
        if self.headline == "auprc":
            return compare_auprc(y == 1, together[:, 1], alone[:, 1], rng, people)
        return compare_accuracy(
            together.argmax(axis=1) == y, alone.argmax(axis=1) == y, rng, people
        )


class Binary(Multiclass):
    has_positive_class = True

    @property
    def headline(self) -> str:
        negatives, positives = self.schema.class_counts
        return "auprc" if positives < RARE * (negatives + positives) else "accuracy"

    def can_compare(self, rows: Rows, min_count: int) -> bool:
        return self.headline != "auprc" or bool(rows.heads_by_class(2).min() >= min_count)
