"""Encoded rows that keep each category as a code, until a batch of them is needed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedtab.base.arrays import Array, Doubles, Floats

FARTHEST = 1e6
"""Standardised numbers are clipped here, so that no cell can overflow the network."""


@dataclass(frozen=True)
class Inputs:
    """Stands for a float32 array [rows, width]: choose rows by indexing, then `np.asarray` them.

    With 100 categories in each column, the whole array would be 100 times as large.
    """

    numbers: Floats
    """[rows, numeric width]: the start of each row. All else is 0 or 1."""
    ones: NDArray[np.int32]
    """[rows, columns with 0/1 inputs]: the place of each column's 1, or -1 if it has none."""
    width: int

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __getitem__(self, rows: slice | Array) -> "Inputs":
        return Inputs(self.numbers[rows], self.ones[rows], self.width)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        if self.numbers.shape[1] == self.width and not copy:
            return self.numbers
        x = np.zeros(self.shape, np.float32)
        x[:, : self.numbers.shape[1]] = self.numbers
        places = self.ones + np.arange(0, x.size, self.width)[:, None]
        x.ravel()[places[self.ones >= 0]] = 1
        return x


Matrix = Inputs | Floats


@dataclass(frozen=True)
class Rows:
    x: Matrix
    """Shape [n, width]."""
    y: Floats
    """Shape [n]: see `Task.targets`."""
    left_out: int = 0
    """Further rows, which have no label or one that the schema doesn't know."""
    people: Array | None = None
    """Shape [n]: a number for each row's person. None if each row is another one."""
    places: Array | None = None
    """Shape [n]: where each row is in its site's table."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def owners(self) -> Array:
        return np.arange(len(self)) if self.people is None else self.people

    def take(self, rows: Array) -> "Rows":
        people, places = (None if a is None else a[rows] for a in (self.people, self.places))
        return Rows(self.x[rows], self.y[rows], 0, people, places)

    def heads_by_class(self, classes: int) -> Array:
        """How many people have a row of each class."""
        return heads_by(self.y, self.people, classes)


def row_weights(y: Array, class_weights: tuple[float, ...]) -> Doubles:
    return np.take(class_weights, y.astype(np.int64)) if class_weights else np.ones(y.shape)


def heads(people: Array) -> int:
    return len(np.unique(people))


def heads_by(groups: Array, people: Array | None, count: int = 0) -> Array:
    """How many people have a row in each group."""
    groups = groups.astype(np.int64)
    if people is not None:
        span = int(people.max(initial=0)) + 1
        groups = np.unique(groups * span + people) // span
    return np.bincount(groups, minlength=count)


def standardised(values: Doubles, mean: float, std: float) -> Doubles:
    with np.errstate(over="ignore"):
        scaled: Doubles = ((values - mean) / std).clip(-FARTHEST, FARTHEST)
    scaled[np.isinf(values)] = np.nan
    return scaled
