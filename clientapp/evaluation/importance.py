"""Permutation importance: how much the loss rises when one of the table's columns is shuffled."""

from collections.abc import Callable

import numpy as np

from fedtab.base.arrays import Array
from fedtab.data.inputs import Rows
from fedtab.data.schema import Schema
from fedtab.tasks.task import Task

_MOST_COLUMNS = 200
_FEWEST_ROWS, _MOST_ROWS = 50, 2000
_MOST_PREDICTIONS = 30_000
_MOST_PRODUCTS = 3e9  # Rows predicted, times the model's weights.
_CHEAP_PREDICTIONS, _MOST_SHUFFLES = 5000, 5
_CELLS_AT_ONCE, _MOST_CELLS = 4_000_000, 2**25


def importance(
    predict: Callable[[Array], Array],
    weight_count: int,
    task: Task,
    rows: Rows,
    predicted: Array,
    rng: np.random.Generator,
) -> dict[str, float]:
    """The rise in mean loss by original column, whose encoded columns are shuffled as one.

    The work is bounded whatever the table's size: a long one is sampled, and in a wide one only
    the columns that follow the predictions most closely are measured.
    """
    schema = task.schema
    columns = list(schema.groups)
    budget = int(min(_MOST_PREDICTIONS, _MOST_PRODUCTS / weight_count))
    wanted = np.clip(budget // min(len(columns), _MOST_COLUMNS), _FEWEST_ROWS, _MOST_ROWS)
    if len(columns) > _MOST_COLUMNS:
        some = rng.permutation(len(rows.y))[: min(_MOST_ROWS, _MOST_CELLS // schema.width)]
        columns = _likeliest(schema, np.asarray(rows.x[some]), predicted[some])
    chosen, weights = _sample(rows.y, task.has_positive_class, int(wanted), rng)
    shuffles = int(np.clip(_CHEAP_PREDICTIONS // (len(chosen) * len(columns)), 1, _MOST_SHUFFLES))
    # A row's donor is a few places on in a random order, so no row is given its own value back.
    steps = 1 + np.arange(min(shuffles, max(1, len(chosen) - 1)))
    order = rng.permutation(len(rows.y))
    givers = np.concatenate([order[(np.argsort(order)[chosen] + s) % len(order)] for s in steps])
    chosen, weights = np.tile(chosen, len(steps)), np.tile(weights, len(steps))
    x, donors, y = np.asarray(rows.x[chosen]), np.asarray(rows.x[givers]), rows.y[chosen]
    before = task.row_losses(y, predicted[chosen])

    rises: dict[str, float] = {}
    at_once = max(1, _CELLS_AT_ONCE // (len(x) * max(x.shape[1], predicted.shape[1])))
    for first in range(0, len(columns), at_once):
        batch = columns[first : first + at_once]
        copies = np.repeat(x[None], len(batch), axis=0)
        for copy, column in zip(copies, batch, strict=True):
            encoded = list(schema.groups[column])
            copy[:, encoded] = donors[:, encoded]
        after = task.row_losses(np.tile(y, len(batch)), predict(copies.reshape(-1, x.shape[1])))
        rise = np.average(after.reshape(len(batch), -1) - before, axis=1, weights=weights)
        rises.update(zip(batch, rise.tolist(), strict=True))
    return rises


def _sample(y: Array, binary: bool, wanted: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Row numbers, and how many rows each stands for. Rare positives are kept first."""
    strata = [np.flatnonzero(y == 1), np.flatnonzero(y != 1)] if binary else [np.arange(len(y))]
    chosen, weights = [], []
    for left, stratum in zip((len(strata), 1), sorted(strata, key=len), strict=False):
        taken = rng.permutation(stratum)[: wanted // left]
        wanted -= len(taken)
        chosen.append(taken)
        weights.append(np.full(len(taken), len(stratum) / max(1, len(taken))))
    return np.concatenate(chosen), np.concatenate(weights)


def _likeliest(schema: Schema, x: Array, predicted: Array) -> list[str]:
    """The columns with the strongest correlation to any of the model's outputs."""

    def standardised(values: Array) -> Array:
        return np.asarray((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6))

    strength = np.abs(standardised(x).T @ standardised(predicted)).max(axis=1)
    ranked = sorted(schema.groups, key=lambda name: -strength[list(schema.groups[name])].max())
    return ranked[:_MOST_COLUMNS]
