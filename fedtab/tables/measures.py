"""Quantities that are more than a numeral: `<5`, `74 bhp` and `14:05`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedtab.base.arrays import Doubles
from fedtab.tables import key
from fedtab.tables.dates import read_hours
from fedtab.tables.table import Indices, Mask, matches

_MEASURE = (
    r"^(?P<bound>[<>]=?|[≤≥])? *(?P<number>[-+\x{2212}]?[.,]?\d(?:[\d.,' \xa0\x{202f}]*\d)?%?)"
    r"[ \xa0]*(?P<unit>[\pL°][\pL\pN/^*·°%. ]{0,15})?$"
)


@dataclass(frozen=True)
class Measures:
    bare: pa.Array
    """Each text, and of a measure only its numeral."""
    hours: Doubles
    chosen: Mask
    """The texts that are measures."""
    unit: str = ""
    has_many_units: bool = False


def read_measures(
    texts: pa.Array, rest: Mask, numerals: Mask, rows: Indices, unit: str | None
) -> Measures:
    """Look among the `rest` of the texts, which are neither `numerals` nor dates.

    A censored value is taken at its bound. With `unit` None, the column must show that it holds
    quantities, so that classes such as `<=50K` and `>50K`, or `3` and `3a`, stay words.
    """
    hours, chosen = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    some = rest & matches(texts, r"^[<>≤≥= ]*[-+\x{2212}]?[.,]?\d") if rest.any() else rest
    if not some.any():
        return Measures(texts, hours, chosen)
    hours[some] = read_hours(texts.filter(some))
    bound, number, units = pc.extract_regex(texts.filter(some), _MEASURE).flatten()
    units = pc.utf8_rtrim(units, ".")
    censored, has_unit, lower = matches(bound, "."), matches(units, "."), pc.utf8_lower(units)
    weights, guessed, has_many = rows[some], unit is None, False
    if unit is None:
        distinct = lower.filter(has_unit).dictionary_encode()
        tally = np.bincount(distinct.indices.to_numpy(), weights[has_unit], 1)
        total = rows[numerals].sum() + weights[has_unit].sum()
        is_one = tally.max() > 0.95 * total
        has_many = not is_one and 2 * tally.sum() > total and len(tally) <= 5
        first = np.argmax(distinct.indices.to_numpy() == tally.argmax()) if is_one else 0
        unit = units.filter(has_unit)[int(first)].as_py() if is_one else ""
    fits = matches(number, ".") & (
        ~has_unit | np.asarray(pc.equal(lower, key(unit)).fill_null(False))
    )
    exact = int(numerals.sum() + (fits & ~censored).sum())
    if guessed and exact <= max(2, (fits & censored).sum()):
        fits &= ~censored
    chosen[some] = fits
    bare = pc.replace_with_mask(texts, chosen, number.filter(fits)) if fits.any() else texts
    shown = unit if (fits & has_unit).any() else "h" if np.isfinite(hours).any() else ""
    return Measures(bare, hours, chosen | np.isfinite(hours), shown, has_many)
