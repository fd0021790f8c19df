"""Describes a site's table in aggregates. Whatever the policy withholds is withheld here."""

import re

import numpy as np

from clientapp.data.partition import Partition
from fedtab.base.arrays import Doubles
from fedtab.data.encoding import date_part
from fedtab.data.profile import ColumnProfile, Numbers, Profile, describe_numbers
from fedtab.protocol.messages import TableConfig
from fedtab.protocol.policy import Policy
from fedtab.tables import MOST_CLASSES, key, tidy
from fedtab.tables.table import Categories, Column, Indices, Table
from fedtab.tasks import wants_quantity

DATE_PARTS = ("days", "month", "weekday", "hour")
LONGEST_NAME = 200
"""A longer text is not a category, however many rows share it."""
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)?([.,]\d+)*([eE][+-]?\d+)?")
_LEAK_SAMPLE = 5_000


def profile_table(table: Table, rows: Partition, config: TableConfig, policy: Policy) -> Profile:
    least = policy.min_count
    ignored = {key(name) for name in config.ignore_columns}
    categorical = {key(name) for name in config.categorical_columns}
    special = {column.name for column in (rows.label, rows.split) if column}
    features = [c for c in table.columns if c.name not in special and c.repeats not in special]
    label = _describe_column(rows.label, table, rows.train, least, not wants_quantity(config.task))
    leak = _LeakTest(rows, label, config)
    columns = tuple(
        _describe_column(column, table, rows.train, least, key(column.name) in categorical, leak)
        for column in features
        if key(column.name) not in ignored and key(column.repeats) not in ignored
    )
    return Profile(
        train_rows=len(rows.train),
        label=label,
        columns=columns,
        header=tuple(column.name for column in features),
        spellings=_spellings(rows.label, rows.train, label.counts, least),
        validation_rows=len(rows.validation),
        test_rows=len(rows.test),
        left_out=rows.left_out,
        warnings=table.warnings,
        remarks=table.remarks,
        min_count=least,
    )


def _describe_column(
    column: Column,
    table: Table,
    train: Indices,
    least: int,
    as_category: bool,
    leak: "_LeakTest | None" = None,
) -> ColumnProfile:
    cells = (column if as_category else column.certain()).cells(table.lines)
    parts: dict[str, Numbers | None] = {}
    counts: dict[str, int] = {}
    whole = False
    if cells.kind in ("number", "date"):
        values = column.numbers() if cells.kind == "number" else column.days()
        present = values[train]
        present = np.sort(present[np.isfinite(present)])
        missing = len(train) - len(present)
        distinct = int(np.count_nonzero(np.diff(present))) + bool(len(present))
        if cells.kind == "number":
            parts["value"] = describe_numbers(present, least)
            whole = bool((present == np.floor(present)).all())
        else:
            parts = {p: describe_numbers(np.sort(date_part(present, p)), least) for p in DATE_PARTS}
    if as_category or cells.kind in ("text", "empty"):
        categories = column.categories()
        values = categories.codes.astype(np.float64)
        missing, distinct, counts = _count(categories, train, least)
    original = table.get(column.repeats) if column.repeats else None
    return ColumnProfile(
        name=column.name,
        cells=cells,
        missing=missing,
        distinct=distinct,
        whole=whole,
        parts={part: numbers for part, numbers in parts.items() if numbers},
        counts=counts,
        reveals_label=leak is not None and leak.reveals(values),
        is_copy=original is not None and column.same_cells(original),
    )


def _count(categories: Categories, train: Indices, least: int) -> tuple[int, int, dict[str, int]]:
    """Count the missing cells, the distinct values, and the rows of each value that has enough."""
    tally = np.bincount(categories.codes[train] + 1, minlength=1)
    missing, tally = int(tally[0]), tally[1:]
    commonest = np.argsort(-tally, kind="stable")[: MOST_CLASSES + 1]
    named = np.sort(commonest[tally[commonest] >= least])
    pairs = zip(categories.keys.take(named).to_pylist(), tally[named].tolist(), strict=True)
    counts = {name: rows for name, rows in pairs if len(name) <= LONGEST_NAME}
    return missing, int(np.count_nonzero(tally)), counts


def _spellings(label: Column, train: Indices, counts: dict[str, int], least: int) -> dict[str, str]:
    """The commonest spelling of each named label, if enough rows share that too."""
    names = tuple(counts)
    spellings = dict(zip(names, names, strict=True))
    if label.distinct is None:
        return spellings
    classes = label.categories().lookup(names)[train]
    codes, first, rows = np.unique(label.codes[train], return_index=True, return_counts=True)
    for index in np.argsort(rows, kind="stable"):
        if rows[index] >= least and (place := classes[first[index]]) >= 0:
            text = tidy(label.distinct.texts[codes[index]].as_py())
            is_number = text[-1:].isdigit() and _PLAIN_NUMBER.fullmatch(text)
            spellings[names[place]] = names[place] if is_number else text
    return spellings


class _LeakTest:
    """Does one column give the label away? If so, rows sorted by it have their neighbour's label.

    The labels' differences between neighbours are compared with those in a random order.
    """

    def __init__(self, rows: Partition, label: ColumnProfile, config: TableConfig) -> None:
        self._sample = np.random.default_rng(0).permutation(rows.train)[:_LEAK_SAMPLE]
        self._ordered = label.kind == "number" and (
            wants_quantity(config.task) or label.distinct > 20
        )
        labels = rows.label.numbers() if self._ordered else rows.label.categories().codes
        values, self._ranks = np.unique(labels[self._sample], return_inverse=True)
        self._unavoidable = len(values) - 1
        self._chance = self._differences(self._ranks)

    def reveals(self, values: Doubles) -> bool:
        order = np.argsort(values[self._sample], kind="stable")
        share = 0.01 if self._ordered else 0.04
        return self._chance >= 15 and self._differences(self._ranks[order]) <= share * self._chance

    def _differences(self, ranks: Indices) -> float:
        steps = np.diff(ranks)
        return (
            float(steps @ steps if self._ordered else np.count_nonzero(steps)) - self._unavoidable
        )
