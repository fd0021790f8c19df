"""Finds the header among a file's first rows. No error here quotes a cell, or a name."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from fedtab.errors import FedtabError
from fedtab.tables import MOST_COLUMNS, UNNAMED, key, tidy
from fedtab.tables.numerals import MISSING, NO_VALUE

Row = Sequence[str]
SAMPLE_ROWS = 60
_FIGURE = re.compile(r"[<>≤≥= ]*[-+($€£]*[.,]?\d[\d\s.,:/%)+-]*([eE][+-]?\d+)?")
_COMMENT = re.compile(r"\s*(#|```)")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    """As written, up to the last one that isn't blank."""
    index: int = 0
    """Of the header among the rows."""
    has_units: bool = False
    """Whether the row below the header holds units."""
    known: int = 0
    """How many of the expected names it has."""
    has_two_rows: bool = False
    has_margin: bool = False
    """Whether blank names follow the last one."""
    is_certain: bool = False
    """Whether it has no figure, but stands over some."""

    @property
    def first_row(self) -> int:
        """The index of the first row of data."""
        return self.index + 1 + self.has_units + self.has_two_rows

    def __post_init__(self) -> None:
        if len(self.names) > MOST_COLUMNS:
            raise FedtabError(
                f"the table has {len(self.names):,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Keep the ones that matter."
            )

    def unique_names(self) -> list[tuple[str, str]]:
        """Name blank and repeated columns as pandas does. Pair each with the name it repeats."""
        names = [tidy(name) or f"{UNNAMED}{place}" for place, name in enumerate(self.names)]
        taken = {key(name) for name in names}
        first: dict[str, str] = {}
        unique = []
        for name in names:
            if key(name) not in first:
                first[key(name)] = name
                unique.append((name, ""))
                continue
            number = 1
            while key(f"{name}.{number}") in taken:
                number += 1
            taken.add(key(f"{name}.{number}"))
            unique.append((f"{name}.{number}", first[key(name)]))
        return unique


def find_header(rows: Sequence[Row], expected: Sequence[str], stated: bool = False) -> Header:
    """Skip titles and notes, unless the first row is `stated` to be the header.

    `expected` has the names that the caller will look for. They can choose a row, whose cells
    then leave a site as names, so at a site none may come from the coordinator.
    """
    if not any(map(_filled, rows[:1] if stated else rows)):
        raise FedtabError(
            "the line that the mapping's header-row names is empty. Correct it."
            if stated
            else "the file is empty. Export the table again."
        )
    wanted = {key(name) for name in expected}
    index = 0 if stated else _header_index(rows, wanted)
    names = _names(rows[index])
    below = [row for row in rows[index + 1 :] if _filled(row) and row != rows[index]]
    if not stated and _is_data(names, below[:30], wanted):
        raise FedtabError(
            "the table has no header: its first row looks like data. Add a first line with the "
            "columns' names, or declare the header's line in a mapping, as `header-row = 1`."
        )
    has_units = len(below) > 2 and rows[index + 1] is below[0] and _is_units(below[0], below[1:30])
    has_two_rows = has_units and not stated and _spans_columns(rows[index], below[0])
    if has_two_rows:
        names = _joined(rows[index], below[0])
    return Header(
        names,
        index,
        has_units and not has_two_rows,
        len(wanted.intersection(map(key, names))),
        has_two_rows,
        len(rows[index]) > len(names),
        _is_wordy(names) and _words_over_figures(names, below) > 0,
    )


