"""Agrees on one column: whether the model uses it, and as what."""

import math
from collections import Counter
from dataclasses import dataclass, field

import tomlkit

from fedtab.data.profile import ColumnProfile, Numbers, pool
from fedtab.data.schema import Feature
from fedtab.data.study import StudyColumn
from fedtab.errors import FedtabError, named_sites, quote
from fedtab.tables import FEW_VALUES, UNNAMED, key
from fedtab.tables.columns import keys_of

MOST_CATEGORIES = 100
"""Per column. Rarer values are "other"."""
OUT_OF_RANGE = "infinite or beyond 1e150, so give them a larger unit"
TOO_FINE = "differ by less than 1e-150, so give them a smaller unit"
_Sites = dict[str, ColumnProfile]
_KINDS = {"number": "a number", "date": "a date", "text": "text"}


@dataclass(frozen=True)
class Used:
    feature: Feature
    numbers: tuple[list[Numbers], ...] = ()
    """For each of the feature's parts, the sites' statistics."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LeftOut:
    why: str


IDENTIFIER = LeftOut("it is an identifier")


def agree_on_column(name: str, found: _Sites, declared: StudyColumn) -> Used | LeftOut:
    """`found` has the column's profile at each site that has it."""
    filled = {site: column for site, column in found.items() if column.cells.filled}
    if not filled:
        infinite = any(column.cells.infinite for column in found.values())
        return LeftOut(f"its numbers are {OUT_OF_RANGE}" if infinite else "it is empty")
    if all(column.is_copy for column in found.values()):
        return LeftOut("it repeats another column")
    if not declared.kind and name.startswith(UNNAMED):
        return LeftOut("it has no name")
    if _is_identifier(filled, bool(declared.kind)):
        return IDENTIFIER
    if declared.categories:
        indicator = any(column.missing for column in found.values())
        listed = tuple(sorted(set(keys_of(declared.categories))))
        return Used(Feature(name, "category", (), listed, indicator))
    if declared.kind == "category":
        return _category(name, found)
    if declared.kind:
        _require_parsed(name, filled, declared.kind)
    kind = declared.kind or _kind(name, filled)
    if not declared.kind and kind == "number" and any(c.is_padded for c in filled.values()):
        return _padded(name, found)
    return _category(name, found) if kind == "text" else _measurement(name, found, kind)


def declare(name: str, line: str) -> str:
    """How a message tells which line of the study settles it."""
    return f"declare `{line}` under [columns.{tomlkit.key(name).as_string()}] in the study"


def require_one_unit(what: str, found: _Sites) -> None:
    units = {key(column.unit): site for site, column in found.items() if column.unit}
    if len(units) > 1:
        each = (f"{quote(found[site].unit)} at site {quote(site)}" for site in units.values())
        raise FedtabError(
            f"{what} has different units: {', '.join(each)}. Convert it in a site's mapping, with "
            "`unit` and `scale`."
        )


def is_too_fine(found: _Sites) -> bool:
    """Whether it varies, but by so little that the variance is lost."""
    parts = [column.numbers for column in found.values() if column.numbers]
    return any(c.distinct > 1 for c in found.values() if c.numbers) and pool(parts).std < 1e-150


def _require_parsed(name: str, filled: _Sites, kind: str) -> None:
    for site, column in filled.items():
        cells = column.cells
        parsed = cells.numbers if kind == "number" else cells.dates
        if 2 * parsed < cells.filled > 2:
            raise FedtabError(
                f"site {quote(site)}: the study declares column {quote(name)} {_KINDS[kind]}, but "
                f"{cells.filled - parsed:,} of its {cells.filled:,} cells don't parse as one. "
                "Correct its kind, unit or date-format, in the study or in the site's mapping."
            )


def _padded(name: str, found: _Sites) -> Used | LeftOut:
    """Numbers such as 00420 are codes, if few enough to be named."""
    are_named = all(2 * sum(c.counts.values()) >= c.cells.filled for c in found.values())
    outcome = _category(name, found) if are_named else _measurement(name, found, "number")
    if isinstance(outcome, Used):
        taken, other = ("categories", "number") if are_named else ("numbers", "category")
        line = f'kind = "{other}"'
        outcome.warnings.append(
            f"column {quote(name)} has leading zeros, as codes have, and is taken as {taken}. "
            f"If that is wrong, {declare(name, line)}."
        )
    return outcome


def _kind(name: str, filled: _Sites) -> str:
    """The kind of most cells. A site that differs is an error, unless it has next to none."""
    cells: Counter[str] = Counter()
    for column in filled.values():
        cells[column.kind] += column.cells.filled
    # A column that is clean at one site and broken at a larger one is still one of numbers.
    rich = [c.kind for c in filled.values() if c.kind != "text" and c.distinct > FEW_VALUES]
    parsed = any(c.kind == "text" and c.cells.words < c.cells.filled for c in filled.values())
    kind = rich[0] if rich and parsed else cells.most_common(1)[0][0]
    if kind == "text" and parsed and "date" not in cells:
        return kind  # Codes such as 1, 2 and 3+, of which some site has only the numbers.
    odd = {site: c for site, c in filled.items() if c.kind != kind and c.cells.filled > 2}
    if kind == "text" and all(column.unit for column in odd.values()):
        return kind  # Codes such as 2nd, of which some site has only those with one ending.
    others = [site for site, column in filled.items() if column.kind == kind]
    if odd:
        faults = [_mismatch(name, site, column, kind, others) for site, column in odd.items()]
        more = [f"The same goes for {named_sites(list(odd)[3:])}."] if len(odd) > 3 else []
        raise FedtabError("\n".join(faults[:3] + more))
    return kind


