"""What a site says about its table: all that leaves it before training."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["number", "date", "text", "empty"]


@dataclass(frozen=True)
class Cells:
    """How many of a column's cells hold what. Missing cells are in none of the counts."""

    numbers: int = 0
    dates: int = 0
    words: int = 0
    """Cells that are neither numbers nor dates."""
    infinite: int = 0
    first_odd_line: int = 0
    """Where the first cell is that isn't of the column's commonest parsed kind; 0 for nowhere."""

    @property
    def filled(self) -> int:
        return self.numbers + self.dates + self.words

    @property
    def odd(self) -> int:
        return self.filled - max(self.numbers, self.dates)

    @property
    def kind(self) -> Kind:
        """One odd cell, or up to 5%, doesn't make a column of numbers or dates text."""
        if not self.filled:
            return "empty"
        if self.odd > max(1, self.filled // 20) or 2 * self.odd >= self.filled:
            return "text"
        return "number" if self.numbers > self.dates else "date"


@dataclass(frozen=True)
class Numbers:
    """Statistics of at least `min-count` numbers, which merge across sites."""

    count: int
    mean: float
    squares: float
    """The sum of squared deviations from the mean."""
    remainder: float = 0.0
    """What rounding took from `mean`. It matters where the offset dwarfs the spread."""
    zeros: int = 0
    """0 if there are fewer than `min-count`."""
    sketch: bytes = b""
    """Sorted float64 points, each a round number that stands for at least `min-count` rows."""
    rows_per_point: float = 0.0

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.count)

    @property
    def points(self) -> NDArray[np.float64]:
        return np.frombuffer(self.sketch, "<f8")


@dataclass(frozen=True)
class ColumnProfile:
    """`cells` covers the whole file, and all else the training rows."""

    name: str
    cells: Cells = field(default_factory=Cells)
    missing: int = 0
    """For numbers and dates, this includes infinite and odd cells."""
    distinct: int = 0
    whole: bool = False
    """Whether all its numbers are whole."""
    parts: dict[str, Numbers] = field(default_factory=dict)
    """Under "value" for numbers; under "days", "month", "weekday" and "hour" for dates."""
    counts: dict[str, int] = field(default_factory=dict)
    """Rows by value, for the values that at least `min-count` rows share."""
    reveals_label: bool = False
    is_copy: bool = False
    """Whether it repeats an earlier column, in name and cells."""

    @property
    def kind(self) -> Kind:
        return self.cells.kind

    @property
    def numbers(self) -> Numbers | None:
        return self.parts.get("value")


@dataclass(frozen=True)
class Profile:
    train_rows: int
    """Rows that may be trained on, before validation rows are carved out of them."""
    label: ColumnProfile
    columns: tuple[ColumnProfile, ...]
    """In the file's order, without the label, Split and the ignored ones."""
    header: tuple[str, ...] = ()
    """The same, by name, with the ignored ones."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How the site writes each key of `label.counts`."""
    validation_rows: int = 0
    """Only those that the file marks as such."""
    test_rows: int = 0
    left_out: dict[str, int] = field(default_factory=dict)
    """Rows of the file that are not used, by reason."""
    warnings: tuple[str, ...] = ()
    """What had to be guessed to read the file."""
    remarks: tuple[str, ...] = ()
    """On the file's form, such as a title above the header."""
    min_count: int = 5

    @property
    def rows(self) -> int:
        """All that the file holds."""
        used = self.train_rows + self.validation_rows + self.test_rows
        return used + sum(self.left_out.values())

    @property
    def label_counts(self) -> dict[str, int]:
        """Training rows by `Schema.class_keys`, for the labels that the site may name."""
        return self.label.counts

    @property
    def unnamed_labels(self) -> int:
        """Training rows with any other label. They are used only if another site names it."""
        return self.train_rows - sum(self.label.counts.values())
