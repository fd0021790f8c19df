"""Is the mark in 1.234 or 1,234 one for decimals, or for thousands?"""

import numpy as np

from fedtab.base.arrays import Doubles
from fedtab.tables.numerals import Numerals
from fedtab.tables.rules import Rules
from fedtab.tables.table import Mask

WORKBOOK = ""
"""In place of a separator. Its typed numbers say nothing of how its texts are written."""


def plain_marks(declared: str, rules: Rules, separator: str) -> str:
    """The marks that a column of bare numbers may prove for itself to be decimal."""
    if known := declared or rules.trained_mark(separator):
        return known
    if separator == WORKBOOK:
        return "."
    return ".," if rules.styles is None or separator == ";" else "."


def decided(
    numerals: Numerals, declared: str, in_file: set[str], rules: Rules, separator: str
) -> tuple[Doubles, bool]:
    """The numbers, and whether none is a guess. `in_file` has the marks that the file proves."""
    if declared or not numerals.ambiguous.any():
        return numerals.values(declared or "."), True
    mark = _by_evidence(numerals, in_file, separator)
    if rules.styles is None:
        return numerals.values(mark or "."), bool(mark)
    if trained := rules.trained_mark(separator):
        fixed = numerals.values(trained)
        if not in_file:
            return fixed, True
    elif separator == ";":  # Either mark is a decimal one.
        fixed = np.where(_has_point(numerals), numerals.values("."), numerals.values(","))
    else:
        fixed = numerals.values(".")
    return fixed, mark is not None and np.array_equal(fixed, numerals.values(mark), equal_nan=True)


def _by_evidence(numerals: Numerals, in_file: set[str], separator: str) -> str | None:
    has_commas = (np.abs(numerals.with_point) > np.abs(numerals.with_comma)).any()
    if separator == WORKBOOK and has_commas:
        return "." if numerals.groups_by_comma else "," if "," in in_file else None
    if own := numerals.marks():
        return own.pop() if len(own) == 1 else None
    if separator == ",":
        # Such files are written with decimal points, unless another column proves otherwise.
        if "," not in in_file:
            return "."
        return "," if in_file == {","} and not _has_point(numerals).any() else None
    if in_file:
        return next(iter(in_file)) if len(in_file) == 1 else None
    return None if has_commas or separator == ";" else "."


def _has_point(numerals: Numerals) -> Mask:
    return np.abs(numerals.with_point) < np.abs(numerals.with_comma)
