"""Dates as people write them. Each form is rewritten as ISO 8601, which pandas then parses."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedtab.base.arrays import Doubles
from fedtab.tables.table import Mask, matches

_MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
_MONTH = f"(?:{'|'.join(_MONTHS)})"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_FORMS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    r"\d\d\.\d\d\.\d\d",
    rf"{_DAY}[ -]?{_MONTH}\.?,?[ -]?{_YEAR}",
    rf"{_MONTH}\.? {_DAY},? \d{{4}}",
)
DATE = rf"(?i)^({'|'.join(_FORMS)})((t|,? +)\d\d?:\d\d.*)?$"
_EITHER_ORDER = r"^(\d\d?)[-/](\d\d?)[-/]"  # With points, the day always comes first.
_TO_ISO = (
    (rf"^(\d\d?)[-/.](\d\d?)[-/.]{_YEAR}", r"\3-\2-\1"),
    (r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-"),
    (r"^(69|[7-9]\d)-", r"19\1-"),
    (r"^(\d\d)-", r"20\1-"),
    (r"(\d)(t|,? +)(\d\d?:)", r"\1 \3"),
    (r" ?(z|utc|gmt)$", "+00:00"),
    (r" 12(:[\d:.]+ ?[ap]m)$", r" 00\1"),
    (r" ?[ap]m$", ""),
)


def read_dates(texts: pa.Array) -> tuple[Doubles, Mask]:
    """Give each text's days since 1970, in UTC if it has an offset, or NaN if it is no date.

    The column as a whole decides between 31/01 and 01/31. If it can't, the second result marks
    the texts that could be either.
    """
    days, ambiguous = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    candidates = matches(texts, DATE)
    if not candidates.any():
        return days, ambiguous
    with suppress(pa.ArrowInvalid):  # The usual case, and many times quicker: ISO 8601 already.
        moments = texts.filter(candidates).cast(pa.timestamp("us"))
        days[candidates] = _days(moments.to_numpy())
        return days, ambiguous
    dates = _with_month_numbers(pc.ascii_lower(texts.filter(candidates)))
    day_first = month_first = _parse(dates)
    if matches(dates, _EITHER_ORDER).any():
        month_first = _parse(pc.replace_substring_regex(dates, _EITHER_ORDER, r"\2/\1/"))
    for_day = int((np.isnan(month_first) & ~np.isnan(day_first)).sum())
    for_month = int((np.isnan(day_first) & ~np.isnan(month_first)).sum())
    days[candidates] = month_first if for_month > for_day else day_first
    if 10 * min(for_day, for_month) >= max(for_day, for_month):
        ambiguous[candidates] = np.abs(day_first - month_first) > 0
    return days, ambiguous


def _with_month_numbers(dates: pa.Array) -> pa.Array:
    if matches(dates, _MONTH).any():
        for number, month in enumerate(_MONTHS, 1):
            for form in (
                rf"^{_DAY}[ -]?{month}\.?,?[ -]?{_YEAR}",
                rf"^{month}\.? {_DAY},? {_YEAR}",
            ):
                dates = pc.replace_substring_regex(dates, form, rf"\1.{number}.\2")
    return dates


def _parse(dates: pa.Array) -> Doubles:
    import pandas as pd

    afternoon = matches(dates, "pm$")
    for pattern, replacement in _TO_ISO:
        dates = pc.replace_substring_regex(dates, pattern, replacement)
    times = pd.to_datetime(dates.to_pylist(), format="ISO8601", utc=True, errors="coerce")
    moments = times.tz_localize(None).to_numpy().astype("M8[us]")
    return _days(moments + afternoon * np.timedelta64(12, "h"))


def _days(moments: NDArray[np.datetime64]) -> Doubles:
    return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
