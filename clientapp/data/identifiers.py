"""Recognises the columns that identify rows or people, at the site, before anything leaves.

No rule can be sure. These err toward withholding, and docs/study.md says how to correct them.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedtab.base.arrays import Array, Doubles
from fedtab.tables import FEW_VALUES
from fedtab.tables.table import Column, Indices, Table, matches

_SAMPLE, _WITNESSES = 50_000, 40
_WHO = (
    "patient|pat|subject|subj|usubj|person|participant|individual|respondent|donor|customer"
    "|client|user|member|account|acct|employee|student|case|record"
)
_PERSON = re.compile(
    rf"(?i)^({_WHO}|id|pid)$|(^|[\W_])mrn($|[\W_])"
    rf"|(^|[\W_])({_WHO})[\W_]*(id|no|nr|nbr|num|number|key|name|ref|#)\.?$"
)
_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)($|[\W_]))|[a-z]I[dD]$")
_ID_IF_UNIQUE = re.compile(r"(?i)(^|[\W_])(key|no|nr|number|index)\.?$|^(#|row(id)?)$")
_PERIOD = r"^(19|20)\d\d\D{1,2}\d\d?$|^\D{0,2}\d\d?\D(19|20)\d\d$|^\D+(19|20)\d\d$"


@dataclass(frozen=True)
class Identifier:
    column: Column
    certain: bool = False
    """No word of the coordinator's then lets its values leave."""
    person: int = 0
    """How strongly it suggests that rows which share a value are one person's. 0 for not."""


def find_identifiers(table: Table, label: Column) -> list[Identifier]:
    """The likeliest person column comes first."""
    columns = (*table.columns, *table.withheld)
    shapes = [s for c in columns if c.identifier is not False and (s := _Shape.of(c, table))]
    witnesses = _Witnesses(columns, label, len(table))
    found = {s.column.name: one for s in shapes if (one := _by_itself(s, witnesses))}
    rest = [shape for shape in shapes if shape.column.name not in found]
    if not any(one.person for one in found.values()):
        for shape in sorted(rest, key=lambda shape: -shape.distinct):
            if shape.column is not label and _holds_alike_rows(shape, witnesses):
                found[shape.column.name] = Identifier(shape.column, person=1)
                break
    ranked = sorted(found.values(), key=lambda one: -one.person)
    if ranked and ranked[0].person:  # A second number for each person counts them just as well.
        people = next(s.distinct for s in shapes if s.column is ranked[0].column)
        ranked += [
            Identifier(shape.column)
            for shape in rest
            if shape.column.name not in found and shape.distinct == people and shape.counts(people)
        ]
    known = {one.column.name for one in ranked}
    return ranked + [Identifier(c, True) for c in columns if c.identifier and c.name not in known]


