"""Which of a site's rows are for training, for validation and for the test."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from clientapp.data.people import no_column
from fedtab.base.arrays import Floats
from fedtab.data.follow_up import event_codes, signed_times
from fedtab.data.profile import Recall
from fedtab.data.study import is_date, limit
from fedtab.errors import FedtabError, quote
from fedtab.protocol.messages import TableConfig
from fedtab.tables import key
from fedtab.tables.numerals import BLANKS, among
from fedtab.tables.table import Column, Indices, Mask, Table

SHARE = 0.1
"""Of the rows, for the test; then of the rest, for validation."""
SMALL_SITE_SHARE, ENOUGH_ROWS = 0.15, 100
"""A small site sets more of its rows aside, up to this many."""
_TEST_SHARE_OF_PEOPLE = 0.3
"""In place of `SMALL_SITE_SHARE`: a score is only as sure as its people are many."""
MOST_TEST_ROWS = 50_000
MOST_VALIDATION_ROWS = 20_000
_MOST_SHARE = 0.4
"""Of a site's people, to set aside enough of them for a score to leave."""
TRAIN, VALIDATION, TEST = range(3)
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


@dataclass(frozen=True)
class Partition:
    label: Column
    split: Column | None
    train: Indices
    validation: Indices
    """Only the rows that the file marks as such, or that `init-from` sets aside."""
    test: Indices
    left_out: dict[str, int]
    people: Indices | None = None
    """For each of the table's rows."""
    people_across_splits: int = 0
    event: Column | None = None
    signed_times: Column | None = None
    """These two are only for survival."""
    set_aside: tuple[str, ...] = ()
    """Other columns that are no features, since they split the rows."""
    recall: Recall | None = None


def label_of(table: Table, config: TableConfig) -> Column:
    label = table.only(config.label)
    if label is None:
        advice = (
            """Name the column to predict with -c 'label="NAME"'. If the header is missing or """
            "isn't found, add one, or declare its line in a mapping, as `header-row = 3`."
        )
        raise FedtabError(no_column(config.label, "to predict", table, advice))
    if not len(table):
        raise FedtabError("the table has a header, but no rows. Export it again.")
    return label


def partition(
    table: Table, config: TableConfig, people: Indices | None, least: int, outside: bool = False
) -> Partition:
    """Split by time or follow the Split column, or else set test rows aside by seed. All rows of
    an `outside` site are for the test."""
    label = label_of(table, config)
    categories = label.certain().categories()
    if (itself := categories.lookup((key(label.name),)) == 0).any():
        raise FedtabError(
            f"line {table.lines[itself.argmax()]} has the label's name as its label. If the table "
            "has no header, add one. If it is several tables in one file, give them one header."
        )
    strata = categories.codes
    labelled = strata >= 0
    if label.distinct and label.cells(table.lines).kind == "number":
        values = config.study.column(label.name).categories
        blanks = among(label.distinct.texts, tuple(set(BLANKS) - set(values)))
        labelled &= ~np.asarray(pc.fill_null(blanks, False))[label.codes]
    if not labelled.any():
        raise FedtabError(f"the label {quote(config.label)} is empty in every row. Fill it in.")
    left_out = {**table.left_out, "no label": int((~labelled).sum())}
    event = signed = None
    if config.event:
        event = event_codes(table, config.event, config.event_values)
        signed, unknown = signed_times(table, label, event), np.isnan(event.numbers())
        left_out["no event status"] = int((labelled & unknown).sum())
        labelled, strata = labelled & ~unknown, np.unique(signed.numbers(), return_inverse=True)[1]
    split = table.only("Split") if follows_split(config) else None
    train: Indices
    test: Indices
    across = 0
    if outside or config.split_column or split:
        marks = np.full(len(table), TEST)
        if config.split_column and not outside:
            marks = _by_time(table, config, labelled, people)
            left_out["the person has earlier rows"] = int((labelled & (marks == -2)).sum())
        elif split and not outside:
            marks = _marks(split, table)
        left_out[f"no {config.split_column or 'Split'}"] = int((labelled & (marks == -1)).sum())
        train, validation, test = (np.flatnonzero(labelled & (marks == m)) for m in range(3))
        if people is not None:
            across = _across(people, (train, validation, test), table, bool(config.group_column))
    else:
        rows = np.flatnonzero(labelled)
        train, test = carve(rows, strata, people, least, MOST_TEST_ROWS, [config.seed, TEST])
        validation = rows[:0]
    left_out = {reason: rows for reason, rows in left_out.items() if rows}
    when = table.get(config.split_column) if config.split_column else None
    parts = train, validation, test, left_out, people, across, event, signed
    return Partition(label, split, *parts, (when.name,) if when else ())