def _header_index(rows: Sequence[Row], wanted: set[str]) -> int:
    """The first full row, unless a later one has more expected names or looks more like one."""
    filled = [_filled(row) for row in rows]
    usual = sorted(count for count in filled if count)[sum(map(bool, filled)) * 3 // 4]
    full = [index for index, count in enumerate(filled) if 2 * count > usual]
    known = {i: len(wanted.intersection(map(key, _names(rows[i])))) for i in full[:12]}
    first = next((i for i in full if not _is_note(rows[i], rows[full[-1]])), full[0])
    index = max(known, key=lambda i: (known[i], i >= first, _is_wordy(rows[i]), -i))
    if known[index] and (index <= first or _heads(rows, index, known[index], filled[first])):
        return index
    for index in (i for i in known if i > first):
        row, above = rows[index], rows[first]
        columns = sum(_are_figures(_cells_below(p, rows[index + 1 :])) for p in range(len(row)))
        words = _words_over_figures(row, rows[index + 1 :])
        if columns and not words and len(_names(row)) >= usual:
            break  # The data has begun.
        is_wider = len(_names(row)) > len(_names(above))
        is_apart = not filled[index - 1] and (words > 1 or not _is_wordy(above))
        if (is_wider or is_apart) and _is_wordy(row) and words >= max(1, columns - 1):
            # Names that the row lacks may be in the one above it.
            return first if index == first + 1 and filled[index] < len(_names(row)) else index
    return first


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _words_over_figures(row: Row, below: Sequence[Row]) -> int:
    words = (p for p, cell in enumerate(row) if key(cell) not in (*MISSING, *NO_VALUE))
    return sum(not _is_figure(row[p]) and _are_figures(_cells_below(p, below)) for p in words)


def _spans_columns(upper: Row, lower: Row) -> bool:
    """Whether a name in the upper row stands for several columns, which the lower one names."""
    pairs = list(zip_longest(map(key, upper), map(key, lower), fillvalue=""))
    return any(
        under and left_under and under != left_under and left and name in ("", left)
        for (left, left_under), (name, under) in pairwise(pairs)
    )


def _joined(upper: Row, lower: Row) -> tuple[str, ...]:
    """The lower names. One that repeats gets its group's name in front."""
    names, group, repeated = [], "", Counter(map(key, lower))
    for above, name in zip_longest(map(tidy, upper), map(tidy, lower), fillvalue=""):
        group = above or group
        names.append(f"{group} {name}" if name and repeated[key(name)] > 1 else name or above)
    return _names(names)


def is_comment(row: Row) -> bool:
    return bool(row and _COMMENT.match(row[0]))


def _heads(rows: Sequence[Row], index: int, known: int, filled_above: int) -> bool:
    """Whether a later row is the header, and not data in which a cell happens to be a name."""
    row = rows[index]
    is_wider = len(_names(row)) > filled_above
    return _is_wordy(row) and (
        known > 1 or is_wider or _words_over_figures(row, rows[index + 1 :]) > 0
    )


def _is_note(row: Row, sample: Row) -> bool:
    """A comment is a header only if it has a name for each column, as `numpy.savetxt` writes."""
    return is_comment(row) and len(row) != len(sample)


def _names(row: Row) -> tuple[str, ...]:
    names = list(row)
    while names and not tidy(names[-1]):
        names.pop()
    if names and re.fullmatch(r"# \S+", names[0]):
        names[0] = names[0][2:]
    return tuple(names)


def _is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell.strip()))


def _is_wordy(row: Row) -> bool:
    """Whether the row has no figures, but for a series such as 0, 1, 2 or 2019, 2020, 2021."""
    figures = [cell.strip() for cell in row if _is_figure(cell)]
    if len(figures) < 2 or not all(cell.isdecimal() and len(cell) < 9 for cell in figures):
        return not figures
    steps = {int(after) - int(before) for before, after in pairwise(figures)}
    return steps == {1} or (len(steps) == 1 and min(steps) > 0 and len(figures) > 3)


def _cells_below(place: int, below: Sequence[Row]) -> list[str]:
    cells = (row[place].strip().lower() for row in below if place < len(row))
    return [cell for cell in cells if cell not in MISSING]


def _are_figures(cells: Sequence[str]) -> bool:
    return 2 * sum(map(_is_figure, cells[:9])) > len(cells[:9])


def _is_data(names: Row, below: Sequence[Row], wanted: set[str]) -> bool:
    """Weigh names that are like the cells below them against names that are unlike them."""
    known = [place for place, name in enumerate(names) if key(name) in wanted]
    if len(wanted) > 2 and 2 * len(known) > len(wanted):
        return False

    def recurs(place: int) -> bool:
        return names[place].strip().lower() in _cells_below(place, below)

    if any(not _is_figure(names[place]) and not recurs(place) for place in known):
        return False
    words = [p for p, name in enumerate(names) if not _is_figure(name) and key(name) not in MISSING]
    figures = sum(map(_is_figure, names))
    is_series = _is_wordy(names) and (figures > 3 or bool(words))
    alike = sum(map(recurs, words)) + (0 if is_series else figures)
    return alike > sum(_are_figures(_cells_below(place, below)) for place in words)


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    """Units stand over most columns of numbers, and nothing in their row looks like data."""
    if any(map(_is_figure, row)):
        return False
    units = numeric = 0
    for place, cell in enumerate(row):
        cells, filled = _cells_below(place, below), cell.strip().lower() not in MISSING
        if filled and cell.strip().lower() in cells:
            return False
        if _are_figures(cells):
            numeric += 1
            units += filled
    return units > 1 and 2 * units >= numeric
