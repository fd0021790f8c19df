"""Of two classes: the probability from which to answer "positive"."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedtab.base.arrays import Array
from fedtab.scoring import ranking
from fedtab.scoring.classes import RARE
from fedtab.scoring.scores import Scores

_LEAST_POSITIVES = 5


@dataclass(frozen=True)
class ThresholdRule:
    """What the user asked for: the threshold itself, or a metric's value on validation rows."""

    kind: Literal["auto", "fixed", "sensitivity", "precision"] = "auto"
    value: float = 0.5

    @property
    def fixed(self) -> float | None:
        return self.value if self.kind == "fixed" else None

    def applied(self, scores: Scores) -> tuple[float | None, bool]:
        """The threshold, and whether it reaches the target."""
        if self.kind in ("auto", "fixed"):
            return self.fixed or best_threshold(scores), True
        if scores.histogram is None:
            return 0.5, False
        probability, yes, no = ranking.sweep(scores.histogram, 0)
        if yes.sum() < _LEAST_POSITIVES:
            return 0.5, False
        found, named = np.cumsum(yes), np.cumsum(yes + no)
        if self.kind == "sensitivity":
            return _below(probability, int(np.argmax(found / found[-1] >= self.value))), True
        precision = np.where((yes > 0) & (found >= _LEAST_POSITIVES), found / named, 0)
        enough = np.flatnonzero(precision >= min(self.value, precision.max()))
        return _below(probability, enough[-1]), bool(precision.max() >= self.value)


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
    if not _LEAST_POSITIVES <= yes.sum() < RARE * scores.rows or len(yes) < 2:
        return 0.5
    f1 = 2 * np.cumsum(yes) / (np.cumsum(yes + no) + yes.sum())
    best = int(f1[:-1].argmax())
    return float(probability[best : best + 2].mean())


def at_threshold(scores: Scores, threshold: float | None) -> Scores:
    """With the confusion matrix that the threshold gives."""
    if threshold in (None, 0.5) or scores.histogram is None:
        return scores
    probability, yes, no = ranking.sweep(scores.histogram, 0)
    decided = (probability >= threshold).astype(np.int64)
    keys, counts = np.concatenate([decided, 2 + decided]), np.concatenate([no, yes])
    return replace(scores, confusion=ranking.tally(keys[counts > 0], counts[counts > 0]))


def _below(probability: Array, band: int) -> float:
    """Halfway in log-odds to the next lower band, so that all of this one lies above."""
    pair = np.append(probability, probability[-1] / 2)[band : band + 2].clip(1e-30, 1 - 1e-7)
    odds = np.sqrt(np.prod(pair / (1 - pair)))
    return float(odds / (1 + odds))