def follows_split(config: TableConfig) -> bool:
    taken = {key(name) for name in (config.label, *config.ignore_columns)}
    return not ("split" in taken or config.study.ignores_by_name("Split"))


def sides(split: Column) -> Indices:
    """0 for training, 1 for validation and 2 for the test; -1 if missing, and -2 if unknown."""
    found: Indices = np.array([*_SPLITS.values(), -2, -1])
    return found[split.categories().lookup(tuple(_SPLITS))]


def carve_validation(
    train: Indices, y: Floats, people: Indices | None, least: int, seed: int, keep: int
) -> tuple[Indices, Indices]:
    """Take validation rows out of the training rows, of which at least `keep` remain."""
    most = min(MOST_VALIDATION_ROWS, len(train) - keep)
    rest, validation = carve(train, y, people, least, most, [seed, VALIDATION])
    return (rest, validation) if len(rest) >= keep else (train, train[:0])


def carve(
    rows: Indices,
    strata: NDArray[np.number],
    people: Indices | None,
    least: int,
    most: int,
    seed: list[int],
) -> tuple[Indices, Indices]:
    """Take people at even steps through the strata, so that each gives its share to within one.

    A person's stratum is that of their highest row, which keeps a rare positive class in view.
    """
    owners = np.arange(len(rows))
    if people is not None:
        owners = np.unique(people[rows], return_inverse=True)[1]
    heads = int(owners.max(initial=-1)) + 1
    is_test_of_people = seed[-1] == TEST and 2 * heads <= len(rows)
    share = _TEST_SHARE_OF_PEOPLE if is_test_of_people else SMALL_SITE_SHARE
    wanted = max(SHARE * heads, min(share * heads, ENOUGH_ROWS))
    count = min(most * heads // max(1, len(rows)), round(wanted))
    if people is not None and count < least:  # Fewer could not be scored.
        count = least if least <= _MOST_SHARE * heads else 0
    if count <= 0:
        return rows, rows[:0]
    own = np.full(heads, -np.inf)
    np.maximum.at(own, owners, strata[rows].astype(np.float64))
    random = np.random.default_rng(seed)
    shuffled = random.permutation(heads)
    order = shuffled[np.argsort(own[shuffled], kind="stable")]
    taken = np.zeros(heads, bool)
    taken[order[(np.arange(count) * heads + random.integers(heads)) // count]] = True
    return rows[~taken[owners]], rows[taken[owners]]


def _across(people: Indices, splits: tuple[Indices, ...], table: Table, refuse: bool) -> int:
    """Count the people whom the Split column puts on more than one side."""
    counts = np.bincount(np.concatenate([np.unique(people[rows]) for rows in splits]), minlength=1)
    across = np.flatnonzero(counts > 1)
    if refuse and len(across):
        raise FedtabError(
            f'column "Split" puts the rows of {len(across):,} people on more than one side, first '
            f"the person on line {table.lines[np.isin(people, across).argmax()]}. Give each person "
            'one side, or set ignore-columns="Split" to split people by seed.'
        )
    return len(across)


def _by_time(table: Table, config: TableConfig, labelled: Mask, people: Indices | None) -> Indices:
    """Like `sides`, with -2 for the later rows of a person who has training rows."""
    if (column := table.only(config.split_column)) is None:
        raise FedtabError(no_column(config.split_column, "to split by", table))
    kind = "date" if is_date(config.test_from) else "number"
    cells = column.certain().cells(table.lines)
    if cells.kind != kind or cells.odd:
        raise FedtabError(
            f"test-from is a {kind}, but column {quote(column.name)} has cells that aren't"
            f"{cells.where}. Correct one of the two, or declare how the column is written."
        )
    when = column.days() if kind == "date" else column.numbers()
    marks = np.where(when >= limit(config.test_from, False), TEST, TRAIN)
    marks[np.isnan(when)] = -1
    if not (earlier := labelled & (marks == TRAIN)).any():
        raise FedtabError(
            f"no row's {quote(column.name)} is before {config.test_from}, so there is none to "
            "train on. Choose a later test-from, or name this site in holdout-sites."
        )
    if people is not None:
        marks[(marks == TEST) & np.isin(people, people[earlier])] = -2
    return marks


def _marks(split: Column, table: Table) -> Indices:
    marks = sides(split)
    if (unknown := marks == -2).any():
        raise FedtabError(
            f"column {quote(split.name)} must say train, val or test, but doesn't in "
            f"{unknown.sum():,} of {len(table):,} rows, first on line "
            f'{table.lines[unknown.argmax()]}. Correct them, or set ignore-columns="Split" '
            "to split by seed."
        )
    if not (marks == TRAIN).any():
        raise FedtabError(
            f"column {quote(split.name)} says train in no row. Mark the training rows, "
            'or set ignore-columns="Split" to split by seed.'
        )
    return marks
