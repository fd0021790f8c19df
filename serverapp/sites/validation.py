"""Checks on a site's update, before anything is computed from it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedtab.protocol.rounds import Instruction, Prototypes, Update

_VERSION = "Check that the site runs the same version of the app."


def fault(update: Update, instruction: Instruction, most_rows: int) -> str | None:
    """Why the update must be left out, or None if it is sound.

    `most_rows` is the number of training rows in the site's profile.
    """
    if not instruction.train:
        return None
    if not 0 < update.rows <= most_rows:
        return f"its row count, {update.rows:,}, is impossible: it has 1 to {most_rows:,} rows."
    arrays = {
        "weights": (update.weights, instruction.weights),
        "Adam moments": (update.moments, instruction.moments),
        "mean gradients": (update.gradient, instruction.correction),
    }
    for name, (given, sent) in arrays.items():
        if problem := _array_fault(name, given, None if sent is None else sent.shape):
            return problem
    if not math.isfinite(update.train_loss):
        return _diverged("losses")
    if update.moments is not None and (update.moments < 0).any():
        return f"its Adam moments are negative. {_VERSION}"
    return _prototype_fault(update.prototypes, instruction.prototypes, update.rows)


def _array_fault(
    name: str, array: NDArray[Any] | None, shape: tuple[int, ...] | None
) -> str | None:
    if array is None or shape is None:
        if array is None and shape is None:
            return None
        return f"its {name} {'are missing' if array is None else 'were not asked for'}. {_VERSION}"
    if array.shape != shape or array.dtype != np.float32:
        found = f"{array.dtype} {list(array.shape)}"
        return f"its {name} have the wrong shape: {found}, not float32 {list(shape)}. {_VERSION}"
    return None if np.isfinite(array).all() else _diverged(name)


def _prototype_fault(given: Prototypes | None, sent: Prototypes | None, rows: int) -> str | None:
    if given is None or sent is None:
        means, shape = given.means if given else None, sent.means.shape if sent else None
        return _array_fault("prototypes", means, shape)
    classes, width = sent.means.shape
    if not width and given.means.ndim == 2:  # The coordinator learns the width in the first round.
        width = max(1, given.means.shape[1])
    counts = given.counts
    if counts.shape != (classes,) or counts.dtype != np.int64:
        return f"its class counts have the wrong shape. {_VERSION}"
    if counts.min() < 0 or sum(counts.tolist()) > rows:
        return f"its class counts are impossible for {rows:,} rows."
    return _array_fault("prototypes", given.means, (classes, width))


def _diverged(name: str) -> str:
    return f"its {name} hold NaN or infinity: training diverged there. Set a lower learning-rate."
