"""Describes a site's table in aggregates. Whatever the policy withholds is withheld here."""

import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from clientapp.data.leakage import LeakTest
from clientapp.data.partition import Partition
from clientapp.data.people import People
from fedtab.base.arrays import Doubles
from fedtab.data.encoding import date_part
from fedtab.data.inputs import heads, heads_by
from fedtab.data.people import numbered
from fedtab.data.profile import ColumnProfile, Numbers, Profile, describe_numbers
from fedtab.data.selection import bounded
from fedtab.protocol.messages import TableConfig
from fedtab.protocol.policy import Policy
from fedtab.tables import FEW_VALUES, MOST_CLASSES, tidy
from fedtab.tables.columns import keys_of
from fedtab.tables.table import Column, Indices, Mask, Table, matches, number_keys
from fedtab.tasks import wants_quantity

DATE_PARTS = ("days", "month", "weekday", "hour")
LONGEST_NAME = 200
"""A longer text is not a category, however many rows share it."""
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)?([.,]\d+)*([eE][+-]?\d+)?")
_CODE = re.compile(r"-?(9+[0-8]?|[678]{2,})(\.9+)?|-[1-8]")
"""What forms and surveys write for no answer."""


def profile_table(
    table: Table, rows: Partition, people: People, config: TableConfig, policy: Policy
) -> Profile:
    special = {column.name for column in (rows.label, rows.split, rows.event) if column}
    special |= set(rows.set_aside)
    features = [c for c in table.columns if c.name not in special and c.repeats not in special]
    tell = _Profiler(table, rows, people, config, policy.min_count)
    kind = "number" if config.study.column(config.label).kind == "number" else ""
    kind = kind if wants_quantity(config.task) else "category"
    label = tell.column(rows.label if rows.event else bounded(rows.label, config.study), kind)
    leak = LeakTest(rows, label, config)
    columns = tuple(
        tell.column(column, config.kind_of(column.name), leak)
        for column in features
        if "ignore"
        not in (config.kind_of(column.name), column.repeats and config.kind_of(column.repeats))
    )
    return Profile(
        train_rows=len(rows.train),
        label=label,
        columns=columns,
        header=tuple(column.name for column in features),
        spellings=tell.spellings(rows.label, label.counts),
        validation_rows=len(rows.validation),
        test_rows=len(rows.test),
        left_out=rows.left_out,
        warnings=table.warnings,
        remarks=table.remarks,
        min_count=policy.min_count,
        min_batch=policy.min_batch,
        person=people.column if people.column in [c.name for c in table.columns] else None,
        train_people=0 if rows.people is None else heads(rows.people[rows.train]),
        test_people=0 if rows.people is None else heads(rows.people[rows.test]),
        people_across_splits=rows.people_across_splits,
        style=table.style,
        split="time" if config.split_column else "column" if rows.split else "seed",
        outcomes=tell.outcomes(rows.event) if rows.event else {},
        recall=rows.recall,
    )


