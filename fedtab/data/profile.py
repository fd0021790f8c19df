"""What a site says about its table before training, and how the coordinator merges the numbers."""

import math
from collections.abc import Sequence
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
    """Its `counts` go by `Schema.class_keys`."""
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
    def unnamed_labels(self) -> int:
        """Training rows with any other label. They are used only if another site names it."""
        return self.train_rows - sum(self.label.counts.values())


MOST_EDGES = 64
_MOST_POINTS = 256


def describe_numbers(ordered: Doubles, least: int) -> Numbers | None:
    """Summarise sorted, finite numbers, unless there are fewer than `least`."""
    count = len(ordered)
    if count < least:
        return None
    # Two passes, so that a large offset costs no precision and a constant has no spread at all.
    mean = float(ordered[0] if ordered[0] == ordered[-1] else ordered.mean())
    deviations = ordered - mean
    remainder = float(deviations.mean())
    total = max(0.0, float(np.square(deviations).sum()) - count * remainder**2)
    zeros = count - int(np.count_nonzero(ordered))
    points, rows_per_point = _sketch(ordered, least)
    sketch = points.astype("<f8").tobytes()
    return Numbers(
        count, mean, total, remainder, zeros if zeros >= least else 0, sketch, rows_per_point
    )


def _sketch(ordered: Doubles, least: int) -> tuple[Doubles, float]:
    """Stand in for the distribution with a few points, none of which gives a cell away.

    Each point stands for `least` neighbouring rows, and is rounded as coarsely as they are
    spread, so it is exact only for a value that they all share. The lowest and the highest rows
    give a point only then. A value that fills much of the column, such as 0, is thinned first,
    which leaves the points for the other values.
    """
    cap = max(2 * least, len(ordered) // 128)
    if len(ordered) > cap:
        ordered = np.concatenate([ordered[:cap], ordered[cap:][ordered[cap:] != ordered[:-cap]]])
    count = min(_MOST_POINTS, len(ordered) // least)
    starts = np.arange(count) * (len(ordered) - least) // max(1, count - 1)
    low, high = ordered[starts], ordered[starts + least - 1]
    step = np.ldexp(1.0, np.frexp(high - low)[1] - 1)
    points = np.where(low == high, low, np.ceil(low / step) * step) + 0.0
    inner = (starts > 0) & (starts < starts[-1])
    return points[inner | ((low == high) & (least > 1))], len(ordered) / count


def pool(parts: Sequence[Numbers]) -> Numbers:
    """The count, mean and spread of all the sites' numbers together (Chan, Golub and LeVeque)."""
    count = sum(part.count for part in parts)
    origin = parts[0].mean
    offsets = [(part.count, part.mean - origin + part.remainder) for part in parts]
    shift = math.fsum(rows * offset for rows, offset in offsets) / count
    between = math.fsum(rows * (offset - shift) ** 2 for rows, offset in offsets)
    total = math.fsum(part.sum_of_squares for part in parts) + between
    return Numbers(count, origin + shift, total, zeros=sum(part.zeros for part in parts))


def quantile_edges(parts: Sequence[Numbers], mean: float, std: float) -> Doubles:
    """Merge the sites' sketches into quantiles, standardised and distinct as float32."""
    points = (np.concatenate([part.points for part in parts]) - mean) / std
    rows = np.concatenate([np.full(len(part.points), part.rows_per_point) for part in parts])
    near = np.abs(points) < 1e6
    values, places = np.unique(points[near].astype(np.float32), return_inverse=True)
    if len(values) > MOST_EDGES:
        weights = np.bincount(places, rows[near])
        # A common value gets one edge, as it can't use more.
        reached = np.cumsum(np.minimum(weights, weights.sum() / (MOST_EDGES - 1)))
        chosen = np.searchsorted(reached, np.linspace(0, reached[-1], MOST_EDGES))
        values = values[np.unique(chosen)]
    return values.astype(np.float64)
