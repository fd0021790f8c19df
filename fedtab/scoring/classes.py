"""What follows from the scores of a classifier."""

import numpy as np

from fedtab.base.arrays import Array
from fedtab.scoring import ranking
from fedtab.scoring.scores import Scores

RARE = 0.15
"""Below this share of positives, accuracy and a threshold of one half say little."""
_SHIFTS = np.linspace(-3, 3, 601)
_STANDARD_ERRORS = 1.5
"""A smaller gap between the positives expected and found is put down to chance."""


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


def calibration_shift(validation: Scores, shortfall: float = 0.0) -> float:
    """The change in log-odds after which the model expects as many rare positives as there are.

    Local steps at sites with few positives, or none, leave the averaged model's probabilities too
    low by a common factor. The ranking is right, so moving the positive class's bias mends that.
    Trees have the rate of all training rows, which is surer than that of a few positives here. So
    the `shortfall` to their number is made up, unless the positives found are too far from it.
    """
    if validation.classes != 2 or validation.histogram is None:
        return 0.0
    probability, yes, no = ranking.sweep(validation.histogram, 0)
    rows, found = yes + no, yes.sum()
    wanted = probability @ rows + shortfall
    is_plausible = abs(wanted - found) < _STANDARD_ERRORS * found**0.5
    if not 0 < found < RARE * validation.rows or (is_plausible and not shortfall):
        return 0.0
    expected = shifted(probability, _SHIFTS[:, None]) @ rows
    return float(_SHIFTS[np.abs(expected - (wanted if is_plausible else found)).argmin()])


def shifted(probability: Array | float, log_odds: Array | float) -> Array:
    raised = probability * np.exp(log_odds)
    return np.asarray(raised / (raised + 1 - probability))