class _Profiler:
    def __init__(
        self, table: Table, rows: Partition, people: People, config: TableConfig, least: int
    ) -> None:
        self._table, self._rows, self._train = table, rows, rows.train
        self._people, self._study, self._least = people, config.study, least

    def column(self, column: Column, kind: str, leak: LeakTest | None = None) -> ColumnProfile:
        """`kind` is the declared one, if any."""
        if column.name in self._people.identifiers:
            return ColumnProfile(column.name, column.cells(self._table.lines), is_identifier=True)
        cells = (column if kind == "category" else column.certain()).cells(self._table.lines)
        original = self._table.get(column.repeats) if column.repeats else None
        owners = self._owners(column)
        found = ColumnProfile(
            column.name,
            cells,
            is_copy=original is not None and column.same_cells(original),
            declared="number" if kind == "number" else "date" if kind == "date" else None,
            warning=column.warning,
            date_order=column.date_order,
            marker=self._marker(column),
        )
        if found.kind in ("number", "date"):
            values = column.numbers() if found.kind == "number" else column.days()
            found = self._measured(found, column, values[self._train], owners)
        is_named = kind == "category" or found.kind in ("text", "empty")
        if is_named:
            values = column.categories().codes.astype(np.float64)
            missing, distinct, counts = self._count(column, owners)
            if not kind and distinct > max(FEW_VALUES, cells.filled / 3):
                counts = counts if 10 * sum(counts.values()) >= cells.filled else {}  # Free text.
            found = replace(found, missing=missing, distinct=distinct, counts=counts)
        elif found.is_padded or (found.kind == "number" and found.distinct <= FEW_VALUES):
            found = replace(found, counts=self._count(column, owners)[2])  # They may be codes.
        return replace(found, reveals_label=leak is not None and leak.reveals(values))

    def outcomes(self, event: Column) -> dict[str, int]:
        rows = {code: event.numbers()[self._train] == int(code) for code in "01"}
        owners = self._owners(event)
        return {
            code: int(some.sum()) for code, some in rows.items() if self._is_shared(some, owners)
        }

    def spellings(self, label: Column, counts: dict[str, int]) -> dict[str, str]:
        """The commonest spelling of each named label, if enough people share that too."""
        names = tuple(counts)
        spellings = dict(zip(names, names, strict=True))
        if label.distinct is None:
            return spellings
        classes, own = label.categories().lookup(names)[self._train], label.codes[self._train]
        codes, first, rows = np.unique(own, return_index=True, return_counts=True)
        shared = heads_by(own, self._owners(label))[codes] >= self._least
        for index in np.argsort(rows, kind="stable"):
            if shared[index] and (place := classes[first[index]]) >= 0:
                text = tidy(label.distinct.texts[codes[index]].as_py())
                is_number = text[-1:].isdigit() and _PLAIN_NUMBER.fullmatch(text)
                spellings[names[place]] = names[place] if is_number else text
        return spellings

    def _owners(self, column: Column) -> Indices | None:
        """Each training row's person, as far as this column is concerned."""
        people = numbered(column) if column.name in self._people.guarded else self._rows.people
        return None if people is None else people[self._train]

    def _is_shared(self, rows: Mask, owners: Indices | None) -> bool:
        return (int(rows.sum()) if owners is None else heads(owners[rows])) >= self._least

    def _measured(
        self, found: ColumnProfile, column: Column, values: Doubles, owners: Indices | None
    ) -> ColumnProfile:
        finite = np.isfinite(values)
        present, each = np.sort(values[finite]), None
        if owners is not None:  # One row of each person, at random.
            order = np.random.default_rng(0).permutation(np.flatnonzero(finite))
            each = values[order[np.unique(owners[order], return_index=True)[1]]]

        def described(part: str) -> Numbers | None:
            ordered = present if part in ("value", "days") else np.sort(date_part(present, part))
            by_person = None if each is None else np.sort(date_part(each, part))
            return describe_numbers(ordered, self._least, by_person)

        parts = {p: described(p) for p in (DATE_PARTS if found.kind == "date" else ("value",))}
        distinct = present[np.diff(present, prepend=-np.inf) > 0]
        found = replace(
            found,
            missing=len(values) - len(present),
            distinct=len(distinct),
            parts={part: numbers for part, numbers in parts.items() if numbers},
        )
        if found.kind == "date":
            return found
        far = [x for x in _far_off(distinct) if self._is_shared(values == x, owners)]
        names = number_keys(np.array(far, np.float64)).to_pylist()
        own = column.distinct
        has_unit = (
            own and column.unit and self._is_shared(own.verbatim[column.codes[self._train]], owners)
        )
        return replace(
            found,
            whole=bool((distinct == np.floor(distinct)).all()),
            far_off={name: int((values == x).sum()) for name, x in zip(names, far, strict=True)},
            unit=column.unit if has_unit else "",
            is_padded=bool(own and matches(own.texts, r"^0\d\d+(\.\d+)?$").any()),
        )

    def _count(self, column: Column, owners: Indices | None) -> tuple[int, int, dict[str, int]]:
        """Count the missing cells, the distinct values, and the rows of each value that enough
        people share. If the study lists the values, no other is named."""
        categories = column.categories()
        codes = categories.codes[self._train]
        missing, distinct = int((codes < 0).sum()), np.count_nonzero(np.bincount(codes + 1)[1:])
        if listed := keys_of(self._study.column(column.name).categories):
            codes = categories.lookup(listed)[self._train]
        known = codes >= 0
        tally = np.bincount(codes[known])
        shared = heads_by(codes[known], None if owners is None else owners[known])
        commonest = np.argsort(-tally, kind="stable")[: MOST_CLASSES + 1]
        named = np.sort(commonest[shared[commonest] >= self._least])
        names = [listed[i] for i in named] if listed else categories.keys.take(named).to_pylist()
        pairs = zip(names, tally[named].tolist(), strict=True)
        return missing, int(distinct), {n: rows for n, rows in pairs if len(n) <= LONGEST_NAME}

    def _marker(self, column: Column) -> str:
        """The commonest of the fixed markers, such as NA, that were taken for a missing word."""
        own = column.distinct
        if own is None or own.written is None or not own.words.any():
            return ""
        taken = np.asarray(own.texts.is_null()) & matches(own.written, r"^[A-Za-z]")
        rows = np.bincount(column.codes, minlength=len(taken)) * taken
        if rows.max(initial=0) < self._least:
            return ""
        return str(pc.ascii_upper(own.written[int(rows.argmax())]))


def _far_off(distinct: Doubles) -> list[float]:
    """Up to three values at either end that stand apart from the rest, as -999 does."""
    found: list[float] = []
    for sign in (-1, 1):
        ordered = distinct[~np.isin(distinct, found)][::sign] if found else distinct[::sign]
        for count in range(min(3, len(ordered) - 2), 0, -1):
            rest, ends = ordered[:-count], ordered[-count:]
            gap, spread = abs(ends[0] - rest[-1]), abs(rest[-1] - rest[len(rest) // 50])
            are_codes = all(_CODE.fullmatch(f"{end:.10g}") for end in ends)
            alone_negative = ends[0] < 0 <= rest[-1] and len(rest) > FEW_VALUES
            is_far = len(rest) > 5 and gap > 5 * spread and ends.all()
            if is_far or (are_codes and (gap >= spread or alone_negative)):
                found += ends.tolist()
                break
    return sorted(found)
