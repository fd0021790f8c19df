"""Keep the probabilities of a rare class true to its rate.

Local steps at sites with few positives, or none, leave the averaged model's probabilities too low
by a common factor. The ranking is right, so moving the positive class's bias puts that right.
"""

from dataclasses import replace

import numpy as np

from fedtab.base.arrays import Array
from fedtab.protocol.rounds import Chosen
from fedtab.scoring.classes import RARE
from fedtab.scoring.ranking import sweep
from fedtab.scoring.scores import Scores

_SHIFTS = np.linspace(-3, 3, 601)
_STANDARD_ERRORS = 1.5
"""A smaller gap between the positives expected and found is put down to chance."""


def calibrated(chosen: Chosen, validation: Scores, bias: int) -> Chosen:
    """Shift `weights[bias]` until the model expects as many positives as validation has."""
    if validation.classes != 2 or validation.histogram is None:
        return chosen
    probability, yes, no = sweep(validation.histogram, 0)
    rows, found = yes + no, yes.sum()
    gap = abs(probability @ rows - found)
    if not 0 < found < RARE * validation.rows or gap < _STANDARD_ERRORS * found**0.5:
        return chosen
    expected = _shifted(probability, _SHIFTS[:, None]) @ rows
    shift = _SHIFTS[np.abs(expected - found).argmin()]
    weights, threshold = chosen.weights.copy(), chosen.threshold
    weights[bias] += shift
    if threshold is not None:  # It moves too, so that the same rows are called positive.
        threshold = float(_shifted(threshold, shift))
    return replace(chosen, weights=weights, threshold=threshold)


def _shifted(probability: Array | float, log_odds: Array) -> Array:
    raised = probability * np.exp(log_odds)
    return np.asarray(raised / (raised + 1 - probability))
