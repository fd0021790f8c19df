"""Decides what a table's texts mean: by the rules, or else by the evidence of the file."""

import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedtab.base.arrays import Doubles
from fedtab.tables.dates import read_dates
from fedtab.tables.header import Header
from fedtab.tables.mapping import MONTH_FIRST, LocalColumn
from fedtab.tables.marks import WORKBOOK, decided
from fedtab.tables.measures import read_measures
from fedtab.tables.numerals import (
    EITHER_WAY,
    MISSING,
    NO_VALUE,
    among,
    bounded,
    read_numerals,
)
from fedtab.tables.rules import Format, Rules
from fedtab.tables.table import (
    PADDED,
    Column,
    Indices,
    Mask,
    Table,
    Texts,
    matches,
    number_keys,
    rewritten,
)


@dataclass(frozen=True)
class Plain:
    """A column that is known to hold only numbers and missing cells."""

    numbers: Doubles
    mark: str = ""
    """The decimal mark that it proves, if any."""


Source: TypeAlias = Plain | pa.DictionaryArray


def needs_texts(local: LocalColumn, form: Format) -> bool:
    keeps_marker = any(text.strip().lower() in MISSING for text in form.not_missing)
    return bool(local.recode) or keeps_marker or "%" in form.date_format


def interpret(
    header: Header, sources: Sequence[Source], lines: Indices, rules: Rules, separator: str = ","
) -> Table:
    names, mapping = header.unique_names(), rules.mapping
    if rules.styles is None:  # Rows to predict may lack some columns.
        mapping.check_names([name for name, _ in names])
    known = [rules.of(name) for name, _ in names]
    pairs = zip(sources, known, strict=True)
    read = [_first_reading(source, *both, rules.is_cellwise) for source, both in pairs]
    marks = {source.mark for source in read if isinstance(source, Plain) and source.mark}
    for source in read:
        if isinstance(source, _Written) and source.is_numeric:
            marks |= source.numerals.marks()
    columns: list[Column] = []
    withheld: list[Column] = []
    for (name, repeats), source, (local, form) in zip(names, read, known, strict=True):
        if isinstance(source, Plain):
            column = Column(name, source.numbers)
        else:
            column = source.column(name, marks, rules, separator, lines)
        column = _without(_converted(_without(column, local.missing), local), form.missing)
        is_withheld = mapping.withholds(name, repeats)
        repeats = "" if local.rename or mapping.column(repeats).rename else repeats
        column = replace(
            column, name=local.rename or name, repeats=repeats, identifier=local.identifier
        )
        (withheld if is_withheld else columns).append(column)
    is_told = len(marks) == 1 and separator != WORKBOOK and not mapping.decimal
    style = separator + marks.pop() if is_told else ""
    return Table(tuple(columns), lines, withheld=tuple(withheld), style=style)


def declared(values: Sequence[str], cellwise: bool = False) -> Texts:
    """Values that a study or a mapping lists, read as cells are."""
    texts = _cleaned(pa.array(values, pa.large_string()))
    numbers = read_numerals(texts, cellwise).values(".")
    days = read_dates(pc.if_else(matches(texts, r"^\d{4}"), texts, None), "", None).day_first
    return Texts(texts, numbers, days, np.isnan(numbers), matches(texts, PADDED))


def keys_of(values: Sequence[str]) -> tuple[str, ...]:
    categories = declared(values).categories
    return tuple(categories.keys.take(categories.codes).to_pylist())


