"""Encoded rows that keep each category as a code, until a batch of them is needed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Inputs:
    """Stands for a float32 array [rows, width]: choose rows by indexing, then `np.asarray` them.

    With 100 categories in each column, the whole array would be 100 times as large.
    """

    numbers: NDArray[np.float32]
    """[rows, numeric width]: the start of each row. All else is 0 or 1."""
    ones: NDArray[np.int32]
    """[rows, columns with 0/1 inputs]: the place of each column's 1, or -1 if it has none."""
    width: int

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Inputs":
        return Inputs(self.numbers[rows], self.ones[rows], self.width)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float32]:
        if self.numbers.shape[1] == self.width and not copy:
            return self.numbers
        x = np.zeros(self.shape, np.float32)
        x[:, : self.numbers.shape[1]] = self.numbers
        places = self.ones + np.arange(0, x.size, self.width)[:, None]
        x.ravel()[places[self.ones >= 0]] = 1
        return x


Matrix = Inputs | NDArray[np.float32]
