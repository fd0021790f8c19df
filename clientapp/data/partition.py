"""Which of a site's rows are for training, for validation and for the test."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedtab.base.arrays import Floats
from fedtab.errors import FedtabError, quote
from fedtab.protocol.messages import TableConfig
from fedtab.tables import key
from fedtab.tables.table import Column, Indices, Table

SHARE = 0.1
"""Of the rows, for the test; then of the rest, for validation."""
SMALL_SITE_SHARE, ENOUGH_ROWS = 0.15, 100
"""A small site sets more of its rows aside, up to this many."""
MOST_TEST_ROWS = 50_000
MOST_VALIDATION_ROWS = 20_000
_TRAIN, _VALIDATION, _TEST = range(3)
_SPLITS = {
    **dict.fromkeys(("train", "training"), _TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), _VALIDATION),
    **dict.fromkeys(("test", "testing"), _TEST),
}


@dataclass(frozen=True)
class Partition:
    label: Column
    split: Column | None
    train: Indices
    validation: Indices
    """Only the rows that the file marks as such."""
    test: Indices
    left_out: dict[str, int]


def partition(table: Table, config: TableConfig) -> Partition:
    """Follow the Split column, or without one set test rows aside by seed."""
    label = table.only(config.label)
    if label is None:
        # No names are listed: in a file without a header, they would be its first row.
        raise FedtabError(
            f"there is no column {quote(config.label)} among the table's {len(table.columns)}. "
            """Name the column to predict with -c 'label="NAME"', or add a header line."""
        )
    categories = label.certain().categories()
    if (itself := categories.lookup((key(label.name),)) == 0).any():
        raise FedtabError(
            f"line {table.lines[itself.argmax()]} has the label's name as its label. If the table "
            "has no header, add one. If it is several tables in one file, give them one header."
        )
    strata = categories.codes
    labelled = strata >= 0
    if not len(table):
        raise FedtabError("the table has a header, but no rows. Export it again.")
    if not labelled.any():
        raise FedtabError(f"the label {quote(config.label)} is empty in every row. Fill it in.")
    left_out = {**table.left_out, "no label": int((~labelled).sum())}
    taken = {key(name) for name in (config.label, *config.ignore_columns)}
    split = None if "split" in taken else table.only("Split")
    train: Indices
    test: Indices
    if split:
        marks = _marks(split, table)
        left_out["no Split"] = int((labelled & (marks < 0)).sum())
        train, validation, test = (np.flatnonzero(labelled & (marks == m)) for m in range(3))
    else:
        rows = np.flatnonzero(labelled)
        train, test = _carve(rows, strata, MOST_TEST_ROWS, [config.seed, _TEST])
        validation = rows[:0]
    left_out = {reason: rows for reason, rows in left_out.items() if rows}
    return Partition(label, split, train, validation, test, left_out)


def carve_validation(train: Indices, y: Floats, seed: int, keep: int) -> tuple[Indices, Indices]:
    """Take validation rows out of the training rows, of which at least `keep` remain."""
    return _carve(train, y, min(MOST_VALIDATION_ROWS, len(train) - keep), [seed, _VALIDATION])


def _carve(
    rows: Indices, strata: NDArray[np.number], most: int, seed: list[int]
) -> tuple[Indices, Indices]:
    """Take rows at even steps through the strata, so that each gives its share to within a row."""
    wanted = max(SHARE * len(rows), min(SMALL_SITE_SHARE * len(rows), ENOUGH_ROWS))
    count = min(most, round(wanted))
    if count <= 0:
        return rows, rows[:0]
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(rows))
    order = shuffled[np.argsort(strata[rows][shuffled], kind="stable")]
    taken = np.zeros(len(rows), bool)
    taken[order[(np.arange(count) * len(rows) + random.integers(len(rows))) // count]] = True
    return rows[~taken], rows[taken]


def _marks(split: Column, table: Table) -> Indices:
    found = split.categories().lookup(tuple(_SPLITS))
    if (unknown := found == -2).any():
        raise FedtabError(
            f"column {quote(split.name)} must say train, val or test, but doesn't in "
            f"{unknown.sum():,} of {len(table):,} rows, first on line "
            f'{table.lines[unknown.argmax()]}. Correct them, or set ignore-columns="Split" '
            "to split by seed."
        )
    marks: Indices = np.array([*_SPLITS.values(), -1])[found]
    if not (marks == _TRAIN).any():
        raise FedtabError(
            f"column {quote(split.name)} says train in no row. Mark the training rows, "
            'or set ignore-columns="Split" to split by seed.'
        )
    return marks