class _Written:
    """Any column that isn't `Plain`. Each distinct text is parsed once."""

    def __init__(
        self, cells: pa.DictionaryArray, local: LocalColumn, form: Format, cellwise: bool
    ) -> None:
        self.local, self.form, self.codes = local, form, cells.indices.to_numpy()
        texts = _cleaned(cells.dictionary.cast(pa.large_string()))
        self.written = _recoded(texts, local.recode, cellwise)
        values = {text.strip().lower() for text in form.not_missing}
        absent = among(self.written, tuple(marker for marker in MISSING if marker not in values))
        self.texts = pc.if_else(absent, None, self.written)
        self.no_value = np.asarray(pc.or_(among(self.texts, NO_VALUE), self.texts.is_null()))
        self.rows = np.bincount(self.codes, minlength=len(self.texts))
        self.numerals = read_numerals(self.texts, cellwise)
        self.dates = read_dates(self.texts, form.date_format, form.first_year, cellwise)
        is_date = ~np.isnan(self.dates.day_first)
        unit = form.unit if form.is_quantity or form.unit or cellwise else None
        rest = ~(self.numerals.parsed | is_date | self.no_value)
        self.measures = read_measures(self.texts, rest, self.numerals.parsed, self.rows, unit)
        if self.measures.bare is not self.texts:
            self.numerals = read_numerals(self.measures.bare, cellwise)
        self.is_numeric = self._is_mostly(self.numerals.parsed & ~is_date)

    def column(
        self, name: str, marks: set[str], rules: Rules, separator: str, lines: Indices
    ) -> Column:
        def first(texts: Mask) -> str:
            return f"first on line {lines[texts[self.codes].argmax()]}"

        numbers, is_decided = decided(self.numerals, self.local.decimal, marks, rules, separator)
        dates, stated = self.dates, self.form.date_format
        order = stated or (dates.order if rules.styles is None else "")
        days = dates.month_first if order == MONTH_FIRST else dates.day_first
        doubt = warning = ""
        if not is_decided and self.is_numeric:
            doubt = (
                f"is ambiguous: in numbers like 1.234 or 1,234 ({first(self.numerals.ambiguous)}), "
                'the mark could stand for decimals or for thousands. Declare `decimal = ","` or '
                '`"."` in a mapping, or save them with decimal points alone.'
            )
        elif self.numerals.has_many_currencies and self.form.is_quantity:
            doubt = "holds amounts in several currencies. Convert them to one."
        elif dates.ambiguous.any() and self._is_mostly(~np.isnan(days)):
            contradicted = dates.is_mixed or dates.order not in ("", order)
            if not order or contradicted:
                why = f" They should be {order}, but some can't be." if order else ""
                doubt = (
                    f"is ambiguous: in dates like 01/02/2024 ({first(dates.ambiguous)}), the day "
                    f'or the month could come first.{why} Declare `date-format = "day-first"` or '
                    '`"month-first"` in the study or a mapping, or save them like 2024-01-31.'
                )
        if dates.short_year is not None and not self.form.first_year:
            future = dates.short_year & (days > time.time() / 86_400 + 366)
            if future.any():
                warning = (
                    "has two-digit years, which are read as 1969 to 2068, so some lie in the "
                    f"future ({first(future)}). If they are earlier, declare the earliest that "
                    "they can be, as `first-year = 1930` in the study or a mapping."
                )
        if self.measures.has_many_units:
            warning = (
                "seems to hold numbers in several units, so it is taken as text. If they are "
                "quantities, convert them to one unit."
            )
        numbers = np.where(np.isnan(self.measures.times), numbers, self.measures.times)
        numbers[~np.isnan(days)] = np.nan  # Such as 20240131, by a declared pattern.
        words = np.isnan(numbers) & np.isnan(days) & ~self.no_value
        verbatim = self.measures.chosen | matches(self.texts, PADDED)
        if self.form.categories:
            verbatim |= np.asarray(among(self.texts, self.form.categories))
        return Column(
            name,
            distinct=Texts(self.texts, numbers, days, words, verbatim, self.written),
            codes=self.codes,
            doubt=doubt,
            warning=warning,
            unit=self.measures.unit,
            date_order="" if stated else dates.order,
        )

    def _is_mostly(self, kind: Mask) -> bool:
        return bool(2 * self.rows[kind].sum() > self.rows[~self.no_value].sum())


def _first_reading(
    source: Source, local: LocalColumn, form: Format, cellwise: bool
) -> Plain | _Written:
    if not isinstance(source, Plain):
        return _Written(source, local, form, cellwise)
    if not needs_texts(local, form):
        return source
    texts = number_keys(source.numbers).fill_null("")
    texts = rewritten(texts, matches(texts, EITHER_WAY), "{}0".format)
    return _Written(texts.dictionary_encode(), local, form, cellwise)


def _recoded(texts: pa.Array, pairs: tuple[tuple[str, str], ...], cellwise: bool) -> pa.Array:
    if not pairs:
        return texts
    old, new = zip(*pairs, strict=True)
    found = declared(texts.to_pylist(), cellwise).categories.lookup(keys_of(old))
    recoded = _cleaned(pa.array(new, texts.type)).take(found[found >= 0])
    return pc.replace_with_mask(texts, found >= 0, recoded)


def _without(column: Column, codes: tuple[str, ...]) -> Column:
    """Make these codes missing cells."""
    if not codes:
        return column
    listed, own = declared(codes), column.distinct
    if own is None:
        return replace(
            column, plain=np.where(np.isin(column.plain, listed.numbers), np.nan, column.plain)
        )
    gone = (own.categories.lookup(keys_of(codes)) >= 0) | np.isin(own.days, listed.days)
    numbers, days = np.where(gone, np.nan, own.numbers), np.where(gone, np.nan, own.days)
    texts, written = (pc.if_else(gone, None, some) for some in (own.texts, own.written))
    kept = Texts(texts, numbers, days, own.words & ~gone, own.verbatim, written)
    return replace(column, distinct=kept)


def _converted(column: Column, local: LocalColumn) -> Column:
    """Rounded to 12 digits, so that a conversion leaves no trace of binary fractions."""
    if (local.scale, local.offset) == (1, 0):
        return column
    numbers = column.distinct.numbers if column.distinct else column.plain
    with np.errstate(all="ignore"):
        scaled = numbers * local.scale
        size = np.maximum(np.abs(scaled), abs(local.offset))
        factor = 10.0 ** np.clip(11 - np.floor(np.log10(size)), 0, 22)
        numbers = bounded(np.round((scaled + local.offset) * factor) / factor)
    if column.distinct is None:
        return replace(column, plain=numbers)
    return replace(column, distinct=replace(column.distinct, numbers=numbers), unit="")


def _cleaned(texts: pa.Array) -> pa.Array:
    texts = pc.ascii_trim_whitespace(texts)
    return rewritten(texts, matches(texts, r"[^ -~]"), _composed)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().strip("\x00\u200b\ufeff").strip())
