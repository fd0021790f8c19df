"""Agrees on one column: whether the model uses it, and as what."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

from fedtab.data.profile import ColumnProfile, Numbers, pool
from fedtab.data.schema import Feature
from fedtab.errors import FedtabError, named_sites, quote
from fedtab.tables import UNNAMED
from serverapp.schema.labels import FEW_VALUES

MOST_CATEGORIES = 100
"""Per column. Rarer values are "other"."""
_Sites = dict[str, ColumnProfile]
_KINDS = {"number": "a number", "date": "a date", "text": "text"}
_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|mrn)($|[\W_]))|[a-z]I[dD]$")
_ID_IF_UNIQUE = re.compile(
    r"(?i)(^|[\W_])(key|no|nr|number|index)\.?$"
    r"|^(#|(patient|subject|record|customer|account|case|user|row)(id)?)$"
)


@dataclass(frozen=True)
class Used:
    feature: Feature
    numbers: tuple[list[Numbers], ...] = ()
    """For each of the feature's parts, the sites' statistics."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LeftOut:
    why: str


def agree_on_column(name: str, found: _Sites, as_category: bool) -> Used | LeftOut:
    """`found` has the column's profile at each site that has it."""
    filled = {site: column for site, column in found.items() if column.cells.filled}
    if not filled:
        return LeftOut("it is empty")
    if all(column.is_copy for column in found.values()):
        return LeftOut("it repeats another column")
    if as_category:
        return _category(name, found)
    if name.startswith(UNNAMED):
        return LeftOut("it has no name")
    if _is_identifier(filled):
        return LeftOut("it is an identifier")
    kind = _kind(name, filled)
    return _category(name, found) if kind == "text" else _measurement(name, found, kind)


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


def _is_identifier(filled: _Sites) -> bool:
    """Tell a column that numbers the rows by its name, or by filling a range without a repeat."""
    columns = list(filled.values())
    if not all(column.kind == "text" or column.whole for column in columns):
        return False
    rows = sum(c.numbers.count if c.numbers else c.cells.filled for c in columns)
    distinct = sum(column.distinct for column in columns)
    if any(_ID.search(column.name) for column in columns) and distinct > max(FEW_VALUES, rows / 10):
        return max(column.distinct for column in columns) > FEW_VALUES or distinct > 0.8 * rows
    parts = [column.numbers for column in columns if column.numbers]
    if len(parts) < len(columns) or distinct < rows or rows <= FEW_VALUES:
        return False

    def is_dense(numbers: Numbers) -> bool:
        # Evenly spread numbers span their std times the root of 12. Test rows leave gaps.
        return numbers.std * math.sqrt(12) <= 1.7 * numbers.count

    named = any(_ID_IF_UNIQUE.search(column.name) for column in columns)
    return named or all(map(is_dense, parts)) or is_dense(pool(parts))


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
        rare = "too few rows share its values, as with identifiers, free text or numbers with units"
        return LeftOut(f"it {mixed}" if mixed else rare)
    indicator = any(column.missing for column in found.values())
    if len(counts) == 1 and not indicator and all(c.distinct == 1 for c in found.values()):
        return LeftOut("it is the same in every row")
    warning = f"column {quote(name)} {mixed}, so it is taken as categories. If it holds "
    warnings = [f"{warning}quantities, correct or empty those cells."] if mixed else []
    return Used(Feature(name, "category", (), tuple(sorted(kept)), indicator), (), warnings)


def _measurement(name: str, found: _Sites, kind: str) -> Used | LeftOut:
    parts: dict[str, list[Numbers]] = {}
    for column in found.values():
        for part, numbers in column.parts.items() if column.kind == kind else ():
            parts.setdefault(part, []).append(numbers)
    if kind == "date":
        parts = {part: some for part, some in parts.items() if pool(some).sum_of_squares}
    if not parts:
        shared = any(column.parts for column in found.values())
        return LeftOut("it is the same in every row" if shared else "too few rows have a value")
    warnings = []
    for site, column in found.items():
        cells, start = column.cells, f"site {quote(site)}: in column {quote(name)},"
        if odd := cells.filled - (cells.numbers if kind == "number" else cells.dates):
            extent = f"{odd:,}{cells.where}"
            warnings.append(f"{start} cells that aren't {kind}s count as missing ({extent}).")
        if cells.infinite:
            warnings.append(f"{start} infinite values count as missing ({cells.infinite:,}).")
    indicator = any(column.missing or column.kind != kind for column in found.values())
    feature = Feature(name, "date" if kind == "date" else "number", tuple(parts), (), indicator)
    return Used(feature, tuple(parts.values()), warnings)