def _mismatch(name: str, site: str, column: ColumnProfile, kind: str, others: list[str]) -> str:
    cells, detail = column.cells, ""
    if column.kind == "text":
        odd = cells.filled - (cells.numbers if kind == "number" else cells.dates)
        detail = f" ({odd:,} of {cells.filled:,} cells don't parse{cells.where})"
    if "date" in (kind, column.kind):
        ways_out = "Write the dates like 2024-01-31, not as serial numbers,"
    else:
        ways_out = f"Fix the file, set categorical-columns={quote(name)} if it holds codes,"
    return (
        f"site {quote(site)}: column {quote(name)} is {_KINDS[column.kind]}, but {_KINDS[kind]} "
        f"at {named_sites(others)}{detail}. {ways_out} or set ignore-columns={quote(name)}."
    )


def _is_identifier(filled: _Sites, is_declared: bool) -> bool:
    """By the word of sites with a third of the cells, or if it numbers the rows of all together."""
    columns = list(filled.values())
    withheld = sum(column.cells.filled for column in columns if column.is_identifier)
    if 3 * withheld >= sum(column.cells.filled for column in columns):
        return True
    parts = [column.numbers for column in columns if column.numbers and column.whole]
    rows = sum(numbers.count for numbers in parts)
    if is_declared or len(parts) < len(columns) or rows <= FEW_VALUES:
        return False
    pooled = pool(parts)
    span = pooled.std * math.sqrt(12)  # Of evenly spread numbers. Test rows leave gaps.
    are_years = pooled.mean - span / 2 >= 1800 and pooled.mean + span / 2 <= 2100
    return sum(c.distinct for c in columns) == rows and span <= 1.7 * rows and not are_years


def _category(name: str, found: _Sites) -> Used | LeftOut:
    counts: Counter[str] = Counter()
    for column in found.values():
        counts.update(column.counts)
    kept = sorted(counts, key=lambda value: (-counts[value], value))[:MOST_CATEGORIES]
    filled = sum(column.cells.filled for column in found.values())
    numbers = sum(column.cells.numbers for column in found.values() if column.kind == "text")
    distinct = sum(column.distinct for column in found.values())
    if 2 * numbers > filled and max(column.distinct for column in found.values()) > FEW_VALUES:
        site, worst = max(found.items(), key=lambda pair: pair[1].cells.odd)
        mixed = (
            f"mixes numbers and text (at site {quote(site)}, {worst.cells.odd:,} of "
            f"{worst.cells.filled:,} cells don't parse, first on line {worst.cells.first_odd_line})"
        )
    else:
        mixed = ""
    if not kept or (counts.total() < filled / 10 and distinct > filled / 3):
        rare = (
            "too few people share its values, as with identifiers, free text or dates in a form "
            "that needs a date-format"
        )
        unread = [f"it {c.warning.rstrip('.')}" for c in found.values() if c.warning]
        return LeftOut(f"it {mixed}" if mixed else unread[0] if unread else rare)
    indicator = any(column.missing for column in found.values())
    if len(counts) == 1 and not indicator and all(c.distinct == 1 for c in found.values()):
        return LeftOut("it is the same in every row")
    way_out = declare(name, 'kind = "number"')
    warning = f"column {quote(name)} {mixed}, so it is taken as categories. If it holds "
    warnings = (
        [f"{warning}quantities, {way_out}, and those cells count as missing."] if mixed else []
    )
    return Used(Feature(name, "category", (), tuple(sorted(kept)), indicator), (), warnings)


def _measurement(name: str, found: _Sites, kind: str) -> Used | LeftOut:
    require_one_unit(f"column {quote(name)}", found)
    parts: dict[str, list[Numbers]] = {}
    for column in found.values():
        for part, numbers in column.parts.items() if column.kind == kind else ():
            parts.setdefault(part, []).append(numbers)
    if kind == "date":
        parts = {part: some for part, some in parts.items() if pool(some).sum_of_squares}
    if not parts:
        shared = any(column.parts for column in found.values())
        return LeftOut("it is the same in every row" if shared else "too few rows have a value")
    if is_too_fine(found) and kind == "number":
        return LeftOut(f"its numbers {TOO_FINE}")
    warnings = []
    for site, column in found.items():
        cells, start = column.cells, f"site {quote(site)}: in column {quote(name)},"
        if odd := cells.filled - (cells.numbers if kind == "number" else cells.dates):
            extent = f"{odd:,}{cells.where}"
            warnings.append(f"{start} cells that aren't {kind}s count as missing ({extent}).")
        if cells.infinite:
            what = "infinite values, and those beyond 1e150,"
            warnings.append(f"{start} {what} count as missing ({cells.infinite:,}).")
    indicator = any(column.missing or column.kind != kind for column in found.values())
    feature = Feature(name, "date" if kind == "date" else "number", tuple(parts), (), indicator)
    return Used(feature, tuple(parts.values()), warnings)
