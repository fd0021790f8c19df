"""The "auto" network: the sum of three paths, so that a table uses as much as its rows support.

- A linear path: logistic or ridge regression.
- A curve for each numeric column, in linear pieces between the federation's quantiles.
- Hidden layers, for what takes several columns to see. Besides each number they get its rank,
  which heavy tails don't disturb, and an embedding of its pieces (Gorishniy et al., 2022).

Each path starts at zero and has an L2 penalty of its own, which goes by its layers' names.
"""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from fedtab.networks.blueprint import Blueprint
from fedtab.networks.noise import Dropout, Jitter

_TAME_LIMIT = 3.0
_REGRESSION_LIMIT = 30.0
_RANK_RANGE = 12**0.5
"""The range of a uniform variable whose standard deviation is 1."""
_CURVE_GAIN = 2.0
"""Speeds the curves up, so that they settle before the hidden layers start to overfit."""
_EMBEDDING_WIDTH, _EMBEDDING_BUDGET = 4, 256


def build_auto(blueprint: Blueprint) -> keras.Model:
    rows = keras.Input((blueprint.width,), name="rows")
    count, outputs = len(blueprint.edges), blueprint.outputs
    flags = [rows[:, count:]] if count < blueprint.width else []
    linear_inputs, hidden_inputs, paths = flags, flags, []
    if count:
        numbers = rows[:, :count]
        smooth = tamed = numbers * ops.rsqrt(1 + ops.square(numbers / _TAME_LIMIT))
        # A probability levels off for extreme values, but a quantity may well follow them.
        limits = -_REGRESSION_LIMIT, _REGRESSION_LIMIT
        levels_off = blueprint.task.has_classes or blueprint.task.has_event
        straight = tamed if levels_off else ops.clip(numbers, *limits)
        linear_inputs = [straight, *flags]
        if any(blueprint.edges):
            pieces, ranks = _pieces(numbers, blueprint.edges)
            paths.append(_path(layers.Flatten()(pieces), outputs, "pieces_curves") * _CURVE_GAIN)
            smooth = _joined([tamed, ranks])
            hidden_inputs = [_embedded(pieces), *flags]
        smooth = _optional(Jitter, blueprint.noise)(smooth)
        hidden_inputs = [smooth, *hidden_inputs]

    linear = layers.Dense(outputs, kernel_initializer="zeros", name="linear")
    paths.append(linear(_joined(linear_inputs)))
    if blueprint.class_counts:  # A rare class starts out rare.
        odds = np.log1p(blueprint.class_counts)
        linear.bias.assign(odds - odds.mean())

    hidden = _joined(hidden_inputs)
    for index, units in enumerate(blueprint.hidden_layers):
        hidden = layers.Dense(units, activation="relu", name=f"hidden_{index}")(hidden)
        hidden = _optional(Dropout, blueprint.dropout)(hidden)
    paths.append(_path(hidden, outputs, "hidden_head"))
    return keras.Model(rows, layers.Add()(paths))


def kernel_rows(blueprint: Blueprint, inputs: Sequence[Hashable]) -> dict[str, list[Hashable]]:
    """Names for the rows of each kernel that sees the inputs, given the inputs' names."""
    numbers, flags = inputs[: len(blueprint.edges)], inputs[len(blueprint.edges) :]
    curved = [name for name, edges in zip(numbers, blueprint.edges, strict=True) if edges]
    bins = range(max(map(len, blueprint.edges), default=0) - 1)
    embedded = product(curved, range(_embedding_width(len(curved))))
    return {
        "linear/kernel": [*inputs],
        "pieces_curves/kernel": [*product(curved, bins)],
        "hidden_0/kernel": [*numbers, *product(curved, ["rank"]), *embedded, *flags],
    }


def _embedding_width(columns: int) -> int:
    return max(1, min(_EMBEDDING_WIDTH, _EMBEDDING_BUDGET // max(1, columns)))


def _pieces(numbers: Any, edges: tuple[tuple[float, ...], ...]) -> tuple[Any, Any]:
    """How far each number is through each of its bins [rows, columns, bins], and its rank.

    Both are zero at the column's median. Bins that only pad a column are always zero.
    """
    columns = [index for index, own in enumerate(edges) if own]
    shape = (4, len(columns), max(map(len, edges)) - 1)
    starts, slopes, centres, shares = np.zeros(shape, np.float32)
    for row, column in enumerate(columns):
        bins = len(edges[column]) - 1
        starts[row, :bins] = edges[column][:-1]
        slopes[row, :bins] = 1 / np.maximum(np.diff(edges[column]), 1e-30)
        centres[row, : _median_edge(edges[column])] = 1
        shares[row, :bins] = _RANK_RANGE / bins
    if len(columns) < len(edges):
        numbers = ops.take(numbers, np.array(columns, np.int32), axis=1)
    pieces = ops.clip((ops.expand_dims(numbers, -1) - starts) * slopes, 0.0, 1.0) - centres
    return pieces, ops.sum(pieces * shares, axis=-1)


def _median_edge(edges: tuple[float, ...]) -> int:
    """Estimate which edge is the median. Centred there, the pieces are far quicker to fit.

    Bins hold about equal shares, except for a heap at the lowest value, such as many zeros. The
    heap is as large as it has to be to bring the mean, which is standardised, down to zero.
    """
    lowest, spread_mean = edges[0], float(np.mean(edges[:-1]))
    heap = spread_mean / (spread_mean - lowest) if lowest < 0 < spread_mean else 0.0
    return int(max(0.0, 0.5 - heap) / (1 - heap) * (len(edges) - 1))


def _embedded(pieces: Any) -> Any:
    _, columns, bins = pieces.shape
    embedding = layers.EinsumDense(
        "rcb,cbe->rce",
        (columns, _embedding_width(columns)),
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.3 / bins**0.5),
        name="pieces_embedding",
    )
    return layers.Flatten()(embedding(pieces))


def _optional(layer: type[Dropout | Jitter], amount: float) -> Any:
    """Keras orders weights by depth, so the exported model needs a layer in the same place."""
    return layer(amount) if amount else layers.Identity()


def _path(inputs: Any, outputs: int, name: str) -> Any:
    return layers.Dense(outputs, use_bias=False, kernel_initializer="zeros", name=name)(inputs)


def _joined(parts: list[Any]) -> Any:
    return layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
