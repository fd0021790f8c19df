"""What a site says about its table: all that leaves it before training."""

import math
from dataclasses import dataclass, field

import numpy as np

from fedtab.base.arrays import Blob, Doubles
from fedtab.tables import Cells, Kind


@dataclass(frozen=True)
class Numbers:
    """Statistics of at least `min-count` numbers, which merge across sites."""

    count: int
    mean: float
    sum_of_squares: float = field(metadata={"alias": "squares"})
    """Of the deviations from the mean."""
    remainder: float = 0.0
    """What rounding took from `mean`. It matters where the offset dwarfs the spread."""
    zeros: int = 0
    """0 if there are fewer than `min-count`."""
    sketch: Blob = b""
    """Sorted float64 points, each a round number that stands for at least `min-count` rows."""
    rows_per_point: float = 0.0

    @property
    def std(self) -> float:
        return math.sqrt(self.sum_of_squares / self.count)

    @property
    def points(self) -> Doubles:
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
