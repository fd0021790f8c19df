"""What a site says about its table before training, and how the coordinator merges the numbers."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fedtab.base.arrays import Blob, Doubles
from fedtab.data.schema import Feature
from fedtab.tables import Cells, Kind, key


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

    @staticmethod
    def of_share(count: int, rows: int) -> "Numbers":
        """Of a 0/1 variable."""
        return Numbers(rows, count / rows, count * (1 - count / rows))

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
    is_identifier: bool = False
    """If so, only its name and `cells` are told."""
    declared: Literal["number", "date"] | None = None
    far_off: dict[str, int] = field(default_factory=dict)
    """Like `counts`, for numbers that stand apart from the rest, as -999 does."""
    is_padded: bool = False
    """Whether some of its numbers have leading zeros."""
    unit: str = ""
    date_order: str = ""
    marker: str = ""
    """The one of the reader's own markers, such as NA, that was most often taken as missing."""
    warning: str = ""

    @property
    def kind(self) -> Kind:
        return self.declared if self.declared and self.cells.filled else self.cells.kind

    @property
    def numbers(self) -> Numbers | None:
        return self.parts.get("value")


@dataclass(frozen=True)
class Recall:
    """How a site's rows stand to those of the runs that this one goes on from."""

    seen: int
    new: int
    lost: int
    """Rows that an earlier model has seen, and that are gone or changed."""
    same_test: bool
    """Whether the test rows are just those of the last run."""
    forgotten: tuple[str, ...]
    """The runs of which the site has no record."""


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
    min_batch: int = 1
    person: str | None = None
    """The column that tells people apart, unless there is none or the site withholds it."""
    train_people: int = 0
    """0 if each row is another person. Otherwise `min_count` counts people."""
    test_people: int = 0
    people_across_splits: int = 0
    style: str = ""
    """See `Table.style`."""
    outcomes: dict[str, int] = field(default_factory=dict)
    """For survival: training rows with an event ("1") and without ("0"), if they are enough."""
    split: Literal["", "seed", "column", "time"] = ""
    """How the test rows were chosen."""
    recall: Recall | None = None

    @property
    def used_rows(self) -> int:
        return self.train_rows + self.validation_rows + self.test_rows

    @property
    def rows(self) -> int:
        """All that the file holds."""
        return self.used_rows + sum(self.left_out.values())

    @property
    def unnamed_labels(self) -> int:
        """Training rows with any other label. They are used only if another site names it."""
        return self.train_rows - sum(self.label.counts.values())


@dataclass(frozen=True)
class Habits:
    """How the sites wrote their cells, as far as they agree. New rows are read in the same way."""

    styles: tuple[str, ...] = ()
    date_orders: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    """Both by the `key` of a column's name."""

    @staticmethod
    def of(profiles: Collection[Profile]) -> "Habits":
        def agreed(attribute: str) -> dict[str, str]:
            seen: dict[str, dict[str, str]] = {}
            for column in (c for profile in profiles for c in (profile.label, *profile.columns)):
                if value := getattr(column, attribute):
                    seen.setdefault(key(column.name), {}).setdefault(key(value), value)
            return {
                name: next(iter(some.values())) for name, some in seen.items() if len(some) == 1
            }

        styles = {profile.style for profile in profiles if profile.style}
        return Habits(tuple(sorted(styles)), agreed("date_order"), agreed("unit"))


MOST_EDGES = 64
_MOST_POINTS = 256


def describe_numbers(
    ordered: Doubles, least: int, by_person: Doubles | None = None
) -> Numbers | None:
    """Summarise sorted, finite numbers, unless they are of fewer than `least` people.

    Where people have several rows, `by_person` has one of each person's numbers, sorted.
    """
    count, each = len(ordered), ordered if by_person is None else by_person
    if len(each) < least:
        return None
    # Two passes, so that a large offset costs no precision and a constant has no spread at all.
    mean = float(ordered[0] if ordered[0] == ordered[-1] else ordered.mean())
    deviations = ordered - mean
    remainder = float(deviations.mean())
    total = max(0.0, float(np.square(deviations).sum()) - count * remainder**2)
    zeros = count - int(np.count_nonzero(ordered)) if (each == 0).sum() >= least else 0
    points, per_point = _sketch(each, least)
    sketch = points.astype("<f8").tobytes()
    return Numbers(count, mean, total, remainder, zeros, sketch, per_point * (count / len(each)))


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


def variables(
    feature: Feature, columns: dict[str, ColumnProfile], profiles: dict[str, Profile]
) -> dict[str | None, dict[str, Numbers]]:
    """By site: a column's numbers under None, or else each category as a 0/1 variable."""
    if feature.kind != "category":
        part = feature.parts[0]
        return {None: {site: c.parts[part] for site, c in columns.items() if part in c.parts}}
    # A count that a site withheld is under its min-count, so nearly 0.
    return {
        category: {
            site: Numbers.of_share(column.counts.get(category, 0), profiles[site].train_rows)
            for site, column in columns.items()
            if column.counts
        }
        for category in feature.categories
    }


def sketched(parts: Sequence[Numbers]) -> tuple[Doubles, Doubles]:
    """The points of all the sites' sketches, and the rows that each stands for."""
    rows = (np.full(len(part.points), part.rows_per_point) for part in parts)
    return np.concatenate([[], *(part.points for part in parts)]), np.concatenate([[], *rows])


def quantile_edges(parts: Sequence[Numbers], mean: float, std: float) -> Doubles:
    """Merge the sites' sketches into quantiles, standardised and distinct as float32."""
    points, rows = sketched(parts)
    points = (points - mean) / std
    near = np.abs(points) < 1e6
    values, places = np.unique(points[near].astype(np.float32), return_inverse=True)
    if len(values) > MOST_EDGES:
        weights = np.bincount(places, rows[near])
        # A common value gets one edge, as it can't use more.
        reached = np.cumsum(np.minimum(weights, weights.sum() / (MOST_EDGES - 1)))
        chosen = np.searchsorted(reached, np.linspace(0, reached[-1], MOST_EDGES))
        values = values[np.unique(chosen)]
    return values.astype(np.float64)
