"""The only places at which a tree may split, and rows as the bins between them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy  # Which loads `scipy.sparse` only on its first use.

from fedtab.base.arrays import Array, Doubles, Floats
from fedtab.data.inputs import Inputs, Matrix
from fedtab.data.schema import Schema

MOST_EDGES = 255
_MOST_PARTS = 8
_TAIL = 2.0 ** np.arange(-3, 9)
"""Edges beyond the outermost quantiles, as multiples of the last gap. Rare classes live there."""
_FLAG_EDGE = 0.5


@lru_cache(maxsize=2)
def edges_of(schema: Schema) -> tuple[Floats, ...]:
    """For each standardised number. A stored tree names its edges by their place here, so what
    this returns for a schema must never change."""
    return tuple(map(_refined, schema.quantiles))


def thresholds(schema: Schema, inputs: Array, edges: Array) -> Floats:
    """The values that the numbered edges of these inputs stand for."""
    table = np.full((schema.numeric_width + 1, MOST_EDGES + 1), np.finfo(np.float32).max)
    for row, own in zip(table, (*edges_of(schema), np.array([_FLAG_EDGE])), strict=True):
        row[: len(own)] = own
    return np.asarray(table[np.minimum(inputs, schema.numeric_width), edges])


@dataclass(frozen=True)
class Binned:
    """Rows by input. A cell's bin is the number of its input's edges that lie below it."""

    numbers: Array
    """uint8 [numeric width, rows]"""
    flags: Any
    """Sparse uint8 [0/1 inputs, rows]"""

    @staticmethod
    def of(x: Matrix, schema: Schema) -> "Binned":
        count = schema.numeric_width
        places: Array
        if isinstance(x, Inputs):
            values, (rows, columns) = x.numbers, np.nonzero(x.ones >= 0)
            places = x.ones[rows, columns] - count
        else:
            values, (rows, places) = x, np.nonzero(x[:, count:] > _FLAG_EDGE)
        numbers = np.empty((count, len(x)), np.uint8)
        for index, edges in enumerate(edges_of(schema)):
            numbers[index] = np.searchsorted(edges, values[:, index])
        ones = np.ones(len(rows), np.uint8), (places, rows)
        return Binned(numbers, scipy.sparse.csr_array(ones, (schema.width - count, len(x))))

    def __len__(self) -> int:
        return int(self.numbers.shape[1])

    @property
    def width(self) -> int:
        return len(self.numbers) + int(self.flags.shape[0])

    def take(self, rows: Array) -> "Binned":
        return Binned(self.numbers.take(rows, axis=1), self.flags[:, rows])

    def at(self, inputs: Array) -> Array:
        """uint8 [inputs, rows], for inputs in increasing order."""
        count = len(self.numbers)
        flags = self.flags[inputs[inputs >= count] - count].toarray()
        return np.concatenate([self.numbers[inputs[inputs < count]], flags])

    def explained(self, values: Array) -> Doubles:
        """By input: the sum of squares of `values` [rows, n] that a straight line explains."""
        values = (values - values.mean(axis=0)).astype(np.float32)
        numbers, ones = self.numbers.astype(np.float32), self.flags.sum(axis=1, dtype=np.float64)
        spreads = np.concatenate([numbers.var(axis=1) * len(self), ones * (1 - ones / len(self))])
        products = np.concatenate([np.einsum("ir,rn->in", numbers, values), self.flags @ values])
        return np.asarray((products.astype(np.float64) ** 2).sum(axis=1) / (spreads + 0.001))


def _refined(quantiles: Doubles) -> Floats:
    """Each gap in equal parts, and steps that double beyond both ends."""
    if len(quantiles) < 2:  # A nearly constant column may still have a few cells that matter.
        quantiles = (quantiles[0] if len(quantiles) else 0.0) + np.array([-0.05, 0.05])
    gaps = np.diff(quantiles)
    parts = min(_MOST_PARTS, (MOST_EDGES - 2 * len(_TAIL)) // len(gaps))
    inner = quantiles[:-1, None] + gaps[:, None] * (np.arange(parts) + 0.5) / parts
    every = quantiles[0] - gaps[0] * _TAIL, inner.ravel(), quantiles[-1] + gaps[-1] * _TAIL
    return np.unique(np.concatenate(every).astype(np.float32))
