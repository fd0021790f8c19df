"""Dates and times as people write them. Each distinct day is parsed once, by pandas."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedtab.base.arrays import Doubles
from fedtab.tables.mapping import DAY_FIRST, MONTH_FIRST
from fedtab.tables.numerals import as_floats
from fedtab.tables.table import Mask, matches

FIRST_YEAR = 1969
"""Of the century that two-digit years are in, unless another is declared."""
_NANOSECOND_DAYS = 106_000
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
# What may be a day. The parser alone would take "1.2.3" and "10-12" for days too.
_DAY = (
    r"\d{4}[-/.年년] ?\d\d?[-/.月월] ?\d\d?[日일]?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d\.\d\d\.\d\d|\d\d?[a-z.]{{0,2}}[ -]?{_MONTH},?[ -]?\d\d(?:\d\d)?"
    rf"|{_MONTH} \d\d?[a-z.]{{0,2}},? \d{{4}}"
)
_DATE = rf"(?i)^(?P<day>{_DAY})(?:(?:t|:|,? +)(?P<time>\d\d?:\d\d.*))?$"
_TIME = (
    r"(?i)^(?P<h>\d{1,3}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zh>\d\d):?(?P<zm>\d\d)?)?$"
)


@dataclass(frozen=True)
class Dates:
    """A column's texts as days since 1970, in UTC if they have an offset; NaN for no date.

    A text that only one order makes a date of is that date in both.
    """

    day_first: Doubles
    month_first: Doubles
    order: str = ""
    """What texts such as 31/01 prove, if nearly all of them agree."""
    is_mixed: bool = False
    short_year: Mask | None = None

    @property
    def ambiguous(self) -> Mask:
        return np.abs(self.day_first - self.month_first) > 0


def read_dates(
    texts: pa.Array, date_format: str, first_year: int | None, cellwise: bool = False
) -> Dates:
    """With a pattern as `date_format`, a text that it doesn't fit can still be read year first."""
    if "%" in date_format:
        import pandas as pd

        times = pd.to_datetime(texts.to_pylist(), format=date_format, errors="coerce", utc=True)
        days = _days(times.tz_localize(None).to_numpy())
        if cellwise:  # pandas takes "now" for a date, and one nanosecond narrows its range for all.
            days[(np.abs(days) > _NANOSECOND_DAYS) | ~matches(texts, r"\d")] = np.nan
        short = ~np.isnan(days) & ("%y" in date_format)
        days[short] = _in_century(days[short], first_year or FIRST_YEAR)
        rest = pc.if_else(np.isnan(days) & matches(texts, r"^\d{4}"), texts, None)
        days = np.where(np.isnan(days), read_dates(rest, "", None, cellwise).day_first, days)
        return Dates(days, days, short_year=short)
    candidates, days = matches(texts, _DATE), np.full(len(texts), np.nan)
    if not candidates.any():
        return Dates(days, days)
    if not cellwise:
        with suppress(pa.ArrowInvalid):  # The usual case, and many times quicker: ISO 8601 already.
            days[candidates] = _days(texts.filter(candidates).cast(pa.timestamp("us")).to_numpy())
            return Dates(days, days)
    day, time = pc.extract_regex(texts.filter(candidates), _DATE).flatten()
    distinct = day.dictionary_encode()
    names, codes = distinct.dictionary, distinct.indices.to_numpy()
    hours = read_hours(pc.if_else(pc.equal(time, ""), "0:00", time))
    either = matches(names, r"^\d\d?[-/]\d\d?[-/]")  # With points, the day always comes first.
    is_short = ~matches(names, r"\d{4}")
    readings, short = [days, days.copy()], np.zeros(len(texts), bool)
    year_first = matches(names, r"^\d{4}")
    for reading, day_first in zip(readings, (~year_first, ~year_first & ~either), strict=True):
        parsed = _parse(names, day_first)
        parsed[is_short] = _in_century(parsed[is_short], first_year or FIRST_YEAR)
        reading[candidates] = parsed[codes] + hours / 24
    short[candidates] = is_short[codes]
    for_day = int((either & matches(names, r"^(1[3-9]|[23]\d)\D")).sum())
    for_month = int((either & matches(names, r"^\d+\D(1[3-9]|[23]\d)\D")).sum())
    agreed = 10 * min(for_day, for_month) < max(for_day, for_month)
    order = (DAY_FIRST if for_day > for_month else MONTH_FIRST) if agreed else ""
    return Dates(readings[0], readings[1], order, not agreed and for_day > 0, short)


def read_hours(texts: pa.Array) -> Doubles:
    """A time of day or a duration, such as 14:05 or 2:05 PM, in hours. NaN for any other text."""
    distinct = texts.fill_null("").dictionary_encode()
    parts = pc.extract_regex(distinct.dictionary, _TIME).flatten()
    h, m, s, zh, zm = (
        as_floats(pc.if_else(pc.equal(parts[i], ""), "0", parts[i])) for i in (0, 1, 2, 5, 6)
    )
    h = np.where(matches(parts[3], "."), h % 12 + 12 * matches(parts[3], "(?i)p"), h)
    offset = np.where(matches(parts[4], "-"), -1, 1) * (zh + zm / 60)
    return np.asarray((h + m / 60 + s / 3600 - offset)[distinct.indices.to_numpy()])


def _parse(names: pa.Array, day_first: Mask) -> Doubles:
    import pandas as pd

    plain = pc.replace_substring_regex(pc.utf8_rtrim(names, "日일"), "[年月년월] ?", "-")
    days = np.full(len(names), np.nan)
    for first in (True, False):
        some = plain.filter(day_first == first).to_pylist()
        times = pd.to_datetime(some, format="mixed", dayfirst=first, errors="coerce")
        days[day_first == first] = _days(times.to_numpy())
    days[matches(names, r"^(3[2-9]|[4-9]\d|00)\D")] = np.nan  # It would be taken for a year.
    return days


def _in_century(days: Doubles, first_year: int) -> Doubles:
    whole = np.floor(np.nan_to_num(days)).astype("M8[D]")
    months = whole.astype("M8[M]")
    centuries = (months.astype(np.int64) // 12 + 1970 - first_year) // 100
    moved = (months - centuries * 1200).astype("M8[D]") - months.astype("M8[D]")
    return np.asarray(days + moved.astype(np.int64))


def _days(moments: NDArray[np.datetime64]) -> Doubles:
    since = moments.astype("M8[us]") - np.datetime64(0, "us")
    return np.asarray(since / np.timedelta64(1, "D"))
