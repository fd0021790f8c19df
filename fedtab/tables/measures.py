"""Quantities that are more than a numeral: `<5`, `74 bhp`, `14:05` and `PT90S`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedtab.base.arrays import Doubles
from fedtab.tables import key
from fedtab.tables.dates import read_hours
from fedtab.tables.numerals import as_floats
from fedtab.tables.table import Indices, Mask, matches

_MEASURE = (
    r"^(?P<bound>[<>]=?|[≤≥])? *(?P<number>[-+\x{2212}]?[.,]?\d(?:[\d.,' \xa0\x{202f}]*\d)?%?)"
    r"[ \xa0]*(?P<unit>[\pL°][\pL\pN/^*·°%. ]{0,15})?$"
)
_DURATION = r"^PT(?P<seconds>-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)S$"
"""ISO 8601, which is how a typed duration is written as text."""
_SECONDS = {"s": 1, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Measures:
    bare: pa.Array
    """Each text, and of a measure only its numeral."""
    times: Doubles
    """Times of day and durations, in the `unit`. NaN for any other text."""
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
    times, chosen = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    some = rest & matches(texts, r"^([<>≤≥= ]*|PT)[-+\x{2212}]?[.,]?\d") if rest.any() else rest
    if not some.any():
        return Measures(texts, times, chosen)
    times[some], unit_of_time = _times(texts.filter(some), unit)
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
    shown = unit if (fits & has_unit).any() else unit_of_time
    return Measures(bare, times, chosen | np.isfinite(times), shown, has_many)


def _times(texts: pa.Array, unit: str | None) -> tuple[Doubles, str]:
    """Unless the unit is known, times of day are in hours and durations in seconds."""
    hours = read_hours(texts)
    seconds = as_floats(pc.extract_regex(texts, _DURATION).flatten()[0])
    if np.isnan(hours).all() and np.isnan(seconds).all():
        return hours, ""
    if unit not in _SECONDS:
        is_duration = unit is not None or np.isfinite(seconds).any() or (hours > 24).any()
        unit = "s" if is_duration else "h"
    return np.fmax(np.round(hours * 3600, 6), seconds) / _SECONDS[unit], unit
