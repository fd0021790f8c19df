"""Decides what a table's texts mean, from the evidence of each column and then of the file."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedtab.base.arrays import Doubles
from fedtab.tables.dates import read_dates
from fedtab.tables.header import Header
from fedtab.tables.numerals import MISSING, NO_VALUE, Numerals, among, read_numerals
from fedtab.tables.table import Column, Indices, Mask, Texts, matches, rewritten


@dataclass(frozen=True)
class Plain:
    """A column that is known to hold only numbers and missing cells."""

    numbers: Doubles
    mark: str = ""
    """The decimal mark that it proves, if any."""


class Written:
    """Any other column. Each distinct text is parsed once."""

    def __init__(self, cells: pa.DictionaryArray) -> None:
        texts = _cleaned(cells.dictionary.cast(pa.large_string()))
        self.texts = pc.if_else(among(texts, MISSING), None, texts)
        self.codes = cells.indices.to_numpy()
        self.numerals = read_numerals(self.texts)
        self.no_value = np.asarray(pc.or_(among(texts, NO_VALUE), self.texts.is_null()))
        self.is_numeric = self.is_mostly(self.numerals.parsed)

    def is_mostly(self, kind: Mask) -> bool:
        rows = np.bincount(self.codes, minlength=len(self.texts))
        return bool(2 * rows[kind].sum() > rows[~self.no_value].sum())


def interpret(
    header: Header, sources: Sequence[Plain | Written], lines: Indices, delimiter: str = ","
) -> tuple[Column, ...]:
    marks = {source.mark for source in sources if isinstance(source, Plain) and source.mark}
    for source in sources:
        if isinstance(source, Written) and source.is_numeric:
            marks |= source.numerals.marks()
    return tuple(
        Column(name, source.numbers, repeats=repeats)
        if isinstance(source, Plain)
        else _column(name, repeats, source, _mark(source.numerals, marks, delimiter), lines)
        for (name, repeats), source in zip(header.unique_names(), sources, strict=True)
    )


def _column(name: str, repeats: str, source: Written, mark: str | None, lines: Indices) -> Column:
    numbers = source.numerals.values(mark or ".")
    days, either_order = read_dates(source.texts)
    doubt = ""
    if mark is None and source.is_numeric:
        line = lines[source.numerals.ambiguous[source.codes].argmax()]
        doubt = (
            f"is ambiguous: in numbers like 1.234 or 1,234 (first on line {line}), the mark could "
            "stand for decimals or for thousands. Save them without thousands separators, with a "
            "decimal point, in a file separated by commas."
        )
    elif either_order.any() and source.is_mostly(~np.isnan(days)):
        doubt = (
            "is ambiguous: in dates like 01/02/2024 (first on line "
            f"{lines[either_order[source.codes].argmax()]}), the day or the month could come "
            "first. Save them year first, like 2024-01-31."
        )
    words = np.isnan(numbers) & np.isnan(days) & ~source.no_value
    texts = Texts(source.texts, numbers, days, words)
    return Column(name, distinct=texts, codes=source.codes, doubt=doubt, repeats=repeats)


def _mark(numerals: Numerals, in_file: set[str], delimiter: str) -> str | None:
    """Choose the decimal mark for texts like 1.234, or None if that would be a guess."""
    ambiguous = numerals.ambiguous
    if not ambiguous.any():
        return "."
    if own := numerals.marks():
        return own.pop() if len(own) == 1 else None
    has_points = (np.abs(numerals.with_point) < np.abs(numerals.with_comma)).any()
    if delimiter == ",":
        # Such files are written with decimal points, unless another column proves otherwise.
        if "," not in in_file:
            return "."
        return "," if in_file == {","} and not has_points else None
    if in_file:
        return next(iter(in_file)) if len(in_file) == 1 else None
    has_commas = (np.abs(numerals.with_point) > np.abs(numerals.with_comma)).any()
    return None if has_commas or delimiter == ";" else "."


def _cleaned(texts: pa.Array) -> pa.Array:
    texts = pc.ascii_trim_whitespace(texts)
    return rewritten(texts, matches(texts, r"[^ -~]"), _composed)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().strip("\x00\u200b\ufeff").strip())