@dataclass(frozen=True)
class _Shape:
    """A column of whole numbers or of text, by its distinct values."""

    column: Column
    sizes: Indices
    """Rows for each value."""
    numbers: Doubles | None = None
    texts: pa.Array | None = None

    @staticmethod
    def of(column: Column, table: Table) -> "_Shape | None":
        own = column.distinct
        start = column.take(slice(1000)).numbers()
        if column.unit or (start[np.isfinite(start)] % 1).any():
            return None
        kind = column.cells(table.lines).kind
        if kind == "date":
            return None
        if own and (kind == "text" or (own.verbatim | (np.abs(own.numbers) >= 2**53)).any()):
            sizes = np.bincount(column.codes, minlength=len(own.texts))
            kept = (sizes > 0) & np.asarray(own.texts.is_valid())
            return _Shape(column, sizes[kept], texts=own.texts.filter(kept)) if kept.any() else None
        if kind != "number":
            return None
        numbers = column.numbers()
        numbers, sizes = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
        return None if (numbers % 1).any() else _Shape(column, sizes, numbers)

    @property
    def distinct(self) -> int:
        return len(self.sizes)

    @cached_property
    def rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def has_small_groups(self) -> bool:
        return self.distinct > FEW_VALUES and self.rows <= 25 * self.distinct

    @cached_property
    def digits(self) -> int:
        """How many nearly every value has, if they could be codes and not amounts or dates."""
        if self.texts is not None:
            some = self.texts[:: len(self.texts) // 2000 + 1]
            if matches(some, _PERIOD).mean() > 0.5 or matches(some, r"^\S+( \S+){5}").mean() > 0.5:
                return 0
            digits = pc.count_substring_regex(some, r"\d").to_numpy()
            return int(np.quantile(np.where(matches(some, r"^\S+@\S+$"), 9, digits), 0.1))
        assert self.numbers is not None
        numbers = self.numbers[self.numbers > 0]
        if len(numbers) < max(2, self.distinct - 2) or _is_time(numbers):
            return 0
        least, most = (len(f"{n:.0f}") for n in np.quantile(numbers, [0.02, 0.98]))
        is_round = (numbers % 5 == 0).mean() > 0.6
        return 0 if is_round or most - least > (2 if least > 9 else 0) else least

    @property
    def is_flat(self) -> bool:
        """Amounts bunch and have tails. An even spread has a kurtosis of 1.8."""
        assert self.numbers is not None
        squares = np.square(self.numbers - self.numbers.mean())
        return bool(np.square(squares).mean() < 2.3 * squares.mean() ** 2)

    def counts(self, draws: int) -> bool:
        """Whether so many numbers avoid the repeats that amounts this close together would have."""
        numbers = self.numbers
        if numbers is None or self.distinct < 10 or numbers[0] < 0 or _is_time(numbers):
            return False
        if np.gcd.reduce(np.diff(numbers).astype(np.int64)) > 1:  # Steps, as of a dose.
            return False
        expected = draws * (draws - 1) / (2 * math.sqrt(12) * numbers.std())
        return bool(expected > 7 and draws - self.distinct <= min(expected, draws) / 20)


def _is_time(numbers: Doubles) -> bool:
    """Years, months or days like 20240131, or Unix times in seconds or milliseconds."""
    low, high = numbers[0], numbers[-1]
    if any(1.1e9 * unit < low and high < 2.1e9 * unit for unit in (1, 1e3)):
        return bool(high - low > 20 * len(numbers))
    months = numbers // 100 if low > 1e7 else numbers
    years = months // 100 if low > 1e5 and (months % 100 <= 12).all() else months
    return bool(years[0] >= 1800 and years[-1] <= 2100)


def _by_itself(shape: _Shape, witnesses: "_Witnesses") -> Identifier | None:
    column, distinct, rows = shape.column, shape.distinct, shape.rows
    repeats = rows - distinct > rows / 50 and shape.sizes.max() < rows / 3
    is_coded = shape.texts is None or shape.digits > 0
    if _PERSON.search(column.name) and (distinct > FEW_VALUES or (distinct >= 8 and is_coded)):
        return Identifier(column, True, 4 * (rows > distinct))
    if shape.digits >= 6 and distinct > FEW_VALUES:
        may_be_amount = shape.numbers is not None and shape.digits < 8
        if not may_be_amount or (shape.is_flat and not witnesses.moves_label(shape)):
            return Identifier(column, shape.has_small_groups, 2 * repeats)
    is_unique = distinct == rows >= 10
    if _ID.search(column.name) and (is_unique or distinct > max(FEW_VALUES, rows / 10)):
        return Identifier(column, person=3 * repeats)
    if (is_unique and _ID_IF_UNIQUE.search(column.name)) or shape.counts(rows):
        return Identifier(column)
    return Identifier(column, True, 2 * repeats) if column.identifier else None


def _holds_alike_rows(shape: _Shape, witnesses: "_Witnesses") -> bool:
    """Whether the rows that share a value are alike in the way that one person's rows are."""
    sizes, distinct, numbers = shape.sizes, shape.distinct, shape.numbers
    if distinct < 8 or shape.rows < 1.2 * distinct or sizes.max() > shape.rows / 4:
        return False
    if numbers is not None:
        is_dense = numbers[0] >= 0 and np.median(np.diff(numbers)) <= 5 and not _is_time(numbers)
        if not ((is_dense or shape.digits >= 4) and shape.is_flat):
            return False
    is_long = shape.digits >= 4
    if (distinct <= FEW_VALUES and shape.digits < 5) or shape.rows > 1000 * distinct:
        return False
    many_small = shape.has_small_groups and distinct >= 40
    traits, adjacent = witnesses.traits(shape)
    regular = adjacent + int(sizes.var() < sizes.mean() / 2) if sizes.mean() >= 3 else 0
    if shape.texts is not None and not shape.digits:  # Names, or towns and models of car.
        return many_small and traits + regular >= 2
    if many_small:
        return traits > 0 or regular >= 2 - is_long or (is_long and shape.texts is not None)
    return traits >= 2


class _Witnesses:
    """The label and some other columns, over the table's first rows."""

    def __init__(self, columns: tuple[Column, ...], label: Column, rows: int) -> None:
        self._columns = [label, *(c for c in columns if c is not label)][:_WITNESSES]
        self._rows = min(rows, _SAMPLE)

    def moves_label(self, shape: _Shape) -> bool:
        if shape.column is self._columns[0]:
            return shape.rows < 2 * shape.distinct
        own, label = self._ranks(shape.column), self._values[0]
        if not (own.std() and label.std()):
            return False
        return bool(abs(np.corrcoef(own, label)[0, 1]) > 3.5 / math.sqrt(min(shape.distinct, 1000)))

    def traits(self, shape: _Shape) -> tuple[int, bool]:
        """How many columns stay put within a value, yet jump from one value to the next; and
        whether a value's rows follow each other."""
        codes, random = self._ranks(shape.column), np.random.default_rng(0)
        shuffled = random.permutation(np.flatnonzero(codes >= 0))
        order = shuffled[np.argsort(codes[shuffled], kind="stable")]
        same = codes[order[1:]] == codes[order[:-1]]
        if same.all() or not same.any():
            return 0, False
        inner, outer = np.flatnonzero(same), np.flatnonzero(~same)
        inner, outer = (random.permutation(pairs)[:1000] for pairs in (inner, outer))
        within, between = (self._gaps(order[at], order[at + 1]) for at in (inner, outer))
        chance = self._gaps(shuffled[:-1][:1000], shuffled[1:][:1000])
        near, far, usual = within.mean(axis=1), between.mean(axis=1), chance.mean(axis=1)
        is_trait = (near < 0.3 * far) & (far > 0.4 * usual)
        is_trait &= usual - near > 6 * chance.std(axis=1) / math.sqrt(len(inner))
        # A code and its name have as many values, and say nothing of each other.
        is_twin = self._is_code & (self._values.max(axis=1) == codes.max())
        is_other = [column is not shape.column for column in self._columns]
        adjacent = ((codes[1:] == codes[:-1]) & (codes[1:] >= 0)).sum() > 0.8 * same.sum()
        return int((is_trait & ~is_twin & is_other).sum()), bool(adjacent)

    def _gaps(self, first: Indices, second: Indices) -> Array:
        gaps = np.abs(self._values[:, first] - self._values[:, second])
        return np.asarray(np.where(self._is_text[:, None], gaps > 0, gaps))

    @cached_property
    def _values(self) -> Array:
        return np.array([self._ranks(column) for column in self._columns])

    @cached_property
    def _is_text(self) -> Array:
        return np.array([bool(c.distinct and c.distinct.words.mean() > 0.5) for c in self._columns])

    @cached_property
    def _is_code(self) -> Array:
        starts = (
            np.nan_to_num(c.take(slice(1000)).numbers()).clip(-1e9, 1e9) for c in self._columns
        )
        return np.array([not (numbers % 1).any() for numbers in starts])

    def _ranks(self, column: Column) -> Array:
        """Of each row's value among the distinct ones; -1 if it is missing."""
        some = column.take(slice(self._rows))
        values = np.fmax(some.numbers(), some.days())
        if some.distinct and some.distinct.words.mean() > 0.5:
            values = np.where((codes := some.categories().codes) < 0, np.nan, codes)
        ranks: Array = np.unique(values, return_inverse=True)[1]
        return np.where(np.isnan(values), -1, ranks)
